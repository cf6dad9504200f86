"""The base model's frozen products in 8 bits, forwards and backwards. That saves a third of their time or more."""

import torch
from torch import Tensor

from rag_attrib.models._private import Int8Operators
from rag_attrib.models.int8 import Int8Linear


class TrainableInt8:
    def __init__(self, weight: Tensor, bias: Tensor, sample: Tensor, operators: Int8Operators) -> None:
        self.forwards = Int8Linear(weight, bias, sample.detach(), operators)
        if sample.requires_grad:  # gradients have no usual range, so their sample is level
            level = sample.new_tensor([[-1.0], [0.0], [1.0]]).expand(3, len(weight))
            self.backwards = Int8Linear(weight.T.contiguous(), torch.zeros(weight.shape[1]), level, operators)

    def __call__(self, rows: Tensor) -> Tensor:
        return _Product.apply(rows, self)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context, rows: Tensor, layer: TrainableInt8) -> Tensor:
        context.layer = layer
        return layer.forwards(rows).clone()

    @staticmethod
    def backward(context, gradient: Tensor) -> tuple[Tensor, None]:
        return context.layer.backwards(gradient), None
