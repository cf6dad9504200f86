"""The guard as its users see it: its options, and the ways to put an answer before it."""

from __future__ import annotations

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from ..cite.markers import DEFAULT_MARK, DEFAULT_TRIM_NOTICE, strip_markers
from ..core.entailment import Verifier
from ..core.limits import at_most_too_many, check_request, work_of
from ..core.request import Request
from ..core.sources import Sources
from ..core.verdict import Status, UngroundedError, Verdict
from ..errors import InputError, LimitError, ScoringError, SetupError
from ..gate.calibration import Calibration
from ..gate.support import GateName
from ..models.api.judge import LlmJudge
from ..runtime import off_loop, sized, spawn
from ..scorers.arc_jsd import ArcJsd
from ..scorers.base import Scorer
from .callbacks import checked_callback
from .case import Case, Rewrite, Trace
from .checker import DEFAULT_REFUSAL, Checker
from .options import as_facts, as_verifier, chosen_threshold, fitting_calibration, is_line, one_of, require, within
from .policy import Policy
from .remote import Remote
from .shadow import Backlog, Counts

logger = logging.getLogger("rag_attrib")

_BATCH_AHEAD = 4


class Guard(Checker):
    """Checks answers against their sources. One guard serves any number of threads and tasks.

    Args:
        scorer: `ArcJsd` or `Camab`. The default is ARC-JSD on a small local model.
        server: The URL of `rag-attrib serve`, whose models and threshold are then used in place of this process's.
        threshold: The least support, 0 to 1, that a claim needs. The default is the calibration's.
        on_ungrounded: "refuse" the answer, "trim" or "mark" its unsupported claims, have the LLM "repair" it, or
            "raise". "flag" and "shadow" deliver every answer as written, and "shadow" doesn't wait for the check.
        refusal: What is shown in place of a refused answer, or a function of the verdict that gives it.
        on_verdict: Called with every verdict, draft included, on a worker thread or the caller's.
        facts: Sources for every check, after the given ones.
        judge: An `LlmJudge`, a LangChain chat model or a LlamaIndex LLM, which decides the doubtful answers.
        calibration: A `Calibration`, or the path of one.
        gate: "calibrated" combines JSD, the verifier and the literals. "jsd" is JSD alone, and "paper" the ARC-JSD
            paper's rule, whose threshold is in bits. Those two load no verifier.
        verifier: A folder with the verifier's base models, for use offline, or any object with a `read` method.
        markers: Whether to write `[1]` after each supported claim.
        references: Whether to end the text with a list of the cited sources.
        mark: What "mark" writes after each unsupported claim.
        trim_notice: The line that ends a trimmed answer, or None for none.
        deadline: Seconds after which a check, with its repairs, gives up and refuses.
        reasoning: Whether the LLM's chat template opens a reasoning block, so that a draft starts inside one. While
            that is not known, a trimmed stream is held.
        max_repairs: How often "repair" asks for a new answer before it refuses.
        sample: The share of answers that "shadow" checks.
        queue_size: The most answers that wait for a "shadow" check. More are dropped.
    """

    def __init__(
        self,
        scorer: Scorer | None = None,
        *,
        server: str | None = None,
        threshold: float | None = None,
        on_ungrounded: Policy = "refuse",
        refusal: str | Callable[[Verdict], str] = DEFAULT_REFUSAL,
        on_verdict: Callable[[Verdict], object] | None = None,
        facts: Iterable[Any] = (),
        judge: Any = None,
        calibration: Calibration | str | os.PathLike[str] | None = None,
        gate: GateName = "calibrated",
        verifier: Verifier | str | os.PathLike[str] | None = None,
        markers: bool = True,
        references: bool = False,
        mark: str = DEFAULT_MARK,
        trim_notice: str | None = DEFAULT_TRIM_NOTICE,
        deadline: float | None = None,
        reasoning: bool | None = None,
        max_repairs: int = 1,
        sample: float = 1.0,
        queue_size: int = 256,
    ) -> None:
        require(isinstance(scorer, Scorer | None), "scorer must be ArcJsd(...) or Camab(...). Give a model to them.")
        require(server is None or scorer is verifier is None, "With server=, the server has the scorer and verifier.")
        one_of("on_ungrounded", on_ungrounded, Policy)
        one_of("gate", gate, GateName)
        require(verifier is None or gate == "calibrated", f"gate={gate!r} uses no verifier. Drop one of the two.")
        require(within(deadline, 1e-9, threading.TIMEOUT_MAX), "deadline must be a positive number of seconds.")
        require(isinstance(refusal, str) or callable(refusal), "refusal must be a string, or a function that gives it.")
        checked_callback(refusal if callable(refusal) else None, "refusal")
        require(is_line(mark), "mark must be one line of text, such as ' [unverified]'.")
        require(not trim_notice or is_line(trim_notice), "trim_notice must be one line of text, or None.")
        require(isinstance(reasoning, bool | None), "reasoning must be True, False or None.")
        require(isinstance(max_repairs, int) and max_repairs >= 0, "max_repairs must be a whole number, 0 or more.")
        require(isinstance(queue_size, int) and queue_size > 0, "queue_size must be a whole number, 1 or more.")
        require(sample is not None and within(sample, 0, 1), "sample must be a share from 0 to 1.")
        require(sample == 1 or on_ungrounded == "shadow", "sample= needs 'shadow'. Other policies check every answer.")
        scorer = ArcJsd() if scorer is None and server is None else scorer
        on_mps = scorer and str(scorer.device).startswith("mps")
        require(on_ungrounded != "shadow" or not on_mps, "'shadow' works beside the app, which MPS can't. Use the CPU.")
        self.calibration = fitting_calibration(calibration, scorer, gate)
        self.threshold, self.gate = chosen_threshold(threshold, self.calibration, gate), gate
        self.scorer = scorer or Remote(server, gate, threshold, self.calibration, deadline)
        self.verifier = as_verifier(verifier, self.scorer.device) if scorer and gate == "calibrated" else None
        self.facts = as_facts(facts)
        self.judge = judge if isinstance(judge, LlmJudge | None) else LlmJudge(judge)
        self.on_ungrounded, self.refusal, self.on_verdict = on_ungrounded, refusal, checked_callback(on_verdict)
        self.markers, self.references, self.reasoning = markers, references, reasoning
        self.mark, self.trim_notice = mark, trim_notice
        self.deadline, self.max_repairs = deadline, max_repairs
        self.plain_models: dict[Hashable, bool] = {}  # whose streamed replies never started inside reasoning
        self._backlog = Backlog(sample, queue_size)
        self._require_threads()

    def check(
        self,
        *,
        question: str = "",
        answer: str,
        sources: Iterable[Any],
        repair_with: Rewrite | None = None,
        metadata: Mapping[str, Any] | None = None,
        run_id: object = None,
        thread_id: object = None,
    ) -> Verdict:
        """Judge `answer`. A failure to score gives a refusal; a wrong set-up or argument raises.

        Under "repair", `repair_with` gets a verdict that failed and returns a new answer; see `Verdict.feedback`.
        `metadata` and the ids go into the verdict.
        """
        case = Case.of(question, answer, sources, trace=Trace.of(run_id, thread_id, metadata), repair_with=repair_with)
        return self._check(case)

    async def acheck(
        self,
        *,
        question: str = "",
        answer: str,
        sources: Iterable[Any],
        repair_with: Rewrite | None = None,
        metadata: Mapping[str, Any] | None = None,
        run_id: object = None,
        thread_id: object = None,
    ) -> Verdict:
        """`check`, off the event loop. `repair_with` may be async. Cancelling it stops the scoring."""
        case = Case.of(question, answer, sources, trace=Trace.of(run_id, thread_id, metadata), repair_with=repair_with)
        return await off_loop(partial(self._check, replace(case, ends=self.ends_from_now())))

    def _check(self, case: Case, stop: threading.Event | None = None) -> Verdict:
        return self._enforce(self.submit(case) if self.on_ungrounded == "shadow" else self.review(case, stop))

    def check_many(self, requests: Iterable[Mapping[str, Any]]) -> list[Verdict]:
        """Check rows with `question`, `answer` and `sources`, in order. Neighbours share equal sources' reading."""
        verdicts: list[Verdict] = []
        pending: deque[Future[Verdict]] = deque()
        previous = Sources([])
        for row in requests:
            if not isinstance(row, Mapping) or not {"answer", "sources"} <= row.keys():
                raise InputError("Each request must be a dict with 'answer' and 'sources', and maybe 'question'.")
            previous = at_most_too_many(row["sources"]).reusing(previous)
            pending.append(spawn(partial(self.review, Case.of(row.get("question", ""), row["answer"], previous))))
            if len(pending) > _BATCH_AHEAD:
                verdicts.append(self._enforce(pending.popleft().result()))
        return verdicts + [self._enforce(future.result()) for future in pending]

    def prepare(self, sources: Iterable[Any]) -> Sources:
        """Start reading `sources` in the background. Pass the result as `sources=`, or drop it to free the work.

        Under "flag" and "shadow" nothing starts, since the work would slow the LLM's first token.
        """
        given = at_most_too_many(sources)
        whole = self.with_facts(given)
        try:
            check_request("", "", whole)
        except LimitError:
            return given  # the check will refuse them, and say why
        if given and self.gates and not self.overloaded:
            with sized(work_of("", "", whole)):
                self.scorer.prepare(whole)
        return given

    def warm_up(self) -> None:
        """Load the models, and probe the API, so that the first user doesn't wait for it. Try the judge too: a wrong
        key or name raises, and a judge that is only down is logged, since the guard works without it."""
        self.assess(Request.parse("", "It is shut.", ["It is open."]))  # wrong, so that every model reads it
        try:
            if self.judge:
                self.judge.warm_up()
        except ScoringError as error:
            logger.warning("%s", error)

    def unmarked(self, text: str, verdict: Verdict | Mapping[str, Any] | None = None) -> str:
        """An earlier reply as the LLM should see it in the history: without markers, marks, references and the trim
        notice. That is exact with the reply's `verdict`, or with what its `to_dict` gave."""
        return strip_markers(text, verdict.to_dict() if isinstance(verdict, Verdict) else verdict, self.notation)

    def submit(self, case: Case, stop: threading.Event | None = None) -> Verdict:
        """`review`, for an answer on its way to a user. Under "flag" nothing raises, and "shadow" does it later."""
        if self.on_ungrounded != "shadow":
            return self.review(case, stop, lenient=not self.gates)
        self.defer(partial(replace, case, ends=None))
        return replace(self._blank(case), status=Status.UNCHECKED, reason="Under 'shadow' the check comes later.")

    def defer(self, case: Callable[[], Case]) -> None:
        """Put a check into "shadow"'s queue. Its case is made only when its turn comes."""
        self._require_threads()
        self._backlog.add(lambda: self.review(case(), lenient=True))

    def drain(self, timeout: float | None = None) -> bool:
        """Wait for the checks that "shadow" has queued. Returns False if `timeout` seconds were not enough."""
        return self._backlog.drain(timeout)

    @property
    def shadow_counts(self) -> Counts:
        return self._backlog.counts

    def deliverable(self, verdict: Verdict) -> Verdict:
        """What an adapter may hand on: the verdict without the draft. Raises if that is the policy."""
        return self._enforce(verdict.redacted())

    def _enforce(self, verdict: Verdict) -> Verdict:
        if self.on_ungrounded == "raise" and not verdict.passed:
            raise UngroundedError(verdict)
        return verdict


def ensure_guard(guard: Guard | None) -> Guard:
    if guard is not None and not isinstance(guard, Guard):
        raise SetupError(f"guard must be a Guard, not {type(guard).__name__}. Wrap a scorer: Guard(scorer).")
    return guard or Guard()
