"""OpenAI's Responses API."""

import json

from openai.types.responses import ResponseFunctionWebSearchParam
from openai.types.responses.response_create_params import ResponseCreateParams

from .schema import conform
from .script import Dialect, require, seal, words


class OpenAIResponses(Dialect):
    def __init__(self):
        self.issued = set()
        self.follower = {}  # the id of a reasoning item, to that of the item it belongs to

    def check(self, body):
        conform(body, ResponseCreateParams, nullable=True)
        require(body.get("input"), "input: empty")
        items = [] if isinstance(body["input"], str) else body["input"]
        ids = [item["id"] for item in items if item.get("id")]
        require(len(ids) == len(set(ids)), "duplicate item found")
        require(set(ids) <= self.issued, f"items with ids {sorted(set(ids) - self.issued)} not found")
        for item, following in zip(items, [*items[1:], {}], strict=False):
            if item.get("type") == "reasoning":
                self._check_reasoning(item, following)
            elif item.get("role") == "assistant":
                _check_message(item)
        for reasoning, follower in self.follower.items():
            lost = follower in ids and reasoning not in ids
            require(not lost, f"item '{follower}' was provided without its required 'reasoning' item")
        asked, answered = (
            {item["call_id"] for item in items if item.get("type") == kind}
            for kind in ("function_call", "function_call_output")
        )
        require(asked <= answered, "no tool output found for function call")
        require(answered <= asked or body.get("previous_response_id"), "no tool call found for function call output")

    def _check_reasoning(self, item, following):
        require(item.get("encrypted_content") in (None, seal(item["id"])), "encrypted content could not be verified")
        kept = following.get("id") == self.follower[item["id"]]
        require(kept, f"item '{item['id']}' of type 'reasoning' was provided without its required following item")

    def tool_for_data(self, body):
        return None if (body.get("text") or {}).get("format") else body["tools"][-1]["name"]

    def response(self, reply, body, number):
        output = [{**item, "status": "completed"} for item in _items(reply, number)]
        if reply.thinking:
            name, summary = f"rs_{number}", [{"type": "summary_text", "text": reply.thinking}]
            self.follower[name] = output[0]["id"] if output else None
            output.insert(0, {"type": "reasoning", "id": name, "summary": summary, "encrypted_content": seal(name)})
        self.issued.update(item["id"] for item in output)
        read, written = reply.usage
        return {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 1,
            "status": "completed",
            "model": body["model"],
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "text": {"format": {"type": "text"}, **(body.get("text") or {})},
            "usage": {
                "input_tokens": read,
                "output_tokens": written,
                "total_tokens": read + written,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }

    def events(self, response):
        events = [("created", {"response": {**response, "status": "in_progress", "output": [], "usage": None}})]
        for index, item in enumerate(response["output"]):
            blank = {key: type(item[key])() for key in ("content", "summary", "arguments") if key in item}
            events.append(("output_item.added", {"output_index": index, "item": {**item, **blank}}))
            events += [(name, {"output_index": index, "item_id": item["id"], **rest}) for name, rest in _pieces(item)]
            events.append(("output_item.done", {"output_index": index, "item": item}))
        events.append(("completed", {"response": response}))
        return [{"type": f"response.{name}", "sequence_number": n, **rest} for n, (name, rest) in enumerate(events)]


def _check_message(item):
    require(item["content"], "an assistant message is empty")
    for part in () if isinstance(item["content"], str) else item["content"]:
        require(part["type"] in ("output_text", "refusal"), "an assistant's content must be 'output_text' or 'refusal'")
        require(part.get("text") or part.get("refusal"), "an assistant message has an empty text")
        for note in part.get("annotations") or ():
            inside = 0 <= note.get("start_index", 0) <= note.get("end_index", 0) <= len(part["text"])
            require(inside, "an annotation lies outside its text")


def _items(reply, number):
    if reply.search:
        sources = [{"type": "url", "url": f.url} for f in reply.search]
        results = [{"type": "text_result", "title": f.title, "url": f.url, "snippet": f.text} for f in reply.search]
        yield {  # an older SDK's type has no results
            "type": "web_search_call",
            "id": f"ws_{number}",
            "action": {"type": "search", "query": reply.search[0].title, "sources": sources},
            **({"results": results} if "results" in ResponseFunctionWebSearchParam.__annotations__ else {}),
        }
    if reply.blocks:
        content = [{"type": "output_text", "text": text, "annotations": []} for text in reply.blocks]
        span = {"start_index": 0, "end_index": len(reply.blocks[-1])}
        content[-1]["annotations"] = [
            {"type": "url_citation", "title": f.title, "url": f.url, **span} for f in reply.search
        ]
        yield {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}
    for index, call in enumerate(reply.calls):
        ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
        yield {"type": "function_call", **ids, "name": call.name, "arguments": json.dumps(call.arguments)}


def _pieces(item):
    for index, part in enumerate(item.get("summary", ())):
        at = {"summary_index": index}
        yield "reasoning_summary_part.added", {**at, "part": {**part, "text": ""}}
        yield from (("reasoning_summary_text.delta", {**at, "delta": word}) for word in words(part["text"]))
        yield "reasoning_summary_text.done", {**at, "text": part["text"]}
        yield "reasoning_summary_part.done", {**at, "part": part}
    for index, part in enumerate(item.get("content", ())):
        at = {"content_index": index}
        yield "content_part.added", {**at, "part": {**part, "text": "", "annotations": []}}
        yield from (("output_text.delta", {**at, "delta": word, "logprobs": []}) for word in words(part["text"]))
        for number, note in enumerate(part["annotations"]):
            yield "output_text.annotation.added", {**at, "annotation_index": number, "annotation": note}
        yield "output_text.done", {**at, "text": part["text"], "logprobs": []}
        yield "content_part.done", {**at, "part": part}
    if "arguments" in item:
        yield from (("function_call_arguments.delta", {"delta": piece}) for piece in words(item["arguments"]))
        yield "function_call_arguments.done", {"arguments": item["arguments"], "name": item["name"]}
