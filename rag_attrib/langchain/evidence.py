"""The question, the sources and the trace of one guarded call, from all that is known around it."""

from __future__ import annotations

import threading
from asyncio import InvalidStateError
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import dropwhile, takewhile
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import get_runtime

from ..adapters.conversation import Preparation, chat_evidence, question_with_history
from ..adapters.fixed import draws_on, models_words, mostly_written, without
from ..adapters.question import question_in
from ..adapters.written import Reply, appears_in, letters
from ..core.sources import Source, Sources, as_source
from ..errors import InputError, SetupError
from . import _private
from .inherited import Held, Inherited
from .messages import (
    as_messages,
    chat_in,
    documents_in,
    entries,
    is_summary,
    is_system,
    is_users,
    system_in,
    text_in,
    user_turns,
)
from .options import Options
from .outputs import fields_of, texts_in
from .recorder import Generation, Recorder, state_of
from .results import by_turn, searched, unique
from .system import fixed

_THREAD_KEYS = ("thread_id", "session_id")
_FRAMEWORK_KEYS = ("langgraph_", "checkpoint_", "ls_", "lc_", "thread_id")
_CONTEXT_KEYS = ("context", "documents", "docs")  # where LangChain's own prompts and graphs keep what was retrieved
_PLACE_KEYS = ("title", "source", "url", "page")  # a source has these already
_KEYWORD_BYTES = 40  # a question this short may well stand in a true source
_UNSEEN = (
    "No node of this graph holds the guard or its model in a variable, so the earlier nodes were not seen, and a model "
    'may have written their results. Name those that are evidence: guard_model(model, guard, sources="context") for a '
    'key of the state, or tools=["search"]. Or keep the guarded model in a variable of the node\'s module.'
)
_INHERITED = (
    "The answer rests on text that an earlier run left in the graph's state, and a model may have written it there. "
    'If that key holds only true sources, name it: sources="context". Or retrieve them again in each run.'
)


class Evidence:
    """`own` records the guarded work, and `outer` what the app does around it. `root` is the run that called it."""

    def __init__(
        self, options: Options, given: Any, config: RunnableConfig, own: Recorder, outer: Any, root: Any = None
    ) -> None:
        self.options, self.given, self._config, self.own, self._root = options, given, config, own, root
        self.outer: Recorder = outer or Recorder()
        self.output: Any = None  # the draft, as far as it is written
        self.reader: Generation | None = None  # the LLM call that wrote it, where `own` sees other requests too
        self.remembered: list[str] = []  # what a memory put into the chain: the user's words, or a model's
        self.passed: set[str] = set()  # texts beside the answer that one of the call's gates has let through
        self._preparation, self._choosing = Preparation(options.guard), threading.Lock()
        self._chosen: list[Source] | None = None
        self._flat = lru_cache(maxsize=2)(letters)  # a stream asks for the sources again at every sentence
        self._parent = getattr(config.get("callbacks"), "parent_run_id", None)
        self._here = self.outer.run_of(self._parent)
        graph = getattr(getattr(_private.graph_run(config), "manager", None), "run_id", None)
        # A graph above the tool that this call runs in has another conversation.
        self.state = state_of(config) if self.outer.run_of(graph).depth == self._here.depth else {}
        self._inherited, self._starts = Inherited(self.state), _private.start_of(_private.graph_run(config))
        self._looked_back = False
        self._settings = [value for key, value in config.get("configurable", {}).items() if not key.startswith("__")]
        with suppress(RuntimeError, KeyError, AttributeError):  # outside a graph
            self._settings.append(get_runtime().context)

    def trace(self) -> dict[str, Any]:
        """`run_id` is that of the outermost run that is known, which is the `root` where no guard is around."""
        metadata = self._config.get("metadata") or {}
        settings = {**metadata, **self._config.get("configurable", {})}
        own = {key: value for key, value in metadata.items() if not str(key).startswith(_FRAMEWORK_KEYS)}
        return {
            "run_id": self.outer.root or self._root or self._parent or self.own.root,
            "thread_id": next((settings[key] for key in _THREAD_KEYS if settings.get(key) is not None), None),
            "metadata": {**self.options.metadata, **own},
        }

    def question(self) -> str:
        if self.options.question:
            return self.options.question(self.given)
        if self.options.is_model:
            values = [self.chat, *self.values(), *(run.given for run in self._here.lineage())]
            chats = [user_turns(value) for value in values if value is not self.given]
            return question_in(user_turns(self.prompt), chats, self._evidence())
        # A memory inside the chain adds the earlier turns to the input of a step.
        turns, inner = user_turns(self.given), [user_turns(run.given) for run in self.own.runs if not run.depth]
        return question_with_history(max([turns, *(other for other in inner if other[-1:] == turns[-1:])], key=len))

    def sources(self) -> Sources:
        evidence = self._evidence()
        return self._preparation.of([*evidence, *chat_evidence([], [], self._fixed(evidence))])

    def carried(self) -> list[Source]:
        """Evidence that later turns can't find again: what a summary replaced, and documents put into a user's turn."""
        turn = letters("".join(user_turns(self.chat)[-1:]))
        pasted = [source for source in self._documents() if appears_in(source.text, turn)] if turn else []
        return [replace(source, earlier=False) for source in chat_evidence(self._summarized(), pasted)]

    def looked(self) -> bool:
        """Whether the app has a source of evidence that we can see, even if that gave nothing this time."""
        tools = self.options.may_search or any(message.type == "tool" for message in (*self.prompt, *self.chat))
        named = self.options.is_model and any(key in fields_of(v) for v in self.values() for key in _CONTEXT_KEYS)
        retrieved = self.own.retrievals() or self.outer.retrievals()
        return bool(self.options.sources is not None or tools or named or retrieved or self._documents())

    def look_back(self) -> None:
        """Learn what was made before the graph was recorded. It may load a checkpoint, so keep it off an event loop."""
        if self._looked_back:
            return
        if self.options.is_model and self.outer.missed and self.options.sources is None:
            turn = takewhile(lambda message: not is_users(message), reversed(chat_in(self.outer.missed)))
            results = self.options.tools is None and any(isinstance(m, ToolMessage) and not m.artifact for m in turn)
            if results or {source.text for source in self._documents()} - self._retrieved():
                raise SetupError(_UNSEEN)
        self._looked_back, self._starts = True, {**self.own.starts, **self.outer.starts, **self._starts}
        held = [*self._state_evidence(), *system_in(self._graph_state)] if self._starts else []
        more_may_come = not self.options.is_model and self.options.sources is None  # from a chain's own steps
        if more_may_come or not all(map(self._inherited.is_sound, held)):
            try:
                states = [saved.checkpoint["channel_values"] for load in self._starts.values() if (saved := load())]
            except (NotImplementedError, InvalidStateError):  # the checkpointer can only be awaited
                states = [self.state]
            self._inherited.doubt(states, self.options.guard)

    def settle(self, answer: str) -> dict[str, bool]:
        """Returns the notes for later runs. Raises if `answer` rests on text of an earlier one that left none."""
        self.look_back()
        if not self._starts:
            return {}
        held = [] if self.outer.missed else self._state_evidence()
        notes = self._inherited.note([*held, *system_in(self._graph_state)], self._replies())
        unknown = self._inherited.unknown(held)
        if unknown and draws_on(answer, unknown) and not draws_on(answer, " ".join(s.text for s in self._evidence())):
            raise SetupError(_INHERITED)
        return notes

    def named_sources(self) -> Any:
        """What stands under the key that `sources=` names."""
        values = self.values() if self.options.is_model else [self.output, self.given, *self._outputs()]
        key = str(self.options.sources)
        unset = key in getattr(_private.graph_run(self._config), "channels", ())  # as where a router skips retrieval
        return next((known[key] for known in map(fields_of, values) if key in known), [] if unset else None)

    def chosen(self) -> list[Source]:
        """The sources that were given as a list or a function, which is called once."""
        sources: Any = self.options.sources
        with self._choosing:
            if self._chosen is None:
                given = self.prompt if self.options.is_model else self.given
                self._chosen = list(Sources.of(sources(given) if callable(sources) else sources))
            return self._chosen

    def _evidence(self) -> list[Source]:
        """The documents come first and keep their places, since a citation's `source` is an index into them."""
        earlier, current = self._results(self.prompt)
        if self.chat and self.chat != self.prompt[-len(self.chat) :]:
            before, now = self._results(self.chat)
            flat = self._flat(text_in(self.prompt))  # a step that drops a result from the prompt has judged it unfit
            earlier = [*self._summarized(), *before, *earlier]
            current += [source for source in now if appears_in(source.text, flat)]
        own, found = self._documents(), searched(self.last.reply) if self.last else []
        current = [*own, *(source for source in unique([*current, *found]) if source not in own)]
        earlier += self._metadata_of(current)  # which is found by its words, and costs the scorer nothing
        return sorted(chat_evidence(earlier, current), key=lambda source: source.earlier)

    def _metadata_of(self, documents: list[Source]) -> Iterator[Source]:
        """What the prompt shows of it, under its key, and neither a model nor the user wrote."""
        documents = [document for document in documents if document.metadata.keys() - _PLACE_KEYS]
        if not documents:
            return
        prompt, turns = self._flat(text_in(self.prompt)), self._turns()
        for document in documents:
            plain = {k: str(v) for k, v in document.metadata.items() if isinstance(v, str | int | float)}
            shown = {k: v for k, v in plain.items() if k not in _PLACE_KEYS and letters(f"{k}{v}") in prompt}
            if lines := [f"{k}: {v}" for k, v in shown.items() if v not in turns and not self._is_a_models(v)]:
                yield replace(document, text="\n".join(lines))

    def _is_a_models(self, value: str) -> bool:
        own = letters(value)
        return any(own in letters(reply) and own not in letters(prompt) for reply, prompt in self._replies(value))

    def _turns(self) -> set[str]:
        return {turn for value in (self.chat, *self.values()) for turn in user_turns(value)}

    def _documents(self) -> list[Source]:
        if isinstance(self.options.sources, str):
            value = self.named_sources()
            value = (value.tolist() if hasattr(value, "tolist") else value) or []
            # Of a search's whole reply, neither its query nor its own answer
            return [*map(as_source, entries(value.get("results", value) if isinstance(value, dict) else value))]
        if self.options.sources is not None:
            return self.chosen()
        flat = self._flat(text_in(self.prompt) if self.options.is_model or self.reader else self.own.prompts())
        retrieved = self.own.documents(flat, self.reader.run if self.reader else None)
        held = self._held(self.values() if self.options.is_model else [self.given, self.output])
        passed = [] if self.own.retrievals() or self.outer.retrievals() else self._outputs()  # as from a bare search
        shown = [d for d in (*held, *self._held([self.state, *passed])) if appears_in(d.page_content, flat)]
        found = _joined(retrieved, shown, self.outer.documents(flat, self._here, sure=True))
        return found or self._plain_text(flat) or _joined(held)  # which the prompt has in a form that we can't match

    def _held(self, values: Iterable[Any]) -> list[Document]:
        """The documents at the top of some values, but for those that a model wrote."""
        held = {id(document): document for value in values for document in documents_in(value)}.values()
        retrieved = self._retrieved() if held else ()
        return [d for d in held if d.page_content in retrieved or not mostly_written(d.page_content, self._replies(d))]

    def _retrieved(self) -> set[str]:
        return {document.page_content for run in (self.own, self.outer) for document in run.documents()}

    def _state_evidence(self) -> list[Held]:
        """All that the state holds, or that was filled in from it, and that may count as documents."""
        values = [self._graph_state, *self.values()] if self.options.sources is None else []
        return [*(d for value in values for d in documents_in(value)), *(source.text for source in _context(values))]

    def _plain_text(self, prompt: str) -> list[Source]:
        """Evidence that the app keeps as plain text, less what a model or the user wrote into it."""
        held = _context(self.values())
        said = self._turns() - {source.text for source in held}
        said |= set() if self.options.is_model else set(texts_in(self.given))
        pasted = [*self.remembered, *(turn for turn in said if len(turn.encode()) > _KEYWORD_BYTES)]
        shown = [source for source in held if appears_in(source.text, prompt) and not self.own.retrievals()]
        cut = [replace(s, text=without(s.text, [*pasted, *models_words(s.text, self._replies(s.text))])) for s in shown]
        return list(dict.fromkeys(source for source in cut if letters(source.text)))

    def _replies(self, about: Held | None = None) -> list[Reply]:
        return [*self.own.replies(), *self.outer.replies(), *(self._inherited.replies(about) if about else ())]

    def _results(self, messages: list[BaseMessage]) -> tuple[list[Source], list[Source]]:
        tools, form = self.options.tools, self.options.form

        def counts(name: str) -> bool:
            return (tools is None or name in tools) and not (form and form.is_answer(name))

        if self.options.is_model:
            return by_turn(messages, self.outer, self._here.depth, counts)
        return by_turn(messages, self.own, self.last.run.depth if self.last else 0, counts)

    def _fixed(self, evidence: list[Source]) -> list[str]:
        """A system message that a step added to the stored chat may be a model's summary from an earlier run. And
        where a template was filled out of our sight, and not from a graph's state, any of its text may be a user's."""
        added = [message for message in dropwhile(is_system, chat_in(self.state)) if is_system(message)]
        system = [str(message.text) for message in self.prompt if is_system(message) and message not in added]
        system = [text for text in system if text not in dict(self._inherited.replies(text))]
        if not system or (self.options.is_model and isinstance(self.given, PromptValue) and not any(self.values())):
            return []
        given, read = [self.given, self.state, self._settings], [source.text for source in evidence]
        return fixed(system, self.prompt, self.last, {self.outer, self.own}, given, read)

    def _summarized(self) -> list[Source]:
        return [source for turns in self._results(self._lost) for source in turns]

    def values(self) -> list[Any]:
        """The graph's state, then the variables of the templates that were filled for this call, the latest first."""
        if not self.options.is_model:
            return [run.given for run in reversed(self.own.runs) if run.template]
        above = self._here.lineage()
        return [self.state, *(run.given for run in reversed(self.outer.runs) if run.template and run.parent in above)]

    def _outputs(self) -> list[Any]:
        recorder = self.outer if self.options.is_model else self.own
        return [run.output for run in recorder.runs if run.depth <= (self._here.depth if self.options.is_model else 0)]

    @cached_property
    def chat(self) -> list[BaseMessage]:
        """The graph's conversation, of which a model's prompt may hold only a part."""
        return [*self._lost, *chat_in(self.state)] if self.options.is_model else []

    @cached_property
    def _lost(self) -> list[BaseMessage]:
        """The messages that a summary has just replaced. The state still had them as its model began."""
        now = chat_in(self.state)
        kept, summaries = {message.id for message in now}, {message.id for message in now if is_summary(message)}
        chats = (chat_in(generation.state) for generation in reversed(self.outer.generations) if summaries)
        before = next(
            (chat for chat in chats if (shared := kept & {m.id for m in chat}) and not shared & summaries), []
        )
        return [message for message in before if message.id not in kept]

    @property
    def _graph_state(self) -> dict[str, Any]:
        """A handler stands outside the graph, and knows its state only from the model's call."""
        return self.state or (self.last.state if self.last else {})

    @property
    def last(self) -> Generation | None:
        answers = self.own.answers()
        return self.reader or next(reversed([g for g in answers if not g.run.depth] or answers), None)

    @property
    def prompt(self) -> list[BaseMessage]:
        return self._messages if self.options.is_model else self.last.messages if self.last else []

    @cached_property
    def _messages(self) -> list[BaseMessage]:
        return as_messages(self.given)


def _context(values: Iterable[Any]) -> list[Source]:
    held: list[Source] = []
    for value in (fields_of(value).get(key) for value in values for key in _CONTEXT_KEYS):
        with suppress(InputError):
            items = value if isinstance(value, list | tuple) else [value]
            held += [as_source(item) for item in items if isinstance(item, str | dict)]
    return held


def _joined(*groups: list[Document]) -> list[Source]:
    """The first keep their order, so that a citation's `source` is an index into the app's own list."""
    documents: list[Document] = []
    for group in groups:
        known = {document.page_content for document in documents}
        documents += [document for document in group if document.page_content not in known]
    return list(dict.fromkeys(map(as_source, documents)))
