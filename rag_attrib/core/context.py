"""The sources of a request, taken apart once for the scorers, the gate and the citations."""

from __future__ import annotations

from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

from ..text.segments import Segment
from ..text.source_text import SourceText, plain_heading
from ..text.words import Word, keys, split_words
from .sources import Sources

_RECENT_SOURCES = 4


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
        self.urls = [source.url or "" for source in sources]
        self._sources = tuple(sources)
        self.segments: list[Segment] = []
        self.sentences: list[Sentence] = []
        self.parents: list[int | None] = []
        self._readable: dict[int, str] = {}
        self._split = [SourceText(text) for text in self.texts]
        for source, split in enumerate(self._split):
            text, segments = split.text, split.segments
            self.parents += [None if at is None else len(self.segments) + at for at in split.parents]
            self.segments += segments
            self.sentences += [Sentence(source, start, end, text[start:end]) for start, end, _ in segments]
        self.kinds = [segment.kind for segment in self.segments]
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

    def readable(self, index: int) -> str:
        """A sentence as the verifier reads it. Empty where it is only markup, or a header that its rows repeat."""
        if index not in self._readable:
            source = self.sentences[index].source
            self._readable[index] = self._split[source].readable(index - self.by_source[source][0])
        return self._readable[index]

    def sentence_at(self, source: int, offset: int) -> int | None:
        """The last sentence of a source that starts at `offset` or before."""
        count = bisect_right(self.by_source[source], offset, key=lambda index: self.sentences[index].start)
        return self.by_source[source][count - 1] if count else None

    def sections(self, source: int, offset: int) -> tuple[str, ...]:
        """The headings that a place in a source stands under, outermost first, as plain text."""
        index, found = self.sentence_at(source, offset), []
        while index is not None:
            if self.kinds[index] == "heading":
                found.append(self._titles[index])
            index = self.parents[index]
        return tuple(filter(None, reversed(found)))

    @cached_property
    def _titles(self) -> dict[int, str]:
        headings = (index for index, kind in enumerate(self.kinds) if kind == "heading")
        return {at: plain_heading(self.sentences[at].text) for at in headings}

    @cached_property
    def read(self) -> list[int]:
        """The sources that a scorer reads. Of earlier turns' it reads only the last, and only if this turn has none."""
        filled = [source for source, members in enumerate(self.by_source) if members]
        fresh = [source for source in filled if not self._sources[source].earlier]
        if all(self._sources[source].standing for source in fresh):
            fresh += [source for source in filled if self._sources[source].earlier][-_RECENT_SOURCES:]
        return sorted(fresh)

    @cached_property
    def distinct_sources(self) -> list[int]:
        """Those of `read` that are no copy of another."""
        first: dict[tuple[str, tuple[int, ...]], int] = {}
        for source in self.read:
            members = tuple(self.original[index] for index in self.by_source[source])
            first.setdefault((self.headings[source], members), source)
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
