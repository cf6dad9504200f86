"""One claim, with everything that it is judged on."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..core.attribution import ClaimScores
from ..core.context import Context
from ..text.claims import Answer, ClaimSpan
from ..text.words import Word, keys, statement_words

_MATCHES = 3
_CLAUSE_START = re.compile(r"(?<=[,;，；])(?!\d)|(?= (?:and|but|because|which|while) )")
_CLAUSE_WORDS = 3


@dataclass(frozen=True)
class Case:
    """Words' offsets index `text`."""

    question: str
    answer: Answer
    span: ClaimSpan
    scores: ClaimScores
    context: Context

    @cached_property
    def text(self) -> str:
        return self.answer.clean[self.span.start : self.span.end]

    @cached_property
    def words(self) -> list[Word]:
        return statement_words(self.text)

    @cached_property
    def asked(self) -> set[str]:
        return keys(self.question)

    @cached_property
    def cover(self) -> np.ndarray:
        """[words, tokens]: whether the token overlaps the word."""
        spans = np.array([self.answer.cleaned(t.start, t.end) for t in self.scores.tokens]) - self.span.start
        places = np.array([word[:2] for word in self.words]).reshape(-1, 2)
        return (spans[:, 0] < places[:, 1:]) & (places[:, :1] < spans[:, 1])

    @cached_property
    def content(self) -> np.ndarray:
        """Which tokens belong to content words. All do, if none does."""
        content = np.asarray(self.cover.any(0))
        return content if content.any() else ~content

    @cached_property
    def values(self) -> np.ndarray:
        """[jsd, logprob, prior_logprob, top_logprob], each for every token."""
        return np.array([(t.jsd, t.logprob, t.prior_logprob, t.top_logprob) for t in self.scores.tokens]).T

    @cached_property
    def conflict(self) -> np.ndarray:
        """For each word, how firmly the sources pointed at some other token: JSD × (top − written log-prob)."""
        jsd, logprob, _, top = self.values
        return (self.cover * jsd * np.maximum(top - logprob, 0)).max(1)

    @cached_property
    def lift(self) -> np.ndarray:
        """For each word, how much the sources raised its log-prob."""
        return self.cover @ (self.values[1] - self.values[2])

    @cached_property
    def matches(self) -> list[int]:
        """The few source sentences that between them share the most words with the claim, best first."""
        missing, found = {word.key for word in self.words if word.kind != "negation"}, []
        held = self.context.sentence_keys
        for _ in range(_MATCHES):
            shared = [len(missing & sentence) for sentence in held]
            if max(shared):
                found.append(shared.index(max(shared)))
                missing -= held[found[-1]]
        return found

    @cached_property
    def clauses(self) -> list[Case]:
        """The claim's clauses, if it has several. A true one would otherwise carry an invented one through."""
        cuts = [0]
        for found in _CLAUSE_START.finditer(self.text):
            before = sum(cuts[-1] <= word.start < found.start() for word in self.words)
            if min(before, sum(word.start >= found.start() for word in self.words)) >= _CLAUSE_WORDS:
                cuts.append(found.start())
        clauses = []
        for left, right in pairwise([*cuts, len(self.text)]) if len(cuts) > 1 else ():
            span = replace(self.span, start=self.span.start + left, end=self.span.start + right)
            start, end = self.answer.original(span.start, span.end)
            own = [n for n, token in enumerate(self.scores.tokens) if token.start < end and start < token.end]
            tokens = tuple(self.scores.tokens[n] for n in own)
            internals = {name: rows[own] for name, rows in (self.scores.internals or {}).items()}
            scores = replace(self.scores, start=start, end=end, tokens=tokens, internals=internals)
            clauses += [replace(self, span=span, scores=scores)] * bool(own)
        return clauses

    def is_new(self, word: Word) -> bool:
        return word.kind != "negation" and word.key not in self.context.vocabulary
