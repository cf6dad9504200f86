"""Check JSON against an SDK's `TypedDict` request type, with no unknown keys.

Pydantic can't: these types hold `Iterable`s, which it validates lazily, so a union takes the first that is a list.
"""

from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

from .script import Rejected, require

# Keys that the SDK's types require, and the API's reference gives as optional.
OPTIONAL = {
    "ResponseOutputMessageParam": {"id", "status", "type"},
    "ResponseOutputTextParam": {"annotations"},
    "FunctionToolParam": {"strict"},
}


def conform(value, kind, path="body", nullable=False):
    """Raises `Rejected`. With `nullable`, null stands for a key that is left out."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, Annotated):
        conform(value, arguments[0], path, nullable)
    elif origin in (Union, UnionType):
        _conform_to_any(value, arguments, path, nullable)
    elif origin is Literal:
        require(value in arguments, f"{path}: {value!r} is not one of {arguments}")
    elif is_typeddict(kind):
        _conform_keys(value, kind, path, nullable)
    elif origin is dict:
        require(isinstance(value, dict), f"{path}: expected an object")
        for key, item in value.items():
            conform(item, arguments[1], f"{path}.{key}", nullable)
    elif origin:
        require(isinstance(value, list), f"{path}: expected a list")
        for index, item in enumerate(value):
            conform(item, arguments[0], f"{path}.{index}", nullable)
    elif kind not in (Any, object):
        require(type(value) is kind or (kind, type(value)) == (float, int), f"{path}: expected {kind.__name__}")


def _conform_keys(value, kind, path, nullable):
    require(isinstance(value, dict), f"{path}: expected an object")
    fields, required = _fields(kind)
    given = {key: item for key, item in value.items() if item is not None or key in required or not nullable}
    for key, item in given.items():
        require(key in fields, f"{path}.{key}: extra inputs are not permitted")
        conform(item, fields[key], f"{path}.{key}", nullable)
    for key in sorted(required):
        require(key in given, f"{path}.{key}: field required")


@cache
def _fields(kind):
    fields = get_type_hints(kind, include_extras=True)
    required = {key for key, hint in fields.items() if get_origin(hint) is Required}
    return fields, required - OPTIONAL.get(kind.__name__, set())


def _conform_to_any(value, kinds, path, nullable):
    faults = []
    for kind in kinds:
        try:
            return conform(value, kind, path, nullable)
        except Rejected as fault:
            faults.append((not _tagged_otherwise(value, kind), str(fault).partition(":")[0].count("."), str(fault)))
    raise Rejected(max(faults)[2])  # of the member that was meant, and got furthest


def _tagged_otherwise(value, kind):
    if not is_typeddict(kind) or not isinstance(value, dict):
        return False
    fields = _fields(kind)[0]
    return any(repr(value[tag]) not in repr(fields.get(tag)) for tag in ("type", "role") if tag in value)
