import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_attrib.text.literals.addresses import find_links, find_phones
from rag_attrib.text.literals.claim import in_block, in_prose
from rag_attrib.text.literals.dates import find_dates
from rag_attrib.text.literals.lexicon import UNITS, plain
from rag_attrib.text.literals.numerals import find_numerals
from rag_attrib.text.literals.quantities import find_quantities
from rag_attrib.text.literals.times import find_times


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,500,000", (1_500_000,)),
        ("1.299,50", (1299.5,)),
        ("1,250", (1250, 1.25)),
        ("2.000", (2000,)),
        ("1,00,000", (100_000,)),
        ("１２", (12,)),
        ("٣٫٥", (3.5,)),
        ("2,5 Mrd", (2.5e9,)),
        ("two hundred and fifty thousand", (250_000,)),
        ("quatre-vingt-dix-sept", (97,)),
        ("einundzwanzig", (21,)),
        ("двадцати пяти", (25,)),
        ("خمسة وعشرين", (25,)),
        ("三千五百二十", (3520,)),
        ("1億2000万", (120_000_000,)),
    ],
)
def test_a_numeral_has_each_value_that_it_can_be_read_as(text, values):
    assert [numeral[:3] for numeral in find_numerals(plain(text))] == [(0, len(text), values)]


@pytest.mark.parametrize("text", ["30 days", "30-day", "30 Tagen", "30 jours", "30 días", "30天", "30일", "30 дней"])
def test_a_unit_is_known_in_any_language(text):
    assert [(found.value, found.unit) for found in find_quantities(text)] == [(30, UNITS["day"])]


def test_a_dash_between_numbers_is_no_sign():
    assert [found.sign for found in find_quantities("5-10 or 5% -10%, but -3 and -$4")] == [0, 0, 0, 0, -1, -1]


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("12 AM", (0,)), ("5:30", (330, 1050)), ("05:30", (330,)), ("5.30pm", (1050,)), ("7 Uhr abends", (1140,))],
)
def test_a_time_is_minutes_after_midnight(text, minutes):
    assert [time.minutes for time in find_times(text)] == [minutes]


def test_a_date_in_figures_is_read_in_either_order():
    assert [date.days for date in find_dates("03/04/2025, 13/04/25")] == [
        ((2025, 4, 3), (2025, 3, 4)),
        ((2025, 4, 13),),
    ]
    assert find_dates("These 5 may score 4 out of 5.") == []


def test_a_link_ends_before_the_punctuation_around_it():
    text = "(See **https://a.example/x_(y)?z=1**), <b.example>. Node.js stopped.Then jo@c.example."
    found = [text[link.start : link.end] for link in find_links(text)]
    assert found == ["https://a.example/x_(y)?z=1", "b.example", "jo@c.example"]


@pytest.mark.parametrize("text", ["1 500 000 000", "2019-2020", "10.200.30.140", "0.00001234", "15000 - 25000"])
def test_other_numbers_are_not_taken_for_phone_numbers(text):
    assert not any(phone.sure for phone in find_phones(text))


PIECES = [*"0123 .,:-/+`$%@()万月\n", "May", "pm", "two", "a.example", "--x", "v", "km", "\ud800", "İ"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=24).map("".join))
def test_every_literal_is_a_span_of_its_text(text):
    assert len(plain(text)) == len(text)
    assert all(0 <= found.start < found.end <= len(text) for found in (*in_prose(text), *in_block(text)))
