import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """These tests make much garbage, and each full collection would go over all the imported libraries again."""
    gc.freeze()
    yield
    gc.unfreeze()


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
