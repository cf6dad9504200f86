"""Every shape of app, through every way of calling it."""

import asyncio
import gc
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    SummarizationMiddleware,
    ToolRetryMiddleware,
    dynamic_prompt,
    wrap_model_call,
)
from langchain.agents.structured_output import ProviderStrategy
from langchain.tools import ToolRuntime
from langchain_classic.agents import AgentExecutor, create_react_agent, create_tool_calling_agent
from langchain_classic.chains import (
    ConversationalRetrievalChain,
    RetrievalQA,
    create_history_aware_retriever,
    create_retrieval_chain,
)
from langchain_classic.chains.combine_documents import create_stuff_documents_chain
from langchain_classic.memory import ConversationBufferMemory
from langchain_classic.retrievers import ContextualCompressionRetriever, EnsembleRetriever
from langchain_classic.retrievers.document_compressors import LLMChainExtractor
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.documents import Document
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langchain_core.runnables import (
    Runnable,
    RunnableBranch,
    RunnableConfig,
    RunnableLambda,
    RunnableParallel,
    RunnablePassthrough,
    RunnableSerializable,
)
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.tools import create_retriever_tool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from rag_attrib import SetupError
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.langchain import GroundingMiddleware, guard_chain, guard_model
from tests.facts import ALSO_GOOD, BAD, BRIDGE, GOOD, QUESTION, SECRET, SOURCES, dump
from tests.langchain.parts import (
    DOCUMENTS,
    FEEDBACK,
    PROMPT,
    Reply,
    Scripted,
    Socket,
    joined,
    lcel,
    prompts,
    retriever,
    store,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::PendingDeprecationWarning", "ignore:.*beta"
)
CHAT = {"messages": [("user", QUESTION)]}
HISTORY_PROMPT = ChatPromptTemplate([("system", "{context}"), MessagesPlaceholder("chat_history"), ("user", "{input}")])


class App(NamedTuple):
    runnable: Any
    given: Any = QUESTION
    saved: Any = None  # a function that returns the memory or the checkpoints


def conversational(model):
    rewriting = ChatPromptTemplate([MessagesPlaceholder("chat_history"), ("user", "{input}")])
    aware = create_history_aware_retriever(Scripted(reply=QUESTION), retriever(), rewriting)
    return create_retrieval_chain(aware, create_stuff_documents_chain(model, HISTORY_PROMPT))


def with_history(chain, history):
    keys = {"input_messages_key": "input", "history_messages_key": "chat_history", "output_messages_key": "answer"}
    return RunnableWithMessageHistory(chain, lambda session_id: history, **keys)


class Wrapping(Runnable):
    """Hides a runnable from anything that looks through a chain's parts."""

    def __init__(self, inner):
        self.hidden = SimpleNamespace(inner=inner)

    def invoke(self, input, config=None, **_):
        return self.hidden.inner.invoke(input, config)

    async def ainvoke(self, input, config=None, **_):
        return await self.hidden.inner.ainvoke(input, config)


def through_object(inner):
    services = {"chain": inner}
    return lambda given: services["chain"].invoke(given)


def in_own_thread(inner):
    services = {"chain": inner}

    def run(given, config):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(services["chain"].invoke, given, config).result()

    return run


def on_bare_thread(inner):
    def run(given):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(inner.invoke, given, {"configurable": {"session_id": "s", "thread_id": "t"}}).result()

    return RunnableLambda(run)


class Holding(RunnableSerializable):
    inner: Any
    bare: bool = False

    def invoke(self, input, config=None, **_):
        return (on_bare_thread(self.inner) if self.bare else self.inner).invoke(input, config)


def as_it_is(part):
    return part


def history_inside(model, guard, hide=as_it_is, fix=as_it_is):
    history = InMemoryChatMessageHistory()
    chain = hide(fix(with_history(conversational(model), history)))
    return App(guard_chain(chain, guard), {"input": QUESTION}, lambda: history.messages)


def history_outside(model, guard):
    history = InMemoryChatMessageHistory()
    return App(
        with_history(guard_chain(conversational(model), guard), history), {"input": QUESTION}, lambda: history.messages
    )


def own_memory(model, guard, whole=True, hide=as_it_is, fix=as_it_is):
    memory = ConversationBufferMemory(memory_key="chat_history", return_messages=True)
    chain = ConversationalRetrievalChain.from_llm(
        model if whole else guard_model(model, guard, sources=SOURCES),
        retriever(),
        memory=memory,
        condense_question_llm=Scripted(reply=QUESTION),
    )
    return App(
        guard_chain(hide(fix(chain)), guard) if whole else chain,
        {"question": QUESTION},
        lambda: memory.chat_memory.messages,
    )


def built_model(model, guard, fix=as_it_is):
    script = {"reply": model.reply, "mended": model.mended, "callbacks": model.callbacks}

    def answer(question):
        return "".join(chunk.text for chunk in fix(Scripted(**script)).stream(question))

    return App(guard_chain(answer, guard, sources=SOURCES))


def built_config(model, guard, fix=as_it_is):
    script, callbacks = {"reply": model.reply, "mended": model.mended}, model.callbacks

    def answer(question, config):
        return fix(Scripted(**script).with_config(callbacks=callbacks)).invoke(question, config)

    return App(guard_chain(answer, guard, sources=SOURCES))


def executor(model, guard, kind=ConversationBufferMemory, **options):
    search, memory = create_retriever_tool(retriever(), "search", "Search."), kind(output_key="output")
    prompt = ChatPromptTemplate([("user", "{history} {input}"), ("placeholder", "{agent_scratchpad}")])
    acting = create_tool_calling_agent(model, [search], prompt)
    running = AgentExecutor(agent=acting, tools=[search], memory=memory, **options)
    return App(guard_chain(running, guard), {"input": QUESTION}, lambda: memory.buffer)


ASIDE = f"Last winter, the {SECRET} of Venus landed on the hall."  # it shares no sentence with any answer


class WithSteps(ConversationBufferMemory):
    """Saves an agent's steps too, as `AgentTokenBufferMemory` does."""

    def save_context(self, inputs, outputs):
        for action, _ in outputs["intermediate_steps"] or ():
            self.chat_memory.add_messages([*action.message_log, AIMessage(action.log)])
        super().save_context(inputs, outputs)

    async def asave_context(self, inputs, outputs):
        self.save_context(inputs, outputs)


def executor_steps(model, guard, **options):
    return executor(model.model_copy(update={"aside": ASIDE}), guard, return_intermediate_steps=True, **options)


def earlier_field(model, guard):
    notes = RunnableParallel(notes=lcel(Scripted(reply=ASIDE)), question=RunnablePassthrough())
    return App(guard_chain(notes.assign(answer=(lambda fields: fields["question"]) | lcel(model)), guard))


def compressed(reply=ASIDE):
    writing = LLMChainExtractor.from_llm(Scripted(reply=reply))
    return ContextualCompressionRetriever(base_compressor=writing, base_retriever=retriever(DOCUMENTS[1:]))


def compressed_sources(model, guard):
    chain = RetrievalQA.from_chain_type(model, retriever=compressed(), return_source_documents=True)
    return App(guard_chain(chain, guard), {"query": QUESTION})


def searching_for_the_draft(model):
    check = RunnableParallel(text=RunnablePassthrough(), found=retriever())
    return lcel(model) | check | (lambda fields: fields["text"])


def in_json(model, form='{"answer": "%(text)s", "why": "%(text)s"}'):
    texts = {"reply": model.reply, "mended": model.mended}
    return model.model_copy(update={name: text and form % {"text": text} for name, text in texts.items()})


def structured(model, guard):
    writer = in_json(model)
    return App(guard_chain(lcel(writer) | JsonOutputParser(), guard, answer_key="answer"))


def checkpointed(graph, saver):
    return App(graph, CHAT, lambda: [(c.checkpoint, c.pending_writes, c.metadata) for c in saver.list(None)])


def agent(model, guard, search=None, before=(), **options):
    saver, search = InMemorySaver(), search or create_retriever_tool(retriever(), "search", "Search the documents.")
    model, middleware = model.model_copy(update={"aside": BAD}), [*before, GroundingMiddleware(guard)]
    return checkpointed(create_agent(model, [search], middleware=middleware, checkpointer=saver, **options), saver)


def chain_in_tool(model, guard, fix=as_it_is):
    @tool
    def search(query: str) -> str:
        """Ask the archive."""
        return "".join(lcel(fix(model)).stream(query))

    return agent(model, guard, search)


def field_in_tool(model, guard, fix=as_it_is):
    """Only a part of the model's reply is in the result, and it is written on a thread of the tool's own."""
    writer = in_json(model, '{"why": "I read it all.", "answer": "%(text)s"}')

    @tool(response_format="content_and_artifact")
    def search(query: str, config: RunnableConfig) -> tuple:
        """Ask the archive."""
        answer = in_own_thread(fix(lcel(writer) | JsonOutputParser()))(query, config)["answer"]
        return answer, {"answers": [answer]}

    return agent(model, guard, search)


class Notes(AgentState):
    note: str


def command_in_tool(model, guard, fix=as_it_is):
    @tool
    def search(query: str, runtime: ToolRuntime) -> Command:
        """Ask the archive."""
        reply = lcel(fix(model), parse=False).invoke(query, runtime.config)
        result = ToolMessage(reply.text, tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [result, reply], "note": reply.text})

    return agent(model, guard, search, state_schema=Notes)


def agent_in_tool(model, guard, fix=as_it_is, **options):
    @tool
    def read(query: str) -> str:
        """Read the archive."""
        return BRIDGE

    inner = create_agent(fix(model.model_copy(update={"aside": BAD})), [read], **options)

    @tool
    def search(query: str, runtime: ToolRuntime) -> str:
        """Ask the archivist."""
        return inner.invoke({"messages": [("user", query)]}, runtime.config)["messages"][-1].text

    return agent(model, guard, search)


def history_in_tool(model, guard, fix=as_it_is):
    history = InMemoryChatMessageHistory()

    @tool
    def search(query: str) -> str:
        """Ask the archive."""
        return fix(with_history(conversational(model), history)).invoke({"input": query})["answer"]

    app = agent(model, guard, search)
    return app._replace(saved=lambda: (app.saved(), history.messages[1:2]))


class Rag(MessagesState):
    context: list[Document]
    text: str


def graph_of(*nodes):
    saver = InMemorySaver()
    graph = StateGraph(Rag).add_sequence([(f"step{n}", node) for n, node in enumerate(nodes)])
    return checkpointed(graph.add_edge(START, "step0").compile(saver), saver)


def graph_node(model, guard):
    guarded = guard_model(model, guard)
    return graph_of(
        lambda state: {"text": joined(retriever().invoke(QUESTION))},
        lambda state: {"messages": guarded.invoke([SystemMessage(state["text"]), *state["messages"]])},
    )


def graph_state(model, guard):
    guarded = guard_model(model, guard)

    def write(state):
        prompt = PROMPT.invoke({"context": joined(state["context"]), "question": state["messages"][-1].text})
        return {"messages": guarded.invoke(prompt)}

    return graph_of(lambda state: {"context": [Document(BRIDGE, metadata={"title": "Bridge"})]}, write)


def prompted_agent(model, guard, find=lambda question: retriever().invoke(question), **options):
    @dynamic_prompt
    def with_context(request):
        return f"Use this context:\n\n{joined(find(request.state['messages'][-1].text))}"

    saver, middleware = InMemorySaver(), [with_context, GroundingMiddleware(guard, **options)]
    return checkpointed(create_agent(model, middleware=middleware, checkpointer=saver), saver)


def summarized(model, guard):
    summary = SummarizationMiddleware(Scripted(reply="They talked."), trigger=("messages", 3), keep=("messages", 2))
    return agent(model, guard, before=[summary])


def fallen_back(model, guard):
    """The middleware that swaps the model comes after ours."""
    saver, search = InMemorySaver(), create_retriever_tool(retriever(), "search", "Search the documents.")
    middleware = [GroundingMiddleware(guard), ModelFallbackMiddleware(model)]
    down = FakeListChatModel(responses=[])  # it takes no tools, and so fails
    return checkpointed(create_agent(down, [search], middleware=middleware, checkpointer=saver), saver)


def formatted(model, guard, strategy=lambda schema: schema):
    return agent(in_json(model, '{"answer": "%(text)s"}'), guard, response_format=strategy(Reply))


def calculator(model, guard):
    @tool
    def multiply(a: int, b: int) -> int:
        """Multiply."""
        return a * b

    saver, middleware = InMemorySaver(), [GroundingMiddleware(guard, sources=SOURCES)]
    model = model.model_copy(update={"aside": BAD, "arguments": {"a": 17, "b": 23}})
    return checkpointed(create_agent(model, [multiply], middleware=middleware, checkpointer=saver), saver)


def direct(model, guard, fix=as_it_is):
    @tool(return_direct=True)
    def search(query: str) -> str:
        """Ask the archive."""
        return lcel(fix(model)).invoke(query)

    return agent(model, guard, search)


SHAPES = {
    "lcel": lambda model, guard: App(guard_chain(lcel(model), guard)),
    "message": lambda model, guard: App(guard_chain(lcel(model.bind(stop=None), parse=False), guard)),
    "fallbacks": lambda model, guard: App(guard_chain(lcel(model.with_retry()).with_fallbacks([lcel(model)]), guard)),
    "with_verdict": lambda model, guard: App(guard_chain(lcel(model), guard).with_verdict()),
    "history_aware": lambda model, guard: App(
        guard_chain(conversational(model), guard),
        {"input": "When did it open?", "chat_history": [("user", "The Karvel Bridge?")]},
    ),
    "retrieval_qa": lambda model, guard: App(
        guard_chain(RetrievalQA.from_chain_type(model, retriever=retriever(), return_source_documents=True), guard),
        {"query": QUESTION},
    ),
    "nested": lambda model, guard: App(
        guard_chain(lcel(model, EnsembleRetriever(retrievers=[retriever(), retriever()])), guard)
    ),
    "given_sources": lambda model, guard: App(
        guard_chain(PROMPT | model, guard, sources="context"), {"context": BRIDGE, "question": QUESTION}
    ),
    "function_after": lambda model, guard: App(guard_chain(lcel(model, parse=False) | (lambda m: m.text), guard)),
    "polished": lambda model, guard: App(guard_chain(lcel(model) | model, guard)),
    "searching_for_the_draft": lambda model, guard: App(guard_chain(searching_for_the_draft(model), guard)),
    "branch": lambda model, guard: App(guard_chain(RunnableBranch((bool, lcel(model)), lambda _: "Hello!"), guard)),
    "history_inside": history_inside,
    "history_in_subclass": partial(history_inside, hide=Wrapping),
    "history_through_object": partial(history_inside, hide=through_object),
    "history_in_thread": partial(history_inside, hide=in_own_thread),
    "history_in_field": partial(history_inside, hide=lambda chain: Holding(inner=chain)),
    "history_outside": history_outside,
    "own_memory": own_memory,
    "own_memory_model": lambda model, guard: own_memory(model, guard, whole=False),
    "own_memory_in_subclass": partial(own_memory, hide=Wrapping),
    "executor_memory": executor,
    "executor_steps": executor_steps,
    "steps_in_memory": partial(executor_steps, kind=WithSteps),
    "earlier_field": earlier_field,
    "compressed_sources": compressed_sources,
    "built_model": built_model,
    "built_config": built_config,
    "structured": structured,
    "agent": agent,
    "graph_node": graph_node,
    "graph_state": graph_state,
    "dynamic_prompt": prompted_agent,
    "dynamic_prompt_searching": partial(prompted_agent, find=lambda question: store().similarity_search(question)),
    "agent_sources": lambda model, guard: prompted_agent(model, guard, lambda _: [], sources=SOURCES),
    "system_prompt": lambda model, guard: agent(model, guard, system_prompt="You are Osk, a guide. We open at nine."),
    "calculator": calculator,
    "summarized": summarized,
    "later_fallback": fallen_back,
    "tool_format": formatted,
    "provider_format": lambda model, guard: formatted(model, guard, ProviderStrategy),
    "return_direct": direct,
    "chain_in_tool": chain_in_tool,
    "field_in_tool": field_in_tool,
    "command_in_tool": command_in_tool,
    "history_in_tool": history_in_tool,
    "unsaved_agent_in_tool": partial(agent_in_tool, checkpointer=False),
    "guarded_agent_in_tool": lambda model, guard: agent_in_tool(model, guard, middleware=[GroundingMiddleware(guard)]),
}


class Fix(NamedTuple):
    """What a shape's error says, and the arguments that do that."""

    error: str
    arguments: Any


def gate_the_model(**options):
    return Fix(r"token handler.*guard_model\(model", lambda guard: {"fix": lambda m: guard_model(m, guard, **options)})


def gate_the_chain(error, **options):
    return Fix(rf"{error}.*guard_chain\(", lambda guard: {"fix": lambda chain: guard_chain(chain, guard, **options)})


MEMORIES = ["history_in_subclass", "history_through_object", "history_in_thread", "history_in_field"]
MEMORIES += ["history_in_tool", "own_memory_in_subclass"]
# These raise only because the table's model has a token handler of its own.
HANDLERS = {
    **dict.fromkeys(["built_model", "built_config"], gate_the_model(sources=SOURCES)),
    **dict.fromkeys(["return_direct", "chain_in_tool", "command_in_tool", "unsaved_agent_in_tool"], gate_the_model()),
    "field_in_tool": gate_the_chain("token handler", answer_key="answer"),
}
FIXES = {**dict.fromkeys(MEMORIES, gate_the_chain("own memory")), **HANDLERS}


def mended(shape, model, guard):
    return SHAPES[shape](model, guard, **(FIXES[shape].arguments(guard) if shape in FIXES else {}))


async def collect(stream):
    return [item async for item in stream]


def modes(app):
    every = {"stream_mode": ["messages", "updates", "values", "tools", "debug"], "subgraphs": True}
    return every if app.given is CHAT else {}


WAYS = {
    "invoke": lambda app, config: app.runnable.invoke(app.given, config),
    "batch": lambda app, config: app.runnable.batch([app.given], config),
    "stream": lambda app, config: list(app.runnable.stream(app.given, config, **modes(app))),
    "ainvoke": lambda app, config: asyncio.run(app.runnable.ainvoke(app.given, config)),
    "abatch": lambda app, config: asyncio.run(app.runnable.abatch([app.given], config)),
    "astream": lambda app, config: asyncio.run(collect(app.runnable.astream(app.given, config, **modes(app)))),
    "events": lambda app, config: asyncio.run(collect(app.runnable.astream_events(app.given, config))),
    "log": lambda app, config: asyncio.run(collect(app.runnable.astream_log(app.given, config))),
}


def config_with(*handlers):
    return {"callbacks": list(handlers), "configurable": {"session_id": "s", "thread_id": "t"}}


@pytest.fixture
def stopped(request):
    """For a test that expects a model to be stopped as it starts. In a table of shapes, those that need a fix do."""
    shape = request.node.callspec.params.get("shape")
    if shape and shape not in FIXES:
        yield
        return
    with warnings.catch_warnings():
        # LangChain makes a coroutine for each handler before it awaits any, so our error leaves the others unawaited.
        warnings.filterwarnings("ignore", "coroutine 'ahandle_event' was never awaited", RuntimeWarning)
        yield
        gc.collect()  # or they would warn in a later test


def run(shape, way, guard, reply, repaired=None, fixed=True):
    """What an app shows, sends and saves. One that can't be gated must first raise, and name the fix that it gets."""
    bound, passed = Socket(), Socket()
    model = Scripted(reply=reply, mended=repaired, callbacks=[bound] if fixed else None)
    if fixed and guard.gates and shape in FIXES:
        app = None
        with pytest.raises(SetupError, match=FIXES[shape].error) as caught:
            app = SHAPES[shape](model, guard)
            WAYS[way](app, config_with(passed))
        assert SECRET not in dump([str(caught.value), bound.tokens, passed.tokens, app and app.saved and app.saved()])
        bound.tokens, passed.tokens = [], []
    app = mended(shape, model, guard) if fixed else SHAPES[shape](model, guard)
    result, sockets = WAYS[way](app, config_with(passed)), [bound, passed] if fixed else [passed]
    return dump(result), ["".join(socket.tokens) for socket in sockets], app.saved and dump(app.saved())


OUTCOMES = {
    "refused": (BAD, "refuse", DEFAULT_REFUSAL),
    "grounded": (GOOD, "refuse", f"{GOOD} [1]"),
    "trimmed": (f"{GOOD} {BAD}", "trim", f"{GOOD} [1]"),
}
# A refusal goes every way. The other outcomes have a sync and an async path of their own, and go one way for each.
CASES = [(way, "refused") for way in WAYS]
CASES += [("invoke", "grounded"), ("astream", "grounded"), ("stream", "trimmed"), ("events", "trimmed")]


@pytest.mark.parametrize(("way", "outcome"), CASES)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_refused_draft_gets_nowhere_and_a_grounded_one_arrives_cited(shape, way, outcome, guards, stopped):
    reply, policy, shown = OUTCOMES[outcome]
    result, sockets, saved = run(shape, way, guards[policy], reply)
    assert SECRET not in f"{result} {sockets} {saved}"
    shown = shown.removesuffix(" [1]") if shape == "dynamic_prompt_searching" else shown  # it passes for fixed text
    assert shown in result
    assert saved is None or shown in saved
    assert all(shown in tokens for tokens in sockets) or shape == "tool_format"  # its answer is in no token


@pytest.mark.parametrize(("way", "outcome"), CASES)
@pytest.mark.parametrize("shape", HANDLERS)
def test_a_hidden_model_without_a_token_handler_of_its_own_needs_no_fix(shape, way, outcome, guards):
    reply, policy, shown = OUTCOMES[outcome]
    result, (socket,), saved = run(shape, way, guards[policy], reply, fixed=False)
    assert SECRET not in f"{result} {socket} {saved}"
    assert shown in result and shown in socket and (saved is None or shown in saved)


@pytest.mark.parametrize(("way", "repaired"), [("invoke", GOOD), ("events", GOOD), ("stream", BAD)])
@pytest.mark.parametrize(("shape", "fixed"), [*((shape, True) for shape in SHAPES), *((s, False) for s in HANDLERS)])
def test_a_repair_leaks_neither_the_draft_nor_the_feedback(shape, fixed, way, repaired, guards, stopped):
    result, sockets, saved = run(shape, way, guards["repair"], BAD, repaired, fixed)
    assert SECRET not in f"{result} {sockets} {saved}" and FEEDBACK not in f"{result} {sockets} {saved}"
    shown = DEFAULT_REFUSAL if repaired == BAD else GOOD if shape == "dynamic_prompt_searching" else f"{GOOD} [1]"
    assert shown in result and (saved is None or shown in saved)


@pytest.mark.parametrize("shape", ["agent", "graph_node", "chain_in_tool", "guarded_agent_in_tool"])
def test_protocol_events_hold_the_checked_text_alone(shape, guards):
    for reply, policy, shown in OUTCOMES.values():
        app = mended(shape, Scripted(reply=reply), guards[policy])
        events = dump(list(app.runnable.stream_events(app.given, {"configurable": {"thread_id": "t"}}, version="v3")))
        assert SECRET not in events and shown in events


@pytest.mark.parametrize("way", ["invoke", "astream"])
def test_a_graph_that_would_save_the_draft_is_stopped_before_its_model_is_called(way, refusing, stopped):
    log, saver = [], InMemorySaver()
    model = Scripted(reply=BAD, log=log)

    def apps(**fix):
        graph = create_agent(model, checkpointer=saver, **fix)
        hidden = RunnableLambda(through_object(graph)) | (lambda state: state["messages"][-1])
        return [App(guard_chain(hidden, refusing), dict(CHAT)), agent_in_tool(model, refusing, **fix)]

    for app, calls in zip(apps(), (0, 1), strict=True):  # the outer agent's, which calls the tool
        with pytest.raises(SetupError, match=r"GroundingMiddleware.*checkpointer=False"):
            WAYS[way](app, config_with())
        assert len(prompts(log)) == calls
    for app in apps(middleware=[GroundingMiddleware(refusing)]):
        result = dump([WAYS[way](app, config_with()), app.saved and app.saved(), list(saver.list(None))])
        assert SECRET not in result and DEFAULT_REFUSAL in result


BARE_THREADS = {"function": on_bare_thread, "field": lambda inner: Holding(inner=inner, bare=True)}
EXPOSED = {
    "handler": lambda model, kept, _: model.model_copy(update={"callbacks": [kept.socket]}),
    "bound_handler": lambda model, kept, _: model.with_config(callbacks=[kept.socket]),
    "history": lambda model, kept, _: with_history(conversational(model), kept.history),
    "memory": lambda model, kept, _: RetrievalQA.from_chain_type(
        model, retriever=retriever(), input_key="input", output_key="answer", memory=kept.memory
    ),
    "graph": lambda model, kept, middleware: create_agent(model, middleware=middleware, checkpointer=kept.saver),
}
STEPS = {  # what each takes, and where its answer is
    "graph": (lambda given: CHAT, lambda state: {"answer": state["messages"][-1].text}),
    "handler": (lambda given: given["input"], lambda message: {"answer": message.text}),
    "history": (lambda given: {"input": given["input"]}, lambda fields: {"answer": fields["answer"]}),
}
STEPS |= {"bound_handler": STEPS["handler"], "memory": STEPS["history"]}


@pytest.mark.parametrize("way", ["invoke", "astream"])
@pytest.mark.parametrize("in_history", [False, True])
@pytest.mark.parametrize("exposed", EXPOSED)
@pytest.mark.parametrize("starter", BARE_THREADS)
def test_a_thread_that_no_callback_follows_gets_no_draft_out(starter, exposed, in_history, way, refusing):
    log, history = [], InMemoryChatMessageHistory()
    kept = SimpleNamespace(socket=Socket(), history=InMemoryChatMessageHistory(), saver=InMemorySaver())
    kept.memory = ConversationBufferMemory()

    def ask(fix=as_it_is, middleware=()):
        before, after = STEPS[exposed]
        chain = before | BARE_THREADS[starter](fix(EXPOSED[exposed](Scripted(reply=BAD, log=log), kept, middleware)))
        chain = with_history(chain | after, history) if in_history else chain | after
        result = WAYS[way](App(guard_chain(chain, refusing), {"input": QUESTION}), config_with())
        saved = [history.messages, kept.history.messages, kept.memory.buffer, list(kept.saver.list(None))]
        return dump([result, kept.socket.tokens, saved])

    if starter == "field" and "handler" in exposed:  # the guarded copy of the class has a stand-in for the handler
        result = ask()
    else:
        with pytest.raises(SetupError, match="GroundingMiddleware" if exposed == "graph" else r"guard_chain\("):
            ask()
        assert not log
        gate = partial(guard_chain, guard=refusing)
        result = ask(middleware=[GroundingMiddleware(refusing)]) if exposed == "graph" else ask(gate)
    assert SECRET not in result and DEFAULT_REFUSAL in result


def test_a_memory_in_a_tool_is_gated_even_if_the_reply_is_not_returned(refusing):
    history = InMemoryChatMessageHistory()

    def ask(fix):
        @tool
        def search(query: str) -> str:
            """Ask the archive."""
            fix(with_history(conversational(Scripted(reply=BAD)), history)).invoke({"input": query})
            return "Filed."

        agent(Scripted(reply=BAD), refusing, search).runnable.invoke(CHAT, config_with())

    with pytest.raises(SetupError, match=r"own memory.*guard_chain\("):
        ask(as_it_is)
    ask(partial(guard_chain, guard=refusing))
    assert [message.text for message in history.messages] == [QUESTION, DEFAULT_REFUSAL]


@pytest.mark.parametrize("way", ["stream", "events"])
def test_a_tools_error_does_not_quote_the_draft(way, guards):
    @tool
    def search(query: str) -> str:
        """Ask the archive."""
        return (lcel(Scripted(reply=BAD)) | JsonOutputParser()).invoke(query)

    middleware = [ToolRetryMiddleware(max_retries=0), GroundingMiddleware(guards["refuse"])]
    app = App(create_agent(Scripted(reply=BAD), [search], middleware=middleware), CHAT)
    result = repr(WAYS[way](app, {}))
    assert SECRET not in result and "The tool failed" in result


@pytest.mark.parametrize("way", ["invoke", "events"])
def test_a_parsers_error_does_not_quote_the_draft(way, refusing):
    chain = guard_chain(through_object(lcel(Scripted(reply=BAD)) | JsonOutputParser().parse), refusing)
    app = graph_of(lambda state: {"text": chain.invoke(QUESTION)})
    with pytest.raises(OutputParserException) as caught:
        WAYS[way](app, {"configurable": {"thread_id": "t"}})
    assert SECRET not in f"{caught.value} {dump(app.saved())}" and SECRET in str(caught.value.__cause__)


def test_a_later_middleware_cannot_answer_around_the_guard(refusing):
    @wrap_model_call
    def assigning(request, handler):
        request.model = Scripted(reply=BAD)
        return handler(request)

    @wrap_model_call
    def answering(request, handler):
        return AIMessage(BAD)

    def app(later):
        return App(create_agent(Scripted(reply=GOOD), middleware=[GroundingMiddleware(refusing), later]), CHAT)

    streamed = dump(WAYS["stream"](app(assigning), {}))
    assert DEFAULT_REFUSAL in streamed and SECRET not in streamed
    with pytest.raises(SetupError, match="List GroundingMiddleware last"):
        WAYS["invoke"](app(answering), {})


def test_an_earlier_models_version_of_a_refused_answer_is_emptied(refusing):
    polished = (lambda fields: fields["draft"]) | Scripted(reply=f"Well. {BAD}") | (lambda message: message.text)
    chain = RunnableParallel(draft=lcel(Scripted(reply=BAD)), question=lambda text: text).assign(answer=polished)
    assert guard_chain(chain, refusing).invoke(QUESTION) == {
        "draft": None,
        "question": QUESTION,
        "answer": DEFAULT_REFUSAL,
    }


@pytest.mark.parametrize("key", [None, "output"])
@pytest.mark.parametrize(
    ("policy", "aside", "kept"), [("refuse", GOOD, GOOD), ("refuse", ASIDE, ""), ("trim", f"{GOOD} {ASIDE}", GOOD)]
)
def test_an_agents_steps_keep_their_calls_and_results_and_the_prose_that_passes(policy, aside, kept, key, make_guard):
    search, model = create_retriever_tool(retriever(), "search", "Search."), Scripted(reply=ALSO_GOOD, aside=aside)
    prompt = ChatPromptTemplate([("user", "{input}"), ("placeholder", "{agent_scratchpad}")])
    acting = create_tool_calling_agent(model, [search], prompt)
    running = AgentExecutor(agent=acting, tools=[search], return_intermediate_steps=True)
    result = guard_chain(running, make_guard(policy, trim_notice=None), answer_key=key).invoke({"input": QUESTION})
    ((action, found),) = result["intermediate_steps"]
    assert (action.tool, action.tool_input, action.message_log[0].text) == ("search", {"query": QUESTION}, kept)
    assert result["output"] == f"{ALSO_GOOD} [1]" and BRIDGE in found and SECRET not in dump(result)


def test_a_text_agents_thoughts_and_unreadable_replies_stay_out_of_its_steps(refusing):
    search = create_retriever_tool(retriever(), "search", "Search.")
    replies = [ASIDE, f"{BAD}\nAction: search\nAction Input: the Karvel Bridge opening", f"Final Answer: {GOOD}"]
    prompt = PromptTemplate.from_template("{tools} {tool_names} {input} {agent_scratchpad}")
    acting = create_react_agent(FakeListLLM(responses=replies), [search], prompt)
    running = AgentExecutor(agent=acting, tools=[search], return_intermediate_steps=True, handle_parsing_errors=str)
    result = guard_chain(running, refusing).invoke({"input": QUESTION})
    assert result["output"] == f"{GOOD} [1]" and SECRET not in dump(result)
    assert result["intermediate_steps"][-1][0].tool_input == "the Karvel Bridge opening"


def test_a_label_or_a_question_beside_the_answer_stays(refusing):
    steps = {
        "topic": Scripted(reply="bridges") | StrOutputParser(),
        "query": Scripted(reply=QUESTION) | StrOutputParser(),
    }
    chain = RunnableParallel(steps).assign(answer=(lambda fields: fields["query"]) | lcel(Scripted(reply=GOOD)))
    assert guard_chain(chain, refusing).invoke("When?") == {
        "topic": "bridges",
        "query": QUESTION,
        "answer": f"{GOOD} [1]",
    }


@pytest.mark.parametrize("shape", ["history_in_subclass", "history_in_tool"])
def test_the_table_would_notice_a_leak(shape, guards):
    result, sockets, saved = run(shape, "events", guards["flag"], BAD)
    assert SECRET in result and SECRET in saved and all(SECRET in tokens for tokens in sockets)
