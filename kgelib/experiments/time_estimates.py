"""Estimates of how long runs take, and the comparison of retrained runs with their records."""

from dataclasses import dataclass
from math import inf
from statistics import median
from typing import Any

from kgelib.experiments import catalogue
from kgelib.experiments.catalogue import Run
from kgelib.experiments.dataset_statistics import get_statistics_path
from kgelib.experiments.results import Results
from kgelib.models import MODELS
from kgelib.pipeline.records import Record
from kgelib.training.settings import STOPPING_SETTINGS, Settings

#: The cost of a positive triple in a training step, in units of one negative.
POSITIVE_COST = 20


@dataclass(frozen=True)
class TimeEstimate:
    """The estimated training time of several runs."""

    #: Seconds by run name, or None if no similar run has a record.
    seconds: dict[str, float | None]

    @property
    def total(self) -> float:
        """The sum of the known estimates, in seconds."""
        return sum(filter(None, self.seconds.values()))

    def __str__(self) -> str:
        count, unknown = len(self.seconds), list(self.seconds.values()).count(None)
        runs = f"{count} run{'s' * (count != 1)}"
        if unknown == count:
            return f"{runs}, with no record to estimate the time from" if count else "no runs"
        rest = f", besides {unknown} with no record to estimate from" if unknown else ""
        return f"{runs}, roughly {format_duration(self.total)} at the speed of the recorded runs{rest}"


def format_duration(seconds: float) -> str:
    """Return `seconds` as whole minutes, or as hours from 90 minutes."""
    return f"{seconds / 3600:.1f} hours" if seconds >= 5400 else f"{max(1, round(seconds / 60))} min"


def _estimate_epoch_cost(model: str, settings: Settings, data: Record) -> float:
    """Return the cost of an epoch of `model` on `data`, in units that compare only within one regime."""
    width = MODELS[model].count_entity_parts() * settings.dim
    return data["train"] * width * (POSITIVE_COST + (settings.negatives or data["entities"]))


def _estimate_epoch_count(settings: Settings, dataset: str, similar: list[Record]) -> int:
    """Return the epochs of `settings`, or of the longest early-stopped run of `similar` on `dataset`."""
    lengths = [
        len(r["history"]) for r in similar if r["dataset"] == dataset and r["stopped_by"] == "patience"
    ]
    return min(max(lengths), settings.epochs) if settings.patience and lengths else settings.epochs


def estimate_training_time(runs: list[Run], reference: Results) -> TimeEstimate:
    """Estimate the time of `runs` from the epoch time of the most similar run in `reference`.

    A run that resumes from a shorter run's checkpoint counts only its additional epochs.
    """
    records = {run.name: result.record for run in catalogue.list_runs() if (result := reference.get(run))}
    seconds: dict[str, float | None] = {}
    trained_seconds: dict[str, float] = {}
    for run in runs:
        seconds[run.name] = None
        if not get_statistics_path(reference.directory, run.dataset).exists():
            continue
        data = reference.get_dataset_statistics(run.dataset)["data"]
        settings, previous = run.resolve_settings(data), records.get(run.name)
        if not isinstance(settings, Settings):
            seconds[run.name] = previous["call_seconds"] if previous else None
            continue
        similar = [
            record for record in records.values() if record["settings"].get("regime") == settings.regime
        ]
        if not similar:
            seconds[run.name] = settings.max_minutes and 60 * settings.max_minutes
            continue
        nearest = previous or max(similar, key=lambda record: record["dataset"] == run.dataset)
        nearest_settings = Settings.from_dict(nearest["settings"], nearest["model"])
        epoch_seconds = median(epoch["seconds"] for epoch in nearest["history"])
        epoch_seconds /= _estimate_epoch_cost(nearest["model"], nearest_settings, nearest["data"])
        epoch_seconds *= _estimate_epoch_cost(run.model, settings, data)
        epochs = (
            len(previous["history"]) if previous else _estimate_epoch_count(settings, run.dataset, similar)
        )
        total = min(epochs * epoch_seconds, 60 * (settings.max_minutes or inf))
        key = repr((run.dataset, run.model, run.seed, settings.model_dump(exclude=set(STOPPING_SETTINGS))))
        seconds[run.name] = max(0.0, total - trained_seconds.get(key, 0))
        if previous and settings.rerank:
            seconds[run.name] = previous["call_seconds"]
        trained_seconds[key] = max(total, trained_seconds.get(key, 0))
    return TimeEstimate(seconds)


def compare_test_mrr(runs: list[Run], recorded: Results, retrained: Results) -> list[dict[str, Any]]:
    """Return the test MRRs of those of `runs` that both `recorded` and `retrained` hold."""
    rows = []
    for run in runs:
        if (old := recorded.get(run)) and (new := retrained.get(run)):
            before, now, (low, high) = old.metrics["mrr"], new.metrics["mrr"], old.intervals["mrr"]
            row = {"run": run.name, "recorded": before, "retrained": now, "difference": now - before}
            rows.append(row | {"within interval": low <= now <= high})
    return rows
