"""Every error that rag_attrib raises on purpose."""

from __future__ import annotations

from collections.abc import Iterable

_QUOTED = 12  # characters in common that count as a quotation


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


class DeadlineError(ScoringError):
    """The check took longer than it may."""


class LimitError(ScoringError):
    """The input is past a stated limit."""


def describe(error: BaseException, private: Iterable[str] = ()) -> str:
    """An error's cause, fit for a log. Another library's message is left out if it repeats `private` text."""
    if isinstance(error, RagAttribError):
        return str(error)
    message = str(error)[:300]
    runs = [message[at : at + _QUOTED] for at in range(len(message) - _QUOTED + 1)]
    quotes = any(
        text in message if len(text) < _QUOTED else any(run in text for run in runs) for text in private if text
    )
    return type(error).__name__ + (f": {message}" if message and not quotes else "")
