"""Workflows in the shapes that LlamaIndex's tutorials teach."""

import inspect
from typing import Annotated

from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.query_engine.citation_query_engine import CITATION_QA_TEMPLATE, CITATION_REFINE_TEMPLATE
from llama_index.core.response_synthesizers import CompactAndRefine
from llama_index.core.schema import NodeWithScore
from llama_index.core.workflow import Context, Event, StartEvent, StopEvent, Workflow, step
from workflows.resource import Resource

from rag_attrib.llamaindex import guard_chat_engine
from tests.llamaindex.parts import index, plain_tool, read


class Found(Event):
    nodes: list[NodeWithScore]


class Ranked(Event):
    nodes: list[NodeWithScore]


class Progress(Event):
    text: str


class Token(Event):
    delta: str


class Said(Event):
    message: ChatMessage


class Packet(Event):
    data: dict


class Answered(StopEvent):
    answer: str
    copy_of_it: str


class Retrieving(Workflow):
    def __init__(self, llm, **options):
        super().__init__(timeout=None)
        self.llm, self.options = llm, options

    @step
    async def ingest(self, ev: StartEvent) -> StopEvent | None:
        return None if ev.get("query") else StopEvent(result=index())

    @step
    async def retrieve(self, ctx: Context, ev: StartEvent) -> Found | None:
        if not ev.get("query"):
            return None
        await ctx.store.set("query", ev.query)
        nodes = await index().as_retriever().aretrieve(ev.query)
        ctx.write_event_to_stream(Progress(text=f"Retrieved {len(nodes)} nodes."))
        return Found(nodes=nodes)

    async def prompt(self, ctx, nodes):
        return [ChatMessage("\n".join([*(node.text for node in nodes), await ctx.store.get("query")]))]


class Rag(Retrieving):
    @step
    def rerank(self, ev: Found) -> Ranked:
        return Ranked(nodes=[node for node in ev.nodes if "Bridge" in node.text])

    @step
    async def synthesize(self, ctx: Context, ev: Ranked) -> StopEvent:
        writer = CompactAndRefine(llm=self.llm, **self.options)
        return StopEvent(result=await writer.asynthesize(await ctx.store.get("query"), nodes=ev.nodes))


class Citing(Retrieving):
    @step
    async def synthesize(self, ctx: Context, ev: Found) -> StopEvent:
        halves = [(node, text) for node in ev.nodes for text in node.text.split(" The engineer")[::-1]]
        nodes = [
            NodeWithScore(node=node.node.model_copy(update={"text": f"Source {number}:\n{text}\n"}))
            for number, (node, text) in enumerate(halves, 1)
        ]
        writer = CompactAndRefine(
            self.llm, text_qa_template=CITATION_QA_TEMPLATE, refine_template=CITATION_REFINE_TEMPLATE
        )
        return StopEvent(result=await writer.asynthesize(await ctx.store.get("query"), nodes=nodes))


class Streaming(Retrieving):
    """`event` makes the event of each token, and `result` makes the stop event from the last response."""

    @step
    async def write(self, ctx: Context, ev: Found) -> StopEvent:
        async for response in await self.llm.astream_chat(await self.prompt(ctx, ev.nodes)):
            ctx.write_event_to_stream(self.options.get("event", lambda r: Token(delta=r.delta))(response))
        ctx.write_event_to_stream(Progress(text="That is all."))
        await ctx.store.set("last", {"answer": response.message.content})
        return StopEvent(result=self.options["result"](response) if "result" in self.options else "Workflow complete.")


class OwnStop(Workflow):
    @step
    async def write(self, ev: StartEvent) -> Answered:
        text = (await index().as_query_engine(llm=self.llm).aquery(ev.query)).response
        return Answered(answer=text, copy_of_it=f"It says: {text}")


class Handing(Retrieving):
    @step
    async def write(self, ctx: Context, ev: Found) -> StopEvent:
        return StopEvent(result=await self.llm.astream_chat(await self.prompt(ctx, ev.nodes)))


class Calling(Workflow):
    @step
    async def chat(self, ctx: Context, ev: StartEvent) -> StopEvent:
        memory, tool = await ctx.store.get("memory", default=ChatMemoryBuffer.from_defaults()), plain_tool()
        await ctx.store.set("memory", memory)
        memory.put(ChatMessage(ev.query))
        while True:
            async for response in await self.llm.astream_chat_with_tools([tool], chat_history=memory.get()):
                ctx.write_event_to_stream(Token(delta=response.delta))
            memory.put(response.message)
            if not (calls := self.llm.get_tool_calls_from_response(response)):
                return StopEvent(result={"response": response})
            output, extras = tool(**calls[0].tool_kwargs), {"tool_call_id": calls[0].tool_id}
            memory.put(ChatMessage(output.content, role="tool", additional_kwargs=extras))


def chatting(llm, memory, place, write, guard=None):
    """A chat that keeps its memory in `place`, and its inputs other than the query."""
    shared = Resource(lambda: memory)

    class Chatting(Workflow):
        @step
        async def chat(self, ctx: Context, ev: StartEvent, own: Annotated[object, shared]) -> StopEvent:
            if place == "streaming_engine":
                response = await self.engine.astream_chat(ev.query)
                return StopEvent(result=response.async_response_gen())
            if place.startswith("new_"):
                await ctx.store.set("engine", engine)
            if "engine" in place:
                return StopEvent(result=str(await (self.engine or engine).achat(ev.query)))
            if "store" in place:
                own = await ctx.store.get("memory", default=memory)
            own = {"input": ev.get("memory"), "self": self.memory, "made_in_step": memory}.get(place) or own
            assert isinstance(own, type(memory))
            own.put(ChatMessage(ev.query))
            await index().as_retriever().aretrieve(ev.query)
            if inspect.isawaitable(writing := write(own, (await llm.achat(own.get())).message)):
                await writing
            if place.endswith(("store", "step")):
                await ctx.store.set("memory", own)
            if place == "edited_store":
                async with ctx.store.edit_state() as state:  # which copies the memory
                    state["turns"] = 1
                own = await ctx.store.get("memory")
            return StopEvent(result=own.get()[-1].content)

    workflow, engine = Chatting(timeout=None), index().as_chat_engine("context", llm, memory=memory)
    engine = guard_chat_engine(engine, guard) if "guarded" in place else engine
    workflow.engine = None if place.startswith("new_") else engine
    workflow.memory = memory if place in ("self", "engine", "guarded_engine") else None
    return workflow, {"memory": memory} if place == "input" else {}


def with_llm(kind):
    def make(llm):
        workflow = kind(timeout=None)
        workflow.llm = llm
        return workflow

    return make


WORKFLOWS = {
    "rag": Rag,
    "rag_streamed": lambda llm: Rag(llm, streaming=True),
    "citation": Citing,
    "tokens": lambda llm: Streaming(llm, result=lambda response: response.message.content),
    "tokens_and_response": lambda llm: Streaming(llm, result=lambda response: {"response": response, "tries": 1}),
    "tokens_as_progress": lambda llm: Streaming(llm, event=lambda response: Progress(text=response.delta)),
    "own_stop": with_llm(OwnStop),
    "generator": Handing,
    "tool_loop": with_llm(Calling),
}


async def run_workflow(workflow, **inputs):
    """Its own events, its stop event, the pieces of a result that streams, and its state."""
    handler = workflow.run(**inputs)
    *events, _ = await read(handler.stream_events())
    stop = await handler.stop_event_result()
    tokens = stop.result.async_response_gen() if hasattr(stop.result, "async_response_gen") else stop.result
    pieces = await read(tokens) if hasattr(tokens, "__aiter__") else []
    return events, stop, pieces, dict((await handler.ctx.store.get_state()).items())
