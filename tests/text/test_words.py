import pytest

from rag_attrib.text.words import keys


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("1,200", "1200.0"),
        ("١٩٣٢", "1932"),
        ("twenty-one", "21"),
        ("17:00", "5 PM"),
        ("2024-03-05", "March 5, 2024"),
        ("Café", "cafés"),
        ("3,5", "3.5"),
    ],
)
def test_spellings_of_one_thing_have_the_same_keys(one, other):
    assert keys(one) == keys(other)


def test_digits_newer_than_pythons_unicode_tables_are_kept_as_written():
    assert keys("\U000116d0 and 010") == {"\U000116d0", "and", "10"}
