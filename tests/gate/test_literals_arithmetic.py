import pytest

from rag_attrib.gate.evidence import Excerpt, with_working
from rag_attrib.gate.literals import LiteralCheck

PRICES = "A night costs €18. Cleaning costs €10. Members get 20% off. Book 14 days ahead."
COVER = "The deductible is $200. We pay 80% of the rest, up to $2,000."
WORKED = [
    ("You earn 1.5 days per month.", "", "You earn {} days a year.", 18, 24, "1.5 × 12 = 18"),
    (PRICES, "3 nights?", "At €18 a night, three nights are €{}.", 54, 64, "18 × 3 = 54"),
    (PRICES, "3 nights?", "It is €{} with cleaning.", 64, 66, "18 × 3 + 10 = 64"),
    (PRICES, "I'm a member.", "A night is €{}.", "14.40", "15.40", "18 − 18 × 20% = 14.4"),
    ("Adults pay £14, children £6.", "2 adults, 1 child", "At £14 and £6, it is £{}.", 34, 38, "14 × 2 + 6 = 34"),
    ("Returns take 30 days.", "It came 12 days ago.", "You have {} days left.", 18, 16, "30 − 12 = 18"),
    ("It has 100 GB. Each extra GB is $2.", "I used 130 GB.", "You pay ${}.", 60, 70, "2 × (130 − 100) = 60"),
    ("It is $4, then $2 an hour.", "4 hours?", "You pay ${}.", 10, 11, "4 + 2 × (4 − 1) = 10"),
    ("It costs $100.", "There are 3 of us.", "Each pays ${}.", "33.33", "35", "100 ÷ 3 ≈ 33.33"),
    ("We did 34 of 40 tasks.", "", "That is {}%.", 85, 80, "34 ÷ 40 × 100 = 85"),
    ("It ran from 1932 to 1990.", "", "It ran for {} years.", 58, 62, "1990 − 1932 = 58"),
    ("It is 10 miles away.", "", "It is {} km away.", 16, 19, "10 ≈ 16"),
    ("[('churn', 0.23456)]", "", "Churn is {}%.", "23.5", "23.7", "0.23456 ≈ 23.5"),
    ("Bake at 350°F.", "", "Bake at {}°C.", 177, 150, "350 ≈ 177"),
    ("It has 312 rooms.", "", "It has over {} rooms.", 300, 200, "312 ≈ 300"),
    ("Return it in 30 days.", "It came on 20 March.", "You have until {} April.", 19, 25, "03-20 + 30 = 04-19"),
    (
        "It lasts 2 hours 20 minutes.",
        "It starts at 7:30 pm.",
        "It ends at {} pm.",
        "9:50",
        "9:40",
        "19:30 + 140 min = 21:50",
    ),
    ("It is open from 9:00 to 17:00.", "", "It is open for {} hours.", 8, 7, "9:00 to 17:00 = 8 h"),
    ("Минута стоит 7 ₽, старт 50 ₽.", "20 минут?", "Выйдет {} ₽: 50 ₽ и 140 ₽.", 190, 210, "50 + 140 = 190"),
    ("每晚300元。", "住三晚多少钱？", "一共{}元。", 900, 800, "300 × 3 = 900"),
    ("Staff get 12 paid sick days.", "I used 5 days.", "You have {} days left.", 7, 8, "12 − 5 = 7"),
    ("Es gibt 30 bezahlte Urlaubstage.", "Ich nahm 12 Tage.", "Ihnen bleiben {} Tage.", 18, 19, "30 − 12 = 18"),
    ("Make 1,200 requests per minute.", "", "That is {} requests a second.", 20, 30, "1200 ÷ 60 = 20"),
    ("Plan: Pro; Monthly price: $9; Yearly support: $20.", "", "Pro is ${} a year.", 108, 240, "9 × 12 = 108"),
    ("El plan cuesta 5 € a la semana.", "", "Son {} € al año.", 260, 60, "5 × 52 = 260"),
    ("It uses 2 GB per day.", "And in 3 weeks?", "It uses {} GB.", 42, 21, "2 × 7 × 3 = 42"),
    (COVER, "My bill is $1,500.", "Of your $1,500, we pay ${}.", "1,040", "1,060", "(1500 − 200) × 80% = 1040"),
    (COVER, "My bill is $1,500.", "You pay ${}.", 460, 480, "1500 − ((1500 − 200) × 80%) = 460"),
    ("We refund 50%, up to €300.", "It was €900.", "Half is €450, so you bear €{}.", 600, 500, "900 − 300 = 600"),
    ("§ allowance_gb: 20, used_gb: 11.", "", "You have {} GB remaining.", 9, 8, "20 − 11 = 9"),
]


@pytest.mark.parametrize(("source", "question", "claim", "right", "wrong", "working"), WORKED)
def test_a_right_result_shows_its_working_and_a_wrong_one_is_a_fault(source, question, claim, right, wrong, working):
    found = LiteralCheck([source], question).check(claim.format(right), source)
    assert not found.faults
    assert working in found.derived
    assert LiteralCheck([source], question).check(claim.format(wrong), source).faults


@pytest.mark.parametrize(
    ("source", "question", "earlier", "claim", "right", "wrong"),
    [
        ("A night is €18. Cleaning is €10, linen €40.", "3 nights?", "", "At €18, 3 nights are €{}.", 54, 50),
        ("A night is €18. Cleaning is €10, linen €40.", "3 nights?", "It is €18 for 3 nights. ", "So €{}.", 54, 50),
        ("A night is €18. Check-in takes half an hour.", "", "", "A night is €{}.", 18, 9),
        ("A night is €18. A suite is €64.", "3 nights?", "", "€18 × 3 nights = **€{}**.", 54, 64),
        ("It is $9 a month, or $90 paid ahead.", "For a year?", "", "$9/month × 1 year = ${}.", 108, 90),
        ("§ multiply(a=17, b=23) returned: 391.", "17 times 23?", "", "17 × 23 = {}.", 391, 40),
    ],
)
def test_a_coincidence_excuses_nothing(source, question, earlier, claim, right, wrong):
    literals = LiteralCheck([source], question)
    assert not literals.check(claim.format(right), source, earlier).faults
    assert literals.check(claim.format(wrong), source, earlier).faults


def test_units_must_agree():
    assert LiteralCheck([PRICES], "").check("The deposit is €32.", PRICES).faults  # 18 + 14 days


def test_only_the_evidence_is_computed_with():
    assert LiteralCheck([PRICES], "3 nights?").check("It is €54.", "Book 14 days ahead.").faults


def test_a_later_step_uses_an_earlier_result():
    literals, first = LiteralCheck([PRICES], "3 nights?"), "Three nights are €54."
    assert not literals.check(first, PRICES).faults
    assert literals.check("Cleaning makes it €64.", "Cleaning costs €10.", first).derived == ("54 + 10 = 64",)
    assert not literals.check("So pay €54.", "", first).faults


@pytest.mark.parametrize(
    ("source", "claim", "shown"),
    [
        ("Doors shut at 21:30.", "Doors shut at 9:30 PM.", "Doors shut at 21:30 (9:30 PM)."),
        ("Allow three weeks.", "Allow 21 days.", "Allow three weeks (21 days)."),
        ("It costs 1.200,00 €.", "It costs €1,200.", "It costs 1.200,00 €."),
    ],
)
def test_the_verifier_is_told_of_other_spellings(source, claim, shown):
    assert with_working(Excerpt(source), LiteralCheck([source], "").check(claim, source)).text == shown
