import numpy as np
import pytest
from filelock import FileLock

import kgelib
from kgelib.experiments import catalogue, runner
from kgelib.pipeline.jobs import RuntimeOptions, TrainingJob
from kgelib.pipeline.records import read_arrays, read_record
from kgelib.recipes.registry import resolve_settings
from kgelib.training import loop

SMALL = {"dim": 8, "batches": 4, "validate_every": 1}
SHORT, LONG = (catalogue.Run("family", "simple", "paper", SMALL | {"epochs": n}) for n in (2, 5))


def train_missing_runs(runs, directory):
    return [run for run, _ in runner.reproduce(runs, directory, RuntimeOptions())]


def test_the_runner_writes_each_missing_record_once_and_shares_epochs(tmp_path, monkeypatch):
    expected = kgelib.train("family", "simple", "paper", **LONG.overrides).record
    trained, epoch = [], loop.run_epoch
    monkeypatch.setattr(
        loop, "run_epoch", lambda trainer, n, seed: trained.append(n) or epoch(trainer, n, seed)
    )
    assert train_missing_runs([SHORT, LONG], tmp_path) == [SHORT, LONG]
    assert train_missing_runs([SHORT, LONG], tmp_path) == []
    assert trained == [1, 2, 3, 4, 5]
    assert not list(tmp_path.rglob("*.safetensors"))
    path = runner.get_record_path(tmp_path, LONG)
    assert read_record(path)["test"] == expected["test"]
    assert np.mean(1 / read_arrays(path)["best"]) == pytest.approx(expected["test"]["mrr"])


def test_a_second_runner_skips_a_locked_run(family, tmp_path):
    job = TrainingJob.from_recipe(family, SHORT.model, SHORT.recipe, 0, SHORT.overrides)
    with FileLock(tmp_path / "checkpoints" / f"{job.fingerprint}.lock"):
        assert train_missing_runs([SHORT], tmp_path) == []
    assert train_missing_runs([SHORT], tmp_path) == [SHORT]


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [("fb15k", (0.05, 0.1, 25, 100)), ("fb15k-237", (0.05, 0.1, 25, 100)), ("wn18", (0.1, 0.03, 1, 50))],
)
def test_the_paper_recipe_has_the_values_of_section_4_4(dataset, expected):
    settings = resolve_settings("paper", "complex-inverse", {"name": dataset}, {})
    assert (settings.learning_rate, settings.l2, settings.negatives, settings.validate_every) == expected
    assert (settings.dim, settings.epochs, settings.dropout) == (200, 1500, 0.2)
    assert (settings.get_batch_size(483_142), settings.get_batch_size(141_442)) == (4832, 1415)
