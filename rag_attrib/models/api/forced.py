"""Force each token with `logit_bias` on llama-server, which reports the value before the bias.

One call a token, each cheap on the server's prompt cache. Exact.
"""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from ..logprobs import BadReplyError, Logprobs, checked
from ..meter import Meter
from .route import Route
from .server import Server

_SLOT = "RAG-ATTRIB-SLOT"
_LIST_SIZES = (64, 2048, 1_000_000)  # the last is cut to the vocabulary's size


class Forced(Route):
    name = "forced"
    concurrency = 1

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self._frame: list[str] = []
        self._filler = 0

    def _tokens(self, text: str, meter: Meter, special: bool) -> list[dict[str, Any]]:
        path = f"{self.server.root}/tokenize"
        options = {"add_special": special, "parse_special": special, "with_pieces": True}
        return self.server.post(path, meter, content=text, **options)["tokens"]

    def _score(self, prompt: str, answer: str, meter: Meter) -> Logprobs:
        if not self._frame:
            turn = [{"role": "user", "content": _SLOT}]
            frame = self.server.post(f"{self.server.root}/apply-template", meter, messages=turn)["prompt"]
            self._filler, self._frame = self._tokens("a", meter, False)[-1]["id"], frame.split(_SLOT)
        ids = [token["id"] for token in self._tokens(prompt.join(self._frame), meter, True)]
        tokens = self._tokens(answer, meter, False)
        pieces = [t["piece"].encode() if isinstance(t["piece"], str) else bytes(t["piece"]) for t in tokens]
        spans = _spans(pieces, answer)
        values, top = [], []
        for token in tokens:
            value, best = self._next(ids, token["id"], isinstance(token["piece"], str), meter)
            values.append(checked(value))
            top.append(checked(best))
            ids = [*ids, token["id"]]
        return Logprobs(spans, values, top)

    def _next(self, ids: list[int], token: int, whole: bool, meter: Meter) -> tuple[float, float]:
        """Forcing part of a character fails, so for those a harmless token is forced, and ours is looked up."""
        for size in (1,) if whole else _LIST_SIZES:
            bias = {str(token if whole else self._filler): 100}
            reply = self.server.post(
                "/completions", meter, prompt=ids, max_tokens=1, temperature=0, logprobs=size, logit_bias=bias
            )
            step = reply["choices"][0]["logprobs"]["content"][0]
            for entry in (step, *step["top_logprobs"]):
                if entry["id"] == token:
                    return entry["logprob"], step["top_logprobs"][0]["logprob"]
        raise BadReplyError("The server did not return the token that was forced.")


def _spans(pieces: list[bytes], answer: str) -> list[tuple[int, int]]:
    joined, wanted = b"".join(pieces), answer.encode()
    if joined.lstrip(b" ") != wanted:  # SentencePiece puts a space first
        raise BadReplyError("The server's tokens don't rebuild the answer.")
    owner = [0] * (len(joined) - len(wanted)) + [at for at, character in enumerate(answer) for _ in character.encode()]
    ends = accumulate(map(len, pieces))
    return [(owner[end - len(piece)], owner[end - 1] + 1) for piece, end in zip(pieces, ends, strict=True)]
