"""Gemini's generateContent, with the rules of Gemini 3, which signs every function call.

Gemini also takes a documented dummy signature, which clients send when they have lost the real one. This server
doesn't, so that the loss shows.
"""

import base64
import json
from itertools import groupby

from google.genai import types
from pydantic import BaseModel, ValidationError

from .script import Dialect, Rejected, require, seal, words


class GenerateContentRequest(BaseModel, extra="forbid", val_json_bytes="base64"):
    """The SDK has types for the fields, and none for the request."""

    contents: list[types.Content]
    systemInstruction: types.Content | None = None
    tools: list[types.Tool] = []
    toolConfig: types.ToolConfig | None = None
    safetySettings: list[types.SafetySetting] = []
    generationConfig: types.GenerationConfig | None = None


class GeminiContent(Dialect):
    def __init__(self):
        self.signatures = {None}

    def check(self, body):
        try:
            contents = GenerateContentRequest.model_validate_json(json.dumps(body)).contents
        except ValidationError as error:
            raise Rejected(str(error)) from error
        require(contents, "contents is not specified")
        for content in contents:
            self._check_parts(content)
        asked, unsigned = [], False
        for role, group in groupby(contents, lambda content: content.role):
            parts = [part for content in group for part in content.parts]
            answered = [part.function_response.name for part in parts if part.function_response]
            require(sorted(answered) == sorted(asked), "each function call must have its function response")
            calls = [part for part in parts if part.function_call]
            asked = [part.function_call.name for part in calls]
            unsigned = unsigned or any(not part.thought_signature for part in calls[:1])
            if role == "user" and not answered:
                unsigned = False  # only the current turn needs its signatures
        require(not asked, "each function call must have its function response")
        require(not unsigned, "function call is missing a thought_signature")

    def _check_parts(self, content):
        require(content.role in ("user", "model"), "please use a valid role: user, model")
        require(content.parts, "contents.parts must not be empty")
        held = [part.model_dump(exclude={"thought", "thought_signature"}, exclude_none=True) for part in content.parts]
        require(all(held), "a part must have one initialized field")
        require(any(data != {"text": ""} for data in held), "a turn's text must not be empty")
        require(all(part.thought_signature in self.signatures for part in content.parts), "corrupted thought signature")

    def tool_for_data(self, body):
        if body.get("generationConfig", {}).get("responseMimeType") == "application/json":
            return None
        return body["tools"][-1]["functionDeclarations"][-1]["name"]

    def response(self, reply, body, number):
        parts = [{"text": text} for text in reply.blocks] + [
            {"functionCall": {"id": f"call_{number}_{index}", "name": call.name, "args": call.arguments}}
            for index, call in enumerate(reply.calls)
        ]
        if parts and (reply.calls or reply.thinking):
            signature = seal(f"reply {number}")
            parts[len(reply.blocks) if reply.calls else -1]["thoughtSignature"] = signature
            self.signatures.add(base64.b64decode(signature))
        thoughts = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
        candidate = {"index": 0, "content": {"role": "model", "parts": thoughts + parts}, "finishReason": "STOP"}
        read, written = reply.usage
        return {
            "candidates": [{**candidate, **_grounding(reply)}],
            "usageMetadata": {
                "promptTokenCount": read,
                "candidatesTokenCount": written,
                "totalTokenCount": read + written,
            },
            "modelVersion": "gemini-3-flash-preview",
            "responseId": f"response-{number}",
        }

    def events(self, response):
        candidate = response["candidates"][0]
        *parts, last = [piece for part in candidate["content"]["parts"] for piece in _pieces(part)] or [{"text": ""}]
        head = {key: response[key] for key in ("modelVersion", "responseId")}
        yield from ({**head, "candidates": [{"index": 0, "content": {"role": "model", "parts": [p]}}]} for p in parts)
        yield {**response, "candidates": [{**candidate, "content": {"role": "model", "parts": [last]}}]}

    def error(self, message):
        return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}


def _grounding(reply):
    """Google Search gives the pages' names, and none of their text. Its offsets count bytes."""
    if not reply.search:
        return {}
    segment = {"startIndex": 0, "endIndex": len(reply.whole.encode()), "text": reply.whole}
    return {
        "groundingMetadata": {
            "webSearchQueries": [reply.search[0].title],
            "groundingChunks": [{"web": {"uri": found.url, "title": found.title}} for found in reply.search],
            "groundingSupports": [{"segment": segment, "groundingChunkIndices": list(range(len(reply.search)))}],
        }
    }


def _pieces(part):
    if "text" not in part:
        return [part]
    *first, last = words(part["text"])
    unsigned = {key: value for key, value in part.items() if key != "thoughtSignature"}
    return [*({**unsigned, "text": word} for word in first), {**part, "text": last}]
