"""Check a structured answer: by one text field, or as a whole."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from ..errors import SetupError
from .fields import fields_of, with_parts
from .turn import Turn


def checked_field(turn: Turn, structure: Any, key: str | None, stop: threading.Event | None = None) -> Any:
    """The structure with the checked text in its field `key`. The others may repeat a withheld draft, and go too."""
    text = turn.close(_text_field(structure, key), stop)
    return _with_text(structure, key, text, alone=not turn.whole)


def checked_structure(
    turn: Turn, structure: Any, key: str | None, answer: Mapping[str, Any], stop: threading.Event | None = None
) -> Any:
    """For one that was made from an answer, which had the verdict `answer`. Without a `key`, one that fails is None."""
    plain = to_jsonable_python(structure, fallback=str)
    if not (answer["passed"] or any(claim["shown"] for claim in answer["claims"])):
        return key and _with_text(plain, key, answer["text"], alone=True)
    if key:
        return checked_field(turn, plain, key, stop)
    text = turn.close(json.dumps(plain, ensure_ascii=False), stop)
    if turn.verdict and turn.verdict.passed and not turn.whole:
        with suppress(ValueError):  # a repair need not be JSON
            return json.loads(text)
    return structure if turn.whole else None


def _text_field(structure: Any, key: str | None) -> str:
    fields = fields_of(structure) or {}
    if not isinstance(fields.get(key), str):
        raise SetupError(f"A structured answer needs answer_key= to name its text field, among {list(fields)}.")
    return fields[key]


def _with_text(structure: Any, key: str | None, text: str, alone: bool) -> Any:
    _text_field(structure, key)
    return with_parts(structure, {**dict.fromkeys((fields_of(structure) or ()) if alone else ()), key: text})
