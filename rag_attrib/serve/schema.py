"""The bodies of requests and replies, which are also the OpenAPI schema."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, NonNegativeInt, Tag

from ..core.limits import MAX_SOURCES
from ..core.verdict import Claim, Reference, Status
from ..text.segments import Kind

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


class StoredVerdict(BaseModel):
    """What `Verdict.to_dict` gives, of which these are the main fields. Show `text`: the rest may hold the draft."""

    model_config = ConfigDict(extra="allow")

    status: Status
    passed: bool
    text: str
    support: float
    threshold: float
    reason: str | None
    answer: str
    claims: list[Claim]
    references: list[Reference]
