"""How faulty answers end under "repair" and under "trim": python -m benchmarks.repair DATA

The drafts are chat_en's faulty answers, and a local LLM behind llama-server rewrites them. What was delivered is
written to a file, with no word of how it came about. Read it, add to repair_readings.json, and run again. That file is
model-labelled, and gives each `key` one of
  right       it answers the question, and the sources support all of it
  abstention  nothing in it is wrong, but it doesn't answer all of the question that the sources can
  wrong       the sources don't support something in it
"""

import hashlib
import json
import subprocess
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from openai import OpenAI
from rich.progress import track

from rag_attrib import Guard, Verdict
from rag_attrib.text.control import quoted
from tests.models.api import servers

from .data import CACHE, load, request
from .judge import cached_guard
from .metrics import table
from .outputs import arguments, cached

MOST_TOKENS = 120
READINGS = ("right", "abstention", "wrong")
OUTCOMES = {"right": "right", "abstention": "abstention", "refused": "refused", "wrong": "wrong but passed"}


def _faults(verdict: Verdict) -> str:
    return "\n".join(
        f"{quoted(claim.text)} is {'wrong' if claim.label == 'contradicted' else 'not in the sources'}."
        + (f" The sources say: {quoted(claim.nearest.quote)}" if claim.nearest else "")
        for claim in verdict.claims
        if not claim.supported
    )


def _without_words(verdict: Verdict) -> str:
    return replace(verdict, claims=tuple(replace(claim, faults=()) for claim in verdict.claims)).feedback


def _afresh(verdict: Verdict) -> str:
    return verdict.feedback.rpartition("\n\n")[0] + (
        "\n\nDon't repeat those statements. Write a new, complete answer from the sources alone, in the same language "
        "and format. If they don't answer the question, say so. Don't mention this message.\n"
        f"The question: {quoted(verdict.question)}"
    )


WORDINGS = {
    "as shipped": lambda verdict: verdict.feedback,
    "without the words at fault": _without_words,
    "asking for a new answer": _afresh,
    "asking for a brief answer": lambda verdict: (
        f"{_faults(verdict)}\nAnswer my question again, briefly, and only with what the sources say. "
        f"My question was: {quoted(verdict.question)}"
    ),
}


def conversation(row: dict, feedback: str) -> list[dict]:
    context = "\n\n".join(f"{source.get('title') or ''}\n{source['text']}".strip() for source in row["sources"])
    turns = [
        ("system", f"You are a support assistant. Answer only from these sources.\n\n{context}"),
        ("user", row["question"]),
        ("assistant", row["answer"]),
        ("user", feedback),
    ]
    return [{"role": role, "content": content} for role, content in turns]


def quantised(llm: str, kind: str) -> Path:
    path = CACHE / f"{llm.rpartition('/')[2]}-{kind}.gguf"
    if not path.exists():
        if not (program := servers.find_program("llama-quantize")):
            raise SystemExit("llama-quantize is not on PATH. conda-forge's llama.cpp has it.")
        CACHE.mkdir(parents=True, exist_ok=True)
        whole = servers.write_gguf(path.with_suffix(".f32"), llm)
        subprocess.run([program, whole, path.with_suffix(".part"), kind], check=True)
        path.with_suffix(".part").replace(path)
        whole.unlink()
    return path


def rewritten(rows: list[dict], drafts: list[Verdict], llm: str, kind: str) -> dict[tuple[str, str], dict]:
    """The LLM's reply for each refused row and wording. The server runs only if one is not cached, and stops here."""
    with ExitStack() as stack:

        @cache
        def client() -> OpenAI:
            return OpenAI(base_url=stack.enter_context(servers.llama_server(quantised(llm, kind))), api_key="none")

        def reply(messages: list[dict]) -> dict:
            body = {"messages": messages, "temperature": 0, "max_tokens": MOST_TOKENS, "cache_prompt": True}
            return cached([llm, kind, body], lambda: client().post("/chat/completions", body=body, cast_to=object))

        refused = [(row, draft) for row, draft in zip(rows, drafts, strict=True) if draft.status == "ungrounded"]
        # A row's wordings follow one another, so the server reads its sources and its draft once.
        return {
            (row["id"], name): reply(conversation(row, wording(draft)))["choices"][0]
            for row, draft in track(refused, "repairs", transient=True)
            for name, wording in WORDINGS.items()
        }


def checked(guard: Guard, row: dict, reply: dict | None = None) -> Verdict:
    verdict = guard.check(**request(row), repair_with=reply and (lambda _: reply["message"]["content"]))
    if verdict.status == "error" and not (reply and not reply["message"]["content"].strip()):
        raise SystemExit(verdict.reason)
    return verdict


def key_of(row: dict, verdict: Verdict) -> str:
    return f"{row['id']}-{hashlib.sha256(verdict.text.encode()).hexdigest()[:6]}"


def outcome(row: dict, verdict: Verdict, readings: dict[str, str]) -> str:
    if not (verdict.passed or any(claim.shown for claim in verdict.claims)):
        return "refused"
    return "wrong" if verdict.text == row["answer"] else readings.get(key_of(row, verdict), "unread")


def write_for_reading(rows: list[dict], ends: dict[str, list[Verdict]], path: Path) -> None:
    """A line for each row, with each distinct text that was delivered for it, apart from the draft."""
    with path.open("w", encoding="utf-8") as file:
        for row, *verdicts in zip(rows, *ends.values(), strict=True):
            if texts := {key_of(row, v): v.text for v in verdicts if outcome(row, v, {}) == "unread"}:
                record = {**request(row), "kind": row["kind"], "delivered": dict(sorted(texts.items()))}
                print(json.dumps(record, ensure_ascii=False), file=file)


def report(rows: list[dict], ends: dict[str, list[Verdict]], readings: dict[str, str]) -> None:
    lines = []
    for name, verdicts in ends.items():
        counts = Counter(outcome(row, verdict, readings) for row, verdict in zip(rows, verdicts, strict=True))
        shares = [f"{counts[end]} ({counts[end] / len(rows):.0%})" for end in OUTCOMES]
        lines.append([name, *shares, counts["unread"], sum(verdict.repairs for verdict in verdicts)])
    table(f"{len(rows)} faulty answers", ["", *OUTCOMES.values(), "not yet read", "extra calls"], lines)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=40)
    parser.add_argument("--llm", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--quantisation", default="Q4_0")
    parser.add_argument("--delivered", type=Path, default=CACHE / "delivered.jsonl")
    parser.add_argument("--readings", type=Path, default=Path(__file__).with_name("repair_readings.json"))
    options = parser.parse_args()
    readings = json.loads(options.readings.read_bytes())
    if unknown := set(readings.values()) - set(READINGS):
        raise SystemExit(f"A reading must be one of {READINGS}, not {unknown}.")
    rows = [row for row in load(options.data, "chat_en") if not row["supported"]][: options.rows]
    repair, trim = (cached_guard(options.model, on_ungrounded=policy, markers=False) for policy in ("repair", "trim"))
    ends = {"refuse": [checked(repair, row) for row in track(rows, "drafts", transient=True)]}
    replies = rewritten(rows, ends["refuse"], options.llm, options.quantisation)
    ends["trim"] = [checked(trim, row) for row in rows]
    for name in WORDINGS:
        own = track(rows, name, transient=True)
        ends[f"repair, {name}"] = [checked(repair, row, replies.get((row["id"], name))) for row in own]
    write_for_reading(rows, ends, options.delivered)
    report(rows, ends, readings)
    cut = sum(reply["finish_reason"] == "length" for reply in replies.values())
    print(f"\n{cut} of {len(replies)} repairs were cut at {MOST_TOKENS} tokens. To read: {options.delivered}")


if __name__ == "__main__":
    main()
