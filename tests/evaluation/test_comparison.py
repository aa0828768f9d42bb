"""The statistics and tables of a comparison, against SciPy and simulation."""

import numpy as np
import pytest
from scipy import stats

from kgelib.evaluation.comparison import Comparison
from kgelib.evaluation.metrics import METRICS, compute_pair_metrics
from kgelib.evaluation.statistics import adjust_p_values, compute_bounded_interval, estimate_mean_over_seeds


@pytest.mark.parametrize("hit_count", [0, 3, 12])
def test_the_bounded_interval_of_hits_is_clopper_pearson(hit_count):
    values = (np.arange(12) < hit_count)[None].astype(float)
    interval = compute_bounded_interval(values, np.arange(12))
    assert interval[0] == pytest.approx(stats.binomtest(hit_count, 12).proportion_ci(), abs=0.025)
    # Repeating an observation adds no information.
    assert compute_bounded_interval(np.tile(values, 2), np.tile(np.arange(12), 2)) == pytest.approx(interval)


@pytest.mark.parametrize("shape", [(6, 1), (1, 6)], ids=["seeds vary", "triples vary"])
def test_one_source_of_variation_gives_the_t_test(shape):
    values = np.random.default_rng(0).normal(1, size=6)
    expected = stats.ttest_1samp(values, 0)
    estimate = estimate_mean_over_seeds(np.broadcast_to(values.reshape(shape), (6, 6)), np.arange(6))
    assert estimate == pytest.approx((values.mean(), *expected.confidence_interval(), expected.pvalue))


def test_equal_models_are_told_apart_at_the_stated_rate():
    rng = np.random.default_rng(0)
    samples = (
        rng.normal(size=(5, 1)) * 0.2 + rng.normal(size=100) + rng.normal(size=(5, 100)) for _ in range(2000)
    )
    assert 0.025 < np.mean([estimate_mean_over_seeds(x, np.arange(100)).p < 0.05 for x in samples]) < 0.065


def test_holm_adjustment():
    assert adjust_p_values(np.array([0.04, 0.01, 0.03, 0.9])) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_tied_pairs_have_the_metrics_of_chance():
    terms = compute_pair_metrics(np.zeros(2), np.zeros(8))
    assert (terms["auroc"].mean(), terms["average_precision"].mean()) == (0.5, 0.2)


def test_tables_mark_the_best_and_keep_labels_as_text():
    ranks = np.random.default_rng(0).integers(1, 5, (3, 200, 2)).astype(float)
    labels = "worse", "[a_b] & <i>50%", "\\input{x}"
    result = Comparison(
        dict(zip(labels, (ranks + 1, ranks, ranks[:, ::-1] + 1e-3), strict=True)), {}, METRICS, np.arange(200)
    )
    worse, best, close = result.to_latex(["mrr", "mr"]).splitlines()[5:8]
    assert best.startswith(
        rf"{{[}}a\_b] \& \textless{{}}i\textgreater{{}}50\% & $\mathbf{{{np.mean(1 / ranks):.3f}}}"
    )
    assert close.startswith(r"\textbackslash{}input\{x\} & ")
    assert [(row.count("mathbf"), row.count("dagger")) for row in (worse, best, close)] == [
        (0, 2),
        (2, 0),
        (0, 0),
    ]
    tests = result.run_paired_tests("mr")
    assert tests.loc[0, ["first", "second", "difference"]].tolist() == ["worse", labels[1], 1]
    assert "<i>" not in result._repr_html_() and labels[1] in repr(result)
