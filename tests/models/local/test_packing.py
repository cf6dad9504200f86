import pytest
import torch

from rag_attrib.models._private import one_dnn
from rag_attrib.models.local import packing
from tests.tiny import tiny_model


def test_where_the_limit_came_late_any_length_is_one_of_a_few_shapes(monkeypatch):
    monkeypatch.setattr(packing, "SURELY_LIMITED", False)
    shapes = set()

    def double(rows):
        shapes.add(rows.shape)
        return 2 * rows

    for count in range(1100):
        rows = torch.arange(2.0 * count).view(1, count, 2)
        assert torch.equal(packing.in_few_shapes(double, rows), 2 * rows)
    assert len(shapes) < 40


@pytest.mark.skipif(not one_dnn() or not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("limited", [True, False])
@torch.inference_mode()
def test_a_packed_model_gives_the_plain_ones_logits(limited, monkeypatch):
    monkeypatch.setattr(packing, "SURELY_LIMITED", limited)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    model, ids = tiny_model("qwen2", range(64)), torch.arange(301)[None] % 64
    expected = model(ids).logits
    packing.pack(model)
    assert isinstance(model.lm_head, packing.PackedLinear)
    torch.testing.assert_close(model(ids).logits, expected, atol=1e-3, rtol=1e-3)
