"""Where a guarded call stands in the app: the runs above it, its graph's state, and the templates filled for it."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import get_runtime

from .collector import Run
from .messages import chat_in, is_summary
from .surroundings import surroundings


class Place:
    """`outer` has seen the whole top-level run, which other requests may share."""

    def __init__(self, config: RunnableConfig) -> None:
        callbacks = config.get("callbacks")
        self.outer = surroundings(callbacks)
        self.run = self.outer.run_of(getattr(callbacks, "parent_run_id", None))
        self.above = self.run.lineage()
        # A node above the tool that this call runs in belongs to another conversation.
        self.node: Run | None = next((run for run in self.above if run.is_node and run.depth == self.run.depth), None)
        self.state = self.node and self.node.given
        self.settings = [value for key, value in config.get("configurable", {}).items() if not key.startswith("__")]
        with suppress(RuntimeError, KeyError, AttributeError):  # outside a graph
            self.settings.append(get_runtime().context)

    @cached_property
    def inputs(self) -> list[Any]:
        """The state, then the variables of the templates that the steps around this call filled, the latest first."""
        prompts = [run for run in self.outer.runs.values() if run.template and run.parent in self.above]
        return [self.state, *(run.given for run in reversed(prompts))]

    @cached_property
    def chat(self) -> list[BaseMessage]:
        """The graph's conversation, of which a prompt may hold only a part."""
        return [*self.lost, *chat_in(self.state)]

    @cached_property
    def lost(self) -> list[BaseMessage]:
        """The messages that a summary has just replaced. An earlier node of this run still had them."""
        now = chat_in(self.state)
        summary = next(filter(is_summary, now), None)
        if not (self.node and summary):
            return []
        nodes = [run for run in self.outer.runs.values() if run.is_node and run.parent is self.node.parent]
        chats = (chat_in(node.given) for node in sorted(nodes, key=lambda run: -run.number))
        before = next((chat for chat in chats if chat and all(message.id != summary.id for message in chat)), [])
        kept = {message.id for message in now}
        return [message for message in before if message.id not in kept]
