"""Verdicts and progress in a terminal."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from ..core.verdict import Citation, Verdict

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_COLOURS = {"grounded": "green", "no_claims": "green", "error": "yellow", "unchecked": "yellow"}


def plain(text: object) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    return _CONTROL.sub("\ufffd", " ".join(str(text).split()))


def show_verdict(console: Console, verdict: Verdict, label: str) -> None:
    lines = [
        Text.assemble((verdict.status.upper(), f"bold {_COLOURS.get(verdict.status, 'red')}"), f"  {plain(label)}")
    ]
    if verdict.attribution:
        how = f"{verdict.attribution.method}, {verdict.attribution.path}"
        lines[0].append(f"  support {verdict.support:.2f}, threshold {verdict.threshold:.2f} ({how})", "dim")
    elif verdict.reason:
        lines.append(Text(f"  {plain(verdict.reason)}"))
    for claim in verdict.claims:
        mark = ("  ✓ ", "green") if claim.supported else ("  ✗ ", "red")
        lines.append(Text.assemble(mark, (f"{claim.support:.2f} ", "dim"), plain(claim.text)))
        lines += [_quoted(verdict, citation, "") for citation in claim.citations]
        if claim.faults:
            faults = "; ".join(plain(fault.text) for fault in claim.faults)
            lines.append(Text(f"         {claim.label.replace('_', ' ')}, at fault: {faults}", "red"))
        if claim.nearest:
            lines.append(_quoted(verdict, claim.nearest, "nearest, "))
    if verdict.answer:
        lines.append(Text.assemble(("  would show: ", "bold"), plain(verdict.text)))
    console.print(*lines, "", sep="\n", soft_wrap=True)


def _quoted(verdict: Verdict, citation: Citation, lead: str) -> Text:
    name = verdict.sources[citation.source].name or f"source {citation.source + 1}"
    return Text(f"         {lead}{plain(name)}: “{plain(citation.quote)}”", "dim")


@contextmanager
def progress(description: str, wanted: bool = True) -> Iterator[Callable[..., None]]:
    """A bar on standard error. Yields the function to call with the count so far, and the total if it is known."""
    console = Console(stderr=True)
    columns = TextColumn(description), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bar = Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not (wanted and console.is_terminal)
    )
    task = bar.add_task(description, total=None)

    def update(done: int, total: int | None = None) -> None:
        bar.update(task, completed=done, total=total)
        if wanted and not console.is_terminal and done % 100 == 0:
            console.print(f"{description}: {done} rows", highlight=False)

    with bar:
        yield update
