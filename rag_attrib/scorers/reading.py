"""ARC-JSD's passes over one set of sources, kept so that a later answer, or a longer one, starts where they ended."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..core.context import Context
from ..models.local.divergence import compare
from ..models.local.layout import Layout, Window
from ..models.local.model import Branch, Cache, Effort, LocalModel
from ..models.local.watch import Watch
from .fragments import Fragment

_KEPT_TOKENS = 20_000  # windows past this many source tokens are read again when they are needed again
_LONGEST_SHORTLIST = 16
_RIVAL_SHARE = 0.5  # of the top unit's attention


def likeliest(fragment: Fragment, attention: dict[int, float], size: int | None) -> list[int]:
    """The units to mask. Unless `size` is given, about a fixed number of tokens is rerun for each claim. The first,
    often the whole answer, gets more. A later one whose evidence is plain stops at that."""
    ranked = sorted(attention, key=attention.__getitem__, reverse=True)
    if size is not None:
        return ranked[:size]
    tokens, least, share = (48, 2, _RIVAL_SHARE) if fragment.claim else (96, 3, 0)
    size = min(_LONGEST_SHORTLIST, max(least, tokens // (fragment.end - fragment.start)))
    return [unit for unit in ranked[:size] if attention[unit] >= share * attention[ranked[0]]]


class Scored(NamedTuple):
    """One fragment. Token values come from the window that explains it best."""

    scores: np.ndarray  # for each sentence
    attention: np.ndarray
    tokens: np.ndarray  # [jsd, logprob, prior, top] for each token


class _Seen(NamedTuple):
    """One fragment in one window. Scores and attention are by unit."""

    scores: dict[int, float]
    attention: dict[int, float]
    tokens: np.ndarray


class _Piece(NamedTuple):
    """Fragments that are read in one pass. `ids` follow the sources, and position `start` predicts the first."""

    ids: list[int]
    start: int
    rows: dict[Fragment, slice]
    prior: Tensor  # the states without sources


class Reading:
    """Used on the model thread only. At any checkpoint another check of the same sources may run on it, so a call
    works from what it has taken into its own variables, and stores only finished values that nobody changes."""

    def __init__(
        self, model: LocalModel, layout: Layout, context: Context, exact: bool, size: int | None, shortlist: int | None
    ) -> None:
        self.model, self.layout, self.shortlist = model, layout, shortlist
        sources = context.read if exact else context.distinct_sources
        self.windows = layout.windows(context, sources, size)
        # Sentences with one unit are removed together. The last entry is for tokens outside sentences.
        self.unit = np.array([*(range(len(context.sentences)) if exact else context.original), -1])
        self.masks = model.shares_cache and not exact
        self._kept = int(np.searchsorted(np.cumsum([len(window.ids) for window in self.windows]), _KEPT_TOKENS))
        self._caches: dict[int, Cache] = {}
        self._scored: dict[tuple[int, ...], Scored] = {}

    def read_ahead(self, number: int, effort: Effort) -> bool:
        """Encode window `number`. Returns whether another is worth encoding."""
        self._caches.setdefault(number, self._cache(number, effort))
        return number + 1 < self._kept

    def _cache(self, number: int, effort: Effort) -> Cache:
        """Sources always get a call of their own, so that scores don't depend on whether they were read early."""
        if number in self._caches:
            return self._caches[number]
        ids, model = self.windows[number].ids, self.model
        cache = model.recent.get(ids) or model.read(ids, len(ids), model.opening, effort)[1]
        model.recent.keep(cache)
        return cache

    def score(self, tail: list[int], answer: list[int], fragments: list[Fragment], effort: Effort) -> list[Scored]:
        """Fragments that the last call scored after the same tokens are not scored again."""
        keys = {f: (f.end - f.start, *tail, *answer[f.origin : f.end]) for f in fragments}
        results = {f: self._scored[key] for f, key in keys.items() if key in self._scored}
        pending = [fragment for fragment in fragments if fragment not in results]
        pieces = [self._piece(tail, answer, list(run), effort) for _, run in groupby(pending, lambda f: f.origin)]
        by_window = [
            [seen for piece in pieces for seen in self._read(number, piece, effort)]
            for number in range(len(self.windows))
        ]
        results |= {fragment: self._merge([seen[n] for seen in by_window]) for n, fragment in enumerate(pending)}
        self._scored = {keys[fragment]: results[fragment] for fragment in fragments}
        return [results[fragment] for fragment in fragments]

    def _piece(self, tail: list[int], answer: list[int], fragments: list[Fragment], effort: Effort) -> _Piece:
        first = fragments[0]
        ids, start = tail + answer[first.origin : fragments[-1].end], len(tail) + first.start - first.origin - 1
        bare, cache = self.layout.no_sources.ids, self._caches.get(-1, self.model.opening)
        prior, self._caches[-1] = self.model.read(bare + ids, len(bare) + start, cache, effort)
        return _Piece(ids, start, {f: slice(f.start - first.start, f.end - first.start) for f in fragments}, prior)

    def _read(self, number: int, piece: _Piece, effort: Effort) -> Iterator[_Seen]:
        """Each of the piece's fragments, after window `number`."""
        window = self.windows[number]
        start, cache = len(window.ids) + piece.start, self._cache(number, effort)
        watch = Watch(window.first, len(window.ids), self.model.heads)
        states, cache = self.model.read(window.ids + piece.ids, start, cache, effort, watch.begin)
        if number < max(1, self._kept):
            self._caches[number] = cache
        watched = watch.result() if self.model.shares_cache else None
        attention = [self._attention(window, watched, row) for row in piece.rows.values()]
        ablations = self._ablate(window, cache, start, piece.rows, attention, effort)
        for row, attended, ablated in zip(piece.rows.values(), attention, ablations, strict=True):
            written = piece.ids[piece.start + 1 :][row]
            jsd, logprob, top = compare(self.model.logits, states[row], [piece.prior[row], *ablated.values()], written)
            tokens = np.stack([jsd[0], logprob[0], logprob[1], top], axis=1)
            yield _Seen(dict(zip(ablated, jsd[1:].sum(1), strict=True)), attended, tokens)

    def _attention(self, window: Window, watched: np.ndarray | None, row: slice) -> dict[int, float]:
        """The attention to each unit of the window. A root mean square lets a few words that need a unit count."""
        units, owners = np.unique(self.unit[window.owner[window.first :]], return_inverse=True)
        by_token = [np.zeros(len(units))] if watched is None else [np.bincount(owners, own) for own in watched[row]]
        totals = np.sqrt(np.square(by_token).mean(0))
        return {int(unit): float(total) for unit, total in zip(units, totals, strict=True) if unit >= 0}

    def _ablate(
        self,
        window: Window,
        cache: Cache,
        start: int,
        rows: dict[Fragment, slice],
        attention: Sequence[dict[int, float]],
        effort: Effort,
    ) -> list[dict[int, Tensor]]:
        """For each fragment, its states without each unit that is tried."""
        units = self.unit[window.owner]
        branches = []
        if self.masks:
            shortlists = []
            for (fragment, row), attended in zip(rows.items(), attention, strict=True):
                ids = cache.ids[start + row.start : start + row.stop]
                shortlists.append(likeliest(fragment, attended, self.shortlist))
                for unit in shortlists[-1]:
                    branches.append(Branch(ids, start + row.start, len(ids), np.flatnonzero(units == unit).tolist()))
            states = self.model.branch(cache, branches, effort)
            return [{unit: next(states) for unit in shortlist} for shortlist in shortlists]
        everything = np.array(cache.ids[:-1])
        for unit in attention[0]:
            removed = np.flatnonzero(units == unit)
            branches.append(
                Branch(np.delete(everything, removed)[removed[0] :].tolist(), removed[0], len(everything) - start)
            )
        without = dict(zip(attention[0], self.model.branch(cache, branches, effort), strict=True))
        return [{unit: states[row] for unit, states in without.items()} for row in rows.values()]

    def _merge(self, windows: list[_Seen]) -> Scored:
        """Weigh each window by its share of the fragment's likelihood: in a window without the evidence, the model
        leans on some sentence all the same."""
        likelihood = np.array([seen.tokens[:, 1].sum() for seen in windows], dtype=float)
        weights = np.exp(likelihood - likelihood.max())
        merged = np.zeros((2, len(self.unit)))
        for seen, weight in zip(windows, weights / weights.sum(), strict=True):
            for row, by_unit in zip(merged, (seen.scores, seen.attention), strict=True):
                row[list(by_unit)] += np.array(list(by_unit.values())) * weight
        scores, attention = merged[:, self.unit[:-1]]
        return Scored(scores, attention, windows[int(likelihood.argmax())].tokens)
