"""Ollama's /api/chat. It has no search of its own, and no signatures."""

from ollama import Message, Options, Tool
from pydantic import BaseModel, ValidationError

from .script import Dialect, Rejected, require, words


class ChatRequest(BaseModel):
    """The SDK's own is private, and lets any mapping pass for a message."""

    model: str
    messages: list[Message]
    tools: list[Tool] = []
    options: Options | None = None
    format: str | dict | None = None
    think: bool | str | None = None
    stream: bool = True
    keep_alive: float | str | None = None


class OllamaChat(Dialect):
    def check(self, body):
        try:
            messages = ChatRequest.model_validate(body, extra="forbid").messages
        except ValidationError as error:
            raise Rejected(str(error)) from error
        asked = 0
        for message in messages:
            require(message.role in ("system", "user", "assistant", "tool"), f"invalid role {message.role!r}")
            if message.role == "tool":
                require(asked, "a tool message answers no call")
                asked -= 1
                continue
            require(not asked, "a tool call is not answered")
            asked = len(message.tool_calls or ())
            require(asked or message.content or message.images, f"an empty {message.role} turn")
        require(not asked, "a tool call is not answered")

    def tool_for_data(self, body):
        return None if body.get("format") else body["tools"][-1]["function"]["name"]

    def response(self, reply, body, number):
        calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in reply.calls]
        more = {key: value for key, value in {"thinking": reply.thinking, "tool_calls": calls}.items() if value}
        return {
            "model": body["model"],
            "created_at": "2025-01-01T00:00:00Z",
            "message": {"role": "assistant", "content": reply.whole, **more},
            "done": True,
            "done_reason": "stop",
            "prompt_eval_count": reply.usage[0],
            "eval_count": reply.usage[1],
        }

    def events(self, response):
        message, blank = response["message"], {"role": "assistant", "content": ""}
        pieces = [{key: word} for key in ("thinking", "content") for word in words(message.get(key, ""))]
        pieces += [{"tool_calls": [call]} for call in message.get("tool_calls", ())]
        head = {"model": response["model"], "created_at": response["created_at"], "done": False}
        return [*({**head, "message": {**blank, **piece}} for piece in pieces), {**response, "message": blank}]

    def error(self, message):
        return {"error": message}
