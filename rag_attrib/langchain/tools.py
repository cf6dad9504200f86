"""One tool call of a guarded agent. What a model wrote inside it is checked before anything else sees it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from ..adapters.tools import checked_result
from ..adapters.written import appears_in, is_written, letters, repeats
from ..core.sources import as_source
from ..guard.guard import Guard
from . import outputs
from .hooks import install
from .messages import EVIDENCE_KEY
from .shield import Event, Shield, innermost


class ToolCall:
    def __init__(self, guard: Guard, request: Any) -> None:
        install()
        self._guard, self._call, self._config = guard, request.tool_call, request.runtime.config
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
            yield
        except Exception as error:
            if (safe := self.shield.safe_error(error)) is error:
                raise
            raise safe from error
        finally:
            self._config.update(before)
            innermost.reset(token)

    def events(self) -> list[Event]:
        tokens = self.shield.tokens(self._written) if self._written else []
        return tokens + self.shield.ends(self.result)

    def finish(self, result: Any, stop: threading.Event | None = None) -> None:
        self.shield.returned(str(result.content if isinstance(result, ToolMessage) else result))
        self._replies, self._evidence = self.shield.replies(), self.shield.evidence()
        self._retrieved = " ".join(as_source(item).text for item in self._evidence)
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
            return _with_parts(value, self._checked)
        text = outputs.text_of(value)
        if not any(repeats(text, reply, f"{prompt} {self._retrieved}") for reply, prompt in self._replies):
            return value
        return value if (checked := self._check(text)) == text else _with_text(value, checked)

    def _message(self, message: ToolMessage) -> ToolMessage:
        """The result, with the documents behind it. If a model wrote it, they are its only evidence."""
        text, evidence = str(message.text), None
        if is_written(text, self._replies, self._retrieved):
            self._written, evidence = self._check(text), self._evidence
            if self._written != text:
                message, self.replaced = _with_text(message, self._written), AIMessage(self._written)
        else:
            own = letters(text)
            quoted = [document for document in self.shield.documents() if appears_in(document.page_content, own)]
            # A tool that adds much to its documents is evidence as a whole.
            if 2 * sum(len(letters(document.page_content)) for document in quoted) > len(own):
                evidence = quoted
        if self._replies:
            message.artifact = self._checked(message.artifact)
        if evidence is not None:
            message.response_metadata[EVIDENCE_KEY] = [as_source(item).to_dict() for item in evidence]
        return message


def _with_text(value: Any, text: str) -> Any:
    if isinstance(value, str):
        return text
    return value.model_copy(update={"content": text, "additional_kwargs": {}, "response_metadata": {}})


def _with_parts(value: Any, change: Callable[[Any], Any]) -> Any:
    """A container with `change` made to each part, or the same one if none changes."""
    if isinstance(value, list | tuple):
        items = [change(item) for item in value]
        same = all(new is old for new, old in zip(items, value, strict=True))
        return value if same else items if isinstance(value, list) else tuple(items)
    changes = {key: new for key, old in (outputs.fields_of(value) or {}).items() if (new := change(old)) is not old}
    return outputs.with_fields(value, changes) if changes else value
