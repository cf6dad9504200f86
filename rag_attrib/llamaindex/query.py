"""`guard_query_engine`."""

from __future__ import annotations

from functools import partial
from typing import Any

from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.query_engine import MultiStepQueryEngine, SubQuestionQueryEngine
from llama_index.core.schema import NodeWithScore, QueryBundle

from ..errors import SetupError
from ..guard.guard import Guard, ensure_guard
from ._private import with_synthesizers
from .nodes import recording
from .responses import ResponseGate


def guard_query_engine(
    engine: BaseQueryEngine, guard: Guard | None = None, *, answer_key: str | None = None
) -> GuardedQueryEngine:
    """An engine whose answers are cited or refused. The verdict is in `response.metadata["rag_attrib"]`.

    `answer_key` names the text field to check, where the engine has an `output_cls`.
    """
    if not isinstance(engine, BaseQueryEngine):
        raise SetupError(f"guard_query_engine needs a LlamaIndex query engine, not {type(engine).__name__}.")
    return GuardedQueryEngine(engine, ensure_guard(guard), answer_key)


class GuardedQueryEngine(BaseQueryEngine):
    def __init__(self, engine: BaseQueryEngine, guard: Guard, answer_key: str | None = None) -> None:
        super().__init__(engine.callback_manager)
        self.engine, self.guard, self.answer_key = engine, guard, answer_key

    def _get_prompt_modules(self) -> dict[str, Any]:
        return {"engine": self.engine}

    def retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self.engine.retrieve(query_bundle)

    def _query(self, query_bundle: QueryBundle) -> Any:
        gate = ResponseGate(self.guard, query_bundle.query_str, self.answer_key)
        with recording() as trail:
            response = with_synthesizers(self.engine, partial(_ReadAhead, gate)).query(query_bundle)
        return gate.check(response, trail.evidence(response))

    async def _aquery(self, query_bundle: QueryBundle) -> Any:
        gate = ResponseGate(self.guard, query_bundle.query_str, self.answer_key)
        with recording() as trail:
            response = await with_synthesizers(self.engine, partial(_ReadAhead, gate)).aquery(query_bundle)
        return await gate.acheck(response, trail.evidence(response))


class _ReadAhead:
    """Stands in for a response synthesizer, and starts on the evidence as the LLM does."""

    def __init__(self, gate: ResponseGate, engine: Any, synthesizer: Any) -> None:
        self._synthesizer, self._gate = synthesizer, gate
        self._answers_first = isinstance(engine, SubQuestionQueryEngine | MultiStepQueryEngine)

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._synthesizer, name)
        if name not in ("synthesize", "asynthesize"):
            return method

        def synthesize(query: Any, nodes: list[NodeWithScore], additional_source_nodes: Any = None, **rest: Any) -> Any:
            self._gate.preparation.of((additional_source_nodes or []) if self._answers_first else nodes)
            response = method(query, nodes, additional_source_nodes, **rest)
            return self._awaited(response) if name == "asynthesize" else self._noted(response)

        return synthesize

    def _noted(self, response: Any) -> Any:
        return self._gate.written_by(self._synthesizer, response)

    async def _awaited(self, response: Any) -> Any:
        return self._noted(await response)
