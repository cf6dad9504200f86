"""Threads, cancellation, and whose turn it is on the local models."""

from .cancellation import checkpoint, stopped_by
from .queue import giving_way, model_thread, sized, turns
from .threads import caller_loop, has_ended, off_loop, require_real_threads, resolved, spawn, until

__all__ = [
    "caller_loop",
    "checkpoint",
    "giving_way",
    "has_ended",
    "model_thread",
    "off_loop",
    "require_real_threads",
    "resolved",
    "sized",
    "spawn",
    "stopped_by",
    "turns",
    "until",
]
