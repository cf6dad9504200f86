"""Tokens as a reader can tell them apart. Alone, each that is only a part of a character decodes as "�"."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

_BYTE_OF = {letter: byte for byte, letter in bytes_to_unicode().items()}  # GPT-2's alphabet
_ONE_BYTE = re.compile(r"<0x([0-9A-F]{2})>")  # SentencePiece's


def token_text(tokenizer: Any, token: int) -> str:
    r"""With an escape, such as `\xe5`, for each byte that is no whole character."""
    return _bytes_of(tokenizer, token).decode(errors="backslashreplace")


def whole_characters(tokenizer: Any, tokens: Sequence[int]) -> list[tuple[str, int]]:
    """The shortest runs of tokens that end where a character does: each one's text, and its length in tokens."""
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    runs, text, first = [], "", 0
    for end, token in enumerate(tokens, 1):
        text += decoder.decode(_bytes_of(tokenizer, token), final=end == len(tokens))
        if not decoder.getstate()[0]:
            runs.append((text, end - first))
            text, first = "", end
    return runs


def _bytes_of(tokenizer: Any, token: int) -> bytes:
    if "\ufffd" not in (text := tokenizer.decode([token])):
        return text.encode()
    piece = tokenizer.convert_ids_to_tokens(token)
    if byte := _ONE_BYTE.fullmatch(piece):
        return bytes.fromhex(byte[1])
    return bytes(map(_BYTE_OF.__getitem__, piece)) if set(piece) <= _BYTE_OF.keys() else text.encode()
