"""`guard_chain`: a runnable that holds a chain's answer until it is checked."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from contextvars import copy_context
from typing import Any, Self

from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import AddableDict, Runnable, RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable
from langchain_core.runnables.config import (
    get_async_callback_manager_for_config,
    get_callback_manager_for_config,
    var_child_runnable_config,
)
from langchain_core.runnables.utils import ConfigurableFieldSpec, coro_with_context

from ..core.sources import Sources
from ..errors import SetupError
from ..guard.guard import Guard, ensure_guard
from ..runtime import off_loop
from .call import Call, Options, SourcesOption
from .messages import without_markers
from .rewire import rewired
from .shield import CheckedAnswer, Event, replay_config, shielded, withheld

_END = object()


def guard_chain(
    chain: Any,
    guard: Guard | None = None,
    *,
    sources: SourcesOption = None,
    answer_key: str | None = None,
    question: Callable[[Any], str] | None = None,
    annotations: bool = True,
) -> GuardedChain:
    """A chain with the same input and output types, whose answer is cited or refused.

    Args:
        sources: Where no retriever runs: a list, a function of the chain's input, or a key of its input or output.
        answer_key: The field that holds the answer, in a dict or a structured output.
        question: A function of the chain's input, where the question is not under a usual key.
        annotations: Whether messages carry `Citation` annotations, which makes their content a list.
    """
    if not isinstance(chain, Runnable) and not callable(chain):
        raise SetupError(f"guard_chain needs a LangChain runnable, not {type(chain).__name__}.")
    options = Options(ensure_guard(guard), fixed(sources), answer_key, annotations, question)
    return GuardedChain(rewired(coerce_to_runnable(chain)), options)


def fixed(sources: SourcesOption) -> SourcesOption:
    return sources if sources is None or callable(sources) or isinstance(sources, str) else list(Sources.of(sources))


class GuardedChain(Runnable[Any, Any]):
    def __init__(self, chain: Runnable[Any, Any], options: Options, with_verdict: bool = False) -> None:
        self.chain, self.options, self._with_verdict = chain, options, with_verdict

    def with_verdict(self) -> Self:
        """The same chain, giving `{"output": ..., "verdict": Verdict}`. The verdict holds no refused text."""
        return type(self)(self.chain, self.options, with_verdict=True)

    @property
    def InputType(self) -> Any:
        return self.chain.InputType

    @property
    def OutputType(self) -> Any:
        return dict if self._with_verdict else self.chain.OutputType

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self.chain.config_specs

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.chain.get_input_schema(config)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def run(given: Any, run_manager: Any, config: RunnableConfig) -> Any:
            call = Call(self.options, given, streams=replay_config(config) is not None)
            for _ in self._run(call, config, kwargs):
                pass
            return self._wrapped(call, call.output, last=True)

        return self._call_with_config(run, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def run(given: Any, run_manager: Any, config: RunnableConfig) -> Any:
            call = await off_loop(lambda _: Call(self.options, given, streams=replay_config(config) is not None))
            async for _ in self._arun(call, config, kwargs):
                pass
            return self._wrapped(call, call.output, last=True)

        return await self._acall_with_config(run, input, config)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        def run(inputs: Iterator[Any], run_manager: Any, config: RunnableConfig) -> Iterator[Any]:
            call = Call(self.options, [*inputs].pop(), streams=True)
            for chunk in self._run(call, config, kwargs):
                yield self._wrapped(call, call.output_chunk(chunk), chunk.chunk_position == "last")

        return self._transform_stream_with_config(iter([input]), run, config)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        async def only() -> AsyncIterator[Any]:
            yield input

        async def run(inputs: AsyncIterator[Any], run_manager: Any, config: RunnableConfig) -> AsyncIterator[Any]:
            async for given in inputs:
                call = await off_loop(lambda _, given=given: Call(self.options, given, streams=True))  # type: ignore[misc]
                async for chunk in self._arun(call, config, kwargs):
                    yield self._wrapped(call, call.output_chunk(chunk), chunk.chunk_position == "last")

        async for output in self._atransform_stream_with_config(only(), run, config):
            yield output

    def _wrapped(self, call: Call, output: Any, last: bool) -> Any:
        if not self._with_verdict:
            return output
        return AddableDict(output=output, **({"verdict": call.verdict} if last else {}))

    def _inner(self, call: Call, config: RunnableConfig) -> tuple[Any, RunnableConfig, Any, bool]:
        """The chain's input, config and context, and whether to stream it."""
        inner: RunnableConfig = {**config, "callbacks": shielded(config.get("callbacks"), call.collector)}
        # Bindings merge the context's callbacks back in, so the context must hold the shielded ones too.
        context = copy_context()
        context.run(var_child_runnable_config.set, inner)
        context.run(withheld.set, call.held)
        by_sentence = call.held.streams and self.options.guard.on_ungrounded == "trim"
        return without_markers(call.given), inner, context, by_sentence

    def _run(self, call: Call, config: RunnableConfig, kwargs: dict[str, Any]) -> Iterator[AIMessageChunk]:
        given, inner, context, by_sentence = self._inner(call, config)
        listeners = replay_config(config)

        def checked() -> Iterator[AIMessageChunk]:
            try:
                if by_sentence:
                    chunks = context.run(self.chain.stream, given, inner, **kwargs)
                    while (chunk := context.run(next, chunks, _END)) is not _END:
                        if text := call.stream.feed(call.add(chunk)):
                            _send(call.held.tokens(text))
                            yield call.event_chunk(text, last=False)
                else:
                    call.add(context.run(self.chain.invoke, given, inner, **kwargs))
                for query, documents in _retrievals(call) if listeners else ():
                    get_callback_manager_for_config(listeners or {}).on_retriever_start(
                        None, query, name="retriever"
                    ).on_retriever_end(documents)
                text = call.finish()
                _send(call.held.tokens(text))
            finally:
                _send(call.held.endings)
            for save in call.held.saves:
                save(call.shown)
            yield call.event_chunk(text, last=True)

        if not listeners:
            return checked()
        return CheckedAnswer(chunks=checked()).stream(call.question(), listeners)

    async def _arun(self, call: Call, config: RunnableConfig, kwargs: dict[str, Any]) -> AsyncIterator[AIMessageChunk]:
        given, inner, context, by_sentence = self._inner(call, config)
        listeners = replay_config(config)

        async def checked() -> AsyncIterator[AIMessageChunk]:
            try:
                if by_sentence:
                    chunks: Any = self.chain.astream(given, inner, **kwargs)
                    async with aclosing(chunks):
                        while (chunk := await coro_with_context(_next(chunks), context)) is not _END:
                            if text := await call.stream.afeed(call.add(chunk)):
                                await _asend(call.held.tokens(text))
                                yield call.event_chunk(text, last=False)
                else:
                    call.add(await coro_with_context(self.chain.ainvoke(given, inner, **kwargs), context))
                for query, documents in _retrievals(call) if listeners else ():
                    manager = get_async_callback_manager_for_config(listeners or {})
                    await (await manager.on_retriever_start(None, query, name="retriever")).on_retriever_end(documents)
                text = await off_loop(call.finish)
                await _asend(call.held.tokens(text))
            finally:
                await _asend(call.held.endings)
            await off_loop(lambda _: [save(call.shown) for save in call.held.saves])
            for save in call.held.async_saves:
                await save(call.shown)
            yield call.event_chunk(text, last=True)

        async for chunk in (
            CheckedAnswer(chunks=checked()).astream(call.question(), listeners) if listeners else checked()
        ):
            yield chunk


async def _next(chunks: AsyncIterator[Any]) -> Any:
    return await anext(chunks, _END)


def _retrievals(call: Call) -> list[tuple[str, Any]]:
    """The retrieval to tell event streams of, since UIs list the sources from it."""
    runs = list(call.collector.retrievals.values())
    return [(runs[0].query, call.collector.documents())] if runs else []


def _send(events: list[Event]) -> None:
    for handler, name, args, kwargs in events:
        handle_event([handler], name, "ignore_llm", *args, **kwargs)


async def _asend(events: list[Event]) -> None:
    for handler, name, args, kwargs in events:
        await ahandle_event([handler], name, "ignore_llm", *args, **kwargs)
