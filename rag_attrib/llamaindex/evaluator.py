"""`GroundingEvaluator`: the guard's verdict as a LlamaIndex evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from llama_index.core.async_utils import asyncio_run
from llama_index.core.evaluation import BaseEvaluator, EvaluationResult

from ..core.verdict import Status
from ..errors import InputError
from ..guard.case import Case
from ..guard.guard import Guard, ensure_guard
from ..runtime import off_loop
from .evidence.nodes import originals


class GroundingEvaluator(BaseEvaluator):
    """Scores a response by its support. It is no gate: `RetryQueryEngine` returns a failing answer in the end."""

    def __init__(self, guard: Guard | None = None) -> None:
        self.guard = ensure_guard(guard)

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts_dict: dict[str, Any]) -> None:
        """It has no prompts."""

    async def aevaluate(
        self, query: str | None = None, response: str | None = None, contexts: Sequence[Any] | None = None, **_: Any
    ) -> EvaluationResult:
        if response is None or contexts is None:
            raise InputError("GroundingEvaluator needs a response and its contexts.")
        verdict = await off_loop(partial(self.guard.review, Case.of(query or "", response, contexts)))
        failed = verdict.status == Status.ERROR
        unsupported = [f"Unsupported: {claim.text}" for claim in verdict.claims if not claim.supported]
        return EvaluationResult(
            query=query,
            response=response,
            contexts=[source.text for source in verdict.sources],
            passing=verdict.passed,
            score=None if failed else verdict.support,
            feedback="\n".join([verdict.reason or "The sources support every claim.", *unsupported]),
            invalid_result=failed,
            invalid_reason=verdict.reason if failed else None,
        )

    async def aevaluate_response(self, query: str | None = None, response: Any = None, **_: Any) -> EvaluationResult:
        if response is None:
            raise InputError("GroundingEvaluator needs a response.")
        return await self.aevaluate(query, str(response), originals(response.source_nodes, []))

    def evaluate_response(self, query: str | None = None, response: Any = None, **_: Any) -> EvaluationResult:
        return asyncio_run(self.aevaluate_response(query, response))
