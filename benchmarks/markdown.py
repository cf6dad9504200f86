"""Real Markdown and code, each passage checked against itself: python -m benchmarks.markdown

The passages come from the READMEs of the installed packages, so they depend on the environment.
"""

import random
import re
from collections.abc import Iterator
from importlib import metadata

from rag_attrib import Guard

SHORTEST, LONGEST = 200, 600
_MARKER = re.compile(r"((?:\n\n *| )\[\d+\])")


def passages(count: int = 50, seed: int = 0) -> list[str]:
    """Whole blocks. Every package gives one passage before any gives a second, and the first has code if it can."""
    readmes = {
        about.json.get("description", "")
        for about in (package.metadata for package in metadata.distributions())
        if "markdown" in about.get("Description-Content-Type", "")
    }
    rng, ranked = random.Random(seed), []
    for readme in sorted(readmes):
        own = list(_pieces(readme))
        rng.shuffle(own)
        own.sort(key=lambda text: "`" not in text)
        ranked += [(rank, rng.random(), text) for rank, text in enumerate(own)]
    return list(dict.fromkeys(text for *_, text in sorted(ranked)))[:count]


def _pieces(readme: str) -> Iterator[str]:
    piece = ""
    for block in readme.split("\n\n"):
        piece = f"{piece}\n\n{block}" if piece else block
        if len(piece) >= SHORTEST and piece.count("```") % 2 == 0:
            if len(piece) <= LONGEST:
                yield piece
            piece = ""


def is_altered(draft: str, shown: str) -> bool:
    """Whether `shown` is anything but `draft` with markers put in."""
    pieces = _MARKER.split(shown)  # any of the brackets may be the draft's own
    pattern = "".join(f"(?:{re.escape(piece)}){'?' * (n % 2)}" for n, piece in enumerate(pieces))
    return not re.fullmatch(pattern, draft)


def main() -> None:
    verdicts = Guard().check_many({"answer": text, "sources": [text]} for text in passages())
    passed = [verdict for verdict in verdicts if verdict.passed]
    altered = sum(is_altered(verdict.answer, verdict.text) for verdict in passed)
    print(f"{len(passed)} of {len(verdicts)} passages pass ({len(passed) / len(verdicts):.0%}); {altered} altered")


if __name__ == "__main__":
    main()
