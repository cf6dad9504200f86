import pytest

from rag_attrib import Source, Verdict
from rag_attrib.cite.links import link_to
from tests.scripted import OverlapGuard

URL = "https://docs.example.com/lamp"
MANUAL = """# Lamp

## Power

### Limits
The lamp draws nine watts.

## The `reset` [key](#key) {#reset}

Hold the button for ten seconds. The light blinks twice.

### Limits
The battery lasts four hours."""
DRAWS, HOLD, BLINKS, LASTS = (
    "The lamp draws nine watts.",
    "Hold the button for ten seconds.",
    "The light blinks twice.",
    "The battery lasts four hours.",
)


def checked(answer, *sources, **options):
    return OverlapGuard(**options).check(answer=answer, sources=sources)


def test_each_section_of_a_file_is_a_reference_of_its_own():
    verdict = checked(f"{HOLD} {DRAWS} {BLINKS} {LASTS}", Source(MANUAL, "Manual"), references=True)
    assert verdict.text == (
        f"{HOLD} [1] {DRAWS} [2] {BLINKS} [1] {LASTS} [3]\n\nSources:\n\n"
        "- [1] Manual › The reset key\n- [2] Manual › Limits\n- [3] Manual › Limits"
    )
    assert [claim.citations[0].reference for claim in verdict.claims] == [1, 2, 1, 3]
    again = Verdict.from_dict(verdict.to_dict())
    assert (again.references, again.claims) == (verdict.references, verdict.claims)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"Header 1": "Lamp", "Header 2": "Power"}, {"Header 1": "Lamp", "Header 2": "Reset"}),
        ({"h2": "Power", "h1": "Lamp"}, {"h2": "Reset", "h1": "Lamp"}),
        ({"header_path": "/Lamp/Power/"}, {"header_path": "/Lamp/Reset/"}),
        ({"section": "Power"}, {"section": "Reset"}),
    ],
)
def test_a_splitters_metadata_names_the_section(first, second):
    chunks = [(DRAWS, first), (f"## Reset\n{HOLD}", second), (BLINKS, second)]
    verdict = checked(f"{DRAWS} {HOLD} {BLINKS}", *({"text": text, "source": "a.md", **rest} for text, rest in chunks))
    assert [(r.section, r.sources) for r in verdict.references] == [("Power", (0,)), ("Reset", (1, 2))]


@pytest.mark.parametrize("policy", ["refuse", "flag"])
def test_a_citation_opens_at_its_sentence_and_a_reference_at_the_first(policy):
    verdict = checked(f"{HOLD} {BLINKS}", Source(MANUAL, url=URL), on_ungrounded=policy).redacted()
    links = [f"{URL}#:~:text={sentence.replace(' ', '%20')}" for sentence in (HOLD, BLINKS)]
    assert [claim.citations[0].url for claim in verdict.claims] == links
    assert [reference.url for reference in verdict.references] == links[:1]


def test_the_nearest_sentence_of_a_marked_claim_has_a_link_and_no_reference():
    claim = checked("The lamp draws 40 watts.", Source(MANUAL, url=URL), on_ungrounded="mark").claims[0]
    assert (claim.nearest.url, claim.nearest.reference) == (f"{URL}#:~:text=The%20lamp%20draws%20nine%20watts.", None)


@pytest.mark.parametrize(
    ("sentence", "kind", "terms"),
    [
        ("Use **plug-in** [A, B](/a) &\n> `c`.", "prose", "Use%20plug%2Din%20A%2C%20B%20%26%20c."),
        ("[x] Save ![icon](a.png) a\\_b", "prose", "Save%20a_b"),
        ("**Note: it is on.", "prose", "Note%3A%20it%20is%20on."),
        ("| Team | 5 | *Mail* |", "row", "Team,Mail"),
        ("<tr><td>Team</td> <td>Mail</td></tr>", "row", "Team,Mail"),
        ("x = *a*", "code", "x%20%3D%20%2Aa%2A"),
        ("a" * 50 + " b " + "c" * 50, "prose", "a" * 50 + "," + "c" * 50),
    ],
)
def test_a_fragment_has_the_words_as_the_page_shows_them(sentence, kind, terms):
    assert link_to(Source("", url=URL), sentence, kind) == f"{URL}#:~:text={terms}"


@pytest.mark.parametrize(
    ("url", "metadata", "expected"),
    [
        (f"{URL}#power", {}, f"{URL}#power:~:text=On."),
        (f"{URL}#:~:text=own", {}, f"{URL}#:~:text=own"),
        (f"{URL}.pdf", {"page": 3}, f"{URL}.pdf#page=3"),
        (f"{URL}.pdf#page=2", {}, f"{URL}.pdf#page=2"),
        ("s3://bucket/lamp", {}, "s3://bucket/lamp"),
    ],
)
def test_only_a_web_page_gets_a_fragment(url, metadata, expected):
    assert link_to(Source("", url=url, metadata=metadata), "On.", "prose") == expected


@pytest.mark.parametrize("heading", ['1\\. `max\\_fee`[¶](#max-fee "Permanent link")', "**1. max_fee** {#max-fee}"])
def test_a_section_is_named_as_its_page_shows_it(heading):
    for source in (f"## {heading}\n\nThe toll is low.", Source("The toll is low.", metadata={"Header 2": heading})):
        assert OverlapGuard().check(answer="The toll is low.", sources=[source]).references[0].section == "1. max_fee"
