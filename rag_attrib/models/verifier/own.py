"""A verifier of the user's own, held to the terms of ours."""

from __future__ import annotations

import math
from functools import partial

from ...core.entailment import Entailment, Statement, Verifier
from ...errors import ScoringError, SetupError
from ...runtime import model_thread


class OwnVerifier:
    """It is called on the model thread, so it need not be safe for threads, and takes its turn with the scorer."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier

    def read(self, statement: Statement) -> Entailment:
        found = model_thread.submit(partial(self._verifier.read, statement)).result()
        if not isinstance(found, Entailment):
            raise SetupError(f"The verifier's read() must return an Entailment, not {type(found).__name__}.")
        found = found._replace(needs=tuple(found.needs))
        if len(found.needs) not in (0, len(statement.sentences)):
            raise SetupError("The verifier's needs must be empty, or have a number for each of statement.sentences.")
        values = *found[:4], *found.needs
        if any(math.isnan(value) or value == math.inf for value in values) or max(found[:4]) == -math.inf:
            raise ScoringError("The verifier gave values that are not log-probabilities.")
        return found.normalised()
