"""ReLU and channel dropout as one pass over the feature maps, forward and backward."""

from typing import Any

import torch
from torch import Tensor

from kgelib.kernels.matmul import as_array
from kgelib.kernels.scalars import F32, from_f32, loop_kernel, to_f32
from kgelib.kernels.simd import Array


def apply_relu_dropout(features: Tensor, factors: Tensor) -> Tensor:
    """Return `relu(features) * factors`, computed in place. `factors` has the shape of `features[0]`."""
    return _ReluDropout.apply(features, factors)


class _ReluDropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, factors: Tensor) -> Tensor:
        _forward(as_array(features), as_array(factors))
        context.mark_dirty(features)
        context.save_for_backward(features, factors)
        return features

    @staticmethod
    def backward(context: Any, *out_grads: Tensor) -> tuple[Tensor, None]:
        grads = torch.empty_like(context.saved_tensors[0])
        _backward(*map(as_array, (*context.saved_tensors, out_grads[0].contiguous(), grads)))
        return grads, None


@loop_kernel
def _forward(features: Array, factors: Array) -> None:
    flat_factors = factors.ravel()
    for i in range(len(features)):
        row = features[i].ravel()
        for j in range(len(row)):
            value = to_f32(row[j])
            row[j] = from_f32(F32(0) if value < 0 else value * to_f32(flat_factors[j]), row)


@loop_kernel
def _backward(features: Array, factors: Array, out_grads: Array, grads: Array) -> None:
    flat_factors = factors.ravel()
    for i in range(len(features)):
        row, out_grad, out = features[i].ravel(), out_grads[i].ravel(), grads[i].ravel()
        for j in range(len(row)):
            # A multiplication, because a conditional would compile to a branch without AVX-512.
            out[j] = from_f32(to_f32(out_grad[j]) * to_f32(flat_factors[j]) * F32(row[j] > 0), out)
