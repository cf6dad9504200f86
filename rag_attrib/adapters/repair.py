"""What to tell an LLM that is to mend a draft, where the prompt that it was written from can't be used."""

from __future__ import annotations

import json
import re

from ..core.verdict import Verdict
from ..text.control import quoted


def request_for(failed: Verdict) -> str:
    """A user's turn with the question and this turn's sources, and those of earlier turns that a claim came near."""
    used = {c.source for claim in failed.claims for c in (*claim.citations, claim.nearest) if c}
    sources = [source for number, source in enumerate(failed.sources) if number in used or not source.earlier]
    listed = "\n".join(quoted(f"{source.heading}\n{source.text}".strip()) for source in sources)
    return f"Answer from these sources.\n\nSources:\n{listed}\n\nQuestion: {quoted(failed.question)}"


def counterpart(draft: str, old: str, new: str) -> str:
    """What stands in the reply `new` where `draft` stood in `old`, when the app's own parsing is out of reach."""
    key = next((key for key, value in _json_in(old).items() if value == draft), None)
    return str(_json_in(new)[key]) if key and new.lstrip().startswith(("{", "```")) else new


def _json_in(reply: str) -> dict[str, object]:
    """The object in a reply, which may have a fence or a sentence around it."""
    try:
        return json.loads(found[0], strict=False) if (found := re.search(r"\{.*\}", reply, re.S)) else {}
    except ValueError:
        return {}
