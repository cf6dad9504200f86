"""Look up the parts of a framework that it doesn't promise to keep, and fail closed where one is gone."""

from __future__ import annotations

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from ..errors import SetupError


@dataclass(frozen=True)
class Framework:
    versions: str  # those that are known to work

    def error(self, what: str) -> SetupError:
        return SetupError(f"{what}, so a draft could get out unchecked. Install versions that work: {self.versions}.")

    def find(self, path: str) -> Any:
        """What "module:name" or "module:Class.name" is now. An inherited name is another function, and won't do."""
        owner, name = self.place(path)
        return vars(owner)[name]

    def place(self, path: str) -> tuple[Any, str]:
        """The module or class that holds `path`, and its name there."""
        module, _, inner = path.partition(":")
        holder, _, name = inner.rpartition(".")
        try:
            owner = resolve_name(f"{module}:{holder}")
            vars(owner)[name]
        except (ImportError, AttributeError, KeyError):
            raise self.error(f"The installed framework has no {path}") from None
        return owner, name

    def attribute(self, part: object, name: str) -> Any:
        if not hasattr(part, name):
            raise self.error(f"The installed framework's {type(part).__name__} has no {name}")
        return getattr(part, name)
