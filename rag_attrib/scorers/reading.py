"""ARC-JSD's passes over one set of sources, kept so that a later answer, or a longer one, starts where they ended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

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


def shortlist_size(fragment: Fragment) -> int:
    """About a fixed number of tokens is rerun for each claim. The first, often the whole answer, gets more."""
    tokens, least = (64, 2) if fragment.claim else (96, 3)
    return min(_LONGEST_SHORTLIST, max(least, tokens // (fragment.end - fragment.start)))


@dataclass
class Scored:
    """One fragment. Token values and internals come from the window that explains it best."""

    scores: np.ndarray  # for each sentence
    attention: np.ndarray
    likelihood: np.ndarray  # for each window
    tokens: np.ndarray = field(default_factory=lambda: np.empty(0))  # [jsd, logprob, prior, top] for each token
    internals: dict[str, np.ndarray] = field(default_factory=dict)


class Reading:
    """Used on the model thread only."""

    def __init__(
        self, model: LocalModel, layout: Layout, context: Context, exact: bool, size: int | None, shortlist: int | None
    ) -> None:
        self.model, self.layout, self.shortlist = model, layout, shortlist
        sources = [s for s, members in enumerate(context.by_source) if members] if exact else context.distinct_sources
        self.windows = layout.windows(context, sources, size)
        # Sentences with one unit are removed together. The last entry is for tokens outside sentences.
        self.unit = np.array([*(range(len(context.sentences)) if exact else context.original), -1])
        self.masks = model.shares_cache and not exact
        self._kept = int(np.searchsorted(np.cumsum([len(window.ids) for window in self.windows]), _KEPT_TOKENS))
        self._caches: dict[int, Cache] = {}
        self._scored: dict[tuple[int, ...], Scored] = {}

    def read_ahead(self, number: int, effort: Effort) -> bool:
        """Encode window `number`. Returns whether another is worth encoding."""
        if number not in self._caches:
            ids = self.windows[number].ids
            self._caches[number] = self.model.read(ids, len(ids), Cache(), effort)[1]
        return number + 1 < self._kept

    def score(self, tail: list[int], answer: list[int], fragments: list[Fragment], effort: Effort) -> list[Scored]:
        keys = {f: (f.end - f.start, *tail, *answer[f.origin : f.end]) for f in fragments}
        results = {f: self._scored[key] for f, key in keys.items() if key in self._scored}
        pending = [fragment for fragment in fragments if fragment not in results]
        pieces = [list(piece) for _, piece in groupby(pending, key=lambda fragment: fragment.origin)]
        priors = []
        for piece in pieces:
            ids, start = self._prompt(self.layout.no_sources, tail, answer, piece)
            states, self._caches[-1] = self.model.read(ids, start, self._caches.get(-1, Cache()), effort)
            priors.append(states)
        for fragment in pending:
            results[fragment] = Scored(np.empty(0), np.empty(0), np.full(len(self.windows), -np.inf))
        by_window: dict[Fragment, list[tuple[int, dict[int, float], dict[int, float]]]] = {f: [] for f in pending}
        for number, window in enumerate(self.windows):
            cache = self._caches.get(number, Cache())
            for piece, prior in zip(pieces, priors, strict=True):
                ids, start = self._prompt(window, tail, answer, piece)
                layers = self.model.config.num_hidden_layers
                watch = Watch(ids, window.first, len(window.ids), layers, self.model.device)
                states, cache = self.model.read(ids, start, cache, effort, watch)
                seen = watch.result() if self.model.shares_cache else {}
                rows = [slice(f.start - piece[0].start, f.end - piece[0].start) for f in piece]
                attention = [self._attention(window, seen, row) for row in rows]
                ablations = self._ablate(window, cache, start, dict(zip(piece, rows, strict=True)), attention, effort)
                for fragment, row, attended, ablated in zip(piece, rows, attention, ablations, strict=True):
                    written = answer[fragment.start : fragment.end]
                    jsd, logprob, top = compare(
                        self.model.logits, states[row], [prior[row], *ablated.values()], written
                    )
                    by_window[fragment].append((number, dict(zip(ablated, jsd[1:].sum(1), strict=True)), attended))
                    result = results[fragment]
                    if not logprob[0].sum() <= result.likelihood.max():
                        result.tokens = np.stack([jsd[0], logprob[0], logprob[1], top], axis=1)
                        result.internals = _internals(seen, row)
                    result.likelihood[number] = logprob[0].sum()
            if number < max(1, self._kept):
                self._caches[number] = cache
        for fragment in pending:
            self._merge_windows(results[fragment], by_window[fragment])
        self._scored = {keys[fragment]: results[fragment] for fragment in fragments}
        return [results[fragment] for fragment in fragments]

    @staticmethod
    def _prompt(window: Window, tail: list[int], answer: list[int], piece: list[Fragment]) -> tuple[list[int], int]:
        """The ids through the piece's end, and the position that predicts its first token."""
        origin = piece[0].origin
        ids = window.ids + tail + answer[origin : piece[-1].end]
        return ids, len(window.ids) + len(tail) + piece[0].start - origin - 1

    def _attention(self, window: Window, seen: dict[str, np.ndarray], row: slice) -> dict[int, float]:
        """The upper layers' attention to each unit of the window."""
        units, owners = np.unique(self.unit[window.owner[window.first :]], return_inverse=True)
        totals = np.bincount(owners, seen["upper"][row].mean(0)) if seen else np.zeros(len(units))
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
                size = shortlist_size(fragment) if self.shortlist is None else self.shortlist
                shortlists.append(sorted(attended, key=attended.__getitem__, reverse=True)[:size])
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

    def _merge_windows(self, result: Scored, found: list[tuple[int, dict[int, float], dict[int, float]]]) -> None:
        """Weigh each window by its share of the fragment's likelihood: in a window without the evidence, the model
        leans on some sentence all the same."""
        weights = np.exp(result.likelihood - result.likelihood.max())
        merged = np.zeros((2, len(self.unit)))
        for number, *values in found:
            for row, by_unit in zip(merged, values, strict=True):
                row[list(by_unit)] += np.array(list(by_unit.values())) * weights[number] / weights.sum()
        result.scores, result.attention = merged[:, self.unit[:-1]]


def _internals(seen: dict[str, np.ndarray], row: slice) -> dict[str, np.ndarray]:
    """Copying is seen where a token is predicted, and the rest where it has been read, one position later."""
    read = slice(row.start + 1, row.stop + 1)
    return {name: seen[name][row if name == "copy" else read] for name in seen if name != "upper"}
