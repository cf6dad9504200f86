"""A scripted server on loopback that speaks five providers' APIs, and answers 400 to a request that breaks their rules.

    from tests.providers.server import PROVIDERS, Call, Found, ProviderServer, Reply

    @pytest.mark.parametrize("provider", PROVIDERS)
    def test_a_chat(provider):
        with ProviderServer(
            Reply(calls=[Call("search", {"query": "bridge"})], thinking="I should look."),
            Reply("It opened in 1932.", thinking="The page says so."),
            "A plain string is a reply too.",
        ) as server:
            model = server.langchain(provider)  # or server.llamaindex(provider); keywords go to the model's class
            ...
        assert "1932" in json.dumps(server.requests[-1])

Replies are used in order, streamed or not as the request asks, and `server.script(...)` adds more. `Reply` also has
`search=[Found(title, url, text)]` for the provider's own search, `data=` for structured output, and `usage=`.
Anthropic cites the first `search_result` or document of the request that has citations enabled. ChatAnthropic streams
citations intact only with tools bound or `thinking=` set.

A rejected request raises in the client. It is also kept in `server.rejected`, and fails the `with` block if the code
under test swallowed it; so does a request that finds no reply left. The rules are in each dialect's `check`. They are
the SDK's request types and the provider's documented rules, and for all five: no empty turn, no unanswered tool call.
"""

import json
from collections import deque
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread

from .anthropic_messages import AnthropicMessages
from .gemini_content import GeminiContent
from .models import langchain_model, llamaindex_model
from .ollama_chat import OllamaChat
from .openai_chat import OpenAIChat
from .openai_responses import OpenAIResponses
from .script import Call, Found, Rejected, Reply, require

__all__ = ["PROVIDERS", "Call", "Found", "ProviderServer", "Reply"]

DIALECTS = {  # by a part of the path
    "anthropic": ("/v1/messages", AnthropicMessages),
    "openai": ("/v1/chat/completions", OpenAIChat),
    "responses": ("/v1/responses", OpenAIResponses),
    "ollama": ("/api/chat", OllamaChat),
    "gemini": ("/v1beta/models/", GeminiContent),
}
PROVIDERS = tuple(DIALECTS)


class ProviderServer(ThreadingHTTPServer):
    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.rejected, self.replies = [], [], deque()
        self.dialects, self._lock = {path: dialect() for path, dialect in DIALECTS.values()}, Lock()
        self.script(*replies)

    def script(self, *replies):
        self.replies.extend(Reply(reply) if isinstance(reply, str) else reply for reply in replies)

    def langchain(self, provider, **options):
        return langchain_model(provider, self.url, **options)

    def llamaindex(self, provider, **options):
        return llamaindex_model(provider, self.url, **options)

    def answer(self, dialect, body):
        with self._lock:
            self.requests.append(body)
            dialect.check(body)
            require(self.replies, "the script has no reply left")
            reply = self.replies.popleft()
            if reply.data is not None:
                tool = dialect.tool_for_data(body)
                change = {"calls": [Call(tool, reply.data)]} if tool else {"text": json.dumps(reply.data)}
                reply = replace(reply, **change)
            return dialect.response(reply, body, len(self.requests))

    def __enter__(self):
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, error, *_):
        self.shutdown()
        self.server_close()
        assert error or not self.rejected, f"The provider would have answered 400: {self.rejected}"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        dialect = next((d for path, d in self.server.dialects.items() if self.path.startswith(path)), None)
        if dialect is None:
            self.server.rejected.append(f"no such route: {self.path}")
            return self.send_error(404)
        try:
            response = self.server.answer(dialect, body)
        except Rejected as fault:
            self.server.rejected.append(str(fault))
            return self._send(400, "application/json", [json.dumps(dialect.error(str(fault)))])
        if not (body.get("stream", isinstance(dialect, OllamaChat)) or ":streamGenerateContent" in self.path):
            self._send(200, "application/json", [json.dumps(response)])
        elif isinstance(dialect, OllamaChat):
            self._send(200, "application/x-ndjson", (json.dumps(event) + "\n" for event in dialect.events(response)))
        else:
            self._send(200, "text/event-stream", map(_server_sent, dialect.events(response)))

    def _send(self, status, content_type, pieces):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write("".join(pieces).encode())

    def log_message(self, *_):
        pass


def _server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
