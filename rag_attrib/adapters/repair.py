"""What to tell an LLM that is to mend a draft, where the prompt that it was written from can't be used."""

from __future__ import annotations

from ..core.verdict import Verdict
from ..text.control import quoted


def request_for(failed: Verdict) -> str:
    """A user's turn with the question and this turn's sources, and those of earlier turns that a claim came near."""
    used = {c.source for claim in failed.claims for c in (*claim.citations, claim.nearest) if c}
    sources = [source for number, source in enumerate(failed.sources) if number in used or not source.earlier]
    listed = "\n".join(quoted(f"{source.heading}\n{source.text}".strip()) for source in sources)
    return f"Answer from these sources.\n\nSources:\n{listed}\n\nQuestion: {quoted(failed.question)}"
