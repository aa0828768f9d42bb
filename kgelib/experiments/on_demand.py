"""Result stores that train a run when a notebook asks for it. They never write to the committed records."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from kgelib.data.graph import Graph
from kgelib.data.loading import load_graph
from kgelib.errors import KgelibError
from kgelib.experiments import paths
from kgelib.experiments.catalogue import Run, get_experiment_names
from kgelib.experiments.dataset_statistics import compute_test_triple_features
from kgelib.experiments.results import Results, read_stored_run
from kgelib.experiments.runner import StoredRun, create_job
from kgelib.pipeline.jobs import RuntimeOptions, TrainingJob
from kgelib.pipeline.records import Record, write_record
from kgelib.pipeline.training import run_training_job
from kgelib.training.checkpoints import delete_checkpoints

#: The settings that make the `paper` recipe small enough for a live run on the family graph.
SMALL_SCALE_SETTINGS: dict[str, Any] = {"dim": 64, "batches": 10, "validate_every": 5}
#: The dimension of the `paper` recipe, which a small-scale run maps to that of `SMALL_SCALE_SETTINGS`.
PAPER_DIM = 200
#: The models that learn under the Complex-InversE paper's recipe, whose logistic loss needs signed scores.
BILINEAR_MODELS = (
    "complex-inverse",
    "simple",
    "cp",
    "distmult",
    "complex",
    "hole",
    "rescal",
    "quate",
    "dihedral",
)


def check_bilinear_model(model: str) -> None:
    """Raise `KgelibError` unless `model` learns under the Complex-InversE paper's recipe."""
    if model not in BILINEAR_MODELS:
        raise KgelibError(
            f"This chapter trains with the Complex-InversE paper's recipe, which does not suit {model=}. "
            f"Choose one of {', '.join(BILINEAR_MODELS)}."
        )


def _load_graph_with_splits(source: str) -> Graph:
    """Load `source`, and raise `KgelibError` if it has too few held-out triples for a paired test."""
    graph = load_graph(source)
    if min(len(graph.valid), len(graph.test)) < 2:
        raise KgelibError(f"{graph.name} needs at least two validation and two test triples.")
    return graph


class SmallScaleResults(Results):
    """Replaces any run of the `paper` recipe by a small one, trained in memory for `epochs` on `dataset`."""

    def __init__(self, dataset: str = "family", epochs: int = 60, seed: int = 0, device: str = "cpu") -> None:
        super().__init__(allow_empty=True)
        self.graph, self.epochs, self.seed, self.device = (
            _load_graph_with_splits(dataset),
            epochs,
            seed,
            device,
        )
        self.timings = None

    def _load_run(self, run: Run) -> StoredRun:
        dim = SMALL_SCALE_SETTINGS["dim"] * run.overrides.get("dim", PAPER_DIM) // PAPER_DIM
        settings = (
            {"negatives": 10} | run.overrides | SMALL_SCALE_SETTINGS | {"dim": dim, "epochs": self.epochs}
        )
        job = TrainingJob.from_recipe(self.graph, run.model, run.recipe, self.seed + run.seed, settings)
        model, ranks = run_training_job(job, RuntimeOptions(self.device, progress=False), test_last=True)
        return model.record, ranks

    def _get_label(self, run: Run, record: Record) -> str:
        return f"short run: {self.epochs:,} epochs at d={record['settings']['dim']}"

    def get_dataset_title(self, dataset: str) -> str:
        return self.graph.name

    def get_test_triple_features(self, dataset: str) -> dict[str, NDArray[Any]]:
        return compute_test_triple_features(self.graph)


class OnDemandResults(Results):
    """Reads `directory`, and trains a run that has no record there into build/runs, which caches it."""

    def __init__(self, directory: str | Path, device: str = "cpu") -> None:
        super().__init__(directory, allow_empty=True)
        self.runtime, self.get_graph = RuntimeOptions(device), cache(_load_graph_with_splits)

    def _load_run(self, run: Run) -> StoredRun | None:
        if get_experiment_names(run) and (recorded := super()._load_run(run)):
            return recorded
        job = create_job(run, self.get_graph(run.dataset))
        directory = (
            paths.BUILD_DIRECTORY / "runs" / f"{job.fingerprint}-{job.settings.model_dump().get('epochs')}"
        )
        path = directory / "record.json"
        if not path.exists():
            model, ranks = run_training_job(job, replace(self.runtime, checkpoint=directory), test_last=True)
            write_record(path, model.record, ranks)
            delete_checkpoints(directory, job.fingerprint)
        return read_stored_run(path)


def get_results_for_runs(runs: Sequence[Run], directory: str | Path, device: str = "cpu") -> Results:
    """Return a store that only reads `directory` if all `runs` are in the catalogue, and else trains."""
    return Results(directory) if all(map(get_experiment_names, runs)) else OnDemandResults(directory, device)
