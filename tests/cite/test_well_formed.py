"""Marking and trimming leave Markdown that a real parser reads as it read the draft."""

import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rag_attrib import AnswerStream
from rag_attrib.cite.markers import DEFAULT_TRIM_NOTICE
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from tests.scripted import SOURCES, ScriptedGuard
from tests.strategies import RIGHT, WRONG, answers

MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])
ADDED = re.compile(r"(?:\n[ >]*\n[ >]*| )\[(?:\d|unverified)\](?: \[\d\])*")
PAIRS = [("*", "*"), ("_", "_"), ("**", "**"), ("__", "__"), ("~~", "~~"), ("<b>", "</b>"), ('<i title="x">', "</i>")]

sentence = st.sampled_from(
    ["The hall is red.", "The mill is old.", "The toll is 99.", "Boats cost 99 euros.", "Parking is `a*b`."]
)


def _wrapped(pair, line):
    return line if pair[0][0] in line and pair[0][0] != "<" else pair[0] + line + pair[1]


def _joined(part, gap=" ", most=3):
    return st.lists(part, min_size=1, max_size=most).map(gap.join)


def _marked_up(line):
    return _joined(sentence | st.builds(_wrapped, st.sampled_from(PAIRS), line))


line = _marked_up(_marked_up(_joined(sentence, most=2)))
toll = st.sampled_from(["5", "99"])
block = st.one_of(
    line,
    _joined(line.map("- {}".format), "\n"),
    _joined(line.map("> {}".format), "\n"),
    _joined(line, "\n\n", 2).map("<details>\n\n{}\n\n</details>".format),
    _joined(sentence.map("<li>{}</li>".format), "\n").map("<ul>\n{}\n</ul>".format),
    _joined(toll.map("| x | *{}* |".format), "\n").map("| A | B |\n|---|---|\n{}".format),
    *(
        toll.map(form.format)
        for form in ("Room {}\n====", "$$\nx = {}\n$$", "- ```\n  {}\n  ```", "> ```\n> {}\n> ```")
    ),
)
heavy = _joined(block, "\n\n", 4)


class Page(HTMLParser):
    """The elements and the text outside code of some Markdown, whose tags must nest."""

    def __init__(self, markdown):
        super().__init__()
        self.open, self.elements, self.text = [], [], ""
        self.feed(MARKDOWN.render(markdown))
        assert not self.open

    def handle_starttag(self, tag, _):
        self.open += [tag] * (tag != "br")
        self.elements += [tag] * (tag != "p")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data * ("code" not in self.open)


@settings(max_examples=150)
@given(answers(RIGHT + WRONG) | heavy)
def test_mark_adds_only_markers_and_marks(draft):
    guard = ScriptedGuard("mark")
    verdict = guard.check(answer=draft, sources=SOURCES)
    assert "".join(ADDED.sub("", verdict.text).split()) == "".join(ADDED.sub("", draft).split())
    assert guard.unmarked(verdict.text, verdict.redacted().to_dict()) == draft
    assert all(claim.shown for claim in verdict.claims)
    assert verdict.text.count("[unverified]") == sum(not claim.supported for claim in verdict.claims)


@settings(max_examples=150)
@given(heavy)
def test_a_marked_answer_has_the_drafts_elements_and_shows_every_mark(draft):
    shown = ScriptedGuard("mark").shows(draft)
    page = Page(shown)
    assert page.elements == Page(draft).elements and page.text.count("[unverified]") == draft.count("99")


@settings(max_examples=200)
@given(heavy)
def test_a_trimmed_answer_is_well_formed(draft):
    shown = ScriptedGuard().shows(draft)
    page, whole = Page(shown), Page(draft)
    assert "99" not in shown and shown.count("$$") % 2 == 0 and set(page.elements) <= set(whole.elements)
    assert set(re.findall(r"[*_~|`=]", page.text)) <= set(whole.text)
    assert ("99" in draft) == shown.endswith((f"\n\n{DEFAULT_TRIM_NOTICE}", DEFAULT_REFUSAL))


@settings(max_examples=150)
@given(st.sampled_from(["mark", "trim"]), heavy | answers(RIGHT + WRONG), st.sampled_from([3, 20]))
def test_a_stream_adds_up_to_the_same_text(policy, draft, size):
    guard = ScriptedGuard(policy, reasoning=False, references=True)
    stream = AnswerStream(guard, sources=SOURCES)
    pieces = stream.gate(draft[at : at + size] for at in range(0, len(draft), size))
    assert "".join(pieces) == stream.verdict.text == guard.shows(draft)


@pytest.mark.parametrize(
    "box",
    [
        "> [!NOTE]\n> {}",
        "<details>\n<summary>More</summary>\n\n{}\n\n</details>",
        "<details><summary>More</summary>\n\n{}\n\n</details>",
    ],
)
def test_a_box_goes_with_the_last_of_its_content(box):
    def shown(content):
        return ADDED.sub("", ScriptedGuard().shows(f"The hall is red.\n\n{box.format(content)}\n\nThe mill is old."))

    assert shown("The toll is 99.") == f"The hall is red.\n\nThe mill is old.\n\n{DEFAULT_TRIM_NOTICE}"
    assert box.format("The hall is red.") in shown("The hall is red. The toll is 99.")
