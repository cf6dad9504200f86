"""The bodies of requests and replies, which are also the OpenAPI schema."""

from __future__ import annotations

import dataclasses
from functools import cache, reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeInt,
    Tag,
    create_model,
)

from ..core.limits import MAX_SOURCES
from ..core.verdict import FORMAT_VERSION, Verdict
from ..text.segments import Kind

_NOT_STORED = ("attention",)
# A body is read on the event loop, where a million sources would hold up every caller. One too many gets the refusal.
_AT_MOST_TOO_MANY = BeforeValidator(lambda given: given[: MAX_SOURCES + 1] if isinstance(given, list) else given)


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class SourceObject(BaseModel):
    """A retrieved chunk. Any other field counts as metadata. The URL is cited, and never opened."""

    model_config = ConfigDict(extra="allow")

    text: str = Field(validation_alias=AliasChoices("text", "pageContent", "page_content", "content"))
    title: str | None = None
    id: str | int | None = None
    url: str | None = None
    metadata: dict[str, Any] | None = None


AnySource = Annotated[
    Annotated[str, Tag("string")] | Annotated[SourceObject, Tag("object")],
    Discriminator(lambda value: "object" if isinstance(value, dict | SourceObject) else "string"),
]


class CheckRequest(Closed):
    question: str = ""
    answer: str
    sources: Annotated[list[AnySource], Field(fail_fast=True), _AT_MOST_TOO_MANY]
    on_ungrounded: Literal["refuse", "trim", "mark", "flag"] | None = Field(None, description="Default: the server's")


class Problem(BaseModel):
    detail: str


class ReadSource(Closed):
    text: str
    title: str | None
    url: str | None
    header: str
    standing: bool
    earlier: bool


class ParsedAnswer(Closed):
    clean: str
    runs: list[tuple[NonNegativeInt, NonNegativeInt]] = Field(fail_fast=True)
    wholes: list[tuple[int, int, Kind]] = Field(fail_fast=True)
    start: NonNegativeInt
    indent: str
    finished: bool


class PrepareRequest(Closed):
    sources: Annotated[list[ReadSource], Field(fail_fast=True), _AT_MOST_TOO_MANY]


class AssessRequest(PrepareRequest):
    """See guard/wire.py."""

    id: str = Field(max_length=64)
    question: str
    draft: str
    answer: ParsedAnswer
    unanswered: bool
    threshold: float | None = Field(ge=0, le=1)
    seconds: float = Field(gt=0)


def _as_stored(hint: Any) -> Any:
    """The type, with a model in place of each dataclass in it."""
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _model_of(hint)
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return reduce(or_, map(_as_stored, inner))
    return tuple[tuple(map(_as_stored, inner))] if origin is tuple else hint  # type: ignore[misc]


@cache
def _model_of(kind: type, **more: Any) -> type[BaseModel]:
    """Made from the dataclass, so that the schema follows the stored form. A field with a default may be absent."""
    hints, fields = get_type_hints(kind), dict[str, Any]()
    for field in dataclasses.fields(kind):
        if field.name not in _NOT_STORED:
            needed = field.default is field.default_factory is dataclasses.MISSING
            fields[field.name] = _as_stored(hints[field.name]), Field() if needed else Field(default_factory=type(None))
    return create_model(kind.__name__, __base__=Closed, __doc__=kind.__doc__, **more, **fields)


StoredVerdict = _model_of(Verdict, version=(Literal[FORMAT_VERSION], ...), passed=(bool, ...))
