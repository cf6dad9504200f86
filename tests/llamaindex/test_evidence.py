"""What an answer is checked against, and what its verdict says of the request. No model is needed to see that."""

import asyncio
import gc
import re
import threading
import weakref

import pytest
from llama_index.core import ChatPromptTemplate, PromptTemplate
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.base.response.schema import Response
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.instrumentation.dispatcher import instrument_tags
from llama_index.core.memory import ChatMemoryBuffer, Memory, StaticMemoryBlock, VectorMemoryBlock
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.query_engine import CitationQueryEngine, CustomQueryEngine, RetrieverQueryEngine
from llama_index.core.schema import TextNode
from llama_index.core.tools import FunctionTool, QueryEngineTool
from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.core.workflow import Context, StartEvent, StopEvent, Workflow, step

from rag_attrib import SetupError
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.llamaindex import guard_agent, guard_chat_engine, guard_query_engine, guard_workflow
from tests.facts import ALSO_GOOD, BAD, BRIDGE, GOOD, MARKET, QUESTION, dump
from tests.llamaindex.parts import Scripted, index, plain_tool, read, restored, run_agent, skip_if_engines_buffer
from tests.llamaindex.test_behaviour import Nodes
from tests.llamaindex.test_leaks import AGENTS, Reply, calculator, engine_tool
from tests.llamaindex.workflows import WORKFLOWS, Rag, Token, run_workflow
from tests.scripted import ScriptedGuard

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
HOURS = "Support is open from 8 to 18."
WRONG = "It has 99 arches."


def reporting(policy="refuse", **options):
    verdicts = []
    return ScriptedGuard(policy, on_verdict=verdicts.append, **options), verdicts


def texts(verdict, **flags):
    return [source.text for source in verdict.sources if all(getattr(source, k) == v for k, v in flags.items())]


def query(guard, llm, **options):
    return guard_query_engine(index().as_query_engine(llm=llm, **options), guard).query(QUESTION)


def chat(mode, **options):
    return lambda guard, llm: guard_chat_engine(index().as_chat_engine(mode, llm, **options), guard).chat(QUESTION)


def agent(kind):
    return lambda guard, llm: asyncio.run(
        run_agent(guard_agent(kind(llm=llm, tools=[plain_tool()], system_prompt=HOURS), guard))
    )[1]


ROLES = ChatPromptTemplate.from_messages(
    [
        ("system", f"{HOURS}\n{{query_str}}\n{{context_str}}"),
        ("user", "Is it red?"),
        ("assistant", "It is red."),
        ("user", "Go on."),
    ]
)
PROMPTED = {
    "template": lambda guard, llm: query(
        guard, llm, text_qa_template=PromptTemplate(HOURS + " {context_str} {query_str}")
    ),
    "roles": lambda guard, llm: query(guard, llm, text_qa_template=ROLES),
    "llm": lambda guard, llm: query(guard, llm.model_copy(update={"system_prompt": HOURS})),
    "context": chat("context", system_prompt=HOURS),
    "prefix": chat("context", prefix_messages=[ChatMessage("", role="system"), ChatMessage(HOURS, role="system")]),
    "condense_plus_context": chat("condense_plus_context", system_prompt=HOURS),
    "condense_question": chat("condense_question", text_qa_template=ROLES),
    "function": agent(FunctionAgent),
    "react": agent(ReActAgent),
}


@pytest.mark.parametrize("shape", PROMPTED)
def test_the_developers_fixed_text_is_standing_evidence(shape):
    guard, verdicts = reporting()
    assert str(PROMPTED[shape](guard, Scripted(reply="It is two.", aside="I look?"))) == "It is two."
    assert texts(verdicts[0], standing=True) == [HOURS] and BRIDGE in texts(verdicts[0], standing=False)
    assert str(PROMPTED[shape](guard, Scripted(reply=GOOD, aside="I look?"))) == f"{GOOD} [1]"


def test_a_claim_may_rest_on_the_system_prompt(refusing):
    assert str(PROMPTED["context"](refusing, Scripted(reply=HOURS))) == HOURS


def test_neither_llamaindexs_examples_nor_the_users_words_are_standing_evidence():
    guard, verdicts = reporting()
    guard_query_engine(CitationQueryEngine.from_args(index(), llm=Scripted(reply=GOOD)), guard).query(QUESTION)
    memory = Memory.from_defaults(memory_blocks=[StaticMemoryBlock(static_content="The user says it is free.")])
    chat("context", memory=memory)(guard, Scripted(reply=GOOD))
    built = Rag(Scripted(reply=GOOD), text_qa_template=PromptTemplate(f"{HOURS}\n{QUESTION}\n{{context_str}}"))
    asyncio.run(run_workflow(guard_workflow(built, guard), query=QUESTION))
    assert [[text.strip("\n…?") for text in texts(verdict, standing=True)] for verdict in verdicts] == [[], [], [HOURS]]


@pytest.mark.parametrize("streaming", [False, True])
def test_standing_text_does_not_let_the_empty_response_out(streaming, refusing):
    options = {"streaming": streaming, "node_postprocessors": [SimilarityPostprocessor(similarity_cutoff=2)]}
    response = query(refusing, Scripted(reply=GOOD, system_prompt=HOURS), **options)
    assert str(response) == DEFAULT_REFUSAL


async def from_state(ctx):
    return [await ctx.store.get("user_msg_str") and MARKET]


@pytest.mark.parametrize("sources", [[MARKET], lambda ctx: [MARKET], from_state])
def test_given_sources_join_an_agents_tools_and_replace_a_workflows_own(sources):
    guard, verdicts = reporting()
    asyncio.run(run_agent(guard_agent(AGENTS["function"](Scripted(reply=GOOD)), guard, sources=sources)))
    assert texts(verdicts[0]) == [BRIDGE, MARKET]
    if sources is not from_state:
        asyncio.run(run_workflow(guard_workflow(Rag(Scripted(reply=GOOD)), guard, sources=sources), query=QUESTION))
        assert texts(verdicts[1]) == [MARKET]


def test_a_tools_result_comes_with_its_call_and_its_echo_is_no_evidence():
    guard, verdicts = reporting()
    asyncio.run(run_agent(guard_agent(calculator(), guard)))
    assert [(s.heading, s.text) for s in verdicts[0].sources] == [("multiply(a=17, b=23) returned", "391")]
    think = FunctionTool.from_defaults(lambda input: f"Noted: {input}", "search")
    asyncio.run(
        run_agent(guard_agent(FunctionAgent(llm=Scripted(reply=BAD, arguments={"input": BAD}), tools=[think]), guard))
    )
    assert not verdicts[1].sources


@pytest.mark.parametrize(("policy", "passed"), [("refuse", [False]), ("raise", [False]), ("repair", [False, True])])
def test_an_inner_tools_refusal_reaches_on_verdict(policy, passed):
    guard, verdicts = reporting(policy)
    asyncio.run(
        run_agent(
            guard_agent(FunctionAgent(llm=Scripted(reply=GOOD), tools=[engine_tool(Scripted(reply=WRONG))]), guard)
        )
    )
    assert [(v.passed, v.metadata) for v in verdicts] == [*((p, {"tool": "search"}) for p in passed), (True, {})]
    assert verdicts[0].answer == WRONG and verdicts[0].run_id == verdicts[-1].run_id


@pytest.mark.parametrize(
    "shape", ["function", "engine_tool", "engine_in_function", "react", "react_engine_tool", "chat"]
)
def test_evidence_survives_a_restored_memory(shape, refusing):
    memory = ChatMemoryBuffer.from_defaults()
    if shape == "chat":
        guard_chat_engine(index().as_chat_engine("context", Scripted(reply=GOOD), memory=memory), refusing).chat(
            QUESTION
        )
        engine = ContextChatEngine.from_defaults(
            Nodes(lambda _: TextNode(text=MARKET)), memory=restored(memory), llm=Scripted(reply=ALSO_GOOD)
        )
        response = guard_chat_engine(engine, refusing).chat("Who designed it?")
        verdict = response.metadata["rag_attrib"]
        assert [node.metadata["rag_attrib"]["used"] for node in response.source_nodes] == [False]
    else:
        asyncio.run(
            run_agent(guard_agent(AGENTS[shape](Scripted(reply=GOOD, aside="I look?")), refusing), memory=memory)
        )
        later = guard_agent(
            (ReActAgent if "react" in shape else FunctionAgent)(llm=Scripted(reply=ALSO_GOOD)), refusing
        )
        output = asyncio.run(run_agent(later, "Who designed it?", memory=restored(memory)))[1]
        verdict = output.response.additional_kwargs["rag_attrib"]
    assert verdict["text"] == f"{ALSO_GOOD} [1]" and verdict["claims"][0]["citations"][0]["quote"] in BRIDGE


def chat_turn(app, guard, memory, question=QUESTION):
    """With no guard, the app's own turn."""
    llm = Scripted(reply=GOOD, tool="search")
    if app == "chat":
        engine = index().as_chat_engine("context", llm, memory=memory)
        return (guard_chat_engine(engine, guard) if guard else engine).chat(question)
    agent = FunctionAgent(llm=llm, tools=[QueryEngineTool.from_defaults(index().as_query_engine(llm=llm), llm.tool)])
    return asyncio.run(run_agent(guard_agent(agent, guard) if guard else agent, question, memory=memory))


@pytest.mark.parametrize("app", ["chat", "agent"])
def test_the_kept_passages_do_not_crowd_the_chat_out_of_its_memory(app, guards, monkeypatch):
    monkeypatch.setattr(guards["refuse"], "markers", False)

    def kept(guard):
        memory = Memory.from_defaults(token_limit=200)
        for _ in range(3):  # as a server does, which builds the memory anew for each request
            memory = Memory.from_defaults(token_limit=200, chat_history=memory.get_all())
            chat_turn(app, guard, memory)
        return memory.get()

    guarded = kept(guards["refuse"])
    assert [m.role for m in guarded] == [m.role for m in kept(None)] and "1932 after" in dump(guarded)


class TextStore(SimpleVectorStore):
    stores_text: bool = True


def test_no_passage_is_kept_where_the_memory_would_embed_it(refusing):
    memory = Memory.from_defaults(memory_blocks=[VectorMemoryBlock(vector_store=TextStore())])
    chat_turn("chat", refusing, memory)
    assert [message.additional_kwargs.get("rag_attrib_note") for message in memory.get_all()] == [None, None]


@pytest.mark.parametrize("policy", ["refuse", "flag"])
def test_no_note_is_spelled_out_in_a_prompt(policy, refusing):
    log, memory = [], ChatMemoryBuffer.from_defaults()
    chat_turn("chat", refusing, memory)
    engine = index().as_chat_engine("condense_plus_context", Scripted(reply=GOOD, log=log), memory=memory)
    guard_chat_engine(engine, ScriptedGuard(policy)).chat("By whom?")
    assert "rag_attrib" in dump(memory.get_all()) and "rag_attrib" not in dump(log)


def test_a_structure_is_made_from_the_answer_without_its_markers():
    class Copying(Scripted):
        async def astructured_predict(self, output_cls, prompt, **_):
            return output_cls(answer=re.findall("<message>(.*)</message>", prompt.format())[-1])

    guarded = guard_agent(
        FunctionAgent(llm=Copying(reply=GOOD), tools=[plain_tool()], output_cls=Reply), reporting()[0]
    )
    output = asyncio.run(run_agent(guarded))[1]
    assert (str(output), output.structured_response) == (f"{GOOD} [1]", {"answer": GOOD})


def test_a_tool_that_asks_two_engines_has_the_nodes_of_both():
    def search(input):
        ask = [RetrieverQueryEngine.from_args(Nodes(lambda _, t=t: TextNode(text=t)), llm) for t in (BRIDGE, MARKET)]
        return " ".join(str(engine.query(input)) for engine in ask)

    (guard, verdicts), llm = reporting(), Scripted(reply=GOOD)
    asyncio.run(run_agent(guard_agent(FunctionAgent(llm=llm, tools=[search]), guard)))
    assert texts(verdicts[0]) == [BRIDGE, MARKET]


def test_a_restored_memory_keeps_a_results_call_and_leaves_out_what_a_model_wrote():
    guard, verdicts = reporting()
    for first in (calculator(), AGENTS["engine_in_function"](Scripted(reply="It is old."))):
        asyncio.run(run_agent(guard_agent(first, guard), memory=(memory := ChatMemoryBuffer.from_defaults())))
        asyncio.run(run_agent(guard_agent(FunctionAgent(llm=Scripted(reply=GOOD)), guard), memory=restored(memory)))
    assert "multiply(a=17, b=23) returned" in [source.heading for source in verdicts[1].sources]
    assert "It is old." not in texts(verdicts[3])


@pytest.mark.parametrize("app", ["chat", "agent"])
@pytest.mark.parametrize("policy", ["refuse", "flag"])
def test_earlier_turns_stay_evidence_that_the_scorer_skips(app, policy):
    guard, verdicts = reporting(policy)
    chunks, memory = (f"Chunk {n}." for n in range(4)), ChatMemoryBuffer.from_defaults()
    for n in range(4):
        if app == "chat":
            engine = ContextChatEngine.from_defaults(
                Nodes(lambda _: TextNode(text=next(chunks))), memory=memory, llm=Scripted(reply=GOOD)
            )
            guard_chat_engine(engine, guard).chat(f"And {n}?")
        else:
            tool = FunctionTool.from_defaults(lambda input: next(chunks), f"search{n}")
            asyncio.run(
                run_agent(
                    guard_agent(FunctionAgent(llm=Scripted(reply=GOOD, tool=f"search{n}"), tools=[tool]), guard),
                    f"And {n}?",
                    memory=memory,
                )
            )
    assert texts(verdicts[-1], earlier=False) == ["Chunk 3."]
    assert texts(verdicts[-1], earlier=True) == ["Chunk 0.", "Chunk 1.", "Chunk 2."]


def test_a_shared_chat_engine_does_not_give_one_users_evidence_to_another():
    guard, verdicts = reporting()
    engine = ContextChatEngine.from_defaults(
        Nodes(lambda asked: TextNode(text=f"On {asked}")), llm=Scripted(reply=GOOD)
    )
    engine = guard_chat_engine(engine, guard)
    engine.chat("salaries?")
    engine.chat("parking?", [ChatMessage("Hello."), ChatMessage("Hello!", role="assistant")])
    engine.reset()
    engine.chat("lunch?")
    assert [texts(verdict) for verdict in verdicts] == [["On salaries?"], ["On parking?"], ["On lunch?"]]


@pytest.mark.parametrize("app", ["chat", "agent"])
def test_only_our_markers_are_taken_out_and_only_from_the_assistants_turns(app):
    log, memory, guard = [], ChatMemoryBuffer.from_defaults(), ScriptedGuard("refuse")
    llm = Scripted(reply="It is old. Welcome! [1]", log=log)
    for question in ("Stroke [2019]. [1]", "Again?"):
        if app == "chat":
            guard_chat_engine(index().as_chat_engine("context", llm, memory=memory), guard).chat(question)
        else:
            asyncio.run(
                run_agent(guard_agent(FunctionAgent(llm=llm), guard, sources=[BRIDGE]), question, memory=memory)
            )
    shown = memory.get_all()[1].content
    asked, answered, _ = [entry for entry in log if isinstance(entry, list)][-1][-3:]
    assert (asked.content, answered.content) == ("Stroke [2019]. [1]", shown.replace("old. [1]", "old."))
    assert "old. [1]" in shown and not answered.additional_kwargs


def test_a_verdict_has_the_run_the_thread_and_the_callers_metadata():
    guard, verdicts = reporting()
    llm, own, memory = Scripted(reply=GOOD), {"metadata": {"app": "help"}}, Memory.from_defaults("thread 7")
    with instrument_tags({"user": 5}):
        guard_query_engine(index().as_query_engine(llm=llm), guard, **own).query(QUESTION)
        guard_chat_engine(index().as_chat_engine("context", llm, memory=memory), guard, **own).chat(QUESTION)
        asyncio.run(run_agent(guard_agent(AGENTS["function"](llm), guard, **own), memory=memory, run_id="run 1"))
        asyncio.run(run_workflow(guard_workflow(Rag(llm), guard, **own), query=QUESTION, run_id="run 2"))
    assert [verdict.metadata for verdict in verdicts] == [{"app": "help", "user": 5}] * 4
    assert [verdict.thread_id for verdict in verdicts] == [None, "thread 7", "thread 7", None]
    assert [verdict.run_id.split("-")[0] for verdict in verdicts] == [
        "GuardedQueryEngine._query", "GuardedChatEngine.chat", "run 1", "run 2"
    ]  # fmt: skip


class OwnClient(CustomQueryEngine):
    reply: str

    def custom_query(self, query_str):
        return Response(self.reply, index().as_retriever().retrieve(query_str))


def test_repair_needs_an_llm_and_says_so_before_any_answer_fails():
    guard, log = ScriptedGuard("repair"), []
    with pytest.raises(SetupError, match="repair_with="):
        guard_query_engine(OwnClient(reply=GOOD), guard).query(QUESTION)
    engine = guard_query_engine(OwnClient(reply=WRONG), guard, repair_with=Scripted(reply="", log=log))
    assert str(engine.query(QUESTION)) == f"{GOOD} [1]"
    assert all(text in log[0][0].content for text in (BRIDGE, MARKET, QUESTION)) and log[0][1].content == WRONG


def test_a_repair_runs_no_tool_again_and_one_that_fails_is_refused():
    (guard, verdicts), calls, memory = reporting("repair"), [], ChatMemoryBuffer.from_defaults()
    tool = FunctionTool.from_defaults(lambda input: calls.append(input) or BRIDGE, "search")
    guarded = guard_agent(FunctionAgent(llm=Scripted(reply=WRONG, mended="It has 99 piers."), tools=[tool]), guard)
    events, output = asyncio.run(run_agent(guarded, memory=memory))
    assert (str(output), len(calls), [verdict.repairs for verdict in verdicts]) == (DEFAULT_REFUSAL, 1, [0, 1])
    assert [m.role for m in memory.get_all()] == ["user", "assistant", "tool", "assistant"]
    assert "has 99" not in dump([events, output, memory.get_all()])


@pytest.mark.parametrize("shape", ["template", "context", "function"])
def test_what_the_scorer_has_read_is_freed_without_the_collector(shape):
    guard, prepared = ScriptedGuard("refuse"), []
    guard.scorer.prepare = lambda sources: prepared.append(weakref.ref(sources))
    guard.scorer.incremental = False  # no thread reads ahead, and holds them a moment longer
    gc.disable()
    try:
        response = PROMPTED[shape](guard, Scripted(reply=GOOD))
        assert response and prepared and not any(sources() for sources in prepared)
    finally:
        gc.enable()


class Checking(ScriptedGuard):
    def assess(self, request):
        self.started.set()
        return super().assess(request)


class Slow(Scripted):
    """Doesn't finish until a check has begun."""

    async def astream_chat(self, messages, **options):
        async def stream():
            for response in self.stream_chat(messages, **options):
                if response.delta == " last.":
                    assert await asyncio.to_thread(self.arguments["started"].wait, 10)
                yield response

        return stream()


@pytest.mark.parametrize("policy", ["refuse", "repair", "flag"])
@pytest.mark.parametrize("app", ["query", "chat", "agent", "workflow"])
def test_claims_are_checked_while_the_llm_writes(app, policy):
    if app in ("query", "chat"):
        skip_if_engines_buffer()
    guard = Checking(policy)
    guard.started = threading.Event()
    llm = Slow(reply=f"{GOOD} {ALSO_GOOD} This comes last.", arguments={"started": guard.started})

    async def run():
        if app == "agent":
            return str((await run_agent(guard_agent(FunctionAgent(llm=llm), guard, sources=[BRIDGE])))[1])
        if app == "workflow":
            return (await run_workflow(guard_workflow(WORKFLOWS["tokens"](llm), guard), query=QUESTION))[1].result
        if app == "chat":
            response = await guard_chat_engine(index().as_chat_engine("context", llm), guard).astream_chat(QUESTION)
        else:
            response = await guard_query_engine(index().as_query_engine(llm=llm, streaming=True), guard).aquery(
                QUESTION
            )
        return "".join(await read(response.async_response_gen()))

    assert "This comes last." in asyncio.run(run())


@pytest.mark.parametrize("policy", ["refuse", "repair", "flag"])
@pytest.mark.parametrize("app", ["agent", "workflow"])
def test_runs_at_once_keep_their_own_evidence_and_events(app, policy):
    class Echoing(Scripted):
        def _turn(self, messages, tools):
            text, calls = super()._turn(messages, tools)
            return text, [call.model_copy(update={"tool_kwargs": {"input": messages[0].content}}) for call in calls]

    def fact(asked):
        return f"Locker {re.search('[0-9]', asked)[0]} is blue."

    llm, (guard, verdicts) = Echoing(reply=fact), reporting(policy)
    engine = RetrieverQueryEngine.from_args(Nodes(lambda asked: TextNode(text=fact(asked))), llm)

    class Asking(Workflow):
        @step
        async def write(self, ctx: Context, ev: StartEvent) -> StopEvent:
            await engine.retriever.aretrieve(ev.user_msg)
            async for response in await llm.astream_chat([ChatMessage(ev.user_msg)]):
                ctx.write_event_to_stream(Token(delta=response.delta))
            return StopEvent()

    agent = FunctionAgent(llm=llm, tools=[QueryEngineTool.from_defaults(engine, "search", "Search.")])
    guarded = guard_agent(agent, guard) if app == "agent" else guard_workflow(Asking(), guard)

    async def all_at_once():
        return await asyncio.gather(*(read(guarded.run(user_msg=f"Locker {n}?").stream_events()) for n in range(6)))

    streams = ["".join(getattr(event, "delta", "") for event in events) for events in asyncio.run(all_at_once())]
    assert [text.removesuffix(" [1]") for text in streams] == [fact(str(n)) for n in range(6)]
    assert len(verdicts) == 6 and all(texts(v) == [fact(v.question)] == [v.answer] for v in verdicts)
