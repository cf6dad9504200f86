"""What an agent may keep of the text that models write beside its tool calls and inside them."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from ..core.sources import Source
from ..core.verdict import Verdict
from ..errors import SetupError
from ..guard.case import Case
from ..guard.guard import Guard
from ..text.words import content_keys, split_words
from .fields import parts_of
from .fixed import says_something, without
from .written import Reply, appears_in, is_written, letters

HIDDEN_ERROR = "The tool failed. Its error is left out, since it repeats what a model wrote."
_MOST_WORDS, _LONGEST_ARGUMENT = 3, 120
_ECHO_END = r"""["'`”’»」:：\n]"""
_LABEL = re.compile(r"\w+\W?[:=(]")
_LONGEST_ANSWER = 400  # a longer result is a document, which speaks for itself


def tool_names(tools: Collection[Any] | None) -> frozenset[str] | None:
    if isinstance(tools, str):
        raise SetupError("tools= must be a list of tools or of their names.")
    return None if tools is None else frozenset(map(_name, tools))


def _name(tool: Any) -> str:
    return tool if isinstance(tool, str) else getattr(tool, "name", None) or tool.metadata.name


def tool_source(name: str, arguments: Mapping[str, Any], result: str) -> Source:
    """A plain result under its call, without which "391" says nothing.

    A model wrote the arguments. So only figures, names and the like are kept, and nothing that could state a claim.
    """
    for value in _statements(arguments):
        result = _less_echo(result, value)
    if len(result) > _LONGEST_ANSWER:
        return Source(result, title=name)
    kept = [f"{key}={value}" for key, value in arguments.items() if _states_nothing(str(value))]
    return Source(result, title=name, header=f"{name}({', '.join(kept)}) returned")


def added_to(documents: list[Source], result: str, arguments: Any, written: str) -> str:
    """The lines that a tool put beside the documents which it quotes. Not those that only label them, nor any with a
    word that a model has `written` in it. A result that quotes none may be a summary by a model that we can't see."""
    flat, said = letters(result), content_keys(written)
    if not any(appears_in(document.text, flat) for document in documents):
        return ""
    known = content_keys(str([(document.id, document.metadata) for document in documents]))
    lines = without(result, [*(document.text for document in documents), *_statements(arguments)]).splitlines()
    phrases = [letters(value) for value in _texts(arguments) if len(value.split()) > 1]
    lines = [line for line in lines if not any(phrase in letters(line) for phrase in phrases)]
    return "\n".join(x for x in lines if content_keys(_LABEL.sub("", x)) - known and not content_keys(x) & said)


def _less_echo(result: str, argument: str) -> str:
    """Many tools repeat their query, in quotes or as a heading. In running text it is a true match."""
    forms = {argument, json.dumps(argument)[1:-1], json.dumps(argument, ensure_ascii=False)[1:-1], repr(argument)[1:-1]}
    return re.sub(rf"(?:{'|'.join(map(re.escape, forms))})(?={_ECHO_END})", "…", result, count=1)


def echoes(arguments: Mapping[str, Any], result: str) -> bool:
    """Whether a result is mostly a statement that the model passed in, as that of a "think" or "answer" tool is."""
    said = [letters(value) for value in _statements(arguments)]
    own = letters(result) if said else ""
    return 2 * sum(len(value) for value in said if value in own) > len(own)


def beside_replies(result: str, replies: list[Reply]) -> str:
    """Less the whole replies in it, if it has more to say, as the rows beside a query do. Or else all of it."""
    inside = [(reply, prompt) for reply, prompt in replies if is_written(result, [(reply, prompt)])]
    whole = all(letters(reply) in letters(result) and letters(reply) not in letters(asked) for reply, asked in inside)
    rest = without(result, [reply for reply, _ in inside])
    return rest if whole and says_something(rest) and not is_written(rest, replies) else result


def _statements(value: Any) -> Iterator[str]:
    return (text for text in _texts(value) if not _states_nothing(text))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for part in (parts_of(value) or {}).values():
        yield from _texts(part)


def _states_nothing(value: str) -> bool:
    return len(value) <= _LONGEST_ARGUMENT and sum(word.kind != "number" for word in split_words(value)) <= _MOST_WORDS


def delivered_whole(guard: Guard, verdict: Verdict) -> bool:
    """If not, whatever else may repeat the draft has to go too."""
    return verdict.passed or not guard.gates


def checked_prose(guard: Guard, question: str, text: str, sources: Iterable[Any], stop: threading.Event | None) -> str:
    """Prose beside a tool call, as far as it passes. It is no answer, so no refusal takes its place."""
    verdict = guard.decide(Case.of(question, text, sources), stop)
    return verdict.text if delivered_whole(guard, verdict) or any(claim.shown for claim in verdict.claims) else ""
