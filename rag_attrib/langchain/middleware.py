"""`GroundingMiddleware`: the guard for `create_agent`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, StructuredOutputValidationError
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, ensure_config
from langchain_core.runnables.config import var_child_runnable_config

from ..adapters.tools import tool_names
from ..core.verdict import METADATA_KEY
from ..errors import SetupError
from ..guard.guard import Guard
from ..runtime import off_loop
from . import _private
from .hooks import install
from .model import GuardedModel
from .options import Options, SourcesOption, options_of
from .outputs import fields_of
from .shield import asend, send
from .structured import Form
from .tether import tethered
from .tools import ToolCall, is_direct, watch_result
from .watch import Watch


class GroundingMiddleware(AgentMiddleware):
    """Checks what the agent's model writes against the tools' results, from this turn and earlier ones, and the
    documents that other middleware puts into the prompt.

    List it last, so that other middleware only ever sees checked text.

    Args:
        sources: In place of those documents: a list, a key of the agent's state, or a function of the messages.
        tools: The names of the tools whose results are evidence. The default is all.
        answer_key: The one field of a `response_format` to check. The default is all.
        annotations, metadata, repair_with: As for `guard_chain`.
    """

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        sources: SourcesOption = None,
        tools: Collection[Any] | None = None,
        answer_key: str | None = None,
        annotations: bool = True,
        metadata: Mapping[str, Any] | None = None,
        repair_with: Runnable[Any, Any] | None = None,
    ) -> None:
        options = options_of(guard, sources, annotations, metadata, repair_with)
        self._options = replace(options, tools=tool_names(tools), is_model=True, may_search=True)
        self.guard, self._answer_key = options.guard, answer_key
        install(self.guard)

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Any]) -> Any:
        options = self._options_for(request)
        if not self.guard.gates:
            with _watched(options, request, on_loop=False) as watch:
                response = handler(request)
            watch.judge(response.result[0])
            return _flagged(response, watch)
        try:
            return _checked(handler(_gated(request, options)), options.form)
        except StructuredOutputValidationError as error:
            return _refused(error, options.form)

    async def awrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[Any]]) -> Any:
        options = self._options_for(request)
        if not self.guard.gates:
            with _watched(options, request, on_loop=True) as watch:
                response = await handler(request)
            await watch.ajudge(response.result[0])
            return _flagged(response, watch)
        try:
            return _checked(await handler(_gated(request, options)), options.form)
        except StructuredOutputValidationError as error:
            return _refused(error, options.form)

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        if not self.guard.gates:
            result = handler(request)
            return watch_result(self._options, request, result) if is_direct(request) else result
        call = ToolCall(self._options, request)
        try:
            with call.shielded():
                draft = handler(request)
            call.finish(draft)
        finally:
            send(call.events())
        call.shield.save(call.replaced)
        return call.result

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        if not self.guard.gates:
            result = await handler(request)
            return (
                await off_loop(partial(watch_result, self._options, request, result)) if is_direct(request) else result
            )
        call = ToolCall(self._options, request)
        try:
            with call.shielded():
                draft = await handler(request)
            await off_loop(partial(call.finish, draft))
        finally:
            await asend(call.events())
        await call.shield.asave(call.replaced)
        return call.result

    def _options_for(self, request: ModelRequest) -> Options:
        if request.response_format is None:
            return self._options
        return replace(self._options, form=Form(request.response_format, self._answer_key, self.guard.gates))


class _GatedRequest(ModelRequest):
    """Keeps the guard on the model, even where a later middleware puts in another, as a fallback does."""

    options: Options

    def override(self, **overrides: Any) -> ModelRequest:
        return _gated(super().override(**overrides), self.options)

    def __setattr__(self, name: str, value: Any) -> None:
        is_swap = name == "model" and "options" in vars(self)
        super().__setattr__(name, _guarded(value, self.options) if is_swap else value)


def _gated(request: ModelRequest, options: Options) -> ModelRequest:
    """The agent chooses how to get structured output by its model's class, so that is settled first."""
    chosen: Any = request.response_format
    if isinstance(chosen, AutoStrategy) and _private.find(_private.HAS_OWN_FORMAT)(request.model, request.tools):
        chosen = ProviderStrategy(chosen.schema)
    gated = _GatedRequest(
        **{**fields_of(request), "model": _guarded(request.model, options), "response_format": chosen}
    )
    vars(gated)["options"] = options
    return gated


def _guarded(model: Any, options: Options) -> Any:
    is_ours = isinstance(model, GuardedModel) and model.options is options
    return model if is_ours else GuardedModel(tethered(model), options)


def _checked(response: ModelResponse, form: Form | None) -> ModelResponse:
    """A structured answer that didn't pass has become a plain message."""
    message = response.result[0]
    verdict = message.response_metadata.get(METADATA_KEY)
    calls_tools = isinstance(message, AIMessage) and (message.tool_calls or message.invalid_tool_calls)
    if not verdict and (response.structured_response is not None or not calls_tools):
        raise SetupError("A later middleware gave an answer that was not checked. List GroundingMiddleware last.")
    if form and verdict and not verdict["passed"]:
        return ModelResponse(response.result, form.refusal(verdict["text"]))
    return response


def _refused(error: StructuredOutputValidationError, form: Form | None) -> ModelResponse:
    if error.ai_message.response_metadata.get(METADATA_KEY, {}).get("passed", True):
        raise error
    return _checked(ModelResponse([error.ai_message]), form)


@contextmanager
def _watched(options: Options, request: ModelRequest, on_loop: bool) -> Iterator[Watch]:
    """The agent calls its own model, which finds our callback in the context."""
    prompt = [*filter(None, [request.system_message]), *request.messages]
    watch = Watch(options, prompt, ensure_config(), streams=False, on_loop=on_loop)
    token = var_child_runnable_config.set(watch.config)
    try:
        yield watch
    finally:
        var_child_runnable_config.reset(token)


def _flagged(response: ModelResponse, watch: Watch) -> ModelResponse:
    return replace(response, result=[watch.flagged(m) if isinstance(m, AIMessage) else m for m in response.result])
