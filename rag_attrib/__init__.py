"""Cite the source sentences behind each claim of a RAG answer, and refuse answers that the sources don't support."""

from .audit.calibrate import calibrate
from .audit.log import VerdictLog
from .audit.rows import read_request
from .core.attribution import Attribution
from .core.entailment import Entailment, Statement
from .core.sources import Source
from .core.verdict import Citation, Claim, UngroundedError, Verdict
from .errors import RagAttribError, SetupError
from .gate.calibration import Calibration
from .guard.guard import Guard
from .guard.streaming import AnswerStream
from .models.api.judge import LlmJudge
from .scorers.arc_jsd import ArcJsd
from .scorers.camab import Camab

__all__ = [
    "AnswerStream",
    "ArcJsd",
    "Attribution",
    "Calibration",
    "Camab",
    "Citation",
    "Claim",
    "Entailment",
    "Guard",
    "LlmJudge",
    "RagAttribError",
    "SetupError",
    "Source",
    "Statement",
    "UngroundedError",
    "Verdict",
    "VerdictLog",
    "calibrate",
    "read_request",
]
