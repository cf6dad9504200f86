"""The result of a check, and its stored form."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal

from ..errors import InputError, RagAttribError
from .attribution import Attribution
from .feedback import Objection, feedback
from .sources import Source

FORMAT_VERSION = 2
METADATA_KEY = "rag_attrib"
_PLAIN = ("support", "threshold", "text", "reason", "question", "answer")
_SINCE_2 = ("repairs", "run_id", "thread_id", "metadata", "gate", "gate_digest")
_OF_JUDGE = ("judge_status", "judge_tokens")

AdditionKind = Literal["marker", "mark", "unlink", "notice", "references"]


class Status(StrEnum):
    GROUNDED = "grounded"
    UNGROUNDED = "ungrounded"
    NO_CLAIMS = "no_claims"
    NO_SOURCES = "no_sources"
    ERROR = "error"
    UNCHECKED = "unchecked"  # what "shadow" returns at once


class Label(StrEnum):
    SUPPORTED = "supported"
    CONTRADICTED = "contradicted"
    NOT_STATED = "not_stated"


@dataclass(frozen=True)
class Citation:
    """A sentence of source number `source`. `score` is its share, 0 to 1, of the evidence for the claim.

    `url` opens the source at that sentence, or at its page. `reference` is the number of the marker that stands for it.
    """

    source: int
    start: int
    end: int
    quote: str
    score: float
    url: str | None = None
    reference: int | None = None


@dataclass(frozen=True)
class Fault:
    """Words of the answer that its sources don't bear out."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Claim:
    """A span of the answer. An unsupported claim has `faults` and a `nearest` sentence in place of citations.

    `shown` is the claim's span in `Verdict.text`, or None if it was withheld. `decided_by` is "gate", "literals" or
    "judge".
    """

    start: int
    end: int
    text: str
    support: float
    supported: bool
    citations: tuple[Citation, ...] = ()
    faults: tuple[Fault, ...] = ()
    nearest: Citation | None = None
    shown: tuple[int, int] | None = None
    label: Label = field(kw_only=True)
    decided_by: str = field(default="gate", kw_only=True)


@dataclass(frozen=True)
class Reference:
    """What the marker `[number]` stands for. `sources` are the cited chunks that share it, `source` the first.

    `section` is the heading that the cited sentences stand under, and `url` opens at the first of them.
    """

    number: int
    source: int
    title: str | None = None
    page: str | None = None
    url: str | None = None
    id: str | None = None
    sources: tuple[int, ...] = ()
    section: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "sources", tuple(self.sources) or (self.source,))


@dataclass(frozen=True)
class Addition:
    """A span of `Verdict.text` that the guard wrote. An "unlink" is a character that breaks an invented link."""

    start: int
    end: int
    kind: AdditionKind


@dataclass(frozen=True)
class Verdict:
    """`text` is what to show. `support` is that of the weakest claim, and `reason` says why an answer didn't pass.

    `repairs` counts the drafts before this one. The ids and `metadata` are the caller's. `gate` and `gate_digest`
    name the gate and its version, which give `support` its meaning. `judge_status` is "ruled" or "failed" if a judge
    was asked, and `judge_tokens` are those of its prompt and reply.
    """

    status: Status
    text: str
    support: float
    threshold: float
    claims: tuple[Claim, ...] = ()
    references: tuple[Reference, ...] = ()
    reason: str | None = None
    attribution: Attribution | None = field(default=None, repr=False)
    question: str = field(default="", repr=False)
    answer: str = field(default="", repr=False)
    sources: tuple[Source, ...] = field(default=(), repr=False)
    repairs: int = 0
    notes: tuple[str, ...] = ()
    run_id: str | None = None
    thread_id: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    gate: str | None = field(default=None, repr=False)
    gate_digest: str | None = field(default=None, repr=False)
    judge_status: str | None = field(default=None, repr=False)
    judge_tokens: int = field(default=0, repr=False)
    additions: tuple[Addition, ...] = field(default=(), repr=False, kw_only=True)

    @property
    def passed(self) -> bool:
        return self.status in (Status.GROUNDED, Status.NO_CLAIMS)

    @property
    def feedback(self) -> str:
        """A message that asks the LLM to mend its draft. Empty if no claim is unsupported, or the draft is left out."""
        return feedback(
            Objection(
                claim.text,
                claim.label == Label.CONTRADICTED,
                [fault.text for fault in claim.faults],
                claim.nearest.quote if claim.nearest else "",
            )
            for claim in self.claims
            if claim.text and not claim.supported
        )

    def redacted(self) -> Verdict:
        """A copy that is safe to hand to the end user. It has no text of the draft that `text` doesn't show, and
        quotes no standing source, such as the system prompt."""
        private = {index for index, source in enumerate(self.sources) if source.standing}

        def public(claim: Claim) -> Claim:
            if not claim.shown:
                return replace(claim, text="", citations=(), faults=(), nearest=None)
            citations = tuple(citation for citation in claim.citations if citation.source not in private)
            nearest = None if claim.nearest and claim.nearest.source in private else claim.nearest
            return replace(claim, citations=citations, nearest=nearest)

        claims, attribution = tuple(map(public, self.claims)), self.attribution and replace(self.attribution, claims=())
        return replace(self, claims=claims, attribution=attribution, question="", answer="", sources=())

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, which `from_dict` reads back."""
        data = {
            "version": FORMAT_VERSION,
            "status": self.status.value,
            "passed": self.passed,
            **{name: getattr(self, name) for name in (*_PLAIN, *_SINCE_2, "notes")},
            **{name: getattr(self, name) for name in _OF_JUDGE if self.judge_status},
            "claims": [asdict(claim, dict_factory=_unless_unset("url", "reference")) for claim in self.claims],
            "references": [asdict(reference, dict_factory=_unless_unset("section")) for reference in self.references],
            **({"additions": [asdict(addition) for addition in self.additions]} if self.additions else {}),
            "sources": [source.to_dict() for source in self.sources],
            "attribution": self.attribution and self.attribution.to_dict(),
        }
        return json.loads(json.dumps(data))  # tuples become lists

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Verdict:
        if data.get("version") not in (1, FORMAT_VERSION):
            raise InputError(f"This release reads verdicts of formats 1 and 2, not {data.get('version')!r}.")
        try:
            return cls(
                Status(data["status"]),
                **{name: data[name] for name in _PLAIN},
                **{name: data[name] for name in (*_SINCE_2, *_OF_JUDGE) if name in data},
                notes=tuple(data.get("notes", ())),
                claims=tuple(read_claim(claim) for claim in data["claims"]),
                references=tuple(Reference(**reference) for reference in data["references"]),
                additions=tuple(Addition(**addition) for addition in data.get("additions", ())),
                sources=tuple(Source(**source) for source in data["sources"]),
                attribution=data["attribution"] and Attribution.from_dict(data["attribution"]),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"This is not a saved verdict ({type(error).__name__}: {error}).") from error

    def to_html(self) -> str:
        """A self-contained page that shows the answer beside its evidence."""
        from ..report import render_page

        return render_page([self.to_dict()])

    def _repr_html_(self) -> str:
        from ..report import in_frame

        return in_frame(self.to_html())


class UngroundedError(RagAttribError):
    """The answer did not pass, and the policy is "raise"."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(f"The answer was refused ({verdict.status}). {verdict.reason}")
        self.verdict = verdict

    def __reduce__(self) -> tuple[type, tuple[Verdict]]:
        return type(self), (self.verdict,)


def _unless_unset(*names: str) -> Callable[[list[tuple[str, Any]]], dict[str, Any]]:
    """These fields are optional in the format, so a verdict that was saved without them is saved again as it was."""
    return lambda fields: {name: value for name, value in fields if value is not None or name not in names}


def read_claim(data: dict[str, Any]) -> Claim:
    fields: dict[str, Any] = {
        **data,
        # Format 1 has no label, and never told a contradiction from a silence.
        "label": Label(data.get("label", Label.SUPPORTED if data["supported"] else Label.NOT_STATED)),
        "citations": tuple(Citation(**citation) for citation in data["citations"]),
        "faults": tuple(Fault(**fault) for fault in data["faults"]),
        "nearest": data["nearest"] and Citation(**data["nearest"]),
        "shown": data["shown"] and tuple(data["shown"]),
    }
    return Claim(**fields)
