"""`guard_model`: a chat model whose replies are checked before anything else sees them."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NoReturn

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import Runnable

from ..adapters.conversation import question_with_history
from ..adapters.tools import tool_names
from ..core.sources import Source
from ..errors import SetupError
from ..guard.guard import Guard, ensure_guard
from .call import Options, SourcesOption
from .chain import GuardedChain, fixed
from .messages import as_messages, tool_evidence, user_turns
from .tether import tethered

_QUESTION_LINE = re.compile(r"^[ \t]*(?:Question|Query|Q): *(.*)$", re.M | re.I)


def guard_model(
    model: Runnable[Any, Any],
    guard: Guard | None = None,
    *,
    sources: SourcesOption = None,
    tools: Collection[str] | None = None,
    annotations: bool = True,
) -> GuardedModel:
    """A model for the call that writes the answer. Keep the plain one for rewriting questions and the like.

    Args:
        sources: A list, or a function of the prompt's messages. By default the evidence is the tool results in the
            prompt; if it has none, it is the context written into the prompt.
        tools: The names of the tools whose results are evidence. The default is all.
        annotations: Whether messages carry `Citation` annotations, which makes their content a list.
    """
    if not isinstance(model, Runnable) or isinstance(sources, str):
        raise SetupError("guard_model needs a LangChain model, and sources= must be a list or a function.")
    if callable(sources):
        sources = partial(_on_messages, sources)
    elif sources is None:
        sources = partial(_on_messages, partial(_prompt_evidence, tool_names(tools)))
    return GuardedModel(tethered(model), Options(ensure_guard(guard), fixed(sources), None, annotations, _question))


class GuardedModel(GuardedChain):
    @property
    def profile(self) -> Any:
        return getattr(self.chain, "profile", None)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> GuardedModel:
        model: Any = self.chain
        return GuardedModel(model.bind_tools(tools, **kwargs), self.options)

    def with_structured_output(self, *_: Any, **__: Any) -> NoReturn:
        raise SetupError(
            "A structured output needs its answer field named: "
            "guard_chain(prompt | model.with_structured_output(...), guard, answer_key='answer')."
        )


def _on_messages(function: Callable[[list[BaseMessage]], Any], prompt: Any) -> Any:
    return function(as_messages(prompt))


def _template_question(turn: str) -> re.Match[str] | None:
    return next(reversed(list(_QUESTION_LINE.finditer(turn))), None)


def _question(prompt: Any) -> str:
    return question_with_history([m[1] if (m := _template_question(turn)) else turn for turn in user_turns(prompt)])


def _prompt_evidence(tools: frozenset[str] | None, messages: list[BaseMessage]) -> list[Source]:
    """A user's own words are no evidence, so their turn counts only where it is a filled-in template."""
    if tools is not None or any(isinstance(message, ToolMessage) for message in messages):
        return tool_evidence(messages, tools)
    sources = [Source(str(message.text)) for message in messages if isinstance(message, SystemMessage)]
    last = str(messages[-1].text) if messages and isinstance(messages[-1], HumanMessage) else ""
    if asked := _template_question(last):
        sources.append(Source(last[: asked.start()] + last[asked.end() :]))
    return sources
