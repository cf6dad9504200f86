"""What an app keeps and shows beside its answer: its own history, its source nodes, and its tools' raw results."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.response.schema import Response
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.query_engine import CustomQueryEngine, RetrieverQueryEngine
from llama_index.core.retrievers import RecursiveRetriever
from llama_index.core.schema import IndexNode, TextNode
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context, StartEvent, StopEvent, Workflow, step
from pydantic import BaseModel
from workflows.resource import Resource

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


@dataclass
class Session:
    turns: list = field(default_factory=list)
    last: str = ""


class Log:
    def __init__(self):
        self.lines = deque(maxlen=4)


@pytest.mark.parametrize(("reply", "policy", "shown"), [*OUTCOMES.values(), (BAD, "mark", f"{BAD} [unverified]")])
def test_the_apps_own_data_gets_what_was_shown(reply, policy, shown, guards):
    given, shared, session, log = [], [], Session(), Log()

    class App(Workflow):
        of_all = []  # noqa: RUF012

        @step
        async def begin(self, ev: StartEvent) -> Shown:
            return Shown(nodes=[], history=ev.history)

        @step
        async def answer(self, ctx: Context, ev: Shown, own: Annotated[list, Resource(lambda: shared)]) -> StopEvent:
            message = (await Scripted(reply=reply).achat([ChatMessage(BRIDGE)])).message
            self.last = session.last = text = message.content
            for history in (self.history, self.of_all, ev.history, own, await ctx.store.get("history")):
                history.append(message)
            self.chats["old"].append({"role": "assistant", "content": text})
            self.chats["new"] = [(QUESTION, text)]
            self.session.turns.append(text)
            self.log.lines.append(f"Bot: {text}")
            await ctx.store.set("same", self.history)
            await ctx.store.set("latest", deque([text]))
            return StopEvent(result=text)

    async def run():
        await (ctx := Context(guarded)).store.set("history", [])
        return await run_workflow(guarded, query=QUESTION, history=given, ctx=ctx)

    app = App()
    app.history, app.chats, app.session, app.log = [], {"old": []}, session, log
    guarded = guard_workflow(app, guards[policy], sources=[BRIDGE])
    _, stop, _, state = asyncio.run(run())
    kept = GOOD if reply == GOOD else shown
    histories = app.history, App.of_all, given, shared, state["history"], state["same"]
    assert stop.result == shown and [[m.content for m in history] for history in histories] == [[kept]] * 6
    assert app.chats == {"old": [{"role": "assistant", "content": kept}], "new": [(QUESTION, kept)]}
    assert (guarded.last, session, [*log.lines, *state["latest"]]) == (
        (kept, Session([kept], kept), [f"Bot: {kept}", kept])
    )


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


@pytest.mark.parametrize("policy", ["refuse", "trim"])
def test_a_stream_that_adds_to_a_list_as_it_ends_adds_what_was_shown(policy, guards):
    class App(Workflow):
        @step
        async def answer(self, ev: StartEvent) -> StopEvent:
            async def tokens():
                async for response in await Scripted(reply=f"{GOOD} {BAD}").astream_chat([ChatMessage(BRIDGE)]):
                    yield response.delta
                self.history.append(response.message.content)

            return StopEvent(result=tokens())

    app = App()
    app.history = []
    pieces = asyncio.run(run_workflow(guard_workflow(app, guards[policy], sources=[BRIDGE]), query=QUESTION))[2]
    assert app.history == ["".join(pieces)] and SECRET not in app.history[0]


def test_what_the_app_had_before_the_run_stays_though_the_draft_repeats_it(make_guard):
    class App(Workflow):
        @step
        async def answer(self, ev: StartEvent) -> StopEvent:
            self.found = [self.pages[0]]
            self.history.append(text := Scripted(reply=GOOD).complete(self.pages[0]["text"]).text)
            return StopEvent(result=text)

    app = App()
    app.pages, app.history, app.verdicts = [{"text": GOOD}], [GOOD], []
    app.pages.append(app.pages)
    assert outcome(app, make_guard("refuse", on_verdict=app.verdicts.append))[1] == DEFAULT_REFUSAL
    assert (app.pages[0], app.history, app.verdicts[0].answer) == ({"text": GOOD}, [GOOD, DEFAULT_REFUSAL], GOOD)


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
