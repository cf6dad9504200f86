"""Values as exports save them: joined and printed sources, labels, and missing values."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from ..core.limits import at_most_too_many
from ..core.sources import Source, Sources
from ..errors import InputError
from .printed import decoded

_LABELS = dict.fromkeys(("true", "yes", "y"), True) | dict.fromkeys(("false", "no", "n"), False)
_NO_LABEL = {"", "nan", "none", "null", "na", "n/a", "#n/a", "<na>"}
_LIST_START = re.compile(r"""\s*+\[\s*+(?:['"‘’“”{]|[\w.]++\()""")
_TABLE_RULE = re.compile(r"\| ?:?--|--:? ?\|")
# How `str` gives a LangChain document, and how DeepEval saves a chunk with its origin. Neither escapes the text.
_PRINTED_SOURCES = (
    re.compile(r"page_content='(?P<text>.*)'(?: metadata=(?P<metadata>\{.*\}))?", re.S),
    re.compile(r"deepeval_source=(?P<source>.*?),deepeval_context=(?P<text>.*)", re.S),
)


def is_missing(value: Any) -> bool:
    return value is None or (
        math.isnan(value) if isinstance(value, float) else isinstance(value, str) and value in ("nan", "NaN")
    )


def read_label(value: Any, name: str = "supported") -> bool | None:
    text = str(value).strip().lower()
    if text in _NO_LABEL:
        return None
    if re.fullmatch(r"[01](?:[.,]0+)?", text):
        return text[0] == "1"
    if text not in _LABELS:
        raise InputError(f"{name!r} must be true or false, yes or no, 1 or 0, or empty.")
    return _LABELS[text]


def read_sources(value: Any, separator: str | None, deepeval: bool) -> Sources:
    if isinstance(value, str):
        listed = decoded(value)
        value = listed if isinstance(listed, list) and separator != "" else _split(value, separator, deepeval)
    if isinstance(value, list):
        value = at_most_too_many(_unwrapped(item) for item in value if item is not None)
    return Sources.of([] if value is None else value)


def documents_in(value: Any) -> list[Source]:
    """The items of a list that are LangChain's documents."""
    items = map(_unwrapped, value) if isinstance(value, list) else ()
    return list(Sources(item for item in items if isinstance(item, Mapping) and "page_content" in item))


def _split(text: str, separator: str | None, deepeval: bool) -> list[str]:
    if separator is None:
        if _LIST_START.match(text):
            raise InputError(
                "The sources start like a list, and can't be read as one. Was the cell cut off? Save them as a JSON "
                "list, or pass --source-separator '' if this is one source."
            )
        table = _TABLE_RULE.search(text)
        if "|" in text and ((table or " | " in text) if deepeval else not table):
            raise InputError(
                "The sources are one text with '|' in it, which may join several or belong to one. Save them as a "
                "list, or pass --source-separator '|' to split the text, or --source-separator '' to keep it whole."
            )
        separator = "|" if deepeval else ""
    return [part for part in (text.split(separator) if separator else [text]) if part.strip()]


def _unwrapped(item: Any) -> Any:
    """A LangChain document or a LlamaIndex node, as tracers save them."""
    if isinstance(item, str) and (found := next(filter(None, (p.fullmatch(item) for p in _PRINTED_SOURCES)), None)):
        about = found.groupdict()
        return {"page_content": about.pop("text"), "metadata": _object(about.get("metadata", about))}
    if not isinstance(item, Mapping):
        return item
    inner = next((item[key] for key in ("kwargs", "node") if isinstance(item.get(key), Mapping)), item)
    fields = {"page_content" if key == "pageContent" else key: value for key, value in inner.items()}
    return fields | ({"metadata": _object(fields["metadata"])} if isinstance(fields.get("metadata"), str) else {})


def _object(cell: Any) -> Mapping[str, Any]:
    """Metadata that can't be read costs a title or a link, and not the row."""
    return read if isinstance(read := decoded(cell), Mapping) else {}
