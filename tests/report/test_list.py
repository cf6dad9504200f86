"""The summary, and the ways to find an answer."""

import pytest
from playwright.sync_api import expect

from rag_attrib import Verdict
from rag_attrib.core.verdict import Status
from tests.report.records import CRASHED, DESIGNED, OPENED, Said, audit, record, spread


def names(page):
    return page.locator("#rows .name").all_inner_texts()


def test_every_outcome_has_a_count_and_they_add_up(show):
    error = Verdict(Status.ERROR, "", 0.0, 0.5, reason="It broke.").to_dict()
    greeting = {**record(), "answer": "Hello!", "text": "Hello!"}
    records = [record(OPENED), record(OPENED), record(CRASHED), record(OPENED, sources=[]), greeting, error]
    # The last is a blank answer as the first release stored it.
    page = show(audit([*records, {**error, "bad_row": True}, {**record(), "empty": True}, record()]), (390, 700))

    def counts():
        return {word[2:]: int(n) for n, word in (tile.split("\n") for tile in page.locator(".tile").all_inner_texts())}

    others = {"No claims": 1, "No sources": 1, "Error": 1, "Bad row": 1, "Empty": 2}
    assert counts() == {"Grounded": 2, "Refused": 1, **others} and "3 of 9 answers passed" in page.inner_text("#passed")
    page.fill("#threshold", "0")
    assert counts() == {"Grounded": 3, "Refused": 0, **others} and "4 of 9 answers passed" in page.inner_text("#passed")
    page.click("[data-outcome=bad_row]")
    assert names(page) == ["answer-7"]
    page.click("#rows a")
    assert page.inner_text("#banner").split() == ["!", "Bad", "row", "It", "broke."]


def test_an_answer_is_found_by_its_id_or_its_words(show):
    cafe = record(Said("Das Café öffnet um acht.", 0.9, OPENED.quotes), question="متى افتُتح؟")
    page = show([*reversed(spread(12)), {**cafe, "key": "c", "id": 0, "run_id": "run-77"}], at="#order=logged")
    for search, found in {
        "answer-1": ["answer-1", "answer-12", "answer-11", "answer-10"],
        "ACHT cafe": ["0"],
        "افتتح": ["0"],
        "run-77": ["0"],
        "karvel question 7?": ["answer-7"],
        "(.*": [],
    }.items():
        page.fill("#search", search)
        assert names(page) == found
    page.click("text=Clear filters")
    assert len(names(page)) == 13


def test_a_search_ignores_the_shape_of_punctuation_and_what_no_reader_sees(show):
    straight, curly = record(OPENED, question="What's the well-known toll?"), record(OPENED, question="Who’s “Ilse”?")
    run = "0f1e2d3c-4275-4968-8776-655443322110"
    page = show([{**straight, "key": "ab4275ab4275", "id": "a"}, {**curly, "key": "k", "id": "b", "run_id": run}])
    for search, found in {"what’s well‑known": ["a"], 'who\'s "ilse"': ["b"], "4275": [], run[:8]: ["b"]}.items():
        page.fill("#search", search)
        assert names(page) == found


@pytest.mark.parametrize(
    ("typed", "id"),
    [
        ("conv+7", "conv+7"),
        ("conv%2B7", "conv+7"),
        ("conv 7", "conv 7"),
        ("a+b&order=logged", "a b"),
        ("Q&A=5%", "Q&A=5%"),
    ],
)
def test_an_id_opens_its_answer_as_it_is_typed(show, typed, id):
    ids = ["conv 7", "conv+7", "a b", "Q&A=5%"]
    page = show([{**one, "id": name} for one, name in zip(spread(4), ids, strict=True)], at=f"#answer={typed}")
    assert page.inner_text(".where bdi") == id


def test_a_tile_is_named_after_its_rows_at_any_threshold(show):
    page = show([record(OPENED, CRASHED, policy="trim"), record(DESIGNED, policy="trim")], at="#status=ungrounded")
    for threshold, words in (("0.5", ["Trimmed"]), ("0.8", ["Refused", "Trimmed"]), ("1", ["Refused"])):
        page.fill("#threshold", threshold)
        assert page.inner_text("[data-outcome=ungrounded] span") == f"✗ {' / '.join(words)}"
        assert {status[2:] for status in page.locator("#rows .status").all_inner_texts()} == set(words)


def test_a_link_opens_its_answer_under_its_filters_and_threshold(show):
    page = show(spread(10))
    page.fill("#threshold", "0.7")
    page.click("[data-outcome=ungrounded]")
    link = page.locator("#rows a").last.evaluate("(link) => link.href")
    page.goto("about:blank")
    page.goto(link)
    assert page.inner_text("#answer h2") == "Question 7?" and "7 of 7" in page.inner_text("nav")
    page.click("text=All answers")
    assert len(names(page)) == 7 and page.input_value("#threshold") == "0.7"


def test_a_broken_link_opens_the_list_and_says_so(show):
    page = show(spread(3), at="#answer=gone&status=constructor&label=x&order=y&threshold=NaN&page=-4")
    assert len(names(page)) == 3 and page.inner_text("#notice") == "This report has no answer gone."


def test_back_returns_to_the_same_place_among_ten_thousand(show):
    page = show(spread(10_000))
    assert "5,000 of 10,000 answers passed" in page.inner_text("#passed") and len(names(page)) == 50
    page.click("text=Next page")
    row = page.locator("#rows a").nth(30)
    row.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    row.click()
    page.keyboard.press("j")
    assert place > 0 and page.inner_text("#answer h2") == "Question 82?"
    page.go_back()
    expect(page.locator("#rows a:focus")).to_contain_text("Question 82?")
    assert page.evaluate("scrollY") == place
    page.go_forward()
    page.reload()
    expect(page.locator("#answer h2")).to_have_text("Question 82?")
    page.keyboard.press("Escape")
    expect(page.locator("#found")).to_have_text("51–100 of 10,000 answers")
    assert page.evaluate("scrollY") == place


def test_the_keyboard_reaches_everything_in_few_keys(show):
    page = show(spread(100))

    def press(keys):
        for key in keys.split():
            page.keyboard.press(key)

    press("j ArrowDown j k Enter")
    assert page.inner_text("#answer h2") == "Question 2?"
    press("Escape")
    expect(page.locator("#rows a:focus")).to_contain_text("Question 2?")
    press("ArrowRight")
    assert names(page)[0] == "answer-51"
    press("t ArrowLeft f Enter")
    assert page.inner_text("#found") == "1–50 of 51 answers"
    press("?")
    assert "Label a random sample" in page.inner_text("dialog")
    press("Escape / s t i o n Space 7 7 Enter")
    assert page.inner_text("#answer h2") == "Question 77?"
    page.dispatch_event("#answer h2", "keydown", {"key": "س", "code": "KeyS"})
    expect(page.locator("#rows .tag")).to_have_text("Supported")
