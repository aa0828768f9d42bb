"""The statistical rules, against SciPy and on synthetic records whose correct verdict is evident."""

import numpy as np
import pytest
from scipy import stats

from kgelib.experiments import catalogue
from kgelib.experiments.hypothesis_tests import (
    FAILS,
    HOLDS,
    NO_EFFECT,
    PARTIAL,
    UNCLEAR,
    ClaimTester,
    Estimate,
    TableRow,
    Verdict,
    classify_difference,
    combine_verdicts,
    create_unclear_verdict,
)
from kgelib.experiments.results import Results
from kgelib.experiments.table_rows import FULL, NO_DROPOUT, NO_STOPPING, list_complex_inverse_rows

SEEDED = catalogue.create_ablation_run()
SHORT = TableRow("short", catalogue.create_ablation_run(dropout=0.1))
RISING = (0.5, 0.6, 0.7, 0.8, 0.805)


@pytest.fixture
def tester(results):
    """A tester whose FB15k seed noise has a standard deviation of 0.001."""
    return ClaimTester(results.add_runs(SEEDED, 0.749, 0.750, 0.751))


def test_seed_noise_alone_gives_the_two_sample_t_interval(results):
    first, second = (0.70, 0.72, 0.71), (0.65, 0.69, 0.66)
    rows = [TableRow("", catalogue.create_codex_ablation_runs(permutations=count)[0]) for count in (1, 2)]
    results.add_runs(rows[0].run, *first).add_runs(rows[1].run, *second)
    difference = np.mean(first) - np.mean(second)
    estimate, note = ClaimTester(results).estimate_difference(rows, lambda r: r.metrics["mrr"], difference)
    assert estimate.compute_interval(0.9) == pytest.approx(
        stats.ttest_ind(first, second).confidence_interval(0.9)
    )
    assert "6 runs of InteractE (recipe best) on CoDEx-S" in note


def test_sampling_error_alone_gives_the_normal_interval():
    assert Estimate(0.1, 0.04, 0, 2).compute_interval(0.95) == pytest.approx(
        stats.norm.interval(0.95, 0.1, 0.2)
    )


@pytest.mark.parametrize(("true_difference", "errors"), [(0, (HOLDS, FAILS)), (0.01, (NO_EFFECT,))])
def test_three_seeds_keep_the_error_rate_at_five_percent(true_difference, errors):
    runs = np.random.default_rng(0).normal(0, 0.002, (4000, 5))
    estimates = (Estimate(true_difference + a - b, 0, 2 * np.var(seeds, ddof=1), 2) for a, b, *seeds in runs)
    assert np.mean([classify_difference(estimate)[0] in errors for estimate in estimates]) < 0.06


@pytest.mark.parametrize(
    ("mrr", "outcome"), [(0.80, HOLDS), (0.70, FAILS), (0.751, NO_EFFECT), (0.75, NO_EFFECT)]
)
def test_a_difference_or_its_absence_decides_a_comparison(tester, mrr, outcome):
    tester.results.add_runs(FULL.run, mrr).add_runs(NO_DROPOUT.run, 0.75)
    assert tester.compare(FULL, NO_DROPOUT).outcome == outcome


def test_the_evidence_names_the_metric_both_sides_the_threshold_and_the_seeds(tester):
    tester.results.add_runs(FULL.run, 0.751).add_runs(NO_DROPOUT.run, 0.75)
    evidence = tester.compare(FULL, NO_DROPOUT).evidence
    for expected in (
        "Test MRR on FB15k",
        f"{FULL.name} at 0.751",
        f"{NO_DROPOUT.name} at 0.750",
        "±0.01",
        "3 runs",
    ):
        assert expected in evidence


def test_large_seed_noise_is_not_an_absence_of_effect(results):
    results.add_runs(SEEDED, 0.74, 0.75, 0.76).add_runs(FULL.run, 0.75).add_runs(NO_DROPOUT.run, 0.75)
    verdict = ClaimTester(results).compare(FULL, NO_DROPOUT)
    assert (verdict.outcome, verdict.next_step) == (UNCLEAR, "train more seeds")


def test_seed_noise_is_not_borrowed_from_another_graph(tester):
    [first] = list_complex_inverse_rows("wn18")
    second = TableRow("DistMult", catalogue.create_baseline_run("distmult", "wn18"))
    tester.results.add_runs(first.run, 0.9).add_runs(second.run, 0.6)
    assert tester.compare(first, second).next_step == "train more seeds on WN18"
    tester.results.add_runs(first.run, 0.9, 0.901, 0.902)
    assert tester.compare(first, second).outcome == HOLDS


def test_a_missing_record_is_named(tester):
    tester.results.add_runs(FULL.run, 0.8)
    verdict = tester.compare(FULL, NO_DROPOUT)
    assert verdict.outcome == UNCLEAR
    assert f"no record of {NO_DROPOUT.name}." in verdict.evidence


@pytest.mark.parametrize(
    ("row", "fields", "outcome"),
    [
        (NO_DROPOUT, {"curve": RISING}, HOLDS),
        (NO_DROPOUT, {"curve": (0.1, 0.2, 0.3, 0.4, 0.5)}, UNCLEAR),
        (NO_DROPOUT, {"curve": (0.1, 0.2, 0.3, 0.4, 0.5), "stopped_by": "patience"}, HOLDS),
        (NO_DROPOUT, {"curve": RISING, "stopped_by": "time", "final_rate": 0}, UNCLEAR),
        (SHORT, {}, HOLDS),
        (SHORT, {"curve": RISING}, UNCLEAR),
        (SHORT, {"curve": RISING, "final_rate": 0}, HOLDS),
    ],
)
def test_a_verdict_must_survive_the_trailing_runs_remaining_gain(tester, row, fields, outcome):
    tester.results.add_runs(FULL.run, 0.8, curve=RISING).add_runs(row.run, 0.75, **fields)
    verdict = tester.compare(FULL, row)
    assert verdict.outcome == outcome
    assert (f"because {row.name} has not converged." in verdict.evidence) == (outcome == UNCLEAR)


def test_an_unconverged_run_shows_no_equivalence(tester):
    tester.results.add_runs(FULL.run, 0.75).add_runs(SHORT.run, 0.75, curve=RISING)
    assert tester.compare(FULL, SHORT).next_step == "train for more epochs"


@pytest.mark.parametrize(("last", "outcome"), [(0.7, HOLDS), (0.75, NO_EFFECT)])
def test_two_checkpoints_of_one_run_share_their_seed(results, last, outcome):
    results.add_runs(SEEDED, 0.6, 0.7, 0.8).add_runs(FULL.run, 0.75, last=last)
    assert ClaimTester(results).compare(FULL, NO_STOPPING).outcome == outcome


def test_a_gain_is_found_on_the_triples_that_have_it(tester):
    tester.results.add_runs(FULL.run, 0.6).add_runs(NO_DROPOUT.run, 0.5)
    mask = np.arange(4000) < 1000
    assert tester.compare(FULL, NO_DROPOUT, mask=mask).outcome == HOLDS
    assert tester.compare(FULL, NO_DROPOUT, mask=~mask).outcome == NO_EFFECT
    assert tester.compare_gains(FULL, NO_DROPOUT, mask).outcome == HOLDS
    assert tester.compare_gains(FULL, NO_DROPOUT, ~mask).outcome == FAILS


@pytest.mark.parametrize(
    ("row", "published", "outcome"),
    [
        (FULL, 0.7, HOLDS),
        (FULL, 0.759, HOLDS),
        (FULL, 0.762, UNCLEAR),
        (FULL, 0.77, FAILS),
        (SHORT, 0.9, UNCLEAR),
    ],
)
def test_only_a_full_runs_shortfall_beyond_seed_noise_refutes_a_published_value(
    tester, row, published, outcome
):
    tester.results.add_runs(row.run, 0.75)
    assert tester.check_reaches(row, published).outcome == outcome


@pytest.mark.parametrize(("published", "outcome"), [(0.7, HOLDS), (0.745, UNCLEAR), (0.8, FAILS)])
def test_beating_a_published_value_allows_for_sampling_error(tester, published, outcome):
    tester.results.add_runs(FULL.run, 0.75)
    assert tester.compare_with_value(FULL, "other", published).outcome == outcome


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ((HOLDS, UNCLEAR, FAILS), FAILS),
        ((HOLDS, NO_EFFECT, UNCLEAR), UNCLEAR),
        ((HOLDS, NO_EFFECT), PARTIAL),
        ((NO_EFFECT, NO_EFFECT), NO_EFFECT),
        ((HOLDS, HOLDS), HOLDS),
    ],
)
def test_combined_outcomes(outcomes, expected):
    assert combine_verdicts(map(Verdict, outcomes)).outcome == expected


def test_combined_doubts_are_listed_once():
    verdict = combine_verdicts(create_unclear_verdict(reason, "retrain") for reason in "aab")
    assert verdict.evidence == "Unclear because a; b. To decide it: retrain."


def test_reranked_runs_do_not_measure_the_seed_noise_of_an_embedding():
    results, run = Results(), catalogue.create_network_run("interacte", "wn18rr")
    assert len(results.list_seed_results(catalogue.create_reranked_run("wn18rr", "best"))) > 1
    noise = ClaimTester(results).estimate_seed_noise([run], lambda result: result.metrics["mrr"])
    assert "ComplEx (recipe best)" not in noise.source
