"""Ask the model that wrote a draft to mend it. Only that model and the steps that parse its reply run again."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import reduce
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.messages.ai import add_usage
from langchain_core.runnables import RunnableSequence

from ..adapters.repair import counterpart, request_for
from ..adapters.written import appears_in, letters, repeats
from ..core.verdict import Verdict
from ..errors import ScoringError
from ..guard.case import Rewrite
from ..text.control import defuse
from . import outputs
from .listeners import repairing
from .messages import as_messages
from .options import Options
from .recorder import Generation, Recorder

NO_MODEL = (
    "on_ungrounded='repair' needs a LangChain model to ask, and none wrote this answer. "
    "Pass one to the wrapper: repair_with=model."
)
_TOOL_OPTIONS = ("tools", "tool_choice", "tool_config", "parallel_tool_calls", "functions", "function_call")


class Repair:
    """One call's attempts. `first` is what `chain` made of `given`, and `read` gives the text to check in an output."""

    def __init__(
        self, chain: Any, options: Options, given: Any, seen: Recorder, context: Context, first: Any, read: Callable
    ) -> None:
        self._options, self._given, self._read, self._draft = options, given, read, read(first)
        self._context, self.outputs = context.copy(), [first]
        self._context.run(repairing.set, True)
        self._writer = writer = writer_of(self._draft, seen)
        self._replies: list[Any] = [writer.reply if writer else self._draft]
        self._model: Any = options.repair_with or (chain if options.is_model else None)
        self._settings: dict[str, Any] = {}
        if writer and writer.call:
            self._model, self._settings = writer.call[0], _without_tools(writer.call[1], writer.reply)
        self._parsers = _steps_after(chain, self._model) if writer in seen.generations[-1:] else None

    def asker(self, on_loop: object) -> Rewrite | None:
        return self._model and (self._aask if on_loop else self._ask)

    def _ask(self, failed: Verdict) -> str:
        context = self._context.copy()
        return context.run(self._take, context.run(self._model.invoke, self._messages(failed), **self._settings))

    async def _aask(self, failed: Verdict) -> str:
        asking = self._model.ainvoke(self._messages(failed), **self._settings)
        reply = await asyncio.create_task(asking, context=self._context.copy())
        return await asyncio.to_thread(self._context.copy().run, self._take, reply)

    def _messages(self, failed: Verdict) -> list[BaseMessage]:
        own = as_messages(self._given) if self._options.is_model else [HumanMessage(request_for(failed))]
        prompt = self._writer.messages if self._writer else own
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
        if self._parsers is not None:
            return reduce(lambda value, step: step.invoke(value), self._parsers, reply)
        first, named, old = self.outputs[0], self._options.answer_key, _written(self._replies[0])
        key, given = outputs.answer_key(first, named), [self._given, self._writer.messages if self._writer else []]
        text = counterpart(self._draft, old, _written(reply))
        message = reply if isinstance(reply, AIMessage) and text in (reply.text, _written(reply)) else AIMessage(text)
        stale = outputs.written_fields(first, key, old, given) if key else []
        return outputs.with_answer(
            first, key, outputs.same_kind(outputs.find_answer(first, named) or "", message), stale
        )

    def with_usage(self, message: AIMessage) -> AIMessage:
        """`message`, accounting for every attempt. The provider's own counts are of one, and so they go."""
        usages = [usage for reply in self._replies if (usage := getattr(reply, "usage_metadata", None))]
        if usages and len(self._replies) > 1:
            message.usage_metadata = reduce(add_usage, usages)
            for key in ("token_usage", "usage"):
                message.response_metadata.pop(key, None)
        return message


def writer_of(draft: str, seen: Recorder) -> Generation | None:
    """A grader or a router may have run after the model that wrote the draft."""
    replies = ((g, _written(g.reply or "")) for g in reversed(seen.answers()))
    return next((g for g, text in replies if appears_in(draft, letters(text)) or repeats(draft, text, "")), None)


def _without_tools(settings: dict[str, Any], reply: Any) -> dict[str, Any]:
    """A structured answer comes as a call of a tool that never runs. Only that one stays on offer."""
    names = [json.dumps(call["name"]) for call in getattr(reply, "tool_calls", [])]
    tools = [t for t in settings.get("tools") or [] if any(name in json.dumps(t, default=repr) for name in names)]
    kept = {key: value for key, value in settings.items() if value is not None and (names or key not in _TOOL_OPTIONS)}
    return {**kept, "tools": tools} if tools else kept


def _written(reply: Any) -> str:
    """A reply as plain text, with none of the ids and signatures that would tie it to the provider's last turn."""
    calls, text = getattr(reply, "tool_calls", None), outputs.text_of(reply)
    with suppress(ValueError):
        fields = calls[0]["args"] if calls else json.loads(text)
        text = json.dumps(fields, ensure_ascii=False) if isinstance(fields, dict) else text
    return text


def _steps_after(part: Any, model: Any) -> list[Any] | None:
    """What a chain does to `model`'s reply, or None where a function or a branch hides that."""
    for n, step in reversed(list(enumerate(part.steps if isinstance(part, RunnableSequence) else ()))):
        if (steps := _steps_after(step, model)) is not None:
            return [*steps, *part.steps[n + 1 :]]
    inner = vars(part).get("bound") or vars(part).get("runnable") or vars(part).get("chain") if part else None
    return [] if part is model else inner and _steps_after(inner, model)
