"""Anthropic's Messages API."""

import json
from itertools import groupby

from anthropic.types.message_create_params import MessageCreateParams

from .schema import conform
from .script import Dialect, require, seal, words

THOUGHTS = ("thinking", "redacted_thinking")


class AnthropicMessages(Dialect):
    def __init__(self):
        self.thought_before = set()  # ids of tool calls

    def check(self, body):
        conform(body, MessageCreateParams)
        require(body["messages"], "messages: at least one message is required")
        for index, message in enumerate(body["messages"]):
            require(message["content"], f"messages.{index}: all messages must have non-empty content")
        turns = [
            (role, [block for message in group for block in _blocks(message)])
            for role, group in groupby(body["messages"], lambda message: message["role"])
        ]
        asked = set()
        for _, blocks in turns:
            answered = {block["tool_use_id"] for block in _of_type(blocks, "tool_result")}
            require(asked <= answered, "`tool_use` ids were found without `tool_result` blocks immediately after")
            require(answered <= asked, "unexpected `tool_use_id` found in `tool_result` blocks")
            asked = {block["id"] for block in _of_type(blocks, "tool_use")}
            _check_text(blocks, body)
            _check_search(blocks)
            _check_thinking(blocks)
        require(not asked, "`tool_use` ids were found without `tool_result` blocks immediately after")
        if len(turns) > 1 and any(b["id"] in self.thought_before for b in _of_type(turns[-2][1], "tool_use")):
            require(turns[-2][1][0]["type"] in THOUGHTS, "a final `assistant` message must start with a thinking block")

    def tool_for_data(self, body):
        return None if body.get("output_config", {}).get("format") else body["tools"][-1]["name"]

    def response(self, reply, body, number):
        content = []
        if reply.thinking:
            content.append({"type": "thinking", "thinking": reply.thinking, "signature": seal(reply.thinking)})
        if reply.search:
            content += _search(reply.search, f"srvtoolu_{number}")
        content += [{"type": "text", "text": text} for text in reply.blocks]
        if reply.blocks and (citations := _web_citations(reply.search) or _first_citation(body)):
            content[-1]["citations"] = citations
        for index, call in enumerate(reply.calls):
            call_id = f"toolu_{number}_{index}"
            content.append({"type": "tool_use", "id": call_id, "name": call.name, "input": call.arguments})
            if reply.thinking:
                self.thought_before.add(call_id)
        return {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": "tool_use" if reply.calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": reply.usage[0], "output_tokens": reply.usage[1]},
        }

    def events(self, response):
        usage = {**response["usage"], "output_tokens": 0}
        yield {"type": "message_start", "message": {**response, "content": [], "stop_reason": None, "usage": usage}}
        for index, block in enumerate(response["content"]):
            opening, deltas = _in_pieces(block)
            yield {"type": "content_block_start", "index": index, "content_block": opening}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": response["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": stop, "usage": response["usage"]}
        yield {"type": "message_stop"}


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _of_type(blocks, kind):
    return [block for block in blocks if block["type"] == kind]


def _supplied(body, kind):
    """The request's documents or search results, in the order that citations count them."""
    found = []
    for block in (block for message in body["messages"] for block in _blocks(message)):
        inside = block["type"] == "tool_result" and block.get("content")
        found += _of_type(_blocks(block) if inside else [block], kind)
    return found


def _check_text(blocks, body):
    for block in _of_type(blocks, "text"):
        require(block["text"].strip(), "text content blocks must contain non-whitespace text")
        for citation in block.get("citations") or ():
            if citation["type"] == "web_search_result_location":
                require(citation["encrypted_index"] == seal(citation["url"]), "citations: invalid `encrypted_index`")
            else:
                kind = "search_result" if "search_result_index" in citation else "document"
                known = range(len(_supplied(body, kind)))
                require(citation[f"{kind}_index"] in known, f"citations: invalid `{kind}_index`")


def _check_search(blocks):
    results = [block for block in blocks if block["type"].endswith("_tool_result")]
    paired = {block["id"] for block in _of_type(blocks, "server_tool_use")} == {r["tool_use_id"] for r in results}
    require(paired, "each `server_tool_use` block must have its result block")
    for page in (page for result in _of_type(results, "web_search_tool_result") for page in result["content"]):
        require(page["encrypted_content"] == seal(page["url"]), "invalid `encrypted_content` in a search result")


def _check_thinking(blocks):
    for block in _of_type(blocks, "thinking"):
        require(blocks[0]["type"] in THOUGHTS, "if a message has thinking blocks, the first block must be `thinking`")
        require(blocks[-1]["type"] not in THOUGHTS, "the final block in an assistant message cannot be `thinking`")
        require(block["signature"] == seal(block["thinking"]), "invalid `signature` in `thinking` block")


def _search(found, call_id):
    pages = [
        {"type": "web_search_result", "title": f.title, "url": f.url, "encrypted_content": seal(f.url)} for f in found
    ]
    return [
        {"type": "server_tool_use", "id": call_id, "name": "web_search", "input": {"query": found[0].title}},
        {"type": "web_search_tool_result", "tool_use_id": call_id, "content": pages},
    ]


def _web_citations(found):
    kind = "web_search_result_location"
    return [
        {"type": kind, "title": f.title, "url": f.url, "cited_text": f.text, "encrypted_index": seal(f.url)}
        for f in found
    ]


def _first_citation(body):
    """Of the first search result or plain document that has citations enabled."""
    for index, result in enumerate(_supplied(body, "search_result")):
        if result.get("citations", {}).get("enabled"):
            place = {"search_result_index": index, "start_block_index": 0, "end_block_index": 1}
            names = {"source": result["source"], "title": result["title"]}
            return [{"type": "search_result_location", "cited_text": result["content"][0]["text"], **place, **names}]
    for index, document in enumerate(_supplied(body, "document")):
        if (document.get("citations") or {}).get("enabled") and document["source"]["type"] == "text":
            text = document["source"]["data"]
            place = {"document_index": index, "start_char_index": 0, "end_char_index": len(text)}
            return [{"type": "char_location", "cited_text": text, "document_title": document.get("title"), **place}]
    return []


def _in_pieces(block):
    if block["type"] == "text":
        cited = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations", ())]
        opening = {"type": "text", "text": "", **({"citations": []} if cited else {})}
        return opening, cited + [{"type": "text_delta", "text": word} for word in words(block["text"])]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": word} for word in words(block["thinking"])]
        signed = {"type": "signature_delta", "signature": block["signature"]}
        return {**block, "thinking": "", "signature": ""}, [*deltas, signed]
    if "input" in block:
        pieces = words(json.dumps(block["input"]))
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    return block, []
