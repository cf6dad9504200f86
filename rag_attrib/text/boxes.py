"""Check boxes in words, since the verifier hardly tells a ticked one from an empty one."""

from __future__ import annotations

import re

_BOX = r"(?:(?<![^\s|>])\[[ xX]\](?![^\s|;,.<])|[☐☑☒]\ufe0f?)"
_BOXES = re.compile(_BOX)
_WITH_LABEL = re.compile(rf"({_BOX}) *((?:(?!{_BOX})[^;])*?)(?=[ .,]*(?:{_BOX}|;|\Z))")
_LAST = re.compile(rf"{_BOX}\W*\Z")


def has_choices(text: str) -> bool:
    """Where no box is ticked, they mark steps to take, and deny nothing."""
    return len(set(map(_state, _BOXES.findall(text)))) > 1


def with_boxes_in_words(line: str) -> str:
    """Each box's state goes after its label. If the line ends with a box, the labels come first already."""
    if _LAST.search(line):
        return _BOXES.sub(lambda box: _state(box[0]), line)
    return _WITH_LABEL.sub(lambda found: f"{found[2]} {_state(found[1])}".lstrip(), line)


def _state(box: str) -> str:
    return "(not ticked)" if box.startswith(("[ ]", "☐")) else "(ticked)"
