"""Choose the sentences to cite for a claim, from the scorer's evidence and the words they share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..core.attribution import ClaimScores
from ..core.context import Context
from ..core.verdict import Citation
from ..text.outline import asks
from ..text.words import content_words

MAX_CITATIONS = 4
# A softmax over each question's sentences, fitted to the evidence labels of HotpotQA, MuSiQue, TyDi QA and XQuAD.
WEIGHTS = {
    "score": 1.176,
    "attention": 0.387,
    "new_words": 1.849,
    "words": 1.699,
    "verbatim": 2.557,
    "question": 0.766,
    "heading_asked": 1.162,
    "heading_claimed": 0.121,
    "heading_linked": 0.607,
    "question_beyond_heading": 0.654,
}
_POINTER_COST = 4
_KEPT = 24
_K1, _B = 1.2, 0.75


class Ranking(NamedTuple):
    """Sentences by their number in the context: the best, in order, and the few to cite.

    `shared` is the share of the claim's content words that those few have, with their sources' titles.
    """

    quotes: dict[int, Citation]
    cited: list[int]
    shared: float = 0

    @property
    def order(self) -> list[int]:
        return list(self.quotes)

    @property
    def citations(self) -> tuple[Citation, ...]:
        return tuple(self.quotes[index] for index in self.cited)


class Ranker:
    """Ranks the sentences of one request's sources."""

    def __init__(self, context: Context, question: str) -> None:
        self.context = context
        self._asked = {word.key for word in content_words(question)}
        self._distinct = sorted(set(context.original))
        self._holders: dict[str, list[int]] = {}
        for index, keys in enumerate(context.sentence_keys):
            for key in keys:
                self._holders.setdefault(key, []).append(index)
        self._frequency = Counter(key for index in self._distinct for key in context.sentence_keys[index])
        lengths = np.array([len(words) for words in context.words], dtype=float)
        self._length = 1 - _B + _B * lengths / max(1, lengths[self._distinct].mean())
        self._source_of = np.array([sentence.source for sentence in context.sentences])
        self._folded = [" ".join(sentence.text.casefold().split()) for sentence in context.sentences]
        self._headings = [{word.key for word in content_words(text.split("(")[0])} for text in context.headings]
        self._pointers = [index for index in range(len(lengths) - 1) if _points_on(context, index)]
        self._of_question = self._question_features()

    def idf(self, key: str) -> float:
        count = self._frequency[key]
        return math.log(1 + (len(self._distinct) - count + 0.5) / (count + 0.5))

    def bm25(self, keys: Iterable[str]) -> np.ndarray:
        """BM25, with a word counted once in a sentence."""
        return self._shared(keys) * (_K1 + 1) / (1 + _K1 * self._length)

    def _shared(self, keys: Iterable[str]) -> np.ndarray:
        total = np.zeros(len(self._length))
        for key in keys:
            total[self._holders.get(key, [])] += self.idf(key)
        return total

    def _features(self, text: str, scores: ClaimScores | None) -> dict[str, np.ndarray]:
        """Each is between 0 and 1, for every sentence."""
        keys = {word.key for word in content_words(text)}
        phrase = " ".join(text.casefold().split()).rstrip(".。")
        nothing = np.zeros(len(self._length))
        return {
            "score": nothing if scores is None else _relative(np.maximum(scores.scores, 0)),
            "attention": nothing if scores is None or scores.attention is None else _relative(scores.attention),
            "new_words": _relative(self._shared(keys - self._asked)),
            "words": _relative(self._shared(keys)),
            "verbatim": np.array([phrase in sentence for sentence in self._folded], dtype=float),
            "heading_claimed": self._named_by(keys)[self._source_of],
            **self._of_question,
        }

    def _named_by(self, keys: set[str]) -> np.ndarray:
        """A source's heading says what its sentences are about, where they only say "it" or "she"."""
        return np.array([(len(heading & keys) / max(1, len(heading))) ** 2 for heading in self._headings])

    def _question_features(self) -> dict[str, np.ndarray]:
        asked = self._named_by(self._asked)
        # A second hop: the source that the question names goes on to name this one.
        lead = int(np.argmax(asked))
        linked = self._named_by({word.key for word in self.context.content[lead]}) * asked[lead]
        linked[lead] = asked[lead]
        beyond = np.zeros(len(self._length))
        for key in self._asked:
            outside = [at for at in self._holders.get(key, []) if key not in self._headings[self._source_of[at]]]
            beyond[outside] += self.idf(key)
        return {
            "question": _relative(self.bm25(self._asked)),
            "heading_asked": asked[self._source_of],
            "heading_linked": linked[self._source_of],
            "question_beyond_heading": _relative(beyond),
        }

    def rank(self, text: str, scores: ClaimScores | None) -> Ranking:
        """Without `scores`, the sentences are ranked on their words alone."""
        features = self._features(text, scores)
        merit = np.sum([WEIGHTS[name] * values for name, values in features.items()], axis=0)
        for pointer in self._pointers:
            if self.context.kinds[pointer] != "header":
                merit[pointer + 1] = max(merit[pointer], merit[pointer + 1])
            merit[pointer] -= _POINTER_COST
        best_copies: dict[int, int] = {}
        for index in np.argsort(-merit, kind="stable").tolist():
            best_copies.setdefault(self.context.original[index], index)
        order = list(best_copies.values())
        share = np.exp(merit - merit.max())
        share /= share[order].sum()
        quotes = {at: Citation(*self.context.sentences[at], float(share[at])) for at in order[:_KEPT]}
        cited, keys = self._needed(text, order, features["score"]), {word.key for word in content_words(text)}
        return Ranking(quotes, cited, 1 - len(keys.difference(*map(self._keys, cited))) / max(1, len(keys)))

    def _keys(self, index: int) -> set[str]:
        return self.context.sentence_keys[index] | self.context.heading_keys[self.context.sentences[index].source]

    def _needed(self, text: str, order: list[int], scores: np.ndarray) -> list[int]:
        """The best sentence, then each further one that the claim needs."""
        words = content_words(text)
        specific = {word.key for word in words if word.kind in ("number", "name")}
        missing, unasked = {word.key for word in words}, set(self._asked)
        chosen: list[int] = []
        for index in [index for index in order[:12] if index == order[0] or index not in self._pointers]:
            keys = self.context.sentence_keys[index]
            adds = (keys & missing) - self._asked
            relied_on = scores[index] >= 0.3
            # A sentence that links the question to the answer adds none of the claim's words.
            links = relied_on and len(keys & unasked) >= 2
            if not chosen or adds & specific or len(adds) >= (1 if relied_on else 3) or links:
                chosen.append(index)
                missing -= self._keys(index)
                unasked -= self._keys(index)
        return chosen[:MAX_CITATIONS]


def _points_on(context: Context, index: int) -> bool:
    """An FAQ's question and a table's header state nothing. What they match is stated after them."""
    sentence, following = context.sentences[index : index + 2]
    return sentence.source == following.source and (asks(sentence.text) or context.kinds[index] == "header")


def _relative(values: np.ndarray) -> np.ndarray:
    return values / values.max() if values.max() > 0 else np.zeros(len(values))
