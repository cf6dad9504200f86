"""Which source nodes are evidence, and how a node shows its use."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.schema import NodeWithScore

from ...adapters.fixed import says_something
from ...adapters.written import appears_in, letters
from ...core.verdict import METADATA_KEY, Verdict

# How the sub-question, multi-step and recursive engines dress a model's answer as a node.
_SUB_ANSWER = re.compile(r"Sub question: .*\nResponse: |\nQuestion: .*\nAnswer: |Query: .*\nResponse: ", re.S)
_FREE_TEXT = re.compile(r"""(?s)/\*.*?(?:\*/|\Z)|--[^\n]*|(['"`]).*?(?:\1|\Z)""")  # in SQL, which a model wrote
_NUMBERED = re.compile(r"\ASource \d+:\n")  # by the citation engine


def originals(
    nodes: Sequence[NodeWithScore], responses: Sequence[Any], stored: Mapping[str, bool] | None = None
) -> list[NodeWithScore]:
    """The nodes, with each that a model wrote replaced by those of its response.

    One that only looks like a sub-answer goes too, unless its id is known to be of a `stored` node.
    """
    found: dict[str, NodeWithScore] = {}
    for node in nodes:
        behind = [response for response in responses if _repeats(node, response)]
        rest = [response for response in responses if not any(response is other for other in behind)]
        known = node.node.ref_doc_id is not None or (stored or {}).get(node.node_id)
        if behind or (not known and like_a_sub_answer(node.get_content())):
            inner = originals([n for response in behind for n in response.source_nodes], rest, stored)
            found |= {n.node_id: n for n in inner if n.node_id not in found}
        else:
            # The chunks that an app cuts from one node may all keep its id.
            same = node.node_id not in found or found[node.node_id].get_content() == node.get_content()
            found.setdefault(node.node_id if same else f"{node.node_id} {node.get_content()}", _with_query(node))
    return list(found.values())


def like_a_sub_answer(text: str) -> bool:
    return bool(_SUB_ANSWER.match(text))


def without_sub_answers(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (metadata or {}).items() if key != "sub_qa"}


def text_of(response: Any) -> str:
    """The text of a response, without reading a stream."""
    text = getattr(response, "response_txt", None) or getattr(response, "response", None)
    return text if isinstance(text, str) else str(response) if text else ""


def _repeats(node: NodeWithScore, response: Any) -> bool:
    text = text_of(response).strip()
    if not text or node.node.ref_doc_id is not None or any(n.node_id == node.node_id for n in response.source_nodes):
        return False
    content, numbered = _NUMBERED.subn("", node.get_content())
    if numbered:  # and perhaps cut into several
        return appears_in(content, letters(text)) or appears_in(text, letters(content))
    return content.strip() == text or (content.strip().endswith(text) and like_a_sub_answer(content))


def _with_query(node: NodeWithScore) -> NodeWithScore:
    """Rows say nothing without their query and their columns, which LlamaIndex leaves out of a node's text."""
    if "sql_query" not in node.metadata:
        return node
    query = _FREE_TEXT.sub(lambda text: "…" if says_something(text[0]) else text[0], str(node.metadata["sql_query"]))
    shown = {"metadata": {**node.metadata, "sql_query": query}, "excluded_llm_metadata_keys": ["result"]}
    return NodeWithScore(node=node.node.model_copy(update=shown), score=node.score)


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
    """Write on each of our own copies whether it was cited, and its share of the answer's attribution.

    They are the verdict's first sources. Those of earlier turns and the standing ones come after.
    """
    scores: dict[int, float] = {}
    for sentence in verdict.attribution.sentences if verdict.attribution else ():
        scores[sentence.source] = scores.get(sentence.source, 0.0) + max(0.0, sentence.score)
    markers = {c.source: c.reference for claim in reversed(verdict.claims) for c in reversed(claim.citations)}
    for index, node in enumerate(nodes):
        share = scores.get(index, 0.0) / (sum(scores.values()) or 1)
        node.node.metadata[METADATA_KEY] = {"used": index in markers, "score": share, "marker": markers.get(index)}
