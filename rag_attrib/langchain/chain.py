"""`guard_chain`: a runnable that holds a chain's answer until it is checked."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Self

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import AddableDict, Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.base import coerce_to_runnable
from langchain_core.runnables.config import (
    get_async_callback_manager_for_config,
    get_callback_manager_for_config,
)
from langchain_core.runnables.utils import ConfigurableFieldSpec

from ..errors import SetupError
from ..guard.guard import Guard
from ..runtime import off_loop
from . import _private
from .call import Call
from .hooks import install
from .messages import for_the_model
from .options import Options, SourcesOption, options_of
from .shield import CheckedAnswer, asend, context_with, replay_config, send
from .tether import tethered
from .watch import Watch

_END = object()
_HIDDEN_ERROR = "A step failed on the model's reply. Its error quotes that unchecked text, and is this one's __cause__."


def guard_chain(
    chain: Any,
    guard: Guard | None = None,
    *,
    sources: SourcesOption = None,
    answer_key: str | None = None,
    question: Callable[[Any], str] | None = None,
    annotations: bool = True,
    metadata: Mapping[str, Any] | None = None,
    repair_with: Runnable[Any, Any] | None = None,
) -> GuardedChain:
    """A chain with the same input and output types, whose answer is cited or refused.

    Args:
        sources: Where no retriever runs: a list, a function of the chain's input, or a key of its input or output.
        answer_key: The field that holds the answer, in a dict or a structured output.
        question: A function of the chain's input, where the question is not under a usual key.
        annotations: Whether a message's `content_blocks` have `Citation` annotations.
        metadata: Goes into every verdict, with the `metadata` of the call's config.
        repair_with: The model to ask under "repair", where no LangChain model wrote the draft.
    """
    if not isinstance(chain, Runnable) and not callable(chain):
        raise SetupError(f"guard_chain needs a LangChain runnable, not {type(chain).__name__}.")
    options = options_of(guard, sources, annotations, metadata, repair_with)
    options, chain = replace(options, answer_key=answer_key, question=question), coerce_to_runnable(chain)
    return GuardedChain(tethered(chain) if options.guard.gates else chain, options)


class GuardedChain(Runnable[Any, Any]):
    def __init__(self, chain: Runnable[Any, Any], options: Options, with_verdict: bool = False) -> None:
        install(options.guard)
        self.chain, self.options, self.gives_verdict = chain, options, with_verdict

    def with_verdict(self) -> Self:
        """The same chain, giving `{"output": ..., "verdict": Verdict}`. The verdict holds no refused text."""
        return type(self)(self.chain, self.options, with_verdict=True)

    @property
    def InputType(self) -> Any:
        return self.chain.InputType

    @property
    def OutputType(self) -> Any:
        return dict if self.gives_verdict else self.chain.OutputType

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self.chain.config_specs

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.chain.get_input_schema(config)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def run(given: Any, run_manager: Any, config: RunnableConfig) -> Any:
            call = Call(self.options, self.chain, given, config, streams=replay_config(config) is not None)
            for _ in self._run(call, config, kwargs):
                pass
            return self._wrapped(call, call.output, last=True)

        if self.options.guard.gates:
            return _private.find(_private.INVOKE)(self, run, input, config)
        watch = Watch(self.options, input, ensure_config(config), streams=False, on_loop=False)
        watch.judge(output := context_with(watch.config).run(self.chain.invoke, input, watch.config, **kwargs))
        return self._wrapped(watch, watch.flagged(output), last=True)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def run(given: Any, run_manager: Any, config: RunnableConfig) -> Any:
            streams = replay_config(config) is not None
            call = await off_loop(lambda _: Call(self.options, self.chain, given, config, streams))
            async for _ in self._arun(call, config, kwargs):
                pass
            return self._wrapped(call, call.output, last=True)

        if self.options.guard.gates:
            return await _private.find(_private.AINVOKE)(self, run, input, config)
        watch = Watch(self.options, input, ensure_config(config), streams=False, on_loop=True)
        running = self.chain.ainvoke(input, watch.config, **kwargs)
        await watch.ajudge(output := await asyncio.create_task(running, context=context_with(watch.config)))
        return self._wrapped(watch, watch.flagged(output), last=True)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        def run(inputs: Iterator[Any], run_manager: Any, config: RunnableConfig) -> Iterator[Any]:
            call = Call(self.options, self.chain, [*inputs].pop(), config, streams=True)
            for chunk in self._run(call, config, kwargs):
                yield self._wrapped(call, call.output_chunk(chunk), chunk.chunk_position == "last")

        if self.options.guard.gates:
            yield from _private.find(_private.STREAM)(self, iter([input]), run, config)
            return
        watch = Watch(self.options, input, ensure_config(config), streams=True, on_loop=False)
        try:
            for chunk in self.chain.stream(input, watch.config, **kwargs):
                yield from (self._wrapped(watch, sent, last=False) for sent in watch.passing(chunk))
        except GeneratorExit:
            if watch.written:
                watch.judge(watch.scene.output)
            raise
        watch.judge(watch.scene.output)
        yield from self._ending(watch)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        async def only() -> AsyncIterator[Any]:
            yield input

        async def run(inputs: AsyncIterator[Any], run_manager: Any, config: RunnableConfig) -> AsyncIterator[Any]:
            given = [item async for item in inputs].pop()
            call = await off_loop(lambda _: Call(self.options, self.chain, given, config, streams=True))
            async for chunk in self._arun(call, config, kwargs):
                yield self._wrapped(call, call.output_chunk(chunk), chunk.chunk_position == "last")

        gate, gated = _private.find(_private.ASTREAM), self.options.guard.gates
        chunks: Any = gate(self, only(), run, config) if gated else self._awatch(input, config, kwargs)
        async with aclosing(chunks):
            async for output in chunks:
                yield output

    async def _awatch(self, input: Any, config: RunnableConfig | None, kwargs: dict[str, Any]) -> AsyncIterator[Any]:
        watch = Watch(self.options, input, ensure_config(config), streams=True, on_loop=True)
        try:
            async for chunk in self.chain.astream(input, watch.config, **kwargs):
                for sent in watch.passing(chunk):
                    yield self._wrapped(watch, sent, last=False)
        except GeneratorExit:
            if watch.written:
                await watch.ajudge(watch.scene.output)
            raise
        await watch.ajudge(watch.scene.output)
        for sent in self._ending(watch):
            yield sent

    def _ending(self, watch: Watch) -> list[Any]:
        chunks = [self._wrapped(watch, chunk, last=True) for chunk in watch.ending()]
        return [AddableDict(verdict=watch.verdict)] if self.gives_verdict and not chunks else chunks

    def _wrapped(self, call: Call | Watch, output: Any, last: bool) -> Any:
        if not self.gives_verdict:
            return output
        return AddableDict(output=output, **({"verdict": call.verdict} if last else {}))

    def _run(self, call: Call, config: RunnableConfig, kwargs: dict[str, Any]) -> Iterator[AIMessageChunk]:
        listeners = replay_config(config)

        def checked() -> Iterator[AIMessageChunk]:
            try:
                for chunk in self._drafted(call, kwargs):
                    text = call.add(chunk)
                    if call.shield.streams and (text := call.stream.feed(text)):
                        send(call.shield.tokens(text))
                        yield call.event_chunk(text, last=False)
                if listeners and (query := _query(call)) is not None:
                    run = get_callback_manager_for_config(listeners).on_retriever_start(None, query, name="retriever")
                    run.on_retriever_end(call.shield.documents())
                text = call.finish()
                send(call.shield.tokens(text))
            finally:
                send(call.shield.ends())
            call.shield.save(call.shown)
            yield call.event_chunk(text, last=True)

        return CheckedAnswer(chunks=checked()).stream(call.scene.question(), listeners) if listeners else checked()

    def _arun(self, call: Call, config: RunnableConfig, kwargs: dict[str, Any]) -> AsyncIterator[AIMessageChunk]:
        listeners = replay_config(config)

        async def checked() -> AsyncIterator[AIMessageChunk]:
            try:
                async with aclosing(self._adrafted(call, kwargs)) as chunks:
                    async for chunk in chunks:
                        text = call.add(chunk)
                        if call.shield.streams and (text := await call.stream.afeed(text)):
                            await asend(call.shield.tokens(text))
                            yield call.event_chunk(text, last=False)
                if listeners and (query := _query(call)) is not None:
                    manager = get_async_callback_manager_for_config(listeners)
                    run = await manager.on_retriever_start(None, query, name="retriever")
                    await run.on_retriever_end(call.shield.documents())
                text = await off_loop(call.finish)
                await asend(call.shield.tokens(text))
            finally:
                await asend(call.shield.ends())
            await call.shield.asave(call.shown)
            yield call.event_chunk(text, last=True)

        return CheckedAnswer(chunks=checked()).astream(call.scene.question(), listeners) if listeners else checked()

    def _drafted(self, call: Call, kwargs: dict[str, Any]) -> Iterator[Any]:
        """The chain's chunks, or its whole output as one."""
        given, (config, context) = for_the_model(call.scene.given), call.shield.entered(call.scene.config)
        with call.shield.hiding(OutputParserException(_HIDDEN_ERROR)):
            if not call.shield.streams:
                yield context.run(self.chain.invoke, given, config, **kwargs)
                return
            chunks = context.run(self.chain.stream, given, config, **kwargs)
            while (chunk := context.run(next, chunks, _END)) is not _END:
                yield chunk

    async def _adrafted(self, call: Call, kwargs: dict[str, Any]) -> AsyncGenerator[Any, None]:
        given, (config, context) = for_the_model(call.scene.given), call.shield.entered(call.scene.config)
        with call.shield.hiding(OutputParserException(_HIDDEN_ERROR)):
            if not call.shield.streams:
                yield await asyncio.create_task(self.chain.ainvoke(given, config, **kwargs), context=context)
                return
            chunks: Any = self.chain.astream(given, config, **kwargs)
            async with aclosing(chunks):
                while (chunk := await asyncio.create_task(_next(chunks), context=context)) is not _END:
                    yield chunk


async def _next(chunks: AsyncIterator[Any]) -> Any:
    return await anext(chunks, _END)


def _query(call: Call) -> str | None:
    """That of the one retrieval to tell event streams of, since UIs list the sources from it."""
    return next((retrieval.query for retrieval in call.shield.retrievals.values()), None)
