"""What an app keeps and shows beside its answer: its own history, its source nodes, and its tools' raw results."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.response.schema import Response
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.query_engine import CustomQueryEngine, RetrieverQueryEngine
from llama_index.core.retrievers import RecursiveRetriever
from llama_index.core.schema import Document, IndexNode, NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context, StartEvent, StopEvent, Workflow, step
from pydantic import BaseModel
from workflows.resource import Resource

from rag_attrib import SetupError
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


@dataclass(slots=True)
class Session:
    turns: list


class Transcript:
    text = ""


# For each place in an app's own data, how a reply is saved there. `given` is the input and the resource.
SAVES = {
    "history": lambda app, given, reply: app.history.append(reply.message),
    "of_all": lambda app, given, reply: app.of_all.append(reply),
    "longer": lambda app, given, reply: setattr(app, "longer", [*app.longer, reply.message.content]),
    "last": lambda app, given, reply: setattr(app, "last", Response(reply.message.content)),
    "chats": lambda app, given, reply: app.chats.setdefault("ann", []).append({"content": reply.message.content}),
    "recent": lambda app, given, reply: app.recent.append((QUESTION, reply.message.content)),
    "session": lambda app, given, reply: app.session.turns.append(reply.message),
    "log": lambda app, given, reply: setattr(app.log, "text", f"{app.log.text}\n{reply}"),
    "memories": lambda app, given, reply: app.memories.setdefault("ann", ChatMemoryBuffer.from_defaults()).put(
        reply.message
    ),
    "turns": lambda app, given, reply: given[0].append(reply.message),
    "shared": lambda app, given, reply: given[1].append(reply.message),
}


def saving(reply, save):
    """A workflow whose step reads all of its data and then calls `save`, and the lists that it is given."""
    given = [], []

    class App(Workflow):
        of_all = []  # noqa: RUF012

        @step
        async def answer(self, ev: StartEvent, shared: Annotated[list, Resource(lambda: given[1])]) -> StopEvent:
            assert dump([self.history, self.of_all, self.longer, self.chats, self.recent, self.session, self.log])
            save(self, (ev.turns, shared), response := await Scripted(reply=reply).achat([ChatMessage(BRIDGE)]))
            return StopEvent(result=response.message.content)

    app = App()
    app.history, app.longer, app.chats, app.memories = [], ["Hello."] * 500, {}, {}
    app.recent, app.session, app.log = deque("ab", maxlen=2), Session([]), Transcript()
    return app, given


@pytest.mark.parametrize(
    ("place", "outcome"), [*((place, "refused") for place in SAVES), *(("history", end) for end in list(OUTCOMES)[1:])]
)
def test_a_draft_in_the_apps_own_data_raises_and_the_fix_is_clean(place, outcome, guards):
    reply, policy, shown = OUTCOMES[outcome]

    def run(save, after):
        app, given = saving(reply, save)
        app = guard_workflow(app, guards[policy], sources=[BRIDGE])
        for _ in range(2):
            result = asyncio.run(run_workflow(app, query=QUESTION, turns=given[0]))[1].result
            after(app, given, Scripted(reply=result).chat([]))
        return dump([vars(app), app.of_all, given, *app.recent, app.session.turns])

    with pytest.raises(SetupError, match=rf"[`.]{place}`.*after the run") as caught:
        run(SAVES[place], lambda *_: None)
    kept = run(lambda *_: None, SAVES[place])
    assert SECRET not in kept + dump(caught.value) and shown.partition("\n")[0] in kept


def test_a_memory_in_a_dict_is_not_opened_and_is_clean_as_an_input(refusing):
    class App(Workflow):
        @step
        async def answer(self, ev: StartEvent) -> StopEvent:
            memory = ev.get("memory") or self.memories["ann"]
            await memory.aput(reply := Scripted(reply=BAD).chat([ChatMessage(BRIDGE)]).message)
            return StopEvent(result=reply.content)

    class InUse(Memory):
        async def aget_all(self, *_):
            pytest.fail("Another user's memory was read.")

    app = guard_workflow(App(), refusing, sources=[BRIDGE])
    app.memories = {"bo": InUse.from_defaults(), "ann": ChatMemoryBuffer.from_defaults()}
    with pytest.raises(SetupError, match=r"`self\.memories`.*run\(memory="):
        asyncio.run(run_workflow(app, query=QUESTION))
    app.memories["ann"].reset()
    asyncio.run(run_workflow(app, query=QUESTION, memory=app.memories["ann"]))
    assert [message.content for message in app.memories["ann"].get_all()] == [DEFAULT_REFUSAL]


@pytest.mark.parametrize("policy", ["refuse", "trim", "raise", "flag"])
def test_a_stream_that_adds_to_a_list_as_it_ends_raises_on_every_run(policy, guards):
    class App(Workflow):
        @step
        def answer(self, ev: StartEvent) -> StopEvent:
            def tokens():
                yield from (pieces := [f"{GOOD} ", BAD])
                self.history.append("".join(pieces))

            return StopEvent(result=tokens())

    app = guard_workflow(App(), guards[policy], sources=[BRIDGE])
    app.history = []
    for _ in range(2):
        with nullcontext() if policy == "flag" else pytest.raises(SetupError, match=r"`self\.history`"):
            list(asyncio.run(run_workflow(app, query=QUESTION))[1].result)
    assert app.history == [f"{GOOD} {BAD}"] * 2


def test_a_refused_draft_in_an_object_of_the_store_raises(refusing):
    class App(Workflow):
        @step
        async def answer(self, ctx: Context, ev: StartEvent) -> StopEvent:
            await ctx.store.set("log", log := Transcript())
            log.text = BAD
            return StopEvent(result=BAD)

    with pytest.raises(SetupError, match="`log`"):
        outcome(App(), refusing)


@pytest.mark.parametrize("reply", [BAD, QUESTION, MARKET, "Yes"])
def test_data_that_only_looks_like_a_saved_draft_is_no_fault(reply, make_guard):
    class App(Workflow):
        @step
        async def answer(self, ev: StartEvent) -> StopEvent:
            self.notes.extend([ev.query, MARKET, "Yes, it was retrieved.", len(self.pages), len(self.verdicts)])
            return StopEvent(result=self.llm.complete(BRIDGE).text)

    def report(verdict):
        app.verdicts.append(verdict)
        app.audit.append(verdict.answer)

    app = App()
    app.llm, app.notes, app.pages, app.verdicts, app.audit = (
        Scripted(reply=reply, log=[]),
        [],
        [{"text": reply}],
        [],
        [],
    )
    app.pages.append(app.pages)
    guarded = guard_workflow(app, make_guard("refuse", on_verdict=report), sources=[MARKET])
    assert asyncio.run(run_workflow(guarded, query=QUESTION))[1]["rag_attrib"] and app.audit == [reply]


@pytest.mark.parametrize("reply", [GOOD, BAD, "Hello, and welcome to you!"])
def test_an_answer_that_the_app_saves_while_another_run_writes_the_same_is_no_fault(reply, refusing):
    class App(Workflow):
        @step
        async def answer(self, ev: StartEvent) -> StopEvent:
            if not self.history and ev.get("waits"):
                await asyncio.wait_for(ev.waits.wait(), 10)
            return StopEvent(result=reply)

    async def both():
        slow = app.run(query=QUESTION, waits=(saved := asyncio.Event()))
        app.history.append(await app.run(query=QUESTION))
        saved.set()
        return await slow

    app = guard_workflow(App(), refusing, sources=[BRIDGE])
    app.history = []
    assert [asyncio.run(both())] == app.history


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
