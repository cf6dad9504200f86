"""What the models have read of recent sources, so that a stream's next claim starts where its last one ended."""

from __future__ import annotations

import hashlib
import threading
import time
from typing import NamedTuple

from ..core.sources import Sources
from ..guard import wire

KEPT_CHARACTERS = 100_000
UNFINISHED_SECONDS, FINISHED_SECONDS = 120, 10  # a finished answer may yet be repaired
_LEAST = 1_000  # what any sources count as, which bounds their number
_MOST = 80_000  # of longer ones, the scorer keeps only about this much


class _Entry(NamedTuple):
    sources: Sources
    size: int
    expires: float


class KeptSources:
    """Holds up to `characters` of sources. Those that expire first go first, and their work goes with them."""

    def __init__(self, characters: int = KEPT_CHARACTERS) -> None:
        self._room, self._lock = characters, threading.Lock()
        self._entries: dict[bytes, _Entry] = {}

    @property
    def size(self) -> int:
        with self._lock:
            return sum(entry.size for entry in self._entries.values())

    def shared(self, sources: Sources, finished: bool) -> Sources:
        """Equal sources, with the work on them so far."""
        key = hashlib.sha256(wire.encode(wire.write_sources(sources))).digest()
        size = min(_MOST, max(_LEAST, sum(len(source.text) + len(source.heading) for source in sources)))
        expires = time.monotonic() + (FINISHED_SECONDS if finished else UNFINISHED_SECONDS)
        with self._lock:
            sources = self._entries[key].sources if key in self._entries else sources
            self._entries[key] = _Entry(sources, size, expires)
        self.sweep()
        return sources

    def sweep(self) -> None:
        with self._lock:
            now, room, kept = time.monotonic(), self._room, {}
            for key, entry in sorted(self._entries.items(), key=lambda pair: -pair[1].expires):
                if entry.expires > now and entry.size <= room:
                    kept[key], room = entry, room - entry.size
            self._entries = kept
