"""Epoch times against the dimension (for Table 1) and against the number of negatives (for Figure 7)."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from kgelib.data.graph import Graph
from kgelib.experiments.catalogue import NEGATIVES
from kgelib.kernels.threads import limit_torch_threads
from kgelib.pipeline.jobs import RuntimeOptions, TrainingJob
from kgelib.pipeline.provenance import get_provenance
from kgelib.pipeline.records import FORMAT, Record
from kgelib.pipeline.training import run_training_job

DATASET = "fb15k"
MODELS = ("distmult", "complex", "simple", "complex-inverse")
DIMENSIONS = (64, 128, 256, 512)
#: The dimensions are timed on this many of the paper's 100 batches, which takes under a minute.
BATCHES = 20


def get_timings_path(directory: Path) -> Path:
    """Return the path of the record of timings in `directory`."""
    return directory / "timings.json"


def measure_epoch_times(graph: Graph, runtime: RuntimeOptions) -> Record:
    """Return a record of the faster of two epochs of each setting on `graph`. It needs an idle machine."""
    full_graph = replace(graph, valid=graph.valid[:0], test=graph.test[:0])
    subgraph = replace(full_graph, train=graph.train[: len(graph.train) * BATCHES // 100])

    def time_epoch(data: Graph, model: str, **settings: Any) -> dict[str, Any]:
        job = TrainingJob.from_recipe(data, model, "paper", 0, settings | {"dropout": 0.2, "epochs": 2})
        history = run_training_job(job, replace(runtime, progress=False))[0].record["history"]
        return {"model": model, **settings, "seconds": min(entry["seconds"] for entry in history)}

    with limit_torch_threads(runtime.threads):
        return {
            "format": FORMAT,
            "dataset": graph.name,
            **get_provenance(runtime.device),
            "busy_before": psutil.cpu_percent(0.5) / 100,
            "dimensions": [
                time_epoch(subgraph, model, dim=dim, negatives=10, batches=BATCHES)
                for model in MODELS
                for dim in DIMENSIONS
            ],
            "negatives": [time_epoch(full_graph, "complex-inverse", negatives=count) for count in NEGATIVES],
        }


def fit_growth_exponent(timings: Record, model: str) -> float:
    """Return the least-squares k for which the epoch time of `model` in `timings` grows as dimension^k."""
    points = [(row["dim"], row["seconds"]) for row in timings["dimensions"] if row["model"] == model]
    dims, seconds = np.log(points).T
    return float(np.polyfit(dims, seconds, 1)[0])
