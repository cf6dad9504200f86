"""How each source sentence matches a claim, in words, in its place, and by the scorer."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from ..core.attribution import ClaimScores
from ..core.context import Context
from ..text.words import content_keys, split_words

Features = dict[str, np.ndarray]

_K1, _B = 1.2, 0.75
_REACH = 9
_FADING = np.exp(-np.abs(np.arange(-_REACH, _REACH + 1)) / 3)
_BESIDE = np.array([0.5, 0, 0.5])
_PIECE = 4  # characters, so that two forms of a word match in a language that we have no stemmer for


class Matcher:
    """An index of one request's sources."""

    def __init__(self, context: Context, question: str) -> None:
        self.context, self.asked = context, content_keys(question)
        self._distinct = sorted(set(context.original))
        self._holders: dict[str | tuple[str, str], list[int]] = defaultdict(list)
        for index, words in enumerate(context.words):
            above = context.parents[index]  # a row is read with its columns' names
            columns = context.sentence_keys[above] if above is not None and context.kinds[above] == "header" else ()
            for key in {*context.sentence_keys[index], *columns, *pairwise(word.key for word in words)}:
                self._holders[key].append(index)
        self._frequency = Counter(key for index in self._distinct for key in context.sentence_keys[index])
        self._spelled_with: dict[str, list[str]] = defaultdict(list)
        for key in self._frequency:
            for piece in _pieces(key):
                self._spelled_with[piece].append(key)
        lengths = np.array([len(words) for words in context.words], dtype=float)
        self._length = 1 - _B + _B * lengths / max(1, lengths[self._distinct].mean())
        self._sizes = np.array([len(keys) + 3.0 for keys in context.sentence_keys])
        self.source_of = np.array([sentence.source for sentence in context.sentences])
        self._folded = [" ".join(sentence.text.casefold().split()) for sentence in context.sentences]
        self._headings = [content_keys(text.split("(")[0]) for text in context.headings]
        self._code = np.array([kind == "code" for kind in context.kinds], dtype=float)
        titles = np.array([kind in ("heading", "header") for kind in context.kinds], dtype=float)
        self._fixed = {"title": titles, **self._question_features()}

    def idf(self, key: str) -> float:
        count = self._frequency[key]
        return math.log(1 + (len(self._distinct) - count + 0.5) / (count + 0.5))

    def bm25(self, keys: Iterable[str]) -> np.ndarray:
        """BM25, with a word counted once in a sentence."""
        return self._shared(keys) * (_K1 + 1) / (1 + _K1 * self._length)

    def features(self, text: str, scores: ClaimScores | None, leans_on: str, code: bool) -> Features:
        """For every sentence. `leans_on` is the answer's text that the claim goes on from."""
        keys, phrase = content_keys(text), " ".join(text.casefold().split()).rstrip(".。")
        nothing = np.zeros(len(self._length))
        pairs = sum((self._held([pair]) for pair in set(pairwise(word.key for word in split_words(text)))), nothing)
        topic = self.bm25(keys | self.asked | content_keys(leans_on))
        score = nothing if scores is None else _relative(np.maximum(scores.scores, 0))
        attention = nothing if scores is None or scores.attention is None else scores.attention
        return {
            "score": score,
            "score_alone": nothing if attention.any() else score,
            "attention": _relative(attention),
            "attention_a_word": np.sqrt(_relative(attention / self._sizes)),
            "rare_words": sum((own / max(1, own.sum()) for own in self.holding(keys)), nothing)
            / math.sqrt(len(keys) + 2),
            "words_claimed": sum(self.holding(keys), nothing) / self._sizes,
            "new_words": _relative(self._shared(keys - self.asked)),
            "words": _relative(self._shared(keys)),
            "pairs": np.log1p(pairs),
            "pieces": _relative(sum(map(self._with_piece, {piece for key in keys for piece in _pieces(key)}), nothing)),
            "verbatim": np.array([len(phrase) > 3 and phrase in sentence for sentence in self._folded], dtype=float),
            "beside": self._spread(_relative(self.bm25(keys)), _BESIDE),
            "around": _relative(self._spread(topic, _FADING)),
            "code_for_prose": self._code * (not code),
            "heading_claimed": self._named_by(keys)[self.source_of],
            **self._fixed,
        }

    def holding(self, keys: set[str]) -> Iterator[np.ndarray]:
        """For each key, 1 at the sentences that have it."""
        return (self._held([key]) for key in sorted(keys))

    def _held(self, keys: Iterable[str | tuple[str, str]]) -> np.ndarray:
        found = np.zeros(len(self._length))
        for key in keys:
            found[self._holders.get(key, [])] = 1
        return found

    def _shared(self, keys: Iterable[str]) -> np.ndarray:
        return sum((self._held([key]) * self.idf(key) for key in sorted(keys)), np.zeros(len(self._length)))

    def _with_piece(self, piece: str) -> np.ndarray:
        held = self._held(self._spelled_with.get(piece, ()))
        return held * math.log1p(len(held) / max(1, held.sum()))

    def _spread(self, values: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        """Onto the sentences nearby, within each source."""
        places = np.arange(len(values)) + _REACH * (1 + self.source_of)
        spaced = np.zeros(places[-1] + _REACH + 1)
        spaced[places] = values
        return np.convolve(spaced, kernel, "same")[places]

    def _named_by(self, keys: set[str]) -> np.ndarray:
        """A source's heading says what its sentences are about, where they only say "it" or "she"."""
        return np.array([(len(heading & keys) / max(1, len(heading))) ** 2 for heading in self._headings])

    def _question_features(self) -> Features:
        asked = self._named_by(self.asked)
        # A second hop: the source that the question names goes on to name this one.
        lead = int(np.argmax(asked))
        linked = self._named_by({word.key for word in self.context.content[lead]}) * asked[lead]
        linked[lead] = asked[lead]
        beyond = np.zeros(len(self._length))
        for key in self.asked:
            outside = [at for at in self._holders.get(key, []) if key not in self._headings[self.source_of[at]]]
            beyond[outside] += self.idf(key)
        return {
            "question": _relative(self.bm25(self.asked)),
            "heading_asked": asked[self.source_of],
            "heading_linked": linked[self.source_of],
            "question_beyond_heading": _relative(beyond),
        }


def _pieces(key: str) -> set[str]:
    return {key[at : at + _PIECE] for at in range(max(1, len(key) - _PIECE + 1))}


def _relative(values: np.ndarray) -> np.ndarray:
    return values / values.max() if values.max() > 0 else np.zeros(len(values))
