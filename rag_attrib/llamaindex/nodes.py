"""Which source nodes are evidence, and how a node shows its use."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events.llm import LLMChatEndEvent, LLMCompletionEndEvent
from llama_index.core.instrumentation.events.query import QueryEndEvent
from llama_index.core.instrumentation.events.retrieval import RetrievalEndEvent
from llama_index.core.schema import NodeWithScore

from ..adapters.written import Reply, is_written
from ..core.verdict import METADATA_KEY, Verdict

# How the sub-question, multi-step and recursive engines dress a model's answer as a node.
_SUB_ANSWER = re.compile(r"Sub question: .*\nResponse: |\nQuestion: .*\nAnswer: |Query: .*\nResponse: ", re.S)


@dataclass
class Trail:
    """What happened inside one call."""

    responses: list[Any] = field(default_factory=list)
    written: list[Reply] = field(default_factory=list)
    retrieved: list[NodeWithScore] = field(default_factory=list)

    def wrote(self, text: str) -> bool:
        """Whether a model wrote `text`, or a part of it, in this call."""
        replies = [*self.written, *((text_of(response), "") for response in self.responses)]
        return is_written(text, replies, " ".join(node.get_content() for node in self.retrieved))

    def evidence(self, response: Any) -> list[NodeWithScore]:
        """A response's nodes, with each that a model wrote replaced by the nodes that it was written from."""
        return self.originals(response.source_nodes, [r for r in self.responses if r is not response])

    def originals(self, nodes: Sequence[NodeWithScore], responses: list[Any]) -> list[NodeWithScore]:
        found: dict[str, NodeWithScore] = {}
        for node in nodes:
            behind = [response for response in responses if _repeats(node, response)]
            rest = [response for response in responses if not any(response is other for other in behind)]
            if behind or (node.node.ref_doc_id is None and _SUB_ANSWER.match(node.get_content())):
                inner = self.originals([n for response in behind for n in response.source_nodes], rest)
                found |= {n.node_id: n for n in inner if n.node_id not in found}
            else:
                found.setdefault(node.node_id, node)
        return list(found.values())


def text_of(response: Any) -> str:
    """The text of a response, without reading a stream."""
    text = getattr(response, "response_txt", None) or getattr(response, "response", None)
    return text if isinstance(text, str) else str(response) if text else ""


def _repeats(node: NodeWithScore, response: Any) -> bool:
    text = text_of(response).strip()
    if not text or node.node.ref_doc_id is not None or any(n.node_id == node.node_id for n in response.source_nodes):
        return False
    content = node.get_content().strip()
    return content == text or (content.endswith(text) and bool(_SUB_ANSWER.match(node.get_content())))


_trails: ContextVar[tuple[Trail, ...]] = ContextVar("rag_attrib_trails", default=())


class _Recorder(BaseEventHandler):
    """Does nothing outside `recording`."""

    def handle(self, event: Any, **_: Any) -> None:
        for trail in _trails.get():
            if isinstance(event, QueryEndEvent):
                trail.responses.append(event.response)
            elif isinstance(event, RetrievalEndEvent):
                trail.retrieved += event.nodes
            elif isinstance(event, LLMCompletionEndEvent):
                trail.written.append((event.response.text, event.prompt))
            elif isinstance(event, LLMChatEndEvent) and event.response:
                prompt = " ".join(message.content or "" for message in event.messages)
                trail.written.append((event.response.message.content or "", prompt))


get_dispatcher().add_event_handler(_Recorder())


@contextmanager
def recording() -> Iterator[Trail]:
    trail = Trail()
    token = _trails.set((*_trails.get(), trail))
    try:
        yield trail
    finally:
        _trails.reset(token)


def own_copy(node: NodeWithScore) -> NodeWithScore:
    """A copy that we can mark without touching the index, and whose mark enters no prompt or embedding."""
    inner = node.node
    update = {
        "metadata": {key: value for key, value in inner.metadata.items() if key != METADATA_KEY},
        "excluded_llm_metadata_keys": list(dict.fromkeys([*inner.excluded_llm_metadata_keys, METADATA_KEY])),
        "excluded_embed_metadata_keys": list(dict.fromkeys([*inner.excluded_embed_metadata_keys, METADATA_KEY])),
    }
    return NodeWithScore(node=inner.model_copy(update=update), score=node.score)


def mark(nodes: Sequence[NodeWithScore], verdict: Verdict) -> None:
    """Write on each of our own copies whether it was cited, and its share of the answer's attribution."""
    scores = [0.0] * len(nodes)
    for sentence in verdict.attribution.sentences if verdict.attribution else ():
        scores[sentence.source] += max(0.0, sentence.score)
    cited = {citation.source for claim in verdict.claims for citation in claim.citations}
    markers = {reference.source: reference.number for reference in verdict.references}
    for index, node in enumerate(nodes):
        share = scores[index] / (sum(scores) or 1)
        node.node.metadata[METADATA_KEY] = {"used": index in cited, "score": share, "marker": markers.get(index)}
