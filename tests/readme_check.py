"""For `make test-wheel`: the README's check, on the installed package, prints what its comments say."""

import re
import sys
from pathlib import Path

import llama_index.llms.openai  # noqa: F401
import sentence_transformers  # noqa: F401

import rag_attrib

readme = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
program = next(block for block in re.findall(r"```python\n(.*?)```", readme, re.S) if "guard.check(" in block)
promised, printed = re.findall(r"^print\(.*\)  # (.*)", program, re.M), []
exec(program, {"guard": rag_attrib.Guard(), "print": printed.append})

assert Path(rag_attrib.__file__).is_relative_to(sys.prefix), "This is the source tree's package, not the wheel's."
assert promised and list(map(str, printed)) == promised, printed
print(*printed, sep="\n")
