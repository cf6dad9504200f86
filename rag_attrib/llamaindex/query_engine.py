"""`guard_query_engine`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.llms import LLM
from llama_index.core.query_engine import MultiStepQueryEngine, SubQuestionQueryEngine
from llama_index.core.schema import NodeWithScore, QueryBundle

from ..errors import SetupError
from ..guard.guard import Guard, ensure_guard
from .evidence.recording import recorded_in
from .responses import ResponseGate
from .turn import RecordedTurn, Setup


def guard_query_engine(
    engine: BaseQueryEngine,
    guard: Guard | None = None,
    *,
    answer_key: str | None = None,
    repair_with: LLM | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> GuardedQueryEngine:
    """An engine whose answers are cited or refused. The verdict is in `response.metadata["rag_attrib"]`.

    `answer_key` names the text field to check, where the engine has an `output_cls`. `repair_with` mends the drafts
    that no LlamaIndex LLM wrote. `metadata` goes into each verdict.
    """
    if not isinstance(engine, BaseQueryEngine):
        raise SetupError(f"guard_query_engine needs a LlamaIndex query engine, not {type(engine).__name__}.")
    return GuardedQueryEngine(engine, Setup(ensure_guard(guard), repair_with, metadata, answer_key))


class GuardedQueryEngine(BaseQueryEngine):
    def __init__(self, engine: BaseQueryEngine, setup: Setup) -> None:
        super().__init__(engine.callback_manager)
        self.engine, self.guard, self._setup = engine, setup.guard, setup

    def _get_prompt_modules(self) -> dict[str, Any]:
        return {}

    def get_prompts(self) -> dict[str, Any]:
        return self.engine.get_prompts()

    def update_prompts(self, prompts_dict: dict[str, Any]) -> None:
        self.engine.update_prompts(prompts_dict)

    def retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self.engine.retrieve(query_bundle)

    def _query(self, query_bundle: QueryBundle) -> Any:
        gate = self._gate(query_bundle)
        with recorded_in(gate.turn.recording):
            response = self.engine.query(query_bundle)
        return gate.check(response)

    async def _aquery(self, query_bundle: QueryBundle) -> Any:
        gate = self._gate(query_bundle)
        with recorded_in(gate.turn.recording):
            response = await self.engine.aquery(query_bundle)
        return await gate.acheck(response)

    def _gate(self, query_bundle: QueryBundle) -> ResponseGate:
        answers_first = isinstance(self.engine, SubQuestionQueryEngine | MultiStepQueryEngine)
        return ResponseGate(RecordedTurn(self._setup, query_bundle.query_str), answers_first)
