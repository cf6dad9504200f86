import pytest
from llama_index.core import MockEmbedding, Settings
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import MockLLM


@pytest.fixture(autouse=True)
def no_hosted_models():
    Settings.callback_manager = None  # a new manager would take over the handlers of the last
    Settings.callback_manager = CallbackManager([])
    Settings.llm, Settings.embed_model = MockLLM(), MockEmbedding(embed_dim=4)


@pytest.fixture
def refusing(guards):
    return guards["refuse"]
