import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_index.core import PromptTemplate, Settings
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.memory import Memory
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import MetadataMode, NodeWithScore, TextNode
from llama_index.core.workflow import Context
from pydantic import BaseModel

from rag_attrib import SetupError, UngroundedError
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.llamaindex import (
    AttributionCallbackHandler,
    AttributionPostprocessor,
    GroundingEvaluator,
    guard_agent,
    guard_chat_engine,
    guard_query_engine,
    guard_workflow,
)
from tests.facts import ALSO_GOOD, BAD, GOOD, QUESTION, SECRET, SOURCES, dump, numbered
from tests.llamaindex.parts import Scripted, index, read, run_agent, skip_if_engines_buffer
from tests.llamaindex.test_leaks import engine_tool, plain_tool, sub_question
from tests.llamaindex.workflows import Rag

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def use_of(response):
    return {"1932" in node.text: node.metadata["rag_attrib"] for node in response.source_nodes}


def test_nodes_show_their_use_and_the_original_is_unchanged(refusing):
    store = index()
    engine = store.as_query_engine(llm=Scripted(reply=GOOD))
    response = guard_query_engine(engine, refusing).query(QUESTION)
    use = use_of(response)
    assert (use[True]["used"], use[True]["marker"], use[False]["used"]) == (True, 1, False)
    assert use[True]["score"] > 0.8
    assert response.metadata["rag_attrib"]["references"][0] | {"id": None, "source": 0, "sources": []} == {
        "number": 1, "source": 0, "title": "Bridge", "page": "3", "url": None, "id": None, "sources": []
    }  # fmt: skip
    assert not any("rag_attrib" in node.get_content(MetadataMode.LLM) for node in response.source_nodes)
    assert "rag_attrib" not in dump(store.docstore.docs)
    assert engine.query(QUESTION).response == GOOD


class Nodes(BaseRetriever):
    def __init__(self, find):
        super().__init__()
        self.find = find

    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=self.find(query_bundle.query_str))]


def lockers(**options):
    retriever = Nodes(lambda query: TextNode(text=numbered(int(re.search(r"\d+", query)[0]) - 100)[0]))
    return RetrieverQueryEngine.from_args(
        retriever, Scripted(reply=lambda prompt: re.search(r"Locker.*\.", prompt)[0]), **options
    )


async def ask_all(engine, questions):
    return await asyncio.gather(*map(engine.aquery, questions))


@pytest.mark.parametrize("how", ["threads", "tasks"])
def test_fifty_requests_at_once_each_get_their_own_citations(refusing, how):
    engine = guard_query_engine(lockers(), refusing)
    facts, questions = zip(*map(numbered, range(50)), strict=True)
    if how == "threads":
        with ThreadPoolExecutor(50) as pool:
            responses = list(pool.map(engine.query, questions))
    else:
        responses = asyncio.run(ask_all(engine, questions))
    assert [r.metadata["rag_attrib"]["claims"][0]["citations"][0]["quote"] for r in responses] == list(facts)


def test_an_answer_may_rest_on_metadata_that_the_llm_saw(refusing):
    for hidden, passed in (([], True), (["author"], False)):
        node = TextNode(
            text="The report covers the flood.", metadata={"author": "Ilse Marrow"}, excluded_llm_metadata_keys=hidden
        )
        engine = RetrieverQueryEngine.from_args(
            Nodes(lambda _, node=node: node), Scripted(reply="The author is Ilse Marrow.")
        )
        assert (
            guard_query_engine(engine, refusing).query("Who is the author?").metadata["rag_attrib"]["passed"] is passed
        )


def test_no_nodes_gives_the_refusal(refusing):
    engine = index().as_query_engine(
        llm=Scripted(reply=GOOD), node_postprocessors=[SimilarityPostprocessor(similarity_cutoff=2)]
    )
    response = guard_query_engine(engine, refusing).query(QUESTION)
    assert (response.response, response.metadata["rag_attrib"]["status"]) == (DEFAULT_REFUSAL, "no_sources")


def test_trim_releases_each_sentence_before_the_llm_is_done(guards, monkeypatch):
    skip_if_engines_buffer()
    log, trimming = [], guards["trim"]
    monkeypatch.setattr(trimming, "reasoning", False)
    engine = index().as_query_engine(llm=Scripted(reply=f"{GOOD} {ALSO_GOOD} {BAD}", log=log), streaming=True)
    pieces = [(piece, " 1957." in log) for piece in guard_query_engine(engine, trimming).query(QUESTION).response_gen]
    assert pieces[0] == (f"{GOOD} [1]", False)
    assert "".join(text for text, _ in pieces) == f"{GOOD} [1] {ALSO_GOOD} [1]\n\n{trimming.trim_notice}"


def test_raising_holds_no_draft_and_saves_nothing(guards):
    engine = guard_chat_engine(index().as_chat_engine("context", Scripted(reply=BAD)), guards["raise"])
    with pytest.raises(UngroundedError) as caught:
        engine.stream_chat(QUESTION)
    assert SECRET not in dump(caught.value) and not engine.chat_history


@pytest.mark.parametrize("carried", ["ctx", "memory"])
def test_an_agent_keeps_its_evidence_between_turns_and_not_between_users(refusing, carried):
    async def run():
        original = FunctionAgent(llm=Scripted(reply=GOOD), tools=[engine_tool(Scripted(reply=GOOD))])
        agent = guard_agent(original, refusing)
        state = {"ctx": Context(agent)} if carried == "ctx" else {"memory": Memory.from_defaults()}
        turns = [await agent.run(question, **state) for question in (QUESTION, "Say it again?")]
        stranger = await guard_agent(FunctionAgent(llm=Scripted(reply=GOOD)), refusing).run(QUESTION)
        return [str(output) for output in (*turns, stranger, await original.run(QUESTION))]

    assert asyncio.run(run()) == [f"{GOOD} [1]", f"{GOOD} [1]", DEFAULT_REFUSAL, GOOD]


def test_only_the_named_tools_are_evidence(refusing):
    async def run(names):
        return str(
            await guard_agent(FunctionAgent(llm=Scripted(reply=GOOD), tools=[plain_tool()]), refusing, tools=names).run(
                QUESTION
            )
        )

    assert [asyncio.run(run(names)) for names in (["search"], ["other"])] == [f"{GOOD} [1]", DEFAULT_REFUSAL]


class Reply(BaseModel):
    answer: str
    why: str


def test_structured_output_is_gated_by_a_named_field_or_rejected(refusing):
    llm = Scripted(
        reply=Reply(answer=BAD, why=BAD).model_dump_json(), tool="Reply", arguments={"answer": BAD, "why": BAD}
    )
    engine = index().as_query_engine(llm=llm, output_cls=Reply)
    response = guard_query_engine(engine, refusing, answer_key="answer").query(QUESTION)
    assert response.answer == DEFAULT_REFUSAL and SECRET not in dump(response)
    for attempt in (
        lambda: guard_query_engine(engine, refusing).query(QUESTION),
        lambda: guard_agent(Rag(llm), refusing),
        lambda: guard_workflow(FunctionAgent(llm=llm), refusing),
        lambda: guard_query_engine(engine, refusing, repair_with="gpt-5"),
        lambda: guard_agent(FunctionAgent(llm=llm, early_stopping_method="generate"), refusing),
        lambda: guard_chat_engine(SimpleChatEngine.from_defaults(llm=llm), refusing),
    ):
        with pytest.raises(SetupError):
            attempt()


def test_a_team_is_guarded_as_a_whole_and_nothing_twice(refusing):
    log = []
    member = guard_agent(FunctionAgent(llm=Scripted(reply=BAD, log=log), tools=[plain_tool()]), refusing)
    with pytest.raises(SetupError, match="on the AgentWorkflow"):
        asyncio.run(run_agent(AgentWorkflow([member])))
    assert not log
    for wrap, app in (
        (guard_agent, member),
        (guard_agent, AgentWorkflow([member])),
        (guard_workflow, guard_workflow(Rag(member.llm), refusing)),
    ):
        with pytest.raises(SetupError, match="a guard already"):
            wrap(app, refusing)


def test_a_guarded_engines_prompts_are_the_engines(refusing):
    key = "response_synthesizer:text_qa_template"
    engine = guard_query_engine(index().as_query_engine(llm=Scripted(reply=GOOD)), refusing)
    engine.update_prompts({key: PromptTemplate("Briefly: {context_str} {query_str}")})
    assert (
        engine.get_prompts()[key].template.startswith("Briefly") and engine.get_prompts() == engine.engine.get_prompts()
    )


@pytest.fixture
def handler(refusing):
    handler = AttributionCallbackHandler(refusing)
    Settings.callback_manager.add_handler(handler)
    yield handler
    Settings.callback_manager.remove_handler(handler)


def test_the_postprocessor_and_the_handler_observe(handler):
    store, options = index(), {"llm": Scripted(reply=GOOD), "node_postprocessors": [AttributionPostprocessor()]}
    response = store.as_query_engine(**options).query(QUESTION)
    assert response.response == GOOD and use_of(response)[True]["used"]
    assert "".join(store.as_query_engine(streaming=True, **options).query(QUESTION).response_gen) == GOOD
    assert use_of(store.as_chat_engine("context", **options).chat(QUESTION))[True]["used"]

    async def stream():
        return await read(
            (await store.as_query_engine(streaming=True, **options).aquery(QUESTION)).async_response_gen()
        )

    assert "".join(asyncio.run(stream())) == GOOD
    assert [verdict.status for verdict in handler.verdicts] == ["grounded"] * 4
    assert "rag_attrib" not in dump([node.metadata for node in store.docstore.docs.values()]) and not handler._open


def test_the_handler_pairs_concurrent_requests(handler):
    async def run():
        await ask_all(lockers(node_postprocessors=[AttributionPostprocessor()]), [numbered(n)[1] for n in range(8)])
        await handler.wait()

    asyncio.run(run())
    assert sorted((v.answer, v.sources[0].text) for v in handler.verdicts) == [(numbered(n)[0],) * 2 for n in range(8)]


def test_sub_answers_are_no_evidence_for_observers(handler, refusing):
    response = sub_question(Scripted(reply=BAD), False).query(QUESTION)
    assert [verdict.status for verdict in handler.verdicts] == ["ungrounded"]
    assert GroundingEvaluator(refusing).evaluate_response(QUESTION, response).passing is False


def test_the_evaluator_scores_and_explains(refusing):
    good, bad = (GroundingEvaluator(refusing).evaluate(QUESTION, answer, SOURCES) for answer in (GOOD, BAD))
    assert (good.passing, bad.passing) == (True, False)
    assert good.score > bad.score and BAD in bad.feedback
