"""The guard: a scorer, a gate and a policy."""

from __future__ import annotations

import inspect
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

from ..cite.markers import reference_list, write_answer
from ..core.context import Context
from ..core.limits import check_request, check_types
from ..core.sources import Sources
from ..core.verdict import Claim, Status, UngroundedError, Verdict
from ..errors import InputError, LimitError, ScoringError, SetupError, describe
from ..gate.calibration import DEFAULT_THRESHOLD, Calibration, default_calibration
from ..runtime import callers, checks, off_loop
from ..scorers.arc_jsd import ArcJsd
from ..scorers.base import Scorer
from ..text.asides import reasoning_spans, without
from ..text.claims import Answer
from ..text.sentences import is_json
from .judge import PAPER_THRESHOLD, cases, judge_claims, paper_support
from .telemetry import observe_check

logger = logging.getLogger("rag_attrib")

Policy = Literal["refuse", "trim", "flag", "raise"]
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
        gate: "calibrated", or "paper" for the ARC-JSD paper's rule, whose threshold is in bits.
        markers: Whether to write `[1]` after each supported claim.
        references: Whether to end the text with a list of the cited sources.
        deadline: Seconds after which a check gives up and refuses.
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
        gate: Literal["calibrated", "paper"] = "calibrated",
        markers: bool = True,
        references: bool = False,
        deadline: float | None = None,
    ) -> None:
        self.scorer: Scorer = ArcJsd() if scorer is None else scorer
        for wrong, message in (
            (not isinstance(self.scorer, Scorer), "scorer must be ArcJsd(...) or Camab(...). Give a model to them."),
            (on_ungrounded not in get_args(Policy), f"on_ungrounded must be one of {get_args(Policy)}."),
            (gate not in ("calibrated", "paper"), "gate must be 'calibrated' or 'paper'."),
            (not _within(threshold, 0, 1), f"threshold must be a number from 0 to 1, not {threshold!r}."),
            (not _within(deadline, 1e-9, threading.TIMEOUT_MAX), "deadline must be a positive number of seconds."),
            (not isinstance(refusal, str), "refusal must be a string."),
        ):
            if wrong:
                raise SetupError(message)
        if gate == "paper" and (self.scorer.method != ArcJsd.method or calibration):
            raise SetupError("gate='paper' needs ArcJsd's sentence scores, and takes no calibration.")
        self.calibration = Calibration.load(calibration) if isinstance(calibration, str | os.PathLike) else calibration
        if self.calibration is not None:
            if not isinstance(self.calibration, Calibration):
                raise SetupError("calibration must be a Calibration or the path of one.")
            self.calibration.check_fits(self.scorer.method, self.scorer.model_name)
        if threshold is None:
            default = PAPER_THRESHOLD if gate == "paper" else DEFAULT_THRESHOLD
            threshold = self.calibration.threshold if self.calibration else default
        self.threshold, self.gate, self.deadline = threshold, gate, deadline
        self.on_ungrounded, self.refusal, self.on_verdict = on_ungrounded, refusal, checked_callback(on_verdict)
        self.markers, self.references = markers, references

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
        """Load the model, or probe the API, so that the first user doesn't wait for it."""
        self.scorer.attribute(question="", answer="It is open.", sources=["It is open."])

    def review(
        self, question: str, answer: str, sources: Iterable[Any], stop: threading.Event | None = None
    ) -> Verdict:
        """`check` for adapters: it reports the verdict, and leaves the "raise" policy to them."""
        with observe_check(self.scorer.method, self.scorer.model_name) as record:
            verdict = self.decide(question, answer, sources, stop)
            record(verdict)
        notify(self.on_verdict, verdict)
        return verdict

    async def areview(self, question: str, answer: str, sources: Iterable[Any]) -> Verdict:
        return await off_loop(partial(self.review, question, answer, sources))

    def decide(
        self, question: str, answer: str, sources: Iterable[Any], stop: threading.Event | None = None
    ) -> Verdict:
        """A verdict that is reported nowhere."""
        given = check_types(question, answer, sources)
        refused = Verdict(
            Status.ERROR, self.refusal, 0.0, self.threshold, question=question, answer=answer, sources=tuple(given)
        )
        stop = stop or threading.Event()
        future = checks.submit(partial(self._decide, refused, given), stop)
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

    def _decide(self, refused: Verdict, sources: Sources) -> Verdict:
        question, draft = refused.question, refused.answer
        context = Context.of(check_request(question, draft, sources))
        answer = context.parse(question, draft)
        if not answer.claims:
            return replace(refused, status=Status.NO_CLAIMS, text=answer.clean.rstrip(), support=1.0)
        if not context.sentences:
            spans = [answer.original(claim.start, claim.end) for claim in answer.claims]
            claims = tuple(Claim(start, end, draft[start:end], 0.0, False) for start, end in spans)
            reason = "The answer makes claims, and there are no sources to check them against."
            return replace(refused, status=Status.NO_SOURCES, claims=claims, reason=reason)
        attribution = self.scorer.attribute(question=question, answer=draft, sources=sources)
        if self.calibration:
            self.calibration.check_signal(attribution)
        calibration = self.calibration or default_calibration(attribution)
        support = paper_support(attribution) if self.gate == "paper" else None
        found = cases(question, answer, context, attribution)
        claims = tuple(judge_claims(draft, found, calibration, self.threshold, support))
        failed = sum(not claim.supported for claim in claims)
        verdict = replace(
            refused,
            status=Status.UNGROUNDED if failed else Status.GROUNDED,
            support=min(claim.support for claim in claims),
            claims=claims,
            reason=f"The sources don't support {failed} of {len(claims)} claims." if failed else None,
            # The internals have served their turn, and are too large to keep with every verdict.
            attribution=replace(attribution, claims=tuple(replace(c, internals=None) for c in attribution.claims)),
        )
        return self._apply_policy(verdict, answer)

    def _apply_policy(self, verdict: Verdict, answer: Answer) -> Verdict:
        if not verdict.passed:
            if self.on_ungrounded == "flag":
                return _unchanged(verdict)
            trims = self.on_ungrounded == "trim" and not is_json(answer.clean)  # half a JSON value is no value
            if not trims or not any(claim.supported for claim in verdict.claims):
                return verdict
        text, claims, references = write_answer(answer, verdict.claims, verdict.sources, self.markers)
        if self.references and not is_json(answer.clean):
            text += reference_list(references)
        return replace(verdict, text=text, claims=claims, references=references)

    def _enforce(self, verdict: Verdict) -> Verdict:
        if self.on_ungrounded == "raise" and not verdict.passed:
            raise UngroundedError(verdict)
        return verdict

    def deliverable(self, verdict: Verdict) -> Verdict:
        """What an adapter may hand on: the verdict without the draft. Raises if that is the policy."""
        return self._enforce(verdict.redacted())


def _unchanged(verdict: Verdict) -> Verdict:
    hidden = reasoning_spans(verdict.answer)
    text = without(verdict.answer, hidden)
    indent = len(text) - len(text.lstrip()) if hidden else 0

    def moved(offset: int) -> int:
        return offset - indent - sum(end - start for start, end in hidden if end <= offset)

    claims = tuple(replace(claim, shown=(moved(claim.start), moved(claim.end))) for claim in verdict.claims)
    return replace(verdict, text=text[indent:], claims=claims)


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
