"""Turn a request into token ids, and remember which sentence each token belongs to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from ...core.context import Context
from ...errors import SetupError
from ...runtime import checkpoint
from ...text.control import Defuser
from ..prompt import OPENING, SOURCE_END, closing

_SLOT = "RAG-ATTRIB-SLOT"
_MAX_ANSWER = 768
_MAX_QUESTION = 1024


@dataclass(frozen=True)
class Window:
    """The prompt up to the end of its sources, which start at `first`. `owner` is -1 outside sentences."""

    ids: list[int]
    owner: np.ndarray
    first: int


def window_of(model: Any) -> int:
    """The most tokens that the model reads. One that states no limit gets a modest one."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or 4096


class Layout:
    """The prompt is `window.ids + tail(question) + answer`, and always fits the model's `limit`."""

    def __init__(self, tokenizer: Any, limit: int) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise SetupError("Exact offsets need a fast tokenizer. Load it with AutoTokenizer.from_pretrained(...).")
        self.tokenizer = tokenizer
        self.defuse = Defuser(tokenizer.get_added_vocab())
        if tokenizer.chat_template:
            turn = [{"role": "user", "content": _SLOT}]
            frame = tokenizer.apply_chat_template(
                turn, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
            if frame.rstrip().endswith("<think>"):
                frame += "\n</think>\n\n"
        else:
            frame = f"{tokenizer.bos_token or ''}{_SLOT}\nAnswer:\n"
        before, after = frame.split(_SLOT)
        self.limit, self.turn_start, self.turn_end = limit, self._ids(before), self._ids(after)
        self.head = self._ids(before + OPENING)
        free = limit - len(self.head) - len(self.turn_end)
        self.answer_room = min(_MAX_ANSWER, free // 4)
        self.question_room = min(_MAX_QUESTION, free // 5)
        self.source_room = free - self.answer_room - self.question_room
        if self.answer_room < 4:
            raise SetupError(f"The model's window of {limit} tokens is too short for the scoring prompt.")

    @property
    def no_sources(self) -> Window:
        return Window(self.head, np.full(len(self.head), -1), len(self.head))

    def encode(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids of users' text, and their character spans."""
        encoded = self.tokenizer(
            self.defuse(text), add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        return encoded["input_ids"], encoded["offset_mapping"]

    def turn(self, text: str) -> list[int]:
        """A whole user's turn, up to where the answer starts."""
        return self.turn_start + self.encode(text)[0] + self.turn_end

    def tail(self, question: str) -> tuple[list[int], bool]:
        """The ids from the sources to the answer, and whether the question's start had to go."""
        ids = self.encode(closing(question))[0]
        return ids[-self.question_room :] + self.turn_end, len(ids) > self.question_room

    def windows(self, context: Context, sources: Iterable[int], size: int | None) -> list[Window]:
        """The sources in windows of about equal length, with at most `size` source tokens each."""
        size = min(size or self.source_room, self.source_room)
        runs = [run for source in sources for run in self._runs(context, source, size // 2)]
        total = sum(len(ids) for ids, _, _ in runs)
        target = total / max(1, -(-total // size))
        windows: list[tuple[list[int], list[int]]] = [([], [])]
        for run, owner, heading in runs:
            ids, owners = windows[-1]
            if len(ids) + len(run) > size or (len(ids) >= target and not heading and owners[-1] < 0):
                ids, owners = list(heading), [-1] * len(heading)
                windows.append((ids, owners))
            ids += run
            owners += [owner] * len(run)
        first = len(self.head)
        return [Window(self.head + ids, np.array([-1] * first + owners), first) for ids, owners in windows]

    def _runs(self, context: Context, source: int, longest: int) -> Iterator[tuple[list[int], int, list[int]]]:
        """A source's tokens in runs of one owner, each with the heading to repeat if a window starts there."""
        checkpoint()
        heading = context.headings[source] + "\n" if context.headings[source] else ""
        text = heading + context.texts[source].rstrip() + SOURCE_END
        owner_at = np.full(len(text) + 1, -1)
        for index in context.by_source[source]:
            sentence = context.sentences[index]
            owner_at[len(heading) + sentence.start : len(heading) + sentence.end] = index
        ids, spans = self.encode(text)
        owners = [int(owner_at[start : max(end, start + 1)].max()) for start, end in spans]
        repeat = [token for token, (start, _) in zip(ids, spans, strict=True) if start < len(heading)][: longest // 2]
        at = 0
        for owner, members in groupby(owners):
            end = at + len(list(members))
            for start in range(at, end, longest):
                yield ids[start : min(end, start + longest)], owner, repeat if start else []
            at = end

    def _ids(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]
