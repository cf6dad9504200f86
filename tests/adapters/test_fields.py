from collections import defaultdict, namedtuple
from dataclasses import make_dataclass

import pytest
from pydantic import create_model

from rag_attrib.adapters.fields import map_parts

CONTAINERS = [
    lambda text: [1, text],
    lambda text: (1, text),
    lambda text: defaultdict(list, text=text),
    namedtuple("Named", "text"),
    make_dataclass("Frozen", ["text"], frozen=True),
    lambda text, kind=create_model("Model", text=(str, ...)): kind(text=text),  # noqa: B008
]


@pytest.mark.parametrize("make", CONTAINERS)
def test_a_changed_value_is_a_copy_of_its_type_and_an_unchanged_one_is_itself(make):
    value = make("draft")
    new = map_parts(value, lambda part: "checked" if part == "draft" else part)
    assert (new, type(new), value) == (make("checked"), type(value), make("draft"))
    assert map_parts(value, lambda part: part) is value
