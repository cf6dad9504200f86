"""Every error that rag_attrib raises on purpose."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .verdict import Verdict


class RagAttribError(Exception):
    """The root of our errors. Their messages never hold a question, a source or an answer."""


class SetupError(RagAttribError, ValueError):
    """A model, an option or an app shape can't be used. Raised at once, whatever the policy."""


class MissingExtraError(SetupError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, extra: str) -> None:
        super().__init__(
            f"This needs the '{extra}' extra. In a clone of rag_attrib, run: pip install '.[{extra}]' "
            f"(the requirement is rag-attrib[{extra}])."
        )


class InputError(RagAttribError, ValueError, TypeError):
    """An argument or an input row has the wrong type or shape."""


class ScoringError(RagAttribError):
    """A check could not be completed. `Guard` turns this into a refusal."""


class LimitError(ScoringError):
    """The input is past a stated limit."""


class UngroundedError(RagAttribError):
    """The answer did not pass and the policy is "raise". The verdict holds none of the draft's refused text."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        return f"The answer was refused ({self.verdict.status}): {self.verdict.reason}"
