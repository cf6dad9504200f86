import pytest
from hypothesis import given

from rag_attrib.text.source_text import SourceText, plain
from tests.strategies import texts


def read(text):
    source = SourceText(text)
    return [worded for number in range(len(source.segments)) if (worded := source.readable(number))]


def kinds(text):
    return [(text[start:end], kind) for start, end, kind in SourceText(text).segments]


def table(*rows):
    return "<table>\n" + "".join(f"<tr>{row}</tr>\n" for row in rows) + "</table>"


def test_a_merged_cell_stands_in_every_row_and_column_that_it_covers():
    text = table(
        '<th rowspan="2">Plan</th><th colspan="2">Reply</th>',
        "<th>by mail</th><th>by phone</th>",
        "<td>Solo</td><td rowspan=2>2 days</td><td>never</td>",
        "<td>Team</td><td>1 hour</td>",
        "<td>Pro</td><td colspan='2'>at once</td>",
    )
    assert read(text) == [
        "Plan: Solo; Reply by mail: 2 days; Reply by phone: never.",
        "Plan: Team; Reply by mail: 2 days; Reply by phone: 1 hour.",
        "Plan: Pro; Reply by mail: at once; Reply by phone: at once.",
    ]


def test_a_table_with_its_names_down_the_side_has_no_header():
    assert read(table("<th>Plan</th><td>Solo</td>", "<th>Fee</th><td>low</td>")) == ["Plan; Solo.", "Fee; low."]


def test_a_box_keeps_its_state():
    text = table(
        "<th>SSO</th><th>Logs</th>", '<td><input type="checkbox" checked></td><td><input type="checkbox"></td>'
    )
    assert read(f"- [x] Mail\n- [ ] Phone\n\n{text}") == [
        "- Mail (ticked).",
        "- Phone (not ticked).",
        "SSO: (ticked); Logs: (not ticked).",
    ]


@pytest.mark.parametrize(
    ("text", "worded"),
    [
        ("Smoker: ☐ Yes ☒ No", ["Smoker: Yes (not ticked) No (ticked)."]),
        ("☑Fire, ☐Flood", ["Fire (ticked), Flood (not ticked)."]),
        ("Lunch ☒ Dinner ☐", ["Lunch (ticked) Dinner (not ticked)"]),
        ("- [ ] Lock up\n- [ ] Go home", ["- [ ] Lock up.", "- [ ] Go home."]),
        ("Swap a[x] and b[ ] here.", ["Swap a[x] and b[ ] here."]),
    ],
)
def test_boxes_are_worded_where_they_record_a_choice(text, worded):
    assert read(text) == worded


@pytest.mark.parametrize(
    ("text", "worded"),
    [
        ("Fee: ~~£18~~ £14.", ["Fee: (no longer valid: £18) £14."]),
        (
            "<del>Pay cash. Keep the slip.</del> <ins>Pay by card.</ins>",
            ["(no longer valid: Pay cash.)", "(no longer valid: Keep the slip.)", "Pay by card."],
        ),
        ("| Plan | Fee |\n|---|---|\n| Pro | <s>9</s> 7 |", ["Plan: Pro; Fee: (no longer valid: 9) 7."]),
        ("# port = 80\nport = 90", ["(no longer valid: port = 80.)", "port = 90."]),
        ("; max-age: 5\nmax-age: 9", ["(no longer valid: ; max-age: 5.)", "max-age: 9."]),
        ("; port=80\nport=90", ["(no longer valid: ; port=80.)", "port=90."]),
        ("```\nA=1\n#A=2\n#B=3\n```", ["A=1.", "(no longer valid: #A=2.)", "#B=3."]),
    ],
)
def test_what_a_source_takes_back_is_read_as_no_longer_valid(text, worded):
    assert read(text) == worded


@pytest.mark.parametrize(
    "text",
    [
        "Write `~~old~~` to strike it.",
        "```\nn = ~~a+~~b\n```",
        "It is ~~5 km.\n\nOr 6~~ km.",
        "Fees\n~~~~\nNone apply.",
        "<s:item>Tea</s:item>",
        "# Note: first\n\nNote: second",
    ],
)
def test_markup_that_only_looks_like_that_takes_nothing_back(text):
    assert "no longer valid" not in " ".join(read(text))


def test_a_comment_that_shares_a_sentence_with_a_live_setting_gets_no_stray_mark():
    (joined,) = read('// "host": "an-old-name-of-the-machine.example.org",\n"host": "new.example.org",')
    assert "~" not in joined


@pytest.mark.parametrize(
    "text",
    [
        "| Plan | Notes | Fee |\n|---|---|---|\n| Solo | {} | 5 |",
        table("<th>Plan</th><th>Notes</th><th>Fee</th>", "<td>Solo</td><td>{}</td><td>5</td>"),
    ],
)
def test_the_tail_of_a_long_row_keeps_its_name_and_columns(text):
    tail = read(text.format("word " * 120))[-1]
    assert tail.startswith("Plan: Solo; Notes: word") and tail.endswith("word; Fee: 5.")


def test_rest_has_headings_and_code():
    text = "=====\nGuide\n=====\n\nSetup\n-----\n\nKeys\n~~~~\nSet one::\n\n    key = a\n    use key\n\nIt is kept."
    assert kinds(text) == [
        *(("Guide", "heading"), ("Setup", "heading"), ("Keys", "heading"), ("Set one::", "prose")),
        *(("key = a", "code"), ("use key", "code"), ("It is kept.", "prose")),
    ]
    assert SourceText(text).parents[:4] == [None, 0, 1, 2]


def test_front_matter_is_no_heading():
    text = "---\ntitle: Fees\n# a remark\ndraft: no\n---\nIt is free."
    assert {kind for _, kind in kinds(text)} == {"prose"} and read(text)[-1] == "It is free."


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("# set up\nrun it\n```\n\nIt is red.", ["# set up", "run it"]),
        ("run it\n```\nIt is red.\n```sh\nls", ["run it", "ls"]),
        ("```\n\nIt is red.", []),
        ("It is red.\n```\nls", ["ls"]),
        ("    It is red.", []),
    ],
)
def test_a_chunk_may_start_or_end_inside_a_fence(text, code):
    assert [line for line, kind in kinds(text) if kind == "code"] == code and ("It is red.", "prose") in kinds(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See [the **new** guide](https://a.example/x_(y)) or [this][ref].", "See the new guide or this."),
        ("[![Build](b.svg)](https://a.example) is _not_ <b>red</b>.<br>Go &amp; see", "Build is not red. Go & see"),
        ("See `the guide <https://a.example>`_ on 10<sup>3</sup>.", "See the guide on 10^3."),
        ("这是**重要**的", "这是重要的"),
        *(
            (same, same)
            for same in (
                "Use `**kw` and `<b>` at https://a.example/_x_/y?a&amp;b.",
                "Call __init__, max_page_size, grid[i][j], f[0](x) or ssh <user>.",
                "It is 2*3*4 for *.py and *.js, ~~not 5~~.",
            )
        ),
    ],
)
def test_markup_is_left_out_and_code_is_not(text, expected):
    assert plain(text) == expected


@given(texts)
def test_any_text_can_be_worded(text):
    assert all(worded.strip() for worded in read(text))


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("We use\n[uvloop](https://example.org/magic/uvloop)\ninternally.", ["We use uvloop internally."]),
        ("See Also\n[Loops](https://example.org/magic/uvloop)", ["See Also.", "Loops."]),
        (" name | total\n------+------\n Ann  | 120\n(1 row)", ["", "name: Ann; total: 120.", "(1 row)"]),
        ("+------+---+\n| name | n |\n+------+---+\n| Ann  | 7 |\n+------+---+", ["", "name: Ann; n: 7."]),
    ],
)
def test_lines_that_a_program_laid_out_are_read_as_meant(text, read):
    source = SourceText(text)
    assert [source.readable(number) for number in range(len(source.segments))] == read
