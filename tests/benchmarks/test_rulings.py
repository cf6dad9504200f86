import json
from functools import partial

from benchmarks.judge import Recorded, Replay, report
from benchmarks.rulings import import_replies, parsed, recorded, reply_to, write_prompts
from rag_attrib import LlmJudge
from tests.facts import QUESTION, SOURCES
from tests.guard.doubts import FAILS, LINK, PASSES, SURE, check, doubting, rightly, served_judge
from tests.models.api.replay import client

LABELS = {f"{SURE} {FAILS}": True, SURE: True, PASSES: False, LINK: False}
ROWS = [
    {"id": f"row-{right}", "question": QUESTION, "answer": answer, "sources": SOURCES, "supported": right}
    for answer, right in LABELS.items()
]


def test_rulings_go_from_the_real_prompts_to_the_table(tmp_path, capsys):
    write_prompts(ROWS, tmp_path, 4)
    prompts = [json.loads(line) for line in (tmp_path / "prompts.jsonl").read_text().splitlines()]
    with served_judge() as (url, sent):
        check(doubting(LlmJudge("judge", client=client(url))), SURE, FAILS)
    assert sent[0] in [entry["prompt"] for entry in prompts]
    batches = [path.read_text("utf-8") for path in tmp_path.glob("batch-*.txt")]
    assert all(batch.count("=== key") == 1 and "row-" not in batch for batch in batches)

    replies = [{"key": entry["key"], "reply": json.loads(rightly(entry["prompt"]))} for entry in prompts]
    (tmp_path / "replies").write_text("\n".join(map(json.dumps, replies)))
    import_replies(tmp_path, [tmp_path / "replies"], kept := tmp_path / "rulings")
    assert "iron" not in kept.read_text()

    reader = Recorded(recorded(kept))
    replay = Replay(ROWS, doubting(None), partial(LlmJudge, reader), reader)
    band, printed = report({"set": replay}, tmp_path / "picture.svg"), capsys.readouterr().out
    assert 0.5 < band[1] < 0.6 and replay.within(band) == replay.outcomes(replay.verdicts({"band": band}))
    assert "| No judge | 1 of 2 (50.0%) | 1 of 2 (50.0%) | 0% | 0% |" in printed
    assert f"| The band {band} | 0 of 2 (0.0%) | 2 of 2 (100.0%) | 50% | 50% |" in printed
    assert "| The judge alone | 0 of 2 (0.0%) | 1 of 2 (50.0%) | 100% | 100% |" in printed


def test_a_ruling_outlasts_another_split():
    answer = f"{SURE} {PASSES}"
    request, at = parsed({**ROWS[0], "answer": answer}), answer.index("iron")

    def labels(rulings):
        return [(ruling["label"], ruling["fault"]) for ruling in json.loads(reply_to(request, rulings)).values()]

    as_one = [[0, len(answer), "contradicted", [[1, 0, 5]], [at, at + 4]]]
    assert [label for label, _ in labels(as_one)] == ["supported", "contradicted"] and labels(as_one)[1][1] == "iron"
    as_three = [[0, 9, "supported", [], []], [10, len(SURE), "not_stated", [], []], [at, at + 4, "supported", [], []]]
    assert labels(as_three) == [("not_stated", ""), ("supported", "")]
