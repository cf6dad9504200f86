"""Record a reader's rulings on the judge's real prompts, without any model of ours.

    python -m benchmarks.rulings prompts DATA FOLDER     writes FOLDER/prompts.jsonl, and the same as batch-N.txt
    python -m benchmarks.rulings import FOLDER REPLIES...    adds the replies to rulings.jsonl

A line of a file of replies is {"key": the prompt's key, "reply": the JSON that the prompt asks for}. Rulings are kept
by their spans, so they hold no text, and outlast a change in how answers or sources are split.
"""

import argparse
import hashlib
import json
from collections import defaultdict
from pathlib import Path

from rag_attrib.core.request import Request
from rag_attrib.errors import ScoringError
from rag_attrib.guard.judging import fits, prompt_for
from rag_attrib.models.api.judge import SOURCE_BYTES
from rag_attrib.models.api.rulings import Reply, read_rulings

from . import data

RULINGS = Path(__file__).with_name("rulings.jsonl")
SETS = ["development", "documents"]
_WORST_FIRST = ["contradicted", "not_stated", "supported", "no_claim"]


def rows_of(folder: Path, name: str) -> list[dict]:
    return data.load(folder, name, data.REPORTED.get(name)) if name not in SETS else data.read(folder, name)


def key_of(row: dict) -> str:
    """Of the text alone: a row's id gives its label away."""
    texts = [source if isinstance(source, str) else source["text"] for source in row["sources"]]
    return hashlib.sha256(json.dumps([row["question"], row["answer"], texts]).encode()).hexdigest()[:10]


def parsed(row: dict) -> Request:
    return Request.parse(row["question"], row["answer"], row["sources"])


def _lines(path: Path) -> list:
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line.strip()]


def _claim_spans(request: Request) -> list[tuple[int, int]]:
    return [request.answer.original(start, end) for start, end, _ in request.answer.segments]


def write_prompts(rows: list[dict], folder: Path, batches: int) -> None:
    """The answers to one question go to different batches, since a reader who saw both would spot the edit."""
    questions, narrowed = defaultdict(list), 0
    for key, row in sorted({key_of(row): row for row in rows}.items()):
        request = parsed(row)
        narrowed += not fits(request, SOURCE_BYTES)
        sentences = [sentence[:3] for sentence in request.context.sentences]
        entry = {"key": key, "prompt": prompt_for(request, range(len(sentences))), "answer": row["answer"]}
        questions[key_of({**row, "answer": ""})].append(
            entry | {"claims": _claim_spans(request), "sentences": sentences}
        )
    entries = [entry for _, versions in sorted(questions.items()) for entry in versions]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "prompts.jsonl").write_text("".join(f"{json.dumps(entry)}\n" for entry in entries), "utf-8")
    for number in range(batches):
        texts = sorted(f"=== key {entry['key']} ===\n{entry['prompt']}\n\n" for entry in entries[number::batches])
        (folder / f"batch-{number + 1}.txt").write_text("".join(texts), "utf-8")
    print(f"{len(entries)} prompts. {narrowed} have sources that the default source_bytes would narrow.")


def recorded(path: Path = RULINGS) -> dict[str, list]:
    """For each key, its sentences: [start, end, label, [[source, start, end], ...], the fault's span or []]."""
    return dict(_lines(path)) if path.exists() else {}


def import_replies(folder: Path, files: list[Path], path: Path = RULINGS) -> None:
    prompts, known = {entry["key"]: entry for entry in _lines(folder / "prompts.jsonl")}, recorded(path)
    for line in (line for file in files for line in _lines(file)):
        text = line["reply"] if isinstance(line["reply"], str) else json.dumps(line["reply"])
        try:
            known[line["key"]] = _by_spans(prompts[line["key"]], text)
        except (KeyError, ScoringError):
            print(f"{line['key']}: no such prompt, or not a ruling on each of its claims")
    path.write_text("".join(json.dumps(pair, separators=(",", ":")) + "\n" for pair in sorted(known.items())), "utf-8")
    missing = sorted(prompts.keys() - known.keys())
    print(f"{len(known)} answers have rulings. {len(missing)} of these prompts have none: {' '.join(missing[:40])}")


def _by_spans(entry: dict, reply: str) -> list[list]:
    found, rulings = [], read_rulings(Reply(reply), len(entry["claims"]), range(len(entry["sentences"])))
    for (start, end), ruling in zip(entry["claims"], rulings, strict=True):
        at = entry["answer"].find(ruling.fault, start, end) if ruling.fault else -1
        evidence = [entry["sentences"][index] for index in ruling.evidence]
        found.append([start, end, ruling.label, evidence, [at, at + len(ruling.fault)] if at >= 0 else []])
    return found


def _overlap(one, other) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def reply_to(request: Request, rulings: list[list]) -> str:
    """What the reader would say of today's sentences. One that was joined from several takes the worst ruling."""
    reply, sentences = {}, request.context.sentences
    for number, span in enumerate(_claim_spans(request), 1):
        # Of a sentence that was split since, only the piece with the fault is wrong.
        mine = [
            (label if not fault or label == "no_claim" or _overlap(span, fault) else "supported", evidence, fault)
            for *place, label, evidence, fault in rulings
            if _overlap(span, place)
        ]
        label, evidence, fault = min(mine, key=lambda r: _WORST_FIRST.index(r[0]), default=("no_claim", [], []))
        named = [
            n for e in evidence for n, s in enumerate(sentences, 1) if s.source == e[0] and _overlap(s[1:3], e[1:])
        ]
        reply[number] = {"evidence": named, "fault": request.draft[slice(*fault)] if fault else "", "label": label}
    return json.dumps(reply)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    writing, importing = commands.add_parser("prompts"), commands.add_parser("import")
    writing.add_argument("data", type=Path)
    for command in (writing, importing):
        command.add_argument("folder", type=Path)
    writing.add_argument("--sets", nargs="+", default=SETS)
    writing.add_argument("--batches", type=int, default=8, help="at least 2, and one for each reader")
    writing.add_argument("--new", action="store_true", help="only the answers that have no rulings yet")
    importing.add_argument("replies", type=Path, nargs="+")
    options = parser.parse_args()
    if options.command == "import":
        import_replies(options.folder, options.replies)
    else:
        done = recorded() if options.new else {}
        chosen = [row for name in options.sets for row in rows_of(options.data, name) if key_of(row) not in done]
        write_prompts(chosen, options.folder, max(2, options.batches))
