import numpy as np
import pytest
from scipy import stats

from kgelib import KgelibError
from kgelib.evaluation.statistics import (
    compute_bootstrap_intervals,
    compute_paired_interval,
    run_paired_test,
    run_z_test,
)


def sample_ranks(seed, count=2000):
    return np.random.default_rng(seed).geometric(0.4, (count, 2)).astype(np.float32)


def test_the_interval_agrees_with_scipy():
    values = (1 / sample_ranks(0).astype(float)).mean(1)
    expected = stats.bootstrap((values,), np.mean, method="percentile", n_resamples=3000, rng=1)
    assert compute_bootstrap_intervals(sample_ranks(0))["mrr"] == pytest.approx(
        tuple(expected.confidence_interval), abs=0.001
    )


def test_a_triples_two_ranks_are_drawn_together():
    hits = np.repeat([1.0, 5.0], 1000)
    low, high = compute_bootstrap_intervals(np.stack([hits, hits], 1))["hits@1"]
    assert high - low == pytest.approx(2 * 1.96 * 0.5 / 2000**0.5, rel=0.08)


def test_the_paired_test_agrees_with_scipy():
    first, second = ((1 / sample_ranks(seed).astype(float)).mean(1) for seed in (0, 1))
    difference, p = run_paired_test(sample_ranks(0), sample_ranks(1))
    assert difference == pytest.approx(first.mean() - second.mean())
    assert p == pytest.approx(stats.ttest_rel(first, second).pvalue, abs=0.001)
    welch = stats.ttest_ind(first, second[:900], equal_var=False)
    assert run_z_test(first, second[:900]).p == pytest.approx(welch.pvalue, abs=0.001)


def test_the_paired_interval_agrees_with_scipy():
    better = sample_ranks(0)
    better[:200] = 1
    values = [(1 / each.astype(float)).mean(1) for each in (better, sample_ranks(0))]
    options = {"paired": True, "method": "percentile", "n_resamples": 3000, "rng": 1}
    expected = stats.bootstrap(values, lambda a, b, axis: (a - b).mean(axis), **options).confidence_interval
    assert compute_paired_interval(better, sample_ranks(0)) == pytest.approx(tuple(expected), abs=0.001)


def test_pairing_finds_a_gain_that_overlapping_intervals_hide():
    better = sample_ranks(0)
    better[:30] = 1
    assert (
        compute_bootstrap_intervals(better)["mrr"][0] < compute_bootstrap_intervals(sample_ranks(0))["mrr"][1]
    )
    assert run_paired_test(better, sample_ranks(0)).p < 0.001
    assert run_paired_test(better, better) == (0, 1)


def test_ranks_of_different_splits_are_refused():
    with pytest.raises(KgelibError, match="same"):
        run_paired_test(sample_ranks(0), sample_ranks(0, 10))
