import pytest


@pytest.fixture
def refusing(remembering):
    return remembering["refuse"]
