"""Every shape of app, through every way of calling it."""

import asyncio
import json
from typing import Any

import pytest
from llama_index.core.agent.workflow import (
    AgentStream,
    AgentStreamStructuredOutput,
    AgentWorkflow,
    FunctionAgent,
    ReActAgent,
)
from llama_index.core.base.base_selector import BaseSelector, SelectorResult, SingleSelection
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.query_engine import (
    CitationQueryEngine,
    CustomQueryEngine,
    RouterQueryEngine,
    SubQuestionQueryEngine,
)
from llama_index.core.question_gen import LLMQuestionGenerator
from llama_index.core.response_synthesizers import TreeSummarize, get_response_synthesizer
from llama_index.core.tools import FunctionTool, QueryEngineTool, RetrieverTool
from llama_index.core.workflow import Context
from pydantic import BaseModel

from rag_attrib import SetupError
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.llamaindex import guard_agent, guard_chat_engine, guard_query_engine, guard_workflow
from tests.facts import BAD, GOOD, QUESTION, SECRET, SOURCES, dump
from tests.llamaindex.parts import Scripted, index, plain_tool, read, restored, run_agent
from tests.llamaindex.workflows import WORKFLOWS, Progress, Token, chatting, run_workflow
from tests.scripted import OverlapGuard

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
TRIMMED = OverlapGuard("trim").check(answer=f"{GOOD} {BAD}", sources=SOURCES).text
OUTCOMES = {
    "refused": (BAD, "refuse", DEFAULT_REFUSAL),
    "grounded": (GOOD, "refuse", f"{GOOD} [1]"),
    "trimmed": (f"{GOOD} {BAD}", "trim", TRIMMED),
    "repaired": (BAD, "repair", f"{GOOD} [1]"),
}


def cases(call, acall, stream, astream):
    """A refusal and a repair go every way. Trimming has paths of its own only in streams."""
    others = [(call, "grounded"), (acall, "grounded"), (stream, "trimmed"), (astream, "trimmed")]
    return pytest.mark.parametrize(
        ("way", "outcome"),
        [(way, end) for way in (call, acall, stream, astream) for end in ("refused", "repaired")] + others,
    )


def memory_for(outcome):
    """A `Memory` opens a database, which takes longer than all the rest of a row."""
    return (Memory if outcome in ("refused", "grounded") else ChatMemoryBuffer).from_defaults()


class Picks(BaseSelector):
    def __init__(self, count):
        self.count = count

    def _select(self, choices, query):
        return SelectorResult(selections=[SingleSelection(index=n, reason="fits") for n in range(self.count)])

    async def _aselect(self, choices, query):
        return self._select(choices, query)

    def _get_prompts(self):
        return {}

    def _update_prompts(self, prompts):
        pass


def engine_tool(llm, streaming=False, **options):
    return QueryEngineTool.from_defaults(
        index().as_query_engine(llm=llm, streaming=streaming), "search", "Search.", **options
    )


def sub_question(llm, streaming):
    planner = Scripted(reply=f'```json\n{{"items": [{{"sub_question": "{QUESTION}", "tool_name": "search"}}]}}\n```')
    synthesizer = get_response_synthesizer(llm=llm, streaming=streaming)
    return SubQuestionQueryEngine(
        LLMQuestionGenerator.from_defaults(planner), synthesizer, [engine_tool(llm)], verbose=False
    )


def by_mode(mode):
    return lambda llm, streaming: index().as_query_engine(llm=llm, response_mode=mode, streaming=streaming)


class OwnPrompt(CustomQueryEngine):
    llm: Scripted

    def custom_query(self, query_str):
        return completing(self.llm)(query_str)


ENGINES = {
    **{mode: by_mode(mode) for mode in ("compact", "refine", "tree_summarize", "simple_summarize", "generation")},
    "citation": lambda llm, streaming: CitationQueryEngine.from_args(index(), llm=llm, streaming=streaming),
    "router": lambda llm, streaming: RouterQueryEngine(Picks(1), [engine_tool(llm, streaming)], llm),
    "router_many": lambda llm, streaming: RouterQueryEngine(
        Picks(2), [engine_tool(llm), engine_tool(llm)], llm, TreeSummarize(llm=llm, streaming=streaming)
    ),
    "sub_question": sub_question,
}


@cases("query", "aquery", "stream", "astream")
@pytest.mark.parametrize("shape", ENGINES)
def test_query_engines(shape, way, outcome, guards):
    reply, policy, shown = OUTCOMES[outcome]
    engine = guard_query_engine(ENGINES[shape](Scripted(reply=reply), "stream" in way), guards[policy])

    async def ask():
        response = await engine.aquery(QUESTION)
        if hasattr(response, "async_response_gen"):
            return response, await read(response.async_response_gen())
        return response, list(getattr(response, "response_gen", [response.__dict__.get("response")]))

    if way.startswith("a"):
        response, pieces = asyncio.run(ask())
    else:
        response = engine.query(QUESTION)
        pieces = list(response.response_gen) if way == "stream" else [response.response]
    assert "".join(pieces) == shown == response.metadata["rag_attrib"]["text"]
    assert SECRET not in dump(response)


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_custom_engine_that_returns_only_a_string(outcome, guards):
    reply, policy, shown = OUTCOMES[outcome]
    response = guard_query_engine(OwnPrompt(llm=Scripted(reply=reply)), guards[policy]).query(QUESTION)
    assert str(response) == shown and len(response.source_nodes) == 2 and SECRET not in dump(response)


@pytest.mark.parametrize("mode", ["accumulate", "compact_accumulate"])
def test_accumulating_modes(mode, refusing):
    def ask(reply):
        return guard_query_engine(by_mode(mode)(Scripted(reply=reply), False), refusing).query(QUESTION)

    assert SECRET not in dump(ask(BAD))
    assert f"Response 1: {GOOD} [1]" in ask(GOOD).response


@cases("chat", "achat", "stream_chat", "astream_chat")
@pytest.mark.parametrize("mode", ["context", "condense_plus_context", "condense_question"])
def test_chat_engines(mode, way, outcome, guards):
    reply, policy, shown = OUTCOMES[outcome]
    log = []
    engine = index().as_chat_engine(mode, Scripted(reply=reply, log=log), memory=memory_for(outcome))
    engine = guard_chat_engine(engine, guards[policy])

    async def ask():
        response = await getattr(engine, way)(QUESTION)
        return response, await read(response.async_response_gen()) if "stream" in way else [response.response]

    for _ in range(2):
        if way.startswith("a"):
            response, pieces = asyncio.run(ask())
        else:
            response = getattr(engine, way)(QUESTION)
            pieces = list(response.response_gen) if "stream" in way else [response.response]
        assert "".join(pieces) == shown == response.metadata["rag_attrib"]["text"]
        assert SECRET not in dump(response)
    assert [message.content for message in engine.chat_history] == [QUESTION, shown] * 2
    assert SECRET not in dump(engine.chat_history)
    assert "[1]" not in dump([entry for entry in log if isinstance(entry, list)])


def part_of(llm):
    """A tool that returns only a part of what its model wrote."""
    engine = index().as_query_engine(llm=Scripted(reply=f"{llm.reply}\nEnd of the report."))
    return lambda input: str(engine.query(input)).split("\n")[0]


def asking_another(llm):
    async def search(input):
        return str(await FunctionAgent(llm=llm, tools=[plain_tool()]).run(input))

    return search


def completing(llm):
    """A tool that writes its own prompt."""
    return lambda input: llm.complete("\n".join(n.text for n in index().as_retriever().retrieve(input))).text


def two_agents(llm):
    handing = Scripted(
        reply="", aside=llm.aside, tool="handoff", arguments={"to_agent": "reader", "reason": "it reads"}
    )
    agents = [
        FunctionAgent(name="desk", description="Greets.", llm=handing),
        FunctionAgent(name="reader", description="Reads.", llm=llm, tools=[plain_tool()]),
    ]
    return AgentWorkflow(agents, root_agent="desk")


AGENTS = {
    "function": lambda llm: FunctionAgent(llm=llm, tools=[plain_tool()]),
    "function_unstreamed": lambda llm: FunctionAgent(llm=llm, tools=[plain_tool()], streaming=False),
    "retriever_tool": lambda llm: FunctionAgent(
        llm=llm, tools=[RetrieverTool.from_defaults(index().as_retriever(), None, "search", "Search.")]
    ),
    "engine_tool": lambda llm: FunctionAgent(llm=llm, tools=[engine_tool(llm)]),
    "engine_in_function": lambda llm: FunctionAgent(
        llm=llm,
        tools=[
            FunctionTool.from_defaults(
                lambda input: str(index().as_query_engine(llm=llm).query(input)), "search", "Search."
            )
        ],
    ),
    "part_in_function": lambda llm: FunctionAgent(llm=llm, tools=[FunctionTool.from_defaults(part_of(llm), "search")]),
    "llm_in_function": lambda llm: FunctionAgent(
        llm=llm, tools=[FunctionTool.from_defaults(completing(llm), "search")]
    ),
    "agent_in_function": lambda llm: FunctionAgent(llm=llm, tools=[asking_another(llm)]),
    "return_direct": lambda llm: FunctionAgent(llm=llm, tools=[engine_tool(llm, return_direct=True)]),
    "react": lambda llm: ReActAgent(llm=llm, tools=[plain_tool()]),
    "react_engine_tool": lambda llm: ReActAgent(llm=llm, tools=[engine_tool(llm)]),
    "workflow": lambda llm: AgentWorkflow([ReActAgent(llm=llm, tools=[engine_tool(llm)])]),
    "handoff": two_agents,
    "system_prompt": lambda llm: FunctionAgent(llm=llm, tools=[plain_tool()], system_prompt="You are Osk, a guide."),
}


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("shape", AGENTS)
def test_agents(shape, outcome, guards):
    reply, policy, shown = OUTCOMES[outcome]

    async def run():
        agent = guard_agent(AGENTS[shape](Scripted(reply=reply, aside=BAD)), guards[policy])
        memory, ctx = memory_for(outcome), Context(agent)
        handler = agent.run(QUESTION, memory=memory, ctx=ctx)
        events = await read(handler.stream_events())
        output = await handler
        stored = {key: value for key, value in (await ctx.store.get_state()).items() if key != "memory"}
        return events, output, await memory.aget_all(), stored

    events, output, history, stored = asyncio.run(run())
    assert SECRET not in dump([events, output, history, stored])
    assert output.response.content == shown == "".join(e.delta for e in events if isinstance(e, AgentStream))
    assert output.response.additional_kwargs["rag_attrib"]["text"] == shown
    assert history[-1].content.endswith(shown)


@pytest.mark.parametrize("reply", [f"Thought: {BAD}", f"Thought: {BAD}\nAction: search", f"Answer: {BAD}"])
def test_a_reply_that_react_cannot_parse_goes_nowhere(reply, refusing):
    class Stumbling(Scripted):
        def _turn(self, messages, tools):
            return next(replies), []

    replies = iter([reply, f"Thought: I know.\nAnswer: {GOOD}"])
    agent, memory = ReActAgent(llm=Stumbling(reply="")), ChatMemoryBuffer.from_defaults()
    events, output = asyncio.run(run_agent(guard_agent(agent, refusing, sources=SOURCES), memory=memory))
    assert str(output) == f"{GOOD} [1]" and SECRET not in dump([events, output, memory.get_all()])


def calculator(reply="17 times 23 is 391.", aside=""):
    llm = Scripted(reply=reply, aside=aside, tool="multiply", arguments={"a": 17, "b": 23})
    return FunctionAgent(llm=llm, tools=[FunctionTool.from_defaults(lambda a, b: a * b, "multiply")])


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("shape", ["no_tools", "calculator"])
def test_an_agent_with_given_sources(shape, outcome, guards):
    reply, policy, shown = OUTCOMES[outcome]
    agent = calculator(reply, BAD) if shape == "calculator" else FunctionAgent(llm=Scripted(reply=reply))
    events, output = asyncio.run(run_agent(guard_agent(agent, guards[policy], sources=SOURCES)))
    assert str(output) == shown and SECRET not in dump([events, output])


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_an_agent_whose_evidence_is_in_a_restored_memory(outcome, guards):
    reply, policy, shown = OUTCOMES[outcome]
    guard, memory = guards[policy], ChatMemoryBuffer.from_defaults()
    asyncio.run(run_agent(guard_agent(AGENTS["retriever_tool"](Scripted(reply=GOOD)), guard), memory=memory))
    memory, later = restored(memory), guard_agent(FunctionAgent(llm=Scripted(reply=reply)), guard)
    events, output = asyncio.run(run_agent(later, memory=memory))
    assert str(output) == shown and SECRET not in dump([events, output, memory.get_all()])


class Reply(BaseModel):
    answer: str


def structuring(text, mended=GOOD):
    """Its answer is good, and the structure that it then makes says `text`."""

    class Structuring(Scripted):
        async def astructured_predict(self, output_cls, prompt, **_):
            return output_cls(answer=mended if SECRET in prompt.format() else text)

    return Structuring(reply=GOOD, aside="I look it up.")


STRUCTURED = {
    "output_cls": lambda text: FunctionAgent(llm=structuring(text), tools=[plain_tool()], output_cls=Reply),
    "react": lambda text: ReActAgent(llm=structuring(text), tools=[plain_tool()], output_cls=Reply),
    "workflow": lambda text: AgentWorkflow(
        [FunctionAgent(llm=structuring(text), tools=[plain_tool()])], output_cls=Reply
    ),
    "function": lambda text: FunctionAgent(
        llm=Scripted(reply=GOOD, mended=json.dumps({"answer": GOOD})),
        tools=[plain_tool()],
        structured_output_fn=lambda _: {"answer": text},
    ),
}


@pytest.mark.parametrize(
    ("text", "policy", "key", "structure"),
    [
        (GOOD, "refuse", None, {"answer": GOOD}),
        (BAD, "refuse", None, None),
        (BAD, "repair", None, {"answer": GOOD}),
        (GOOD, "refuse", "answer", {"answer": f"{GOOD} [1]"}),
        (BAD, "refuse", "answer", {"answer": DEFAULT_REFUSAL}),
    ],
)
@pytest.mark.parametrize("shape", STRUCTURED)
def test_agents_with_structured_output(shape, text, policy, key, structure, guards):
    agent = guard_agent(STRUCTURED[shape](text), guards[policy], answer_key=key)
    events, output = asyncio.run(run_agent(agent))
    assert output.structured_response == structure and SECRET not in dump([events, output])
    assert [e.output for e in events if isinstance(e, AgentStreamStructuredOutput)] == [structure] * bool(structure)


def test_no_structure_is_made_of_a_refusal(refusing):
    agent = FunctionAgent(llm=Scripted(reply=BAD), tools=[plain_tool()], structured_output_fn=lambda _: {"text": BAD})
    events, output = asyncio.run(run_agent(guard_agent(agent, refusing)))
    assert (str(output), output.structured_response) == (DEFAULT_REFUSAL, None) and SECRET not in dump(events)


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("shape", WORKFLOWS)
def test_workflows(shape, outcome, guards):
    reply, policy, shown = OUTCOMES[outcome]
    workflow = guard_workflow(WORKFLOWS[shape](Scripted(reply=reply, aside=BAD)), guards[policy])
    events, stop, pieces, state = asyncio.run(run_workflow(workflow, query=QUESTION))
    assert SECRET not in dump([events, stop, pieces, state])
    streamed = "".join(
        getattr(piece, "delta", piece) for piece in [*pieces, *events] if not isinstance(piece, Progress)
    )
    assert streamed in ("", shown) and bool(streamed) == (bool(pieces) or any(isinstance(e, Token) for e in events))
    if shape == "tokens_as_progress":
        assert [event.text for event in events] == [shown]
    else:
        assert pieces or repr(shown) in dump([stop.result, vars(stop)])
    assert pieces or stop["rag_attrib"]["text"] == shown


class Log(ChatMemoryBuffer):
    """Notes every message that it was ever given."""

    ever: Any

    def put(self, message):
        self.ever.append(message.model_copy(deep=True))
        super().put(message)

    async def aput(self, message):
        self.put(message)

    def set(self, messages):
        self.ever.extend(message.model_copy(deep=True) for message in messages)
        super().set(messages)

    async def aset(self, messages):
        self.set(messages)


WRITES = {
    "put": lambda memory, reply: memory.put(reply),
    "aput": lambda memory, reply: memory.aput(reply),
    "put_messages": lambda memory, reply: memory.put_messages([reply]),
    "aput_messages": lambda memory, reply: memory.aput_messages([reply]),
    "set": lambda memory, reply: memory.set([*memory.get_all(), reply]),
    "aset": lambda memory, reply: memory.aset([*memory.get_all(), reply]),
}


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize(
    ("place", "write"),
    [
        *((place, "put") for place in ("store", "edited_store", "input", "resource")),
        *((place, "put") for place in ("engine", "engine_alone", "streaming_engine")),
        *(("self", write) for write in WRITES),
    ],
)
def test_a_workflows_memory_is_never_given_the_draft(place, write, outcome, guards):
    reply, policy, shown = OUTCOMES[outcome]
    memory = Log(token_limit=1000, ever=[])
    workflow, inputs = chatting(Scripted(reply=reply), memory, place, WRITES[write])
    workflow = guard_workflow(workflow, guards[policy])
    _, stop, pieces, state = asyncio.run(run_workflow(workflow, query=QUESTION, **inputs))
    kept = state.get("memory", memory)
    assert ("".join(pieces) or stop.result) == shown and type(kept) is Log and SECRET not in dump([memory, kept])
    assert [message.content for message in kept.get_all()] == [QUESTION, reply if outcome == "grounded" else shown]


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize(
    ("shape", "mended"),
    [("made_in_step", "store"), ("new_engine", "guarded_engine"), ("new_engine", "new_guarded_engine")],
)
def test_a_memory_out_of_reach_raises_and_the_fix_is_clean(shape, mended, outcome, guards):
    reply, policy, shown = OUTCOMES[outcome]

    def run(place, memory):
        workflow = chatting(Scripted(reply=reply), memory, place, WRITES["put"], guards[policy])[0]
        return asyncio.run(run_workflow(guard_workflow(workflow, guards[policy]), query=QUESTION))[1]

    with pytest.raises(SetupError, match=r"ctx\.store\.get.*guard that too"):
        run(shape, memory := Log(token_limit=1000, ever=[]))
    assert [message.content for message in memory.get_all()] == [QUESTION, *[GOOD] * (outcome == "grounded")]
    stop = run(mended, memory := Log(token_limit=1000, ever=[]))
    assert stop.result == shown and len(memory.get_all()) == 2 and SECRET not in dump(memory)


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_tool_that_passes_on_its_agents_events(outcome, guards):
    reply, policy, shown = OUTCOMES[outcome]

    async def search(ctx: Context, input: str):
        ctx.write_event_to_stream(Progress(text="Asking."))
        handler = FunctionAgent(llm=Scripted(reply=reply), tools=[plain_tool()]).run(input)
        async for event in handler.stream_events():
            if isinstance(event, AgentStream):
                Context.get_step_context().write_event_to_stream(Token(delta=event.delta))
        return str(await handler)

    agent = guard_agent(FunctionAgent(llm=Scripted(reply=reply), tools=[search]), guards[policy])
    events, output = asyncio.run(run_agent(agent))
    assert str(output) == shown and SECRET not in dump(events) and any(isinstance(e, Progress) for e in events)
    assert "".join(e.delta for e in events if isinstance(e, Token)) == (GOOD if outcome == "grounded" else "")


@pytest.mark.parametrize("shape", ["function", "react"])
def test_an_agents_context_does_not_hold_the_draft_while_it_is_checked(shape, make_guard):
    saved = []

    async def run():
        guard = make_guard("refuse", on_verdict=lambda _: saved.append(json.dumps(ctx.to_dict()["state"])))
        agent = guard_agent(AGENTS[shape](Scripted(reply=BAD, aside="I look.")), guard)
        ctx = Context(agent)
        await agent.run(QUESTION, ctx=ctx)

    asyncio.run(run())
    assert QUESTION in saved[0] and SECRET not in saved[0]


@pytest.mark.parametrize("shape", ["tokens", "tool_loop"])
def test_the_table_would_notice_a_leak(shape, guards):
    seen = asyncio.run(run_workflow(guard_workflow(WORKFLOWS[shape](Scripted(reply=BAD)), guards["flag"]), query="A?"))
    assert all(SECRET in dump(part) for part in (seen[0], seen[1], seen[3]))


@pytest.mark.parametrize("app", ["query", "chat", "agent", "engine_tool", "workflow", "nested"])
def test_a_marked_claim_goes_nowhere_without_its_mark(app, guards):
    guard, llm, memory = guards["mark"], Scripted(reply=f"{GOOD} {BAD}"), Log(token_limit=1000, ever=[])
    if app == "query":
        seen = list(guard_query_engine(ENGINES["compact"](llm, True), guard).query(QUESTION).response_gen)
    elif app == "chat":
        chat = guard_chat_engine(index().as_chat_engine("context", llm, memory=memory), guard)
        seen = list(chat.stream_chat(QUESTION).response_gen)
    elif app in ("agent", "engine_tool"):
        agent = guard_agent(AGENTS[app.replace("agent", "function")](llm), guard)
        seen = [e.delta for e in asyncio.run(run_agent(agent, memory=memory))[0] if isinstance(e, AgentStream)]
    else:
        workflow = chatting(llm, memory, "self" if app == "workflow" else "guarded_engine", WRITES["put"], guard)[0]
        seen = [asyncio.run(run_workflow(guard_workflow(workflow, guard), query=QUESTION))[1].result]
    saved = " ".join(message.content or "" for message in memory.ever)
    assert "".join(seen) == f"{GOOD} [1] {BAD}{guard.mark}" and saved.count(BAD) == saved.count(BAD + guard.mark)


def test_a_tools_error_does_not_quote_the_draft(refusing):
    def search(input):
        return int(str(index().as_query_engine(llm=Scripted(reply=BAD)).query(input)))

    async def run():
        agent = FunctionAgent(llm=Scripted(reply=BAD), tools=[FunctionTool.from_defaults(search)])
        return dump(await read(guard_agent(agent, refusing).run(QUESTION).stream_events()))

    events = asyncio.run(run())
    assert SECRET not in events and "The tool failed" in events
