"""Tell whether a model wrote a text, after an app has parsed, cut or wrapped its reply."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate

import regex

Reply = tuple[str, str]  # what a model wrote, and its prompt

CODED = regex.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4}))")  # a character, as `repr` or JSON writes it
_NOT_A_LETTER = regex.compile(r"\\[nrt]|[^\w\\]+|\\")
_PIECE_END = regex.compile(r'\\n|[\n":]|(?<=\p{Sentence_Terminal})')
_PROBE = 80
_NO_COINCIDENCE = 20  # in bytes, since a Chinese character says more than a letter


def letters(text: str) -> str:
    """Text in a form that survives a prompt's formatting and escaping."""
    return _NOT_A_LETTER.sub("", CODED.sub(lambda code: chr(int(code[1] or code[2], 16)), text)).casefold()


def pieces(text: str) -> list[str]:
    """The parts that an app may take out of a text: sentences, lines, and what follows a label or is a JSON string."""
    return _PIECE_END.split(text)


def appears_in(text: str, flattened: str) -> bool:
    own = letters(text)
    middle = max(0, (len(own) - _PROBE) // 2)
    return own[middle : middle + _PROBE] in flattened or own[: 2 * _PROBE] in flattened


def repeats(text: str, reply: str, given: str) -> bool:
    """Whether `text` holds a part of `reply`, or is one, that can't have come from `given`."""
    own, whole = letters(text), letters(reply)
    parts = [piece[:_PROBE] for piece in map(letters, pieces(reply)) if _telling(piece)]
    shared = [part for part in (own, whole, *parts) if len(part) > 3 and part in own and part in whole]
    known = letters(given) if shared else ""
    return any(part not in known for part in shared)


def is_written(text: str, replies: Iterable[Reply], retrieved: str = "") -> bool:
    """Whether a tool's result is a model's work. A grader's "no" is in any long text, so it counts in a short one."""
    own = letters(text)
    for reply, prompt in replies:
        whole = letters(reply)
        if whole and (_telling(whole) or len(own) <= 2 * _PROBE) and appears_in(reply, own):
            return True
        if repeats(text, reply, f"{prompt} {retrieved}"):
            return True
    return False


def moves(old: str, new: str) -> list[int]:
    """Where each place in `old` is in `new`. Empty unless the shorter is the longer less some characters."""
    short, long = sorted((old, new), key=len)
    found = [-1]
    for character in short:
        found.append(long.find(character, found[-1] + 1))
        if found[-1] < 0:
            return []
    if short is old:
        return [0, *found[2:], len(new)] if new else []
    stays = set(found)
    return [0, *accumulate(int(at in stays) for at in range(len(old)))] if new else []


def _telling(flattened: str) -> bool:
    return len(flattened.encode()) >= _NO_COINCIDENCE
