"""A trimmed stream starts early only once it is known not to be reasoning, in both frameworks."""

import asyncio
import copy

import pytest
from langchain_core.messages import AIMessageChunk
from llama_index.core import MockEmbedding, Settings
from llama_index.core.agent.workflow import AgentStream, FunctionAgent, ReActAgent
from llama_index.core.llms import MockLLM

from rag_attrib.langchain import guard_chain
from rag_attrib.llamaindex import guard_agent, guard_chat_engine, guard_query_engine
from tests.facts import ALSO_GOOD, BAD, GOOD, QUESTION
from tests.langchain import parts as langchain
from tests.llamaindex import parts as llamaindex
from tests.llamaindex.test_leaks import plain_tool

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
PLAIN = f"{GOOD} {ALSO_GOOD} {GOOD}"
# The reasoning is grounded, so only holding it keeps it back.
REASONED = f"{ALSO_GOOD} {ALSO_GOOD} {BAD}\n</think>\n{GOOD}"


class Chat(langchain.Scripted):
    apart: str = ""

    def _chunks(self, messages):
        yield AIMessageChunk("", additional_kwargs={"reasoning_content": self.apart})
        yield from super()._chunks(messages)


class Llm(llamaindex.Scripted):
    apart: str = ""

    def stream_chat(self, messages, **options):
        for response in super().stream_chat(messages, **options):
            response.additional_kwargs["thinking_delta"] = self.apart
            yield response


class React(Llm):
    def _turn(self, messages, tools):
        text, calls = super()._turn(messages, tools)
        return (f"Thought: I know.\nAnswer: {self.reply}" if "Answer:" in text else text), calls


def chain(guard, **script):
    return lambda: list(guard_chain(langchain.lcel(Chat(**script)), guard).stream(QUESTION))


def query(guard, **script):
    engine = guard_query_engine(llamaindex.index().as_query_engine(llm=Llm(**script), streaming=True), guard)
    return lambda: list(engine.query(QUESTION).response_gen)


def aquery(guard, **script):
    engine = guard_query_engine(llamaindex.index().as_query_engine(llm=Llm(**script), streaming=True), guard)

    async def ask():
        return await llamaindex.read((await engine.aquery(QUESTION)).async_response_gen())

    return lambda: asyncio.run(ask())


def chat(guard, **script):
    engine = guard_chat_engine(llamaindex.index().as_chat_engine("context", Llm(**script)), guard)
    return lambda: list(engine.stream_chat(QUESTION).response_gen)


def agent(guard, kind=FunctionAgent, llm=Llm, **script):
    guarded = guard_agent(kind(llm=llm(**script), tools=[plain_tool()]), guard)

    async def ask():
        handler = guarded.run(QUESTION)
        events = await llamaindex.read(handler.stream_events())
        await handler
        return [event.delta for event in events if isinstance(event, AgentStream)]

    return lambda: asyncio.run(ask())


def react(guard, **script):
    return agent(guard, ReActAgent, React, aside="I look it up.", **script)


APPS = [chain, query, aquery, chat, agent, react]


@pytest.fixture
def fresh(guards):
    Settings.llm, Settings.embed_model = MockLLM(), MockEmbedding(embed_dim=4)
    guard = copy.copy(guards["trim"])
    guard.plain_models = {}
    return guard


@pytest.mark.parametrize("app", APPS)
def test_a_plain_models_second_reply_streams_and_another_models_reasoning_never_does(app, fresh):
    plain, reasoning = app(fresh, reply=PLAIN), app(fresh, reply=REASONED)
    first, second = plain(), plain()
    assert len(first) == 1 < len(second) and "".join(first) == "".join(second)
    assert ["".join(reasoning()) for _ in range(2)] == [f"{GOOD} [1]"] * 2


@pytest.mark.parametrize("app", [chain, agent, react])
def test_a_providers_reasoning_field_starts_the_first_stream_unless_the_guard_was_told_otherwise(app, fresh):
    assert len(app(fresh, reply=PLAIN, apart="Let me see.")()) > 1
    fresh.reasoning = True
    assert "".join(app(fresh, reply=REASONED, apart="Let me see.")()) == f"{GOOD} [1]"


def test_a_step_that_cuts_the_reasoning_does_not_make_its_model_pass_for_plain(fresh):
    whole = langchain.lcel(Chat(reply=REASONED))
    assert guard_chain(whole | (lambda text: text.split("\n")[-1]), fresh).invoke(QUESTION) == f"{GOOD} [1]"
    assert "".join(guard_chain(whole, fresh).stream(QUESTION)) == f"{GOOD} [1]"
