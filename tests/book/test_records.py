"""The committed records are complete, match the catalogue, and agree with their ranks."""

from itertools import pairwise

import numpy as np
import pytest

from kgelib.data.benchmarks import BENCHMARKS
from kgelib.experiments import catalogue, published, table_rows
from kgelib.experiments.dataset_statistics import (
    PAPER_GRAPHS,
    compute_dataset_statistics,
    compute_test_triple_features,
)
from kgelib.experiments.paths import RESULTS_DIRECTORY
from kgelib.experiments.results import Results
from kgelib.models import MODELS
from kgelib.pipeline.records import read_arrays, read_record
from kgelib.training.settings import parse_settings

RUNS = {run.name: run for run in catalogue.list_runs()}
RECORDED = sorted(
    f"{name}/{path.stem}"
    for name in [*BENCHMARKS, "family"]
    for path in (RESULTS_DIRECTORY / name).glob("*.json")
)


def is_stale(run, record):
    """Return whether `record` has other settings than `run`. A setting that it lacks takes its default."""
    recorded = (
        record["model"],
        record["recipe"],
        record["seed"],
        parse_settings(record["settings"], run.model),
    )
    return recorded != (run.model, run.recipe, run.seed, run.resolve_settings(record["data"]))


@pytest.mark.parametrize("name", RECORDED)
def test_a_records_metrics_follow_from_its_ranks(name):
    record, arrays = (
        read_record(RESULTS_DIRECTORY / f"{name}.json"),
        read_arrays(RESULTS_DIRECTORY / f"{name}.json"),
    )
    for checkpoint, key in [("best", "test")] + [("last", "test_last")] * ("test_last" in record):
        ranks = arrays[checkpoint].astype(float)
        assert ranks.shape == (record["ranked"]["test"], 2)
        assert 1 <= ranks.min() <= ranks.max() <= record["data"]["entities"]
        hits = {f"hits@{k}": np.mean(ranks <= k) for k in (1, 3, 10)}
        assert record[key] == pytest.approx({"mrr": np.mean(1 / ranks), "mr": ranks.mean(), **hits})


@pytest.mark.parametrize("name", RECORDED)
def test_no_record_is_stale(name):
    record = read_record(RESULTS_DIRECTORY / f"{name}.json")
    assert name in RUNS, "no experiment has this run"
    assert not is_stale(RUNS[name], record)
    assert (
        record["data"]["checksum"] == Results().get_dataset_statistics(RUNS[name].dataset)["data"]["checksum"]
    )


def test_a_changed_setting_is_stale_and_a_later_one_is_not():
    run, data = table_rows.FULL.run, Results().get_dataset_statistics("fb15k")["data"]
    settings = run.resolve_settings(data).model_dump(exclude_defaults=True)
    record = {"model": run.model, "recipe": run.recipe, "seed": 0, "data": data, "settings": settings}
    assert not is_stale(run, record)
    assert is_stale(run, record | {"settings": settings | {"l2": 0.2}})
    assert is_stale(run, record | {"seed": 1})


def test_every_row_of_a_table_is_a_run_of_the_catalogue():
    rows = [
        row
        for name in PAPER_GRAPHS
        for row in table_rows.list_complex_inverse_rows(name) + table_rows.list_baseline_rows(name)
    ]
    assert {row.run.name for row in rows + table_rows.ABLATION} <= set(RUNS)
    table = published.read_source_values(f"{published.PAPER}, Table 5", "fb15k")
    assert list(table.index) == [row.name for row in table_rows.ABLATION[:-1]]


@pytest.mark.parametrize("name", PAPER_GRAPHS)
def test_the_recorded_statistics_match_the_benchmark(name, benchmark_graph):
    assert Results().get_dataset_statistics(name) == compute_dataset_statistics(benchmark_graph(name))
    np.testing.assert_equal(
        Results().get_test_triple_features(name), compute_test_triple_features(benchmark_graph(name))
    )


@pytest.mark.parametrize("name", catalogue.HARD_GRAPHS)
def test_equally_trained_models_differ_only_in_how_they_divide_their_parameters(name):
    data, distinct_settings = Results().get_dataset_statistics(name)["data"], set()
    for model in catalogue.EQUAL_MODELS:
        for run in catalogue.create_equal_training_runs(model, name):
            settings = run.resolve_settings(data)
            distinct_settings.add(
                settings.model_copy(update={"dim": settings.dim * MODELS[model].count_entity_parts()})
            )
    assert len(distinct_settings) == len(catalogue.N3_TRIALS[name])


def test_the_cumulative_ablation_changes_each_setting_once_from_the_texts_value_to_the_defaults():
    data = Results().get_dataset_statistics("fb15k-237")["data"]
    steps = [
        run.resolve_settings(data).model_dump()
        for run in catalogue.create_cumulative_ablation_runs().values()
    ]
    assert (
        steps[-1]
        == catalogue.create_default_run("complex-inverse", "fb15k-237").resolve_settings(data).model_dump()
    )
    changed = [[key for key in old if old[key] != new[key]] for old, new in pairwise(steps)]
    assert all(changed)
    changed_keys = [key for keys in changed for key in keys]
    assert len(changed_keys) == len(set(changed_keys))
