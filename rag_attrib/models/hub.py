"""Get a model's files from the hub's cache, and from the network only if they aren't there.

Loaders are given the folder, never the name: with a name they ask the hub first, even about files that are cached.
"""

from __future__ import annotations

import hashlib
import inspect
import os
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import HfApi, constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import tqdm

from ..errors import SetupError
from ..runtime import spawn
from .pins import PINS

T = TypeVar("T")

_STALL_SECONDS = 60
_TAKES_A_BAR = "tqdm_class" in inspect.signature(hf_hub_download).parameters  # since huggingface-hub 1.1


class _NotThePinnedFiles(Exception):
    pass


def fetch(name: str, files: Collection[str]) -> Path:
    """A folder with these files. For a default model, they are the pinned ones."""
    pin = PINS.get(name)
    for revision in (pin.commit, None) if pin else (None,):
        folders = [cached(name, [file], revision) for file in files]
        if all(folders) and folders[0] and not _changed(name, folders[0], files):
            return folders[0]
    try:
        folder = download(name, files, pin.commit if pin else None)
    except Exception as error:
        if not pin or not any(isinstance(reason, HfHubHTTPError) for reason in (error, error.__cause__)):
            raise
        folder = download(name, files)  # some mirrors have only the main branch
    if changed := _changed(name, folder, files):
        raise _NotThePinnedFiles(
            f"its files differ from those that this release was fitted on: {', '.join(changed)}. "
            f"If the cache is damaged, delete {_home(name)} and try again. If your mirror has another version"
        )
    return folder


def cached(name: str, files: Iterable[str], revision: str | None = None) -> Path | None:
    """The model's folder in the cache, if any of these files is there."""
    paths = (try_to_load_from_cache(name, file, revision=revision) for file in files)
    return next((Path(path).parent for path in paths if isinstance(path, str)), None)


def listing(name: str) -> list[str]:
    """The files at the top of the model's repository."""

    def ask(_: Any) -> list[str]:
        # The listing has no timeout, so a hub that never answers must be met by the first call, or a thread is lost.
        commit = HfApi().model_info(name, revision="main", timeout=_patience() + 5).sha
        return [file for file in HfApi().list_repo_files(name, revision=commit) if "/" not in file]

    return _unless_stalled(name, ask)


def download(name: str, files: Iterable[str], revision: str | None = None) -> Path:
    """Download the files in order, with the hub's progress bars, and give their folder."""

    def get(bar: Any) -> Path:
        options = {"tqdm_class": bar} if _TAKES_A_BAR else {}
        paths = [hf_hub_download(name, file, revision=revision, **options) for file in files]
        if not paths:
            raise FileNotFoundError("it has none of the files that are needed")
        return Path(paths[0]).parent

    return _unless_stalled(name, get)


def download_command(name: str, folder: str) -> str:
    pin = PINS.get(name)
    files = f" {' '.join(pin.checksums)} --revision {pin.commit}" if pin else ""
    return f"`hf download {name}{files} --local-dir {folder}`"


def not_loaded(what: str, error: Exception, offline_step: str) -> SetupError:
    if isinstance(error, _NotThePinnedFiles):
        return SetupError(f"Could not load {what}, since {error}, {offline_step}.")
    cause = str(error).strip().split("\n")[0]
    return SetupError(
        f"Could not load {what} ({cause}). Check the name and the network. Without a network, {offline_step}."
    )


def _patience() -> float:
    return max(_STALL_SECONDS, constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT)


def _unless_stalled(name: str, work: Callable[[Any], T]) -> T:
    """Wait for `work(bar)` for as long as data arrives. The hub's own retries take minutes, and can't be shortened."""
    patience, heard, size = _patience(), time.monotonic(), _size_on_disk(name)

    class Bar(tqdm):  # Xet holds data in memory for long, so the disk alone would miss a slow download
        def update(self, n: float | None = 1) -> Any:
            nonlocal heard
            heard = time.monotonic()
            return super().update(n)

    future = spawn(lambda: work(Bar))
    while not wait([future], min(1, patience / 10)).done:
        if size != (size := _size_on_disk(name)):  # we may be waiting for another process's download
            heard = time.monotonic()
        if time.monotonic() - heard > patience:
            raise TimeoutError(
                f"the download stalled for {patience:g} seconds; to wait longer, raise HF_HUB_DOWNLOAD_TIMEOUT"
            )
    return future.result()


def _home(name: str) -> Path:
    return Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))


def _size_on_disk(name: str) -> int:
    size = 0
    for blob in _home(name).glob("blobs/*"):
        with suppress(FileNotFoundError):  # it has just been finished, and renamed
            size += blob.stat().st_size
    return size


def _changed(name: str, folder: Path, files: Iterable[str]) -> list[str]:
    pin = PINS.get(name)
    return [file for file in files if pin and not _has_checksum(folder / file, pin.checksums[file])]


def _has_checksum(path: Path, checksum: str) -> bool:
    """A cached file links to a blob that is named by its checksum. Any other, as on Windows, is read once."""
    if path.is_symlink() and path.readlink().name == checksum:
        return True
    status = path.stat()
    seen = hashlib.sha256(os.fsencode(f"{checksum} {path} {status.st_size} {status.st_mtime_ns}")).hexdigest()
    stamp = Path(constants.HF_ASSETS_CACHE, "rag_attrib", "checked", seen)
    if os.path.exists(stamp):
        return True
    as_git_blob = hashlib.sha1(b"blob %d\0" % status.st_size, usedforsecurity=False)
    digest = as_git_blob if len(checksum) == 2 * as_git_blob.digest_size else hashlib.sha256()
    with path.open("rb") as file:
        if hashlib.file_digest(file, lambda: digest).hexdigest() != checksum:
            return False
    with suppress(OSError):  # the cache may be read-only
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.touch()
    return True
