"""The backward pass of a matmul from a sample of its output's gradients, if those are a softmax's.

Most of a softmax's mass is on a few candidates, so a sample in proportion to it has little variance.
"""

import numpy as np

from kgelib.kernels.scalars import F32, inline, loop_kernel
from kgelib.kernels.simd import Array

#: An entry with at least 1 / `SAMPLE_COUNT` of its row's sum is always sampled, and a smaller one in
#: proportion. A row then has at most this many samples on average.
SAMPLE_COUNT = 16
GOLDEN_RATIO_BITS = np.uint32(0x9E3779B9)


@inline
def _sample_row(row: Array, margins: Array, columns: Array, weights: Array, start: int) -> int:
    """Write a sample of `row`, with weights that have its sum, from `start` on. Return the sample's end."""
    total = F32(0)
    for j in range(len(margins)):
        total += row[j]
    threshold = total / F32(SAMPLE_COUNT)
    # The sum's low bits seed a low-discrepancy sequence, so the sample is a function of the row.
    seed = np.uint32(
        F32(total).view(np.uint32) * np.uint32(0x7FEB352D) + np.uint32(start) * GOLDEN_RATIO_BITS
    )
    for j in range(len(margins)):
        uniform = F32(np.int32(np.uint32(seed + np.uint32(j) * GOLDEN_RATIO_BITS) >> np.uint32(8)))
        margins[j] = row[j] - uniform * (threshold * F32(2**-24))
    stop = np.uint64(start)
    for j in range(len(margins)):
        columns[stop] = j
        stop += np.uint64(margins[j] > 0)
    sampled_total = F32(0)
    for index in range(start, np.int64(stop)):
        weights[index] = max(row[columns[index]], threshold)
        sampled_total += weights[index]
    for index in range(start, np.int64(stop)):
        weights[index] *= total / sampled_total
    return int(np.int64(stop))


@inline
def _multiply_sparse(starts: Array, columns: Array, weights: Array, rows: Array, out: Array) -> None:
    """Set `out` to the product of a matrix in compressed sparse rows with `rows`."""
    for i in range(len(out)):
        out[i].fill(0)
        index, stop = starts[i], starts[i + 1]
        while index + 4 <= stop:
            a, b, c, d = columns[index], columns[index + 1], columns[index + 2], columns[index + 3]
            w, x, y, z = weights[index], weights[index + 1], weights[index + 2], weights[index + 3]
            for k in range(out.shape[1]):
                out[i, k] += w * rows[a, k] + x * rows[b, k] + y * rows[c, k] + z * rows[d, k]
            index += 4
        for remaining in range(index, stop):
            a, w = columns[remaining], weights[remaining]
            for k in range(out.shape[1]):
                out[i, k] += w * rows[a, k]


@loop_kernel
def multiply_sampled_gradients(
    gradients: Array, queries: Array, candidates: Array, query_gradients: Array, candidate_gradients: Array
) -> None:
    """Estimate `gradients @ candidates` and `gradients.T @ queries`, into the last two arguments.

    `gradients` is not negative. Its columns beyond the number of `candidates` are ignored.
    """
    columns, weights = np.empty(gradients.size + 1, np.uint32), np.empty(gradients.size, F32)
    starts, margins = np.zeros(len(queries) + 1, np.int64), np.empty(len(candidates), F32)
    for i in range(len(queries)):
        starts[i + 1] = _sample_row(gradients[i], margins, columns, weights, starts[i])
    _multiply_sparse(starts, columns, weights, candidates, query_gradients)
    # A counting sort transposes the sample. Filling it moves each column's start to its left.
    column_starts = np.zeros(len(candidates) + 2, np.int64)
    for index in range(starts[-1]):
        column_starts[columns[index] + 2] += 1
    for column in range(len(candidates)):
        column_starts[column + 2] += column_starts[column + 1]
    rows, column_weights = np.empty(starts[-1], np.uint32), np.empty(starts[-1], F32)
    for i in range(len(queries)):
        for index in range(starts[i], starts[i + 1]):
            destination = column_starts[columns[index] + 1]
            rows[destination], column_weights[destination] = i, weights[index]
            column_starts[columns[index] + 1] += 1
    _multiply_sparse(column_starts, rows, column_weights, queries, candidate_gradients)
