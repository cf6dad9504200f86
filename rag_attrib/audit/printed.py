"""Values that an export has saved as text: in JSON, or as Python prints them. Nothing is run."""

from __future__ import annotations

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_STRINGS = re.compile(rf"\[(?:\s*+(?:{_STRING}))++\s*+\]", re.S)
_START = re.compile(r"""[\[{("]|[A-Z]\w*\(\w+=""")
_IN_ANGLES = re.compile(rf"{_STRING}|<(?:[\w.]+: (?P<enum>{_STRING}|\d+)|[\w.]+ [^<>]*+)>", re.S)
# `str(message)`, which is its fields with no commas and no class. Alone, `content` counts only in Python's own quotes.
PRINTED_MESSAGE = re.compile(
    rf"content=(?:(?:{_STRING}|\[.*\]) (?:additional_kwargs|response_metadata|id|name|tool_call_id)=|'[^']*'\Z)", re.S
)
_PIECE = re.compile(rf"{_STRING}|(?P<open>[\[{{(])|(?P<close>[\]}})])|(?P<gap> (?=\w+=))", re.S)


def decoded(value: Any) -> Any:
    """The list or object that a text spells. Anything else comes back as it is."""
    if not isinstance(value, str):
        return value
    if PRINTED_MESSAGE.match(text := value.strip()):
        text = f"Message({_with_commas(text)})"
    if not _START.match(text):
        return value
    with suppress(ValueError, RecursionError):
        return decoded(json.loads(text))  # Langfuse has encoded its cells twice
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a backslash in a text that was never Python
        if _STRINGS.fullmatch(text):  # NumPy prints no commas, and Python would join its strings into one
            return [ast.literal_eval(string) for string in re.findall(_STRING, text, re.S)]
        read = _value(ast.parse(_IN_ANGLES.sub(_as_python, text), mode="eval").body, in_object=False)
        return read if isinstance(read, list | dict) else value
    return value


def _with_commas(fields: str) -> str:
    depth = 0

    def piece(found: re.Match[str]) -> str:
        nonlocal depth
        depth += bool(found["open"]) - bool(found["close"])
        return ", " if found["gap"] and not depth else found[0]

    return _PIECE.sub(piece, fields)


def _as_python(found: re.Match[str]) -> str:
    """`<MessageRole.USER: 'user'>` is its value. What else stands in angle brackets has none."""
    return found["enum"] or ("..." if found[0].startswith("<") else found[0])


def _value(node: ast.expr, in_object: bool) -> Any:
    """`Document(page_content="...")` is a dict. Inside one, what is no literal, such as a date, stays as its text."""
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item, in_object) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {str(key and _value(key, True)): _value(v, True) for key, v in zip(node.keys, node.values, strict=True)}
    if isinstance(node, ast.Call) and not node.args:
        name = ast.unparse(node.func)
        fields = {word.arg: _value(word.value, True) for word in node.keywords}
        return {"type": name, **fields} if "Message" in name else fields
    if isinstance(node, ast.Call) and len(node.args) == 1:  # np.str_("..."), array([...]), Timestamp("...")
        return _value(node.args[0], in_object)
    if isinstance(node, ast.Constant | ast.UnaryOp):
        with suppress(ValueError):
            if isinstance(literal := ast.literal_eval(node), str | int | float | None):
                return literal
    if not in_object:
        raise ValueError("not a literal")
    return None if (text := ast.unparse(node)) in ("nan", "NaT", "...") else text
