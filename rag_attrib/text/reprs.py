"""Dates and times in Python's and Unix's forms, which is how SQL rows and many tools' results reach an LLM."""

from __future__ import annotations

import re
from time import gmtime, strftime

_VALUE = re.compile(
    r"\bdatetime\.(?P<kind>datetime|date|time)\((?P<parts>\d{1,4}(?:, \d{1,6}){1,6})(?:[^()]|\([^()]{0,99}\)){0,99}\)"
)
_UNIX_TIME = re.compile(
    r"(?:(?i:time|stamp|date|created|updated|modified|expires|_at|(?<![a-z])(?:start|end|dt|ts))|At)[\"']?[:=] ?"
    r"(1[2-9]\d{8})(?:\d{3}|\.\d+)?\b|[?&][\w-]+=[\w.]*"  # a link must stay whole
)


def with_plain_dates(text: str) -> str:
    """Each is followed by its ISO form."""
    text = _UNIX_TIME.sub(_with_utc, text)
    return _VALUE.sub(_with_iso, text)


def _with_utc(found: re.Match[str]) -> str:
    return found[0] + (strftime(" = %Y-%m-%d %H:%M UTC", gmtime(int(found[1]))) if found[1] else "")


def _with_iso(found: re.Match[str]) -> str:
    parts = [part.zfill(2) for part in found["parts"].split(", ")]
    day, time = ([], parts) if found["kind"] == "time" else (parts[:3], parts[3:])
    return f"{found[0]} = " + f"{'-'.join(day)} {':'.join(time[:3])}".strip()
