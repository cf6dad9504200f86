"""Text as exact character spans: sentences of a source, claims of an answer, and their words."""
