"""Dates and times as Python prints them, which is how SQL rows and many tools' results reach an LLM."""

from __future__ import annotations

import re

_VALUE = re.compile(
    r"\bdatetime\.(?P<kind>datetime|date|time)\((?P<parts>\d{1,4}(?:, \d{1,6}){1,6})(?:[^()]|\([^()]{0,99}\)){0,99}\)"
)


def with_plain_dates(text: str) -> str:
    """Each is followed by its ISO form."""
    return _VALUE.sub(_with_iso, text)


def _with_iso(found: re.Match[str]) -> str:
    parts = [part.zfill(2) for part in found["parts"].split(", ")]
    day, time = ([], parts) if found["kind"] == "time" else (parts[:3], parts[3:])
    return f"{found[0]} = " + f"{'-'.join(day)} {':'.join(time[:3])}".strip()
