import pytest

from rag_attrib.cite.markers import DEFAULT_TRIM_NOTICE
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from tests.facts import dump
from tests.scripted import SOURCES, ScriptedGuard

GOOD, BAD, MORE = "The hall is red.", "The toll is 99 euros.", "The mill is old."


def trimmed(draft):
    return ScriptedGuard(markers=False, trim_notice=None).shows(draft)


@pytest.mark.parametrize(
    ("draft", "expected"),
    [
        (f"{BAD} {GOOD} {BAD} {MORE} {BAD}", f"{GOOD} {MORE}"),
        (f"- {BAD}\n- {GOOD} {BAD}\n- {MORE}\n- {BAD}", f"- {GOOD}\n- {MORE}"),
        (f"{GOOD} {BAD}\n\n{BAD}\n{MORE}", f"{GOOD}\n\n{MORE}"),
        (f"{GOOD}\r\n\r\n{BAD}\r\n{MORE}", f"{GOOD}\r\n\r\n{MORE}"),
        (f"> {BAD} {GOOD}", f"> {GOOD}"),
        (f"## Notes\nSee:\n- {BAD}\n- {GOOD}", f"## Notes\nSee:\n- {GOOD}"),
        ("| A |\n|---|\n| 99 |\n| x |\n| 99 |\n| y |", "| A |\n|---|\n| x |\n| y |"),
        (f"{BAD}\n\nRun:\n```\nx = 1\n```\n\n{BAD}", "Run:\n```\nx = 1\n```"),
        (f"$$\nx = 1\n$$\n\n{BAD}\n\n{GOOD}", f"$$\nx = 1\n$$\n\n{GOOD}"),
        (f"1. Cut the wire.\n2. Fold it.\n\n{BAD}", "1. Cut the wire.\n2. Fold it."),
        ("Mac:\n1. Press 99.\n2. Wait.\n\nPC:\n1. Press 5.\n2. Wait.", "PC:\n1. Press 5.\n2. Wait."),
    ],
)
def test_the_rest_keeps_what_it_needs(draft, expected):
    assert trimmed(draft) == expected


@pytest.mark.parametrize(
    "part",
    [
        "With the 99 coat, never:\n- Use bleach\n- Tumble dry",
        "With the 99 coat, never:\n\nUse bleach. Tumble dry.\nIron the coat.",
        "Avoid the following on a 99 coat.\n\n* Bleach\n* Heat",
        "99型では禁止：\n- 漂白\n- 乾燥",
        "To wipe all 99 disks, run:\n```\nwipe\n```",
        "- The Pro plan costs 99 euros. Phone support is free.\n  - Calls are recorded",
        "Is it the 99 model? Yes.",
        "| Room | Seats in 1999 |\n|---|---|\n| Oak | 30 |",
        "Rooms:\n\n| Room | Seats |\n|---|---|\n| Oak | 99 |",
        "Notes:\n- Fees:\n  - 99 euros",
        "$$\nx = 99\n$$",
        "You may swim in the river, " * 20 + "unless it is 99 degrees.",
        "Do this:\n1. Turn off breaker 4.\n2. Unscrew 99 screws.\n3. Pull the wires.",
        "1) Turn off breaker 99.\n\n2) Pull the wires.",
        "1. Log in.\n1. Press 99.\n1. Log out.",
        "1. Run:\n```\nstop 99\n```\n2. Pull the wires.",
        "1. Turn the power off.\n\nThe lamp goes out.\n\n2. Pull the wires.\n   - Mind wire 99",
        "**Step 1:** Turn off breaker 99.\n\n**Step 2:** Pull the wires.",
        "Schritt 1: Sicherung ausschalten.\nSchritt 2: 99 Kabel ziehen.",
        "第1步：关闭电源。\n第2步：拔出99根电线。",
    ],
)
def test_what_leans_on_a_dropped_claim_goes_with_it(part):
    assert trimmed(f"{GOOD}\n\n{part}\n\n{MORE}") == f"{GOOD}\n\n{MORE}"


@pytest.mark.parametrize(
    "section",
    [
        "## Never on a 99 coat\nUse bleach.\n\n### Also\nIron it.",
        "## Fees\n- 99 euros",
        "## 1. Open\nPull.\n## 2. Shut\nPush 99.",
    ],
)
def test_a_section_goes_with_its_heading_and_a_heading_with_its_section(section):
    assert trimmed(f"{GOOD}\n\n{section}\n\n## Mill\n{MORE}") == f"{GOOD}\n\n## Mill\n{MORE}"


@pytest.mark.parametrize(
    ("wrong", "leans", "alone"),
    [
        ("The Pro plan costs 99 euros.", "It includes support.", "Parking is free."),
        ("The Pro plan costs 99 euros.", "Support comes with this plan. They answer fast.", "Ask Ilse for her key."),
        ("Pay within 99 days.", "Otherwise the account is closed.", "On Mondays the hall is shut."),
        ("Files are kept for 99 days.", "When that time is up, a file is erased.", "Files that are shared stay."),
        ("Der Tarif kostet 99 Euro.", "Er enthält Support.", "Das Museum können Sie besuchen."),
        ("Der Tarif kostet 99 Euro.", "Das gilt für Kinder.", "Die Halle ist rot."),
        ("Le forfait coûte 99 euros.", "Il inclut une assistance.", "Le parking est gratuit."),
        ("Het plan kost 99 euro.", "Dit is met hulp.", "Parkeren is gratis."),
        ("El plan cuesta 99 euros.", "Incluye soporte.", "La piscina es gratis."),
        ("Il piano costa 99 euro.", "Include assistenza.", "Il parcheggio è gratuito."),
        ("O plano custa 99 euros.", "Ele inclui suporte.", "A piscina é grátis."),
        ("Тариф стоит 99 евро.", "Он включает поддержку.", "Парковка бесплатна."),
        ("योजना 99 रुपये की है।", "इसमें सहायता है।", "पार्किंग मुफ़्त है।"),
        ("プロは99円です。", "それはサポート付きです。", "駐車場は無料です。"),
        ("专业版每月99元。", "包含电话支持。", "\n\n停车免费。"),
        ("Plan kosztuje 99 zł.", "Obejmuje wsparcie.", "\n\nParking jest darmowy."),
    ],
)
def test_a_sentence_goes_if_its_subject_may_have_gone(wrong, leans, alone):
    assert trimmed(f"{wrong} {leans}") == DEFAULT_REFUSAL
    assert trimmed(f"{wrong} {alone}") == alone.strip()


def test_a_pronoun_reaches_over_a_sentence_that_names_nothing():
    assert trimmed(f"{BAD} You can pay by card. It is due on Mondays.") == "You can pay by card."
    assert trimmed(f"{BAD} The Karvel Bridge is old. It is red.") == "The Karvel Bridge is old. It is red."


def test_a_claim_that_went_with_another_is_neither_shown_nor_cited():
    draft = f"{GOOD} {BAD} It covers two cars."
    verdict = ScriptedGuard().check(answer=draft, sources=SOURCES)
    assert [(claim.supported, claim.shown) for claim in verdict.claims] == [
        (True, (0, 16)),
        (False, None),
        (True, None),
    ]
    assert len(verdict.references) == 1 and "cars" not in dump(verdict.redacted())


@pytest.mark.parametrize("block", ["\\[\nA = 99 r^2\n\\]", "$$\nA = 99 r^2\n$$", "```\narea --of 99\n```"])
def test_a_sentence_that_goes_on_under_a_formula_or_code_goes_with_it(block):
    draft = f"The hall is red.\n\nThe area is:\n\n{block}\n\nwhere r is the radius.\n\nThe mill is old."
    assert ScriptedGuard(markers=False, trim_notice=None).shows(draft) == "The hall is red.\n\nThe mill is old."


def test_json_is_not_trimmed():
    assert trimmed('[{"toll": 99}, {"hall": "red"}]') == DEFAULT_REFUSAL


@pytest.mark.parametrize(
    ("draft", "expected"),
    [
        *(
            (f"{opening}{first} {second}{closing}", f"{opening}{GOOD}{closing}")
            for opening, closing in [("*", "*"), ("_", "_"), ("**", "**"), ("~~", "~~"), ("<b><i>", "</i></b>")]
            for first, second in [(GOOD, BAD), (BAD, GOOD)]
        ),
        (f'<span title="99">{BAD} {GOOD}</span>', f"<span>{GOOD}</span>"),
        (f"<ul>\n<li>{BAD}</li>\n<li>{GOOD}</li>\n<li>{BAD}</li>\n</ul>", f"<ul>\n<li>{GOOD}</li>\n</ul>"),
        ("<tr>\n<td>Oak</td>\n<td>99</td>\n</tr>\n<tr>\n<td>Elm</td>\n</tr>", "<tr>\n<td>Elm</td>\n</tr>"),
        (f"{BAD}\n\n$$\nx = 1\n$$", "$$\nx = 1\n$$"),
        (f"Mill\n====\n{BAD}\n\n{MORE}", f"Mill\n====\n\n{MORE}"),
        (f"Type <name> and 2 * 99. {MORE}", MORE),
    ],
)
def test_markup_that_spans_a_dropped_claim_is_closed_or_opened_again(draft, expected):
    assert trimmed(draft) == expected


def test_a_trimmed_answer_ends_with_a_line_that_says_so():
    assert ScriptedGuard().shows(f"{GOOD} {BAD}") == f"{GOOD} [1]\n\n{DEFAULT_TRIM_NOTICE}"
    assert ScriptedGuard().shows(GOOD) == f"{GOOD} [1]" and ScriptedGuard().shows(BAD) == DEFAULT_REFUSAL
    guard = ScriptedGuard(trim_notice="Gekürzt.", references=True)
    assert guard.shows(f"{GOOD} {BAD}") == f"{GOOD} [1]\n\nSources:\n\n- [1] Source 1\n\nGekürzt."


def test_the_notice_does_not_land_in_an_open_code_block():
    assert ScriptedGuard(trim_notice="Cut.").shows(f"{BAD}\n\nRun:\n```\nls\n") == "Run:\n```\nls\n\n```\n\nCut."
