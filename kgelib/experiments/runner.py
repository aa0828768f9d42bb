"""Trains the runs that have no record. It resumes after an interruption, and several can run at once."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from threading import Lock
from time import perf_counter
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from kgelib.data.benchmarks import BENCHMARKS
from kgelib.data.graph import Graph
from kgelib.data.loading import load_graph
from kgelib.evaluation.metrics import Ranks
from kgelib.evaluation.ranking import sample_triples
from kgelib.evaluation.tasks import evaluate_tasks
from kgelib.experiments.catalogue import Run, get_experiment_names
from kgelib.kernels.threads import limit_torch_threads
from kgelib.pipeline.jobs import RuntimeOptions, TrainingJob
from kgelib.pipeline.records import Record, write_record
from kgelib.pipeline.training import run_training_job
from kgelib.prediction.model import TrainedModel
from kgelib.reranking.settings import PATHS_MODEL
from kgelib.training.checkpoints import delete_checkpoints
from kgelib.training.dask_backend import collect_runs, connect_to_cluster, list_live_workers

#: A run's record, and its test ranks by checkpoint.
StoredRun = tuple[Record, dict[str, Ranks]]
#: Runs in one process share torch's random state, so a Dask worker trains one at a time.
_WORKER_LOCK = Lock()


def get_record_path(directory: Path, run: Run) -> Path:
    """Return the path of the record of `run` in `directory`."""
    return directory / f"{run.name}.json"


def list_missing_runs(runs: list[Run], directory: Path) -> list[Run]:
    """Return those of `runs` that have no record in `directory`."""
    return [run for run in runs if not get_record_path(directory, run).exists()]


def create_job(run: Run, graph: Graph) -> TrainingJob:
    """Return the job that trains `run` on `graph`."""
    return TrainingJob.from_recipe(graph, run.model, run.recipe, run.seed, run.overrides)


def reproduce(runs: list[Run], directory: Path, runtime: RuntimeOptions) -> Iterator[tuple[Run, Record]]:
    """Train each of `runs` that has no record in `directory`, and yield it once its record is written.

    A run that another process has locked is skipped. On Dask, each worker trains whole runs.
    """
    checkpoints = (runtime.checkpoint or directory / "checkpoints").resolve()
    checkpoints.mkdir(parents=True, exist_ok=True)
    local_runtime = replace(runtime, checkpoint=checkpoints, workers=None, scheduler=None)
    get_graph = cache(load_graph)

    def get_fingerprint(run: Run) -> str:
        return create_job(run, get_graph(run.dataset)).fingerprint

    def try_lock(fingerprint: str, locks: ExitStack) -> bool:
        try:
            locks.enter_context(FileLock(checkpoints / f"{fingerprint}.lock").acquire(blocking=False))
        except Timeout:
            return False
        return True

    def save_run(run: Run, record: Record, ranks: dict[str, Ranks]) -> tuple[Run, Record]:
        """Write the record of `run`, and delete its checkpoints unless a longer run resumes from them."""
        record |= {"experiment": get_experiment_names(run)}
        write_record(get_record_path(directory, run), record, ranks)
        pending = (other for other in list_missing_runs(runs, directory) if other.dataset == run.dataset)
        if (fingerprint := get_fingerprint(run)) not in map(get_fingerprint, pending):
            delete_checkpoints(checkpoints, fingerprint)
        return run, record

    if runtime.on_dask:
        with connect_to_cluster(runtime.workers, runtime.scheduler) as client, ExitStack() as locks:
            fingerprints = {run.name: get_fingerprint(run) for run in list_missing_runs(runs, directory)}
            locked = {key for key in set(fingerprints.values()) if try_lock(key, locks)}
            pending = [run for run in list_missing_runs(runs, directory) if fingerprints[run.name] in locked]
            for run, trained in _train_on_cluster(client, pending, fingerprints, local_runtime):
                yield save_run(run, *trained)
        return
    for run in list_missing_runs(runs, directory):
        with ExitStack() as locks:
            if not try_lock(get_fingerprint(run), locks) or not list_missing_runs([run], directory):
                continue
            saved = save_run(run, *_train_job(create_job(run, get_graph(run.dataset)), local_runtime))
        yield saved


def _train_job(job: TrainingJob, runtime: RuntimeOptions) -> StoredRun:
    """Train `job`. A pairwise run is also evaluated on TransE's tasks, and any other at its last epoch."""
    is_pairwise = getattr(job.settings, "regime", None) == "pairwise"
    model, ranks = run_training_job(job, runtime, test_last=not is_pairwise)
    if job.model == PATHS_MODEL and (name := f"{job.graph.name}-ind") in BENCHMARKS:
        return model.record | {"inductive": _evaluate_inductively(model, load_graph(name), runtime)}, ranks
    if not is_pairwise:
        return model.record, ranks
    test = sample_triples(job.graph.test, model.record["settings"]["test_sample"])
    with limit_torch_threads(runtime.threads):
        tasks = evaluate_tasks(model.module, job.graph, test, ranks["best"])
    return model.record | {"tasks": tasks}, {"best": ranks["best"]}


def _evaluate_inductively(model: TrainedModel, graph: Graph, runtime: RuntimeOptions) -> Record:
    """Return the metrics of `model` on the validation and test triples of `graph`, whose entities are new."""
    start_time = perf_counter()
    graph = replace(graph, valid=graph.valid[:0], test=np.concatenate([graph.valid, graph.test]))
    with limit_torch_threads(runtime.threads):
        metrics = model.apply_to_graph(graph).evaluate(interval=False)
    return metrics | {"seconds": round(perf_counter() - start_time, 2)}


def _train_on_worker(run: Run, runtime: RuntimeOptions, dependency: object) -> StoredRun:
    """Train `run` on a Dask worker. `dependency` only makes Dask wait for an earlier run."""
    with _WORKER_LOCK:
        job = create_job(run, load_graph(run.dataset))
        return _train_job(job, replace(runtime, threads=runtime.threads or 1, progress=False))


def _train_on_cluster(
    client: Any, runs: list[Run], fingerprints: dict[str, str], runtime: RuntimeOptions
) -> Iterator[tuple[Run, StoredRun]]:
    """Yield each of `runs` as `client` finishes it. Runs with one fingerprint are trained in sequence."""
    list_live_workers(client)
    latest_futures: dict[str, Any] = {}
    names, runs_by_name = {}, {run.name: run for run in runs}
    for index, run in enumerate(runs):
        dependency = latest_futures.get(fingerprints[run.name])
        future = client.submit(_train_on_worker, run, runtime, dependency, pure=False, priority=-index)
        names[future], latest_futures[fingerprints[run.name]] = run.name, future
    for name, trained in collect_runs(client, names):
        yield runs_by_name[name], trained
