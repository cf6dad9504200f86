"""The evidence report: one HTML page that needs no network."""

from .page import in_frame, refuse_foreign_page, render_page, write_page

__all__ = ["in_frame", "refuse_foreign_page", "render_page", "write_page"]
