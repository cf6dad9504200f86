"""The default verifier: a large model reads every claim that it can, and a small multilingual one the rest."""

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
class TwoModelVerifier:
    small: Reader
    large: Reader | None

    @classmethod
    def of(cls, folder: str | None = None, device: str | None = None) -> TwoModelVerifier:
        """From the hub, or from a `folder` that holds the small model, and maybe the large one in `large/`."""
        if folder is None:
            return cls(Reader(SMALL, device), Reader(LARGE, device))
        large = Path(folder, "large")
        return cls(
            Reader(SMALL._replace(name=folder), device),
            Reader(LARGE._replace(name=str(large)), device) if large.is_dir() else None,
        )

    def read(self, statement: Statement) -> Entailment:
        if self.large and in_latin_script(statement) and _is_near(statement):
            return self.large.read(statement)
        return self.small.read(statement)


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
