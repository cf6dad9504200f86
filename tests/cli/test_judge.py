import json
import threading

import pytest

from rag_attrib import LlmJudge
from rag_attrib.cli import check as command
from rag_attrib.cli import main
from tests.facts import QUESTION, SOURCES
from tests.guard.doubts import FAILS, PASSES, SURE, check, doubting, rightly, served_judge
from tests.models.api.replay import client, loopback

ANSWERS = [PASSES, SURE, FAILS, PASSES, FAILS, SURE]


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "make_guard", lambda _, judge: doubting(judge))
    monkeypatch.setenv("RAG_ATTRIB_JUDGE_KEY", "unused")
    rows = [{"question": QUESTION, "answer": answer, "sources": SOURCES} for answer in ANSWERS]
    (log := tmp_path / "log.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    def run(url, name="judge"):
        out = tmp_path / "out.jsonl"
        code = main(["check", str(log), "-o", str(out), "--judge", name, *(["--judge-url", url] if url else [])])
        return code, [json.loads(line) for line in out.read_text().splitlines()] if out.exists() else []

    return run


def test_an_audit_has_the_apps_verdicts_in_order_with_several_requests_in_flight(audit, capsys):
    together = threading.Barrier(4, timeout=25)
    with served_judge(lambda prompt: (QUESTION in prompt and together.wait(), rightly(prompt))[1]) as (url, _):
        code, records = audit(url)
    with served_judge() as (url, _):
        app = [check(doubting(LlmJudge("judge", client=client(url))), answer).to_dict() for answer in ANSWERS]
        assert code == 0 and all(ours.items() <= record.items() for ours, record in zip(app, records, strict=True))
        assert "ruled on 4, and used 72 tokens." in capsys.readouterr().err
        assert audit(url, "another")[0] == 2 and "other settings" in capsys.readouterr().err


def test_an_audit_says_where_the_judge_failed_and_a_resume_asks_again_there(audit, capsys):
    with served_judge(lambda prompt: "Hm." if FAILS in prompt else rightly(prompt)) as (url, _):
        code, records = audit(url)
    assert code == 3 and "failed on 2" in capsys.readouterr().err
    assert [record.get("judge_status") for record in records[:3]] == ["ruled", None, "failed"]
    with served_judge() as (url, prompts):
        code, again = audit(url)
    assert code == 0 and [FAILS in prompt for prompt in prompts[1:]] == [True, True]
    assert [old == new for old, new in zip(records, again, strict=True)] == [answer != FAILS for answer in ANSWERS]


def test_an_audit_does_not_start_without_its_judge(audit, capsys):
    assert audit(None) == (2, []) and "--judge-url" in capsys.readouterr().err
    with loopback(lambda *_: (401, {})) as url:
        assert audit(url) == (2, []) and "key" in capsys.readouterr().err
