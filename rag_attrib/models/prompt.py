"""The scoring prompt."""

OPENING = "Context:\n"
SOURCE_END = "\n\n"
# Text of the usual kinds, on which the ranges of 8-bit layers are measured.
SAMPLE = (
    "## Returns\n\nItems can be returned within 30 days, unless they were on sale.\n- Basic: €12.50 a month\n"
    "```sh\nlamp --size=2\n```\nSonntags bleibt das Lager zu. 配送は三日以内です。 Can I send it back? Yes, you can."
)


def closing(question: str) -> str:
    """What follows the sources in the user's turn."""
    if not question.strip():
        return "Summarize the context."
    return f"Answer the question using only the context.\nQuestion: {question.strip()}"
