"""A statement as the verifier's tokens."""

from __future__ import annotations

import re
from bisect import bisect_right
from enum import IntEnum
from typing import NamedTuple

from tokenizers import Tokenizer

from ...core.entailment import Statement
from ...text.segments import without_surrogates

_QUESTION_TOKENS, _CONTEXT_TOKENS = 96, 32
_FRAGMENT_TOKENS = 7  # a claim this short, such as "Yes." or "1932", means nothing without its question
_LABEL_TOKENS = 8  # a longer lead says something of its own
_CELL = re.compile(r"\| *+((?:\\.|[^|\\\n])*+)(?=\|)")
_TICK_IN_A_CELL = re.compile(r"(?:(?P<yes>[✅✓✔☑])|(?P<no>[❌✗✘✖]))(?=\ufe0f? *(?:[|;,.]|$))")


class Role(IntEnum):
    """The network is told each token's role, so no text can pass itself off as evidence."""

    EVIDENCE = 0
    QUESTION = 1
    PREVIOUS = 2
    LEAD = 3
    CLAIM = 4
    MARK = 5


class Encoded(NamedTuple):
    """The evidence's tokens come first and the claim's last, within the marks. `spans` are the claim's places in it,
    and `sentences` the ranges of tokens of the statement's."""

    ids: list[int]
    roles: list[int]
    spans: list[tuple[int, int]]
    sentences: list[tuple[int, int]]


class Encoder:
    """A lead-in such as "It is easy, and takes a minute:" has a verdict of its own, and its evidence is not that of its
    items. With `repeats_lead`, it also stands among what was said before, so that the model doesn't look for any."""

    def __init__(self, path: str, repeats_lead: bool = False) -> None:
        self._tokenizer, self._repeats_lead = Tokenizer.from_file(path), repeats_lead
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        special = {token.content: number for number, token in self._tokenizer.get_added_tokens_decoder().items()}
        self._open, self._close, self._unknown = special["[CLS]"], special["[SEP]"], special["[UNK]"]
        self._special = set(special.values())
        self._space = self._tokenizer.token_to_id("▁")
        self._semicolon = self._ids("a;")[-1]
        self._words = {word: self._ids(word)[-1] for word in _TICK_IN_A_CELL.groupindex}

    def encode(self, statement: Statement) -> Encoded:
        """A premise and a hypothesis, as the base model was trained on. Long context is read from its end."""
        (above, claim, spans), (evidence, places) = self._claim(statement), self._tokens(statement.evidence)
        turns, _, last = statement.question[-2000:].strip().rpartition("\n")
        question = self._ids(last)[-_QUESTION_TOKENS:]
        earlier = self._ids(turns)[len(question) - _QUESTION_TOKENS - _CONTEXT_TOKENS :][-_QUESTION_TOKENS:]
        previous = self._ids(statement.previous[-1000:])[-_CONTEXT_TOKENS:]
        lead = self._ids(above)
        lead[_CONTEXT_TOKENS:-_CONTEXT_TOKENS] = []  # a "never" stands at either end
        if self._repeats_lead and len(lead) > _LABEL_TOKENS:
            previous = lead + previous
        lead = lead or (question[-_CONTEXT_TOKENS:] if len(claim) <= _FRAGMENT_TOKENS else [])
        parts: list[tuple[Role, list[int]]] = [
            (Role.MARK, [self._open]),
            (Role.EVIDENCE, evidence),
            (Role.QUESTION, self._ids("Earlier:") + earlier if earlier else []),
            (Role.QUESTION, self._ids("User:") + question if question else []),
            (Role.PREVIOUS, self._ids("Reply:") + previous if previous else []),
            (Role.MARK, [self._close]),
            (Role.LEAD, lead),
            (Role.CLAIM, claim),
            (Role.MARK, [self._close]),
        ]
        roles = [int(role) for role, ids in parts for _ in ids]
        ends = [end for _, end in places]
        sentences = [(1 + bisect_right(ends, a), 1 + bisect_right(ends, b)) for a, b in statement.sentences]
        return Encoded([n for _, ids in parts for n in ids], roles, spans, sentences)

    def _claim(self, statement: Statement) -> tuple[str, list[int], list[tuple[int, int]]]:
        """The lead, and the claim's tokens. The models can't count columns, so each cell of a table's row is read after
        its column's name, as those of the sources are."""
        names, cells = (list(_CELL.finditer(text)) for text in (statement.lead, statement.claim))
        is_row = statement.lead.endswith("|") and _CELL.sub("", statement.claim) == "|"
        if not (is_row and len(names) == len(cells) > 1):
            return statement.lead, *self._tokens(statement.claim)
        ids, spans = list[int](), list[tuple[int, int]]()
        for name, cell in zip(names, cells, strict=True):
            label = [self._semicolon] * bool(ids) + self._ids(f"{name[1].strip()}:" if name[1].strip() else "")
            own, places = self._tokens(cell[1].rstrip())
            ids += label + own
            spans += [cell.span(1)] * len(label) + [(cell.start(1) + a, cell.start(1) + b) for a, b in places]
        return statement.lead[: names[0].start()].rstrip(), ids, spans

    def _ids(self, text: str) -> list[int]:
        return self._tokens(text)[0]

    def _tokens(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        found = self._tokenizer.encode(without_surrogates(text), add_special_tokens=False)
        # The models hardly tell a tick from a cross, so each is read as its word.
        ticks = {tick.end(): self._words[str(tick.lastgroup)] for tick in _TICK_IN_A_CELL.finditer(text)}
        ids = (
            ticks.get(end, n) if n != self._space else n for n, (_, end) in zip(found.ids, found.offsets, strict=True)
        )
        return [self._unknown if n in self._special else n for n in ids], found.offsets
