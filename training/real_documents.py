"""Examples from the answers over real documents in documents/, whose format is in benchmarks/documents/README.md."""

import random
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

from benchmarks.data import gold_sentences
from benchmarks.documents import edited, read_lines, version
from rag_attrib.gate.evidence import read_spans
from rag_attrib.text.claims import parse_answer
from rag_attrib.text.words import content_keys

from .examples import CONTRADICTED, NO_CLAIM, NOT_STATED, PASSES, SUPPORTED, Example, Unit
from .public import Reader

FOLDER = Path(__file__).parent / "documents"
_ROOMS = (90, 120, 150, 220)  # the needed sentences are always there, so most examples can be short and cheap
_LABELS = {"contradicted": CONTRADICTED, "not_stated": NOT_STATED}
_WITHHELD, _UNEDITED = 0.14, 0.7


def written_answers(files: str = "*") -> Iterator[dict]:
    for path in sorted(FOLDER.glob(f"{files}.jsonl")):
        yield from read_lines(path)


def units(data: Path, answers: list[dict], rng: random.Random) -> Iterator[Unit]:
    """A sentence beside its faulty twin, or beside itself without a fact that it needs, or alone."""
    for written in answers:
        right = version(data, written)
        reader = Reader(right)
        for number, piece in enumerate(written["pieces"]):
            room, needed = rng.choice(_ROOMS), _needed(reader, right["claims"][number])
            readings = NO_CLAIM if not needed else PASSES if piece["text"].rstrip("* ").endswith(":") else SUPPORTED
            own = list(_examples(reader, right, number, readings, needed, room))
            if number in edited(written):
                wrong = _examples(reader, version(data, written, number), number, _LABELS[piece["label"]], needed, room)
                yield from _contrast(own, list(wrong))
            elif own and readings == SUPPORTED and rng.random() < 3 * _WITHHELD:
                yield own[0], *_withheld(reader, right, number, needed, room)
            elif own and rng.random() < _UNEDITED:
                yield (rng.choice(own),)
            if number in edited(written) and readings == SUPPORTED and rng.random() < _WITHHELD / 2:
                yield from ((example,) for example in _withheld(reader, right, number, needed, room))


def _needed(reader: Reader, claim: dict) -> list[int]:
    return [at for at, hit in enumerate(gold_sentences(claim, reader.context.sentences)) if hit]


def _examples(reader: Reader, row: dict, piece: int, readings, needed, room, without=()) -> Iterator[Example]:
    """One for each part of the piece that the guard reads on its own."""
    answer, claim = parse_answer(row["answer"]), row["claims"][piece]
    start, end = answer.cleaned(claim["start"], claim["end"])
    for number, segment in enumerate(answer.segments):
        if segment.start < end and start < segment.end:
            for span in read_spans(answer.text(number), segment.kind == "code"):
                yield reader.example(answer, number, readings, needed=needed, room=room, span=span, without=without)


def _contrast(right: list[Example], wrong: list[Example]) -> Iterator[Unit]:
    """The part that differs. Where several do, it is not known which of them is wrong."""
    same = {e.statement.claim for e in right} & {e.statement.claim for e in wrong}
    right, wrong = ([e for e in side if e.statement.claim not in same] for side in (right, wrong))
    if len(wrong) == 1:
        faults = _changed(right[0].statement.claim if right else "", wrong[0].statement.claim)
        yield *right[:1], wrong[0]._replace(faults=faults)


def _changed(right: str, wrong: str) -> tuple[tuple[int, int], ...]:
    words = [text.split(" ") for text in (right, wrong)]
    changes = SequenceMatcher(None, *words, autojunk=False).get_opcodes()
    return tuple(
        (len(" ".join(words[1][:first])), len(" ".join(words[1][:last])))
        for change, _, _, first, last in changes
        if change != "equal" and first < last
    )


def _withheld(reader: Reader, row: dict, piece: int, needed: list[int], room: int) -> list[Example]:
    """The claim without one needed sentence, if words of the claim went with it. Or else another may say the same."""
    for gone in needed[:3]:
        rest = [at for at in needed if at != gone]
        for example in list(_examples(reader, row, piece, NOT_STATED, rest, room, without=[gone]))[:1]:
            claim, *shown = map(content_keys, example.statement[4::-1])
            if len((claim & reader.context.sentence_keys[gone]).difference(*shown)) >= 2:
                return [example]
    return []
