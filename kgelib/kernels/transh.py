"""TransH's scores of triples, without a projected copy of their entities."""

import numpy as np
from torch import Tensor

from kgelib.kernels.bounds import check_ids
from kgelib.kernels.differentiable import Operation, count_vectors
from kgelib.kernels.indexed_scores import EPSILON, L1, MIN_GRADIENT, multiply_by_sign
from kgelib.kernels.scalars import F32
from kgelib.kernels.simd import Array, absolute, add_to, kernel, load, sum_lanes, zero_like


def score_on_hyperplanes(table: Tensor, operators: Tensor, heads: Tensor, tails: Tensor, norm: int) -> Tensor:
    """Score the ids `heads[i, j]` and `tails[i, j]` under `operators[i]`: a translation and a unit normal."""
    check_ids(heads.numpy(), len(table))
    check_ids(tails.numpy(), len(table))
    constants = heads.numpy(), tails.numpy(), norm, count_vectors(table.shape[1])
    operation = Operation(_forward, _backward, constants, heads.shape, 4 * heads.numel() * table.shape[1])
    return operation(table, operators.unflatten(1, (2, -1)))


@kernel
def _dot_normal(table: Array, operators: Array, head: int, tail: int, normal: int, width: int) -> float:
    sums = zero_like(table)
    for k in range(width):
        sums += (load(table, head + k) - load(table, tail + k)) * load(operators, normal + k)
    return sum_lanes(sums)


@kernel
def _forward(inputs: tuple, constants: tuple, out: Array, start: int, stop: int) -> None:
    (table, operators), (heads, tails, norm, width) = inputs, constants
    for i in range(start, stop):
        r, n = 2 * i * width, (2 * i + 1) * width
        for j in range(out.shape[1]):
            h, t, sums = heads[i, j] * width, tails[i, j] * width, zero_like(table)
            projection = _dot_normal(table, operators, h, t, n, width)
            for k in range(width):
                difference = load(table, h + k) - load(table, t + k)
                residual = difference - load(operators, n + k) * projection + load(operators, r + k)
                sums += absolute(residual) if norm == L1 else residual * residual
            out[i, j] = -sum_lanes(sums) if norm == L1 else -np.sqrt(sum_lanes(sums))


@kernel
def _backward(
    inputs: tuple, constants: tuple, out: Array, out_grads: Array, grads: tuple, start: int, stop: int
) -> None:
    (table, operators), (heads, tails, norm, width) = inputs, constants
    table_grads, operator_grads = grads
    for i in range(start, stop):
        r, n = 2 * i * width, (2 * i + 1) * width
        for j in range(out.shape[1]):
            h, t, sums = heads[i, j] * width, tails[i, j] * width, zero_like(table)
            if abs(out_grads[i, j]) < MIN_GRADIENT:
                continue
            projection = _dot_normal(table, operators, h, t, n, width)
            scale = -out_grads[i, j] if norm == L1 else out_grads[i, j] / (out[i, j] - F32(EPSILON))
            for k in range(width):
                normal = load(operators, n + k)
                difference = load(table, h + k) - load(table, t + k)
                residual = difference - normal * projection + load(operators, r + k)
                grad = multiply_by_sign(residual, scale) if norm == L1 else residual * scale
                sums += grad * normal
                add_to(operator_grads, r + k, grad)
                add_to(operator_grads, n + k, grad * -projection)
                add_to(table_grads, h + k, grad)
                add_to(table_grads, t + k, 0.0 - grad)
            # The projection removes the gradient's component along the normal.
            normal_grad = sum_lanes(sums)
            for k in range(width):
                add_to(operator_grads, n + k, (load(table, t + k) - load(table, h + k)) * normal_grad)
                add_to(table_grads, h + k, load(operators, n + k) * -normal_grad)
                add_to(table_grads, t + k, load(operators, n + k) * normal_grad)
