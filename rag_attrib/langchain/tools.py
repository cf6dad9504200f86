"""One tool call of a guarded agent. What a model wrote inside it is checked before anything else sees it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.tools import ToolException

from ..adapters.fields import map_parts
from ..adapters.tools import HIDDEN_ERROR, beside_replies, echoes
from ..adapters.turn import Turn
from ..adapters.watching import harmless
from ..adapters.written import is_written, letters
from ..core.verdict import METADATA_KEY
from ..errors import SetupError
from ..guard.case import Rewrite, Trace
from . import outputs
from .evidence import Evidence
from .exposure import ExposureCheck, hiding, quotes_a_model
from .graphs import enclosing
from .listeners import Listeners
from .messages import chat_in
from .options import Options
from .recorder import Recorder, recorded
from .repair import NO_MODEL, Repair
from .results import behind, read_by, record, unique

logger = logging.getLogger("rag_attrib")

_RELAYED = ("on_tool", "on_retriever", "on_custom_event")
_NOTHING_READ = (
    "A model wrote the result of the tool %r, and no documents were seen that it read. "
    "If the tool searches, call store.as_retriever().invoke(query) in place of store.similarity_search(query)."
)


class ToolCall(Turn):
    def __init__(self, options: Options, request: Any) -> None:
        self._options, self._request, self._call, config = options, request, request.tool_call, request.runtime.config
        self._recorder = recorder = ExposureCheck(config) if options.guard.gates else Recorder()
        self._around = Evidence(options, chat_in(request.state), config, Recorder(), enclosing(config))
        asked = " ".join(value for value in self._call["args"].values() if isinstance(value, str))
        trace = Trace()
        with harmless(options.guard):
            trace = Trace.of(**self._around.trace())
        super().__init__(options.guard, asked, trace)
        self._result: Any = None
        self._shown: AIMessage | None = None  # if a model wrote the result
        self.held = held = Listeners(config, recorder, _RELAYED) if self.guard.gates else None
        # Where nothing is written into the result, the agent's recorder must follow the tool onto any thread.
        inner = (held.config, held.context) if held else recorded(config, recorder, self._around.outer)
        self._inner, self.context = inner

    @contextmanager
    def running(self) -> Iterator[None]:
        """The tool is run with this very config, which is made for the one call, so it is changed in place."""
        config = self._request.runtime.config
        before = dict(config)
        config.update(self._inner)
        try:
            with hiding(self._recorder if self.guard.gates else Recorder(), ToolException(HIDDEN_ERROR)):
                yield
        finally:
            config.update(before)

    def finish(self, result: Any, stop: threading.Event | None = None) -> Any:
        with harmless(self.guard):
            seen = self._recorder
            last, self._stop, self._replies = seen.answers()[-1:], stop, seen.replies()
            self.current = self._read = read_by(last[0], seen, seen.prompts()) if last else unique(seen.documents())
            self._retrieved = " ".join(source.text for source in self._read)
            self._check = cache(lambda text: self.check_inside(self._call["name"], text, stop)[0])
            result = self._result = self._checked(result)
        return result

    def end(self) -> None:
        if self.held:
            if self._shown:
                self.held.show(AIMessageChunk(content=str(self._shown.text)))
            self.held.end(self._shown, on_tool_end=lambda _: self._result, on_tool_error=self._fit_error)

    def _fit_error(self, error: BaseException) -> BaseException:
        return ToolException(HIDDEN_ERROR) if quotes_a_model(error, self._recorder) else error

    def _checked(self, value: Any) -> Any:
        """A model's text may be anywhere in a result: in an artifact, or in any field of a `Command`'s update."""
        if isinstance(value, ToolMessage) and value.tool_call_id == self._call["id"]:
            return self._message(value)
        if not isinstance(value, str | BaseMessage):
            return map_parts(value, self._checked)
        return outputs.with_checked(value, self._replies, self._retrieved, self._check) if self.guard.gates else value

    def _message(self, message: ToolMessage) -> ToolMessage:
        """The result, with the documents behind it. If a model wrote it, they are its only evidence."""
        text, recorder = str(message.text), self._recorder
        direct = getattr(self._request.tool, "return_direct", False) and message.status != "error"
        if self.guard.gates and not (direct or self._read or recorder.retrievals()):
            text = beside_replies(text, self._replies)
        # As from a tool that finds a query correct. An echo is no evidence, and the call has shown it already.
        echoed = echoes(self._call["args"], text)
        passed_in = echoed and letters(text) in letters(str(self._call["args"]))
        written = not passed_in and is_written(text, self._replies, self._retrieved)
        # A direct result is the app's own word, unless a model wrote it or it is not what the tool retrieved.
        retold = bool(recorder.documents()) and not recorder.documents(letters(text), sure=True)
        answers = direct and (written or retold or echoed)
        if written and not (self._read or recorder.retrievals()):
            logger.warning(_NOTHING_READ, self._call["name"])
        artifact = self._checked(message.artifact) if self._replies else message.artifact
        shown = self._as_answer(text) if answers else self._check(text) if written and self.guard.gates else text
        if self.guard.gates:
            message, self._shown = outputs.retold(message, shown), AIMessage(shown) if written or answers else None
            message.artifact = artifact
            if (evidence := self._read if written or answers else behind(message, recorder, 0)) is not None:
                record(message, evidence)
        if self.record:
            message.response_metadata[METADATA_KEY] = self.record
        return message

    def _as_answer(self, text: str) -> str:
        """Judge a direct result as the agent's answer, against the whole conversation's evidence."""
        self._around.look_back()
        known, self.question = self._around.sources(), self._around.question()
        self.earlier = [source for source in known if source.earlier]
        self.current = unique([*(source for source in known if not source.earlier), *self._read])
        return self.close(text, self._stop)

    def rewriter(self) -> Rewrite | None:
        """Only an answer is repaired: by its writer, or else by the agent's model."""
        if not self.draft:
            return None
        options = replace(
            self._options, is_model=False, repair_with=self._options.repair_with or self._around.outer.model
        )
        repair = Repair(None, options, self._around.given, self._recorder, self.context, self.draft, outputs.text_of)
        if asker := repair.asker(self._stop):
            return asker
        raise SetupError(NO_MODEL)
