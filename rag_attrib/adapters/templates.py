"""The text that a developer wrote into a prompt's template."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .fixed import says_something
from .written import letters

_FILLED_IN = re.compile(r"\{\{[^{}]*\}\}|\{%[^{}]*%\}|\{[\w.]+\}")


def fixed_lines(template: str) -> list[str]:
    """The lines between the variables of a format string or a Jinja template."""
    return [line.strip() for line in _FILLED_IN.sub("\n", template).splitlines() if re.search(r"\w", line)]


def lines_in(templates: Iterable[str], prompt: str) -> list[str]:
    """Those fixed lines that `prompt` has, where it isn't known which templates it was made from."""
    own = letters(prompt)
    lines = dict.fromkeys(line for template in templates for line in fixed_lines(template)) if own else ()
    return [line for line in lines if says_something(line) and letters(line) in own]
