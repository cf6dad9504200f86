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
from ..errors import SetupError
from ..guard.case import Case, Trace
from ..guard.guard import Guard
from . import outputs
from .evidence import Evidence
from .messages import chat_in
from .options import Options
from .recorder import Generation, Recorder


@dataclass
class _Tree:
    """A top-level run and everything under it."""

    given: Any
    metadata: Any
    recorder: Recorder = field(default_factory=Recorder)
    runs: list[UUID] = field(default_factory=list)
    evidence: dict[Generation, Evidence] = field(default_factory=dict)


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
        self.raise_error = self.guard.gates  # a failed check is a verdict, so only a wrong set-up raises
        self._options = Options(self.guard, metadata=Trace.of(metadata=metadata).metadata)
        self._trees: dict[UUID, _Tree] = {}
        self._lock = threading.Lock()

    def _start(self, event: str, serialized: Any, given: Any, *, run_id: UUID, **run: Any) -> None:
        with self._lock:
            tree = self._trees.get(run.get("parent_run_id") or run_id) or _Tree(given, run.get("metadata"))
            tree.runs.append(run_id)
            self._trees[run_id] = tree
        getattr(tree.recorder, event)(serialized, given, run_id=run_id, **run)
        for writer in tree.recorder.answers() if self.guard.gates else ():
            if writer.event["run_id"] == run_id:
                self._evidence(tree, writer).sources()  # they are read while the LLM writes

    def _end(self, event: str, result: Any, *, run_id: UUID, **run: Any) -> None:
        if not (tree := self._trees.get(run_id)):
            return
        getattr(tree.recorder, event)(result, run_id=run_id, **run)
        with self._lock:
            for ended in tree.runs if tree.runs[0] == run_id else ():
                del self._trees[ended]
        if tree.runs[0] == run_id and event == "on_chain_end":
            tree.given = run.get("inputs") or tree.given  # a streamed run learns its input last
            for question, answer, evidence in self._answers(tree, result):
                trace = Trace.of(**evidence.trace())
                try:
                    evidence.settle(answer)
                except SetupError as error:
                    self.observe(Case.failed(str(error), answer, trace))
                else:
                    self.observe(Case.of(question, answer, evidence.sources(), trace=trace))

    on_chain_start = partialmethod(_start, "on_chain_start")  # type: ignore[assignment]
    on_tool_start = partialmethod(_start, "on_tool_start")  # type: ignore[assignment]
    on_retriever_start = partialmethod(_start, "on_retriever_start")  # type: ignore[assignment]
    on_llm_start = partialmethod(_start, "on_llm_start")  # type: ignore[assignment]
    on_chat_model_start = partialmethod(_start, "on_chat_model_start")  # type: ignore[assignment]
    on_chain_end = partialmethod(_end, "on_chain_end")  # type: ignore[assignment]
    on_retriever_end = partialmethod(_end, "on_retriever_end")  # type: ignore[assignment]
    on_llm_end = partialmethod(_end, "on_llm_end")  # type: ignore[assignment]
    on_tool_end = on_tool_error = partialmethod(_end, "on_tool_end")  # type: ignore[assignment]
    on_llm_error = on_chain_error = on_retriever_error = partialmethod(_end, "on_chain_error")  # type: ignore[assignment]

    def _evidence(self, tree: _Tree, writer: Generation, alone: bool = False) -> Evidence:
        """What is in this LLM call's own prompt keeps apart requests that run under one parent."""
        if writer not in tree.evidence:
            tree.evidence[writer] = Evidence(
                self._options, tree.given, {"metadata": tree.metadata}, tree.recorder, None
            )
        evidence = tree.evidence[writer]
        evidence.given, evidence.reader = tree.given, None if alone else writer
        return evidence

    def _answers(self, tree: _Tree, output: Any) -> list[tuple[str, str, Evidence]]:
        answers = [g for g in tree.recorder.answers() if not g.run.depth and g.text.strip()]
        writers, output = [g for g in answers if not outputs.calls_tools(g.reply)], (chat_in(output) or [output])[-1]
        if (answer := outputs.find_answer(output, None)) is not None and writers:
            evidence = self._evidence(tree, writers[-1], alone=True)
            return [(evidence.question(), outputs.text_of(answer), evidence)]
        delivered = letters(" ".join(outputs.texts_in(output)))
        finals = [writer for writer in writers if appears_in(writer.text, delivered)] or writers[-1:]
        found = [(final.text, self._evidence(tree, final)) for final in finals]
        return [(evidence.question() if len(finals) == 1 else "", text, evidence) for text, evidence in found]
