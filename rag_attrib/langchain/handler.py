"""`AttributionCallbackHandler`: verdicts for a chain or an agent that is left as it is."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partialmethod
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler

from ..adapters.observer import Observer
from ..adapters.written import appears_in, letters
from ..core.verdict import Verdict
from ..guard.case import Case, Trace
from ..guard.guard import Guard
from . import outputs
from .collector import Collector, Generation
from .hooks import install
from .messages import chat_in
from .options import Options
from .scene import Scene


@dataclass
class _Tree:
    """A top-level run and everything under it."""

    given: Any
    metadata: Any
    collector: Collector = field(default_factory=Collector)
    runs: list[UUID] = field(default_factory=list)
    scenes: dict[Generation, Scene] = field(default_factory=dict)


class AttributionCallbackHandler(Observer, BaseCallbackHandler):
    """Reports a verdict on each final answer, to `on_verdict` and in `verdicts` (the latest hundred).

    It only observes: a callback can't hold back a streamed answer. To gate, use `guard_chain`, `guard_model` or
    `GroundingMiddleware`. Pass it in `config={"callbacks": [...]}`, so that nested runs reach it.
    """

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        on_verdict: Callable[[Verdict], object] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(guard, on_verdict)
        install(self.guard)
        self.raise_error = self.guard.gates  # a failed check is a verdict, so only a wrong set-up raises
        self._options = Options(self.guard, metadata=Trace.of(metadata=metadata).metadata)
        self._trees: dict[UUID, _Tree] = {}
        self._lock = threading.Lock()

    def collector_of(self, run_id: UUID) -> Collector | None:
        return tree.collector if (tree := self._trees.get(run_id)) else None

    def _start(self, event: str, serialized: Any, given: Any, *, run_id: UUID, **run: Any) -> None:
        with self._lock:
            tree = self._trees.get(run.get("parent_run_id") or run_id)
            if tree is None:
                tree = _Tree(given, run.get("metadata"))
            tree.runs.append(run_id)
            self._trees[run_id] = tree
        getattr(tree.collector, event)(serialized, given, run_id=run_id, **run)
        if (generation := tree.collector.generations.get(run_id)) and not generation.run.retrieval and self.guard.gates:
            self._scene(tree, generation).sources()  # they are read while the LLM writes

    def _end(self, event: str | None, result: Any, *, run_id: UUID, **run: Any) -> None:
        if tree := self._trees.get(run_id):
            if event:
                getattr(tree.collector, event)(result, run_id=run_id, **run)
            self._close(run_id)

    on_chain_start = partialmethod(_start, "on_chain_start")  # type: ignore[assignment]
    on_tool_start = partialmethod(_start, "on_tool_start")  # type: ignore[assignment]
    on_retriever_start = partialmethod(_start, "on_retriever_start")  # type: ignore[assignment]
    on_llm_start = partialmethod(_start, "on_llm_start")  # type: ignore[assignment]
    on_chat_model_start = partialmethod(_start, "on_chat_model_start")  # type: ignore[assignment]
    on_retriever_end = partialmethod(_end, "on_retriever_end")  # type: ignore[assignment]
    on_llm_end = partialmethod(_end, "on_llm_end")  # type: ignore[assignment]
    on_tool_end = on_tool_error = partialmethod(_end, "on_tool_end")  # type: ignore[assignment]
    on_llm_error = on_chain_error = on_retriever_error = partialmethod(_end, None)  # type: ignore[assignment]

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **run: Any) -> None:
        if tree := self._close(run_id):
            tree.given = run.get("inputs") or tree.given  # a streamed run learns its input last
            for question, answer, scene in self._answers(tree, outputs):
                self.observe(Case.of(question, answer, scene.sources(), trace=Trace.of(**scene.trace())))

    def _close(self, run_id: UUID) -> _Tree | None:
        """Forget the tree, and return it, if this run was its root."""
        with self._lock:
            tree = self._trees.get(run_id)
            if tree is None or tree.runs[0] != run_id:
                return None
            for run in tree.runs:
                del self._trees[run]
        return tree

    def _scene(self, tree: _Tree, generation: Generation, alone: bool = False) -> Scene:
        """The evidence in this LLM call's own prompt keeps apart requests that run under one parent."""
        scene = Scene(self._options, tree.given, {"metadata": tree.metadata}, tree.collector, generation)
        scene = tree.scenes.setdefault(generation, scene)
        scene.given, scene.shared = tree.given, not alone
        return scene

    def _answers(self, tree: _Tree, output: Any) -> list[tuple[str, str, Scene]]:
        writers = [g for g in tree.collector.answers() if not g.calls_tools and not g.run.depth and g.text.strip()]
        if chat := chat_in(output):
            output = chat[-1]
        if (answer := outputs.find_answer(output, None)) is not None and writers:
            scene = self._scene(tree, writers[-1], alone=True)
            return [(scene.question(), outputs.text_of(answer), scene)]
        delivered = letters(" ".join(outputs.texts_in(output)))
        finals = [writer for writer in writers if appears_in(writer.text, delivered)] or writers[-1:]
        scenes = [self._scene(tree, final) for final in finals]
        return [(s.question() if len(finals) == 1 else "", f.text, s) for f, s in zip(finals, scenes, strict=True)]
