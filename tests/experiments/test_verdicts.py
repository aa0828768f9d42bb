"""Which records each claim uses, on synthetic records."""

import pytest

from kgelib import KgelibError
from kgelib.experiments import catalogue
from kgelib.experiments.catalogue import create_ablation_run, create_transe_run
from kgelib.experiments.hypothesis_tests import FAILS, HOLDS, UNCLEAR
from kgelib.experiments.results import Results
from kgelib.experiments.verdicts import evaluate_claims


def get_claim(results, chapter, text):
    [claim] = [row for row in evaluate_claims(results, chapter).itertuples() if text in row.claim]
    return claim


def add_sweep(results, setting, mrrs, epochs=500):
    results.add_runs(create_ablation_run(), 0.749, 0.75, 0.751)
    for value, mrr in mrrs.items():
        results.add_runs(create_ablation_run(**{setting: value}, epochs=epochs), mrr)


def test_without_records_no_measured_claim_is_decided(results):
    claims = evaluate_claims(results).query("chapter not in ('interactions', 'scaling')")
    assert set(claims["verdict"]) == {UNCLEAR}
    assert claims["next_step"].str.contains("kgelib reproduce").all()


def test_the_books_questions_are_marked_and_every_unclear_verdict_has_a_next_step():
    claims = evaluate_claims(Results())
    assert claims["claim"].is_unique
    assert claims.loc[claims["claim"].str.contains("tuned|more on|equal"), "own_question"].all()
    assert claims.loc[~claims["own_question"], "source"].str.contains(r"\d").all()
    assert list(claims["next_step"] != "") == list(claims["verdict"] == UNCLEAR)
    evidence = claims.loc[claims["claim"].str.contains("smaller.*FB15k-237"), "evidence"].item()
    assert "Complex-InversE 800, DistMult 200, ComplEx 400, SimplE 400. At equal size" in evidence


def test_an_unknown_chapter_is_an_error(results):
    with pytest.raises(KgelibError, match="ablation"):
        evaluate_claims(results, "ablaton")


def test_a_sweep_uses_the_longest_training_that_both_sides_share(results):
    add_sweep(results, "dropout", {0.1: 0.7, 0.3: 0.7, 0.4: 0.7, 0.5: 0.7})
    assert get_claim(results, "dropout", "0.2").verdict == HOLDS
    add_sweep(results, "dropout", {0.3: 0.9}, epochs=1500)
    assert get_claim(results, "dropout", "0.2").verdict == HOLDS
    add_sweep(results, "dropout", {0.2: 0.8}, epochs=1500)
    assert get_claim(results, "dropout", "0.2").verdict == FAILS


@pytest.mark.parametrize(("twenty", "outcome"), [(0.8, HOLDS), (0.7, FAILS)])
def test_more_negatives_may_plateau_but_not_lower_mrr(results, twenty, outcome):
    add_sweep(results, "negatives", {1: 0.6, 5: 0.7, 15: 0.8, 20: twenty, 25: 0.8})
    assert get_claim(results, "negatives", "raise").verdict == outcome


@pytest.mark.parametrize(("seconds", "outcome"), [(25, HOLDS), (1, UNCLEAR), (0.1, FAILS)])
def test_convergence_time_pairs_the_full_run_of_one_negative_with_table_3(results, seconds, outcome):
    add_sweep(results, "negatives", {1: 0.6}, epochs=1500)
    results.add_runs(catalogue.create_main_run("fb15k"), 0.8)
    rows = [{"model": "complex-inverse", "negatives": n, "seconds": s} for n, s in ((1, 1), (25, seconds))]
    results.timings = {"dataset": "fb15k", "negatives": rows}
    assert get_claim(results, "negatives", "converge").verdict == outcome


def test_networks_are_compared_at_the_longest_training_that_both_share(results):
    for model, short, converged in ("interacte", 0.6, 0.8), ("conve", 0.7, 0.7):
        results.add_runs(catalogue.create_network_run(model, "wn18rr"), short)
        results.add_runs(
            catalogue.create_converged_network_run(model, "wn18rr"), converged, converged + 0.001
        )
    results.add_runs(catalogue.create_authors_network_run("interacte", "wn18rr"), 0.55)
    assert get_claim(results, "interacte", "ConvE on WN18RR").verdict == HOLDS
    assert "authors' recipe at 0.550" in get_claim(results, "interacte", "MRR on WN18RR").evidence
    results.add_runs(catalogue.create_authors_network_run("conve", "wn18rr"), 0.6)
    assert get_claim(results, "interacte", "ConvE on WN18RR").verdict == FAILS


@pytest.mark.parametrize(
    ("five", "outcome"),
    [
        ((0.6, 0.6, 0.6), HOLDS),
        ((0.7, 0.701, 0.702), HOLDS),
        ((0.68, 0.7, 0.72), UNCLEAR),
        ((0.8,) * 3, FAILS),
    ],
)
def test_more_permutations_do_not_help_only_if_the_gain_is_bounded(results, five, outcome):
    for count in 2, 3, 4, 5:
        mrrs = five if count == 5 else (0.7, 0.701, 0.702)
        results.add_runs(catalogue.create_codex_ablation_runs(permutations=count)[0], *mrrs)
    assert get_claim(results, "interacte_ablations", "permutations").verdict == outcome


def test_an_ablation_moves_to_wn18rr_once_all_its_settings_have_records(results):
    for padding in catalogue.PADDINGS:
        for reshaping, mrr in ("chequer", 0.6), ("alternate", 0.7):
            results.add_runs(
                catalogue.create_codex_ablation_runs(reshaping=reshaping, padding=padding)[0], mrr, mrr
            )
    for padding in catalogue.PADDINGS:
        assert (
            get_claim(results, "interacte_ablations", "beats alternate (tested on CoDEx-S)").verdict == FAILS
        )
        for reshaping, mrr in ("chequer", 0.7), ("alternate", 0.6):
            results.add_runs(
                catalogue.create_wn18rr_ablation_run(reshaping=reshaping, padding=padding), mrr, mrr
            )
    assert get_claim(results, "interacte_ablations", "beats alternate (tested on WN18RR)").verdict == HOLDS


def add_transe(results, run, *test_scores, valid=None, valid_mrr=0.5):
    """Record one seed of `run` for each of `test_scores`, which every task gets."""

    def create_tasks(score):
        values = dict.fromkeys(["accuracy", "hits@1", "hits@10"], score)
        return dict.fromkeys(["entity", "relation_centered", "classification"], values)

    tasks = [create_tasks(score) | ({"valid": create_tasks(valid)} if valid else {}) for score in test_scores]
    results.add_runs(run, *[0.5] * len(tasks), tasks=tasks, curve=(valid_mrr,))


@pytest.mark.parametrize(
    ("selected", "has_validation", "entity", "other_tasks"),
    [
        (0.785, True, HOLDS, HOLDS),
        (0.7, True, FAILS, FAILS),
        (0.77, True, UNCLEAR, UNCLEAR),
        (0.785, False, FAILS, UNCLEAR),
    ],
)
def test_a_strategy_is_chosen_on_its_tasks_validation_and_compared_with_the_mean(
    results, selected, has_validation, entity, other_tasks
):
    for dataset in catalogue.MAPREDUCE_GRAPHS:
        add_transe(results, create_transe_run(dataset), 0.794, 0.789, 0.787)
        add_transe(results, create_transe_run(dataset, "random"), 0.9, valid=0.1 * has_validation)
        add_transe(results, create_transe_run(dataset, "average"), selected, valid=0.9 * has_validation)
        add_transe(results, create_transe_run(dataset, "mini-loss"), 0.1, valid=0.2, valid_mrr=0.9)
    verdicts = evaluate_claims(results, "mapreduce")["verdict"]
    assert list(verdicts[:3]) == [entity, other_tasks, other_tasks]
