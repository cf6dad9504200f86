"""`guard_chain`: a runnable that holds a chain's answer until it is checked."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from contextvars import copy_context
from typing import Any, Self

from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import AddableDict, Runnable, RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable
from langchain_core.runnables.config import (
    get_async_callback_manager_for_config,
    get_callback_manager_for_config,
    var_child_runnable_config,
)
from langchain_core.runnables.utils import ConfigurableFieldSpec

from ..core.sources import Sources
from ..errors import SetupError
from ..guard.guard import Guard, ensure_guard
from ..runtime import off_loop
from . import _private
from .call import Call, Options, SourcesOption
from .hooks import install
from .messages import without_markers
from .shield import CheckedAnswer, asend, innermost, replay_config, send
from .tether import tethered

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
    return GuardedChain(tethered(coerce_to_runnable(chain)), options)


def fixed(sources: SourcesOption) -> SourcesOption:
    return sources if sources is None or callable(sources) or isinstance(sources, str) else list(Sources.of(sources))


class GuardedChain(Runnable[Any, Any]):
    def __init__(self, chain: Runnable[Any, Any], options: Options, with_verdict: bool = False) -> None:
        install()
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
            call = Call(self.options, given, config, streams=replay_config(config) is not None)
            for _ in self._run(call, config, kwargs):
                pass
            return self._wrapped(call, call.output, last=True)

        return _private.find(_private.INVOKE)(self, run, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def run(given: Any, run_manager: Any, config: RunnableConfig) -> Any:
            call = await off_loop(
                lambda _: Call(self.options, given, config, streams=replay_config(config) is not None)
            )
            async for _ in self._arun(call, config, kwargs):
                pass
            return self._wrapped(call, call.output, last=True)

        return await _private.find(_private.AINVOKE)(self, run, input, config)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        def run(inputs: Iterator[Any], run_manager: Any, config: RunnableConfig) -> Iterator[Any]:
            call = Call(self.options, [*inputs].pop(), config, streams=True)
            for chunk in self._run(call, config, kwargs):
                yield self._wrapped(call, call.output_chunk(chunk), chunk.chunk_position == "last")

        return _private.find(_private.STREAM)(self, iter([input]), run, config)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        async def only() -> AsyncIterator[Any]:
            yield input

        async def run(inputs: AsyncIterator[Any], run_manager: Any, config: RunnableConfig) -> AsyncIterator[Any]:
            given = [item async for item in inputs].pop()
            call = await off_loop(lambda _: Call(self.options, given, config, streams=True))
            async for chunk in self._arun(call, config, kwargs):
                yield self._wrapped(call, call.output_chunk(chunk), chunk.chunk_position == "last")

        async for output in _private.find(_private.ASTREAM)(self, only(), run, config):
            yield output

    def _wrapped(self, call: Call, output: Any, last: bool) -> Any:
        if not self._with_verdict:
            return output
        return AddableDict(output=output, **({"verdict": call.verdict} if last else {}))

    def _inner(self, call: Call, config: RunnableConfig) -> tuple[Any, RunnableConfig, Any, bool]:
        """The chain's input, config and context, and whether to stream it."""
        inner = call.shield.inner(config, listening=False)
        # Bindings merge the context's callbacks back in, so the context must hold the shielded ones too.
        context = copy_context()
        context.run(var_child_runnable_config.set, inner)
        context.run(innermost.set, call.shield)
        by_sentence = call.shield.streams and self.options.guard.on_ungrounded == "trim"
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
                            send(call.shield.tokens(text))
                            yield call.event_chunk(text, last=False)
                else:
                    call.add(context.run(self.chain.invoke, given, inner, **kwargs))
                for query, documents in _retrievals(call) if listeners else ():
                    get_callback_manager_for_config(listeners or {}).on_retriever_start(
                        None, query, name="retriever"
                    ).on_retriever_end(documents)
                text = call.finish()
                send(call.shield.tokens(text))
            finally:
                send(call.shield.ends())
            call.shield.save(call.shown)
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
                        while (chunk := await asyncio.create_task(_next(chunks), context=context)) is not _END:
                            if text := await call.stream.afeed(call.add(chunk)):
                                await asend(call.shield.tokens(text))
                                yield call.event_chunk(text, last=False)
                else:
                    call.add(await asyncio.create_task(self.chain.ainvoke(given, inner, **kwargs), context=context))
                for query, documents in _retrievals(call) if listeners else ():
                    manager = get_async_callback_manager_for_config(listeners or {})
                    await (await manager.on_retriever_start(None, query, name="retriever")).on_retriever_end(documents)
                text = await off_loop(call.finish)
                await asend(call.shield.tokens(text))
            finally:
                await asend(call.shield.ends())
            await call.shield.asave(call.shown)
            yield call.event_chunk(text, last=True)

        async for chunk in (
            CheckedAnswer(chunks=checked()).astream(call.question(), listeners) if listeners else checked()
        ):
            yield chunk


async def _next(chunks: AsyncIterator[Any]) -> Any:
    return await anext(chunks, _END)


def _retrievals(call: Call) -> list[tuple[str, Any]]:
    """The retrieval to tell event streams of, since UIs list the sources from it."""
    runs = list(call.shield.retrievals.values())
    return [(runs[0].query, call.shield.documents())] if runs else []
