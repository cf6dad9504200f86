"""Cite the source sentences behind each claim of a RAG answer, and refuse answers that the sources don't support."""

from .attribution import Attribution
from .calibrate import calibrate
from .errors import RagAttribError, SetupError, UngroundedError
from .gate.calibration import Calibration
from .guard import Guard
from .scorers.arc_jsd import ArcJsd
from .scorers.camab import Camab
from .sources import Source
from .streaming import AnswerStream
from .verdict import Citation, Claim, Verdict

__all__ = [
    "AnswerStream",
    "ArcJsd",
    "Attribution",
    "Calibration",
    "Camab",
    "Citation",
    "Claim",
    "Guard",
    "RagAttribError",
    "SetupError",
    "Source",
    "UngroundedError",
    "Verdict",
    "calibrate",
]
