"""The question and the evidence of a logged conversation, by the rules that the adapters have for a live one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ..adapters.conversation import chat_evidence, question_with_history
from ..adapters.tools import echoes, tool_source
from ..core.sources import Source
from .messages import Call, Message, Result


def question_of(chat: Sequence[Message]) -> str:
    return question_with_history([message.text for message in chat if _is_users(message)])


def evidence_of(chat: Sequence[Message], given: Iterable[Source] | None) -> list[Source]:
    """`given` are the row's own sources, if it has a place for them. If not, they may be in the system prompt."""
    turn = max((number for number, message in enumerate(chat) if _is_users(message)), default=0)
    calls: dict[str, Call] = {}
    earlier: list[Source] = []
    current = list(given or ())
    known = {source.text for source in current}
    for number, message in enumerate(chat):
        calls |= {call.id: call for call in message.calls}
        for source in (*message.sources, *_returned(message.results, calls)):
            if number < turn:
                earlier.append(source)
            elif source.text not in known:
                known.add(source.text)
                current.append(source)
    prompt = [message.text for message in chat if message.role == "system"] if given is None else []
    return chat_evidence(earlier, current, dict.fromkeys(prompt))


def _is_users(message: Message) -> bool:
    return message.role in ("user", "")


def _returned(results: Iterable[Result], calls: dict[str, Call]) -> Iterator[Source]:
    for result in results:
        call = calls.get(result.id, Call("", "", {}))
        if result.documents:
            yield from result.documents
        elif result.text.strip() and not echoes(call.arguments, result.text):
            yield tool_source(result.name or call.name or "tool", call.arguments, result.text)
