import asyncio
from types import SimpleNamespace

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, Memory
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
from workflows.retry_policy import ConstantDelayRetryPolicy

from rag_attrib import SetupError, UngroundedError
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.llamaindex import guard_chat_engine, guard_query_engine, guard_workflow
from tests.facts import ALSO_GOOD, BAD, BRIDGE, GOOD, MARKET, QUESTION, SECRET, dump
from tests.llamaindex.parts import Scripted, index, read
from tests.llamaindex.test_evidence import HOURS, WRONG, reporting, texts
from tests.llamaindex.workflows import (
    WORKFLOWS,
    Found,
    Packet,
    Progress,
    Rag,
    Retrieving,
    Said,
    Streaming,
    Token,
    chatting,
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


def test_live_events_go_out_at_once_and_the_tokens_of_an_unknown_client_do_not():
    async def chat():
        workflow = Pausing(WRONG, seen=(seen := asyncio.Event()), event=Found(nodes=[]))
        handler, events = guard_workflow(workflow, ScriptedGuard("refuse"), live=[Progress]).run(query=QUESTION), []
        async for event in handler.stream_events():
            events.append(event)
            if len(events) == 2:
                seen.set()
        return events

    progress, _, token, stop = asyncio.run(chat())
    assert (progress.text, token.delta, stop.result) == ("Retrieved 2 nodes.", DEFAULT_REFUSAL, DEFAULT_REFUSAL)


@pytest.mark.parametrize(("reply", "shown"), [(BAD, DEFAULT_REFUSAL), (GOOD, f"{GOOD} [1]")])
@pytest.mark.parametrize(("result", "stays"), [("Done.", True), (None, True), ("It has 99 arches.", False)])
def test_beside_a_result_that_is_no_reply_the_answer_is_what_was_streamed(reply, shown, result, stays, refusing):
    events, stop, *_ = run(Streaming(Scripted(reply=reply), result=lambda _: result), refusing, live=[Progress])
    assert [event.delta for event in events if isinstance(event, Token)] == [shown] == [stop["rag_attrib"]["text"]]
    assert stop.result == (result if stays else "")


@pytest.mark.parametrize(("aside", "passes"), [(BAD, False), (ALSO_GOOD, True)])
def test_streamed_text_that_is_not_the_result_has_to_pass_too(aside, passes, refusing, caplog):
    class Musing(Retrieving):
        @step
        async def write(self, ctx: Context, ev: Found) -> StopEvent:
            ctx.write_event_to_stream(Token(delta=aside))
            return StopEvent(result=self.llm.chat(await self.prompt(ctx, ev.nodes)).message.content)

    events, stop, *_ = run(Musing(Scripted(reply=GOOD)), refusing, live=[Progress])
    assert ([event.delta for event in events[1:]], stop.result) == ([aside] * passes, f"{GOOD} [1]")
    assert ("Token" in caplog.text and "live=" in caplog.text) != passes


def test_a_short_answer_of_an_unknown_client_is_not_taken_for_a_status(refusing):
    class Brief(Retrieving):
        @step
        async def write(self, ev: Found) -> StopEvent:
            return StopEvent(result="In 1957.")

    assert run(Brief(None), refusing)[1].result == DEFAULT_REFUSAL


@pytest.mark.parametrize("field", ["text", "summary"])
@pytest.mark.parametrize("seen", [False, True])
def test_a_fixed_text_under_an_answers_name_does_not_let_the_draft_beside_it_pass(field, seen, refusing):
    class Wrapping(Retrieving):
        @step
        async def write(self, ev: Found) -> StopEvent:
            text = self.llm.complete(BRIDGE).text if seen else self.llm.reply
            return StopEvent(result={"message": "Here you are!", field: text})

    assert run(Wrapping(Scripted(reply=GOOD)), refusing)[1].result[field].startswith(GOOD)
    assert SECRET not in dump(run(Wrapping(Scripted(reply=BAD)), refusing))


def test_progress_is_not_taken_for_the_answer(make_guard):
    class Searching(Retrieving):
        @step
        async def write(self, ev: Found) -> StopEvent:
            return StopEvent(result=self.llm or ev.nodes)

    guard = make_guard("refuse", on_verdict=(verdicts := []).append)
    events, stop, *_ = run(Searching(None), guard)
    assert (events, len(stop.result), verdicts) == ([], 2, [])
    assert run(Searching("2"), guard)[0] == []


def test_a_run_that_only_indexes_keeps_its_result_and_its_events(refusing):
    class Indexing(Workflow):
        @step
        async def ingest(self, ctx: Context, ev: StartEvent) -> StopEvent:
            ctx.write_event_to_stream(Progress(text="Reading 2 files."))
            return StopEvent(result=f"Indexed {len(index().docstore.docs)} chunks of {ev.dirname}.")

    events, stop, *_ = asyncio.run(run_workflow(guard_workflow(Indexing(), refusing), dirname="the docs"))
    assert ([event.text for event in events], stop.result) == (["Reading 2 files."], "Indexed 2 chunks of the docs.")


def test_a_history_that_a_step_loads_is_kept_and_an_answer_given_twice_is_no_fault(refusing):
    class Loading(Retrieving):
        @step
        async def write(self, ctx: Context, ev: Found) -> StopEvent:
            self.memory.set(history)
            await ctx.store.set("copy", ChatMemoryBuffer.from_defaults(history))
            return StopEvent(result=self.llm.chat(await self.prompt(ctx, ev.nodes)).message.content)

    history = [ChatMessage(QUESTION), ChatMessage(f"{GOOD} [1]", role="assistant")]
    for reply in (GOOD, BAD):
        workflow = Loading(Scripted(reply=reply))
        workflow.memory = ChatMemoryBuffer.from_defaults()
        run(workflow, refusing)
        assert workflow.memory.get_all() == history


@pytest.mark.parametrize("taken_early", [True, False])
def test_a_stream_that_saves_its_text_as_it_ends_saves_what_was_shown(taken_early, guards):
    class Saving(Retrieving):
        @step
        async def write(self, ctx: Context, ev: Found) -> StopEvent:
            async def tokens(memory):
                async for response in await self.llm.astream_chat([ChatMessage(BRIDGE)]):
                    yield response.delta
                await (memory or self.memory).aput(response.message)

            return StopEvent(result=tokens(taken_early and self.memory))

    workflow = Saving(Scripted(reply=f"{GOOD} {BAD}"))
    workflow.memory = Memory.from_defaults()
    shown = "".join(run(workflow, guards["trim"])[2])
    assert shown.startswith(GOOD) and [message.content for message in workflow.memory.get_all()] == [shown]


@pytest.mark.parametrize(("reply", "saved"), [(BAD, DEFAULT_REFUSAL), (ALSO_GOOD, ALSO_GOOD)])
@pytest.mark.parametrize("result", [None, "Done!", GOOD])
def test_a_saved_reply_that_is_not_the_result_has_to_pass_too(result, reply, saved, refusing):
    class Noting(Retrieving):
        @step
        async def write(self, ctx: Context, ev: Found) -> StopEvent:
            self.memory.put(self.llm.chat(await self.prompt(ctx, ev.nodes)).message)
            return StopEvent(result=result)

    workflow = Noting(Scripted(reply=reply))
    workflow.memory = ChatMemoryBuffer.from_defaults()
    run(workflow, refusing, live=[Progress])
    assert [message.content for message in workflow.memory.get_all()] == [saved]


def test_an_earlier_answer_that_the_reply_repeats_in_part_is_not_judged_again(refusing):
    earlier = [ChatMessage(QUESTION), ChatMessage(f"{GOOD} {HOURS}", role="assistant")]
    memory = ChatMemoryBuffer.from_defaults(list(earlier))
    run(
        chatting(Scripted(reply=GOOD), memory, "self", lambda own, reply: own.set([*own.get_all(), reply]))[0], refusing
    )
    assert [message.content for message in memory.get_all()] == [QUESTION, f"{GOOD} {HOURS}", QUESTION, GOOD]


def test_a_step_that_is_tried_again_after_raising_saves_no_draft(guards):
    class Trying(Retrieving):
        @step(retry_policy=ConstantDelayRetryPolicy(maximum_attempts=3, delay=0))
        async def write(self, ctx: Context, ev: Found) -> StopEvent:
            self.memory.put(reply := self.llm.chat(await self.prompt(ctx, ev.nodes)).message)
            seen.append(dump(memory))
            return StopEvent(result=reply.content)

    replies, seen = iter([BAD, BAD, GOOD]), []
    workflow = Trying(Scripted(reply=lambda _: next(replies)))
    workflow.memory = memory = ChatMemoryBuffer.from_defaults()
    assert run(workflow, guards["raise"])[1].result == f"{GOOD} [1]"
    assert SECRET not in dump(seen) and [message.content for message in memory.get_all()] == [GOOD]


def test_a_stream_that_a_step_has_read_and_stored_is_trimmed_in_the_store(guards):
    class Storing(Workflow):
        @step
        async def write(self, ctx: Context, ev: StartEvent) -> StopEvent:
            response = index().as_query_engine(llm=Scripted(reply=f"{GOOD} {BAD}"), streaming=True).query(ev.query)
            await ctx.store.set("last", str(response))
            return StopEvent(result=response)

    _, stop, _, state = run(Storing(), guards["trim"])
    assert state["last"] == str(stop.result) and state["last"].startswith(GOOD) and SECRET not in state["last"]


def test_what_only_an_inner_guard_passed_does_not_stay_in_the_store(refusing):
    class Storing(Workflow):
        @step
        async def write(self, ctx: Context, ev: StartEvent) -> StopEvent:
            engine = guard_query_engine(index().as_query_engine(llm=Scripted(reply=GOOD)), refusing)
            await ctx.store.set("last", text := str(await engine.aquery(ev.query)))
            return StopEvent(result=text)

    _, stop, _, state = run(Storing(), refusing, sources=[MARKET])
    assert stop.result == state["last"] == DEFAULT_REFUSAL


@pytest.mark.parametrize("policy", ["refuse", "mark"])
@pytest.mark.parametrize("result", [str, lambda response: f"{response.message.content}\nAsk me more!"])
def test_a_reply_is_found_in_the_store_though_the_result_adds_to_it(result, policy, guards):
    class Adding(Retrieving):
        @step
        async def write(self, ctx: Context, ev: Found) -> StopEvent:
            response = self.llm.chat(await self.prompt(ctx, ev.nodes))
            await ctx.store.set("last", [response.message, result(response)])
            if self.options:
                await ctx.store.set("memory", ChatMemoryBuffer.from_defaults([response.message]))
            return StopEvent(result=result(response))

    _, stop, _, state = run(Adding(Scripted(reply=BAD)), guards[policy])
    assert [state["last"][0].content, state["last"][1]] == [stop.result] * 2 and not stop["rag_attrib"]["passed"]
    with pytest.raises(SetupError, match="saved the draft"):
        run(Adding(Scripted(reply=BAD), saves=True), guards[policy])


def test_a_guarded_engines_memory_is_no_fault_though_the_result_adds_to_its_reply(refusing):
    class Adding(Workflow):
        @step
        async def write(self, ev: StartEvent) -> StopEvent:
            return StopEvent(result=f"{await engine.achat(ev.query)} Ask me more!")

    workflow = Adding()
    workflow.memory = ChatMemoryBuffer.from_defaults()
    engine = guard_chat_engine(
        index().as_chat_engine("context", Scripted(reply=GOOD), memory=workflow.memory), refusing
    )
    assert run(workflow, refusing)[1]["rag_attrib"]["passed"]
    assert [message.content for message in workflow.memory.get_all()] == [QUESTION, f"{GOOD} [1]"]


def test_a_chat_engines_stream_as_the_result_raises_with_its_fix(refusing):
    class Handing(Workflow):
        @step
        async def write(self, ev: StartEvent) -> StopEvent:
            return StopEvent(result=await self.engine.astream_chat(ev.query))

    workflow = Handing()
    workflow.engine = index().as_chat_engine("context", Scripted(reply=BAD))
    with pytest.raises(SetupError, match="async_response_gen"):
        run(workflow, refusing)
    assert SECRET not in dump(workflow.engine.chat_history)


NESTED = {
    "message": lambda response: Said(message=response.message),
    "dict": lambda response: Packet(data={"choices": [{"piece": response.delta}]}),
    "response": lambda response: Packet(data={"chunk": response}),
    "unknown": lambda response: Packet(data={"chunk": SimpleNamespace(text=response.message.content)}),
}


@pytest.mark.parametrize("policy", ["refuse", "trim", "repair"])
@pytest.mark.parametrize("result", [lambda _: "Finished!", lambda response: response.message, lambda _: None])
@pytest.mark.parametrize("shape", NESTED)
def test_a_draft_deep_inside_an_event_is_gated(shape, result, policy, guards):
    def seen(reply):
        return dump(run(Streaming(Scripted(reply=reply), event=NESTED[shape], result=result), guards[policy])[:2])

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
    assert (events[0].delta, stop.result) == (DEFAULT_REFUSAL, DEFAULT_REFUSAL)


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


def test_raising_leaves_no_draft_in_the_stream_or_the_context(guards):
    async def chat():
        handler = guard_workflow(WORKFLOWS["tool_loop"](Scripted(reply=WRONG)), guards["raise"]).run(query=QUESTION)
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
