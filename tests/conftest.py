import os

import pytest
from hypothesis import HealthCheck, settings

from rag_attrib import ArcJsd, Guard
from rag_attrib.models.local.handle import DEFAULT_MODEL
from rag_attrib.scorers.base import Scorer

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0", LANGSMITH_TRACING="false")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scorer():
    return ArcJsd()


@pytest.fixture(scope="session")
def guard(scorer):
    return Guard(scorer)


@pytest.fixture(scope="session")
def trimming(scorer):
    return Guard(scorer, on_ungrounded="trim")


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(DEFAULT_MODEL)


@pytest.fixture(scope="session")
def tiny_scorer(tokenizer):
    from tests.tiny import tiny_model

    return ArcJsd(tiny_model("llama", tokenizer), tokenizer=tokenizer)


@pytest.fixture(scope="session")
def tiny_folder(tokenizer, tmp_path_factory):
    from tests.tiny import tiny_model

    folder = tmp_path_factory.mktemp("tiny-llama")
    tiny_model("llama", tokenizer).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


class Remembering(Scorer):
    """The real scorer, asked only once about each request. The tables of shapes repeat a few requests many times."""

    incremental = True

    def __init__(self, scorer):
        self.method, self.model_name, self._scorer, self._known = scorer.method, scorer.model_name, scorer, {}

    def score(self, request):
        key = request.question, request.draft, tuple((source.heading, source.text) for source in request.sources)
        if key not in self._known:
            self._known[key] = self._scorer.score(request)
        return self._known[key]


@pytest.fixture(scope="session")
def remembering(scorer):
    shared = Remembering(scorer)
    return {policy: Guard(shared, on_ungrounded=policy) for policy in ("refuse", "trim", "raise")}
