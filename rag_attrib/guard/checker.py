"""How one answer gets its verdict, step by step."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from ..cite.markers import Notation
from ..core.attribution import Attribution
from ..core.entailment import Verifier
from ..core.limits import check_request, work_of
from ..core.request import Request
from ..core.sources import Source, Sources
from ..core.verdict import Claim, Status, Verdict
from ..errors import DeadlineError, InputError, ScoringError, SetupError
from ..gate.calibration import Calibration, gate_digest
from ..gate.support import GateName
from ..models.api.judge import LlmJudge
from ..runtime import checkpoint, require_real_threads, resolved, sized, stopped_by, turns, until
from ..scorers.base import Scorer
from .callbacks import cause, notify, with_refusal, without_message
from .case import Case
from .claims import ClaimGate, summed_up
from .judging import is_doubtful, needs_opinion, second_opinion
from .policy import WATCHING, Policy, apply_policy
from .remote import Remote
from .shadow import end_if_lost
from .telemetry import observe_check
from .verifying import Inquiry

DEFAULT_REFUSAL = "I can't answer that from the available sources."

_WRITING_SECONDS = 0.1


class Checker:
    """The steps of a check, in their order. `Guard` sets the options that they read, and offers the ways in."""

    scorer: Scorer
    verifier: Verifier | None
    judge: LlmJudge | None
    gate: GateName
    threshold: float
    calibration: Calibration | None
    facts: tuple[Source, ...]
    reasoning: bool | None
    deadline: float | None
    on_ungrounded: Policy
    max_repairs: int
    refusal: str | Callable[[Verdict], str]
    on_verdict: Callable[[Verdict], object] | None
    markers: bool
    references: bool
    mark: str
    trim_notice: str | None

    @property
    def gates(self) -> bool:
        """Whether the policy may change or hold an answer."""
        return self.on_ungrounded not in WATCHING

    @property
    def notation(self) -> Notation:
        return Notation(self.markers, self.references, self.mark, self.trim_notice)

    def review(self, case: Case, stop: threading.Event | None = None, lenient: bool = False) -> Verdict:
        """Judge the answer and each repair of it, and report each verdict. If `lenient`, nothing raises."""
        ends = case.ends or self.ends_from_now()

        def attempt(case: Case, work: Callable[[], Verdict]) -> Verdict:
            with stopped_by(stop), observe_check(self.scorer.method, self.scorer.model_name) as record:
                verdict = self._settle(case, work, lenient)
                end_if_lost()
                record(verdict)
            return verdict

        verdict = attempt(case, partial(self._decide, case, ends))
        while verdict.status == Status.UNGROUNDED and self._may_repair(case):
            notify(self.on_verdict, verdict)
            case = replace(case, answer=verdict.answer, parse=None, awaited=None, repairs=case.repairs + 1)
            verdict = attempt(case, partial(self._repair, case, verdict, ends))
        refused = self.gates and not (verdict.passed or any(claim.shown for claim in verdict.claims))
        if refused and callable(self.refusal) and not (stop and stop.is_set()):
            verdict = with_refusal(self.refusal, verdict)
        notify(self.on_verdict, verdict)
        return verdict

    def decide(self, case: Case, stop: threading.Event | None = None) -> Verdict:
        """A verdict that is neither reported nor repaired: on a part of a draft, or on text that is no answer."""
        with stopped_by(stop):
            return self._settle(case, partial(self._decide, case, self.ends_from_now()))

    def _settle(self, case: Case, work: Callable[[], Verdict], lenient: bool = False) -> Verdict:
        """Fail closed: whatever goes wrong, or takes too long, gives a verdict that doesn't pass."""
        try:
            check_request(case.question, case.answer, self.with_facts(case.sources))
            return work()
        except DeadlineError:
            return replace(self._blank(case), reason=f"The check ran past its deadline of {self.deadline} seconds.")
        except Exception as error:
            if isinstance(error, SetupError | InputError) and not lenient:
                raise
            blank = self._blank(case)
            return replace(blank, reason=cause(error, blank))

    def _decide(self, case: Case, ends: float | None) -> Verdict:
        """The way of a check: wait for a turn, parse, score and gate, then conclude."""
        sources, reasoning = self.with_facts(case.sources), self.reasoning if case.reasoning is None else case.reasoning
        parse = case.parse or partial(Request.parse, case.question, case.answer, sources, reasoning)
        if case.awaited:
            until(ends, partial(wait, [case.awaited]))
        with self.turn(case.question, case.answer, sources, ends):  # before `until`, so that waiting takes no thread
            request, attribution, claims = until(ends, lambda: (parsed := parse(), *self.assess(parsed)))
        return until(ends, partial(self._conclude, case, request, attribution, claims, ends))

    def with_facts(self, given: Sources) -> Sources:
        """The sources as a check reads them. Without a verifier, the scorer has to read those of earlier turns too."""
        verified = self.gate == "calibrated"
        if not self.facts and (verified or not any(source.earlier for source in given)):
            return given
        if self not in given.work:
            own = given if verified else [replace(source, earlier=False) for source in given]
            given.work.setdefault(self, Sources([*own, *self.facts]))
        return given.work[self]

    @contextmanager
    def turn(self, question: str, answer: str, sources: Sources, ends: float | None = None) -> Iterator[None]:
        """A place in the queue for local models. A scorer that waits for an API must not keep others out meanwhile,
        so `assess` takes its turn later, for the verifier alone."""
        with sized(work_of(question, answer, sources), ends), turns.turn() if self.scorer.local else nullcontext():
            yield

    @property
    def overloaded(self) -> bool:
        """Whether to leave out the scorer's work ahead of a check, which may then never get its turn."""
        return self.scorer.local and turns.overloaded

    def assess(self, request: Request) -> tuple[Attribution | None, list[Claim | None]]:
        """The scores, if there is anything to score, and each segment's claim, or None where it asserts nothing."""
        if isinstance(self.scorer, Remote):
            setup, scores, claims = self.scorer.assess(request)
            self.threshold = setup.threshold
            return scores, claims
        with sized(len(request.draft)):  # so that it need not wait for sources that are being read ahead
            scorable = request.checkable and not Inquiry.of(request, self.verifier).only_talk(request.answer)
        attribution = self.scorer.score(request) if scorable else None
        if attribution and self.calibration:
            self.calibration.check_signal(attribution)
        with turns.turn() if self.verifier and not self.scorer.local else nullcontext():
            return attribution, ClaimGate(self.gate, self.threshold, self.verifier).claims(request, attribution)

    def _conclude(
        self, case: Case, request: Request, scores: Attribution | None, claims: list[Claim | None], ends: float | None
    ) -> Verdict:
        """Ask the judge, and write what the policy shows."""
        verdict = self._blank(case)
        askable = self.judge if request.answer.finished else None
        if askable and request.checkable and needs_opinion(request.answer, claims, self.doubts, self.on_ungrounded):
            verdict, claims = second_opinion(askable, verdict, request, scores, claims, self._spare(case, ends))
        verdict = summed_up(verdict, request, scores and scores.thinned(), claims)
        return apply_policy(verdict, request, claims, self.on_ungrounded, self.notation, case.shown)

    def doubts(self, claim: Claim | None) -> bool:
        """Whether a segment, as `assess` has it, is one for which its answer goes to the judge."""
        if self.judge is None or claim is None:
            return self.judge is not None and self.judge.claims == "all"
        band = self.judge.band if self.gate == "calibrated" else (0.0, 1.0)  # JSD alone is sure of nothing
        return is_doubtful(claim, band, self.threshold)

    def _spare(self, case: Case, ends: float | None) -> float:
        """The seconds that the judge may take. The rest is for the local verdict to get out, or for a repair."""
        left = math.inf if ends is None else ends - time.monotonic() - _WRITING_SECONDS
        return left * (0.5 if self._may_repair(case) else 0.9)

    def _may_repair(self, case: Case) -> bool:
        return self.on_ungrounded == "repair" and case.repair_with is not None and case.repairs < self.max_repairs

    def _repair(self, case: Case, failed: Verdict, ends: float | None) -> Verdict:
        """Ask for a new answer, and check that in full."""
        rewrite = case.repair_with
        assert rewrite
        checkpoint()
        try:
            answer = until(ends, lambda: resolved(rewrite(failed)))
        except (SetupError, DeadlineError):
            raise
        except Exception as error:
            raise ScoringError(f"The repair failed. {without_message(error)}") from None
        if not isinstance(answer, str):
            raise SetupError(f"repair_with must return the new answer as a string, not {type(answer).__name__}.")
        case = replace(case, answer=answer)  # settled apart, so that an error's cause can't quote the new answer
        verdict = self._settle(case, partial(self._decide, case, ends))
        if verdict.passed and not verdict.text.strip():
            raise ScoringError("The repair failed. The new answer is empty.")
        return verdict

    def _blank(self, case: Case) -> Verdict:
        """The verdict of a check that failed."""
        refusal = self.refusal if isinstance(self.refusal, str) else DEFAULT_REFUSAL
        return Verdict(
            Status.ERROR,
            refusal if self.gates else case.answer,
            0.0,
            self.threshold,
            gate=self.gate,
            gate_digest=gate_digest(self.gate),
            question=case.question,
            answer=case.answer,
            sources=tuple(self.with_facts(case.sources)),
            repairs=case.repairs,
            **vars(case.trace),
        )

    def ends_from_now(self) -> float | None:
        self._require_threads()
        return None if self.deadline is None else time.monotonic() + self.deadline

    def _require_threads(self) -> None:
        """Asked again for each check, since a server may patch its workers after it has loaded the app."""
        if (self.scorer.local or self.verifier) and (self.deadline or self.on_ungrounded == "shadow"):
            require_real_threads("a deadline" if self.deadline else "'shadow'")
