"""A check that runs in the middle of another, on the same model and sources, changes the scores of neither."""

import itertools
from concurrent.futures import wait
from functools import partial

import accelerate
import pytest

from rag_attrib import ArcJsd, Camab
from rag_attrib.core.request import Request
from rag_attrib.core.sources import Sources
from rag_attrib.runtime import model_thread, sized, spawn
from tests.facts import ALSO_GOOD, BRIDGE, GOOD, MARKET, QUESTION
from tests.tiny import tiny_model


def offloaded_by_layer(model, **options):
    return ArcJsd(accelerate.cpu_offload(model, "cpu", preload_module_classes=["LlamaDecoderLayer"]), **options)


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("llama", partial(ArcJsd, window=48)),
        ("llama", partial(ArcJsd, exact=True)),
        ("llama", offloaded_by_layer),
        ("bloom", ArcJsd),
        ("llama", partial(Camab, budget=3)),
    ],
    ids=["windows", "exact", "offloaded", "no shared cache", "camab"],
)
def test_overtaking_leaves_the_scores_alone(kind, make, tokenizer, monkeypatch):
    scorer, sources = make(tiny_model(kind, tokenizer), tokenizer=tokenizer), Sources([BRIDGE, MARKET])

    def scores(question, answer, given):
        claims = scorer.score(Request.parse(question, answer, given)).claims
        return [value for claim in claims for value in (*claim.scores, *(token.logprob for token in claim.tokens))]

    long, short = partial(scores, QUESTION, f"{GOOD} {ALSO_GOOD}"), partial(scores, "When?", "In 1932.")
    alone = long(list(sources)), short(list(sources))
    give_way, chances, between = model_thread.give_way, itertools.count(), []

    def overtaken():
        """At every third chance that the long check gives, it lets a whole short one through."""
        if all(future.done() for future in between) and next(chances) % 3 == 0 and len(between) < 8:
            with sized(0):
                between.append(future := spawn(partial(short, sources)))
            while not future.done():
                if not give_way():
                    wait([future], 0.001)
        return False

    monkeypatch.setattr(model_thread, "give_way", overtaken)
    with sized(10**6):
        assert long(sources) == pytest.approx(alone[0], abs=1e-3)
    assert len(between) > 1 and all(future.result() == pytest.approx(alone[1], abs=1e-3) for future in between)
