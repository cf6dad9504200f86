"""`guard_model`: a chat model whose replies are checked before anything else sees them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable

from ..adapters.tools import tool_names
from ..errors import SetupError
from ..guard.guard import Guard
from .chain import GuardedChain
from .options import SourcesOption, options_of
from .tether import tethered


def guard_model(
    model: Runnable[Any, Any],
    guard: Guard | None = None,
    *,
    sources: SourcesOption = None,
    tools: Collection[str] | None = None,
    annotations: bool = True,
    metadata: Mapping[str, Any] | None = None,
    repair_with: Runnable[Any, Any] | None = None,
) -> GuardedModel:
    """A model for the call that writes the answer. Keep the plain one for rewriting questions and the like.

    Args:
        sources: A list, a key of the graph's state, or a function of the prompt's messages. By default the evidence is
            the tool results, and the documents in the prompt that the run retrieved or holds in its state.
        tools: The names of the tools whose results are evidence. The default is all, or with `sources`, none.
        annotations, metadata, repair_with: As for `guard_chain`.
    """
    if not isinstance(model, Runnable):
        raise SetupError(f"guard_model needs a LangChain model, not {type(model).__name__}.")
    options = options_of(guard, sources, annotations, metadata, repair_with)
    bound = bool(getattr(model, "kwargs", {}).get("tools"))
    options = replace(options, is_model=True, may_search=bound or tools is not None)
    options = options if tools is None else replace(options, tools=tool_names(tools))
    return GuardedModel(tethered(model) if options.guard.gates else model, options)


class GuardedModel(GuardedChain):
    @property
    def profile(self) -> Any:
        return getattr(self.chain, "profile", None)

    def __getattr__(self, name: str) -> Any:
        """`trim_messages` and the classic memories count tokens with the model."""
        if name not in ("get_num_tokens", "get_num_tokens_from_messages", "get_token_ids"):
            raise AttributeError(f"A guarded model has no {name!r}. The model itself is its .chain.")
        return getattr(self.chain, name)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> GuardedModel:
        model: Any = self.chain
        return GuardedModel(
            model.bind_tools(tools, **kwargs), replace(self.options, may_search=True), self.gives_verdict
        )

    def with_structured_output(self, *args: Any, **kwargs: Any) -> GuardedChain:
        model: Any = self.chain
        if self.options.guard.gates:
            raise SetupError(
                "A structured output needs its answer field named: "
                "guard_chain(prompt | model.with_structured_output(...), guard, answer_key='answer')."
            )
        return GuardedChain(model.with_structured_output(*args, **kwargs), self.options)
