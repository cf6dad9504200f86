"""Settings of the libraries under torch, made on import unless the user has. Each library reads them only once."""

import os
import sys

# oneDNN, and ideep above it, each keep 1,024 compiled kernels of up to 0.6 MB, one for each shape.
_KERNELS = "128"  # the shapes of one pass must fit, or each layer would compile them again
# Once a second thread has used torch, as for the app's embeddings, GNU OpenMP's workers fall asleep between any two
# operations, and waking them doubles the time of a check. Under "active" they wait ten times as long first. The other
# two are GNU's and LLVM's own defaults for an idle worker, which "active" alone would keep spinning.
_WAITING = {"OMP_WAIT_POLICY": "active", "GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200"}

SURELY_LIMITED = "torch" not in sys.modules
os.environ.setdefault("LRU_CACHE_CAPACITY", _KERNELS)
if "DNNL_PRIMITIVE_CACHE_CAPACITY" not in os.environ:
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", _KERNELS)
if sys.platform == "linux" and _WAITING.keys().isdisjoint(os.environ):
    os.environ.update(_WAITING)
