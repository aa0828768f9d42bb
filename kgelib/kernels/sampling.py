"""Sampling without replacement, in time proportional to the sample size."""

import numpy as np

from kgelib.kernels.simd import Array, kernel


@kernel
def sample_negatives(
    known: Array, first: Array, last: Array, counts: Array, entity_count: int, uniform: Array
) -> Array:
    """For each row, sample `counts[row]` distinct entities outside the sorted `known[first[row]:last[row]]`.

    Returns `entity * row_count + row` for each sample, which consumes one of the `uniform` random numbers.
    This is Floyd's algorithm, on the ranks of the allowed entities.
    """
    samples, sampled_by, index = np.empty(len(uniform), np.int64), np.zeros(entity_count, np.int32), 0
    for row in range(len(counts)):
        excluded = known[first[row] : last[row]]
        allowed_count, allowed_before = entity_count - len(excluded), excluded - np.arange(len(excluded))
        for max_rank in range(allowed_count - counts[row], allowed_count):
            rank = int(uniform[index] * (max_rank + 1))
            if sampled_by[rank] == row + 1:
                rank = max_rank
            sampled_by[rank] = row + 1
            samples[index] = (rank + np.searchsorted(allowed_before, rank, side="right")) * len(counts) + row
            index += 1
    return samples
