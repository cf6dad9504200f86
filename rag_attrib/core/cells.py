"""Values as exports save them: lists and objects as text, joined sources, labels, and missing values."""

from __future__ import annotations

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..errors import InputError
from .sources import Sources

_LABELS = dict.fromkeys(("true", "yes", "y"), True) | dict.fromkeys(("false", "no", "n"), False)
_NO_LABEL = {"", "nan", "none", "null", "na", "n/a", "#n/a", "<na>"}
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""", re.S)
_STRINGS = re.compile(rf"\[(?:\s*+(?:{_STRING.pattern}))++\s*+\]", re.S)
_LIST_START = re.compile(r"""\s*+\[\s*+(?:['"‘’“”{]|[\w.]++\()""")
_TABLE_RULE = re.compile(r"\| ?:?--|--:? ?\|")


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


def decoded(value: Any) -> Any:
    """The list or object that a text spells, in JSON or as Python prints it. Anything else comes back as it is."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{", "(", '"')):
        return value
    with suppress(ValueError, RecursionError):
        return decoded(json.loads(text))  # Langfuse has encoded its cells twice
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a backslash in a text that was never Python
        if _STRINGS.fullmatch(text):  # NumPy prints no commas, and Python would join its strings into one
            return [ast.literal_eval(string) for string in _STRING.findall(text)]
        read = ast.literal_eval(_Objects().visit(ast.parse(text, mode="eval")))
        return list(read) if isinstance(read, tuple | list) else read if isinstance(read, dict) else value
    return value


class _Objects(ast.NodeTransformer):
    """Reads `Document(page_content="...")` as a dict. Nothing is run."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if node.args:
            return self.visit(node.args[0]) if len(node.args) == 1 else node  # np.str_("..."), array([...])
        return ast.Dict(
            [ast.Constant(word.arg) for word in node.keywords], [self.visit(w.value) for w in node.keywords]
        )


def read_sources(value: Any, separator: str | None, deepeval: bool) -> Sources:
    if isinstance(value, str):
        listed = decoded(value)
        value = listed if isinstance(listed, list) and separator != "" else _split(value, separator, deepeval)
    if isinstance(value, list):
        value = [_unwrapped(item) for item in value if item is not None]
    return Sources([] if value is None else value)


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
    if not isinstance(item, Mapping):
        return item
    inner = next((item[key] for key in ("kwargs", "node") if isinstance(item.get(key), Mapping)), item)
    return {"page_content" if key == "pageContent" else key: value for key, value in inner.items()}
