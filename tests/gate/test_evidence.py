import json

import pytest

from rag_attrib import Source, Statement
from rag_attrib.cite.ranking import Ranker
from rag_attrib.core.context import Context
from rag_attrib.core.sources import Sources
from rag_attrib.gate.evidence import excerpt, select, statement, with_working
from rag_attrib.gate.faults import whole_words
from rag_attrib.gate.literals import Findings
from rag_attrib.text.claims import parse_answer

FILLER = " ".join(f"Shelf {n} holds maps of the northern coast." for n in range(40))


def evidence(claim, *sources, room=30):
    context = Context(Sources(sources))
    ranking = Ranker(context, "").rank(Statement("", "", "", "", claim), None)
    chosen = select(context, ranking.cited, ranking.needs, room, size=lambda text: len(text.split()))
    return excerpt(context, chosen).text, [citation.quote for citation in ranking.citations]


def test_a_sentence_comes_with_its_title_heading_and_lead_in():
    text = (
        f"## Warranty\n\n{FILLER}\n\nThese are excluded:\n" + "".join(f"- Part {n}\n" for n in range(9)) + "- Batteries"
    )
    read, _ = evidence("Batteries are covered.", Source(text, "Lumo lamp"), room=9)
    assert read == "§ Lumo lamp: Warranty. … These are excluded: … - Batteries."


RECORDS = [{"name": name, "tags": [], "rules": {"pets": "no"}, "fee": fee} for name, fee in (("Ash", 7), ("Yew", 85))]


@pytest.mark.parametrize(
    ("source", "read"),
    [
        (json.dumps(RECORDS), "name: Yew, tags: none. … fee: 85."),
        (json.dumps({"halls": RECORDS}), "halls: name: Ash, tags: none. … name: Yew, tags: none. … fee: 85."),
        ("ash:\n  fee: 7\nyew:\n  pets: no\n  fee: 85", "yew: … fee: 85."),
        ("```yaml\nash:\n  fee: 7\nyew:\n  pets: no\n  fee: 85\n```", "yew: … fee: 85."),
        ("- Ash is small. It is cheap.\n- Yew is big. It is new. Its fee is 85.", "- Yew is big. … Its fee is 85."),
        ("<h2>Ash</h2><p>Small</p><h2>Yew</h2><ul><li>No pets</li><li>A fee of 85</li></ul>", "Yew. … A fee of 85."),
        ("Those who hire Yew do not\n\npay the fee of 85. Ask us.", "Those who hire Yew do not\n\npay the fee of 85."),
        ("Cost\t2023\t2024\nTax\t7\t8\nFee\t80\t85", "Cost: Fee; 2023: 80; 2024: 85."),
        ("| Hall | Pets | Fee |\n|-|-|-|\n| Yew | | 85 |", "Hall: Yew; Pets: none; Fee: 85."),
    ],
)
def test_a_value_is_read_with_what_it_belongs_to(source, read):
    assert evidence("The fee is 85.", source, room=1)[0] == f"§ {read}"


def test_a_title_that_two_chunks_share_is_read_once():
    context = Context(Sources([Source("It is old.", "Mill"), Source("It is red.", "Mill"), Source("It is.", "Inn")]))
    assert excerpt(context, range(3)).text == "§ Mill: It is old. § It is red. § Inn: It is."


def test_only_a_sentence_that_may_be_needed_gets_room_beyond_the_usual():
    context = Context(Sources([FILLER]))
    assert select(context, [0], {9: 0.3, 19: 0.001, 29: 0.2}, room=1, most=99) == [0, 9, 29]
    assert select(context, [0], {9: 0.3, 29: 0.2}, room=1, most=30) == [0, 9]


def test_a_row_is_read_with_its_columns_and_cited_in_place_of_the_header():
    table = "| Room | Seats |\n|---|---|\n| Ash | 4 |\n| Yew | 9 |"
    read, cited = evidence("The Yew room has nine seats.", table)
    assert (read, cited) == ("§ Room: Ash; Seats: 4. Room: Yew; Seats: 9.", ["| Yew | 9 |"])


def test_an_faqs_answer_is_cited_and_read_with_its_question():
    read, cited = evidence("Dogs may board the ferry.", f"{FILLER} May dogs board the ferry? Only on a lead.", room=1)
    assert (read, cited) == ("§ May dogs board the ferry? Only on a lead.", ["Only on a lead."])


def test_a_short_row_keeps_its_columns():
    assert evidence("Ash", "| Room | Seats | Note |\n|---|---|---|\n| Ash | 4 |")[0] == "§ Room: Ash; Seats: 4."


def test_of_a_repeated_sentence_the_copy_in_the_right_place_is_cited():
    context = Context(Sources([Source("It is closed.", "Mill"), Source("It is closed.", "Harbour museum")]))
    claim = Statement("", "", "", "", "The harbour museum is closed.")
    assert [c.source for c in Ranker(context, "").rank(claim, None).citations] == [1]


def test_a_second_source_comes_before_the_firsts_neighbours():
    first, second = f"{FILLER} Orla Venn runs the mill. {FILLER}", f"{FILLER} Tomas Reed keeps bees."
    read, _ = evidence("Orla Venn runs the mill and Tomas Reed keeps bees.", first, second, room=12)
    assert read == "§ Orla Venn runs the mill. § Tomas Reed keeps bees."


@pytest.mark.parametrize(
    ("answer", "previous", "lead"),
    [
        ("The mill is old. It is red.", "The mill is old.", ""),
        ("Never do these:\n- Run\n- Shout", "", "Never do these:"),
        ("| Room | Seats |\n|---|---|\n| Ash | 4 |\n| Yew | 9 |", "", "| Room | Seats |"),
        ("## Yew room\n- A desk\n- Nine seats", "", "Yew room:"),
        ("Not in stock:\n\n| Size | Colour |\n|---|---|\n| S | red |", "", "Not in stock: | Size | Colour |"),
        ("These are excluded.\n\n- Flood\n- Mould", "", "These are excluded:"),
        ("Plans:\n- Basic is $9. It has 5 seats.", "Basic is $9.", "Plans:"),
        ("- **Basic:** $9 a month. It has 5 seats. It is slow.", "It has 5 seats.", "**Basic:**"),
        ("## Pro\n### Fees\n- $20", "", "Pro: Fees:"),
        ("Bring:\n- Boots\n\nThe path is steep.", "Boots", ""),
        ("Basic:\n- 5 seats\n\nPro ($20):", "", ""),
        ("Basic is $9. It has:", "Basic is $9.", ""),
    ],
)
def test_a_claim_is_read_with_what_it_leans_on(answer, previous, lead):
    parsed = parse_answer(answer)
    said = statement(parsed, len(parsed.segments) - 1, "", "")
    assert (said.previous, said.lead) == (previous, lead)


def test_faults_are_whole_words_joined_into_phrases():
    claim = "Fees are refundable in full, 每周二"
    spans = whole_words(claim, [(11, 15), (19, 22), (31, 32)])
    assert [claim[start:end] for start, end in spans] == ["refundable in", "二"]
    assert whole_words(claim, []) == [(0, len(claim))]


@pytest.mark.parametrize(
    ("claim", "doubted", "marked"),
    [
        ("Es ist rot, und wir zahlen alles.", "und wir zahlen alles", "wir zahlen alles"),
        ("Bring a pass, a map, and cash.", "and cash", "and cash"),
        ("Bring a pass and some cash.", "and some cash", "and some cash"),
    ],
)
def test_the_word_that_joins_on_a_wrong_clause_is_not_at_fault(claim, doubted, marked):
    start = claim.index(doubted)
    assert [claim[slice(*span)] for span in whole_words(claim, [(start, start + len(doubted))])] == [marked]


def test_json_is_read_without_its_syntax():
    record = {"name": 'Café "Nord"', "hours": {"Mon": "9-17", "Sun": None}, "tags": ["tea", "cake"], "path": "C:\\new"}
    read, _ = evidence("Café Nord sells tea.", json.dumps(record))
    assert read == '§ name: Café "Nord", hours: Mon: 9-17, Sun: null. tags: tea, cake. path: C:\\new.'


def test_a_line_break_in_a_json_string_ends_a_sentence():
    read, cited = evidence("The soup was cold.", json.dumps({"note": f"{FILLER}\n\nThe soup was cold\nNo tip"}), room=4)
    assert (read, cited) == (
        "§ note: Shelf 0 holds maps of the northern coast. … The soup was cold.",
        ["The soup was cold"],
    )


PLANS = [("Plan", "Monthly price", "Storage"), ("Basic", "5", "10 GB"), ("Team", "20", "1 TB"), ("Pro", "90", "9 TB")]
HTML = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in PLANS)


@pytest.mark.parametrize(
    "table",
    [
        *("\r\n".join(mark.join(row) for row in PLANS) for mark in (" | ", "\t", ",", ";", "    ")),
        "\n".join(f"| {' | '.join(row)} |" for row in PLANS),
        f"<table>{HTML}</table>",
        "<table>\n" + HTML.replace("><", ">\n<") + "\n</table>",
    ],
)
def test_a_table_without_a_markdown_rule_is_read_by_rows_too(table):
    read, cited = evidence(
        "The Team plan has a monthly price of 35.", f"Our prices.\n\n{table}\n\nTax is extra.", room=1
    )
    assert read == "§ Plan: Team; Monthly price: 20; Storage: 1 TB." and "Team" in cited[0] and "Basic" not in cited[0]


@pytest.mark.parametrize(
    "text",
    [
        "Basic,5,10 GB\nTeam,20,1 TB\nPro,90,9 TB",
        "We are open.  Come early\nIt costs little.  Pay 5\n\nIt is far.  Walk 2 km",
        "- Bring  boots\n- Bring  2 maps\n- Bring  3 pens",
    ],
    ids=["cut in mid-table", "prose", "a list"],
)
def test_no_header_is_made_up(text):
    assert "header" not in Context(Sources([text])).kinds


def test_a_links_target_is_shown_only_as_the_claim_writes_it():
    context = Context(
        Sources(["See [returns](https://shop.example/r) or [fees](https://shop.example/f), at shop.example/a."])
    )
    assert excerpt(context, [0]).text == "§ See returns or fees, at shop.example/a."
    assert excerpt(context, [0], "Go [here](https://shop.example/r).").text.endswith(
        "shop.example/a. (https://shop.example/r)"
    )
    assert excerpt(context, [0], "Go to https://shop.example/a.").text.endswith("(https://shop.example/a)")


def test_a_sources_own_url_is_shown_under_its_title_if_the_claim_has_it():
    pages = [
        Source("Fees are low.", "Fees", url="https://shop.example/f"),
        Source("Go.", "Returns", url="shop.example/r"),
    ]
    context = Context(Sources(pages))
    for other in (
        "See https://shop.example/other.",
        "See https://shop.example/f#/free.",
        "See [it](#free-for-30-days).",
    ):
        assert excerpt(context, [0], other).text == "§ Fees: Fees are low."
    assert excerpt(context, [0], "[Returns](https://shop.example/r)").text == (
        "§ Fees: Fees are low. § Returns: shop.example/r."
    )


def test_a_date_as_python_prints_it_is_also_read_in_figures():
    assert evidence("due", "It is due datetime.date(2024, 5, 6)")[0].endswith("(2024, 5, 6) = 2024-05-06")


@pytest.mark.parametrize("heading", ["### Not included", "**Not included:**"])
def test_a_heading_is_not_read_as_a_word_on_the_section_before_it(heading):
    answer = parse_answer(f"### Included\n- Towels\n\n{heading}\n- Parking")
    assert statement(answer, 2, "", "").previous == "" and "Not included" in statement(answer, 3, "", "").lead


def test_a_formula_is_read_as_plain_text_but_prices_and_variables_stay():
    assert evidence("yield", r"Yield was $9.5\%$ at $4\,^{\circ}\mathrm{C}$.")[0] == "§ Yield was 9.5% at 4 °C."
    assert evidence("costs", "It costs $5 or $10 in ${HOME}/${USER}.")[0] == "§ It costs $5 or $10 in ${HOME}/${USER}."


def test_the_tail_of_a_long_sentence_is_read_after_its_opening():
    answer = parse_answer("Never covered are " + ", ".join(f"the part number {n}" for n in range(40)) + ".")
    assert len(answer.segments) == 2 and statement(answer, 1, "", "").lead == answer.text(0)


@pytest.mark.parametrize(
    ("question", "claim", "read"),
    [
        ("Is it old?\nIs it red?", "Yes, it is.", "Is it red?"),
        ("is it old\nand red", "No.", "and red"),
        ("Can I return it?\nI bought it today.", "Yes.", "Can I return it?\nI bought it today."),
        ("Is it old?\nAnd the barn?", "The barn is older than the mill by some years.", "Is it old?\nAnd the barn?"),
    ],
)
def test_a_bare_reply_is_read_with_the_turn_that_it_answers(question, claim, read):
    assert statement(parse_answer(claim), 0, "", question).question == read


@pytest.mark.parametrize(
    ("answer", "read"),
    [
        ("- [ ] Lounge access", "not Lounge access"),
        ("- [x] Lounge\n- [ ] A second free bag", "not A second free bag"),
        ("- [ ] Lock the back door", "[ ] Lock the back door"),
    ],
)
def test_an_empty_box_says_no_unless_it_marks_a_task(answer, read):
    parsed = parse_answer(answer)
    assert statement(parsed, len(parsed.segments) - 1, "", "").claim == read


def test_each_sentence_keeps_its_place_when_working_is_added():
    context = Context(Sources([Source("It shuts at 21:30. It is old. It is red.", "Mill"), "It opens at 9."]))
    found = Findings(derived=("1 + 1 = 2",), respelled=(("21:30", "9:30 PM"),))
    text, places = with_working(excerpt(context, [0, 2, 3]), found)
    shown = {index: text[start:end].strip() for index, (start, end) in places.items()}
    assert shown == {0: "It shuts at 21:30 (9:30 PM).", 2: "It is red.", 3: "It opens at 9."}
