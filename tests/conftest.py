import os
from typing import get_args

import pytest
from hypothesis import HealthCheck, settings

from rag_attrib import ArcJsd, Guard
from rag_attrib.guard.policy import Policy
from rag_attrib.models.local.handle import DEFAULT_MODEL, ModelHandle
from rag_attrib.models.verifier.reader import Reader
from rag_attrib.scorers.base import Scorer
from tests.scripted import OverlapGuard

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0", LANGSMITH_TRACING="false")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

MODEL_FIXTURES = {"scorer", "tokenizer", "llama_url"}


def pytest_collection_modifyitems(items):
    for item in items:
        if MODEL_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.model)


@pytest.fixture(autouse=True)
def no_model_unless_marked(request, monkeypatch):
    """Keeps `make test-fast` fast."""
    if not request.node.get_closest_marker("model"):
        for owner, name in ((ModelHandle, "_load"), (Reader, "_read")):
            monkeypatch.setattr(owner, name, lambda *_: pytest.fail("This test runs a model. Mark it `model`."))


@pytest.fixture(scope="session", autouse=True)
def each_statement_is_read_once():
    """The real verifier's answers, remembered across tests: most of them check the same few sentences."""
    read, known = Reader._read, {}

    def remembering(verifier, statement):
        key = verifier, statement
        return known.get(key) or known.setdefault(key, read(verifier, statement))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Reader, "_read", remembering)
        yield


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
    return {policy: Guard(shared, on_ungrounded=policy, trim_notice=None) for policy in get_args(Policy)}


@pytest.fixture
def make_guard(request):
    """`make_guard(policy, **options)`: where the adapters' tests get a guard that needs no model.

    With RAG_ATTRIB_TEST_SERVER set, it is a `Guard(server=...)`, and that guard is behind a real server.
    """
    if not os.environ.get("RAG_ATTRIB_TEST_SERVER"):
        return OverlapGuard
    url = request.getfixturevalue("guard_server")
    return lambda on_ungrounded="refuse", **options: Guard(server=url, on_ungrounded=on_ungrounded, **options)


@pytest.fixture(scope="session")
def guard_server():
    from tests.serve.servers import in_thread

    with in_thread(OverlapGuard()) as url:
        yield url


@pytest.fixture
def guards(make_guard):
    """A guard for each policy, new for each test."""
    return {policy: make_guard(policy) for policy in get_args(Policy)}
