"""Where a model's reasoning ends and its answer begins."""

from __future__ import annotations

import re

from .verbatim import verbatim_mask

_TAG = "(?:think|thinking|thought|reasoning|scratchpad)"
_OPEN = rf"(?:<{_TAG}>|\[THINK\]|◁think▷)"
_CLOSE = rf"(?:</{_TAG}>|\[/THINK\]|◁/think▷)"
CLOSING_TAG = re.compile(rf"(?<!`){_CLOSE}", re.I)
OPENING_TAG = re.compile(rf"\s*+{_OPEN}", re.I)
# Tags that are used, and not talked about: those have a space or a mark beside them.
_USED_TAG = re.compile(
    rf"(?P<opens>{_OPEN}(?=[\w\r\n]))|^[ \t]*+{_CLOSE}(?!(?-i: [a-z])|[.,])|(?<=\w[.!?。！？]){_CLOSE}", re.I | re.M
)
_IN_SENTENCE = re.compile(r" [a-z]|[.,]")  # what follows a tag that a sentence is about
_GAP = re.compile(r"\s*\n|[ \t]*")


def answer_start(draft: str, reasoning: bool | None = None) -> int:
    """The offset after the reasoning that opens the draft, or 0. A block that never closes takes the whole draft.

    `reasoning` says whether the chat template has opened a block, and is None where that is not known.
    """
    end = 0
    if reasoning is not False and not OPENING_TAG.match(draft):
        closing = CLOSING_TAG.search(draft)
        end = 0 if closing is None else closing.end() if reasoning else _unpaired_closing(draft)
    while opening := OPENING_TAG.match(draft, end):
        closing = CLOSING_TAG.search(draft, opening.end())
        if not reasoning and all(_IN_SENTENCE.match(draft, tag.end()) for tag in (opening, closing) if tag):
            break
        end = closing.end() if closing else len(draft)
    gap = _GAP.match(draft, end)
    return gap.end() if end and gap else 0


def _unpaired_closing(draft: str) -> int:
    # Reasoning may leave a fence open, so only one that closes makes a tag code.
    code, opened = verbatim_mask(draft, unclosed=False), False
    for tag in _USED_TAG.finditer(draft):
        if not code[tag.end() - 1]:
            if not (tag["opens"] or opened):
                return tag.end()
            opened = bool(tag["opens"])
    return 0
