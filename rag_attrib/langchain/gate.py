"""The runnable behind every wrapper: it runs a model or a chain, and lets out what the guard shows of its answer."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any, ClassVar, Self

from langchain_core.runnables import AddableDict, RunnableConfig, RunnableLambda, RunnableSerializable, ensure_config
from langchain_core.runnables.utils import ConfigurableFieldSpec

from ..runtime import off_loop
from .call import Call
from .listeners import asend, send
from .watch import Watch

_END = object()


class Gate(RunnableSerializable[Any, Any]):
    is_gate: ClassVar[bool] = True

    chain: Any
    options: Any
    gives_verdict: bool = False

    def with_verdict(self) -> Self:
        """The same, giving `{"output": ..., "verdict": Verdict}`. The verdict holds no refused text."""
        return self.model_copy(update={"gives_verdict": True})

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
        run = self._traced(self._run, config, kwargs, streams=False)
        return run.invoke(input, config) if self.options.guard.gates else [*run(input, ensure_config(config))].pop()

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        run = self._traced(self._arun, config, kwargs, streams=False)
        if self.options.guard.gates:
            return await run.ainvoke(input, config)
        return [output async for output in run(input, ensure_config(config))].pop()

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        run = self._traced(self._run, config, kwargs, streams=True)
        yield from run.stream(input, config) if self.options.guard.gates else run(input, ensure_config(config))

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        run = self._traced(self._arun, config, kwargs, streams=True)
        chunks = run.astream(input, config) if self.options.guard.gates else run(input, ensure_config(config))
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk

    def _traced(self, run: Any, config: RunnableConfig | None, kwargs: dict[str, Any], streams: bool) -> Any:
        """A gate is a run of its own, whose output is the checked one. A policy that only watches adds no run."""
        root = getattr(ensure_config(config).get("callbacks"), "parent_run_id", None)
        run = partial(run, streams, root, kwargs)
        return RunnableLambda(run, name=self.get_name()) if self.options.guard.gates else run

    def _run(self, streams: bool, root: Any, kwargs: Any, given: Any, config: RunnableConfig) -> Iterator[Any]:
        known, gates = (self.options, given, config, streams), self.options.guard.gates
        call = Call(self.chain, *known, root) if gates else Watch(*known, on_loop=False)
        try:
            for chunk in self._drafted(call, kwargs):
                shown = call.release(call.stream.feed(call.add(chunk)))
                send(call.listeners)
                yield from self._wrapped(shown)
            shown = call.finish()
        except GeneratorExit:
            call.abandon()
            raise
        finally:
            call.end()
            send(call.listeners)
        yield from self._wrapped(shown, verdict=call.verdict)

    async def _arun(self, streams: bool, root: Any, kwargs: Any, given: Any, config: RunnableConfig) -> Any:
        known, gates = (self.options, given, config, streams), self.options.guard.gates
        call = await off_loop(lambda _: Call(self.chain, *known, root)) if gates else Watch(*known, on_loop=True)
        try:
            async with aclosing(self._adrafted(call, kwargs)) as chunks:
                async for chunk in chunks:
                    shown = call.release(await call.stream.afeed(call.add(chunk)))
                    await asend(call.listeners)
                    for output in self._wrapped(shown):
                        yield output
            shown = await off_loop(call.finish)
        except GeneratorExit:
            await off_loop(call.abandon)
            raise
        finally:
            call.end()
            await asend(call.listeners)
        for output in self._wrapped(shown, verdict=call.verdict):
            yield output

    def _drafted(self, call: Call | Watch, kwargs: dict[str, Any]) -> Iterator[Any]:
        """The chain's chunks, or its whole output as one."""
        with call.hiding():
            if not call.in_pieces:
                yield call.context.run(self.chain.invoke, call.given, call.config, **kwargs)
                return
            chunks = call.context.run(self.chain.stream, call.given, call.config, **kwargs)
            while (chunk := call.context.run(next, chunks, _END)) is not _END:
                yield chunk

    async def _adrafted(self, call: Call | Watch, kwargs: dict[str, Any]) -> AsyncGenerator[Any, None]:
        with call.hiding():
            if not call.in_pieces:
                running = self.chain.ainvoke(call.given, call.config, **kwargs)
                yield await asyncio.create_task(running, context=call.context)
                return
            async with aclosing(self.chain.astream(call.given, call.config, **kwargs)) as chunks:
                while (chunk := await asyncio.create_task(_next(chunks), context=call.context)) is not _END:
                    yield chunk

    def _wrapped(self, outputs: list[Any], **verdict: Any) -> list[Any]:
        if not self.gives_verdict:
            return outputs
        chunks = [AddableDict(output=output) for output in outputs]
        return [*chunks[:-1], AddableDict(*chunks[-1:], **verdict)] if verdict else chunks


async def _next(chunks: AsyncIterator[Any]) -> Any:
    return await anext(chunks, _END)
