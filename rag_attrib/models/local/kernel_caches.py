"""Limit oneDNN's caches, on import.

oneDNN, and ideep above it, each keep 1,024 compiled kernels of up to 0.6 MB, one for each shape. They read their limits
once, at their first use, which may be the app's own.
"""

import os
import sys

_KERNELS = "128"  # the shapes of one pass must fit, or each layer would compile them again

SURELY_LIMITED = "torch" not in sys.modules
os.environ.setdefault("LRU_CACHE_CAPACITY", _KERNELS)
if "DNNL_PRIMITIVE_CACHE_CAPACITY" not in os.environ:
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", _KERNELS)
