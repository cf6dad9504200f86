"""The frameworks' own chats, with no guard, break none of the server's rules."""

import asyncio
import json
import socket

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core import MockEmbedding, Settings
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import MockLLM
from llama_index.core.memory import Memory
from pydantic import BaseModel

from tests.providers.server import PROVIDERS, Call, Found, ProviderServer, Reply

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # LlamaIndex's own, by the thousand

FACT = "The bridge opened in 1932."
QUESTIONS = ("When did it open?", "Who designed it?", "Thanks.")
ANSWERS = [FACT, "Ilse Marrow designed it.", "You are welcome."]
PAGE = Found("Bridge", "https://example.org/bridge", FACT)
# Without tools or thinking, ChatAnthropic streams a plain string, and mangles the citations in it.
OPTIONS = {"anthropic": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}

every_provider = pytest.mark.parametrize("provider", PROVIDERS)
streamed_or_not = pytest.mark.parametrize("streamed", [False, True])
thinking_or_not = pytest.mark.parametrize("thinking", ["", "Let me think about it."])


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    monkeypatch.setattr(Settings, "_llm", MockLLM())
    monkeypatch.setattr(Settings, "_embed_model", MockEmbedding(embed_dim=2))
    look_up = socket.getaddrinfo

    def checked(host, *rest, **options):
        if host != "127.0.0.1":
            pytest.fail(f"A client tried to reach {host}.")
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", checked)


def search(query: str) -> str:
    """Search the documents."""
    return FACT


class Opening(BaseModel):
    """When it opened."""

    year: int


def chat(thinking):
    calls = [Call("search", {"query": "the bridge"}), Call("search", {"query": "its opening"})]
    return ProviderServer(Reply(calls=calls, thinking=thinking), *(Reply(a, thinking=thinking) for a in ANSWERS))


def ask(model, messages, streamed):
    if not streamed:
        return model.invoke(messages)
    first, *rest = model.stream(messages)
    assert len(rest) > 3
    return sum(rest, first)


@every_provider
@streamed_or_not
@thinking_or_not
def test_a_langchain_agent_chats_for_three_turns(provider, streamed, thinking):
    with chat(thinking) as server:
        agent = create_agent(server.langchain(provider), [search], system_prompt="Help.", checkpointer=InMemorySaver())
        config, modes = {"configurable": {"thread_id": "1"}}, ["messages" if streamed else "values"]
        for question, answer in zip(QUESTIONS, ANSWERS, strict=True):
            list(agent.stream({"messages": [question]}, config, stream_mode=modes))
            message = agent.get_state(config).values["messages"][-1]
            assert message.text == answer
    assert provider in ("gemini", "ollama") or all(bool(sent.get("stream")) == streamed for sent in server.requests)
    assert json.dumps(server.requests[-1]).count(FACT) == 3
    assert provider == "openai" or thinking in json.dumps(message.content_blocks)


@every_provider
@streamed_or_not
@thinking_or_not
def test_a_llamaindex_agent_chats_for_three_turns(provider, streamed, thinking):
    async def run(agent):
        memory = Memory.from_defaults()
        return [str(await agent.run(question, memory=memory)) for question in QUESTIONS]

    with chat(thinking) as server:
        agent = FunctionAgent(
            tools=[search], llm=server.llamaindex(provider), system_prompt="Help.", streaming=streamed
        )
        assert asyncio.run(run(agent)) == ANSWERS
    assert json.dumps(server.requests[-1]).count(FACT) == 3


@pytest.mark.parametrize("provider", ["anthropic", "responses", "gemini"])
@streamed_or_not
def test_a_providers_own_search_is_cited_and_can_be_sent_back(provider, streamed):
    with ProviderServer(Reply(["It says: ", FACT], search=[PAGE], thinking="Search.", usage=(5, 3)), "Yes.") as server:
        model = server.langchain(provider, **OPTIONS.get(provider, {}))
        message = ask(model, [QUESTIONS[0]], streamed)
        assert model.invoke([QUESTIONS[0], message, "Sure?"]).text == "Yes."
    notes = [note for block in message.content_blocks for note in block.get("annotations", ())]
    assert {note["url"] for note in notes} == {PAGE.url} and message.text == f"It says: {FACT}"
    assert message.usage_metadata["total_tokens"] == 8


@pytest.mark.parametrize(
    "block",
    [
        {"type": "search_result", "title": "Bridge", "source": PAGE.url, "content": [{"type": "text", "text": FACT}]},
        {"type": "document", "title": "Bridge", "source": {"type": "text", "media_type": "text/plain", "data": FACT}},
    ],
)
@streamed_or_not
def test_anthropic_cites_the_blocks_it_is_given(block, streamed):
    question = HumanMessage([{**block, "citations": {"enabled": True}}, {"type": "text", "text": QUESTIONS[0]}])
    with ProviderServer("It opened in 1932.", "Yes.") as server:
        model = server.langchain("anthropic", **OPTIONS["anthropic"])
        message = ask(model, [question], streamed)
        model.invoke([question, message, "Sure?"])
    assert server.requests[1]["messages"][1]["content"][0]["citations"][0]["cited_text"] == FACT


@every_provider
@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_structured_output_comes_as_the_request_asks(provider, strategy):
    with ProviderServer(Reply(data={"year": 1932})) as server:
        agent = create_agent(server.langchain(provider), [search], response_format=strategy(Opening))
        assert agent.invoke({"messages": [QUESTIONS[0]]})["structured_response"] == Opening(year=1932)
