"""One tool call of a guarded agent. What a model wrote inside it is checked before anything else sees it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import ToolException

from ..adapters.conversation import chat_evidence
from ..adapters.fields import map_parts
from ..adapters.tools import HIDDEN_ERROR, checked_result, echoes
from ..adapters.watching import harmless
from ..adapters.written import is_written, repeats
from ..core.sources import Source
from ..core.verdict import METADATA_KEY, Verdict
from ..errors import SetupError
from ..guard.case import Case, Trace
from . import outputs
from .collector import Collector
from .evidence import behind, quoted, read_by, record, unique
from .hooks import install
from .messages import chat_in
from .options import Options
from .repair import NO_MODEL, Repair
from .scene import Scene
from .shield import Event, Shield, innermost
from .surroundings import surroundings
from .watch import Watch


def is_direct(request: Any) -> bool:
    """Whether the tool's result goes to the user as the answer."""
    return bool(getattr(request.tool, "return_direct", False))


def _is_answer(request: Any, result: Any, run: Collector, written: bool) -> bool:
    """A direct result needs a check if a model wrote it, in the tool or as an argument, or if the tool says other
    things than it retrieved. Any other is the app's own word."""
    if not (is_direct(request) and isinstance(result, ToolMessage)) or result.status == "error":
        return False
    retold = bool(run.documents("")) and not run.documents(str(result.text), sure=True)
    return written or retold or echoes(request.tool_call["args"], str(result.text))


def watch_result(options: Options, request: Any, result: Any, stop: threading.Event | None = None) -> Any:
    """A direct result under "flag" or "shadow"."""
    with harmless(options.guard):
        return _watched(options, request, result, stop)
    return result


def _watched(options: Options, request: Any, result: Any, stop: threading.Event | None) -> Any:
    config = request.runtime.config
    run, text = surroundings(config.get("callbacks")), outputs.text_of(outputs.find_answer(result, None))
    found = behind(text, run)
    if not _is_answer(request, result, run, found is not None and quoted(text, run) is None):
        return result
    scene, inner = (
        Scene(options, chat_in(request.state), config, Collector()),
        run.documents("") if found is None else found,
    )

    def sources(_: Any) -> list[Any]:
        return [*scene.sources(), *inner]

    watch = Watch(
        replace(options, sources=sources, tools=frozenset()),
        chat_in(request.state),
        config,
        streams=True,
        on_loop=False,
    )
    watch.judge(result, stop)
    return watch.flagged(result)


class ToolCall:
    def __init__(self, options: Options, request: Any) -> None:
        install(options.guard)
        self._options, self._request = options, request
        self._guard, self._call, self._config = options.guard, request.tool_call, request.runtime.config
        self.shield = Shield(self._config)
        self.result: Any = None
        self.replaced: AIMessage | None = None  # for a memory in the tool to store, if the draft didn't pass
        self._written = ""  # the checked text, if a model wrote the result

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """The tool is run with this very config, which is made for the one call, so it is changed in place."""
        before, token = dict(self._config), innermost.set(self.shield)
        self._config.update(self.shield.inner(self._config, listening=True))
        try:
            with self.shield.hiding(ToolException(HIDDEN_ERROR)):
                yield
        finally:
            self._config.update(before)
            innermost.reset(token)

    def events(self) -> list[Event]:
        tokens = self.shield.tokens(self._written) if self._written else []
        return tokens + self.shield.ends(self.result)

    def finish(self, result: Any, stop: threading.Event | None = None) -> None:
        self.shield.returned(str(result.content if isinstance(result, ToolMessage) else result))
        last, self._stop = self.shield.answers()[-1:], stop
        self._replies = self.shield.replies()
        self._evidence = read_by(last[0], self.shield) if last else unique(self.shield.documents())
        self._retrieved = " ".join(source.text for source in self._evidence)
        self._check = cache(lambda text: checked_result(self._guard, self._call["args"], text, self._evidence, stop))
        self.result = self._checked(result)
        if self.shield.saves and not self._written:  # a memory gets the reply even if the tool doesn't return it
            reply = "".join(generation.text for generation in self.shield.answers()[-1:])
            if reply and (checked := self._check(reply)) != reply:
                self.replaced = AIMessage(checked)

    def _checked(self, value: Any) -> Any:
        """A model's text may be anywhere in a result: in an artifact, or in any field of a `Command`'s update."""
        if isinstance(value, ToolMessage) and value.tool_call_id == self._call["id"]:
            return self._message(value)
        if not isinstance(value, str | BaseMessage):
            return map_parts(value, self._checked)
        text = outputs.text_of(value)
        if not any(repeats(text, reply, f"{prompt} {self._retrieved}") for reply, prompt in self._replies):
            return value
        return value if (checked := self._check(text)) == text else _with_text(value, checked)

    def _message(self, message: ToolMessage) -> ToolMessage:
        """The result, with the documents behind it. If a model wrote it, they are its only evidence."""
        text = str(message.text)
        written = is_written(text, self._replies, self._retrieved)
        evidence: list[Source] | None = self._evidence if written else quoted(text, self.shield)
        verdict = self._as_answer(text) if _is_answer(self._request, message, self.shield, written) else None
        if written or verdict:
            self._written, evidence = verdict.text if verdict else self._check(text), self._evidence
            if self._written != text:
                message, self.replaced = _with_text(message, self._written), AIMessage(self._written)
        if verdict:
            message.response_metadata[METADATA_KEY] = verdict.to_dict()
        if self._replies:
            message.artifact = self._checked(message.artifact)
        if evidence is not None:
            record(message, evidence)
        return message

    def _as_answer(self, text: str) -> Verdict:
        """Judge a direct result as the agent's answer, against the whole conversation's evidence."""
        scene = Scene(self._options, chat_in(self._request.state), self._config, self.shield)
        known, scene.output = scene.sources(), text
        current = [*(source for source in known if not source.earlier), *self._evidence]
        sources = chat_evidence([source for source in known if source.earlier], unique(current))
        case = Case.of(scene.question(), text, sources, trace=Trace.of(**scene.trace()))
        if self._guard.on_ungrounded == "repair":
            calls = [g.call for g in surroundings(self._config.get("callbacks")).generations.values() if g.call]
            model = self._options.repair_with or next((call[0] for call in reversed(calls)), None)  # the agent's
            scene.options = replace(self._options, is_model=False, repair_with=model)
            if not (repair := Repair(scene, self.shield, None, outputs.text_of)).possible:
                raise SetupError(NO_MODEL)
            case = replace(case, repair_with=repair.aask if self._stop else repair.ask)
        return self._guard.deliverable(self._guard.review(case, self._stop))


def _with_text(value: Any, text: str) -> Any:
    if isinstance(value, str):
        return text
    return value.model_copy(update={"content": text, "additional_kwargs": {}, "response_metadata": {}})
