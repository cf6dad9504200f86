"""The evidence in an agent's tool results, kept from one turn to the next."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from llama_index.core.llms import ChatMessage, MessageRole
from llama_index.core.schema import NodeWithScore
from llama_index.core.tools import QueryEngineTool, ToolOutput

from ..core.sources import Source, as_source
from .nodes import Trail

_STORE_KEY = "rag_attrib_evidence"
_by_memory: dict[int, list[dict[str, Any]]] = {}  # for apps that carry the memory between turns, but not the context


def behind(output: ToolOutput, trail: Trail) -> list[NodeWithScore] | None:
    """The nodes that a model wrote this tool result from, or None if no model wrote it."""
    if hasattr(output.raw_output, "source_nodes"):
        return trail.evidence(output.raw_output)
    if not trail.wrote(output.content):
        return None
    return trail.evidence(trail.responses[-1]) if trail.responses else trail.retrieved


def plain_evidence(output: ToolOutput, trail: Trail) -> list[Any]:
    raw = output.raw_output
    if isinstance(raw, list) and raw and all(isinstance(node, NodeWithScore) for node in raw):
        return trail.originals(raw, trail.responses)
    return [Source(output.content, metadata={"source": output.tool_name})]


async def recall(ctx: Any) -> list[dict[str, Any]]:
    """The conversation's evidence. It is one list, changed in place, since tools add to it side by side."""
    memory = await ctx.store.get("memory")
    if id(memory) not in _by_memory:
        weakref.finalize(memory, _by_memory.pop, id(memory), None)
    known = _by_memory.setdefault(id(memory), [])
    if not known:
        known += await ctx.store.get(_STORE_KEY, default=[])
    return known


async def remember(ctx: Any, evidence: Sequence[Any], replace: bool = False) -> None:
    known = await recall(ctx)
    fresh = [as_source(item).to_dict() for item in evidence]
    known[:] = fresh if replace else known + [item for item in fresh if item not in known]
    await ctx.store.set(_STORE_KEY, list(known))


def from_history(messages: Sequence[ChatMessage], tools: Sequence[Any]) -> list[Source]:
    """Tool results in a history that we didn't see being made. A query engine's reply may be any of them."""
    if any(isinstance(tool, QueryEngineTool) for tool in tools):
        return []
    return [Source(message.content or "") for message in messages if message.role == MessageRole.TOOL]
