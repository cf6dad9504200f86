"""Give the system back what loading a model has freed."""

import ctypes
import sys


def release_freed() -> None:
    """glibc keeps the weights that were converted and dropped: 700 MB for the default models."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
