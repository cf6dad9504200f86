"""Find a route that works on this server, with a text whose log-probs any model agrees on."""

from __future__ import annotations

from statistics import median

from ...errors import SetupError
from ..logprobs import BadReplyError, Logprobs, PromptTooLongError
from ..meter import Meter
from ..prompt import OPENING, SOURCE_END, closing
from .chat import Chat
from .echo import Echo
from .forced import Forced
from .prefill import Prefill
from .prompt_logprobs import PromptLogprobs
from .route import Route, reading_replies
from .server import KeyRefusedError, Server, ServerFaultError

ROUTES: dict[str, type[Route]] = {route.name: route for route in (PromptLogprobs, Echo, Forced, Prefill, Chat)}

_KNOWN = "The quick brown fox jumps over the lazy dog"
_PROMPT = f"{OPENING}{_KNOWN}.{SOURCE_END}{closing('What does the context say?')}"
_SURPRISE = " invoice"
_MAX_CALLS = 100
_CHAT_TOKENS = 32


def choose_route(server: Server, name: str | None) -> Route:
    """The best route that passes, or the named one if it does."""
    failures: dict[str, Exception] = {}
    for kind in [ROUTES[name]] if name else ROUTES.values():
        for route in kind.variants(server):
            try:
                _try(route, Meter(_MAX_CALLS))
            # A gateway may answer 403 for a path that it doesn't have, so that rules out one route alone.
            except (BadReplyError, PromptTooLongError, ServerFaultError, KeyRefusedError) as error:
                failures[route.name] = error
            else:
                return route
    for failure in failures.values():
        if isinstance(failure, ServerFaultError):  # the server may be well again by the next check
            raise failure
    if isinstance(failures[route.name], KeyRefusedError):
        raise failures[route.name]
    raise SetupError(
        f"The server gives no usable log-probs for the model {server.model!r}.\n  "
        + "\n  ".join(f"{tried}: {failure}" for tried, failure in failures.items())
        + "\nCheck the model's name, or score on a local model, which works whatever wrote the answer: Guard(), "
        "or Guard(ArcJsd(name))."
    )


@reading_replies()
def _try(route: Route, meter: Meter) -> None:
    if isinstance(route, Chat):
        if all(len(listed) < 2 for _, listed in route.generate(_PROMPT, "", _CHAT_TOKENS, meter)):
            raise BadReplyError("The server lists no alternatives to its tokens, or only placeholders.")
        return
    if isinstance(route, Prefill):
        steps = route.generate(_PROMPT, _KNOWN.removesuffix(" lazy dog"), 1, meter)
        if not steps or not (steps[0][0].startswith(" ") and " lazy".startswith(steps[0][0])):
            raise BadReplyError("The server doesn't continue an assistant message.")
    _check_values(route.score(_PROMPT, _KNOWN + _SURPRISE, meter))


def _check_values(scored: Logprobs) -> None:
    """Shifted by a position, the known words look unlikely, or the surprise lands on a neighbour."""
    pairs = list(zip(scored.spans, scored.values, strict=True))
    known = [value for (start, end), value in pairs if start >= len("The quick") and end <= len(_KNOWN)]
    surprise = [value for (_, end), value in pairs if end > len(_KNOWN)]
    if median(known) < -3 or surprise[0] > -1 or known[-1] < min(surprise[0], -3):
        raise BadReplyError("The log-probs of a known text are wrong: they look shifted by a position, or made up.")
