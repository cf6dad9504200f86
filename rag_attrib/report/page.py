"""Build the page. Users' text goes in as JSON data, and the page's script only ever sets it as text."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from ..core.files import replace_file
from ..errors import InputError
from .rows import page_data

_SIGNATURE = b'<meta name="generator" content="rag-attrib">'
_SCRIPTS = (
    "dom direction outcomes address labels finding overview labelling list banner claims sources lens answer keys main"
)


def render_page(verdicts: Iterable[Any]) -> str:
    """The page for `Verdict`s, or their dicts as an audit or a `VerdictLog` saves them. A dict may have a `lens`.

    Only records with a `key` can be labelled, since that is what `calibrate` finds them by.
    """
    data = json.dumps(page_data(verdicts), separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c")
    assets = files(__package__) / "assets"
    script = "\n".join((assets / f"{name}.js").read_text("utf-8") for name in _SCRIPTS.split())
    return Template((assets / "page.html").read_text("utf-8")).substitute(
        style=(assets / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data.encode(errors="backslashreplace").decode(),  # half a surrogate pair becomes its JSON escape
    )


def in_frame(page: str) -> str:
    """The page for a notebook, in a frame that keeps its style and script to itself."""
    allowed = "allow-scripts allow-downloads allow-popups allow-popups-to-escape-sandbox"
    return (
        f'<iframe title="Evidence report" sandbox="{allowed}" '
        f'style="width:100%;height:640px;border:0" srcdoc="{html.escape(page)}"></iframe>'
    )


def refuse_foreign_page(path: Path | None) -> None:
    """A slip of the hand must not turn a log into a report."""
    if path is not None and path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        with path.open("rb") as existing:
            if (start := existing.read(500)) and _SIGNATURE not in start:
                raise InputError(f"{path} exists and is not a web page. Choose another file for the report.")


def write_page(path: Path, verdicts: Iterable[Any]) -> None:
    replace_file(path, [render_page(verdicts).encode()])
