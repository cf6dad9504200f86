"""The user's turns, without the documents and templates that an app wraps them in."""

from __future__ import annotations

import re
from itertools import chain
from typing import Any

from langchain_core.messages import BaseMessage

from ..adapters.fixed import says_something, without
from ..adapters.written import appears_in, letters
from ..core.sources import Source
from .collector import Collector
from .messages import user_turns
from .place import Place

_QUESTION_LINE = re.compile(r"^[ \t]*(?:Question|Query|Q): *(.*)$", re.M | re.I)


def asked_of_a_chain(given: Any, own: Collector) -> list[str]:
    """A memory inside the chain adds the earlier turns to the input of a step."""
    turns = [*own.history, *user_turns(given)]
    inner = [] if own.history else [user_turns(run.given) for run in own.runs.values() if run.template]
    return max([turns, *(other for other in inner if other[-1:] == turns[-1:])], key=len)


def asked_of_a_model(given: Any, prompt: list[BaseMessage], place: Place) -> list[str]:
    """The user's own words where the run has them, up to the turn that the prompt asks about."""
    turns = user_turns(prompt)
    values = [value for value in (place.chat, *place.inputs, *(run.given for run in place.above)) if value is not given]
    chats = [said for said in map(user_turns, values) if said and letters(said[-1])]
    # A step may have rewritten the question as a new turn, and then ask about the one before.
    earlier = (said[: n + 1] for said in chats for n in reversed(range(len(said) - 1)) if says_something(said[n]))
    last = letters("".join(turns[-1:]))
    said = next((said for said in chain(chats, earlier) if not turns or appears_in(said[-1], last)), turns)
    return turns if said[-1:] == turns[-1:] and len(turns) > len(said) else said


def less_evidence(turn: str, evidence: list[Source]) -> str:
    """With its sources in the question, a scorer would find that the answer doesn't need them."""
    texts = (source.text for source in evidence if not source.earlier or len(source.text) < len(turn))
    bare = without(turn, filter(says_something, texts))
    lines = _QUESTION_LINE.findall(bare) if bare != turn else []
    return lines[-1] if lines else bare
