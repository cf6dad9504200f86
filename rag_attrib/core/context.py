"""The sources of a request, taken apart once for the scorers, the gate and the citations."""

from __future__ import annotations

import re
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ..text.claims import Answer, parse_answer
from ..text.sentences import is_json, split_sentences
from ..text.words import Word, content_words, keys, neighbours, split_words
from .sources import Sources

_FIELD = re.compile(
    r"""["'](?P<key>[\w ]{2,40})["']\s{0,3}:\s{0,3}(?:(?P<no>false\b|"no")|(?P<null>null\b|None\b))?""", re.I
)


class Sentence(NamedTuple):
    source: int
    start: int
    end: int
    text: str


class Context:
    """Sentences in order, and which of them repeat one another."""

    def __init__(self, sources: Sources) -> None:
        self.texts = [source.text for source in sources]
        self.headings = [source.heading for source in sources]
        self.sentences = [
            Sentence(index, start, end, text[start:end])
            for index, text in enumerate(self.texts)
            for start, end, _ in split_sentences(text)
        ]
        self.by_source: list[list[int]] = [[] for _ in sources]
        first: dict[str, int] = {}
        # For each sentence, the first one with the same words. Removing one copy of a fact changes nothing, so copies
        # are ablated together.
        self.original: list[int] = []
        for index, sentence in enumerate(self.sentences):
            self.by_source[sentence.source].append(index)
            self.original.append(first.setdefault(" ".join(sentence.text.split()), index))

    @classmethod
    def of(cls, sources: Sources) -> Context:
        if cls not in sources.work:
            sources.work[cls] = cls(sources)
        return sources.work[cls]

    @cached_property
    def distinct_sources(self) -> list[int]:
        """The sources worth reading: not empty, and not a copy of an earlier one."""
        first: dict[tuple[str, tuple[int, ...]], int] = {}
        for source, members in enumerate(self.by_source):
            if members:
                first.setdefault((self.headings[source], tuple(self.original[index] for index in members)), source)
        return list(first.values())

    @cached_property
    def words(self) -> list[list[Word]]:
        return [split_words(sentence.text) for sentence in self.sentences]

    @cached_property
    def sentence_keys(self) -> list[set[str]]:
        return [{word.key for word in words} for words in self.words]

    @cached_property
    def heading_keys(self) -> list[set[str]]:
        return [keys(heading) for heading in self.headings]

    @cached_property
    def vocabulary(self) -> set[str]:
        return set().union(*self.sentence_keys, *self.heading_keys)

    @cached_property
    def content(self) -> list[list[Word]]:
        """Each source's content words, in order."""
        return [[w for index in members for w in self.words[index] if w.kind != "stop"] for members in self.by_source]

    @cached_property
    def pairs(self) -> set[tuple[str, str]]:
        """Content words that stand side by side."""
        denied = {("not", key) for words, value in self.fields if value == "false" for key in words}
        return {(a.key, b.key) for words in self.content for a, b in pairwise(words)} | denied

    @cached_property
    def fields(self) -> list[tuple[list[str], str]]:
        """The words of each JSON key that is only ever "false" or only ever "null", with that value."""
        values: dict[str, set[str]] = {}
        for text in self.texts:
            for field in _FIELD.finditer(text):
                values.setdefault(field["key"], set()).add("false" if field["no"] else "null" if field["null"] else "")
        named = ((key, found.pop()) for key, found in values.items() if len(found) == 1)
        return [(words, value) for key, value in named if value and (words := [w.key for w in content_words(key)])]

    @cached_property
    def structured(self) -> list[bool]:
        """Which sources are JSON."""
        return [is_json(text) for text in self.texts]

    @cached_property
    def numbers(self) -> dict[str, list[set[str]]]:
        return self._surroundings("number")

    @cached_property
    def names(self) -> dict[str, list[set[str]]]:
        return self._surroundings("name")

    def _surroundings(self, kind: str) -> dict[str, list[set[str]]]:
        """For each word of a kind, the content words around each of its occurrences."""
        found: dict[str, list[set[str]]] = {}
        for words in self.content:
            for at, word in enumerate(words):
                if word.kind == kind:
                    found.setdefault(word.key, []).append(neighbours(words, at))
        return found

    @cached_property
    def folded(self) -> str:
        return " ".join(" ".join(self.texts).casefold().split())

    def parse(self, question: str, answer: str) -> Answer:
        return parse_answer(answer, self.vocabulary | keys(question))
