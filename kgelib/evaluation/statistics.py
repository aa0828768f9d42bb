"""Confidence intervals and significance tests over the sample of test triples.

Ranks have shape (triple_count, 2). A triple's head and tail ranks are dependent, so a row is one observation.
"""

from functools import lru_cache
from math import sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import stdtr, stdtrit

from kgelib.data.graph import Ids
from kgelib.errors import KgelibError
from kgelib.evaluation.metrics import METRICS, Ranks

CONFIDENCE_LEVEL = 0.95
RESAMPLE_COUNT = 1000


class SignificanceTest(NamedTuple):
    """A difference of means, and its two-sided p-value."""

    difference: float
    p: float


class MeanEstimate(NamedTuple):
    """A mean, its confidence interval, and the two-sided p-value of a mean of zero."""

    mean: float
    low: float
    high: float
    p: float


def compute_triple_metric(ranks: Ranks, metric: str) -> NDArray[np.float64]:
    """Return `metric` for each triple, averaged over its head and tail."""
    return METRICS[metric](ranks.astype(np.float64)).mean(axis=1)


def compute_bootstrap_intervals(ranks: Ranks) -> dict[str, tuple[float, float]]:
    """Return the percentile bootstrap interval of each metric. The resamples are seeded."""
    values = np.stack([compute_triple_metric(ranks, metric) for metric in METRICS])
    return dict(zip(METRICS, _bootstrap_means(values), strict=True))


def compute_paired_interval(first: Ranks, second: Ranks) -> tuple[float, float]:
    """Return the paired bootstrap interval of the MRR of `first` minus that of `second`."""
    return _bootstrap_means(_compute_differences(first, second, "mrr")[None])[0]


@lru_cache(maxsize=2)
def _sample_multiplicities(size: int) -> NDArray[np.uint8]:
    """Return how often each of `size` observations occurs in each resample: shape (RESAMPLE_COUNT, size)."""
    rng = np.random.default_rng(0)
    resamples = (rng.integers(size, size=size) for _ in range(RESAMPLE_COUNT))
    return np.stack([np.bincount(indices, minlength=size).astype(np.uint8) for indices in resamples])


def _bootstrap_means(values: NDArray[np.float64]) -> list[tuple[float, float]]:
    """Return the percentile interval of the mean of each row of `values`."""
    size = values.shape[1]
    chunks = np.array_split(_sample_multiplicities(size), RESAMPLE_COUNT // 20)
    means = np.concatenate([chunk.astype(np.float64) @ values.T / size for chunk in chunks])
    low, high = np.quantile(means, [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2], axis=0).tolist()
    return list(zip(low, high, strict=True))


def compute_bounded_interval(values: NDArray[np.float64], observations: Ids) -> NDArray[np.float64]:
    """Return the interval of the mean of each row of `values`, which lie in [0, 1]: shape (row_count, 2).

    This is a Bayesian bootstrap with one more observation, at 0 for the lower bound and at 1 for the upper.
    Unlike the percentile bootstrap it stays wide on a few equal values, and on binary values it is the
    Clopper-Pearson interval. Columns with the same entry in `observations` are resampled together.
    """
    sizes = np.bincount(observations)
    totals = np.stack([sizes, *(np.bincount(observations, row) for row in values)], 1)
    rng, chunk_size = np.random.default_rng(0), RESAMPLE_COUNT // 20
    sums = np.concatenate([rng.standard_exponential((chunk_size, len(sizes))) @ totals for _ in range(40)])
    extra_weights = rng.standard_exponential((len(sums), 1)) * sizes.mean()
    low = np.quantile(sums[:, 1:] / (sums[:, :1] + extra_weights), (1 - CONFIDENCE_LEVEL) / 2, axis=0)
    high = (sums[:, 1:] + extra_weights) / (sums[:, :1] + extra_weights)
    return np.stack([low, np.quantile(high, (1 + CONFIDENCE_LEVEL) / 2, axis=0)], 1)


def estimate_mean_over_seeds(values: NDArray[np.float64], observations: Ids) -> MeanEstimate:
    """Estimate the mean of `values`, of shape (seed_count, triple_count), over new seeds and new triples.

    The squared standard error adds those of the seeds' means and of the triples' means, which counts their
    interaction twice and so errs on the wide side. The degrees of freedom are Satterthwaite's. Triples with
    the same entry in `observations` count as one. With one seed, only the triples vary.
    """
    mean, seed_count = float(values.mean()), len(values)
    residuals = np.bincount(observations, values.mean(0) - mean) / values.shape[1]
    variances = [float(residuals @ residuals) * len(residuals) / (len(residuals) - 1)]
    variances += [values.mean(1).var(ddof=1) / seed_count] if seed_count > 1 else []
    if not (standard_error := sqrt(sum(variances))):
        return MeanEstimate(mean, mean, mean, float(mean == 0))
    counts = len(residuals), seed_count
    degrees = 1 / sum((v / sum(variances)) ** 2 / (n - 1) for v, n in zip(variances, counts, strict=False))
    margin = float(stdtrit(degrees, (1 + CONFIDENCE_LEVEL) / 2)) * standard_error
    p = float(2 * stdtr(degrees, -abs(mean) / standard_error))
    return MeanEstimate(mean, mean - margin, mean + margin, p)


def adjust_p_values(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `p_values` adjusted by Holm's method, which bounds the chance of any false rejection."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)[np.argsort(order)]


def run_paired_test(first: Ranks, second: Ranks, metric: str = "mrr") -> SignificanceTest:
    """Run a z-test on the per-triple differences in `metric`. It suits a hundred triples or more."""
    return run_z_test(_compute_differences(first, second, metric))


def _compute_differences(first: Ranks, second: Ranks, metric: str) -> NDArray[np.float64]:
    """Return each triple's `metric` in the ranks `first` minus that in `second`."""
    if first.shape != second.shape or len(first) < 2:
        raise KgelibError("A paired test needs both models' ranks of the same two or more triples.")
    return compute_triple_metric(first, metric) - compute_triple_metric(second, metric)


def run_z_test(first: NDArray[np.float64], second: NDArray[np.float64] | None = None) -> SignificanceTest:
    """Test the mean of `first` against zero, or against the mean of the independent sample `second`."""
    samples = [first] if second is None else [first, -second]
    difference = float(sum(sample.mean() for sample in samples))
    standard_error = sqrt(sum(sample.var(ddof=1) / len(sample) for sample in samples))
    p = 2 * NormalDist().cdf(-abs(difference) / standard_error) if standard_error else float(difference == 0)
    return SignificanceTest(difference, p)
