"""A file of live verdicts, for `rag-attrib report` and `rag-attrib calibrate`."""

from __future__ import annotations

import json
import os
import uuid
from datetime import UTC, datetime
from pathlib import Path

from ..core.files import naming
from ..core.verdict import Verdict
from ..errors import SetupError

_PRIVATE = 0o600
_LOCK_SECONDS = 10


class VerdictLog:
    """An `on_verdict` that appends each verdict to a JSON Lines file, with a `time` and a unique `id`.

    Any number of threads and processes may share the file. It holds drafts and sources, so its mode is 600.
    Windows has no such mode: there, its folder's permissions hold.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        try:
            self._append(b"")
            if self.path.is_file() and self.path.stat().st_mode & 0o077:
                self.path.chmod(_PRIVATE)
        except OSError as error:
            raise SetupError(f"Can't write the verdict log {self.path}: {error.strerror or error}.") from error

    def __call__(self, verdict: Verdict) -> None:
        stamp = {"id": uuid.uuid4().hex, "time": datetime.now(UTC).isoformat(timespec="milliseconds")}
        self._append(json.dumps(stamp | verdict.to_dict()).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        """Nothing stays open, so the log can be pickled, forked and rotated."""
        from filelock import FileLock

        with (
            naming(self.path),
            open(self.path, "a+b", opener=lambda path, flags: os.open(path, flags, _PRIVATE)) as log,
            FileLock(f"{self.path}.lock", mode=_PRIVATE).acquire(_LOCK_SECONDS, poll_interval=0.002),
        ):
            log.seek(max(0, log.seek(0, os.SEEK_END) - 1))
            torn = log.read(1) not in (b"", b"\n")  # by a writer that was killed
            log.write(b"\n" * torn + line)
            log.flush()
