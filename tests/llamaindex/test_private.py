"""A LlamaIndex that has changed gives an error or a slower path, and never a draft."""

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent

from rag_attrib import Guard, SetupError
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.llamaindex import _private, guard_agent, guard_chat_engine, guard_query_engine, guard_workflow
from tests.facts import BAD, GOOD, QUESTION
from tests.llamaindex.parts import Scripted, index
from tests.llamaindex.test_leaks import ENGINES
from tests.llamaindex.workflows import Rag
from tests.scripted import ScriptedGuard

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def rename(monkeypatch, owner, name):
    owner = owner if name in vars(owner) else type(owner)
    monkeypatch.setattr(owner, f"{name}_renamed", vars(owner)[name], raising=False)
    monkeypatch.delattr(owner, name)


@pytest.mark.parametrize(
    "path",
    [
        _private.STEPS,
        _private.STEP_CONTEXT,
        *(f"llama_index.core.agent.workflow:BaseWorkflowAgent.{step}" for step in ("call_tool", "parse_agent_output")),
    ],
)
def test_a_renamed_part_stops_a_gate_and_costs_a_watcher_only_its_verdicts(path, guards, monkeypatch, caplog):
    llm = Scripted(reply=BAD)
    apps = [(guard_agent, FunctionAgent(llm=llm)), (guard_agent, ReActAgent(llm=llm))]
    apps += [] if "Agent" in path else [(guard_agent, AgentWorkflow([apps[0][1]])), (guard_workflow, Rag(llm))]
    rename(monkeypatch, *_private.FRAMEWORK.place(path))
    for wrap, app in apps:
        with pytest.raises(SetupError, match=r"llama-index-core \d"):
            wrap(app, guards["refuse"])
        assert wrap(app, guards["shadow"]) is app
    assert caplog.text.count("could not be checked") == len(apps)


@pytest.mark.parametrize("version", ["0.14.21", "0.14.3", "0.13.30.post1"])
def test_a_release_that_hides_a_tools_models_stops_the_wrappers_with_tools(version, monkeypatch):
    llm = Scripted(reply=BAD)
    monkeypatch.setattr("llama_index.core.__version__", version)
    for wrap, app in (guard_agent, FunctionAgent(llm=llm)), (guard_workflow, Rag(llm)):
        with pytest.raises(SetupError, match=rf"{version}.*0\.14\.22 to"):
            wrap(app, ScriptedGuard("refuse"))
        assert wrap(app, ScriptedGuard("shadow"))
    assert guard_query_engine(index().as_query_engine(llm=llm), ScriptedGuard("refuse"))


@pytest.mark.parametrize(
    ("mode", "path"),
    [
        *((mode, "_memory") for mode in ("context", "condense_plus_context", "condense_question")),
        ("context", "_get_response_synthesizer"),
        ("condense_plus_context", "_get_response_synthesizer"),
        ("condense_question", "_query_engine"),
        ("condense_question", "_query_engine._response_synthesizer"),
        ("condense_question", "_query_engine._response_synthesizer._streaming"),
    ],
)
def test_a_renamed_part_stops_guard_chat_engine(mode, path, monkeypatch):
    owner = engine = index().as_chat_engine(mode, Scripted(reply=BAD))
    earlier = guard_chat_engine(engine, Guard())
    *parents, name = path.split(".")
    for parent in parents:
        owner = getattr(owner, parent)
    rename(monkeypatch, owner, name)
    for attempt in (lambda: guard_chat_engine(engine, Guard()), lambda: earlier.chat(QUESTION)):
        with pytest.raises(SetupError, match=rf"{name}.*llama-index-core \d"):
            attempt()


@pytest.mark.parametrize(("shape", "name"), [("compact", "_response_synthesizer"), ("router", "_query_engines")])
@pytest.mark.parametrize(("reply", "shown"), [(BAD, DEFAULT_REFUSAL), (GOOD, f"{GOOD} [1]")])
def test_a_query_engine_is_gated_without_the_parts_that_speed_it_up(shape, name, reply, shown, refusing, monkeypatch):
    engine = ENGINES[shape](Scripted(reply=reply), False)
    rename(monkeypatch, engine, name)
    # The engine's own code goes on working, as it would in a release that renamed the part.
    engine.__class__ = type("Renamed", (type(engine),), {name: property(lambda self: vars(self)[f"{name}_renamed"])})
    assert guard_query_engine(engine, refusing).query(QUESTION).response == shown
    engine.__class__ = type(engine).__base__
