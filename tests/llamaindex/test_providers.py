"""The providers' real packages, against a server that checks each request."""

import asyncio
import json

import certifi
import pytest
from llama_index.core.agent.workflow import AgentStream, AgentWorkflow, FunctionAgent
from llama_index.core.base.llms.types import CitableBlock
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.llms import ChatMessage, DocumentBlock, TextBlock
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.tools import FunctionTool
from openai.types.responses import ResponseFunctionWebSearchParam

from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.llamaindex import guard_agent, guard_chat_engine, guard_query_engine
from tests.facts import ALSO_GOOD, BAD, BRIDGE, GOOD, QUESTION, SECRET, dump
from tests.llamaindex.parts import index, plain_tool, run_agent
from tests.providers.server import PROVIDERS, Call, Found, ProviderServer, Reply

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
every_provider = pytest.mark.parametrize("provider", PROVIDERS)
streamed_or_not = pytest.mark.parametrize("streamed", [False, True])
SEARCH = [Call("search", {"input": "bridge"})]
CITED = f"{GOOD} [1]"


@pytest.fixture(autouse=True)
def one_certificate(tmp_path, monkeypatch):
    """Each client would parse the whole bundle, though the server speaks no TLS."""
    (path := tmp_path / "one.pem").write_text("".join(certifi.contents().partition("-----END CERTIFICATE-----")[:2]))
    monkeypatch.setenv("SSL_CERT_FILE", str(path))


def agent_of(server, provider, streamed, tools=None, **options):
    tools = [plain_tool()] if tools is None else tools
    return FunctionAgent(llm=server.llamaindex(provider), tools=tools, streaming=streamed, **options)


def deltas(events):
    return "".join(event.delta for event in events if isinstance(event, AgentStream))


@every_provider
@streamed_or_not
def test_an_agents_chat_is_accepted_and_no_reasoning_repeats_a_refused_draft(provider, streamed, refusing):
    script = (
        *(Reply("Let me look.", SEARCH, "I should search."), Reply(GOOD, thinking="The page says so.")),
        *(Reply(BAD, SEARCH, f"I recall this: {BAD}"), Reply(BAD, thinking=f"I will say: {BAD}")),
        *(Reply(GOOD, thinking="As before."), "You are welcome."),
    )

    async def chat(agent):
        memory, guarded = Memory.from_defaults(), guard_agent(agent, refusing)
        turns = [await run_agent(guarded, memory=memory) for _ in range(3)]
        await agent.run("Thanks.", memory=memory)
        return turns, await memory.aget_all()

    with ProviderServer(*script) as server:
        turns, history = asyncio.run(chat(agent_of(server, provider, streamed)))
    assert [str(output) for _, output in turns] == [CITED, DEFAULT_REFUSAL, CITED]
    assert [deltas(events) for events, _ in turns] == [f"Let me look.{CITED}", DEFAULT_REFUSAL, CITED]
    assert SECRET not in dump([turns, history]) + json.dumps(server.requests[4:])
    assert "[1]" not in json.dumps(server.requests[:-1]) and "rag_attrib" not in json.dumps(server.requests)
    assert provider == "openai" or all(thought in dump(history) for thought in ("should", "says"))


@every_provider
@streamed_or_not
@pytest.mark.parametrize("mode", ["context", "condense_plus_context"])
def test_a_chat_engines_chat_is_accepted(mode, provider, streamed, refusing):
    with ProviderServer(*(Reply(text, thinking=f"So: {text}") for text in (GOOD, BAD, GOOD, "Fine."))) as server:
        memory = (Memory if mode == "context" else ChatMemoryBuffer).from_defaults()
        engine = index().as_chat_engine(mode, server.llamaindex(provider), skip_condense=True, memory=memory)
        guarded = guard_chat_engine(engine, refusing)
        shown = [
            "".join(guarded.stream_chat(QUESTION).response_gen) if streamed else str(guarded.chat(QUESTION))
            for _ in range(3)
        ]
        engine.chat("Thanks.")
    assert shown == [CITED, DEFAULT_REFUSAL, CITED]
    assert SECRET not in json.dumps(server.requests) and "rag_attrib" not in json.dumps(server.requests)


@every_provider
@streamed_or_not
def test_a_repair_is_accepted_and_its_usage_adds_up(provider, streamed, guards):
    script = (
        Reply(calls=SEARCH, thinking="Search."),
        Reply(BAD, thinking=BAD, usage=(100, 20)),
        Reply(GOOD, usage=(300, 4)),
    )
    with ProviderServer(*script, GOOD) as server:
        agent, memory = (
            guard_agent(agent_of(server, provider, streamed), guards["repair"]),
            ChatMemoryBuffer.from_defaults(),
        )

        async def chat():
            return [await run_agent(agent, memory=memory) for _ in range(2)]

        (events, output), _ = asyncio.run(chat())
    assert str(output) == deltas(events) == CITED and SECRET not in dump([events, output, memory.get_all()])
    assert BAD in json.dumps(server.requests[2]) and BRIDGE in json.dumps(server.requests[2])
    counted = provider == "openai" and streamed  # it has to be asked for a stream's usage
    assert counted or all(f": {tokens}" in json.dumps(output.raw) for tokens in (400, 24))


def test_a_token_counter_sees_the_repair(guards):
    with ProviderServer(Reply(BAD, usage=(100, 20)), Reply(GOOD, usage=(300, 4))) as server:
        engine = index().as_query_engine(llm=(llm := server.llamaindex("openai")))
        llm.callback_manager = CallbackManager([counter := TokenCountingHandler()])
        assert str(guard_query_engine(engine, guards["repair"]).query(QUESTION)) == CITED
    assert counter.total_llm_token_count == 424
    assert server.requests[1]["messages"][:-2] == server.requests[0]["messages"]


@pytest.mark.parametrize("provider", ["anthropic", "gemini"])
@streamed_or_not
def test_reasoning_before_a_handoff_reaches_the_provider_and_not_the_memory(provider, streamed, refusing):
    handoff = Reply(calls=[Call("handoff", {"to_agent": "reader", "reason": "it reads"})], thinking=BAD)
    with ProviderServer(handoff, Reply(calls=SEARCH, thinking=BAD), BAD) as server:
        agents = [agent_of(server, provider, streamed, name=name, description=name) for name in ("desk", "reader")]
        memory = ChatMemoryBuffer.from_defaults()
        events, output = asyncio.run(
            run_agent(guard_agent(AgentWorkflow(agents, root_agent="desk"), refusing), memory=memory)
        )
    assert str(output) == DEFAULT_REFUSAL and SECRET not in dump([events, output, memory.get_all()])


@pytest.mark.parametrize("provider", ["anthropic", "responses"])
@streamed_or_not
def test_a_providers_own_search_is_evidence(provider, streamed, refusing):
    page = Found("Bridge", "https://example.org/bridge", BRIDGE)
    with ProviderServer(Reply([GOOD[:18], GOOD[18:]], search=[page]), ALSO_GOOD) as server:
        agent = guard_agent(agent_of(server, provider, streamed, []), refusing)

        async def chat(memory):
            return [(await run_agent(agent, memory=memory))[1] for _ in range(2)]

        first, second = asyncio.run(chat(ChatMemoryBuffer.from_defaults()))
    if provider == "responses" and "results" not in ResponseFunctionWebSearchParam.__annotations__:
        assert str(first) == DEFAULT_REFUSAL  # to an SDK this old, the server gives only the pages' addresses
        return
    assert (str(first), str(second)) == (CITED, f"{ALSO_GOOD} [1]")
    assert first.response.additional_kwargs["rag_attrib"]["references"][0]["url"].partition("#")[0] == page.url


RESULT = CitableBlock(title="Bridge", source="https://example.org/bridge", content=[TextBlock(text=BRIDGE)])


@streamed_or_not
@pytest.mark.parametrize("place", ["tool", "message", "document"])
def test_search_results_and_documents_are_evidence(place, streamed, refusing):
    block = (
        DocumentBlock(data=BRIDGE.encode(), title="Bridge", document_mimetype="text/plain")
        if place == "document"
        else RESULT
    )
    question = ChatMessage(blocks=[*[block] * (place != "tool"), TextBlock(text=QUESTION)])
    with ProviderServer(*[Reply(calls=SEARCH)] * (place == "tool"), GOOD) as server:
        provider = "gemini" if place == "document" else "anthropic"  # LlamaIndex sends Anthropic only PDFs
        agent = agent_of(server, provider, streamed, [FunctionTool.from_defaults(lambda input: [RESULT], "search")])
        _, output = asyncio.run(run_agent(guard_agent(agent, refusing), question))
    references = output.response.additional_kwargs["rag_attrib"]["references"]
    assert str(output) == CITED and [reference["title"] for reference in references] == ["Bridge"]
