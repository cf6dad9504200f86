"""Labelling in the page, and the loop from a log to a guard that loads its calibration."""

import csv
import json

import pytest
from playwright.sync_api import expect

from rag_attrib import ArcJsd, Guard
from rag_attrib.audit.saved import read_results
from rag_attrib.cli import main
from tests.facts import ALSO_GOOD, BAD, GOOD, QUESTION, SOURCES
from tests.report.records import OPENED, audit, record, spread
from tests.test_stored import STORED


def downloaded(page):
    with page.expect_download() as download:
        page.keyboard.press("d")
    return download.value.path()


def labels(page):
    return [json.loads(line) for line in downloaded(page).read_text("utf-8").splitlines()]


def errors(page):
    return [cell.rpartition(" ")[0] for cell in page.locator("#errors tbody tr").first.locator("td").all_inner_texts()]


def test_a_key_labels_and_moves_on_and_the_slider_counts_the_errors(show):
    page = show(spread(10), at="#answer=k3&label=none")
    page.keyboard.type("ususs")
    assert page.inner_text("#answer h2") == "Question 8?"
    page.keyboard.type("ukx")
    page.keyboard.press("Escape")
    assert page.inner_text("#found") == "5 answers" and errors(page) == ["1 of 3", "0 of 2"]
    page.fill("#threshold", "0.3")
    assert errors(page) == ["0 of 3", "1 of 2"]
    page.select_option("#label", "miss")
    assert page.locator("#rows .name").all_inner_texts() == ["answer-5"]


def test_a_key_that_is_held_down_labels_one_answer(show):
    page = show(spread(5), at="#answer=k1")
    for _ in range(3):
        page.keyboard.down("s")
    assert [label["key"] for label in labels(page)] == ["k1"]


def test_labels_survive_a_reload_and_a_new_report_and_stay_with_their_answers(show):
    page = show(spread(4), at="#answer=k1")
    page.keyboard.type("us")
    page.reload()
    first, second = ({"key": f"k{n}", "id": f"answer-{n}", "supported": n == 2} for n in (1, 2))
    assert [{name: label[name] for name in first} for label in labels(page)] == [first, second]
    grown = spread(8)
    grown[0]["question"] = "Another log's question, under the same key?"
    assert [label["key"] for label in labels(show(grown))] == ["k2"]


def test_only_the_unbroken_start_of_the_random_order_is_a_fair_sample(show):
    records = [*spread(30), {**record(), "key": "blank", "empty": True}]
    page = show(records, at="#order=random")
    order = page.locator("#rows .name").all_inner_texts()
    assert order[:30] != [one["id"] for one in records[:30]]
    page = show(records[::-1], at="#status=ungrounded")
    page.keyboard.type("rsusjs")  # three, a skip, and one more
    expected = dict(zip([*order[:3], order[4]], [True, True, True, False], strict=True))
    assert {label["id"]: label["random"] for label in labels(page)} == expected
    page.keyboard.press("Escape")
    expect(page.locator("#progress")).to_contain_text("4 of 30 labelled. The random sample has 3 of them.")
    page.keyboard.type("ru")
    assert {label["id"] for label in labels(page) if label["random"]} == set(order[:5])
    assert order[5] in page.inner_text("nav")


def test_the_logs_own_labels_count_until_they_are_overruled(show):
    page = show(audit([{**record(OPENED), "supported": False}, {**record(OPENED), "supported": None}]))
    assert page.locator("#rows .tag").all_inner_texts() == ["Miss"]
    page.click("#rows a")
    page.keyboard.press("s")
    assert [(label["key"], label["supported"]) for label in labels(page)] == [("k1", True)]


def test_a_file_of_labels_loads_whole_or_not_at_all(show, tmp_path):
    page, file = show(spread(3)), tmp_path / "labels.jsonl"
    lines = '{"key": "k2", "supported": true}\r\n\r\n{"key": "elsewhere", "supported": false}\r\n'
    file.write_text(lines + '{"key": "k1", "supported": "maybe"}', "utf-8-sig")
    page.set_input_files("#labels-file", file)
    expect(page.locator("#notice")).to_contain_text("labels.jsonl is not a file of labels")
    assert page.locator("#rows .tag").count() == 0
    file.write_text(lines, "utf-8-sig")
    page.set_input_files("#labels-file", file)
    expect(page.locator("#notice")).to_have_text("Loaded 1 label. 1 more matched no answer here.")
    assert [label["key"] for label in labels(page)] == ["k2"]


def test_released_labels_load_into_the_page_of_their_results(show):
    page = show(read_results([str(STORED / "results.jsonl")]))
    page.set_input_files("#labels-file", STORED / "labels.jsonl")
    expect(page.locator("#notice")).to_have_text("Loaded 5 labels.")
    assert downloaded(page).read_bytes() == (STORED / "labels.jsonl").read_bytes()


def test_a_file_overwrites_no_label_of_the_readers_until_they_say_so(show, tmp_path):
    page, file = show(spread(3), at="#answer=k1"), tmp_path / "labels.jsonl"
    page.keyboard.type("ss")
    page.keyboard.press("Escape")
    file.write_text("\n".join(json.dumps({"key": f"k{n}", "supported": n == 2}) for n in (1, 2, 3)))
    page.set_input_files("#labels-file", file)
    expect(page.locator("#notice")).to_have_text("Loaded 2 labels. Kept 1 of yours, where the file differs.")
    assert page.locator("#disputed a").all_inner_texts() == ["answer-1"]
    assert [label["supported"] for label in labels(page)] == [True, True, False]
    page.click("text=Use the file's")
    assert [label["supported"] for label in labels(page)] == [False, True, False] and not page.inner_text("#disputed")


@pytest.mark.parametrize("size", [(1280, 800), (800, 700), (390, 700)])
def test_a_double_click_labels_one_answer_and_nothing_moves_or_is_covered(show, size):
    page = show(spread(5), size, "#answer=k1")
    boxes = [button.bounding_box() for button in page.locator("nav button:visible").all()]
    page.get_by_role("button", name="Supported", exact=True).dblclick()
    notice = page.locator("#notice").bounding_box()
    assert notice["y"] > max(box["y"] + box["height"] for box in boxes)
    assert [label["key"] for label in labels(page)] == ["k1"]
    page.click("nav >> text=Previous")
    assert [button.bounding_box() for button in page.locator("nav button:visible").all()] == boxes


def test_from_a_csv_log_to_a_guard_that_loads_its_calibration(show, tiny_folder, tmp_path):
    """On a model with random weights, so the labels go by the text, and the verdicts may differ from them."""
    log, results, report, saved = (tmp_path / name for name in ("log.csv", "results.jsonl", "page.html", "cal.json"))
    answers = [GOOD, ALSO_GOOD, BAD, f"{ALSO_GOOD} {GOOD}", f"{GOOD} {BAD}"]
    with log.open("w", newline="", encoding="utf-8-sig") as file:
        rows = [(f"chat-{n}", QUESTION, answer, json.dumps(SOURCES)) for n, answer in enumerate(answers)]
        csv.writer(file).writerows([("id", "question", "answer", "sources"), *rows])
    assert main(["check", str(log), "--model", tiny_folder, "--gate", "jsd", "-o", str(results)]) == 0
    assert main(["report", str(results), "-o", str(report)]) == 0
    records = [json.loads(line) for line in results.read_text("utf-8").splitlines()]
    right = [one for one in records if BAD not in one["answer"]]

    page = show(report.read_text("utf-8"))
    assert f"{sum(one['passed'] for one in records)} of 5 answers passed" in page.inner_text("#passed")
    page.keyboard.press("r")
    for _ in answers:
        page.keyboard.press("u" if BAD in page.inner_text(".draft") else "s")
    expect(page.locator("#errors")).to_be_visible()
    misses = sum(one["passed"] for one in records if one not in right)
    assert errors(page) == [f"{sum(not one['passed'] for one in right)} of 3", f"{misses} of 2"]
    assert all(label["random"] for label in labels(page))

    flags = ["--labels", str(downloaded(page)), "--false-refusal-rate", "0.5", "--force", "-o", str(saved)]
    assert main(["calibrate", str(results), *flags]) == 0
    guard = Guard(ArcJsd(tiny_folder), gate="jsd", calibration=saved)
    weakest, middle, strongest = sorted(right, key=lambda one: one["support"])
    assert guard.threshold == middle["support"]
    assert guard.check(question=QUESTION, answer=strongest["answer"], sources=SOURCES).passed
    assert not guard.check(question=QUESTION, answer=weakest["answer"], sources=SOURCES).passed
