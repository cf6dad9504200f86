"""What a conversation's messages are evidence of: tools' results, attached documents and a provider's own searches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from ..adapters.fixed import mostly_written
from ..adapters.passages import SEARCH_CALLS, passage, passages
from ..adapters.recent import Recent
from ..adapters.tools import added_to, echoes, tool_source
from ..adapters.written import appears_in, is_written, letters
from ..core.sources import Source, as_source
from .messages import is_users
from .recorder import Generation, Recorder, Run
from .replies import blocks_of

EVIDENCE_KEY = "rag_attrib_evidence"
_DOCUMENTS = ("search_result", "document", "text-plain")
_RESULTS = (*SEARCH_CALLS, "web_fetch_tool_result", "mcp_tool_result", "server_tool_result")

# What stands behind the messages that we may not write to, as under "flag" and "shadow".
_noted: Recent[tuple[str, str], list[Source]] = Recent(1000)


def record(message: BaseMessage, evidence: Iterable[Any]) -> None:
    message.response_metadata[EVIDENCE_KEY] = [as_source(item).to_dict() for item in evidence]


def note(message: BaseMessage, evidence: Iterable[Any]) -> None:
    if message.id:
        _noted[message.id, str(message.text)] = unique(evidence)


def _recorded(message: BaseMessage) -> list[Source] | None:
    if EVIDENCE_KEY in message.response_metadata:
        return unique(message.response_metadata[EVIDENCE_KEY])
    return _noted.get((message.id or "", str(message.text)))


def unique(items: Iterable[Any]) -> list[Source]:
    first: dict[tuple[str, str], Source] = {}
    for source in map(as_source, items):
        first.setdefault((source.heading, source.text), source)
    return list(first.values())


def by_turn(
    messages: Sequence[BaseMessage], run: Recorder, depth: int = 0, counts: Callable[[str], bool] = bool
) -> tuple[list[Source], list[Source]]:
    """The evidence of earlier turns, and of this one, which `run` has seen. `counts` tells a tool by its name."""
    calls = {call["id"]: call for message in messages if isinstance(message, AIMessage) for call in message.tool_calls}
    turn = max((n for n, message in enumerate(messages) if is_users(message)), default=0)
    earlier: list[Source] = []
    current: list[Source] = []
    for n, message in enumerate(messages):
        if not isinstance(message, ToolMessage):
            earlier += _recorded(message) or []  # what a summary replaced, or the provider's own citations
            found = [*attached(message), *searched(message)]
        elif message.status == "error":
            continue
        else:
            call: Any = calls.get(message.tool_call_id, {})
            name = message.name or call.get("name") or "tool"
            seen = run if n >= turn else None
            found = _result(message, name, call.get("args", {}), seen, depth) if counts(name) else []
        (current if n >= turn else earlier).extend(found)
    return earlier, current


def _result(message: ToolMessage, name: str, arguments: Any, run: Recorder | None, depth: int) -> list[Source]:
    """A tool's result, as its documents where those are known."""
    if (known := _recorded(message)) is not None:
        return known
    if (found := behind(message, run or Recorder(), depth)) is not None:
        if run and found != _artifacts(message):
            note(message, found)
        return found
    text = str(message.text)
    plain = [tool_source(name, arguments, text)] if text.strip() and not echoes(arguments, text) else []
    return [*attached(message), *plain]


def behind(message: ToolMessage, run: Recorder, depth: int) -> list[Source] | None:
    """The documents that a result has as its artifact or is made of. For what a model in a tool wrote, what it read."""
    documents, result, own = _artifacts(message), str(message.text), letters(message.text)
    tool = next((tool for tool in reversed(run.runs) if tool.returned and own in tool.returned), None)
    # A result that no tool returned is a node's, which may have asked a model for it before any had read it.
    before = takewhile(lambda g: result not in g.prompt, [] if tool else run.generations)
    beside = [g for g in before if mostly_written(result, [(g.text, g.prompt)])]
    inner = [g for g in run.generations if g.text and (g.run.depth > depth or g in beside)]
    sound = [d for d in documents if not mostly_written(d.text, [(g.text, g.prompt) for g in inner])]
    if documents and sound == documents:
        return [*documents, *_added(result, documents, tool, run)]
    retrieved = " ".join(document.page_content for document in run.documents()) if inner else ""
    writers = [writer for writer in inner if is_written(result, [(writer.text, writer.prompt)], retrieved)]
    if readers := [writer for writer in writers if not writer.run.retrieval]:
        return unique([*sound, *read_by(readers[-1], run, " ".join(g.prompt for g in inner if not g.run.retrieval))])
    if writers or documents:
        return unique([*sound, *run.documents(own)])
    quoted = unique(d for d in run.documents(own, sure=True) if appears_in(d.page_content, own))
    most = 2 * sum(len(letters(source.text)) for source in quoted) > len(own)  # else it is evidence as a whole
    return [*quoted, *_added(result, quoted, tool, run)] if most else None


def _artifacts(message: ToolMessage) -> list[Source]:
    """A checkpoint turns documents into plain dicts."""
    artifacts = message.artifact if isinstance(message.artifact, list) else []
    return unique(a for a in artifacts if isinstance(a, Document) or (isinstance(a, dict) and "page_content" in a))


def _added(result: str, documents: list[Source], tool: Run | None, run: Recorder) -> list[Source]:
    """A tool's own words beside its documents."""
    text = tool and added_to(documents, result, tool.call[1], " ".join(g.text for g in run.inside(tool)))
    return [tool_source(tool.call[0], tool.call[1], text)] if tool and text else []


def read_by(reader: Generation, run: Recorder, seen: str) -> list[Source]:
    """The tool results that an LLM call read, and the documents in the text `seen`."""
    earlier, current = by_turn(reader.messages, run, reader.run.depth)
    return unique([*run.documents(letters(seen)), *earlier, *current, *searched(reader.reply)])


def attached(message: BaseMessage) -> list[Source]:
    """The documents and search results that an app put into a user's turn or a tool's result."""
    blocks = [block.get("value", block) for block in blocks_of(message)]
    return [source for block in blocks if block.get("type") in _DOCUMENTS for source in passages(block)]


def searched(message: Any) -> list[Source]:
    """What the provider found while it wrote this reply, as far as it tells. Some give only links."""
    if not isinstance(message, AIMessage):
        return []
    blocks = blocks_of(message)
    coded = {block.get("id") for block in blocks if block.get("name") == "code_interpreter"}  # it prints what it likes
    results = [b for b in blocks if b.get("type") in _RESULTS and b.get("tool_call_id", "") not in coded]
    chunks = (message.response_metadata.get("grounding_metadata") or {}).get("grounding_chunks") or []
    found = list(passages([*results, *chunks]))
    # Anthropic's search results and PDFs are opaque, but it quotes them itself. Gemini's "cited_text" is the answer.
    if message.response_metadata.get("model_provider") == "anthropic":
        notes = [note for block in blocks for note in block.get("citations") or block.get("annotations") or []]
        found += [passage(note["cited_text"], note) for note in notes if note.get("cited_text")]
    return found
