"""Read a request from a logged row, under our field names or those of RAGAS, DeepEval, LangSmith and Langfuse."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import InputError
from .cells import decoded, is_missing, read_label, read_sources
from .sources import Sources


def plain_name(name: object) -> str:
    """The same for `output_answer`, `outputAnswer`, `output.answer` and `Output Answer`."""
    return "".join(filter(str.isalnum, str(name))).casefold()


def _names(names: str, *boxes: str) -> tuple[str, ...]:
    return tuple(plain_name(box + name) for box in boxes for name in names.split())


_INPUTS, _OUTPUTS = ("input", "inputs", "input.kwargs"), ("output", "outputs", "outputs.output")
_BOXES = _names(" ".join((*_INPUTS, *_OUTPUTS, "metadata")), "")  # the objects in which tracers keep a run's fields
_QUESTIONS, _ANSWERS = "question user_input input query", "answer response actual_output"
_CONTEXTS = "retrieved_contexts retrieval_context contexts context source_documents documents source_nodes"
NAMES = {
    "question": (*_names(_QUESTIONS, "", *_INPUTS), *_names("args messages", *_INPUTS), "inputs"),
    "answer": (
        *_names(_ANSWERS, "", *_OUTPUTS),
        *_names("output result content messages", *_OUTPUTS),
        *_names("output outputs", ""),
    ),
    # Where a chain returns both documents and `sources`, those are only their names.
    "sources": ("sources", *_names(f"{_CONTEXTS} sources", "", *_OUTPUTS, *_INPUTS, "metadata")),
    "id": _names("id trace_id run_id", ""),
    "supported": _names("supported", "", "metadata"),
}
_ROLES = {"question": ("user", "human"), "answer": ("assistant", "ai")}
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
                self._flat |= {box + plain_name(name): value for name, value in self._flat.pop(box).items()}

    @property
    def id(self) -> Any:
        value = self._find("id")
        return None if value is _ABSENT else json.loads(json.dumps(value, default=str))

    @property
    def label(self) -> bool | None:
        value = self._find("supported")
        return None if value is _ABSENT else read_label(value)

    def request(self) -> LoggedRequest:
        question, answer, sources = map(self._find, ("question", "answer", "sources"))
        if answer is _ABSENT:
            raise self._lacks("answer")
        answer = _text(answer, "answer")
        if answer.strip():  # a run that failed may have logged nothing else
            for name, value in (("sources", sources), ("question", question)):
                if value is _ABSENT and (name == "sources" or name in self._layout.fields):
                    raise self._lacks(name)
        sources = read_sources(
            None if sources is _ABSENT else sources, self._layout.separator, "actualoutput" in self._flat
        )
        return LoggedRequest("" if question is _ABSENT else _text(question, "question"), answer, sources)

    def _find(self, name: str) -> Any:
        """The field's value; None if the row has its place, with nothing in it."""
        if name in self._layout.fields:
            values = [_at(self._row, self._layout.fields[name])]
        else:
            values = [self._flat[alias] for alias in NAMES[name] if alias in self._flat]
        return next((value for value in values if not is_missing(value)), None if values else _ABSENT)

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


def _text(value: Any, name: str) -> str:
    """A string, a number as a data frame writes one, a chat message, or the last message of a chat by its speaker."""
    if isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
        said = [item for item in value if item.get("role", item.get("type")) in _ROLES[name]]
        value = said[-1] if said and (name == "question" or said[-1] is value[-1]) else value
    if isinstance(value, Mapping) and "content" in value:
        value = value["content"]
    if name == "question" and isinstance(value, list) and len(value) < 2:  # a traced function's arguments
        value = value[0] if value else None
    if value is None or type(value) in (int, float):
        return "" if value is None else str(value)
    if not isinstance(value, str):
        raise InputError(
            f"The {name} must be a string, not {type(value).__name__}. Point to its text with --field {name}=PLACE. "
            "If this is a whole table saved by columns, save it by rows: to_json(orient='records')."
        )
    return value
