"""The scoring prompt."""

OPENING = "Context:\n"
SOURCE_END = "\n\n"


def closing(question: str) -> str:
    """What follows the sources in the user's turn."""
    if not question.strip():
        return "Summarize the context."
    return f"Answer the question using only the context.\nQuestion: {question.strip()}"
