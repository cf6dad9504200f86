"""Write a file so that a failure costs nothing, and says where it happened."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """The error of a write, as on a full disk, has no file's name of its own."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def replace_file(path: str | os.PathLike[str], content: Iterable[bytes]) -> None:
    """The old file stays until the new one is whole, which then has its mode. A symbolic link stays one."""
    with naming(path):
        if os.path.exists(path) and not os.path.isfile(path):  # such as /dev/stdout
            with open(path, "wb") as device:
                return device.writelines(content)
        target = Path(path).resolve()
        part = target.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with part.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, part)
                file.writelines(content)
                file.flush()
                os.fsync(file.fileno())
            part.replace(target)
        finally:
            part.unlink(missing_ok=True)
