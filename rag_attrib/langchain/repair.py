"""Ask the model that wrote a draft to mend it. Only that model and the steps that parse its reply run again."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context
from functools import reduce
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.messages.ai import add_usage
from langchain_core.runnables import RunnableParallel, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.runnables.passthrough import RunnableAssign
from langchain_core.utils.json import parse_json_markdown

from ..adapters.fields import with_parts
from ..adapters.repair import request_for
from ..adapters.written import appears_in, letters, repeats
from ..core.verdict import Verdict
from ..errors import ScoringError
from ..text.control import defuse
from . import _private, outputs
from .collector import Generation
from .messages import as_messages
from .scene import Scene
from .shield import Shield

NO_MODEL = (
    "on_ungrounded='repair' needs a LangChain model to ask, and none wrote this answer. "
    "Pass one to the wrapper: repair_with=model."
)
_TOOL_OPTIONS = ("tools", "tool_choice", "tool_config", "parallel_tool_calls", "functions", "function_call")

Step = Callable[[Any], Any]


class Repair:
    """One call's attempts. `read` gives the text to check in an output of `chain`."""

    def __init__(self, scene: Scene, shield: Shield, chain: Any, read: Callable[[Any], str]) -> None:
        self._scene, self._shield, self._chain, self._read = scene, shield, chain, read
        self._first, self._draft = scene.output, read(scene.output)
        self._writer = _writer(shield.answers(), self._draft)
        self._model, self._options = self._find_model()
        parsed_only = self._writer is shield.latest and self._model is not None
        self._steps = _steps_after(chain, self._model) if parsed_only else None
        self._replies: list[Any] = [self._writer.reply if self._writer else self._draft]
        self.outputs: list[Any] = [self._first]

    @property
    def possible(self) -> bool:
        return self._model is not None

    def _find_model(self) -> tuple[Any, dict[str, Any]]:
        """The model to ask, and the options of its call."""
        options = self._scene.options
        if not (self._writer and self._writer.call):
            return options.repair_with or (self._chain if options.is_model else None), {}
        model, settings = self._writer.call
        names = [json.dumps(call["name"]) for call in getattr(self._writer.reply, "tool_calls", [])]
        if not names:
            return model, {
                key: value for key, value in settings.items() if key not in _TOOL_OPTIONS and value is not None
            }
        # A structured answer comes as a call of a tool that never runs. Only that one stays on offer.
        tools = [t for t in settings.get("tools") or [] if any(name in json.dumps(t, default=repr) for name in names)]
        return model, {**settings, "tools": tools or settings.get("tools")}

    def ask(self, failed: Verdict) -> str:
        context, messages = self._context(), self._messages(failed)
        return context.run(self._take, context.run(self._model.invoke, messages, **self._options))

    async def aask(self, failed: Verdict) -> str:
        asking = self._model.ainvoke(self._messages(failed), **self._options)
        reply = await asyncio.create_task(asking, context=self._context())
        return await asyncio.to_thread(self._context().run, self._take, reply)

    def _context(self) -> Context:
        return self._shield.entered(self._scene.config)[1]

    def _messages(self, failed: Verdict) -> list[BaseMessage]:
        if self._writer:
            prompt = self._writer.messages
        elif self._scene.options.is_model:
            prompt = as_messages(self._scene.given)
        else:
            prompt = [HumanMessage(request_for(failed))]
        return [*prompt, AIMessage(defuse(_written(self._replies[-1]))), HumanMessage(failed.feedback)]

    def _take(self, reply: Any) -> str:
        self._replies.append(reply)
        try:
            self.outputs.append(self._as_output(reply))
        except Exception as error:  # a parser's error quotes the reply
            raise ScoringError(f"The new answer could not be parsed ({type(error).__name__}).") from None
        return self._read(self.outputs[-1])

    def _as_output(self, reply: Any) -> Any:
        """The chain's output, had the model replied so the first time."""
        first, named, old = self._first, self._scene.options.answer_key, _written(self._replies[0])
        key, answer = outputs.answer_key(first, named), outputs.find_answer(first, named)
        given = [self._scene.given, self._writer.messages if self._writer else []]
        stale = dict.fromkeys(outputs.written_fields(first, key, old, given) if key else ())
        if self._steps is not None:
            with suppress(KeyError):  # a step needs more than the reply
                output = reduce(lambda value, step: step(value), self._steps, reply)
                is_part = isinstance(first, Mapping) and isinstance(output, Mapping)
                return with_parts(first, {**stale, **output}) if is_part else output
        text = _counterpart(self._draft, old, _written(reply))
        message = reply if isinstance(reply, AIMessage) and reply.text == text else AIMessage(text)
        return outputs.with_answer(first, key, outputs.same_kind(answer or "", message), stale)

    def count_usage(self, message: AIMessage) -> None:
        """Make `message` account for every attempt. The provider's own counts are of one, and so they go."""
        usages = [usage for reply in self._replies if (usage := getattr(reply, "usage_metadata", None))]
        if usages and len(self._replies) > 1:
            message.usage_metadata = reduce(add_usage, usages)
            for key in ("token_usage", "usage"):
                message.response_metadata.pop(key, None)


def _writer(generations: list[Generation], draft: str) -> Generation | None:
    """A grader or a router may have run after it."""
    for generation in reversed(generations):
        reply = _written(generation.reply or "")
        if appears_in(draft, letters(reply)) or repeats(draft, reply, ""):
            return generation
    return None


def _written(reply: Any) -> str:
    """A reply as plain text, with none of the ids and signatures that would tie it to the provider's last turn."""
    calls = getattr(reply, "tool_calls", None)
    text = outputs.text_of(reply)
    with suppress(ValueError):
        fields = calls[0]["args"] if calls else json.loads(text)
        text = json.dumps(fields, ensure_ascii=False) if isinstance(fields, dict) else text
    return text


def _counterpart(draft: str, old: str, new: str) -> str:
    """What stands in the reply `new` where `draft` stood in `old`, when the app's own parsing is out of reach."""
    try:
        key = next(key for key, value in parse_json_markdown(old).items() if value == draft)
    except (ValueError, AttributeError, StopIteration):
        return new
    return str(parse_json_markdown(new)[key]) if new.lstrip().startswith(("{", "```")) else new


def _steps_after(part: Any, model: Any) -> list[Step] | None:
    """What a chain does to `model`'s reply, or None where a function hides that."""
    if part is model:
        return []
    if isinstance(part, RunnableSequence):
        for n in reversed(range(len(part.steps))):
            if (steps := _steps_after(part.steps[n], model)) is not None:
                return [*steps, *(step.invoke for step in part.steps[n + 1 :])]
    for key, inner in _inner_parts(part):
        if (steps := _steps_after(inner, model)) is not None:
            return steps if key is None else [*steps, lambda value, key=key: {key: value}]  # type: ignore[misc]
    return None


def _inner_parts(part: Any) -> list[tuple[str | None, Any]]:
    """Each with the key that its output goes under."""
    if isinstance(part, RunnableWithMessageHistory):
        return [(None, inner) for inner in _private.history_parts(part)]
    if isinstance(part, RunnableWithFallbacks):
        return [(None, inner) for inner in part.runnables]
    if isinstance(part, RunnableBindingBase | RunnableAssign):
        return [(None, part.mapper if isinstance(part, RunnableAssign) else part.bound)]
    return list(_private.branches(part).items()) if isinstance(part, RunnableParallel) else []
