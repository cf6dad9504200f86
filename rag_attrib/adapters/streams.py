"""Pass a stream's chunks through a turn, in a plain and an async form."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .turn import Turn
from .watching import holds

_END: Any = object()


class Relay:
    """For one stream of strings; a subclass knows its framework's chunks. A guard that only watches changes none.

    Unless the relay is `lazy`, the stream is read and checked before it is handed on.
    """

    def __init__(self, turn: Turn) -> None:
        self.turn, self.guard, self.lazy = turn, turn.guard, not holds(turn.guard)

    def reading(self) -> AbstractContextManager[Any]:
        """What surrounds the app's code while it makes a chunk."""
        return nullcontext()

    def text_of(self, chunk: Any) -> str:
        return chunk

    def chunk_of(self, text: str) -> Any:
        return text

    def stream(self, chunks: Iterable[Any], stop: threading.Event | None = None) -> Any:
        shown = self._relayed(iter(chunks), stop)
        return shown if self.lazy else (chunk for chunk in list(shown))

    async def astream(self, chunks: AsyncIterable[Any]) -> Any:
        shown = self.arelayed(aiter(chunks))
        return shown if self.lazy else _again([chunk async for chunk in shown])

    def _relayed(self, chunks: Iterator[Any], stop: threading.Event | None) -> Iterator[Any]:
        while True:
            with self.reading():
                chunk = next(chunks, _END)
            if chunk is _END:
                break
            if not self.guard.gates:
                yield chunk
            yield from self._shown(self.turn.feed(self.text_of(chunk)))
        yield from self._shown(self.turn.close(stop=stop))

    async def arelayed(self, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
        while True:
            with self.reading():
                chunk = await anext(chunks, _END)
            if chunk is _END:
                break
            if not self.guard.gates:
                yield chunk
            for shown in self._shown(await self.turn.afeed(self.text_of(chunk))):
                yield shown
        for shown in self._shown(await self.turn.aclose()):
            yield shown

    def _shown(self, text: str) -> list[Any]:
        return [self.chunk_of(text)] if text and self.guard.gates else []


async def _again(chunks: Iterable[Any]) -> AsyncIterator[Any]:
    for chunk in chunks:
        yield chunk
