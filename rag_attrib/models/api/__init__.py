"""Routes to an answer's log-probs through an OpenAI-compatible server, one in each file."""
