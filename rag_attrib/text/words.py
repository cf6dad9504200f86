"""The words, numbers and names of a text, in a form that can be compared across texts and scripts."""

from __future__ import annotations

import unicodedata
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

import regex
import snowballstemmer

WordKind = Literal["stop", "negation", "number", "name", "word"]


class Word(NamedTuple):
    start: int
    end: int
    key: str
    kind: WordKind


_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[\p{{L}}\p{{M}}--[{_UNSPACED}]]"
_WORD = regex.compile(
    rf"(?P<hour>\b(?:[01]?\d|2[0-4]))(?=:(?:[0-5]\d|0)\b)(?::00?\b)?|(?<=\d ?)(?i:[ap]\.?m\b)(*SKIP)(*FAIL)"
    rf"|(?<=\b\d{{4}}-)(?P<month>0[1-9]|1[0-2])(?=-\d\d)|(?P<number>\d{{1,3}}(?:[,\u202f\u00a0]\d{{3}})+(?!\d)(?:\.\d+)?|\d{{1,3}}(?:\.\d{{3}})+,\d+|\d+(?:[.,]\d+)?)"
    rf"(?:(?:st|nd|rd|th|s)\b)?|(?P<unspaced>[{_UNSPACED}ー]+)|(?<=\\)[nrt](?=\p{{Lu}}|\\)(*SKIP)(*FAIL)"
    rf"|\p{{Lu}}\p{{Ll}}{{2,}}(?=\p{{Lu}}\p{{Ll}}{{2}})|{_LETTER}+(?:['’]{_LETTER}{{1,2}}\b)?",
    regex.V1,
)
_CLUSTER = regex.compile(r"\X")
_OPENS_SENTENCE = regex.compile(r"(?r)(?:^|[.!?:;|\n•\-–—\"“(])[\s\p{So}\p{Mn}*_#\"“'‘(]*$")
_OPTIONAL_MARKS = regex.compile(r"[\u0300-\u036f\u064b-\u0652]")

_STOP = """
a able about above additionally after again all also am an and any are as at be because been before being below
between both but by can could did do does doing down during each either else etc for from further furthermore had
has have having he her here hers him his how however i if in including into is it its itself just let ll may me
might more moreover most much must my now of off on once only onto or other our out over overall own per re same
shall she should since so some such than that the their them then there therefore these they this those through thus
to too under until up upon us ve very via was we well were what when where whether which while who whom whose why
will with within would yet you your der die das den dem des ein eine einer und ist sind von zu im mit auf für el la
los las de del en un una y es le les du et est и в на с по из что это في من على إلى का की के में है से को और
"""
_NEGATION = """not no never none nor neither cannot without nothing nobody nicht kein keine keinen nie niemals nunca pas
jamais não non не нет никогда لا لم لن ليس नहीं"""
STOP_WORDS = frozenset(_STOP.split())
_NEGATIONS = frozenset(_NEGATION.split())
_UNSPACED_NEGATION = regex.compile(r"[不没未无]|ない|ません|ไม่")
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_MONTH_NAMES = "january february march april may june july august september october november december"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_NUMBER_WORDS = {
    **{word: value for value, word in enumerate(_SMALL.split())},
    **{word: 10 * value for value, word in enumerate(_TENS.split(), 2)},
    **{word: value for value, word in enumerate(_ORDINALS.split(), 1)},
    "hundred": 100,
    "dozen": 12,
}
_MONTHS = tuple(_MONTH_NAMES.split())
_OFTEN_NO_NUMBER = frozenset({"one", "first", "second", "third"})
_HAN_DIGITS = regex.compile(r"[二两三四五六七八九]")


def split_words(text: str) -> list[Word]:
    """Words in order. Scripts without spaces give overlapping pairs of characters."""
    words: list[Word] = []
    for match in _WORD.finditer(text):
        start, end = match.span()
        if match["hour"]:  # 17:00 and 5 PM are one time
            words.append(Word(start, end, str(int(match["hour"]) % 12 or 12), "number"))
        elif match["month"]:
            words.append(Word(start, end, _key(_MONTHS[int(match["month"]) - 1])[0], "name"))
        elif match["number"]:
            words.append(Word(start, end, _number(match["number"]), "number"))
        elif match["unspaced"]:
            words += _pairs(match[0], start)
        else:
            key, kind = _key(match[0])
            if kind == "number" and words and _is_tens(words[-1], text, start) and len(key) == 1:
                tens = words.pop()
                start, key = tens.start, str(int(tens.key) + int(key))
            elif kind == "word" and match[0][0].isupper() and not _opens_sentence(text, start):
                kind = "name"
            elif match[0].lower() in _OFTEN_NO_NUMBER:
                kind = "stop"
            words.append(Word(start, end, key, kind))
    return words


def content_words(text: str) -> list[Word]:
    return [word for word in split_words(text) if word.kind != "stop"]


def content_keys(text: str) -> set[str]:
    return {word.key for word in content_words(text)}


def keys(text: str) -> set[str]:
    return {word.key for word in split_words(text)}


def _opens_sentence(text: str, at: int) -> bool:
    return bool(_OPENS_SENTENCE.search(text[:at] if at < 12 else "x" + text[at - 12 : at]))


def _is_tens(word: Word, text: str, at: int) -> bool:
    return word.end + 1 == at and text[word.end] in " -" and text[word.start : word.end].lower() in _TENS.split()


def _pairs(run: str, at: int) -> list[Word]:
    clusters = [cluster.span() for cluster in _CLUSTER.finditer(run)]
    spans = [(a[0], b[1]) for a, b in pairwise(clusters)] or clusters
    words = [Word(at + a, at + b, run[a:b], "word") for a, b in spans]
    words += [Word(at + m.start(), at + m.end(), "not", "negation") for m in _UNSPACED_NEGATION.finditer(run)]
    for digit in _HAN_DIGITS.finditer(run):
        value = 2 if digit[0] == "两" else int(unicodedata.numeric(digit[0]))
        words.append(Word(at + digit.start(), at + digit.end(), str(value), "number"))
    return sorted(words)


def _number(written: str) -> str:
    """One spelling for 1,200, 1200.0 and ١٢٠٠."""
    digits = "".join(str(unicodedata.decimal(c)) if c.isdecimal() else c for c in written if not c.isspace())
    if regex.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?", digits):
        digits = digits.replace(",", "")
    elif "," in digits:
        digits = digits.replace(".", "").replace(",", ".")
    whole, _, fraction = digits.partition(".")
    return f"{whole.lstrip('0') or 0}.{fraction.rstrip('0')}".rstrip(".")


@lru_cache(maxsize=50_000)
def _key(written: str) -> tuple[str, WordKind]:
    word = unicodedata.normalize("NFKC", written).casefold().replace("’", "'")
    if word in _NEGATIONS or word.endswith("n't"):
        return "not", "negation"
    if len(word.split("'")[0]) > 1 or word.startswith("i'"):
        word = word.split("'")[0]
    if word in _NUMBER_WORDS:
        return str(_NUMBER_WORDS[word]), "number"
    if word in STOP_WORDS:
        return word, "stop"
    word = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", word[:60])))
    first = word[:1]
    language = "russian" if "а" <= first <= "я" else "arabic" if "ء" <= first <= "ي" else "english"
    # A stemmer keeps state while it works, so threads can't share one.
    return snowballstemmer.stemmer(language).stemWord(word), "word"
