import pytest


@pytest.fixture
def refusing(guards):
    return guards["refuse"]


@pytest.fixture
def seeing(make_guard):
    """`make_guard`, for a guard that keeps its verdicts in `seen`."""

    def make(policy="refuse", **options):
        seen = []
        guard = make_guard(policy, **{"on_verdict": seen.append, **options})
        guard.seen = seen
        return guard

    return make


@pytest.fixture
def guard(seeing):
    return seeing()
