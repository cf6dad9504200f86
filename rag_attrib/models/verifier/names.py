"""Which public model the verifier is built on, and where our own weights are."""

from pathlib import Path

BASE_MODEL = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
BASE_DIGEST = "55720c4f8584f156"  # of its classifier
ADAPTER = Path(__file__).parent / "adapter.safetensors"
