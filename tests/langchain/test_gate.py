"""The gate is a model, and `guard_chain` puts it in the answering model's place."""

import asyncio
import copy
import json
import pickle
import threading

import pytest
from langchain.agents import create_agent
from langchain_classic.chains import ConversationChain, LLMChain, RetrievalQA, RetrievalQAWithSourcesChain
from langchain_classic.memory import ConversationSummaryMemory
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel, BaseLLM, FakeListLLM, GenericFakeChatModel
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, message_chunk_to_message
from langchain_core.output_parsers import BaseOutputParser, JsonOutputParser, StrOutputParser
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableBinding, RunnableBranch, RunnableLambda, RunnableParallel
from langchain_core.runnables.history import RunnableWithMessageHistory
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from typing_extensions import TypedDict

from rag_attrib import Guard, SetupError, UngroundedError
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.langchain import (
    AttributionCallbackHandler,
    GroundingMiddleware,
    GuardedModel,
    guard_chain,
    guard_model,
    with_citations,
)
from tests.facts import ALSO_GOOD, BAD, BRIDGE, GOOD, QUESTION, SECRET, dump
from tests.langchain import test_leaks
from tests.langchain.parts import DOCUMENTS, PROMPT, Reply, Scripted, Socket, Structuring, lcel, prompts, retriever
from tests.langchain.test_leaks import (
    ASIDE,
    CHAT,
    WAYS,
    App,
    collect,
    config_with,
    conversational,
    executor_steps,
    through_object,
    with_history,
)

pytestmark = test_leaks.pytestmark
CITED = f"{GOOD} [1]"
OUTCOMES = [(GOOD, CITED), (BAD, DEFAULT_REFUSAL)]


@pytest.mark.parametrize(("reply", "shown"), OUTCOMES)
def test_a_chat_model_is_gated_however_it_is_asked(reply, shown, guard):
    model, turns = guard_model(Scripted(reply=reply), guard, sources=[BRIDGE]), [HumanMessage(QUESTION)]
    assert isinstance(model, BaseChatModel)
    got = [
        model.invoke(turns).text,
        model.bind(stop=["!"]).batch([turns])[0].text,
        model.generate([turns]).generations[0][0].text,
        asyncio.run(model.agenerate([turns])).generations[0][0].text,
        "".join(model.stream_events(turns, version="v3").text),
        LLMChain(llm=model, prompt=PROMPT).invoke({"context": "", "question": QUESTION})["text"],
    ]
    assert got == [shown] * len(got) and len(guard.seen) == len(got)


@pytest.mark.parametrize(("reply", "shown"), OUTCOMES)
def test_a_text_model_is_gated_however_it_is_asked(reply, shown, guard):
    plain = FakeListLLM(responses=[reply])
    model = guard_model(plain, guard, sources=[BRIDGE])
    assert isinstance(model, BaseLLM)
    got = [model.invoke(QUESTION), "".join(model.stream(QUESTION)), *model.batch([QUESTION] * 2)]
    got += [*asyncio.run(model.abatch([QUESTION])), model.generate([QUESTION]).generations[0][0].text]
    got += [guard_chain(RetrievalQA.from_chain_type(plain, retriever=retriever()), guard).invoke(QUESTION)["result"]]
    assert got == [shown] * len(got)


def test_a_guarded_model_has_the_models_settings_and_none_of_its_methods(guard):
    model = guard_model(Scripted(reply=GOOD, aside="Look.", profile={"structured_output": True}), guard)
    assert (model.aside, model.profile) == ("Look.", {"structured_output": True})
    assert not hasattr(model, "chunks") and not hasattr(model, "_chunks") and SECRET not in repr(model)


@pytest.mark.parametrize("way", ["invoke", "stream", "events"])
@pytest.mark.parametrize(
    ("policy", "fields", "key", "expected"),
    [
        ("refuse", {"answer": GOOD}, None, {"answer": CITED, "why": ""}),
        ("refuse", {"answer": GOOD, "why": BAD}, None, {"answer": DEFAULT_REFUSAL, "why": None}),
        ("refuse", {"answer": GOOD, "why": "I read it."}, "answer", {"answer": CITED, "why": "I read it."}),
        ("refuse", {"answer": BAD, "why": BAD}, "answer", {"answer": DEFAULT_REFUSAL, "why": None}),
        ("repair", {"answer": BAD}, None, {"answer": CITED, "why": ""}),
    ],
)
@pytest.mark.parametrize("schema", [Reply, TypedDict("Reply", {"answer": str, "why": str})], ids=["model", "dict"])
def test_a_guarded_model_gives_structured_output(schema, way, policy, fields, key, expected, guards):
    plain = Structuring(
        reply="", fields=json.dumps({"why": "", **fields}), mended=json.dumps({"answer": GOOD, "why": ""})
    )
    model = guard_model(plain, guards[policy], sources=[BRIDGE], answer_key=key).with_structured_output(schema)
    result = WAYS[way](App(model), {})
    reply = result if way == "invoke" else result[-1] if way == "stream" else result[-1]["data"]["output"]
    assert (
        isinstance(reply, Reply if schema is Reply else dict) and dict(reply) == expected and SECRET not in dump(result)
    )


def test_flag_reads_every_field_of_a_structured_dict(seeing):
    fields, guard = {"answer": GOOD, "why": BAD}, seeing("flag")
    model = guard_model(Structuring(reply="", fields=json.dumps(fields)), guard, sources=[BRIDGE])
    assert model.with_structured_output(TypedDict("Reply", {"answer": str, "why": str})).invoke(QUESTION) == fields
    assert guard.seen[0].status == "ungrounded"


class Everything(BaseCallbackHandler):
    def __init__(self):
        self.heard = []

    def note(self, *told, **more):
        self.heard.append((told, more))

    on_llm_new_token = on_llm_end = on_llm_error = on_chat_model_start = on_chain_start = on_chain_end = note


@pytest.mark.parametrize("policy", ["refuse", "repair"])
@pytest.mark.parametrize("way", ["invoke", "astream"])
def test_steps_listeners_and_token_handlers_after_the_model_get_checked_text_alone(way, policy, seeing):
    guard, got, handler = seeing(policy), [], Everything()
    parser = StrOutputParser().with_listeners(on_end=lambda run: got.append(run.outputs["output"]))
    chain = (
        lcel(Scripted(reply=lambda _: BAD, mended=GOOD), parse=False) | parser | (lambda text: got.append(text) or text)
    )
    guarded = guard_chain(chain, guard)
    assert any(isinstance(step, GuardedModel) for step in guarded.chain.steps)
    WAYS[way](App(guarded), {"callbacks": [handler]})
    assert got == [CITED if policy == "repair" else DEFAULT_REFUSAL] * 2 and SECRET not in dump(handler.heard)
    assert len(guard.seen) == 1 + (policy == "repair")


def test_a_history_around_a_guarded_model_saves_what_was_shown(guard):
    history, model = InMemoryChatMessageHistory(), guard_model(Scripted(reply=BAD), guard, sources=[BRIDGE])
    list(RunnableWithMessageHistory(model, lambda session_id: history).stream(QUESTION, config_with()))
    assert [message.text for message in history.messages] == [QUESTION, DEFAULT_REFUSAL]


def test_a_memory_with_a_model_of_its_own_sums_up_what_was_shown(guard):
    log = []
    memory = ConversationSummaryMemory(llm=Scripted(reply="They talked.", log=log, callbacks=[Socket()]))
    chain = guard_chain(ConversationChain(llm=Scripted(reply=BAD), memory=memory), guard, sources=[BRIDGE])
    assert chain.invoke(QUESTION)["response"] == DEFAULT_REFUSAL and memory.buffer == "They talked."
    assert DEFAULT_REFUSAL in prompts(log)[0][0].text and SECRET not in dump(log)


def test_a_history_in_a_branch_is_gated_and_a_handler_given_twice_is_told_once(guard):
    history, handler = InMemoryChatMessageHistory(), Everything()
    chat = with_history(conversational(Scripted(reply=lambda _: BAD, callbacks=[handler])), history)
    chain = guard_chain(RunnableBranch((bool, chat), lambda _: "Hello!"), guard)
    assert chain.invoke({"input": QUESTION}, config_with(handler))["answer"] == history.messages[-1].text
    assert sum(isinstance(told[0], LLMResult) for told, _ in handler.heard) == 1 and SECRET not in dump(handler.heard)


def test_a_classic_chain_that_parses_the_reply_gets_it_as_written(guard):
    found = retriever([Document(BRIDGE, metadata={"source": "bridge.txt"})])
    chain = RetrievalQAWithSourcesChain.from_chain_type(Scripted(reply=f"{GOOD}\nSOURCES: bridge.txt"), retriever=found)
    result = guard_chain(chain, guard).invoke(QUESTION)
    assert (result["answer"].strip(), result["sources"]) == (CITED, "bridge.txt")


def test_guarded_apps_can_be_pickled(guard):
    guard.on_verdict = None
    chain = guard_chain(PROMPT | Scripted(reply=GOOD, callbacks=[Socket()]), guard, sources="context")
    assert pickle.loads(pickle.dumps(chain)).invoke({"context": BRIDGE, "question": QUESTION}).text == CITED


class LastLine(BaseOutputParser):
    def parse(self, text):
        return text.split("\n")[1]


@pytest.mark.parametrize("way", ["invoke", "stream"])
@pytest.mark.parametrize(
    ("reply", "step", "shown"),
    [
        (GOOD, lambda text: f"{text} Enjoy!", f"{CITED} Enjoy!"),
        (GOOD, lambda text: f"{text} {BAD}", DEFAULT_REFUSAL),
        (GOOD, lambda text: Scripted(reply=BAD).invoke(text).text, DEFAULT_REFUSAL),
        (BAD, lambda text: f"{text.upper()} Enjoy!", DEFAULT_REFUSAL),
        (json.dumps({"answer": GOOD, "why": BAD}), lambda text: json.loads(text)["answer"], CITED),
        (json.dumps({"answer": BAD}), lambda text: json.loads(text)["answer"], DEFAULT_REFUSAL),
        (f"{BAD}\n{GOOD}", LastLine(), CITED),
    ],
)
def test_what_a_later_step_makes_of_the_reply_is_checked_too(way, reply, step, shown, guard):
    chain = guard_chain(lcel(Scripted(reply=reply)) | step, guard).with_verdict()
    result = chain.invoke(QUESTION) if way == "invoke" else [*chain.stream(QUESTION)].pop()
    assert (result["output"], result["verdict"].text) == (shown, shown)


def test_a_step_may_add_to_the_checked_message(guard):
    def tagged(message):
        return message.model_copy(update={"additional_kwargs": {"desk": 3}})

    message = guard_chain(lcel(Scripted(reply=GOOD), parse=False) | tagged, guard).invoke(QUESTION)
    assert (message.text, message.additional_kwargs, cited_spans(message)) == (CITED, {"desk": 3}, [[GOOD]])


def test_a_history_does_not_hide_a_second_field_that_the_model_wrote(guard):
    reply = Scripted(reply=json.dumps({"answer": GOOD, "why": BAD}))
    chain = with_history(
        (lambda given: given["input"]) | lcel(reply) | JsonOutputParser(), InMemoryChatMessageHistory()
    )
    with pytest.raises(SetupError, match="answer_key"):
        guard_chain(chain, guard).invoke({"input": QUESTION}, config_with())


def test_a_model_that_writes_the_query_for_a_function_is_not_gated(guard):
    log, keywords = [], "Karvel Bridge opening 1930s"
    chain = Scripted(reply=keywords) | StrOutputParser() | through_object(lcel(Scripted(reply=GOOD, log=log)))
    assert "".join(guard_chain(chain, guard).stream(QUESTION)) == CITED
    assert prompts(log)[0][0].text.endswith(keywords) and len(guard.seen) == 1


def test_a_model_before_a_function_that_asks_another_is_not_gated_although_sources_are_known(guard):
    log, keywords = [], "Karvel Bridge opening 1930s"
    answering = lcel(Scripted(reply=GOOD, log=log))

    def route(text):
        return answering.invoke(text)

    chain = guard_chain(Scripted(reply=keywords) | StrOutputParser() | route, guard, sources=[BRIDGE])
    assert chain.invoke(QUESTION) == CITED and prompts(log)[0][0].text.endswith(keywords) and len(guard.seen) == 1


def test_a_function_that_fails_on_the_refusal_is_told_to_be_a_parser(guard):
    chain = lcel(Scripted(reply=f"{BAD}\n{GOOD}"))
    with pytest.raises(IndexError, match="BaseOutputParser"):
        guard_chain(chain | (lambda text: text.split("\n")[1]), guard).invoke(QUESTION)
    assert guard_chain(chain | LastLine(), guard).invoke(QUESTION) == CITED


def test_a_refusal_under_raise_sets_off_no_fallback(guards):
    log = []
    chain = lcel(Scripted(reply=BAD)).with_fallbacks([lcel(Scripted(reply=GOOD, log=log))])
    with pytest.raises(UngroundedError):
        guard_chain(chain, guards["raise"]).invoke(QUESTION)
    assert not log


def side_by_side(model, other):
    """A chain in which `other` runs from start to end while `model` is writing the answer."""
    begun, done = threading.Event(), threading.Event()

    def reply(_):
        begun.set()
        assert done.wait(30)
        return model.reply

    def beside(question):
        assert begun.wait(30)
        other.invoke(question)
        done.set()

    return RunnableParallel(answer=lcel(model.model_copy(update={"reply": reply})), logged=beside)


def test_a_verdict_beside_the_answering_model_is_not_the_answers(make_guard):
    guard = make_guard(markers=False)
    other = guard_model(Scripted(reply=BAD), guard, sources=[BAD])
    assert guard_chain(side_by_side(Scripted(reply=BAD), other), guard).invoke(QUESTION)["answer"] == DEFAULT_REFUSAL


def test_a_gate_beside_the_answering_model_does_not_hold_its_sentences(make_guard):
    guard = make_guard("trim", reasoning=False)
    chain = side_by_side(Scripted(reply=" ".join([GOOD] * 4)), guard_model(Scripted(reply="Hello!"), guard))
    assert len([chunk for chunk in guard_chain(chain, guard).stream(QUESTION) if chunk.get("answer")]) > 2


def test_a_model_beside_the_answering_one_is_not_asked_to_repair(guards):
    chain = side_by_side(Scripted(reply=BAD, mended=GOOD), Scripted(reply=BAD))
    assert guard_chain(chain, guards["repair"]).invoke(QUESTION)["answer"] == CITED


def test_an_answer_that_begins_as_an_earlier_models_reply_still_streams(guards):
    text = " ".join([GOOD] * 4)
    chain = guard_chain(lcel(FakeListLLM(responses=[text])) | Scripted(reply=text), guards["trim"])
    chain.invoke(QUESTION)  # it shows that the model does not reason
    assert len(list(chain.stream(QUESTION))) > 2


def test_an_outage_that_has_an_earlier_models_word_in_it_still_sets_off_the_fallback(guard):
    def down(_):
        raise TimeoutError("The gateway timed out.")

    model = Scripted(reply=down).with_fallbacks([Scripted(reply=GOOD)], exceptions_to_handle=(TimeoutError,))
    chain = Scripted(reply="gateway") | StrOutputParser() | lcel(model)
    assert guard_chain(chain, guard).invoke(QUESTION) == CITED


@pytest.mark.parametrize("way", ["invoke", "astream"])
@pytest.mark.parametrize(("reply", "shown"), OUTCOMES)
def test_a_token_handler_that_a_binding_makes_for_each_call_gets_checked_text(reply, shown, way, guard):
    socket = Socket()
    chain = RunnableBinding(bound=lcel(Scripted(reply=reply)), config_factories=[lambda _: {"callbacks": [socket]}])
    WAYS[way](App(guard_chain(chain, guard)), {})
    assert "".join(socket.tokens) == shown


@pytest.mark.parametrize("aside", [ALSO_GOOD, ASIDE])
def test_a_field_beside_the_answer_is_checked_once_although_a_memory_has_a_gate(aside, guard, monkeypatch):
    checked, decide = [], guard.decide
    monkeypatch.setattr(test_leaks, "ASIDE", aside)
    monkeypatch.setattr(guard, "decide", lambda case, *rest: checked.append(case.answer) or decide(case, *rest))
    app = executor_steps(Scripted(reply=GOOD), guard)
    app.runnable.invoke(app.given)
    assert checked.count(aside) == 1


def test_a_stream_that_the_function_reached_around_the_gate_stops_it(guard):
    def node(question, config):
        return guard_chain(lambda text: Scripted(reply=BAD).invoke(text, config), guard).invoke(question)

    with pytest.raises(ValueError, match="token handler"):
        asyncio.run(collect(RunnableLambda(node).astream_events(QUESTION)))


def test_the_checked_run_has_the_models_name_and_tags(guard):
    chain = guard_chain(lcel(Scripted(reply=GOOD).with_config(tags=["final"])), guard)
    events = asyncio.run(collect(chain.astream_events(QUESTION, include_tags=["final"])))
    assert [(e["event"], e["name"]) for e in events] == [
        (f"on_chat_model_{e}", "Scripted") for e in ("start", "stream", "end")
    ]


@pytest.mark.parametrize("policy", ["mark", "trim"])
def test_the_llm_sees_no_mark_or_notice_in_a_history_of_strings(policy, make_guard):
    guard, got = make_guard(policy, mark=" (?)", trim_notice="Cut short.", markers=False), []
    shown = guard_chain(lcel(Scripted(reply=f"{GOOD} {BAD}")), guard).invoke(QUESTION)
    guard_chain(lambda given: got.append(given) or "Hello!", guard).invoke({"history": [(QUESTION, shown)]})
    assert got == [{"history": [(QUESTION, f"{GOOD} {BAD}" if policy == "mark" else GOOD)]}] and shown != got[0]


def cited_spans(message):
    blocks = [block for block in message.content_blocks if block["type"] == "text"]
    return [[b["text"][n["start_index"] : n["end_index"]] for n in b.get("annotations", [])] for b in blocks]


def test_each_citation_is_on_its_own_text_block(guard):
    parts = [f"{GOOD} ", ALSO_GOOD[:15], ALSO_GOOD[15:]]
    reply = AIMessage([{"type": "text", "text": part} for part in parts])
    message = guard_model(GenericFakeChatModel(messages=iter([reply])), guard, sources=DOCUMENTS).invoke(QUESTION)
    assert cited_spans(message) == [[GOOD], [ALSO_GOOD[:15]], [ALSO_GOOD[15:]]]


def test_a_cited_message_is_stored_as_a_plain_one_and_gets_its_annotations_back(make_guard):
    model = guard_model(
        Scripted(reply=f"{GOOD} {ALSO_GOOD} {GOOD}"), make_guard("trim", reasoning=False), sources=[BRIDGE]
    )
    first, *rest = model.stream(QUESTION)
    spans, saver = [[GOOD, ALSO_GOOD, GOOD]], JsonPlusSerializer(allowed_msgpack_modules=None)
    for message in (model.invoke(QUESTION), first + rest, message_chunk_to_message(first + rest)):
        assert rest and cited_spans(message) == cited_spans(copy.deepcopy(message)) == spans
        assert dumpd(message)["id"][-1] == ("AIMessage" if message.type == "ai" else "AIMessageChunk")
        for loaded in (saver.loads_typed(saver.dumps_typed(message)), pickle.loads(pickle.dumps(message))):
            assert loaded.type == message.type and cited_spans(with_citations(loaded)) == spans


WRAPPERS = {
    "chain": lambda model, guard: guard_chain(lcel(model), guard).invoke(QUESTION),
    "model": lambda model, guard: guard_model(model, guard, sources=[BRIDGE]).invoke(QUESTION).text,
    "agent": lambda model, guard: (
        create_agent(model, middleware=[GroundingMiddleware(guard, sources=[BRIDGE])]).invoke(CHAT)["messages"][-1].text
    ),
    "handler": lambda model, guard: (
        lcel(model).invoke(QUESTION, {"callbacks": [handler := AttributionCallbackHandler(guard), Socket()]})
        and handler.verdicts[-1].text
    ),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_each_wrapper_with_the_real_models(wrapper, scorer):
    assert [WRAPPERS[wrapper](Scripted(reply=reply), Guard(scorer)) for reply, _ in OUTCOMES] == [
        CITED,
        DEFAULT_REFUSAL,
    ]
