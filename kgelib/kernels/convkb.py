"""ConvKB's scores: a weighted sum of `relu(map + gain * candidate)` over filters and dimensions."""

import numpy as np
from torch import Tensor

from kgelib.kernels.bounds import check_ids
from kgelib.kernels.differentiable import LANES, Operation, count_vectors
from kgelib.kernels.simd import Array, add_to, kernel, load, sum_lanes, where_positive, zero_like

#: Candidates are processed in blocks of this size, which stay in cache for all queries.
BLOCK_SIZE = 32


def compute_convkb_scores(
    maps: Tensor, gains: Tensor, candidates: Tensor, ids: Tensor, weights: Tensor
) -> Tensor:
    """Return the scores of query i against `candidates[ids[i]]`, with the shape of `ids`.

    `maps` has shape (queries, filters, dim), `gains` (queries, filters) and `weights` (filters, dim).
    """
    check_ids(ids.numpy(), len(candidates))
    constants = ids.numpy(), len(weights), count_vectors(weights.shape[1])
    operation = Operation(_forward, _backward, constants, ids.shape, maps.numel() * ids.shape[1])
    return operation(maps, gains[..., None].expand(-1, -1, LANES), candidates, weights)


@kernel
def _forward(inputs: tuple, constants: tuple, out: Array, start: int, stop: int) -> None:
    (maps, gains, candidates, weights), (ids, filter_count, width) = inputs, constants
    last = out.shape[1] - 1
    for first in range(0, last + 1, BLOCK_SIZE):
        for i in range(start, stop):
            # Four candidates share each load of a map and a weight.
            for a in range(first, min(first + BLOCK_SIZE, last + 1), 4):
                b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
                rows = ids[i, a] * width, ids[i, b] * width, ids[i, c] * width, ids[i, d] * width
                s = t = u = v = zero_like(maps)
                for k in range(width):
                    w, x = load(candidates, rows[0] + k), load(candidates, rows[1] + k)
                    y, z = load(candidates, rows[2] + k), load(candidates, rows[3] + k)
                    for f in range(filter_count):
                        row = i * filter_count + f
                        base, gain = load(maps, row * width + k), load(gains, row)
                        weight = load(weights, f * width + k)
                        s += where_positive(base + gain * w, base + gain * w) * weight
                        t += where_positive(base + gain * x, base + gain * x) * weight
                        u += where_positive(base + gain * y, base + gain * y) * weight
                        v += where_positive(base + gain * z, base + gain * z) * weight
                out[i, a], out[i, b] = sum_lanes(s), sum_lanes(t)
                out[i, c], out[i, d] = sum_lanes(u), sum_lanes(v)


@kernel
def _backward(
    inputs: tuple, constants: tuple, out: Array, out_grads: Array, grads: tuple, start: int, stop: int
) -> None:
    (maps, gains, candidates, weights), (ids, filter_count, width) = inputs, constants
    map_grads, gain_grads, candidate_grads, weight_grads = grads
    columns = np.empty(BLOCK_SIZE, np.int64)
    for first in range(0, out.shape[1], BLOCK_SIZE):
        for i in range(start, stop):
            # Skip zero gradients: a negative has one only on the side that it corrupts.
            count = 0
            for j in range(first, min(first + BLOCK_SIZE, out.shape[1])):
                columns[count] = j
                count += out_grads[i, j] != 0
            for f in range(filter_count):
                row = i * filter_count + f
                for k in range(width):
                    base, gain = load(maps, row * width + k), load(gains, row)
                    weight = load(weights, f * width + k)
                    grad_sum = weighted_sum = zero_like(maps)
                    for n in range(count):
                        j = columns[n]
                        index = ids[i, j] * width + k
                        candidate = load(candidates, index)
                        grad = where_positive(base + gain * candidate, out_grads[i, j])
                        grad_sum += grad
                        weighted_sum += grad * candidate
                        add_to(candidate_grads, index, grad * (gain * weight))
                    add_to(map_grads, row * width + k, grad_sum * weight)
                    add_to(gain_grads, row, weighted_sum * weight)
                    add_to(weight_grads, f * width + k, base * grad_sum + gain * weighted_sum)
