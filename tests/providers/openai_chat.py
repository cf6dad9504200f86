"""OpenAI's Chat Completions API. It returns no reasoning, and of a search only the links."""

import json

from openai.types.chat.completion_create_params import CompletionCreateParams

from .schema import conform
from .script import Dialect, require, words

UNANSWERED = "an assistant message with 'tool_calls' must be followed by tool messages responding to each id"


class OpenAIChat(Dialect):
    def check(self, body):
        conform(body, CompletionCreateParams, nullable=True)
        require(body["messages"], "messages: empty array")
        asked = set()
        for index, message in enumerate(body["messages"]):
            if message["role"] == "tool":
                require(message["tool_call_id"] in asked, "a 'tool' message must respond to preceding 'tool_calls'")
                asked.remove(message["tool_call_id"])
                continue
            require(not asked, UNANSWERED)
            require(message.get("tool_calls") != [], f"messages.{index}.tool_calls: empty array")
            asked = {call["id"] for call in message.get("tool_calls") or ()}
            require(asked or message.get("content") or message.get("refusal"), f"messages.{index}: empty content")
        require(not asked, UNANSWERED)

    def tool_for_data(self, body):
        return None if body.get("response_format") else body["tools"][-1]["function"]["name"]

    def response(self, reply, body, number):
        message = {"role": "assistant", "content": reply.whole or None, "refusal": None}
        if reply.search:
            span = {"start_index": 0, "end_index": len(reply.whole)}
            message["annotations"] = [
                {"type": "url_citation", "url_citation": {"title": f.title, "url": f.url, **span}} for f in reply.search
            ]
        if reply.calls:
            functions = [{"name": call.name, "arguments": json.dumps(call.arguments)} for call in reply.calls]
            message["tool_calls"] = [
                {"id": f"call_{number}_{index}", "type": "function", "function": function}
                for index, function in enumerate(functions)
            ]
        read, written = reply.usage
        return {
            "id": f"chatcmpl-{number}",
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}],
            "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
        }

    def events(self, response):
        choice, chunk = response["choices"][0], {**response, "object": "chat.completion.chunk", "usage": None}
        for delta in _deltas(choice["message"]):
            yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        yield {**chunk, "choices": [], "usage": response["usage"]}
        yield "[DONE]"


def _deltas(message):
    yield {"role": "assistant", "content": message["content"] and ""}
    yield from ({"content": word} for word in words(message["content"] or ""))
    if "annotations" in message:
        yield {"annotations": message["annotations"]}
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        for piece in words(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
