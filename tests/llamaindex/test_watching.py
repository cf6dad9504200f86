"""Under "flag" and "shadow" an app does just what it does without a guard."""

import asyncio

import pytest
from llama_index.core import Settings
from llama_index.core.agent.workflow import AgentStream, CodeActAgent, FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.workflow import Event
from pydantic import BaseModel

from rag_attrib.llamaindex import (
    AttributionCallbackHandler,
    guard_agent,
    guard_chat_engine,
    guard_query_engine,
    guard_workflow,
)
from tests.facts import GOOD, QUESTION
from tests.llamaindex.parts import Scripted, index, plain_tool, read, run_agent, skip_if_engines_buffer
from tests.llamaindex.test_leaks import AGENTS, ENGINES, STRUCTURED, Reply
from tests.llamaindex.workflows import WORKFLOWS, Token, run_workflow
from tests.scripted import ScriptedGuard

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
DRAFT = "It was built by hand. [1] It cost 99 crowns."
UNIQUE = ("rag_attrib", "tool_id", "excluded_embed_metadata_keys", "excluded_llm_metadata_keys")


class Broken(ScriptedGuard):
    def assess(self, request):
        raise RuntimeError("out of memory")

    def prepare(self, sources):
        raise RuntimeError("out of memory")


@pytest.fixture(params=["flag", "shadow", "broken flag"])
def watching(request):
    *broken, policy = request.param.split()
    verdicts = []
    guard = (Broken if broken else ScriptedGuard)(policy, on_verdict=verdicts.append)

    def reported():
        assert guard.drain(30)
        return [(verdict.answer, verdict.passed) for verdict in verdicts]

    guard.reported = reported
    return guard


_UNGUARDED = {}


@pytest.fixture
def unguarded(request):
    """What is seen of a shape without a guard. It is run once for all policies."""
    key = request.function, *(value for name, value in request.node.callspec.params.items() if name != "watching")
    return lambda seen: _UNGUARDED.get(key) or _UNGUARDED.setdefault(key, seen(lambda app: app))


def plain(value):
    """A value as data, without the verdict and the ids that differ from run to run."""
    if isinstance(value, Event):
        return type(value).__name__, plain({**vars(value), **value.to_dict(), "result": getattr(value, "result", None)})
    if isinstance(value, BaseModel):
        return plain(vars(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items() if key not in UNIQUE}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "source_nodes"):
        return type(value).__name__, getattr(value, "response", None), [node.text for node in value.source_nodes]
    return value if isinstance(value, str | int | float | None) else type(value).__name__


def has_verdict(guard, metadata):
    return ("rag_attrib" in (metadata or {})) == (guard.on_ungrounded == "flag")


async def ask(call, *args):
    """The response, and its chunks."""
    response = call(*args)
    response = await response if asyncio.iscoroutine(response) else response
    if "Stream" not in type(response).__name__:
        return response, [str(response)]
    is_async = call.__name__.startswith("a") and hasattr(response, "async_response_gen")
    return response, await read(response.async_response_gen()) if is_async else list(response.response_gen)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("way", ["query", "aquery"])
@pytest.mark.parametrize("shape", ["compact", "router", "sub_question"])
def test_query_engines(shape, way, streams, watching, unguarded):
    def seen(wrap):
        engine = wrap(ENGINES[shape](Scripted(reply=DRAFT, log=(log := [])), streams))
        response, chunks = asyncio.run(ask(getattr(engine, way), QUESTION))
        return response, plain([response, chunks, log])

    response, guarded = seen(lambda engine: guard_query_engine(engine, watching))
    assert guarded == unguarded(seen)[1]
    assert watching.reported() == [(DRAFT, False)] and has_verdict(watching, response.metadata)


@pytest.mark.parametrize("way", ["chat", "achat", "stream_chat", "astream_chat"])
@pytest.mark.parametrize("mode", ["context", "condense_plus_context", "condense_question", "simple"])
def test_chat_engines(mode, way, watching, unguarded):
    def seen(wrap):
        llm, memory = Scripted(reply=DRAFT, log=(log := [])), ChatMemoryBuffer.from_defaults()
        simple = SimpleChatEngine.from_defaults(llm=llm, memory=memory)
        engine = wrap(simple if mode == "simple" else index().as_chat_engine(mode, llm, memory=memory))
        turns = [asyncio.run(ask(getattr(engine, way), QUESTION)) for _ in range(2)]
        return turns[-1][0], plain([[chunks for _, chunks in turns], log, memory.get_all()])

    response, guarded = seen(lambda engine: guard_chat_engine(engine, watching))
    assert guarded == unguarded(seen)[1]
    assert watching.reported() == [(DRAFT, False)] * 2 and has_verdict(watching, getattr(response, "metadata", None))


SHAPES = {
    **{name: AGENTS[name] for name in ("function", "function_unstreamed", "engine_tool", "return_direct", "workflow")},
    "handoff": AGENTS["handoff"],
    "structured": lambda llm: FunctionAgent(llm=llm, structured_output_fn=lambda _: {"cost": 99}),
    "code_act": lambda llm: CodeActAgent(code_execute_fn=lambda code: "", llm=llm),
    "early_stop": lambda llm: FunctionAgent(llm=llm, tools=[plain_tool()], early_stopping_method="generate"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_agents(shape, watching, unguarded):
    def seen(wrap):
        agent, memory = (
            wrap(SHAPES[shape](Scripted(reply=DRAFT, aside="It cost 99.", log=(log := [])))),
            ChatMemoryBuffer.from_defaults(),
        )
        memory.put_messages([ChatMessage("Hello."), ChatMessage("It is old. [1]", role="assistant")])
        events, output = asyncio.run(run_agent(agent, memory=memory, max_iterations=1 if shape == "early_stop" else 9))
        assert "rag_attrib" not in str([message.additional_kwargs for message in memory.get_all()])
        return output, plain([events, output, log, memory.get_all()])

    output, guarded = seen(lambda agent: guard_agent(agent, watching))
    assert guarded == unguarded(seen)[1]
    assert watching.reported() == [(DRAFT, False)] and has_verdict(watching, output.response.additional_kwargs)


@pytest.mark.parametrize("shape", WORKFLOWS)
def test_workflows(shape, watching, unguarded):
    def seen(wrap):
        workflow = wrap(WORKFLOWS[shape](Scripted(reply=DRAFT, log=(log := []))))
        events, stop, pieces, state = asyncio.run(run_workflow(workflow, query=QUESTION))
        return plain([events, stop, pieces, state, log])

    assert seen(lambda workflow: guard_workflow(workflow, watching)) == unguarded(seen)
    assert watching.reported() == [(DRAFT, False)]


def test_a_failing_sources_function_and_a_structure_without_a_key_cost_no_answer(watching):
    agent = guard_agent(STRUCTURED["output_cls"](DRAFT), watching, sources=lambda ctx: 1 / 0)
    assert asyncio.run(run_agent(agent))[1].structured_response == {"answer": DRAFT}
    llm = Scripted(reply="", tool="Reply", arguments={"answer": DRAFT})
    assert (
        guard_query_engine(index().as_query_engine(llm=llm, output_cls=Reply), watching).query(QUESTION).answer == DRAFT
    )
    assert [answer for answer, _ in watching.reported()] == [GOOD, Reply(answer=DRAFT).model_dump_json()]


class Waiting(Scripted):
    """Doesn't go on until the app has had its first token."""

    async def astream_chat(self, messages, **options):
        async def stream():
            for response in self.stream_chat(messages, **options):
                yield response
                await asyncio.wait_for(self.arguments["had"].wait(), 10)

        return stream()


@pytest.mark.parametrize("app", ["query", "chat", "agent", "workflow"])
def test_tokens_go_out_live(app, watching):
    if app in ("query", "chat"):
        skip_if_engines_buffer()

    async def run():
        llm = Waiting(reply=DRAFT, arguments={"had": (had := asyncio.Event())})
        if app == "query":
            engine = guard_query_engine(index().as_query_engine(llm=llm, streaming=True), watching)
            chunks = (await engine.aquery(QUESTION)).async_response_gen()
        elif app == "chat":
            engine = guard_chat_engine(index().as_chat_engine("context", llm), watching)
            chunks = (await engine.astream_chat(QUESTION)).async_response_gen()
        elif app == "agent":
            chunks = guard_agent(FunctionAgent(llm=llm), watching).run(QUESTION).stream_events()
        else:
            chunks = guard_workflow(WORKFLOWS["tokens"](llm), watching).run(query=QUESTION).stream_events()
        return [had.set() or getattr(c, "delta", c) async for c in chunks if isinstance(c, str | AgentStream | Token)]

    assert "".join(asyncio.run(run())) == DRAFT


def test_the_handler_follows_the_policy(watching):
    Settings.callback_manager.add_handler(handler := AttributionCallbackHandler(watching))

    async def run():
        response = await index().as_query_engine(llm=Scripted(reply=DRAFT)).aquery(QUESTION)
        await handler.wait()
        return response

    response = asyncio.run(run())
    Settings.callback_manager.remove_handler(handler)
    assert watching.reported() == [(verdict.answer, verdict.passed) for verdict in handler.verdicts] == [(DRAFT, False)]
    assert has_verdict(watching, response.metadata) and has_verdict(watching, response.source_nodes[0].metadata)
