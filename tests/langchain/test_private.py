"""A LangChain that has changed gives an error, and never a draft."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers import LogStreamCallbackHandler
from langchain_core.tracers.base import BaseTracer

from rag_attrib import SetupError
from rag_attrib.langchain import GroundingMiddleware, _private, guard_chain, guard_model
from tests.facts import BAD, QUESTION
from tests.langchain.parts import Scripted, Socket
from tests.langchain.test_leaks import CHAT


@pytest.mark.parametrize("path", _private.NAMES)
def test_a_renamed_part_stops_every_gate_and_no_policy_that_only_watches(path, guards, monkeypatch):
    log, guard = [], guards["refuse"]
    model = Scripted(reply=BAD, log=log)
    earlier = guard_chain(model, guard)
    monkeypatch.setattr(
        _private, "find", lambda name, find=_private.find: find(f"{name}_gone" if name == path else name)
    )
    for make in (
        lambda: guard_chain(model, guard),
        lambda: guard_model(model, guard),
        lambda: GroundingMiddleware(guard),
    ):
        with pytest.raises(SetupError, match=rf"{path}.*langchain-core \d"):
            make()
    with pytest.raises(SetupError):
        earlier.invoke(QUESTION, {"callbacks": [Socket()]})
    assert not log
    for guard in (guards["flag"], guards["shadow"]):
        assert guard_chain(guard_model(model, guard), guard).invoke(QUESTION, {"callbacks": [Socket()]}).text == BAD
        assert create_agent(model, middleware=[GroundingMiddleware(guard)]).invoke(CHAT)["messages"][-1].text == BAD


@pytest.mark.parametrize(("name", "blind"), [("graph_run", lambda config: None), ("starters", tuple)])
def test_a_run_that_can_no_longer_be_read_stops_a_gate_before_its_model(name, blind, seeing, monkeypatch):
    log = []
    monkeypatch.setattr(_private, name, blind)

    def ask(guard):
        return create_agent(Scripted(reply=BAD, log=log), middleware=[GroundingMiddleware(guard)]).invoke(CHAT)

    with pytest.raises(SetupError, match=r"unknown way.*langgraph \d"):
        ask(seeing())
    assert not log and ask(flagging := seeing("flag"))["messages"][-1].text == BAD and not flagging.seen[0].passed


class HalfStream(BaseCallbackHandler):
    def tap_output_iter(self, run_id, output):
        return output


UNKNOWN = [
    HalfStream,
    type("NewStream", (BaseCallbackHandler,), {"__module__": "langgraph.pregel._events"}),
    type("NewLog", (BaseTracer,), {"__module__": LogStreamCallbackHandler.__module__, "_persist_run": print}),
]


@pytest.mark.parametrize("kind", UNKNOWN)
def test_a_stream_handler_of_an_unknown_kind_stops_the_run(kind, guard):
    log = []
    model, config = Scripted(reply=BAD, log=log), {"callbacks": [kind()]}
    for attempt in (
        lambda: guard_chain(model, guard).invoke(QUESTION, config),
        lambda: asyncio.run(guard_model(model, guard).ainvoke(QUESTION, config)),
        lambda: guard_chain(lambda question: model.invoke(question, config), guard).invoke(QUESTION),
        lambda: create_agent(model, middleware=[GroundingMiddleware(guard)]).invoke(CHAT, config),
    ):
        with pytest.raises(SetupError, match=r"unknown kind.*langgraph \d"):
            attempt()
    assert not log
