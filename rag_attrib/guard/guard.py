"""The guard: a scorer, a gate and a policy."""

from __future__ import annotations

import inspect
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from ..core.attribution import Attribution
from ..core.limits import check_request, check_types
from ..core.request import Request
from ..core.sources import Sources
from ..core.verdict import Claim, Status, UngroundedError, Verdict
from ..errors import InputError, LimitError, ScoringError, SetupError, describe
from ..gate.calibration import Calibration
from ..gate.support import DEFAULT_THRESHOLD, PAPER_THRESHOLD, GateName
from ..models.verifier.names import BASE_MODEL
from ..models.verifier.verifier import Verifier
from ..runtime import callers, checks, off_loop
from ..scorers.arc_jsd import ArcJsd
from ..scorers.base import Scorer
from .judge import Judge
from .policy import Policy, apply_policy
from .telemetry import observe_check

logger = logging.getLogger("rag_attrib")

DEFAULT_REFUSAL = "I can't answer that from the available sources."

_BATCH_AHEAD = 4


class Guard:
    """Checks answers against their sources. One guard serves any number of threads and tasks.

    Args:
        scorer: `ArcJsd` or `Camab`. The default is ARC-JSD on a small local model.
        threshold: The least support, 0 to 1, that a claim needs. The default is the calibration's.
        on_ungrounded: "refuse" the answer, "trim" its unsupported claims, "flag" it and deliver it, or "raise".
        refusal: What is shown in place of a refused answer.
        on_verdict: Called with every verdict, draft included, on a worker thread or the caller's.
        calibration: A `Calibration`, or the path of one.
        gate: "calibrated" combines JSD, the verifier and the literals. "jsd" is JSD alone, and "paper" the ARC-JSD
            paper's rule, whose threshold is in bits. Those two load no verifier.
        verifier: A folder with the verifier's base model, for use offline.
        markers: Whether to write `[1]` after each supported claim.
        references: Whether to end the text with a list of the cited sources.
        deadline: Seconds after which a check gives up and refuses.
        reasoning: Whether the LLM's chat template opens a reasoning block, so that a draft starts inside one. While
            that is not known, a trimmed stream is held.
    """

    def __init__(
        self,
        scorer: Scorer | None = None,
        *,
        threshold: float | None = None,
        on_ungrounded: Policy = "refuse",
        refusal: str = DEFAULT_REFUSAL,
        on_verdict: Callable[[Verdict], object] | None = None,
        calibration: Calibration | str | os.PathLike[str] | None = None,
        gate: GateName = "calibrated",
        verifier: str | os.PathLike[str] | None = None,
        markers: bool = True,
        references: bool = False,
        deadline: float | None = None,
        reasoning: bool | None = None,
    ) -> None:
        self.scorer: Scorer = ArcJsd() if scorer is None else scorer
        for wrong, message in (
            (not isinstance(self.scorer, Scorer), "scorer must be ArcJsd(...) or Camab(...). Give a model to them."),
            (on_ungrounded not in get_args(Policy), f"on_ungrounded must be one of {get_args(Policy)}."),
            (gate not in get_args(GateName), f"gate must be one of {get_args(GateName)}."),
            (verifier is not None and gate != "calibrated", f"gate={gate!r} uses no verifier. Drop one of the two."),
            (not _within(threshold, 0, 1), f"threshold must be a number from 0 to 1, not {threshold!r}."),
            (not _within(deadline, 1e-9, threading.TIMEOUT_MAX), "deadline must be a positive number of seconds."),
            (not isinstance(refusal, str), "refusal must be a string."),
            (not isinstance(reasoning, bool | None), "reasoning must be True, False or None."),
        ):
            if wrong:
                raise SetupError(message)
        if gate == "paper" and (not self.scorer.leaves_one_out or calibration):
            raise SetupError("gate='paper' needs ArcJsd's sentence scores, and takes no calibration.")
        self.calibration = _fitting(calibration, self.scorer, gate)
        if threshold is None:
            default = PAPER_THRESHOLD if gate == "paper" else DEFAULT_THRESHOLD
            threshold = self.calibration.threshold if self.calibration else default
        self.threshold, self.gate, self.deadline = threshold, gate, deadline
        self.verifier = Verifier(verifier or BASE_MODEL, self.scorer.device) if gate == "calibrated" else None
        self.on_ungrounded, self.refusal, self.on_verdict = on_ungrounded, refusal, checked_callback(on_verdict)
        self.markers, self.references, self.reasoning = markers, references, reasoning
        self.plain_models: dict[Hashable, bool] = {}  # whose streamed replies never started inside reasoning

    def check(self, *, question: str = "", answer: str, sources: Iterable[Any]) -> Verdict:
        """Judge `answer`. A failure to score gives a refusal; a wrong set-up or argument raises."""
        return self._enforce(self.review(question, answer, sources))

    async def acheck(self, *, question: str = "", answer: str, sources: Iterable[Any]) -> Verdict:
        """`check`, off the event loop. Cancelling it stops the scoring."""
        return self._enforce(await self.areview(question, answer, sources))

    def check_many(self, requests: Iterable[Mapping[str, Any]]) -> list[Verdict]:
        """Check rows with `question`, `answer` and `sources`, in order. Neighbours share equal sources' reading."""
        verdicts: list[Verdict] = []
        pending: deque[Future[Verdict]] = deque()
        previous = Sources([])
        for row in requests:
            if not isinstance(row, Mapping) or not {"answer", "sources"} <= row.keys():
                raise InputError("Each request must be a dict with 'answer' and 'sources', and maybe 'question'.")
            sources = Sources.of(row["sources"])
            previous = previous if list(sources) == list(previous) else sources
            pending.append(callers.submit(partial(self.review, row.get("question", ""), row["answer"], previous)))
            if len(pending) > _BATCH_AHEAD:
                verdicts.append(self._enforce(pending.popleft().result()))
        return verdicts + [self._enforce(future.result()) for future in pending]

    def prepare(self, sources: Iterable[Any]) -> Sources:
        """Start reading `sources` in the background. Pass the result as `sources=`, or drop it to free the work."""
        given = Sources.of(sources)
        try:
            check_request("", "", given)
        except LimitError:
            return given  # the check will refuse them, and say why
        if given:
            self.scorer.prepare(given)
        return given

    def warm_up(self) -> None:
        """Load the models, and probe the API, so that the first user doesn't wait for it."""
        self.judge(Request.parse("", "It is open.", ["It is open."]))

    def review(
        self,
        question: str,
        answer: str,
        sources: Iterable[Any],
        stop: threading.Event | None = None,
        parse: Callable[[], Request] | None = None,
    ) -> Verdict:
        """`check` for adapters: it reports the verdict, and leaves the "raise" policy to them."""
        with observe_check(self.scorer.method, self.scorer.model_name) as record:
            verdict = self.decide(question, answer, sources, stop, parse)
            record(verdict)
        notify(self.on_verdict, verdict)
        return verdict

    async def areview(self, question: str, answer: str, sources: Iterable[Any]) -> Verdict:
        return await off_loop(partial(self.review, question, answer, sources))

    def decide(
        self,
        question: str,
        answer: str,
        sources: Iterable[Any],
        stop: threading.Event | None = None,
        parse: Callable[[], Request] | None = None,
    ) -> Verdict:
        """A verdict that is reported nowhere. A stream has its own way to `parse` the request."""
        given = check_types(question, answer, sources)
        refused = Verdict(
            Status.ERROR, self.refusal, 0.0, self.threshold, question=question, answer=answer, sources=tuple(given)
        )
        stop = stop or threading.Event()
        parse = parse or partial(Request.parse, question, answer, given, self.reasoning)
        future = checks.submit(partial(self._decide, refused, parse), stop)
        try:
            if not wait([future], self.deadline).done:
                raise ScoringError(f"The check ran past its deadline of {self.deadline} seconds.")
            return future.result()
        except (SetupError, InputError):
            raise
        except Exception as error:
            return replace(refused, reason=describe(error, [question, answer, *(source.text for source in given)]))
        finally:
            if not future.done():
                stop.set()

    def _decide(self, refused: Verdict, parse: Callable[[], Request]) -> Verdict:
        """The way of a check: parse, score, judge, and write what the policy shows."""
        request = parse()
        attribution, judged = self.judge(request)
        verdict = _judged(refused, attribution, judged)
        return apply_policy(verdict, request.answer, judged, self.on_ungrounded, self.markers, self.references)

    def judge(self, request: Request) -> tuple[Attribution | None, list[Claim | None]]:
        """The scores, if there is anything to score, and each segment's claim, or None where it asserts nothing."""
        attribution = self.scorer.score(request) if request.answer.segments and request.context.sentences else None
        if attribution and self.calibration:
            self.calibration.check_signal(attribution)
        return attribution, Judge(self.gate, self.threshold, self.verifier).claims(request, attribution)

    def _enforce(self, verdict: Verdict) -> Verdict:
        if self.on_ungrounded == "raise" and not verdict.passed:
            raise UngroundedError(verdict)
        return verdict

    def deliverable(self, verdict: Verdict) -> Verdict:
        """What an adapter may hand on: the verdict without the draft. Raises if that is the policy."""
        return self._enforce(verdict.redacted())


def _judged(refused: Verdict, attribution: Attribution | None, judged: list[Claim | None]) -> Verdict:
    """The verdict before the policy has a say."""
    claims = tuple(claim for claim in judged if claim)
    if not claims:
        return replace(refused, status=Status.NO_CLAIMS, support=1.0)
    if attribution is None:
        reason = "The answer makes claims, and there are no sources to check them against."
        return replace(refused, status=Status.NO_SOURCES, claims=claims, reason=reason)
    failed = sum(not claim.supported for claim in claims)
    scored = tuple(scores for scores, claim in zip(attribution.claims, judged, strict=True) if claim)
    return replace(
        refused,
        status=Status.UNGROUNDED if failed else Status.GROUNDED,
        support=min(claim.support for claim in claims),
        claims=claims,
        reason=f"The sources don't support {failed} of {len(claims)} claims." if failed else None,
        attribution=replace(attribution, claims=scored),
    )


def _fitting(calibration: object, scorer: Scorer, gate: GateName) -> Calibration | None:
    if calibration is None:
        return None
    loaded = Calibration.load(calibration) if isinstance(calibration, str | os.PathLike) else calibration
    if not isinstance(loaded, Calibration):
        raise SetupError("calibration must be a Calibration or the path of one.")
    loaded.check_fits(scorer.method, scorer.model_name, gate)
    return loaded


def _within(value: object, low: float, high: float) -> bool:
    return value is None or (isinstance(value, int | float) and low <= value <= high)


def checked_callback(callback: Callable[[Verdict], object] | None) -> Callable[[Verdict], object] | None:
    if callback is not None and (not callable(callback) or inspect.iscoroutinefunction(callback)):
        raise SetupError("on_verdict must be a plain function of one Verdict. It is never run on the event loop.")
    return callback


def notify(callback: Callable[[Verdict], object] | None, verdict: Verdict) -> None:
    """A fault in the user's logging should not cost their user the answer."""
    try:
        if callback:
            callback(verdict)
    except Exception as error:
        texts = [verdict.question, verdict.answer, *(source.text for source in verdict.sources)]
        logger.error("on_verdict failed: %s", describe(error, texts))


def ensure_guard(guard: Guard | None) -> Guard:
    if guard is not None and not isinstance(guard, Guard):
        raise SetupError(f"guard must be a Guard, not {type(guard).__name__}. Wrap a scorer: Guard(scorer).")
    return guard or Guard()
