"""A guard changes nothing that it wasn't given to change, and costs an unguarded app nothing."""

import asyncio
import gc
import inspect
import sys
from pathlib import Path

import pytest
from llama_index.core import Settings
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.callbacks import CallbackManager
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.memory import Memory

import rag_attrib
from rag_attrib.llamaindex import (
    AttributionCallbackHandler,
    AttributionPostprocessor,
    GroundingEvaluator,
    guard_agent,
    guard_chat_engine,
    guard_query_engine,
    guard_workflow,
)
from rag_attrib.llamaindex.evidence.recording import Recording
from tests.facts import BAD, GOOD, QUESTION, SOURCES
from tests.llamaindex.parts import Scripted, index, plain_tool, run_agent
from tests.llamaindex.test_leaks import engine_tool
from tests.llamaindex.workflows import WORKFLOWS, run_workflow

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
PACKAGE = str(Path(rag_attrib.__file__).parent)
FRAMEWORKS = ("llama_index", "workflows", "tests.llamaindex")


class Apps:
    """One of each kind, all the user's own."""

    def __init__(self, reply):
        llm, self.memory = Scripted(reply=reply, aside="I look."), Memory.from_defaults()
        self.engine = index().as_query_engine(llm=llm, streaming=True)
        modes = "context", "condense_plus_context", "condense_question"
        self.chats = [index().as_chat_engine(mode, llm, memory=self.memory) for mode in modes]
        tools = [plain_tool()]
        team = AgentWorkflow([FunctionAgent(llm=llm, tools=tools)])
        self.agents = [FunctionAgent(llm=llm, tools=[engine_tool(llm)]), ReActAgent(llm=llm, tools=tools), team]
        self.workflows = [WORKFLOWS[shape](llm) for shape in ("rag", "tokens", "tool_loop")]
        self.workflows[0].memory = self.memory

    def use(self, guard=None):
        def guarded(wrap, app):
            return wrap(app, guard) if guard else app

        str(guarded(guard_query_engine, self.engine).query(QUESTION))
        for chat in self.chats:
            list(guarded(guard_chat_engine, chat).stream_chat(QUESTION).response_gen)
        for agent in self.agents:
            self.memory.reset()
            asyncio.run(run_agent(guarded(guard_agent, agent), memory=self.memory))
        for workflow in self.workflows:
            asyncio.run(run_workflow(guarded(guard_workflow, workflow), query=QUESTION))


def observe(guard):
    Settings.callback_manager = CallbackManager([handler := AttributionCallbackHandler(guard)])
    index().as_query_engine(llm=Scripted(reply=GOOD), node_postprocessors=[AttributionPostprocessor()]).query(QUESTION)
    GroundingEvaluator(guard).evaluate(QUESTION, GOOD, SOURCES)
    assert guard.drain(30) and handler.verdicts
    Settings.callback_manager.remove_handler(handler)


def is_theirs(kind):
    return str(kind.__module__).startswith(FRAMEWORKS)


def definitions():
    """Every attribute of every module and class of the frameworks, and of the app."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(FRAMEWORKS)]
    classes = {value for module in modules for value in vars(module).values() if inspect.isclass(value)}
    owners = [*modules, *filter(is_theirs, classes)]
    return {(owner, name): value for owner in owners for name, value in vars(owner).items()}


def attributes(value, found, path="app"):
    """Every attribute of every object of theirs that can be reached from `value`, and its class."""
    if isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            attributes(item, found, f"{path}[{key}]")
    elif is_theirs(type(value)) and (id(value), "") not in found and hasattr(value, "__dict__"):
        found[id(value), ""] = value
        own = {**vars(value), **(getattr(value, "__pydantic_private__", None) or {}), "__class__": type(value)}
        for name, item in own.items():
            found[id(value), f"{path}.{name}"] = item
            if not isinstance(item, type | CallbackManager):  # a manager notes each call's trace
                attributes(item, found, f"{path}.{name}")
    return found


def changes(before, after):
    return [key for key in before.keys() | after.keys() if before.get(key, before) is not after.get(key, after)]


def test_no_module_class_or_object_of_the_apps_is_changed(guards):
    apps = [Apps(GOOD), Apps(BAD)]
    for app in apps:
        app.use()  # the framework fills its own caches
    defined, owned = definitions(), attributes(apps, {})
    assert len(defined) > 10_000 and any(name.endswith(".tokenizer_fn") for _, name in owned)
    for number, guard in enumerate(guards.values()):
        apps[0 if guard.on_ungrounded == "raise" else number % 2].use(guard)
    for policy in ("refuse", "flag", "shadow"):
        observe(guards[policy])
    known = {owner for owner, _ in defined}
    now = {key: new for key, new in definitions().items() if key[0] in known and (key in defined or callable(new))}
    assert changes(defined, now) == []
    assert changes(owned, attributes(apps, {})) == []


def test_an_unguarded_app_runs_none_of_our_code_and_nothing_of_a_call_is_kept(guards):
    apps, called = Apps(GOOD), set()
    for policy in ("refuse", "shadow"):
        apps.use(guards[policy])
    assert guards["shadow"].drain(30)
    gc.collect()
    handlers = [*get_dispatcher().event_handlers, *get_dispatcher().span_handlers]
    assert not [handler for handler in handlers if type(handler).__module__.startswith("rag_attrib")]
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_filename))
    try:
        str(apps.engine.query(QUESTION))
        asyncio.run(run_agent(apps.agents[0]))
    finally:
        sys.setprofile(None)
    assert called and not [name for name in called if name.startswith(PACKAGE)]
    assert not [value for value in gc.get_objects() if type(value) is Recording]


def test_no_code_is_read():
    sources = [path.read_text("utf-8") for path in Path(PACKAGE, "llamaindex").rglob("*.py")]
    words = "import dis", "__code__", "co_consts", "__closure__", "__globals__", "getsource", "_getframe"
    assert sources and not [word for word in words for source in sources if word in source]
