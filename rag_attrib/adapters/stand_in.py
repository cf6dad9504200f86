"""Hand a framework an object that behaves in part differently, and leave the object itself as it is."""

from __future__ import annotations

import copy
from typing import Any


class StandIn:
    """An object with some of its attributes replaced. It passes for an instance of the original's class."""

    def __init__(self, original: Any, **replaced: Any) -> None:
        vars(self).update(replaced, original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "original"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.original, name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.original, memo)

    __class__ = property(lambda self: self.original.__class__)  # type: ignore[assignment]


def original(value: Any) -> Any:
    return original(value.original) if isinstance(value, StandIn) else value
