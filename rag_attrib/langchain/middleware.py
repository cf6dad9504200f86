"""`GroundingMiddleware`: the guard for `create_agent`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain.agents.structured_output import StructuredOutputValidationError, ToolStrategy
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, ensure_config

from ..adapters.structured import Form
from ..adapters.tools import tool_names
from ..core.verdict import METADATA_KEY
from ..errors import SetupError
from ..guard.guard import Guard
from ..runtime import off_loop
from .graphs import enclosing
from .listeners import asend, send
from .model import GuardedModel, gated
from .options import Options, SourcesOption, options_of
from .outputs import calls_tools, fields_of
from .tools import ToolCall
from .watch import Watch


class _GuardedState(AgentState):
    rag_attrib: NotRequired[Annotated[bool, PrivateStateAttr]]  # never set; the recorder knows the agent by this key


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

    state_schema = _GuardedState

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
        options = options_of(guard, sources, metadata, repair_with, annotations=annotations, tools=tool_names(tools))
        self._options = replace(options, is_model=True, may_search=True)
        self.guard, self._answer_key = options.guard, answer_key

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Any]) -> Any:
        options = self._options_for(request)
        if not self.guard.gates:
            watch = _watch(options, request, on_loop=False)
            return _flagged(watch, watch.context.run(handler, request))
        try:
            return _checked(handler(_gated(request, options)), options.form)
        except StructuredOutputValidationError as error:
            return _refused(error, options.form)

    async def awrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Any]) -> Any:
        options = self._options_for(request)
        if not self.guard.gates:
            watch = _watch(options, request, on_loop=True)
            response = await asyncio.create_task(handler(request), context=watch.context)
            return await off_loop(partial(_flagged, watch, response))
        try:
            return _checked(await handler(_gated(request, options)), options.form)
        except StructuredOutputValidationError as error:
            return _refused(error, options.form)

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        call = ToolCall(self._options, request)
        try:
            with call.running():
                draft = call.context.run(handler, request)
            return call.finish(draft)
        finally:
            call.end()
            send(call.held)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        call = ToolCall(self._options, request)
        try:
            with call.running():
                draft = await asyncio.create_task(handler(request), context=call.context)
            return await off_loop(partial(call.finish, draft))
        finally:
            call.end()
            await asend(call.held)

    def _options_for(self, request: ModelRequest) -> Options:
        if recorder := enclosing(ensure_config()):
            recorder.model = request.model
        chosen: Any = request.response_format
        if chosen is None:
            return self._options
        strategy = chosen if isinstance(chosen, ToolStrategy) else ToolStrategy(getattr(chosen, "schema", chosen))
        return replace(self._options, form=Form(strategy.schema_specs, self._answer_key, self.guard.gates))


class _GatedRequest(ModelRequest):
    """Keeps the gate at the model, even where a later middleware puts in another, as a fallback does."""

    options: Options

    def override(self, **overrides: Any) -> ModelRequest:
        return _gated(super().override(**overrides), self.options)

    def __setattr__(self, name: str, value: Any) -> None:
        is_swap = name == "model" and "options" in vars(self)
        super().__setattr__(name, _guarded(value, self.options) if is_swap else value)


def _gated(request: ModelRequest, options: Options) -> ModelRequest:
    swapped = _GatedRequest(**fields_of(ModelRequest.override(request, model=_guarded(request.model, options))))
    vars(swapped)["options"] = options
    return swapped


def _guarded(model: Any, options: Options) -> Any:
    return model if isinstance(model, GuardedModel) and model.options is options else gated(model, options)


def _checked(response: ModelResponse, form: Form | None) -> ModelResponse:
    """A structured answer that didn't pass has become a plain message."""
    verdict = response.result[0].response_metadata.get(METADATA_KEY)
    if not verdict and (response.structured_response is not None or not calls_tools(response.result[0])):
        raise SetupError("A later middleware gave an answer that was not checked. List GroundingMiddleware last.")
    if form and verdict and not verdict["passed"]:
        return ModelResponse(response.result, form.refusal(verdict["text"]))
    return response


def _refused(error: StructuredOutputValidationError, form: Form | None) -> ModelResponse:
    if error.ai_message.response_metadata.get(METADATA_KEY, {}).get("passed", True):
        raise error
    return _checked(ModelResponse([error.ai_message]), form)


def _watch(options: Options, request: ModelRequest, on_loop: bool) -> Watch:
    """The agent calls its own model, which finds our callback in the watch's context."""
    prompt = [*filter(None, [request.system_message]), *request.messages]
    return Watch(options, prompt, ensure_config(), False, on_loop)


def _flagged(watch: Watch, response: ModelResponse, stop: Any = None) -> ModelResponse:
    watch.judge(response.result[0], stop)
    return replace(response, result=[watch.flagged(m) if isinstance(m, AIMessage) else m for m in response.result])
