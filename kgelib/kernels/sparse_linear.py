"""ReLU, channel dropout and a linear map in float32, skipping the features that the first two leave at zero.

Most are, so this beats a dense matmul unless that is in bfloat16. The loops are unrolled by four.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgelib.kernels.matmul import as_array
from kgelib.kernels.scalars import F32, inline
from kgelib.kernels.simd import Array, add_to, as_vectors, kernel, load, store, sum_lanes, zero_like

#: This many rows of the linear map stay in the L1 cache while every query reads them.
ROWS_PER_CHUNK = 40
#: The linear map's width must be a multiple of this.
LANES = 8
U32 = np.uint32


def supports_weights(linear: Tensor) -> bool:
    return linear.dtype == torch.float32 and linear.shape[1] % LANES == 0


def apply_relu_dropout_linear(features: Tensor, factors: Tensor, linear: Tensor) -> Tensor:
    """`(relu(features) * factors).flatten(0, 1).T @ linear`. `features`: (pixels, filters, queries)."""
    return _SparseLinear.apply(features, factors, linear.contiguous())


class _SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, factors: Tensor, linear: Tensor) -> Tensor:
        inputs = features.flatten(0, 1), factors, linear
        context.save_for_backward(*inputs)
        out = linear.new_zeros(features.shape[2], linear.shape[1])
        _forward(*map(as_array, inputs[:2]), *map(_to_vectors, (linear, out)))
        return out

    @staticmethod
    def backward(context: Any, *out_grads: Tensor) -> tuple[Tensor, None, Tensor]:
        features, factors, linear = context.saved_tensors
        feature_grads, linear_grads = torch.empty_like(features), torch.empty_like(linear)
        arrays = *map(as_array, (features, factors)), *map(_to_vectors, (linear, out_grads[0].contiguous()))
        _backward(*arrays, (as_array(feature_grads), _to_vectors(linear_grads)))
        return feature_grads.view(-1, *factors.shape), None, linear_grads


def _to_vectors(table: Tensor) -> Array:
    return as_vectors(as_array(table).reshape(len(table), -1, LANES))


@inline
def _find_nonzero(features: Array, factors: Array, row: int, values: Array, nonzero: Array) -> int:
    """Write the activations of `row` to `values`, list their nonzero (or NaN) queries, and count them."""
    filter_index, count = U32(row % len(factors)), np.uint64(0)
    for q in range(features.shape[1]):
        value = features[U32(row), q] * factors[filter_index, q]
        values[q] = F32(0) if value <= 0 else value
    bits = values.view(U32)
    for q in range(features.shape[1]):
        nonzero[count] = q
        count += np.uint64(bits[q] != 0)
    return int(np.int64(count))


@kernel
def _forward(features: Array, factors: Array, linear: Array, out: Array) -> None:
    query_count, width = out.shape
    values, nonzero = np.empty(query_count, F32), np.empty(query_count + 1, U32)
    counts, starts = np.empty(query_count, U32), np.zeros((query_count, ROWS_PER_CHUNK + 4), U32)
    scales = np.empty(starts.shape, F32)
    for first in range(0, len(features), ROWS_PER_CHUNK):
        counts[:] = 0
        for row in range(first, min(first + ROWS_PER_CHUNK, len(features))):
            for k in range(_find_nonzero(features, factors, row, values, nonzero)):
                q = nonzero[k]
                starts[q, counts[q]], scales[q, counts[q]] = row * width, values[q]
                counts[q] += 1
        for q in range(query_count):
            for k in range(4):
                scales[q, counts[q] + k] = 0
            for k in range(0, counts[q], 4):
                a, b, c, d = starts[q, k], starts[q, k + 1], starts[q, k + 2], starts[q, k + 3]
                w, x, y, z = scales[q, k], scales[q, k + 1], scales[q, k + 2], scales[q, k + 3]
                for j in range(width):
                    pair = load(linear, a + j) * w + load(linear, b + j) * x
                    add_to(out, q * width + j, pair + load(linear, c + j) * y + load(linear, d + j) * z)


@kernel
def _backward(
    features: Array, factors: Array, linear: Array, out_grads: Array, grads: tuple[Array, Array]
) -> None:
    (feature_grads, linear_grads), (query_count, width) = grads, out_grads.shape
    values, nonzero = np.empty(query_count, F32), np.zeros(query_count + 4, U32)
    dots, scales = np.empty(query_count + 4, F32), np.empty(query_count + 4, F32)
    for row in range(len(features)):
        count = _find_nonzero(features, factors, row, values, nonzero)
        for k in range(count):
            scales[k] = values[nonzero[k]]
        for k in range(4):
            scales[count + k] = 0
        for j in range(width):
            store(linear_grads, row * width + j, zero_like(linear))
        for k in range(0, count, 4):
            a, b = nonzero[k] * width, nonzero[k + 1] * width
            c, d = nonzero[k + 2] * width, nonzero[k + 3] * width
            w, x, y, z = scales[k], scales[k + 1], scales[k + 2], scales[k + 3]
            first = second = third = fourth = zero_like(linear)
            for j in range(width):
                p, r = load(out_grads, a + j), load(out_grads, b + j)
                s, t = load(out_grads, c + j), load(out_grads, d + j)
                weight = load(linear, row * width + j)
                add_to(linear_grads, row * width + j, p * w + r * x + s * y + t * z)
                first, second = first + weight * p, second + weight * r
                third, fourth = third + weight * s, fourth + weight * t
            dots[k], dots[k + 1] = sum_lanes(first), sum_lanes(second)
            dots[k + 2], dots[k + 3] = sum_lanes(third), sum_lanes(fourth)
        for q in range(query_count):
            feature_grads[row, q] = 0
        filter_index = U32(row % len(factors))
        for k in range(count):
            feature_grads[row, nonzero[k]] = dots[k] * factors[filter_index, nonzero[k]]
