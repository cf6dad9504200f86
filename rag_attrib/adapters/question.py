"""Find the user's turns in a prompt, without the documents and templates that an app wraps them in."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import chain

from ..core.sources import Source
from .conversation import latest_turns
from .fixed import says_something, without
from .written import appears_in, letters

_QUESTION_LINE = re.compile(r"^[ \t]*(?:Question|Query|Q): *(.*)$", re.M | re.I)


def question_in(turns: list[str], chats: Iterable[list[str]], evidence: list[Source]) -> str:
    """`turns` are a prompt's in the user's role, and `chats` the user's own, wherever else the app keeps them."""
    return "\n".join(_less_evidence(turn, evidence) for turn in latest_turns(_own_turns(turns, chats)))


def _own_turns(turns: list[str], chats: Iterable[list[str]]) -> list[str]:
    """The user's own words, up to the turn that the prompt asks about."""
    chats = [said for said in chats if said and letters(said[-1])]
    # A step may have rewritten the question as a new turn, and then ask about the one before.
    earlier = (said[: n + 1] for said in chats for n in reversed(range(len(said) - 1)) if says_something(said[n]))
    last = letters("".join(turns[-1:]))
    said = next((said for said in chain(chats, earlier) if not turns or appears_in(said[-1], last)), turns)
    return turns if said[-1:] == turns[-1:] and len(turns) > len(said) else said


def _less_evidence(turn: str, evidence: list[Source]) -> str:
    """With its sources in the question, a scorer would find that the answer doesn't need them."""
    texts = (source.text for source in evidence if not source.earlier or len(source.text) < len(turn))
    bare = without(turn, filter(says_something, texts))
    lines = _QUESTION_LINE.findall(bare) if bare != turn else []
    return lines[-1] if lines else bare
