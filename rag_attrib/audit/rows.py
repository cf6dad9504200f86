"""Read a request from a logged row, under our field names or those that evaluation and tracing tools give them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core.sources import Sources
from ..errors import InputError
from .cells import is_missing, read_label, read_sources
from .chats import evidence_of, question_of
from .messages import Message, read_blocks, read_chat, read_message, turn_evidence
from .printed import PRINTED_MESSAGE, decoded


def plain_name(name: object) -> str:
    """The same for `output_answer`, `outputAnswer`, `output.answer` and `Output Answer`."""
    return "".join(filter(str.isalnum, str(name))).casefold()


def _names(names: str, *boxes: str) -> tuple[str, ...]:
    return tuple(plain_name(box + name) for box in boxes for name in names.split())


_INPUTS, _OUTPUTS = ("input", "inputs", "input.kwargs"), ("output", "outputs", "outputs.output")
_BOXES = _names(" ".join((*_INPUTS, *_OUTPUTS, "metadata")), "")  # the objects in which tracers keep a run's fields
_QUESTIONS, _ANSWERS = "question user_input input query", "answer response actual_output"
_CONTEXTS = "retrieved_contexts retrieval_context contexts context source_documents documents source_nodes"
# Where a chain returns both documents and `sources`, those are only their names.
_SOURCES = [_names(f"{_CONTEXTS} sources", box) for box in ("", *_OUTPUTS, *_INPUTS, "metadata")]
_SOURCES[0] = ("sources", *_SOURCES[0])
_BARE = _names("context", "", *_OUTPUTS, *_INPUTS, "metadata")
_CHATS = "messages turns conversation"
NAMES = {
    "question": (
        *_names(_QUESTIONS, "", *_INPUTS),
        *_names("args messages", *_INPUTS),
        *_names(f"inputs gen_ai.input.messages {_CHATS}", ""),
    ),
    "answer": (
        *_names(_ANSWERS, "", *_OUTPUTS),
        *_names("output result content messages generations choices", *_OUTPUTS),
        *_names("output outputs gen_ai.output.messages", ""),
        *_names(_CHATS, ""),
    ),
    "sources": tuple(name for box in _SOURCES for name in box),
    "id": _names("id trace_id run_id", ""),
    "supported": _names("supported", "", "metadata"),
}
_HISTORY, _INSTRUCTIONS = _names("chat_history history", "", *_INPUTS), plain_name("gen_ai.system_instructions")
_CUT_OFF = re.compile(r"""content=(?:'|\[['"{]|".*" additional_kwargs=)|(?:\[|)\w*Message\((?:content|role)=""", re.S)
_ABSENT: Any = object()


class LoggedRequest(NamedTuple):
    question: str
    answer: str
    sources: Sources
    supported: bool | None = None

    def arguments(self) -> dict[str, Any]:
        """For `check` or `attribute`. The sources are a fresh list, so the scorer's work is not kept with the row."""
        return {"question": self.question, "answer": self.answer, "sources": list(self.sources)}


@dataclass(frozen=True)
class Layout:
    """What a log can't say of itself.

    `fields` gives the place of a field in a row, as in {"answer": "outputs.text"}. `separator` is what joins sources
    that were saved as one text; an empty one keeps the text whole. `encoding` is the file's.
    """

    fields: Mapping[str, str] = field(default_factory=dict)
    separator: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if not self.fields.keys() <= NAMES.keys() or not all(self.fields.values()):
            raise InputError(f"A field is mapped as NAME=PLACE, where NAME is one of {', '.join(NAMES)}.")

    def holds(self, column: str, name: str) -> bool:
        """Whether the field `name` may be read from this column."""
        if name in self.fields:
            return _rest(self.fields[name], column) is not None
        return plain_name(column) in NAMES[name]

    def has(self, row: Mapping[str, Any], name: str) -> bool:
        """Whether a row has the place that the field `name` is mapped to."""
        return _at(row, self.fields[name]) is not _ABSENT


class LoggedRow:
    def __init__(self, row: Any, layout: Layout) -> None:
        if not isinstance(row, Mapping):
            raise InputError(f"A row must be a JSON object, not {type(row).__name__}.")
        self._row, self._layout = row, layout
        self._flat = {plain_name(name): value for name, value in row.items()}
        traced = self._flat.keys().isdisjoint(_names(_ANSWERS, ""))  # if not, a text in `input` is the question itself
        for box in _BOXES:
            if box in self._flat and (traced or box != "input"):
                self._flat[box] = decoded(self._flat[box])
            if isinstance(self._flat.get(box), Mapping):
                self._flat |= {box + plain_name(name): value for name, value in self._flat[box].items()}
                if read_message(self._flat[box]) is None:
                    del self._flat[box]
        for name in _CHATS.split():  # these may just as well hold a count or an id
            if name in self._flat and not read_chat(decoded(self._flat[name])):
                del self._flat[name]
        self._deepeval = not self._flat.keys().isdisjoint(("actualoutput", "turns"))

    @property
    def id(self) -> Any:
        value = self._find("id")
        return None if value is _ABSENT else json.loads(json.dumps(value, default=str))

    @property
    def label(self) -> bool | None:
        value = self._find("supported")
        return None if value is _ABSENT else read_label(value)

    def request(self) -> LoggedRequest:
        question, answer, sources = self._find("question"), self._find("answer"), self._sources()
        asked = _said(question, "question")
        if answer is _ABSENT and not (isinstance(asked, list) and asked[-1].role == "assistant"):
            raise self._lacks("answer")
        reply = asked if answer is _ABSENT else _said(answer, "answer")
        text, chat = _answer_in(reply), self._chat(asked, reply)
        converses = self._deepeval or any(isinstance(said, list) and len(said) > 1 for said in (asked, reply))
        converses = converses or any(message.sources for message in chat) or "genaiinputmessages" in self._flat
        if text.strip():  # a run that failed may have logged nothing else
            for name, value in (("sources", sources), ("question", question)):
                if value is _ABSENT and (name in self._layout.fields or (name == "sources" and not converses)):
                    raise self._lacks(name)
        given = read_sources(None if sources is _ABSENT else sources, self._layout.separator, self._deepeval)
        if "sources" not in self._layout.fields:
            given = Sources(evidence_of(chat, None if sources is _ABSENT else given))
        return LoggedRequest(question_of(chat), text, given)

    def _chat(self, asked: str | list[Message], reply: str | list[Message]) -> list[Message]:
        """The row's whole conversation, which ends in the answer."""
        if isinstance(reply, str):
            calls, results, _ = turn_evidence({"tools_called": self._flat.get("toolscalled")})
            reply = [Message("assistant", reply, tuple(calls), tuple(results))]
        histories = (read_chat(decoded(self._flat.get(name))) for name in _HISTORY)
        prompt = [Message("system", read_blocks(decoded(self._flat.get(_INSTRUCTIONS))) or "")]
        if any(message.role == "user" for message in reply):  # an agent returns its input too
            return prompt + reply
        asked = [Message("user", asked)] if isinstance(asked, str) else asked
        return [*prompt, *next(filter(None, histories), []), *asked, *reply]

    def _find(self, name: str) -> Any:
        """The field's value; None if the row has its place, with nothing in it."""
        if name in self._layout.fields:
            return _first([_at(self._row, self._layout.fields[name])])
        aliases = [alias for alias in NAMES[name] if alias in self._flat]
        own = [alias for alias in aliases if alias not in _CHATS.split()]  # an empty answer is not the chat's last one
        return _first([self._flat[alias] for alias in own or aliases])

    def _sources(self) -> Any:
        """Where nothing was retrieved, what else the row has may be the ground truth, which would pass any answer.

        That is so of DeepEval's `context`, whose test runs leave an empty `retrieval_context` out.
        """
        if "sources" in self._layout.fields:
            return self._find("sources")
        for box in _SOURCES:
            if found := [name for name in box if name in self._flat and not (self._deepeval and name == "context")]:
                others = [name for name in found[1:] if name not in _BARE]
                return _first([self._flat[name] for name in (found[0], *others)])
        return _ABSENT

    def _lacks(self, name: str) -> InputError:
        names: list[str] = []
        for column, cell in self._row.items():
            inner = decoded(cell) if plain_name(column) in _BOXES else None
            names += [f"{column}.{key}" for key in inner] if isinstance(inner, Mapping) else [column]
        return InputError(f"The row has no {self._layout.fields.get(name, name)!r}. {how_to_map(name, names)}")


def read_request(row: Any, labelled: bool = False) -> LoggedRequest:
    logged = LoggedRow(row, Layout())
    return logged.request()._replace(supported=logged.label if labelled else None)


def how_to_map(name: str, columns: Iterable[object]) -> str:
    short = [repr(column) for column in columns if 0 < len(str(column)) <= 40]
    return f"Say where it is with --field {name}=NAME. The names here are: {', '.join(short[:40]) or 'none'}."


def _rest(path: str, key: object) -> str | None:
    """What is left of a dotted path after `key`, which may have dots of its own. None if it starts otherwise."""
    steps, wanted = path.split("."), plain_name(key)
    ends = range(len(steps), 0, -1)
    return next((".".join(steps[end:]) for end in ends if plain_name("".join(steps[:end])) == wanted), None)


def _at(value: Any, path: str) -> Any:
    """A number in the path picks an item of a list, and a name is looked up in every item."""
    if not path or is_missing(value):
        return value
    value = decoded(value)
    if isinstance(value, Mapping):
        keys = sorted(value, key=lambda key: (key != path, -len(str(key))))
        found = (_at(value[key], rest) for key in keys if (rest := _rest(path, key)) is not None)
        return next((item for item in found if item is not _ABSENT), _ABSENT)
    if not isinstance(value, list):
        return _ABSENT
    step, _, rest = path.partition(".")
    if step.removeprefix("-").isdecimal():
        return _at(value[int(step)], rest) if -len(value) <= int(step) < len(value) else _ABSENT
    items = [_at(item, path) for item in value]
    return _ABSENT if any(item is _ABSENT for item in items) else items


def _first(values: list[Any]) -> Any:
    return next((value for value in values if not is_missing(value)), None if values else _ABSENT)


def _said(value: Any, name: str) -> str | list[Message]:
    """A text, a number as a data frame writes one, or messages. A text that spells messages is read as those."""
    if value is None or value is _ABSENT or type(value) in (int, float):
        return str(value) if type(value) in (int, float) else ""
    read = decoded(value)
    if (text := read_blocks(read)) is not None:
        return text
    messages = read_chat(read) or read_chat([read]) or []
    spelt = isinstance(value, str) and not PRINTED_MESSAGE.match(value)
    if messages and not (spelt and not any(message.role for message in messages)):  # JSON may have its own `content`
        if messages[-1].role:
            return messages
        return [*messages[:-1], messages[-1]._replace(role="user" if name == "question" else "assistant")]
    if name == "question" and isinstance(value, list) and len(value) < 2:  # a traced function's arguments
        return _said(value[0] if value else None, name)
    if not isinstance(value, str):
        raise InputError(
            f"The {name} must be a string or a chat's messages, not {type(value).__name__}. Point to its text with "
            f"--field {name}=PLACE. If this is a table saved by columns, save it by rows: to_json(orient='records')."
        )
    if _CUT_OFF.match(value):
        raise InputError(f"The {name} starts like a printed message, and can't be read as one. Was the cell cut off?")
    return value


def _answer_in(reply: str | list[Message]) -> str:
    """A run that ends on the user's turn, or on a tool's, gave no answer."""
    if isinstance(reply, str):
        return reply
    return reply[-1].text if reply[-1].role == "assistant" else ""
