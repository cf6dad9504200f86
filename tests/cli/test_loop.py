"""From a log to a threshold, on a guard that needs no model."""

import io
import json
import re
import resource
import shlex
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from rag_attrib import ArcJsd, Calibration, Camab, Guard, Source, VerdictLog
from rag_attrib.audit.reading import read_rows
from rag_attrib.audit.records import check_rows
from rag_attrib.audit.results import resumable, settings_of
from rag_attrib.audit.rows import Layout
from rag_attrib.audit.saved import read_results
from rag_attrib.cli import main
from rag_attrib.errors import ScoringError
from tests.guard.doubts import Doubting
from tests.scripted import NoScorer, ScriptedGuard

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests" / "data" / "results-v1.jsonl"


class Graded(ScriptedGuard):
    """An answer's number is its support, in hundredths. One that is in `down` fails as the error there."""

    def __init__(self, **options):
        super().__init__("refuse", **options)
        self.checked, self.down, self.how = [], {}, {}

    def assess(self, request):
        scores, claims = super().assess(request)
        if not claims:
            return None, []
        self.checked.append(grade := int(re.search(r"\d+", request.draft)[0]))
        if grade in self.down:
            raise self.down[grade]
        graded = replace(claims[0], support=grade / 100, supported=grade / 100 >= self.threshold)
        return replace(scores, **self.how), [graded]


@pytest.fixture
def graded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rag_attrib.cli.check.make_guard", lambda *_: guard)
    guard = Graded()
    return guard


@pytest.fixture
def run(graded, capsys):
    def run(command):
        code = main(shlex.split(command))
        return code, "".join(capsys.readouterr())

    return run


def write_log(grades, label=lambda _: ""):
    rows = "".join(f"r{grade},Why?,It has {grade} parts.,Parts.,{label(grade)}\n" for grade in grades)
    Path("log.csv").write_text(f"id,question,answer,sources,supported\n{rows}")


def write_labels(supported, random=(), results="out.jsonl"):
    """As the page does. `supported` is by grade."""
    labels = [
        {"key": record["key"], "id": record["id"], "supported": supported[grade], "random": grade in random}
        for record in read_results([results])
        if (grade := round(record["support"] * 100)) in supported
    ]
    Path("labels.jsonl").write_text("\n".join(map(json.dumps, labels)))


@contextmanager
def files_of_at_most(size):
    """A write fails part of the way, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def saved(name):
    return [json.loads(line)[name] for line in Path("out.jsonl").read_text().splitlines()]


def test_empty_answers_are_counted_apart_and_never_pass(run):
    Path("log.csv").write_text('id,answer,sources\n1,,A.\n2," ",\n3,<think>Hm.</think>,A.\n4,It has 80 parts.,A.\n')
    code, said = run("check log.csv -o out.jsonl --fail-under 0.5")
    assert code == 1 and "4 rows, 25.0% passed: 3 empty, 1 grounded" in said and "--field question=" in said
    assert (saved("passed"), saved("empty")) == ([False, False, False, True], [True, True, True, False])


def test_an_audit_goes_on_from_a_log_whose_label_was_mended(run, graded):
    write_log([60, 61], {60: "yes", 61: "maybe"}.get)
    run("check log.csv -o out.jsonl")
    write_log([60, 61], {60: "yes", 61: "no"}.get)
    assert run("check log.csv -o out.jsonl")[0] == 0
    assert saved("supported") == [True, False] and graded.checked == [60, 61, 61]


def test_an_answer_that_is_only_reasoning_is_left_out_of_a_calibration(run, graded, monkeypatch):
    monkeypatch.setattr("rag_attrib.audit.calibrate.Guard", lambda *_, **__: graded)
    write_log(range(60, 70), lambda _: "yes")
    Path("log.csv").write_text(Path("log.csv").read_text() + "cut,Why?,<think>Hm,Parts.,yes\n")
    code, said = run("calibrate log.csv")
    assert code == 0 and "of these 10 supported" in said


def test_fields_that_no_row_had_are_named(run):
    chat = [["system", "Be brief."], ["user", "Why?"]]
    Path("log.jsonl").write_text(json.dumps({"messages": chat, "completion": "It has 70 parts.", "hits": ["Parts."]}))
    assert re.findall(r"--field (\w+)=", run("check log.jsonl -o out.jsonl")[1]) == ["answer", "sources"]


def test_a_resume_checks_errors_again_and_nothing_else(run, graded):
    write_log([60, 61, 62, 63])
    graded.down = dict.fromkeys([61, 63], ScoringError("The server is down."))
    assert run("check log.csv -o out.jsonl")[0] == 3
    write_log([60, 61, 62, 63, 64])
    graded.checked, graded.down = [], {63: KeyboardInterrupt()}
    assert run("check log.csv -o out.jsonl")[0] == 130 and graded.checked == [61, 63]
    graded.checked, graded.down = [], {}
    assert run("check log.csv -o out.jsonl")[0] == 0 and graded.checked == [63, 64]
    assert saved("support") == [0.6, 0.61, 0.62, 0.63, 0.64]
    assert {path.name for path in Path().iterdir()} == {"log.csv", "out.jsonl"}


def test_a_resume_takes_bad_rows_once_they_are_mapped(run):
    Path("log.jsonl").write_text('{"outputs": {"text": "It has 70 parts."}, "context": ["Parts."]}')
    code, said = run("check log.jsonl -o out.jsonl")
    assert code == 3 and "'outputs.text'" in said
    assert run("check log.jsonl -o out.jsonl --field answer=outputs.text")[0] == 0 and saved("support") == [0.7]


def test_a_resume_refuses_a_changed_gate_or_route(run, graded, monkeypatch):
    graded.how = {"method": "camab", "path": "echo"}
    write_log([60])
    run("check log.csv -o out.jsonl")
    write_log([60, 61])
    graded.how["path"] = "chat"
    assert "route has changed" in run("check log.csv -o out.jsonl")[1]
    monkeypatch.setattr("rag_attrib.audit.results.gate_digest", lambda _: "newer")
    assert "gate has changed" in run("check log.csv -o out.jsonl")[1] and saved("id") == ["r60"]


def test_the_settings_cover_the_window_and_the_route():
    from openai import OpenAI

    client = OpenAI(base_url="http://127.0.0.1:1/v1", api_key="none")
    scorers = ArcJsd(), ArcJsd(window=512), *(Camab("m", client=client, route=route) for route in ("echo", "chat"))
    assert len({settings_of(Guard(scorer)) for scorer in scorers}) == 4


def test_the_settings_cover_which_models_verify(tmp_path):
    (tmp_path / "both" / "large").mkdir(parents=True)
    hub, both, small, own = (settings_of(Guard(verifier=v)) for v in (None, tmp_path / "both", tmp_path, Doubting()))
    assert hub == both and len({hub, small, own}) == 3


@pytest.mark.parametrize(("policy", "option"), [("mark", "mark"), ("trim", "trim_notice")])
def test_the_settings_cover_what_the_policy_writes(policy, option):
    assert settings_of(ScriptedGuard(policy)) != settings_of(ScriptedGuard(policy, **{option: "(?)"}))


def test_released_results_open_in_a_report_but_neither_resume_nor_calibrate(run):
    Path("out.jsonl").write_bytes(RELEASED.read_bytes())
    code, said = run("report out.jsonl --html page.html")
    assert code == 0 and "4 rows, 0.0% passed: 2 ungrounded, 1 bad rows, 1 empty" in said
    assert "It opened in 1957." in Path("page.html").read_text()
    write_log([60])
    Path("labels.csv").write_text("id,supported\nright,yes\n")
    for command in ("check log.csv -o out.jsonl", "calibrate out.jsonl --labels labels.csv"):
        code, said = run(command)
        assert code == 2 and "The gate has changed" in said
    assert Path("out.jsonl").read_bytes() == RELEASED.read_bytes()


@pytest.mark.parametrize("page", ["absent/page.html", "log.csv/page.html", ".", "p" * 300])
def test_a_page_that_cannot_be_written_fails_before_any_work(run, graded, page):
    write_log([60])
    assert run(f"check log.csv --html {page}")[0] == 2 and not graded.checked


def test_a_report_takes_results_only_and_keeps_them(run):
    write_log([60])
    run("check log.csv -o out.jsonl")
    assert "not a result" in run("report log.csv")[1] and not Path("report.html").exists()
    assert run("report out.jsonl -o out.jsonl")[0] == run("report out.jsonl -o log.csv")[0] == 2


def test_keys_are_unique_and_outlast_a_second_check(run):
    write_log([60, 60, 61])
    run("check log.csv -o out.jsonl")
    run("check out.jsonl -o again.jsonl")
    first, again, both = (
        [r["key"] for r in read_results(paths)]
        for paths in (["out.jsonl"], ["again.jsonl"], ["out.jsonl", "again.jsonl"])
    )
    assert first == again == both[:3] and len(set(both)) == 6


@pytest.mark.parametrize("policy", ["repair", "shadow"])
def test_a_live_policy_is_refused_with_its_equivalent(policy, capsys):
    with pytest.raises(SystemExit):
        main(["check", "log.csv", "--on-ungrounded", policy])
    assert "For the same verdicts, use" in capsys.readouterr().err


def test_an_audit_of_ten_times_the_rows_takes_the_same_memory(run, graded):
    def peak(count):
        rows = "".join(f"{n:x<40000},It has 60 parts.,Parts.\n" for n in range(count))
        Path("log.csv").write_text(f"id,answer,sources\n{rows}")
        tracemalloc.start()
        try:
            assert run(f"check log.csv -o {count}.jsonl")[0] == run(f"check log.csv -o {count}.jsonl")[0] == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(30)
    assert peak(300) < 1.2 * few


def test_a_random_sample_sets_the_threshold_and_picked_labels_are_left_out(run, graded):
    write_log(range(10, 90))
    run("check log.csv -o out.jsonl")
    drawn = {grade: grade > 40 for grade in range(12, 90, 4)}
    write_labels({11: True, 13: True, **drawn}, random=drawn)
    graded.checked = []
    code, said = run("calibrate out.jsonl --labels labels.jsonl")
    assert code == 0 and not graded.checked and "2 other labels were left out" in said and "not hold" not in said
    assert "0.0% of these 12 supported" in said and "0.0% of these 8 unsupported" in said
    assert Guard(NoScorer(), calibration="calibration.json").threshold == 0.44


def test_picked_labels_give_no_guarantee(run):
    write_log(range(10, 90))
    run("check log.csv -o out.jsonl")
    write_labels({grade: grade > 20 for grade in range(10, 30)}, random=[25])
    code, said = run("calibrate out.jsonl --labels labels.jsonl")
    assert code == 0 and "The guarantee does not hold" in said and "at least 9 supported" in said
    assert Calibration.load("calibration.json").about["sample"] == "picked"


def test_the_logs_own_labels_serve_and_a_file_overrules_them(run, monkeypatch):
    write_log(range(30, 46), lambda grade: float(grade > 34))
    run("check log.csv -o out.jsonl")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path("out.jsonl").read_bytes())))
    code, said = run("calibrate -")
    assert code == 0 and "Threshold 0.3500" in said and "not hold" not in said
    Path("labels.csv").write_text("ID;Supported\nr35;no\nr36;\n")
    assert "Threshold 0.3600" in run("calibrate out.jsonl --labels labels.csv")[1]


@pytest.mark.parametrize(("rate", "harm"), [("--false-refusal-rate", "let through"), ("--miss-rate", "refused")])
def test_a_threshold_that_fails_the_other_way_needs_force(run, rate, harm):
    write_log(range(30, 50), lambda grade: grade % 2)
    run("check log.csv -o out.jsonl")
    code, said = run(f"calibrate out.jsonl {rate} 0.1")
    assert code == 1 and f"90%, would be {harm}" in said and not Path("calibration.json").exists()
    assert run(f"calibrate out.jsonl {rate} 0.1 --force")[0] == 0 and Path("calibration.json").exists()


def test_without_a_wrong_answer_the_miss_rate_comes_from_our_own_data(run):
    write_log(range(60, 70), lambda _: "yes")
    run("check log.csv -o out.jsonl")
    assert re.search(r"Miss rate: \d+\.\d% of our own unsupported", run("calibrate out.jsonl")[1])


def test_a_verdict_log_gives_a_report_and_a_calibration(run):
    guard = Graded(on_verdict=VerdictLog("live.jsonl"), gate="jsd")
    for grade in range(30, 45):
        guard.check(answer=f"It has {grade} parts.", sources=["Parts."])
    assert run("report live.jsonl -o page.html")[0] == 0 and "It has 44 parts." in Path("page.html").read_text()
    write_labels({grade: grade > 33 for grade in range(30, 45)}, results="live.jsonl")
    assert run("calibrate live.jsonl --labels labels.jsonl")[0] == 0
    assert Guard(NoScorer(), gate="jsd", calibration="calibration.json").threshold == 0.34


@pytest.mark.parametrize(
    ("label", "edit", "flags", "cause"),
    [
        ("", ("", ""), "", "None of the checked answers has a label"),
        ("maybe", ("", ""), "", "Line 2: 'supported' must be"),
        ("yes", ("", ""), "--labels stray.jsonl", "1 of the 1 labels match no result"),
        ("yes", ('"support": 0.6', '"support": null'), "", "Line 1 of out.jsonl: A support or the threshold is not"),
        ("yes", ('"model": "none"', '"model": "other"'), "", "mix set-ups"),
        ("yes", ('"claims"', '"judge_status": "ruled", "claims"'), "", "A judge decided"),
        ("yes", ('"decided_by": "gate"', '"decided_by": "judge"'), "", "A judge decided"),
    ],
)
def test_results_that_cannot_be_calibrated_say_why(run, label, edit, flags, cause):
    write_log(range(60, 70), lambda _: label)
    run("check log.csv -o out.jsonl")
    Path("out.jsonl").write_text(Path("out.jsonl").read_text().replace(*edit, 1))
    Path("stray.jsonl").write_text('{"key": "0", "supported": true}')
    code, said = run(f"calibrate out.jsonl {flags}")
    assert code == 2 and cause in said


@pytest.mark.parametrize(
    "command",
    ["calibrate out.jsonl --force -o kept.json", "report out.jsonl -o kept.html", "check out.jsonl --html kept.html"],
)
def test_a_failure_while_writing_keeps_the_old_file_and_names_it(run, command):
    write_log(range(60, 80), lambda _: "yes")
    run("check log.csv -o out.jsonl")
    run(command)
    (kept := Path(command.split()[-1])).chmod(0o640)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with files_of_at_most(100):
        code, said = run(command)
    assert code == 2 and f"rag-attrib: {kept}: File too large." in said
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert run(command)[0] == 0 and kept.stat().st_mode & 0o777 == 0o640


def test_an_audit_that_fills_the_disk_names_its_file_and_resumes(run):
    write_log(range(60, 70))
    with files_of_at_most(4000):
        assert "out.jsonl: File too large" in run("check log.csv -o out.jsonl")[1]
    assert run("check log.csv -o out.jsonl")[0] == 0 and saved("id") == [f"r{n}" for n in range(60, 70)]


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_second_audit_through_a_link_doubles_no_row(run, graded, link):
    write_log([60, 61, 62])
    rows = read_rows("log.csv", Layout())
    first = resumable(Path("out.jsonl"), rows, settings_of(graded), partial(check_rows, graded))
    next(first)
    link(Path("other.jsonl"), "out.jsonl")
    code, said = run("check log.csv -o other.jsonl")
    assert (code == 2 and "Another audit is writing" in said) if link is Path.symlink_to else code == 0
    assert len(list(first)) == 2 and saved("id") == ["r60", "r61", "r62"]
    assert Path("other.jsonl").read_text() == Path("out.jsonl").read_text()


@pytest.mark.parametrize(
    ("flag", "label", "stuck", "others"),
    [("--false-refusal-rate", "yes", 0, range(60, 77)), ("--miss-rate", "no", 100, range(10, 27))],
)
def test_answers_that_no_threshold_moves_are_named_with_the_lowest_rate_that_works(run, flag, label, stuck, others):
    write_log([*others, stuck], lambda _: label)
    run("check log.csv -o out.jsonl")
    code, said = run(f"calibrate out.jsonl {flag} 0.105")
    assert code == 2 and "1 of the 18" in said and f": 'r{stuck}'." in said and "works, which is 0.106." in said
    assert run(f"calibrate out.jsonl {flag} 0.106 --force")[0] == 0


def test_a_second_check_keeps_what_kind_each_source_is(run):
    sources = [Source("Old.", earlier=True), Source("Parts."), Source("Be brief.", standing=True)]
    Graded(on_verdict=VerdictLog("live.jsonl")).check(answer="It has 60 parts.", sources=sources)
    run("check live.jsonl -o out.jsonl")
    assert saved("sources") == [[source.to_dict() for source in sources]]


def test_the_commands_in_the_docs(remembering, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rag_attrib.cli.options.make_scorer", lambda _: remembering["refuse"].scorer)
    monkeypatch.setattr("rag_attrib.cli.calibrate.make_scorer", lambda _: remembering["refuse"].scorer)
    for page in ("cli.md", "calibration.md"):
        commands = re.findall(r"^rag-attrib (.*)$", (ROOT / "docs" / page).read_text("utf-8"), re.M)
        assert commands
        for command in commands:
            if "--labels" in command:  # the reader's part
                labels = ({name: r[name] for name in ("key", "supported")} for r in read_results(["results.jsonl"]))
                Path("labels.jsonl").write_text("\n".join(map(json.dumps, labels)))
            assert main(shlex.split(command, comments=True)) == 0, command
