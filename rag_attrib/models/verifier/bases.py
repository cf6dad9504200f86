"""The public models that the verifier is built on, and where our own weights for them are."""

from pathlib import Path
from typing import NamedTuple


class Base(NamedTuple):
    """`digest` is that of its classifier. Our adapter leaves the lowest `frozen` layers as they are."""

    name: str
    digest: str
    frozen: int
    adapter: Path


_HERE = Path(__file__).parent
SMALL = Base(
    "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7", "55720c4f8584f156", 4, _HERE / "small.safetensors"
)
LARGE = Base(
    "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli", "3bb5c9a02a6170eb", 12, _HERE / "large.safetensors"
)
