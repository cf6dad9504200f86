"""What is asked of each server, live or replayed."""

import pytest

from rag_attrib import Camab, Guard
from rag_attrib.models.meter import Meter
from tests.facts import BRIDGE, GOOD, QUESTION
from tests.models.api.replay import client
from tests.models.api.servers import NAME

PROMPT = f"Context:\n{BRIDGE}\n\nQuestion: {QUESTION}"
ANSWERS = [GOOD, "图书馆每周二闭馆。", "🎉 Café opened, in 1932 ✅"]
REQUEST = {"question": QUESTION, "answer": GOOD, "sources": [BRIDGE]}


def camab(url, route=None, **options):
    """Three sentences have eight subsets, so this budget asks for them all, whatever is drawn."""
    return Camab(NAME, client=client(url), route=route, **{"budget": 8, "concurrency": 1, **options})


def matches_transformers(url, route, reference):
    for answer in ANSWERS:
        scored = camab(url, route).route().score(PROMPT, answer, Meter(200))
        assert scored.values == pytest.approx(reference(PROMPT, answer, chat=route != "echo"), abs=0.02)
        assert (scored.spans[0][0], scored.spans[-1][1]) == (0, len(answer))


def gates_and_cites(url, route, path):
    guard = Guard(camab(url, route))
    good, bad = guard.check(**REQUEST), guard.check(**{**REQUEST, "answer": GOOD.replace("1932", "1957")})
    assert (good.status, bad.status) == ("grounded", "ungrounded"), good.reason
    assert "1932" in good.claims[0].citations[0].quote
    attribution = good.attribution
    assert (attribution.path, attribution.exact) == (path, path not in ("prefill", "chat"))
    assert attribution.queries <= 8 <= attribution.calls < attribution.tokens_spent


def never_scores_a_cut_prompt(url, route):
    """The servers' window is 512 tokens."""
    filler = [
        f"Stall {n} of the market sells {n + 3} kinds of smoked fish on each Saturday morning." for n in range(24)
    ]
    verdict = Guard(camab(url, route, budget=3)).check(**{**REQUEST, "sources": [BRIDGE, *filler]})
    assert verdict.status == "grounded" and verdict.attribution.windows == 2, verdict.reason
    verdict = Guard(camab(url, route)).check(**{**REQUEST, "question": QUESTION * 100})
    assert verdict.status == "error"


def vllm(url, reference):
    gates_and_cites(url, None, "prompt_logprobs")
    gates_and_cites(url, "echo", "echo")
    for route in ("prompt_logprobs", "echo"):
        matches_transformers(url, route, reference)
        never_scores_a_cut_prompt(url, route)


def ollama(url, reference):
    gates_and_cites(url, None, "prefill")
    never_scores_a_cut_prompt(url, "prefill")
    assert sum(camab(url).route().score(PROMPT, GOOD, Meter(200)).values) == pytest.approx(
        sum(reference(PROMPT, GOOD)), abs=1
    )
