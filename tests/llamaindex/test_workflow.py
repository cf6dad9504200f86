import asyncio
from types import SimpleNamespace

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import (
    Context,
    HumanResponseEvent,
    InputRequiredEvent,
    StartEvent,
    StopEvent,
    Workflow,
    step,
)

from rag_attrib import SetupError, UngroundedError
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.llamaindex import _private, guard_workflow
from tests.facts import BRIDGE, GOOD, MARKET, QUESTION, dump
from tests.llamaindex.parts import Scripted, read
from tests.llamaindex.test_evidence import HOURS, WRONG, reporting, texts
from tests.llamaindex.workflows import (
    WORKFLOWS,
    Found,
    Packet,
    Rag,
    Retrieving,
    Said,
    Streaming,
    Token,
    run_workflow,
)
from tests.scripted import ScriptedGuard

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def run(workflow, guard=None, **options):
    return asyncio.run(
        run_workflow(guard_workflow(workflow, guard or ScriptedGuard("refuse"), **options), query=QUESTION)
    )


def test_building_the_index_is_left_alone_and_so_is_the_original():
    guard, verdicts = reporting()
    original = Rag(Scripted(reply=WRONG))
    assert isinstance(asyncio.run(run_workflow(guard_workflow(original, guard)))[1].result, VectorStoreIndex)
    assert str(asyncio.run(run_workflow(original, query=QUESTION))[1].result) == WRONG and not verdicts


def test_the_evidence_is_what_reached_the_llm():
    guard, verdicts = reporting()
    response = run(Rag(Scripted(reply=GOOD)), guard)[1].result
    assert (verdicts[0].question, texts(verdicts[0])) == (QUESTION, [BRIDGE])
    assert response.metadata["rag_attrib"]["passed"] and response.source_nodes[0].metadata["rag_attrib"]["marker"] == 1
    assert len(run(WORKFLOWS["citation"](Scripted(reply=GOOD)), guard)[1].result.source_nodes) == 3


def test_earlier_runs_of_one_context_stay_evidence():
    (guard, verdicts), given = reporting(), iter([[MARKET], [BRIDGE], [BRIDGE]])
    workflow = guard_workflow(WORKFLOWS["own_stop"](Scripted(reply=GOOD)), guard, sources=lambda ctx: next(given))

    async def chat(ctx):
        for query, context in (QUESTION, ctx), ("By whom?", ctx), ("Where?", None):
            await workflow.run(query=query, ctx=context)

    asyncio.run(chat(Context(workflow)))
    assert [texts(verdict, earlier=True) for verdict in verdicts] == [[], [MARKET], []]
    assert [verdict.question for verdict in verdicts] == [QUESTION, f"{QUESTION}\nBy whom?", "Where?"]


class Pausing(Retrieving):
    """Writes with a client of its own, once the app has seen the progress."""

    @step
    async def write(self, ctx: Context, ev: Found) -> StopEvent:
        ctx.write_event_to_stream(self.options["event"])
        await asyncio.wait_for(self.options["seen"].wait(), 10)
        for word in self.llm.split(" "):
            Context.get_step_context().write_event_to_stream(Token(delta=f"{word} "))
        return StopEvent(result=self.llm)


def test_progress_goes_out_at_once_and_the_tokens_of_an_unknown_client_do_not():
    async def chat():
        workflow = Pausing(WRONG, seen=(seen := asyncio.Event()), event=Found(nodes=[], note="any text"))
        handler, events = guard_workflow(workflow, ScriptedGuard("refuse"), live=[Found]).run(query=QUESTION), []
        async for event in handler.stream_events():
            events.append(event)
            if len(events) == 2:
                seen.set()
        return events

    progress, _, token, stop = asyncio.run(chat())
    assert (progress.text, token.delta, stop.result) == ("Retrieved 2 nodes.", DEFAULT_REFUSAL, DEFAULT_REFUSAL)


@pytest.mark.parametrize(("reply", "tokens"), [(WRONG, ""), (GOOD, GOOD)])
def test_streamed_text_that_is_not_the_result_has_to_pass_too(reply, tokens):
    events, stop, *_ = run(Streaming(Scripted(reply=reply), result=lambda _: "Finished!"))
    assert ("".join(e.delta for e in events if isinstance(e, Token)), stop.result) == (tokens, "Finished!")


NESTED = {
    "message": lambda response: Said(message=response.message),
    "dict": lambda response: Packet(data={"choices": [{"piece": response.delta}]}),
    "response": lambda response: Packet(data={"chunk": response}),
    "unknown": lambda response: Packet(data={"chunk": SimpleNamespace(text=response.message.content)}),
}


@pytest.mark.parametrize("policy", ["refuse", "trim", "repair"])
@pytest.mark.parametrize("result", [lambda _: "Finished!", lambda response: response.message, lambda _: None])
@pytest.mark.parametrize("shape", NESTED)
def test_a_draft_deep_inside_an_event_is_gated(shape, result, policy):
    def seen(reply):
        return dump(
            run(Streaming(Scripted(reply=reply), event=NESTED[shape], result=result), ScriptedGuard(policy))[:2]
        )

    assert "arches" not in seen(WRONG)
    assert shape == "unknown" or "Karvel" in seen(GOOD)


def test_an_event_that_shows_the_sources_is_not_taken_for_the_answer():
    class Showing(Retrieving):
        @step
        async def write(self, ctx: Context, ev: Found) -> StopEvent:
            ctx.write_event_to_stream(Packet(data={"pages": [node.text for node in ev.nodes]}))
            ctx.write_event_to_stream(Token(delta=self.llm.chat(await self.prompt(ctx, ev.nodes)).message.content))
            return StopEvent()

    _, pages, token = run(Showing(Scripted(reply=(copied := MARKET.split(" The")[0]))))[0]
    assert (sorted(pages.data["pages"]), token.delta) == ([MARKET, BRIDGE], f"{copied} [1]")


class Replying(Workflow):
    system_prompt = "You are Osk, a guide. Be brief, {name}."

    @step
    async def write(self, ev: StartEvent) -> StopEvent:
        system = ChatMessage(f"{self.system_prompt}\n{HOURS}\nThe user says: {ev.query}", role="system")
        return StopEvent(result=ev.llm.chat([system, ChatMessage(ev.query)]).message.content)


def test_the_fixed_text_of_a_steps_system_prompt_is_standing_evidence():
    guard, verdicts = reporting()
    asyncio.run(run_workflow(guard_workflow(Replying(), guard), query="It is free for all.", llm=Scripted(reply=GOOD)))
    (standing,) = texts(verdicts[0], standing=True)
    assert HOURS in standing and "You are Osk" in standing and "free" not in standing


def test_an_echo_is_checked_where_there_are_no_sources():
    stop = asyncio.run(
        run_workflow(guard_workflow(Replying(), reporting()[0]), query=WRONG, llm=Scripted(reply=WRONG))
    )[1]
    assert stop.result == DEFAULT_REFUSAL


def test_a_result_of_figures_alone_does_not_pass_in_silence():
    workflow = Streaming(Scripted(reply="99"), event=lambda _: None, result=lambda r: {"year": int(r.message.content)})
    with pytest.raises(SetupError, match="answer_key="):
        run(workflow)
    guard, verdicts = reporting("flag")
    assert run(workflow, guard)[1].result == {"year": 99} and [verdict.status for verdict in verdicts] == ["error"]


def test_a_tools_result_is_evidence_though_an_earlier_reply_said_the_same():
    class Confirming(Workflow):
        @step
        async def write(self, ev: StartEvent) -> StopEvent:
            guess = Scripted(reply=MARKET).complete(ev.query).text
            FunctionTool.from_defaults(lambda: MARKET, "search")()
            return StopEvent(result=guess)

    guard, verdicts = reporting()
    run(Confirming(), guard)
    assert texts(verdicts[0]) == [MARKET]


def test_an_echo_of_the_question_is_checked():
    workflow = guard_workflow(WORKFLOWS["tokens"](Scripted(reply=WRONG)), ScriptedGuard("refuse"))
    events, stop, *_ = asyncio.run(run_workflow(workflow, query=WRONG))
    assert (events[1].delta, stop.result) == (DEFAULT_REFUSAL, DEFAULT_REFUSAL)


def test_a_field_of_another_name_must_be_named():
    class Summing(Retrieving):
        @step
        async def write(self, ev: Found) -> StopEvent:
            text = self.llm.complete(ev.nodes[0].text).text
            return StopEvent(result={"summary": text, "short": text[3:], "nodes": ev.nodes, "tries": 1})

    with pytest.raises(SetupError, match="answer_key="):
        run(Summing(Scripted(reply=WRONG)))
    result = run(Summing(Scripted(reply=WRONG)), answer_key="summary")[1].result
    assert {**result, "nodes": len(result["nodes"])} == {
        "summary": DEFAULT_REFUSAL,
        "short": "",
        "nodes": 2,
        "tries": 1,
    }


def test_raising_leaves_no_draft_in_the_stream_or_the_context():
    async def chat():
        handler = guard_workflow(WORKFLOWS["tool_loop"](Scripted(reply=WRONG)), ScriptedGuard("raise")).run(
            query=QUESTION
        )
        events = await read(handler.stream_events())
        with pytest.raises(UngroundedError):
            await handler
        return events, dict((await handler.ctx.store.get_state()).items())

    assert "arches" not in dump(asyncio.run(chat()))


class Asking(Workflow):
    @step
    async def ask(self, ev: StartEvent) -> InputRequiredEvent:
        return InputRequiredEvent(prefix="Go on?")

    @step
    async def end(self, ev: HumanResponseEvent) -> StopEvent:
        return StopEvent()


class Waiting(Workflow):
    @step
    async def ask(self, ctx: Context, ev: StartEvent) -> StopEvent:
        await ctx.wait_for_event(HumanResponseEvent, waiter_event=InputRequiredEvent(prefix=ev.query))
        return StopEvent()


def test_a_question_to_a_person_has_to_be_declared():
    with pytest.raises(SetupError, match="live="):
        guard_workflow(Asking(), ScriptedGuard("refuse"))
    with pytest.raises(SetupError, match="live="):
        run(Waiting())

    async def chat(workflow):
        handler = workflow.run(query=QUESTION)
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                handler.ctx.send_event(HumanResponseEvent(response="yes"))
        return await handler

    for kind in (Asking, Waiting):
        assert asyncio.run(chat(guard_workflow(kind(), ScriptedGuard("refuse"), live=[InputRequiredEvent]))) is None
        assert asyncio.run(chat(guard_workflow(kind(), ScriptedGuard("flag")))) is None


class Free(Workflow):
    pass


@step(workflow=Free)
async def free_step(ev: StartEvent) -> StopEvent:
    return StopEvent(result=ev.query.replace("When", "99"))


def test_a_step_outside_its_class_is_gated():
    assert run(Free())[1].result == DEFAULT_REFUSAL


@pytest.mark.parametrize("path", _private.WORKFLOW_NAMES)
def test_a_missing_part_stops_guard_workflow(path, monkeypatch):
    workflow = Free()
    monkeypatch.delattr(*_private.FRAMEWORK.place(path))
    with pytest.raises(SetupError, match=r"llama-index-core \d"):
        guard_workflow(workflow, ScriptedGuard("refuse"))
