import pytest

import kgelib
from kgelib.experiments.catalogue import EQUAL_MODELS, create_equal_training_runs
from kgelib.experiments.results import Results
from kgelib.models import MODELS
from kgelib.recipes.registry import resolve_settings


def create_statistics(entities, density):
    return {"name": "custom", "entities": entities, "train": entities * density, "valid": 100, "test": 100}


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (create_statistics(2000, 40), {"dim": 512, "n3": 0.025, "dura": 0}),
        (create_statistics(9000, 1), {"dim": 512, "n3": 0.1, "dura": 0}),
        (create_statistics(2000, 5), {"dim": 512, "n3": 0.04, "dura": 0}),
        (create_statistics(9000, 3), {"dim": 512, "n3": 0.067, "negatives": 1024}),
        (create_statistics(9000, 5), {"dim": 768, "n3": 0.04, "dura": 0, "negatives": 4096, "epochs": 12}),
        (create_statistics(9000, 5), {"relation_prediction": 0.5, "filter_negatives": True}),
        (
            create_statistics(9000, 25),
            {"dim": 512, "n3": 0, "dura": 0.07, "relation_prediction": 2, "init": "common"},
        ),
        (create_statistics(9000, 25), {"filter_negatives": True, "learning_rate": 0.1, "epochs": 30}),
        (create_statistics(9000, 26), {"dim": 512, "n3": 0.008, "epochs": 64, "filter_negatives": False}),
    ],
)
def test_best_follows_the_manuals_table(graph, expected):
    assert resolve_settings("best", "complex", graph, {}).model_dump(include=set(expected)) == expected


@pytest.mark.parametrize("model", EQUAL_MODELS)
def test_best_keeps_a_huge_graphs_table_within_a_gigabyte(model):
    dim = resolve_settings("best", model, create_statistics(2**20, 15), {}).dim
    assert 4 * 2**20 * dim * MODELS[model].count_entity_parts() == 2**30


def test_best_learns(family):
    record = kgelib.train(family, recipe="best", dim=32, epochs=30, threads=1).record
    assert record["test"]["mrr"] > 0.7


def test_best_raises_for_a_model_that_does_not_list_it(family):
    with pytest.raises(kgelib.KgelibError, match="Unknown recipe for rotate 'best'"):
        kgelib.train(family, "rotate", recipe="best")


@pytest.mark.parametrize("model", EQUAL_MODELS)
def test_best_stays_below_the_penalty_at_which_a_model_collapses(model):
    results = Results()
    trials = [results[run] for run in create_equal_training_runs(model, "wn18rr")]
    collapsed = [trial.record["settings"]["n3"] for trial in trials if trial.validation < 0.1]
    assert (
        resolve_settings("best", model, results.get_dataset_statistics("wn18rr")["data"], {}).n3
        < min(collapsed, default=1) / 2
    )


@pytest.mark.parametrize(
    ("model", "regime", "expected"),
    [
        ("complex", "1-n", {"loss": "softmax", "negatives": None, "n3": 0, "popular_share": 0}),
        ("complex", "1-x", {"loss": "bce", "negatives": 1024}),
        ("complex", "sampled", {"loss": "logistic", "mixed_precision": False}),
        ("complex", "pairwise", {"loss": "margin", "optimizer": "sgd", "reciprocal": False}),
        ("rotate", "1-n", {"loss": "softmax", "margin": None}),
        ("transe", "1-n", {"loss": "softmax", "optimizer": "adagrad"}),
        ("conve", "shared", {"loss": "softmax", "optimizer": "adam", "label_smoothing": 0}),
    ],
)
def test_a_bare_regime_drops_the_values_that_it_cannot_take(family, model, regime, expected):
    sizes = {"dim": 8, "epochs": 2} | ({"filters": 2, "batch_size": 500} if model == "conve" else {})
    sizes |= {"sampled": {"negatives": 4}, "pairwise": {"epochs": 30, "learning_rate": 0.1}}.get(regime, {})
    record = kgelib.train(family, model, regime=regime, threads=1, **sizes).record
    assert record["settings"].items() >= (expected | {"regime": regime}).items()
    assert record["history"][-1]["loss"] < record["history"][0]["loss"]
