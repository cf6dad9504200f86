import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("extra", "own", "other"),
    [("langchain", "langchain", "llama_index"), ("llamaindex", "llama_index", "langchain_core")],
)
def test_each_framework_works_without_the_other_and_a_missing_one_names_its_extra(extra, own, other):
    def importing_without(package):
        program = f"import sys; sys.modules[{package!r}] = None; import rag_attrib.{extra}"
        return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert importing_without(other).returncode == 0
    assert f"rag-attrib[{extra}]" in importing_without(own).stderr
