"""The store of run records that the chapters read."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, nan
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from kgelib.data.benchmarks import TITLES
from kgelib.errors import KgelibError
from kgelib.evaluation.metrics import Ranks, compute_metrics
from kgelib.evaluation.statistics import compute_bootstrap_intervals
from kgelib.experiments.catalogue import EXPERIMENTS, Run, get_experiment_names, list_runs
from kgelib.experiments.dataset_statistics import get_statistics_path
from kgelib.experiments.paths import RESULTS_DIRECTORY, ROOT_DIRECTORY
from kgelib.experiments.runner import StoredRun, get_record_path
from kgelib.experiments.timings import get_timings_path
from kgelib.models import MODELS
from kgelib.pipeline.records import Record, read_arrays, read_record
from kgelib.reranking.candidates import FrequencyPrior
from kgelib.training.settings import parse_settings

#: A run has not converged if the last fifth of its epochs added more validation MRR than this.
MAX_LATE_GAIN = 0.001
#: A run has converged at its first checkpoint within this much of its best validation MRR.
NEAR_BEST = 0.002


@dataclass(frozen=True, eq=False)
class RunResult:
    """A run's record and its test ranks at one checkpoint."""

    record: Record
    #: The filtered head and tail rank of each test triple, with shape (triple_count, 2).
    ranks: Ranks
    #: "full run", or "short run: " and how the run was shortened.
    label: str

    @property
    def status(self) -> str:
        """Either "full run" or "short run"."""
        return self.label.partition(":")[0]

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The test metrics by name."""
        return compute_metrics(self.ranks)

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% bootstrap interval of each test metric."""
        return compute_bootstrap_intervals(self.ranks)

    @cached_property
    def curve(self) -> dict[int, float]:
        """The validation MRR by epoch."""
        return {row["epoch"]: row["valid_mrr"] for row in self.record["history"] if "valid_mrr" in row}

    @property
    def epochs(self) -> int:
        """The number of epochs trained."""
        return len(self.record["history"])

    @property
    def validation(self) -> float:
        """The best validation MRR of the embedding, or NaN if there is none."""
        return max(self.curve.values(), default=nan)

    @property
    def converged_at(self) -> int:
        """The first epoch whose validation MRR is within `NEAR_BEST` of the best."""
        return next(epoch for epoch, mrr in self.curve.items() if mrr >= self.validation - NEAR_BEST)

    @property
    def late_gain(self) -> float:
        """The validation MRR that the last fifth of the epochs added."""
        earlier = [mrr for epoch, mrr in self.curve.items() if 5 * epoch <= 4 * self.epochs]
        return self.validation - max(earlier) if earlier else inf

    @property
    def rising(self) -> bool:
        """Whether the run has not converged. A run that early stopping ended counts as converged."""
        return self.record["stopped_by"] not in ("patience", None) and self.late_gain > MAX_LATE_GAIN

    @property
    def remaining_gain(self) -> float:
        """What more training may add: 0 if converged, infinity if truncated, and else `late_gain`.

        A short run is truncated unless it completed a schedule of decreasing learning rates.
        """
        if not self.rising:
            return 0
        completed = self.record["stopped_by"] != "time" and self.record["settings"].get("final_rate", 1) < 1
        return self.late_gain if completed or self.status == "full run" else inf


class Results:
    """The run records in a directory.

    Args:
        directory: The directory of records. A relative path starts at the checkout's root.
        allow_empty: Whether `directory` may be missing or hold no record.

    Raises:
        KgelibError: If `directory` holds no record and `allow_empty` is false.
    """

    def __init__(self, directory: str | Path = RESULTS_DIRECTORY, *, allow_empty: bool = False) -> None:
        self.directory = ROOT_DIRECTORY / directory
        self._cache: dict[tuple[str, str | None], dict[str, RunResult]] = {}
        if not allow_empty and not any(self.directory.rglob("*.json")):
            raise KgelibError(
                f"There are no run records in {self.directory}. Pass the directory book/results of a clone "
                f"of kgelib, or train the runs with `kgelib reproduce --results {self.directory}`."
            )

    def get(self, run: Run, checkpoint: str = "best") -> RunResult | None:
        """Return `run` at `checkpoint` ("best", "last", or "tails" for the best's tail ranks), or None."""
        key = run.name, run.budget
        if key not in self._cache:
            record, ranks = self._load_run(run) or ({}, {})
            results = {name: RunResult(record, ranks[name], self._get_label(run, record)) for name in ranks}
            if best := results.get("best"):
                results["tails"] = RunResult(record, best.ranks[:, 1:], f"{best.label}, tails only")
            self._cache[key] = results
        return self._cache[key].get(checkpoint)

    def __getitem__(self, run: Run) -> RunResult:
        if not (result := self.get(run)):
            raise KgelibError(f"{run.name} has no record in {self.directory}. `kgelib reproduce` trains it.")
        return result

    @cached_property
    def _seeds(self) -> dict[str, list[Run]]:
        """The catalogue's runs, grouped by the name of the same settings with seed 0."""
        groups: dict[str, list[Run]] = {}
        for run in {run.name: run for runs in EXPERIMENTS.values() for run in runs}.values():
            groups.setdefault(replace(run, seed=0).name, []).append(run)
        return groups

    def list_seed_results(self, run: Run, checkpoint: str = "best") -> list[RunResult]:
        """Return the recorded results of `run` and of the catalogue's runs that differ only in their seed."""
        seeds = {run.seed, *(other.seed for other in self._seeds.get(replace(run, seed=0).name, []))}
        return list(filter(None, (self.get(replace(run, seed=seed), checkpoint) for seed in sorted(seeds))))

    def list_repeated_runs(self, dataset: str) -> list[Run]:
        """Return one run for each of the catalogue's settings on `dataset` that has several seeds."""
        return [runs[0] for runs in self._seeds.values() if len(runs) > 1 and runs[0].dataset == dataset]

    def to_frame(self, runs: Iterable[Run] | None = None) -> pd.DataFrame:
        """Return one row per recorded run of `runs` (default: the whole catalogue), in that order.

        The columns are `run`, `dataset`, `graph` (its title), `model`, `model_title`, `recipe`, `seed`,
        `experiments`, `status` ("full run" or "short run"), `label` (the status, with how a short run was
        shortened), `converged`, `stopped_by`, `trained_epochs`, `best_epoch`, `parameters`, `call_seconds`,
        `valid_mrr`, the test metrics at the best checkpoint (`mrr`, `mr`, `hits@1`, `hits@3`, `hits@10`) and
        at the last (`last_mrr` and so on), every setting, `inductive_mrr` and so on,
        and TransE's tasks (`relation_hits@1`,
        `classification_accuracy`, `valid_classification_accuracy` and so on).
        """
        rows = []
        for run in list_runs() if runs is None else runs:
            if not (result := self.get(run)):
                continue
            record = result.record
            nested = {
                "last": record.get("test_last", {}),
                "inductive": record.get("inductive", {}),
            } | record.get("tasks", {})
            rows.append(
                {
                    "run": run.name,
                    "dataset": run.dataset,
                    "graph": self.get_dataset_title(run.dataset),
                    "model": run.model,
                    "model_title": MODELS.get(run.model, FrequencyPrior).title,
                    "recipe": run.recipe,
                    "seed": run.seed,
                    "experiments": tuple(get_experiment_names(run)),
                    "status": result.status,
                    "label": result.label,
                    "converged": not result.rising,
                    "trained_epochs": result.epochs,
                    **{
                        key: record[key] for key in ("stopped_by", "best_epoch", "parameters", "call_seconds")
                    },
                    "valid_mrr": result.validation,
                    **record["test"],
                    **parse_settings(record["settings"], run.model).model_dump(),
                    **pd.json_normalize(nested, sep="_").to_dict("records")[0],
                }
            )
        return pd.DataFrame(rows)

    def to_history_frame(self, runs: Iterable[Run]) -> pd.DataFrame:
        """Return one row per epoch of each run: `run`, `epoch`, `loss`, `seconds` and `valid_mrr` or NaN."""
        return pd.DataFrame({"run": run.name} | row for run in runs for row in self[run].record["history"])

    def _load_run(self, run: Run) -> StoredRun | None:
        return read_stored_run(get_record_path(self.directory, run))

    def _get_label(self, run: Run, record: Record) -> str:
        if record["stopped_by"] == "time":
            return f"short run: {record['settings']['max_minutes']:g} minutes"
        return f"short run: {run.budget}" if run.budget else "full run"

    def get_dataset_title(self, dataset: str) -> str:
        """Return the title of `dataset` in tables and figures."""
        return TITLES.get(dataset) or Path(dataset).name

    def get_dataset_statistics(self, dataset: str) -> Record:
        """Return the recorded counts, leakage and frequency baseline of `dataset`."""
        return read_record(get_statistics_path(self.directory, dataset))

    def get_test_triple_features(self, dataset: str) -> dict[str, NDArray[Any]]:
        """Return the recorded features of each test triple of `dataset`, in the order of a run's ranks."""
        if not (path := get_statistics_path(self.directory, dataset).with_suffix(".npz")).exists():
            raise KgelibError(f"{path} is missing. `kgelib reproduce` writes it.")
        return read_arrays(path)

    @cached_property
    def timings(self) -> Record | None:
        """The record of `kgelib reproduce --timings`, if there is one."""
        path = get_timings_path(self.directory)
        return read_record(path) if path.exists() else None

    def get_speed_record(self, case: str) -> Record | None:
        """Return the record that `make speed` wrote for `case`, if there is one."""
        path = self.directory / "speed" / f"{case}.json"
        return read_record(path) if path.exists() else None

    def get_epoch_seconds(self, run: Run) -> float | None:
        """Return the seconds of one epoch of `run` in `timings`, which were measured on an idle machine."""
        if not self.timings or run.dataset != self.timings["dataset"]:
            return None
        key = run.model, run.overrides.get("negatives") or self[run].record["settings"]["negatives"]
        return next(
            (r["seconds"] for r in self.timings["negatives"] if (r["model"], r["negatives"]) == key), None
        )


def read_stored_run(path: Path) -> StoredRun | None:
    """Return the record at `path` and its ranks by checkpoint, or None if there is no record."""
    return (read_record(path), read_arrays(path)) if path.exists() else None
