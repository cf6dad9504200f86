import os
import subprocess
import sys

import pytest

LIMITS = ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "DNNL_PRIMITIVE_CACHE_CAPACITY")
WAITING = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")


def after_import(names, own):
    rest = {name: value for name, value in os.environ.items() if name not in names}
    program = f"import os, rag_attrib; print(*map(os.getenv, {names}))"
    return subprocess.check_output([sys.executable, "-c", program], env=rest | own, text=True).strip()


@pytest.mark.parametrize(
    ("own", "expected"),
    [({}, "128 128 None"), ({LIMITS[0]: "7", LIMITS[1]: "9"}, "7 9 None"), ({LIMITS[2]: "5"}, "128 None 5")],
)
def test_importing_limits_the_kernel_caches_unless_the_user_has(own, expected):
    assert after_import(LIMITS, own) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only there does torch use GNU OpenMP")
@pytest.mark.parametrize(("own", "expected"), [({}, "active 300000 200"), ({WAITING[1]: "0"}, "None 0 None")])
def test_importing_says_how_workers_wait_unless_the_user_has(own, expected):
    assert after_import(WAITING, own) == expected
