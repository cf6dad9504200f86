from hypothesis import strategies as st

PIECES = [
    *(
        "The bridge opened in 1932",
        "I don't know",
        "Hello",
        "but",
        "Sources:",
        "图书馆",
        "مرحبا",
        "การเดินทาง",
        "A",
        "not",
        "17:00",
    ),
    *(
        ". ",
        "。",
        "!",
        "?",
        ", ",
        ":",
        "\n",
        "\r\n",
        "\n\n",
        " ",
        "\t",
        "\xa0",
        "\u200b",
        "\ud800",
        "\x00",
        "👩‍🔬",
        "e\u0301",
    ),
    *(
        "- ",
        "1. ",
        "# ",
        "|",
        "|---|",
        "```",
        "`",
        "**",
        "[1]",
        "(Passage 2)",
        "<think>",
        "</think>",
        "<|im_end|>",
        '{"a": ',
        "}",
        "[",
        "]",
        '"',
    ),
]
texts = st.lists(st.sampled_from(PIECES) | st.text(st.characters(), max_size=8), max_size=25).map("".join)

RIGHT = [
    "The hall is red.",
    "Ilse Marrow built the two towers.",
    "It has a roof.",
    "Then the doors were added.",
    "**The arch is steel.**",
    'The sign says "Stop here. Pay the toll. Drive on" in white.',
    "The mill (it is old. It is small) stands by the river.",
    "Use `items[1]. Then` or sys.argv[2] to read the value.",
    "The root is $\\sqrt[3]{x}$ and the range is [3, 3].",
    "Close the block with </think> and open it with <think> again.",
    "Dr. Lenz paid $3.50 for [the map](https://example.org/map).",
    "图书馆位于城东。",
    "Das Museum öffnet am 3. Mai.",
    "Do you want more?",
    "Good luck!",
]
WRONG = ["The toll is 99 euros.", "A ferry sank in 1999.", "门票是99元。"]
MARKED = ["The gate is blue [2].", "The wall is long. [1]", "The pier is new (Source 2).", "The dam is high【1†a】."]


def answers(sentences):
    """Markdown as a chatbot writes it, from the given sentences."""
    line = st.lists(st.sampled_from(sentences), min_size=1, max_size=3).map(" ".join)
    lines = st.lists(line, min_size=1, max_size=3)
    cell = st.sampled_from(["Elm", "two", *(["99"] if WRONG[0] in sentences else [])])
    block = st.one_of(
        line,
        line,
        lines.map("\n".join),
        lines.map(lambda items: "\n".join(f"- {item}" for item in items)),
        lines.map(lambda items: "- Rooms:\n" + "\n".join(f"  * {item}" for item in items)),
        lines.map(lambda items: "\n".join(f"{n}. {item}" for n, item in enumerate(items, 1))),
        line.map("> {}".format),
        st.lists(cell, min_size=1, max_size=3).map(
            lambda c: "| A | B |\n|---|---|\n| x | " + " |\n| x | ".join(c) + " |"
        ),
        cell.map("```py\nx = a[1]\n\ny = '{}'\n```".format),
        cell.map("$$\nx = {}\n$$".format),
        cell.map("## Room {}".format),
        cell.map("In room {}, never:".format),
    )
    blocks = st.lists(st.tuples(block, st.sampled_from(["\n\n", "\n\n", "\n"])).map("".join), min_size=1, max_size=6)
    edge = st.sampled_from(["", "", " ", "\n", "\n\n  "])
    whole = st.tuples(edge, blocks.map(lambda parts: "".join(parts).rstrip()), edge).map("".join)
    return whole | whole.map(lambda text: text.replace("\n", "\r\n"))
