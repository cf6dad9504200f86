"""What an app keeps and shows beside its answer: its own history, its source nodes, and its tools' raw results."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.response.schema import Response
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.query_engine import CustomQueryEngine, RetrieverQueryEngine
from llama_index.core.retrievers import RecursiveRetriever
from llama_index.core.schema import Document, IndexNode, NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context, StartEvent, StopEvent, Workflow, step
from pydantic import BaseModel

from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.llamaindex import guard_agent, guard_query_engine, guard_workflow
from tests.facts import BAD, BRIDGE, GOOD, MARKET, QUESTION, SECRET, dump
from tests.llamaindex.parts import Scripted, index, run_agent
from tests.llamaindex.test_behaviour import Nodes
from tests.llamaindex.test_everyday_apps import Shown, outcome
from tests.llamaindex.test_evidence import OwnClient, reporting, texts
from tests.llamaindex.test_leaks import OUTCOMES, sub_question
from tests.llamaindex.workflows import run_workflow

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize(("reply", "policy", "shown"), [*OUTCOMES.values(), (BAD, "mark", f"{BAD} [unverified]")])
def test_plain_values_in_the_store_get_what_was_shown(reply, policy, shown, guards):
    class App(Workflow):
        @step
        async def answer(self, ctx: Context, ev: StartEvent) -> StopEvent:
            message = (await Scripted(reply=reply).achat([ChatMessage(BRIDGE)])).message
            await ctx.store.set("history", [message])
            await ctx.store.set("latest", deque([message.content]))
            return StopEvent(result=message.content)

    guarded = guard_workflow(App(), guards[policy], sources=[BRIDGE])
    _, stop, _, state = asyncio.run(run_workflow(guarded, query=QUESTION))
    assert stop.result == shown
    assert [state["history"][0].content, *state["latest"]] == [GOOD if reply == GOOD else shown] * 2


@pytest.mark.parametrize("kind", [TextNode, Document])
def test_a_refused_draft_does_not_leave_in_a_node(kind, refusing):
    class App(Workflow):
        @step
        async def answer(self, ev: StartEvent) -> StopEvent:
            text = Scripted(reply=BAD).complete(BRIDGE).text
            return StopEvent(result={"answer": text, "nodes": [NodeWithScore(node=kind(text=text))]})

    result = asyncio.run(run_workflow(guard_workflow(App(), refusing, sources=[BRIDGE]), query=QUESTION))[1].result
    assert result["answer"] == DEFAULT_REFUSAL and result["nodes"][0].get_content() == ""


class Notes(BaseModel):
    replies: list[str] = []


def test_an_earlier_attempt_goes_with_the_draft_and_a_rewritten_question_stays(refusing):
    class App(Workflow):
        @step
        async def answer(self, ctx: Context[Notes], ev: StartEvent) -> StopEvent:
            async with ctx.store.edit_state() as state:
                for reply in ("Karvel Bridge opening year", f"In 1957 a {SECRET} of Mars crashed.", BAD):
                    state.replies.append(Scripted(reply=reply).complete(BRIDGE).text)
            return StopEvent(result=state.replies[-1])

    async def run():
        await (handler := guard_workflow(App(), refusing, sources=[BRIDGE]).run(query=QUESTION))
        return await handler.ctx.store.get("replies")

    assert asyncio.run(run()) == ["Karvel Bridge opening year", DEFAULT_REFUSAL, DEFAULT_REFUSAL]


@pytest.mark.parametrize("policy", ["refuse", "flag"])
@pytest.mark.parametrize("place", ["input", "attribute", "asked_before"])
def test_a_workflows_memory_carries_the_evidence_until_it_is_reset(place, policy):
    class App(Workflow):
        @step
        async def answer(self, ev: StartEvent) -> StopEvent:
            own = ev.get("memory") or self.memory
            own.put_messages([ChatMessage(ev.query)] * (place != "asked_before"))
            await Nodes(lambda _: TextNode(text=ev.page)).aretrieve(ev.query)
            own.put(reply := Scripted(reply=GOOD).chat(own.get()).message)
            return StopEvent(result=reply.content)

    app, memory, (guard, verdicts) = App(), ChatMemoryBuffer.from_defaults(), reporting(policy)
    app.memory, inputs = (memory, {}) if place == "attribute" else (None, {"memory": memory})
    for question, page in (QUESTION, BRIDGE), ("By whom?", MARKET), ("Where?", MARKET):
        if question == "Where?":
            memory.reset()
        memory.put_messages([ChatMessage(question)] * (place == "asked_before"))
        asyncio.run(run_workflow(guard_workflow(app, guard), query=question, page=page, **inputs))
    assert [texts(verdict, earlier=True) for verdict in verdicts] == [[], [BRIDGE], []]
    assert [verdict.question for verdict in verdicts] == [QUESTION, f"{QUESTION}\nBy whom?", "Where?"]


@pytest.mark.parametrize("scored", [True, False])
def test_a_sub_answer_is_left_out_beside_an_answer_that_passes(scored, refusing):
    class App(Workflow):
        @step
        async def answer(self, ctx: Context, ev: StartEvent) -> StopEvent:
            llm = Scripted(reply=lambda prompt: GOOD if "Sub question:" in prompt else BAD)
            response = await sub_question(llm, False).aquery(ev.query)
            nodes = [*response.source_nodes, *await Nodes(lambda _: TextNode(text=f"{GOOD} Yes.")).aretrieve(ev.query)]
            ctx.write_event_to_stream(Shown(nodes=(nodes := [n if scored else n.node for n in nodes])))
            return StopEvent(result={"answer": str(response), "sources": nodes})

    events, result = outcome(App(), refusing)
    assert result["answer"] == f"{GOOD} [1]" and SECRET not in dump([events, result])
    assert all(
        {BRIDGE, f"{GOOD} Yes."} < {node.text for node in nodes} for nodes in (result["sources"], events[0].nodes)
    )


@pytest.mark.parametrize("form", ["Query: {}\nResponse: {}", "Sub question: {}\nResponse: {}"])
def test_an_indexed_node_that_looks_like_a_sub_answer_is_evidence(form, refusing):
    engine = VectorStoreIndex([TextNode(text=form.format(QUESTION, GOOD))]).as_query_engine(llm=Scripted(reply=GOOD))
    response = guard_query_engine(engine, refusing).query(QUESTION)
    assert str(response) == f"{GOOD} [1]" and len(response.source_nodes) == 1


class InAThread(CustomQueryEngine):
    def custom_query(self, query_str):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(sub_question(Scripted(reply=BAD), False).query, query_str).result()


def recursive(inner):
    links = {"root": Nodes(lambda _: IndexNode(text="Town", index_id="town"))}
    retriever = RecursiveRetriever("root", links, {"town": inner})
    return RetrieverQueryEngine.from_args(retriever, Scripted(reply=BAD))


def linked(inner):
    objects = [IndexNode(text="Town", index_id="town", obj=inner)]
    return VectorStoreIndex(objects=objects).as_query_engine(llm=Scripted(reply=BAD))


@pytest.mark.parametrize("outer", [recursive, linked, lambda _: InAThread()])
@pytest.mark.parametrize("custom", [True, False])
def test_no_engines_sub_answer_supports_itself(outer, custom, refusing):
    inner = OwnClient(reply=BAD) if custom else index().as_query_engine(llm=Scripted(reply=BAD))
    response = guard_query_engine(outer(inner), refusing).query(QUESTION)
    assert str(response) == DEFAULT_REFUSAL and SECRET not in dump(response)


class Fact(BaseModel):
    text: str

    def __str__(self):
        return self.text


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("kind", [str, Fact, Response])
def test_a_tools_raw_result_keeps_its_type_unless_it_is_refused(kind, direct, refusing):
    def raw(reply):
        def search(input):
            response = index().as_query_engine(llm=Scripted(reply=reply)).query(input)
            response.metadata["seconds"] = 2
            return {str: str(response), Fact: Fact(text=str(response)), Response: response}[kind]

        agent = FunctionAgent(
            llm=Scripted(reply=GOOD), tools=[FunctionTool.from_defaults(search, return_direct=direct)]
        )
        events, output = asyncio.run(run_agent(guard_agent(agent, refusing)))
        assert SECRET not in dump([events, output])
        return next(event.tool_output.raw_output for event in events if hasattr(event, "tool_output"))

    passed = raw(GOOD)
    assert type(passed) is kind and str(passed).startswith(GOOD) and str(raw(BAD)) == DEFAULT_REFUSAL
    assert kind is not Response or (passed.metadata["seconds"], len(passed.source_nodes)) == (2, 2)
