"""Comparing each query with indexed rows of a table, without gathering a copy of those rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgelib.kernels import simd
from kgelib.kernels.bounds import check_ids
from kgelib.kernels.differentiable import Operation, count_vectors
from kgelib.kernels.scalars import F32, inline
from kgelib.kernels.simd import Array, add_to, kernel, load, sqrt, sum_lanes, zero_like

#: The dot product, or minus a distance. `MODULI` sums the moduli of complex numbers, stored as two halves.
DOT, L1, L2, MODULI = range(4)
#: Columns of ids are processed in blocks of this size, whose rows stay in cache for all queries.
BLOCK_SIZE = 128
#: Keeps the gradient of a modulus finite at zero.
EPSILON = 1e-30
#: Smaller gradients, which a softmax produces, are skipped: their products would be slow denormals.
MIN_GRADIENT = F32(1e-20)
_MAX_CHUNK_FLOATS = 2**24


def score_indexed_rows(queries: Tensor, table: Tensor, ids: Tensor, kind: int, compiled: bool) -> Tensor:
    """Return the score of `queries[i]` against `table[ids[i, j]]`, shaped like `ids`. The id -1 scores 0."""
    if not compiled:
        rows = max(_MAX_CHUNK_FLOATS // max(ids.shape[1] * table.shape[1], 1), 1)
        chunks = zip(queries[:, None].split(rows), ids.split(rows), strict=True)
        return torch.cat([score_paired_rows(q, table[i], kind) * (i >= 0) for q, i in chunks])
    check_ids(ids.numpy(), len(table), -1)
    if queries.shape != (len(ids), table.shape[1]):
        raise ValueError(f"queries has shape {tuple(queries.shape)}, not {len(ids), table.shape[1]}.")
    parts = 2 if kind == MODULI else 1
    constants = ids.numpy(), kind, parts * count_vectors(table.shape[1] // parts)
    operation = Operation(_forward, _backward, constants, ids.shape, ids.numel() * table.shape[1])
    return operation(queries.unflatten(1, (parts, -1)), table.unflatten(1, (parts, -1)))


def score_paired_rows(queries: Tensor, candidates: Tensor, kind: int) -> Tensor:
    """Return the score of each of the `queries` (..., dim) against the same row of `candidates`."""
    if kind == DOT:
        return (queries * candidates).sum(-1)
    if kind == MODULI:
        real, imaginary = (queries - candidates).chunk(2, -1)
        return -(real * real + imaginary * imaginary + EPSILON).sqrt().sum(-1)
    return -torch.linalg.vector_norm(queries - candidates, kind, dim=-1)


def multiply_indexed_matrices(vectors: Tensor, matrices: Tensor, ids: Tensor, compiled: bool) -> Tensor:
    """Return `matrices[ids[i]] @ vectors[i]` for each i, with shape (len(ids), matrix rows)."""
    rows = matrices.shape[1]
    row_ids = ids[:, None] * rows + torch.arange(rows, device=ids.device)
    return score_indexed_rows(vectors, matrices.flatten(0, 1), row_ids, DOT, compiled)


@inline
def multiply_by_sign(residual: Any, out_grad: float) -> Any:
    """Return `out_grad * sign(residual)` in each lane, which is zero for a zero residual, as in torch."""
    return simd.where_positive(residual, out_grad) - simd.where_positive(0.0 - residual, out_grad)


@kernel
def _forward(inputs: tuple, constants: tuple, out: Array, start: int, stop: int) -> None:
    """Write the scores to `out`. Each is summed in the same order, so equal rows tie exactly."""
    (queries, table), (ids, kind, width) = inputs, constants
    half = width // 2
    for first in range(0, out.shape[1], BLOCK_SIZE):
        for i in range(start, stop):
            for j in range(first, min(first + BLOCK_SIZE, out.shape[1])):
                q, c, sums = i * width, ids[i, j] * width, zero_like(table)
                if c < 0:
                    continue
                if kind == DOT:
                    for k in range(width):
                        sums += load(queries, q + k) * load(table, c + k)
                    out[i, j] = sum_lanes(sums)
                elif kind == L1:
                    for k in range(width):
                        sums += simd.absolute(load(queries, q + k) - load(table, c + k))
                    out[i, j] = -sum_lanes(sums)
                elif kind == L2:
                    for k in range(width):
                        residual = load(queries, q + k) - load(table, c + k)
                        sums += residual * residual
                    out[i, j] = -np.sqrt(sum_lanes(sums))
                else:
                    for k in range(half):
                        real = load(queries, q + k) - load(table, c + k)
                        imaginary = load(queries, q + half + k) - load(table, c + half + k)
                        sums += sqrt(real * real + imaginary * imaginary)
                    out[i, j] = -sum_lanes(sums)


@kernel
def _backward(
    inputs: tuple, constants: tuple, out: Array, out_grads: Array, grads: tuple, start: int, stop: int
) -> None:
    (queries, table), (ids, kind, width), (query_grads, table_grads) = inputs, constants, grads
    half = width // 2
    for first in range(0, out.shape[1], BLOCK_SIZE):
        for i in range(start, stop):
            for j in range(first, min(first + BLOCK_SIZE, out.shape[1])):
                q, c, out_grad = i * width, ids[i, j] * width, out_grads[i, j]
                if c < 0 or abs(out_grad) < MIN_GRADIENT:
                    continue
                if kind == DOT:
                    for k in range(width):
                        add_to(query_grads, q + k, load(table, c + k) * out_grad)
                        add_to(table_grads, c + k, load(queries, q + k) * out_grad)
                elif kind == L1:
                    for k in range(width):
                        grad = multiply_by_sign(load(queries, q + k) - load(table, c + k), out_grad)
                        add_to(query_grads, q + k, 0.0 - grad)
                        add_to(table_grads, c + k, grad)
                elif kind == L2:
                    out_grad /= F32(EPSILON) - out[i, j]
                    for k in range(width):
                        grad = (load(queries, q + k) - load(table, c + k)) * out_grad
                        add_to(query_grads, q + k, 0.0 - grad)
                        add_to(table_grads, c + k, grad)
                else:
                    for k in range(half):
                        real = load(queries, q + k) - load(table, c + k)
                        imaginary = load(queries, q + half + k) - load(table, c + half + k)
                        scale = simd.rsqrt(real * real + imaginary * imaginary + EPSILON) * out_grad
                        for offset, grad in (k, real * scale), (half + k, imaginary * scale):
                            add_to(query_grads, q + offset, 0.0 - grad)
                            add_to(table_grads, c + offset, grad)
