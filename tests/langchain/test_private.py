"""A LangChain that has changed gives an error, and never a draft."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers import LogStreamCallbackHandler
from langchain_core.tracers.base import BaseTracer

from rag_attrib import Guard, SetupError
from rag_attrib.langchain import GroundingMiddleware, _private, guard_chain, guard_model
from rag_attrib.langchain.hooks import hooks
from tests.facts import BAD, QUESTION
from tests.langchain.parts import Scripted, Socket
from tests.langchain.test_leaks import CHAT


@pytest.fixture(scope="module")
def idle():
    """No test here gets as far as a check, so no model is loaded."""
    return Guard()


@pytest.mark.parametrize("path", sorted({*_private.NAMES, *hooks()}))
def test_a_renamed_part_stops_every_wrapper(path, idle, monkeypatch):
    log = []
    model = Scripted(reply=BAD, log=log)
    earlier = guard_chain(model, idle)
    owner, name = _private.FRAMEWORK.place(path)
    monkeypatch.setattr(owner, f"{name}_renamed", vars(owner)[name], raising=False)
    monkeypatch.delattr(owner, name)
    for make in (lambda: guard_chain(model, idle), lambda: guard_model(model, idle), lambda: GroundingMiddleware(idle)):
        with pytest.raises(SetupError, match=rf"{name}.*langchain-core \d"):
            make()
    with pytest.raises((SetupError, AttributeError, NotImplementedError)):  # LangChain itself may miss it first
        earlier.invoke(QUESTION)
    assert not log


class HalfStream(BaseCallbackHandler):
    def tap_output_iter(self, run_id, output):
        return output


UNKNOWN = [
    HalfStream,
    type("NewStream", (BaseCallbackHandler,), {"__module__": "langgraph.pregel._events"}),
    type("NewLog", (BaseTracer,), {"__module__": LogStreamCallbackHandler.__module__, "_persist_run": print}),
]


@pytest.mark.parametrize("kind", UNKNOWN)
def test_a_stream_handler_of_an_unknown_kind_stops_the_run(kind, idle):
    log = []
    model, config = Scripted(reply=BAD, log=log), {"callbacks": [Socket(), kind()]}
    for attempt in (
        lambda: guard_chain(model, idle).invoke(QUESTION, config),
        lambda: asyncio.run(guard_model(model, idle).ainvoke(QUESTION, config)),
        lambda: guard_chain(lambda question: model.invoke(question, config), idle).invoke(QUESTION),
        lambda: create_agent(model, middleware=[GroundingMiddleware(idle)]).invoke(CHAT, config),
    ):
        with pytest.raises(SetupError, match=r"unknown kind.*langgraph \d"):
            attempt()
    assert not log
