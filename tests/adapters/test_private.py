import ast
from pathlib import Path

import pytest

import rag_attrib
from rag_attrib import SetupError
from rag_attrib.adapters.private import Framework

ROOT = Path(rag_attrib.__file__).parent
FILES = sorted(p for name in ("adapters", "langchain", "llamaindex") for p in (ROOT / name).glob("[!_]*.py"))


def private(name):
    return name.startswith("_") and not name.startswith("__")


def foreign_names(source):
    """Private names that a module imports from another library, or uses without defining them."""
    nodes = list(ast.walk(ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and private(node.attr)]
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    found = [node.attr for node in attributes if ast.unparse(node.value) != "self" or node.attr not in own]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and not node.level:
            found += filter(private, [*node.module.split("."), *(alias.name for alias in node.names)])
    return found


def test_private_names_stand_in_the_private_modules_alone():
    assert foreign_names("from a._b import _c\nself._d(e._f)") == ["_d", "_f", "_b", "_c"]
    assert FILES and {str(path): names for path in FILES if (names := foreign_names(path.read_text()))} == {}


@pytest.mark.parametrize("path", ["json._gone:loads", "json:_gone", "json:Gone.decode", "pathlib:Path.joinpath"])
def test_a_missing_or_merely_inherited_name_is_an_error_that_names_the_versions(path):
    with pytest.raises(SetupError, match="some-framework 3"):
        Framework("some-framework 3").find(path)
