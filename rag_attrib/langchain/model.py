"""`guard_model`: a model around the user's own, whose replies are checked before anything else sees them."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult, Generation, LLMResult
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.runnables import Runnable
from langchain_core.tools import StructuredTool

from ..adapters.structured import Form
from ..adapters.tools import tool_names
from ..errors import SetupError
from ..guard.guard import Guard
from .exposure import muted
from .gate import Gate
from .options import Options, SourcesOption, options_of

_RUN = ("tags", "metadata", "run_name", "run_id")
_UNKNOWN_FORM = (
    "A guarded model can't check a response_format that is bound to it. Give create_agent the plain model and "
    "middleware=[GroundingMiddleware(guard)], or call the guarded model's with_structured_output(schema)."
)


def guard_model(
    model: Runnable[Any, Any],
    guard: Guard | None = None,
    *,
    sources: SourcesOption = None,
    tools: Collection[str] | None = None,
    answer_key: str | None = None,
    annotations: bool = True,
    metadata: Mapping[str, Any] | None = None,
    repair_with: Runnable[Any, Any] | None = None,
) -> Any:
    """A model for the call that writes the answer. Keep the plain one for rewriting questions and the like.

    Args:
        sources: A list, a key of the graph's state, or a function of the prompt's messages. By default the evidence is
            the tool results, and the documents in the prompt that the graph's state holds.
        tools: The names of the tools whose results are evidence. The default is all, or with `sources`, none.
        answer_key: The one field to check under `with_structured_output`. The default is all.
        annotations, metadata, repair_with: As for `guard_chain`.
    """
    if not isinstance(model, Runnable):
        raise SetupError(f"guard_model needs a LangChain model, not {type(model).__name__}.")
    named = frozenset() if tools is None and sources is not None else tool_names(tools)
    searches = tools is not None or bool(vars(model).get("kwargs", {}).get("tools"))
    options = options_of(guard, sources, metadata, repair_with, annotations=annotations, answer_key=answer_key)
    return gated(model, replace(options, tools=named, is_model=True, may_search=searches))


def gated(model: Any, options: Options) -> Any:
    kind = GuardedLLM if isinstance(vars(model).get("bound", model), BaseLLM) else GuardedModel
    return kind(chain=muted(model) if options.guard.gates else model, options=options)


class _ModelGate(Gate):
    """It has the settings of the model, and counts tokens as that does. The model itself is `chain`."""

    def __getattr__(self, name: str) -> Any:
        value = None if name.startswith("_") else getattr(vars(self).get("chain"), name)
        if name.startswith("_") or callable(value) or isinstance(value, Runnable):  # they would go around the gate
            return super().__getattr__(name)  # type: ignore[misc]
        return value

    @property
    def _llm_type(self) -> str:
        return getattr(self.chain, "_llm_type", "rag-attrib")

    def get_token_ids(self, text: str) -> list[int]:
        return self.chain.get_token_ids(text)

    def get_num_tokens(self, text: str) -> int:
        return self.chain.get_num_tokens(text)

    def get_num_tokens_from_messages(self, *args: Any, **kwargs: Any) -> int:
        return self.chain.get_num_tokens_from_messages(*args, **kwargs)

    def generate(self, prompts: list[Any], stop: Any = None, callbacks: Any = None, **kwargs: Any) -> LLMResult:
        """How a classic chain asks a model. Through `invoke`, the call is one run and not two."""
        calls = _calls(prompts, stop, callbacks, kwargs)
        return _result([self.invoke(*given, **options) for given, options in calls])

    async def agenerate(self, prompts: list[Any], stop: Any = None, callbacks: Any = None, **kwargs: Any) -> LLMResult:
        calls = _calls(prompts, stop, callbacks, kwargs)
        return _result(await asyncio.gather(*(self.ainvoke(*given, **options) for given, options in calls)))


def _calls(prompts: list[Any], stop: Any, callbacks: Any, kwargs: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """A text model's `batch` gives a list of each setting of a run, with an entry for each prompt."""
    run = {"callbacks": callbacks, **{key: kwargs.pop(key, None) for key in _RUN}}
    each = isinstance(run["metadata"], list)
    for n, prompt in enumerate(prompts):
        config = {key: value[n] if each and isinstance(value, list) else value for key, value in run.items()}
        given = prompt if isinstance(prompt, str) else ChatPromptValue(messages=prompt)
        yield (given, config), {**kwargs, **({"stop": stop} if stop else {})}


def _result(replies: Sequence[Any]) -> LLMResult:
    return LLMResult(
        generations=[[Generation(text=r) if isinstance(r, str) else ChatGeneration(message=r)] for r in replies]
    )


def _never_runs(tool: Any) -> bool:
    """`create_agent` takes the arguments of such a tool as its structured answer."""
    return type(tool) is StructuredTool and not (tool.func or tool.coroutine)


class GuardedLLM(_ModelGate, BaseLLM):  # type: ignore[misc]
    def _generate(self, prompts: list[str], stop: Any = None, run_manager: Any = None, **kwargs: Any) -> LLMResult:
        return self.generate(prompts, stop, **kwargs)


class GuardedModel(_ModelGate, BaseChatModel):  # type: ignore[misc]
    def _resolve_model_profile(self) -> Any:
        with suppress(TypeError):  # a configurable model may have no name yet
            return self.chain.profile

    def _generate(self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=self.generate([messages], stop, **kwargs).generations[0])  # type: ignore[arg-type]

    def _stream(self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Iterator[Any]:
        return (ChatGenerationChunk(message=chunk) for chunk in self.stream(messages, stop=stop, **kwargs))

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> GuardedModel:
        answers = "response_format" in kwargs or any(map(_never_runs, tools))
        if answers and self.options.guard.gates and not self.options.form:
            raise SetupError(_UNKNOWN_FORM)
        bound = self.chain.bind_tools(tools, **kwargs)
        return self.model_copy(update={"chain": bound, "options": replace(self.options, may_search=True)})

    def with_structured_output(self, schema: Any, **kwargs: Any) -> Gate:  # type: ignore[override]
        gates = self.options.guard.gates
        if gates and (kwargs.get("include_raw") or schema is None):
            raise SetupError("A guarded model needs a schema, and gives no raw reply, since that is unchecked.")
        form = schema and Form(ToolStrategy(schema).schema_specs, self.options.answer_key, gates)
        options = replace(self.options, answer_key=None, form=None if kwargs.get("include_raw") else form)
        return Gate(chain=self.chain.with_structured_output(schema, **kwargs), options=options, name=self.get_name())
