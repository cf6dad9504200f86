"""Tell the fixed text of a prompt from what was filled in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import regex

from ..text.words import content_keys, split_words
from .written import CODED, Reply, letters, pieces

_LETTER = regex.compile(rf"\\[nrt]|{CODED.pattern}|(?P<plain>\w)")
_INSIDE_A_WORD = regex.compile(r"(?<=\w)(?=\w)(?![\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])")
_PROBE = 40  # letters from the start of a value, which an app may have cut short
_FEWEST_WORDS = 3
_QUESTION_MARKS = ("?", "？", "؟")


def says_something(value: str) -> bool:
    """A keyword or two may be in the developer's own text by chance, and can't state a claim."""
    return (
        len(value.split(maxsplit=_FEWEST_WORDS)) > _FEWEST_WORDS
        or len(split_words(value[: 2 * _PROBE])) >= _FEWEST_WORDS
    )


def quoted_parts(text: str, values: Iterable[str], cut_short: bool = True) -> list[str]:
    """The values, and the sentences, lines and fields of them, that may have been filled into `text`.

    `cut_short` also gives those of which `text` has only the start.
    """
    flat, folded, found = letters(text), text.casefold(), []
    for part in {part.strip() for value in values for part in (value, *pieces(value))}:
        own = letters(part)
        # Users ask in the prompt's own words. A short question that was filled in still has its mark.
        asked = len(own) < _PROBE and part.endswith(_QUESTION_MARKS) and part[-3:].casefold() not in folded
        if (own[:_PROBE] if cut_short else own) in flat and not asked and says_something(part):
            found.append(part)
    return found


def fixed_text(
    system: list[str], said: Iterable[str], retrieved: Iterable[str], variables: Iterable[str], own: Iterable[str]
) -> list[str]:
    """A system prompt's texts, less whatever was filled into them.

    Args:
        said: What users and models wrote. Any sentence, line or field of it is cut.
        retrieved: Documents and tools' results, which are cut where they stand whole.
        variables: A template's values, which are cut even if they are a single word.
        own: Text that is fixed whoever repeats it, such as the template itself.
    """
    retrieved, known = set(retrieved), letters(" ".join(own))
    filled = {*filter(says_something, retrieved), *quoted_parts("\n".join(system), set(said) - retrieved), *variables}
    filled = {text for text in filled if letters(text[:200]) not in known}
    return [text for text in (without(text, filled) for text in system) if letters(text)]


def models_words(text: str, replies: Iterable[Reply]) -> list[str]:
    """What `text` has of some replies. A model that quotes its prompt has not written that."""
    flat, found = letters(text), []
    for reply, prompt in replies:
        shared = [piece for piece in pieces(reply) if letters(piece) in flat and says_something(piece)]
        known = letters(prompt) if shared else ""
        found += [piece for piece in shared if letters(piece) not in known]
    return found


def mostly_written(text: str, replies: list[Reply]) -> bool:
    return bool(replies) and 2 * len(letters("".join(models_words(text, replies)))) > len(letters(text))


def draws_on(answer: str, text: str) -> bool:
    """Whether most of an answer's words are in `text`."""
    used, offered = content_keys(answer), content_keys(text)
    return 2 * len(used & offered) > len(used)


def without(text: str, values: Iterable[str]) -> str:
    """`text` with a gap wherever one of `values` stands in it, in whatever case, spacing or escaping."""
    flat = letters(text)
    found = sorted(span for value in set(values) for span in _spans(value, flat)) if flat else []
    if not found:
        return text
    places = [m.span() for m in _LETTER.finditer(text) for _ in (m[0].casefold() if m["plain"] else letters(m[0]))]
    kept, done = [], 0
    for first, last in found:
        start, end = places[first][0], places[last - 1][1]
        if last - first >= _PROBE or not (_INSIDE_A_WORD.match(text, start) or _INSIDE_A_WORD.match(text, end)):
            kept += [text[done:start], "…"] if start >= done else []
            done = max(done, end)
    return "".join(kept) + text[done:]


def _spans(value: str, flat: str) -> Iterator[tuple[int, int]]:
    probe, end = letters(value[: 10 * _PROBE])[:_PROBE], 0
    while probe and (start := flat.find(probe, end)) >= 0:
        own = letters(value)
        pairs = enumerate(zip(own, flat[start : start + len(own)], strict=False))
        end = start + max(len(probe), next((n for n, (a, b) in pairs if a != b), min(len(own), len(flat) - start)))
        yield start, end
