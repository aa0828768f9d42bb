"""Counting the candidates that score higher than a target, or tie with it."""

import numpy as np
import torch
from torch import Tensor

from kgelib.kernels.bounds import check_ids
from kgelib.kernels.simd import Array, kernel


@kernel
def count_higher_scores(
    scores: Array, rows: Array, targets: Array, first: Array, last: Array, known: Array, counts: Array
) -> bool:
    """Rank each `scores[rows[i], targets[i]]` in its row, with and without `known[first[i]:last[i]]`.

    Sets `counts` (targets, 2, 2) to (raw, filtered) x (higher, tied). Returns whether all scores are finite.
    """
    check_ids(rows, len(scores))
    check_ids(targets, scores.shape[1])
    for i, target in enumerate(targets):
        row, answers = scores[rows[i]], known[first[i] : last[i]]
        check_ids(answers, len(row))
        target_score, higher, tied, finite = row[target], np.int32(0), np.int32(-1), np.int32(0)
        for j in range(len(row)):
            # The casts keep the vectorized sums in 32-bit lanes.
            higher = np.int32(higher + (row[j] > target_score))
            tied = np.int32(tied + (row[j] == target_score))
            finite = np.int32(finite + (abs(row[j]) < np.float32(np.inf)))
        if finite != len(row):
            return False
        counts[i, 0, 0], counts[i, 0, 1] = higher, tied
        for answer in answers:
            higher -= row[answer] > target_score
            tied -= (row[answer] == target_score) & (answer != target)
        counts[i, 1, 0], counts[i, 1, 1] = higher, tied
    return True


def count_higher_scores_in_torch(scores: Tensor, rows: Array, targets: Array, known: tuple) -> Array:
    """Return the counts of `count_higher_scores` on any device. It overwrites `scores[known]`."""
    check_ids(np.concatenate([targets, known[1]]), scores.shape[1])
    row, target, *filtered = (torch.as_tensor(ids, device=scores.device) for ids in (rows, targets, *known))
    # A query can have any number of targets, and each takes a copy of its row.
    chunks = [x.split(len(scores)) for x in (row, target[:, None], scores[row, target][:, None])]

    def count_chunk(row: Tensor, target: Tensor, target_score: Tensor) -> Tensor:
        others = scores[row].scatter_(1, target, -torch.inf)
        return torch.stack([(others > target_score).sum(1), (others == target_score).sum(1)], 1)

    raw_counts = torch.cat(list(map(count_chunk, *chunks, strict=True)))
    scores[tuple(filtered)] = -torch.inf
    return torch.stack([raw_counts, torch.cat(list(map(count_chunk, *chunks, strict=True)))], 1).cpu().numpy()
