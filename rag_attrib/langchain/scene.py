"""The question, the evidence and the trace of one guarded call, from all that is known around it."""

from __future__ import annotations

import threading
from dataclasses import replace
from functools import cached_property
from itertools import dropwhile
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from ..adapters.conversation import Preparation, chat_evidence, latest_turns, question_with_history
from ..adapters.fixed import without
from ..adapters.written import appears_in, letters
from ..core.sources import Source, Sources
from . import documents, outputs
from .blocks import searched
from .collector import Collector, Generation
from .evidence import by_turn, unique
from .messages import as_messages, is_system, is_users, text_in, user_turns
from .options import Options
from .place import Place
from .question import asked_of_a_chain, asked_of_a_model, less_evidence
from .standing import fillings, standing

_THREAD_KEYS = ("thread_id", "session_id")
_FRAMEWORK_KEYS = ("langgraph_", "checkpoint_", "ls_", "lc_", "thread_id")


class Scene:
    """`own` sees the guarded work, and `reader` is the LLM call that wrote the answer, if not the last."""

    def __init__(
        self, options: Options, given: Any, config: RunnableConfig, own: Collector, reader: Generation | None = None
    ) -> None:
        self.options, self.given, self.config, self.own, self._reader = options, given, config, own, reader
        self.output: Any = None  # the draft, as far as it is written
        self.shared = False  # whether `own` sees other requests too
        self.place, self._preparation = Place(config), Preparation(options.guard)
        self._choosing = threading.Lock()
        self._chosen: list[Source] | None = None

    def trace(self) -> dict[str, Any]:
        """`run_id` is that of the top-level run, which is the trace's."""
        metadata = self.config.get("metadata") or {}
        settings = {**metadata, **self.config.get("configurable", {})}
        own = {key: value for key, value in metadata.items() if not str(key).startswith(_FRAMEWORK_KEYS)}
        return {
            "run_id": self.place.outer.root or self.own.root,
            "thread_id": next((settings[key] for key in _THREAD_KEYS if settings.get(key) is not None), None),
            "metadata": {**self.options.metadata, **own},
        }

    def question(self) -> str:
        if self.options.question:
            return self.options.question(self.given)
        if not self.options.is_model:
            return question_with_history(asked_of_a_chain(self.given, self.own))
        evidence, turns = self._evidence(), asked_of_a_model(self.given, self._prompt, self.place)
        return "\n".join(less_evidence(turn, evidence) for turn in latest_turns(turns))

    def sources(self) -> Sources:
        evidence = self._evidence()
        return self._preparation.of([*evidence, *chat_evidence([], [], self._standing(evidence))])

    def carried(self) -> list[Source]:
        """Evidence that later turns can't find again: what a summary replaced, and documents put into a user's turn."""
        turn = letters("".join(user_turns(self._chat)[-1:]))
        pasted = [source for source in self._documents() if appears_in(source.text, turn)] if turn else []
        # As much as a check would read.
        return [replace(source, earlier=False) for source in chat_evidence(self._summarized(), pasted)]

    def looked(self) -> bool:
        """Whether the app has a source of evidence that we can see, even if that gave nothing this time."""
        tools = self.options.may_search or any(message.type == "tool" for message in (*self._prompt, *self._chat))
        retrieved = self.place.outer.retrievals or self.place.outer.searches
        return bool(self.options.sources is not None or documents.has_context(self.place) or tools or retrieved)

    def has_unplaced_text(self) -> bool:
        """Whether a graph's node has put text into the prompt that is neither the user's nor fixed system text."""
        said = fillings([self._chat, self.place.above[-1].given])
        prompt = text_in(message for message in self._prompt if is_users(message) or is_system(message))
        fixed = sum(len(letters(source.text)) for source in self.sources())
        return bool(self.place.node) and len(letters(without(prompt, said))) - fixed > 2 * documents.KEYWORD_BYTES

    def named_sources(self, key: str) -> Any:
        values = self.place.inputs if self.options.is_model else (self.output, self.given)
        return next((fields[key] for fields in map(outputs.fields_of, values) if key in fields), None)

    def chosen(self) -> list[Source]:
        """The sources that were given as a list or a function, which is called once."""
        sources: Any = self.options.sources
        with self._choosing:
            if self._chosen is None:
                given = self._prompt if self.options.is_model else self.given
                self._chosen = list(Sources.of(sources(given) if callable(sources) else sources))
            return self._chosen

    def _evidence(self) -> list[Source]:
        """The documents come first and keep their places, since a citation's `source` is an index into them."""
        earlier, current = self._results(self._prompt)
        if self._chat and self._chat != self._prompt[-len(self._chat) :]:
            before, now = self._results(self._chat)
            flat = letters(text_in(self._prompt))  # a step that drops a result from the prompt has judged it unfit
            earlier = [*self._summarized(), *before, *earlier]
            current += [source for source in now if appears_in(source.text, flat)]
        own, found = self._documents(), searched(self._last.reply) if self._last else []
        current = [*own, *(source for source in unique([*current, *found]) if source not in own)]
        return sorted(chat_evidence(earlier, current), key=lambda source: source.earlier)

    def _summarized(self) -> list[Source]:
        return [source for turns in self._results(self.place.lost) for source in turns]

    def _documents(self) -> list[Source]:
        key, prompt = self.options.sources, text_in(self._prompt)
        if isinstance(key, str):
            value = self.named_sources(key)
            return list(Sources.of([value] if isinstance(value, str) else value or []))
        if key is not None:
            return self.chosen()
        if self.options.is_model:
            found = documents.around(self.place, prompt) or documents.kept_as_text(self.place, prompt)
            return found or unique(documents.held_in(self.place.inputs, self.place.outer))  # in a form we can't match
        retrieved = self.own.documents(prompt, self._last.run) if self.shared and self._last else self.own.documents()
        held = documents.held_in([self.given], self.place.outer) or documents.held_in([self.output], self.own)
        return documents.of_a_chain(retrieved, held, prompt, self.own) or documents.around(self.place, prompt)

    def _results(self, messages: list[BaseMessage]) -> tuple[list[Source], list[Source]]:
        tools, form = self.options.tools, self.options.form

        def counts(name: str) -> bool:
            return (tools is None or name in tools) and not (form and form.is_answer(name))

        if self.options.is_model:
            return by_turn(messages, self.place.outer, self.place.run.depth, counts)
        return by_turn(messages, self.own, self._last.run.depth if self._last else 0, counts)

    def _standing(self, evidence: list[Source]) -> list[str]:
        """A system message that a step added to the stored chat may be a model's summary from an earlier run."""
        added = [message for message in dropwhile(is_system, self.place.chat) if is_system(message)]
        system = [str(message.text) for message in self._prompt if is_system(message) and message not in added]
        given, seen = [self.given, self.place.settings], [self.place.outer, self.own]
        return standing(system, self._prompt, self._last, seen, given, evidence) if system else []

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
    def _chat(self) -> list[BaseMessage]:
        return self.place.chat if self.options.is_model else []
