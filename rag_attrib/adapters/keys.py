"""The names under which apps commonly keep a question and an answer, the likeliest first."""

QUESTION_KEYS = ("question", "query", "input", "user_msg", "message")
ANSWER_KEYS = ("answer", "result", "output", "output_text", "response", "generation", "message", "text", "content")
