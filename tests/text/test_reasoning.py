import pytest

from rag_attrib.text.reasoning import answer_start


@pytest.mark.parametrize(
    "reasoning",
    [
        "<think>The Moon?</think>",
        "\n<think>\nThe Moon?\n</think>\n\n",
        "<Thinking>Is `</think>` the end?</Thinking> ",
        "[THINK]The Moon?[/THINK]",
        "◁think▷The Moon?◁/think▷",
        "<think>One.</think>\n<think>Two.</think>\n",
        "The Moon?\n</think>\n\n",
        "The Moon?\r\n</think>\r\n",
        "Not the Moon.</think>",
        "The Moon, or not\n</think>",
        "They ask about <think> tags.\n</think>\n",
        "Try:\n```py\nx = 1\n</think>\n",
    ],
)
def test_reasoning_that_opens_the_draft_is_passed_over(reasoning):
    answer = "Write <think> first, and </think> last."
    assert answer_start(reasoning + answer) == len(reasoning)


@pytest.mark.parametrize(
    "answer",
    [
        "  It is red.",
        "It writes in <think> tags. Strip them.",
        "Close it with </think> always.",
        "End it with </think>",
        "`<think>` opens it.",
        "<think> opens it.",
        "<think> and </think> enclose it.",
        "A reply is <think>Plan it.</think> and then text.",
        "It looks like this:\n<think>\nPlan.\n</think>\nThen text.",
        "You get:\n```\nPlan.\n</think>\n```\nCut there.",
    ],
)
def test_tags_that_are_talked_about_or_shown_are_text(answer):
    assert answer_start(answer) == 0


@pytest.mark.parametrize(
    ("draft", "reasoning", "answer"),
    [
        ("<think>It might be 1066.", None, ""),
        ("the Moon </think> It is red.", True, "It is red."),
        ("It is red.", True, "It is red."),
        ("End with\n</think>\nalways.", False, "End with\n</think>\nalways."),
        ("<think>The Moon?</think>It is red.", False, "It is red."),
    ],
)
def test_what_is_known_of_the_template_settles_it(draft, reasoning, answer):
    assert draft[answer_start(draft, reasoning) :] == answer
