"""Which way a text reads. Browsers go by its first letter, which fails for Arabic that opens with a Latin name."""

from __future__ import annotations

import regex

_WORD = regex.compile(r"(?<!\S)(?!\S*://)\S*?(?=\p{L})(?:(?P<rtl>[\p{bc=R}\p{bc=AL}])|\p{bc=L})")
# Under a half, since such text borrows more names than it lends. assets/direction.js has the same rule.
_ENOUGH = 0.4


def direction(text: str, around: str = "ltr") -> str:
    """By its words. A part of a text that reads from right to left does so too, if any of its own words does."""
    words = [bool(word["rtl"]) for word in _WORD.finditer(text)]
    if not any(words):
        return "ltr" if words else around
    return "rtl" if around == "rtl" or sum(words) >= _ENOUGH * len(words) else "ltr"
