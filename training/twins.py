"""Read the twins (see twins/README.md), and lay their passages out as the guard does."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rag_attrib.core.context import Context
from rag_attrib.core.entailment import Statement
from rag_attrib.core.sources import Source, Sources
from rag_attrib.gate.evidence import excerpt

from .examples import CONTRADICTED, FAILS, NO_CLAIM, NOT_STATED, SUPPORTED, Example, Unit

FOLDER = Path(__file__).parent / "twins"
_CHOICE = re.compile(r"\{\{([^|]*?)\|([^|]*?)\}\}")
_PLAIN = {"B": SUPPORTED, "C": CONTRADICTED, "U": NOT_STATED, "N": NO_CLAIM}
_TAGS = {*_PLAIN, "X", "W", "1", "2", "A1", "A2"}


class Line(NamedTuple):
    tag: str
    question: str
    before: str
    claim: str


@dataclass
class Block:
    name: str
    language: str = ""
    sources: list[tuple[str, list[str]]] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)

    @property
    def needs_titles(self) -> bool:
        """A tool's result says nothing without its call."""
        return any(title.endswith(") returned") for title, _ in self.sources)

    def version(self, number: int) -> list[Source]:
        return [Source(choose("\n".join(text), number), choose(title, number)) for title, text in self.sources]


def choose(text: str, version: int) -> str:
    return _CHOICE.sub(lambda choice: choice[version + 1], text)


def changed(text: str, version: int) -> tuple[tuple[int, int], ...]:
    """The spans of a version that the other one words differently."""
    starts = [(len(choose(text[: c.start()], version)), len(c[version + 1])) for c in _CHOICE.finditer(text)]
    return tuple((start, start + length) for start, length in starts if length)


def read_blocks(pattern: str = "*.txt") -> list[Block]:
    return [
        _block(f"{path.stem}:{number}", text)
        for path in sorted(FOLDER.glob(pattern))
        for number, text in enumerate(re.split(r"(?m)^===$", path.read_text("utf-8")), 1)
        if text.strip()
    ]


def _block(name: str, text: str) -> Block:
    block, question = Block(name), ""
    for line in filter(str.strip, text.split("\n")):
        tag, _, rest = line.partition(":")
        rest = rest.removeprefix(" ").replace("⏎", "\n")
        if "{{" in choose(rest, 0) or (tag in ("X", "W") and not _CHOICE.search(rest)):
            raise ValueError(f"{name}: the braces are wrong in {line!r}")
        if tag == "L":
            block.language = rest
        elif tag == "T":
            block.sources.append((rest, []))
        elif tag == "P":
            block.sources[-1][1].append(rest)
        elif tag == "Q":
            question = rest
        elif tag in _TAGS:
            before, _, claim = rest.rpartition(" >> ")
            block.lines.append(Line(tag, question, before, claim.removeprefix("- ")))
        else:
            raise ValueError(f"{name}: no such tag in {line!r}")
    return block


def readings(line: Line) -> list[list[tuple[int, int, tuple[int, ...]]]]:
    """The units that a line can give. Each example is (the passage's version, the claim's, its readings)."""
    if line.tag in _PLAIN:
        return [[(version, version, _PLAIN[line.tag])] for version in (0, 1)]
    if line.tag == "X":
        return [[(version, version, SUPPORTED), (1 - version, version, CONTRADICTED)] for version in (0, 1)]
    if line.tag == "W":
        return [[(version, 0, SUPPORTED), (version, 1, FAILS)] for version in (0, 1)]
    version = int(line.tag[-1]) - 1
    right, wrong = (NO_CLAIM, CONTRADICTED) if line.tag[0] == "A" else (SUPPORTED, FAILS)
    return [[(version, version, right), (1 - version, version, wrong)]]


def count(blocks: list[Block]) -> int:
    """How many different examples the blocks hold."""
    return sum(len(unit) for block in blocks for line in block.lines for unit in readings(line))


def units(blocks: list[Block], rng: random.Random) -> Iterator[Unit]:
    """One unit from each line: a second version of it would teach less than a new line does."""
    for block in blocks:
        others = [other for other in blocks if other.language == block.language and other is not block] or blocks
        for line in block.lines:
            if line.tag == "B" and rng.random() < 0.4:  # these are the easiest
                continue
            around = _distractors(rng.choice(others), rng)
            before = line.before or _earlier(block, line, rng)
            untitled, first = rng.random() < 0.15 and not block.needs_titles, rng.random() < 0.5
            unit = []
            for version, wording, labels in rng.choice(readings(line)):
                own = [Source(source.text) if untitled else source for source in block.version(version)]
                evidence = read(own + around if first else around + own)
                said = line._replace(question=choose(line.question, version), before=choose(before, wording))
                faults = changed(line.claim, wording) if line.tag in "XW" and labels != SUPPORTED else ()
                unit.append(Example(statement(evidence, said, choose(line.claim, wording)), labels, faults))
            yield tuple(unit)


def made_units(blocks: list[Block], rng: random.Random) -> Iterator[Unit]:
    """By rule: a source's own sentence, a claim whose passage was not retrieved, and talk with no sources at all."""
    for block in blocks:
        context, kind = Context(Sources(block.version(0))), rng.randrange(3)
        stated = [line for line in block.lines if line.tag in ("B", "1", "X") and not line.before]
        talk = [line for line in block.lines if line.tag == "N"]
        if kind == 0:
            copied = rng.choice(context.sentences).text
            yield (Example(Statement(read(block.version(0)), "", "", "", copied), SUPPORTED + NO_CLAIM),)
        elif stated:
            line = rng.choice(stated)
            evidence = read(_distractors(rng.choice(blocks), rng, share=1)) if kind == 1 else ""
            lines = [(line, NOT_STATED), *((line, NO_CLAIM) for line in talk[:1])]
            yield tuple(Example(statement(evidence, ln, choose(ln.claim, 0)), labels) for ln, labels in lines)[::-1]


def statement(evidence: str, line: Line, claim: str) -> Statement:
    before = choose(line.before, 0)
    leads = before.rstrip("* ").endswith((":", "：", "|"))
    return Statement(evidence, choose(line.question, 0), "" if leads else before, before if leads else "", claim)


def read(sources: list[Source]) -> str:
    context = Context(Sources(sources))
    return excerpt(context, range(len(context.sentences))).text


def _distractors(other: Block, rng: random.Random, share: float = 0.3) -> list[Source]:
    """Now and then, a sentence or two of another passage."""
    if rng.random() >= share:
        return []
    source = other.version(0)[0]
    sentences = Context(Sources([source])).sentences
    run = sentences[rng.randrange(len(sentences) or 1) :][:2]
    return [Source(source.text[run[0].start : run[-1].end], source.title)] if run else []


def _earlier(block: Block, line: Line, rng: random.Random) -> str:
    """Most claims of a real answer follow another sentence, so some get one that has no bearing on their label."""
    options = [o.claim for o in block.lines if o.tag in ("B", "N") and o.question == line.question and o != line]
    options = [claim for claim in options if not claim.endswith((":", "：", "|"))]
    return rng.choice(options) if options and rng.random() < 0.3 else ""
