"""An LLM's own citation markers and source list. They go only where they can be nothing else."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from .json_members import is_json
from .segments import Span
from .verbatim import verbatim_mask

_NAME = (
    r"(?:sources?|passages?|doc(?:ument[oi]?)?s?|context|chunks?|r[eé]f(?:[eé]rence)?s?|cit(?:e|ations?)|quellen?|dokumente?"
    r"|fuentes?|font[ei]s?|bron(?:nen)?|источники?|документы?|المصادر|المصدر|स्रोत|来源|文档|参考(?:文献|资料)?|出典|출처)"
)
_AND = r" ?(?:[,;&–-]|and|, and) ?"
_NAMED = rf"{_NAME}[ :：#_]{{0,2}}\d{{1,3}}(?:{_AND}(?:{_NAME}[ :#_]{{0,2}})?\d{{1,3}}){{0,9}}"
_SOURCE = rf"(?!do[ck]|context|ref:|документ|文档){_NAME}"  # the others may be what an answer is about
_PLACE = r"(?=[^\n\])）]{0,100}(?:\d|\w\.[a-z]{2}))"  # a file, a link, a page or a section
_MENTION = rf"[\[(（]{_SOURCE}[:：]{_PLACE}[^\n()（）\[\]]{{1,120}}[\])）]"
_ONE = (
    rf"(?:\[(?:\^?\d\d?(?:{_AND}\d\d?){{0,9}}\^?|\[\d\d?\]|ID: ?\d\d?)\]"
    rf"|[\[(（【] ?(?:see |from |ref: |source: )?{_NAMED}(?:, \w{{1,10}}\.? ?\d[\d.]*)? ?[\])）】]"
    rf"|{_MENTION}|"
    r"【\d[\d:, ]{0,12}(?:†[^】\n]{0,60})?】)"
    r"(?:\(https?://[^\s)]{1,300}\))?"
)
_RUN = rf"{_ONE}(?:,? ?{_ONE}){{0,20}}"
_MARKERS = re.compile(rf"(?:<sup>(?>{_RUN})</sup>){{1,20}}|{_RUN}", re.I)
_NUMBER = re.compile(r"\d+")
_LAST_WORD = re.compile(r"(\w*)[^\w\n]*$")
_AFTER_STOP = re.compile(r"[^\s.][\"'”’»)*_`]*[.!?。！？।؟][\"'”’»)*_]* ?$")
_ENDS_SENTENCE = re.compile(r"[*_]*(?:[.!?](?!\w)|[。！？।؟]| *(?:[|\r\n]|$))")
_ENDS_CLAUSE = re.compile(r"[,;:，；、]")
_OPENS_CLAUSE = re.compile(r"(?:^|[.,:;!?\n])\W*\w+ $")
_NOTHING_TO_CITE = re.compile(r"(?:(?:^|\n)[\W\d]*|[=:+<>(\[{|\\/,-] ?|\s\* ?)$")
# After these, a bracket is a word of its sentence.
_EXPECTS_WORD = re.compile(
    r"\b(?:is|are|was|be|of|to|in|as|by|and|or|an?|the|from|between|see|returns?|ist|sind|es|son|est|sont|de|en) $",
    re.I,
)
_NO_SENTENCE = r"(?-i:(?!.*[a-z]{2}\.(?: [A-Z]|$)))"  # a line with a sentence in it says something
_TITLE = re.compile(rf"{_NAME}[:：*_ ]*(?:{_ONE}[,. ]*){{0,20}}$|{_SOURCE}[*_]*[:：]{_PLACE}{_NO_SENTENCE}", re.I)
_ENTRY = re.compile(rf"(?:[-*] )?{_ONE}|(?:[-*•]|\d\d?\.) {_PLACE}{_NO_SENTENCE}", re.I)
_FOOTNOTE = re.compile(r"\[\^\d\d?\]:(?!.*[a-z]{2}\.(?: |$))")  # any stop makes it a note, and no reference


class Wording:
    """How the sources write brackets and numbers. They are only read if the answer has something like a marker."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.count, self._sources = len(sources), sources

    @cached_property
    def text(self) -> str:
        return "\n".join(self._sources).casefold()

    @cached_property
    def words(self) -> set[str]:
        return set(re.findall(r"\w+", self.text))

    @cached_property
    def numbered(self) -> set[tuple[str, str]]:
        """Each number with the word before it, as in "press 1". A line's label, such as "Source 1:", is not one."""
        text = re.sub(rf"(?m)^\W?{_NAME} ?\d+\W?:", "", self.text)
        return set(re.findall(r"\b(\w++)(?= (\d{1,3})\b(?![.,]\d))", text))

    @cached_property
    def brackets(self) -> set[tuple[str, str]]:
        """Each bracket with the word before it, and without one if it stands among words."""
        found = set()
        for run in _MARKERS.finditer(self.text):
            before = self.text[max(0, run.start() - 40) : run.start()]
            if word := _last_word(before):
                found.add((word, run[0]))
            if before.endswith(f"{word} ") and word and re.match(r" \w", self.text[run.end() : run.end() + 2]):
                found.add(("", run[0]))
        return found

    @cached_property
    def has_code(self) -> bool:
        return bool(re.search(r"[`=\\]|[a-z][_\[(]", self.text))


def marker_spans(answer: str, wording: Wording) -> list[Span]:
    """The markers, each with the space before it, and a closing list of sources. In order, and without overlaps."""
    end = _list_start(answer, wording)
    if (end == len(answer) and not _MARKERS.search(answer)) or is_json(answer):
        return []
    verbatim = verbatim_mask(answer)
    if end < len(answer) and verbatim[end]:
        end = len(answer)
    spans = [
        (run.start() - answer.endswith(" ", 0, run.start()), run.end())
        for run in _MARKERS.finditer(answer, 0, end)
        if not verbatim[run.start()] and _cites(run, wording)
    ]
    return [*spans, (end, len(answer))]


def _cites(run: re.Match[str], wording: Wording) -> bool:
    written = run[0].casefold()
    before, after = run.string[max(0, run.start() - 40) : run.start()], run.string[run.end() : run.end() + 8]
    word, bare = _last_word(before), re.sub(r"\(http[^)]*\)|†[^】]*", "", written)
    if (word, written) in wording.brackets and word:
        return False
    defines = before.endswith("\n") and after.startswith(":")
    if defines or after.startswith(("(", "[")) or before.endswith(("\\", "]")):  # a label, a link's text, or an escape
        return False
    if written.startswith("<sup>"):
        return not re.search(r"\b[^\W\d]{1,2}$", before)  # or else it is a symbol's index
    if "†" in written or re.match(_MENTION, written):
        return True
    numbers = _NUMBER.findall(bare)
    if any(int(number) > wording.count and number in wording.words for number in numbers):
        return False
    if named := re.findall(r"([^\W\d_]+)\W*(\d+)", bare):
        is_word = written[0] == "[" and not _ENDS_SENTENCE.match(after) and _is_word(before)
        return not is_word and wording.numbered.isdisjoint(named)
    return bool(_AFTER_STOP.search(before)) or not _may_be_content(bare, numbers, before, after, wording)


def _may_be_content(bare: str, numbers: list[str], before: str, after: str, wording: Wording) -> bool:
    """Whether numbers in brackets, inside a sentence, may be a value, an index or a key to press."""
    word, ends = _last_word(before), bool(_ENDS_SENTENCE.match(after))
    if _is_word(before) or ("", bare) in wording.brackets or (word, numbers[0]) in wording.numbered:
        return True
    beyond = wording.count and any(int(number) > wording.count for number in numbers)
    if len(numbers) > 1 and (len(set(numbers)) < len(numbers) or "0" in numbers or beyond):
        return True
    if "^" not in bare and (name := re.search(r"[\w.]*(?:[A-Za-z_]\d*|\))$", before, re.A)):
        plain = name[0] == ")" or (name[0].isalpha() and len(word) > 2 and word in wording.words)
        return wording.has_code or not plain or not (ends or _ENDS_CLAUSE.match(after))
    return not ends and bool(beyond or _OPENS_CLAUSE.search(before))


def _is_word(before: str) -> bool:
    return bool(_NOTHING_TO_CITE.search(before) or _EXPECTS_WORD.search(before))


def _last_word(before: str) -> str:
    return found[1].casefold() if (found := _LAST_WORD.search(before)) else ""


def _list_start(answer: str, wording: Wording) -> int:
    """Where the text before a closing "Sources:" list or footnotes ends. Their numbers would be read as ours."""
    spans = [line.span() for line in re.finditer(r"\S(?:[^\n]*\S)?", answer)]
    lines, first = [answer[start:end] for start, end in spans], len(spans)
    while first and _ENTRY.match(lines[first - 1]):
        first -= 1
    title = lines[first - 1].lstrip("#*_ ") if first else ""
    cites = re.match(_SOURCE, title, re.I) or all(_MARKERS.match(line.lstrip("-* ")) for line in lines[first:])
    if _TITLE.match(title) and cites and (first < len(lines) or re.search(_PLACE, title)):
        first -= 1
    else:
        first = len(lines)
        while first and _FOOTNOTE.match(lines[first - 1]):
            first -= 1
    if not 0 < first < len(lines) or answer[spans[first][0] :].rstrip().casefold() in wording.text:
        return len(answer)
    return spans[first - 1][1]
