"""The metrics of ranks (MRR, mean rank and Hits@k) and of scored pairs (AUROC and average precision)."""

from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgelib.errors import KgelibError

Ranks = NDArray[np.floating[Any]]
#: Functions by name. A metric is the mean of its function's value for each rank.
Metrics = dict[str, Callable[[Ranks], NDArray[Any]]]
DEFAULT_HITS = (1, 3, 10)


def create_metrics(hits: int | Iterable[int] = DEFAULT_HITS) -> Metrics:
    """Return MRR, mean rank, and Hits@k for each k in `hits`."""
    cutoffs = list(hits) if isinstance(hits, Iterable) else [hits]
    if not all(isinstance(k, Integral) and k >= 1 for k in cutoffs):
        raise KgelibError(f"hits must be positive integers, such as (1, 10, 100), not {hits!r}.")
    metrics: Metrics = {"mrr": lambda ranks: 1 / ranks, "mr": lambda ranks: ranks}
    return metrics | {f"hits@{k}": partial(np.greater_equal, k) for k in cutoffs}


METRICS = create_metrics()


def compute_metrics(ranks: Ranks, metrics: Metrics = METRICS) -> dict[str, float]:
    """Return the mean of each of `metrics` over those `ranks` that are not NaN."""
    is_missing = np.isnan(ranks)
    ranks = (ranks[~is_missing] if is_missing.any() else ranks).astype(np.float64)
    return {name: float(metric(ranks).mean()) for name, metric in metrics.items()}


def compute_pair_metrics(
    positive_scores: NDArray[np.floating], negative_scores: NDArray[np.floating]
) -> dict[str, NDArray[np.float64]]:
    """Return each positive's term of `auroc` and of `average_precision`, whose means are those metrics.

    They are the fraction of negatives that score lower, a tie counting half, and the precision among all
    pairs that score at least as high. `negative_scores` is sorted in place.
    """
    negative_scores.sort()
    lower_counts = np.searchsorted(negative_scores, positive_scores)
    tie_counts = np.searchsorted(negative_scores, positive_scores, "right") - lower_counts
    true_counts = len(positive_scores) - np.searchsorted(np.sort(positive_scores), positive_scores)
    return {
        "auroc": (lower_counts + tie_counts / 2) / len(negative_scores),
        "average_precision": true_counts / (true_counts + len(negative_scores) - lower_counts),
    }
