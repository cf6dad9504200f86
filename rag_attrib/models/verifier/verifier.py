"""The default verifier: a large model reads every claim that it can, and a small multilingual one the rest, and
those that the large one doubts. They make different mistakes.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import regex

from ...core.entailment import Entailment, Statement
from ...text.words import content_keys, keys
from .bases import LARGE, SMALL
from .reader import Reader

_LATIN, _LETTER = regex.compile(r"\p{Latin}"), regex.compile(r"\p{L}")
_MOSTLY = 0.8
_SENTENCE_WORDS = 3  # with fewer, such as "Yes.", the question says what is claimed


@dataclass(frozen=True)
class TwoStageVerifier:
    """`sure` is the large model's margin above which it decides alone, and `weight` its say below that."""

    small: Reader
    large: Reader | None
    sure: float = 1.0
    weight: float = 0.75

    @classmethod
    def of(cls, folder: str | None = None, device: str | None = None) -> TwoStageVerifier:
        """From the hub, or from a `folder` that holds the small model, and maybe the large one in `large/`."""
        if folder is None:
            return cls(Reader(SMALL, device), Reader(LARGE, device))
        large = Path(folder, "large")
        return cls(
            Reader(SMALL._replace(name=folder), device),
            Reader(LARGE._replace(name=str(large)), device) if large.is_dir() else None,
        )

    def read(self, statement: Statement) -> Entailment:
        if self.large is None or not (in_latin_script(statement) and _is_near(statement)):
            return self.small.read(statement)
        first = self.large.read(statement)
        if first.margin >= self.sure:
            return first
        second = self.small.read(statement)
        agreed = tuple(
            own for own in second.faults if any(own[0] < end and start < own[1] for start, end in first.faults)
        )
        mixed = (b + self.weight * (a - b) for a, b in zip(first[:4], second[:4], strict=True))
        return Entailment._make([*mixed, agreed or first.faults, first.needs]).normalised()


def _is_near(statement: Statement) -> bool:
    """A sentence with no word of its evidence is talk, another language, or a fact from memory. The large model leans
    towards what it knows to be true, so those are left to the small one."""
    words = content_keys(statement.claim)
    return len(words) < _SENTENCE_WORDS or not words.isdisjoint(keys(statement.evidence))


def in_latin_script(statement: Statement) -> bool:
    """The large model was trained on English. It can follow related languages, and no other script."""
    return all(
        len(_LATIN.findall(t)) >= _MOSTLY * len(_LETTER.findall(t)) for t in (statement.evidence, statement.claim)
    )
