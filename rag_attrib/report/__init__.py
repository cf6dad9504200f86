"""Verdicts as HTML: the evidence report, which needs no network, and one answer for a chat window."""

from .fragment import render_answer
from .page import in_frame, refuse_foreign_page, render_page, write_page

__all__ = ["in_frame", "refuse_foreign_page", "render_answer", "render_page", "write_page"]
