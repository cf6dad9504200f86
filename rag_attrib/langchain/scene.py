"""The question, the evidence and the trace of one guarded call, from all that is known around it."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import get_runtime

from ..adapters.conversation import Preparation, chat_evidence, question_with_history
from ..adapters.fixed import says_something, without
from ..adapters.written import appears_in, is_written, letters
from ..core.sources import Source, Sources, as_source
from ..errors import InputError
from . import outputs
from .blocks import searched
from .collector import Collector, Generation, Run
from .evidence import by_turn, unique
from .messages import as_messages, documents_in, is_summary, is_system, is_users, user_turns
from .options import Options
from .standing import fillings, standing
from .surroundings import surroundings

_CONTEXT_KEYS = ("context", "documents", "docs")  # where LangChain's own prompts and graphs keep what was retrieved
_THREAD_KEYS = ("thread_id", "session_id")
_FRAMEWORK_KEYS = ("langgraph_", "checkpoint_", "ls_", "lc_", "thread_id")
_KEYWORDS = 40  # bytes: a question this short may well stand in a true source
_QUESTION_LINE = re.compile(r"^[ \t]*(?:Question|Query|Q): *(.*)$", re.M | re.I)


class Scene:
    """`own` sees the guarded work, and `reader` is the LLM call that wrote the answer, if not the last."""

    def __init__(
        self, options: Options, given: Any, config: RunnableConfig, own: Collector, reader: Generation | None = None
    ) -> None:
        self.options, self.given, self.config, self.own, self._reader = options, given, config, own, reader
        self.output: Any = None  # the draft, as far as it is written
        self.shared = False  # whether `own` sees other requests too
        self._outer = surroundings(config.get("callbacks"))
        self._above = self._outer.run_of(getattr(config.get("callbacks"), "parent_run_id", None)).lineage()
        self._preparation, self._context = Preparation(options.guard), None
        self._choosing = threading.Lock()
        self._chosen: list[Source] | None = None
        with suppress(RuntimeError, KeyError, AttributeError):  # outside a graph
            self._context = get_runtime().context

    def trace(self) -> dict[str, Any]:
        """`run_id` is that of the top-level run, which is the trace's."""
        metadata = self.config.get("metadata") or {}
        settings = {**metadata, **self.config.get("configurable", {})}
        own = {key: value for key, value in metadata.items() if not str(key).startswith(_FRAMEWORK_KEYS)}
        return {
            "run_id": self._outer.root or self.own.root,
            "thread_id": next((settings[key] for key in _THREAD_KEYS if settings.get(key) is not None), None),
            "metadata": {**self.options.metadata, **own},
        }

    def question(self) -> str:
        if self.options.question:
            return self.options.question(self.given)
        return question_with_history(self._asked_of_a_model() if self.options.is_model else self._asked_of_a_chain())

    def _asked_of_a_chain(self) -> list[str]:
        """A memory inside the chain adds the earlier turns to the input of a step."""
        turns = [*self.own.history, *user_turns(self.given)]
        inner = [] if self.own.history else [user_turns(run.given) for run in self.own.runs.values() if run.template]
        return max([turns, *(other for other in inner if other[-1:] == turns[-1:])], key=len)

    def _asked_of_a_model(self) -> list[str]:
        """The user's own words where the run has them. A turn of the prompt may be a template, documents and all."""
        turns, documents = user_turns(self._prompt), [source.text for source in self._documents()]
        for known in (self._chat, self._state, *self._variables, *(run.given for run in self._above)):
            said = user_turns(known) if known is not self.given else []
            if said and letters(said[-1]) and (not turns or appears_in(said[-1], letters(turns[-1]))):
                turns = turns if said[-1:] == turns[-1:] and len(turns) > len(said) else said
                break
        return [_less_documents(turn, documents) for turn in turns]

    def sources(self) -> Sources:
        earlier, current = self._results(self._prompt)
        if self._chat and self._chat != self._prompt[-len(self._chat) :]:
            before, now = self._results(self._chat)
            flat = letters(self._seen)  # a step that drops a result from this turn's prompt has judged it unfit
            shown = [source for source in now if appears_in(source.text, flat)]
            earlier, current = [*self.summarized(), *before, *earlier], [*current, *shown]
        documents = self._documents()
        found = searched(self._last.reply) if self._last else []
        # Given sources keep their places, since a citation's `source` is an index into them.
        current = [*documents, *(s for s in unique([*current, *found]) if s not in documents)]
        return self._preparation.of(chat_evidence(earlier, current, self._standing([*earlier, *current])))

    def summarized(self) -> list[Source]:
        """The evidence of the messages that a summary has replaced in this run."""
        lost = [source for turns in self._results(self._lost) for source in turns]
        return [replace(source, earlier=False) for source in chat_evidence(lost, [])]  # as much as a check would read

    def looked(self) -> bool:
        """Whether the app has a source of evidence that we can see, even if that gave nothing this time."""
        tools = self.options.may_search or any(message.type == "tool" for message in (*self._prompt, *self._chat))
        retrieved = self._outer.retrievals or self._outer.searches
        return bool(self.options.sources is not None or self._holds_context or tools or retrieved)

    def has_unplaced_text(self) -> bool:
        """Whether a graph's node has put text into the prompt that is neither the user's nor fixed system text."""
        said = fillings([self._chat, [run.given for run in self._above if not run.parent]])
        prompt = " ".join(str(message.text) for message in self._prompt if is_users(message) or is_system(message))
        fixed = sum(len(letters(source.text)) for source in self.sources())
        return bool(self._node) and len(letters(without(prompt, said))) - fixed > 2 * _KEYWORDS

    def named_sources(self, key: str) -> Any:
        places = (self._state, *self._variables) if self.options.is_model else (self.output, self.given)
        return next((fields[key] for fields in map(outputs.fields_of, places) if fields and key in fields), None)

    def chosen(self) -> list[Source]:
        """The sources that were given as a list or a function, which is called once."""
        sources: Any = self.options.sources
        with self._choosing:
            if self._chosen is None:
                given = self._prompt if self.options.is_model else self.given
                self._chosen = list(Sources.of(sources(given) if callable(sources) else sources))
            return self._chosen

    def _documents(self) -> list[Source]:
        key = self.options.sources
        if isinstance(key, str):
            value = self.named_sources(key)
            return list(Sources.of([value] if isinstance(value, str) else value or []))
        if key is not None:
            return self.chosen()
        if not self.options.is_model:
            own = self.own.documents(self._seen if self.shared else None)
            held = [*documents_in(self.given)] or [*documents_in(self.output)]
            if found := (own or held) if self.own.retrievals else (held or own):  # a bare search may be for examples
                return [as_source(document) for document in found]
        return self._documents_around()

    def _documents_around(self) -> list[Source]:
        """Other requests may share the run, so only what is in this prompt counts."""
        held = [document for place in (self._state, *self._variables) for document in documents_in(place)]
        if not (held or self._holds_context or self._outer.retrievals or self._outer.searches):
            return []
        flat = letters(self._seen)
        found = [document for document in held if appears_in(document.page_content, flat)]
        found = found or self._outer.documents(self._seen, self._above[0].depth, sure=True)
        return unique(found or (self._context_texts(flat) or held if self.options.is_model else []))

    def _context_texts(self, flat: str) -> list[Source]:
        """Evidence that the app keeps as plain text, unless a model or the user wrote it."""
        places = [outputs.fields_of(place) for place in (self._state, *self._variables)]
        values = [fields.get(key) for fields in places for key in _CONTEXT_KEYS]
        held = [source for value in values for source in _plain_sources(value) if letters(source.text)]
        said = {turn for place in (self._chat, self._state, *self._variables) for turn in user_turns(place)}
        pasted = [turn for turn in said - {source.text for source in held} if len(turn.encode()) > _KEYWORDS]
        replies = [(g.text, g.prompt) for g in self._outer.generations.values() if g.messages != self._prompt]
        own = [source for source in held if appears_in(source.text, flat) and not is_written(source.text, replies)]
        return [replace(source, text=without(source.text, pasted)) for source in own]

    def _results(self, messages: list[BaseMessage]) -> tuple[list[Source], list[Source]]:
        tools, form = self.options.tools, self.options.form

        def counts(name: str) -> bool:
            return (tools is None or name in tools) and not (form and form.is_answer(name))

        if self.options.is_model:
            return by_turn(messages, self._outer, self._above[0].depth, counts)
        return by_turn(messages, self.own, self._last.run.depth if self._last else 0, counts)

    def _standing(self, evidence: list[Source]) -> list[str]:
        settings = [value for key, value in self.config.get("configurable", {}).items() if not key.startswith("__")]
        given = [self.given, self._context, settings, [source.text for source in evidence]]
        return standing(self._prompt, self._last, [self._outer, self.own], given)

    @property
    def _holds_context(self) -> bool:
        places = (self._state, *self._variables)
        return any(key in outputs.fields_of(place) for place in places for key in _CONTEXT_KEYS)

    @property
    def _last(self) -> Generation | None:
        answers = self.own.answers()
        return self._reader or next(reversed([g for g in answers if not g.run.depth] or answers), None)

    @property
    def _prompt(self) -> list[BaseMessage]:
        if self.options.is_model:
            return self._given_messages
        return self._last.messages if self._last else []

    @cached_property
    def _given_messages(self) -> list[BaseMessage]:
        return as_messages(self.given)

    @property
    def _seen(self) -> str:
        return " ".join(str(message.text) for message in self._prompt)

    @cached_property
    def _node(self) -> Run | None:
        """A node above the tool that this call runs in belongs to another conversation."""
        return next((run for run in self._above if run.is_node and run.depth == self._above[0].depth), None)

    @property
    def _state(self) -> Any:
        return self._node and self._node.given

    @cached_property
    def _variables(self) -> list[Any]:
        """Those of the prompt templates that the steps around this call have filled, the latest first."""
        return [run.given for run in reversed(self._outer.runs.values()) if run.template and run.parent in self._above]

    @cached_property
    def _chat(self) -> list[BaseMessage]:
        """The graph's conversation, of which a prompt may hold only a part."""
        return [*self._lost, *_messages_in(self._state)] if self.options.is_model else []

    @cached_property
    def _lost(self) -> list[BaseMessage]:
        """The messages that a summary has just replaced. An earlier node of this run still had them."""
        now = _messages_in(self._state)
        if not (self._node and (summary := self.summary())):
            return []
        nodes = [run for run in self._outer.runs.values() if run.is_node and run.parent is self._node.parent]
        states = (_messages_in(node.given) for node in sorted(nodes, key=lambda run: -run.number))
        before = next((state for state in states if state and all(m.id != summary.id for m in state)), [])
        kept = {message.id for message in now}
        return [message for message in before if message.id not in kept]

    def summary(self) -> BaseMessage | None:
        return next(filter(is_summary, _messages_in(self._state)), None)


def _messages_in(state: Any) -> list[BaseMessage]:
    messages = outputs.fields_of(state).get("messages")
    return as_messages(messages) if isinstance(messages, list) else []


def _plain_sources(value: Any) -> Iterator[Source]:
    for item in value if isinstance(value, list | tuple) else [value]:
        with suppress(InputError):
            yield from [as_source(item)] if isinstance(item, str | Mapping) else []


def _less_documents(turn: str, documents: list[str]) -> str:
    """With its sources in the question, a scorer would find that the answer doesn't need them."""
    bare = without(turn, filter(says_something, documents))
    lines = _QUESTION_LINE.findall(bare) if bare != turn else []
    return lines[-1] if lines else bare
