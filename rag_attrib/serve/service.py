"""What each route has the guard do. Every method waits for the models, so none runs on the event loop."""

from __future__ import annotations

import copy
import logging
import threading
import time
from typing import Any

from ..core.limits import check_request, work_of
from ..core.sources import Source, Sources
from ..core.verdict import Verdict
from ..errors import DeadlineError, RagAttribError, ScoringError, describe
from ..gate.calibration import gate_digest
from ..guard import wire
from ..guard.case import Case
from ..guard.guard import Guard
from ..runtime import sized, stopped_by, until
from .kept import KeptSources
from .schema import AssessRequest, CheckRequest, PrepareRequest

logger = logging.getLogger("rag_attrib")


class WholeAnswersOnlyError(RagAttribError):
    """The scorer would spend its whole budget again on each sentence of a stream, or is overloaded."""


class Service:
    def __init__(self, guard: Guard, kept: KeptSources) -> None:
        self._guard, self._kept = guard, kept
        self._seconds = guard.deadline or wire.LONGEST_WAIT

    def check(self, body: CheckRequest, stop: threading.Event) -> Verdict:
        given = [source if isinstance(source, str) else source.model_dump() for source in body.sources]
        sources = check_request(body.question, body.answer, given)
        guard = self._with(deadline=self._seconds, on_ungrounded=body.on_ungrounded)
        return guard.review(Case(body.question, body.answer, sources), stop)

    def prepare(self, body: PrepareRequest) -> None:
        sources = self._kept.shared(check_request("", "", _sources(body)), finished=False)
        if not self._guard.overloaded:
            with sized(work_of("", "", sources)):
                self._guard.scorer.prepare(sources)

    def assess(self, body: AssessRequest, stop: threading.Event) -> bytes:
        """`Guard.assess`, for a guard that does the rest of the check itself, with its own facts, judge and policy."""
        guard, seconds = self._with(threshold=body.threshold), min(body.seconds, self._seconds)
        ends, scorer = time.monotonic() + seconds, guard.scorer
        if not (body.answer.finished or scorer.incremental):
            raise WholeAnswersOnlyError("This server's scorer reads only whole answers.")
        if not body.answer.finished and guard.overloaded:
            raise WholeAnswersOnlyError("This server is overloaded, so it reads only whole answers.")
        sources = check_request(body.question, max(body.draft, body.answer.clean, key=len), _sources(body))
        data = {**vars(body), "answer": vars(body.answer)}
        request = wire.read_request(data, self._kept.shared(sources, body.answer.finished))
        try:
            with stopped_by(stop), guard.turn(request.question, request.draft, request.sources, ends):
                found = until(ends, lambda: guard.assess(request))
        except DeadlineError:
            raise DeadlineError(f"The check ran past its deadline of {seconds:g} seconds.") from None
        except Exception as error:
            cause = describe(error, [request.question, request.draft, *(source.text for source in sources)])
            logger.log(logging.DEBUG if stop.is_set() else logging.ERROR, "A check failed. %s", cause)
            raise ScoringError(cause) from None
        setup = wire.Setup(
            scorer.method, scorer.model_name, scorer.incremental, guard.gate, gate_digest(guard.gate), guard.threshold
        )
        return wire.encode({"id": body.id, **wire.write_assessment(wire.Assessment(setup, *found))})

    def _with(self, **options: Any) -> Guard:
        """A guard on the same models, with one request's options."""
        guard = copy.copy(self._guard)
        vars(guard).update({name: value for name, value in options.items() if value is not None})
        return guard


def _sources(body: PrepareRequest) -> Sources:
    return Sources([Source(**vars(source)) for source in body.sources])
