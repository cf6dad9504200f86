"""The one private name of the standard library that we use."""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401 (its hook must be there first, since the last one runs first)
import threading
from collections.abc import Callable


def before_executors_close(hook: Callable[[], None]) -> None:
    """By the time of `atexit`, thread pools take no more work, and loading a model or looking up a host needs one."""
    getattr(threading, "_register_atexit", lambda _: None)(hook)
