"""The public models that the verifier is built on, and where our own weights for them are."""

from pathlib import Path
from typing import NamedTuple

from ..pins import LARGE_BASE, SMALL_BASE


class Base(NamedTuple):
    """`name` is where to load it from: the `original` on the hub, or a copy, which is known by its classifier's
    `digest`. Our adapter leaves the lowest `frozen` layers as they are. `repeats_lead` is for the `Encoder`: the small
    model would then pass an item that stands under the wrong lead-in.
    """

    name: str
    original: str
    digest: str
    frozen: int
    adapter: Path
    repeats_lead: bool = False


_HERE = Path(__file__).parent
SMALL = Base(SMALL_BASE, SMALL_BASE, "55720c4f8584f156", 4, _HERE / "small.safetensors")
LARGE = Base(LARGE_BASE, LARGE_BASE, "3bb5c9a02a6170eb", 12, _HERE / "large.safetensors", repeats_lead=True)
