"""Training several models over several seeds, in this process or on Dask, with stored runs reused."""

import hashlib
import json
import pickle
import re
import shutil
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from tqdm import tqdm
lazy import cloudpickle

from kgelib.data.graph import Graph
from kgelib.errors import KgelibError
from kgelib.evaluation.comparison import Comparison
from kgelib.evaluation.metrics import DEFAULT_HITS, Ranks, create_metrics
from kgelib.evaluation.ranking import sample_triples
from kgelib.evaluation.summaries import number_edges
from kgelib.kernels.threads import limit_torch_threads
from kgelib.models import MODELS
from kgelib.models.base import Model
from kgelib.pipeline.code_digest import compute_code_digest
from kgelib.pipeline.jobs import RuntimeOptions, TrainingJob
from kgelib.pipeline.records import Record, read_arrays, read_record, write_record
from kgelib.pipeline.training import load_and_report, run_training_job, shows_progress
from kgelib.prediction.evaluation_set import create_evaluation_set
from kgelib.recipes.registry import Values
from kgelib.training.dask_backend import connect_to_cluster, map_runs

#: A name, a plug-in class, or keywords of `train`.
ModelSpecification = str | type[Model] | Mapping[str, Any]
RunResult = tuple[Record, Ranks]


@dataclass(frozen=True)
class _Run:
    """One training job, and the ranking of its model."""

    label: str
    #: The fields of a `TrainingJob` but its graph, which is sent to a Dask worker only once.
    job_fields: Values
    runtime: RuntimeOptions
    #: The entry of `MODELS` that a Dask worker needs, if the model has one.
    registry: dict[str, type[Model]]
    split: str
    sample: int | None

    def train_and_rank(self, graph: Graph) -> RunResult:
        """Return the record of the trained model, and its ranks."""
        MODELS.update(self.registry)
        job, test_count = TrainingJob(graph, **self.job_fields), len(sample_triples(graph.test, self.sample))
        try:
            model, test_ranks = run_training_job(job, self.runtime)
            if self.split == "test" and model.record["ranked"]["test"] == test_count:
                return model.record, test_ranks["best"]
            with limit_torch_threads(self.runtime.threads):
                ranks = model.compute_ranks(self.split, sample=self.sample)[["head_rank", "tail_rank"]]
        except KgelibError as error:
            raise KgelibError(f"{self.label}, seed {job.seed}: {error}") from None
        return model.record, np.ascontiguousarray(ranks, np.float32)


def compare_models(
    graph: Any,
    models: Iterable[ModelSpecification] | Mapping[str, ModelSpecification],
    *,
    seeds: int | Iterable[int] = range(5),
    directory: str | Path | None = None,
    split: str = "test",
    sample: int | None = None,
    hits: int | Iterable[int] = DEFAULT_HITS,
    device: str = "cpu",
    threads: int | None = None,
    progress: bool | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> Comparison:
    """Train each model with each seed on one split of a graph, and compare their filtered ranks.

    `graph`, `device`, `threads` and `progress` are as in `train`.

    Args:
        models: A list, or a mapping from label to model. A model is a name, a subclass of `Model`, or a dict
            of keywords of `train`, such as `{"model": "complex", "dim": 64}`.
        seeds: The seeds, or their number.
        directory: Stores each run's record and ranks. A later call reuses the runs whose graph, settings,
            seed and plug-in code are unchanged, and resumes an interrupted one.
        split: The triples to rank: "test", or "valid" while choosing a model.
        sample: Rank at most this many triples, the same ones for every run.
        hits: The values of k for Hits@k.
        workers: The number of local Dask processes, which train whole runs, by default on one thread each.
        scheduler: The address of a Dask cluster that trains the runs.
        **settings: Keywords of `train` for all models. A model's own dict takes precedence.

    Returns:
        The means, intervals and paired tests.

    Raises:
        KgelibError: If a model or setting is invalid, before anything is trained; or if a run fails.
    """
    graph = load_and_report(graph, progress, settings)
    metrics, seed_list = create_metrics(hits), _list_seeds(seeds)
    graph.split(split)  # validates the name
    triples = create_evaluation_set(graph, split, False).select_targets(sample=sample).triples
    if (edges := number_edges(graph, triples)).max() < 1:
        raise KgelibError(f"A comparison needs at least two {split} triples.")
    root = None if directory is None else Path(directory).expanduser().resolve()
    on_dask = workers is not None or scheduler is not None
    runtime = RuntimeOptions(device, 1 if on_dask and threads is None else threads, progress=False)
    shared_identity = [split, sample, _hash_types(graph), version("kgelib")]
    runs: dict[str, _Run] = {}
    run_names: dict[str, list[str]] = {}
    for label, specification in _label_models(models).items():
        keywords = settings | specification
        job = _create_job(graph, label, keywords)
        registry = {job.model: MODELS[job.model]} if job.model in MODELS else {}
        identity = [*shared_identity, *map(compute_code_digest, registry.values())]
        for seed in seed_list:
            job = replace(job, seed=seed)
            name = _create_run_name(job, identity)
            run_names.setdefault(label, []).append(name)
            # The workers of a remote cluster may not share this file system.
            checkpoint = root / f"{name}.checkpoint" if root and scheduler is None else None
            run_runtime = replace(runtime, compiled=keywords.get("compiled", True), checkpoint=checkpoint)
            job_fields = {key: value for key, value in vars(job).items() if key != "graph"}
            runs[name] = _Run(label, job_fields, run_runtime, registry, split, sample)

    results = {
        name: _read_run(root / f"{name}.json") for name in runs if root and (root / f"{name}.json").exists()
    }
    # Every model runs once before any runs twice, so that a failure comes early.
    order = dict.fromkeys(name for names in zip(*run_names.values(), strict=True) for name in names)
    pending = {name: runs[name] for name in order if name not in results}
    if root and pending:
        _create_directory(root)
    bar_options: Values = {"initial": len(results), "unit": "run", "disable": not shows_progress(progress)}
    with closing(_execute_runs(graph, pending, workers, scheduler)) as finished:
        for name, (record, ranks) in tqdm(finished, "Comparing", len(runs), **bar_options):
            results[name] = record, ranks
            if root:
                write_record(root / f"{name}.json", record, {"ranks": ranks})
                shutil.rmtree(root / f"{name}.checkpoint", ignore_errors=True)
    return Comparison(
        {label: np.stack([results[name][1] for name in names]) for label, names in run_names.items()},
        {label: [results[name][0] for name in names] for label, names in run_names.items()},
        metrics,
        edges,
    )


def _list_seeds(seeds: int | Iterable[int]) -> list[int]:
    """Return the distinct seeds that `seeds` lists or counts."""
    listed = range(seeds) if isinstance(seeds, Integral) else seeds
    values = list(listed) if isinstance(listed, Iterable) else []
    if not values or not all(isinstance(v, Integral) for v in values) or len(set(values)) < len(values):
        raise KgelibError(f"seeds must be a count from 1 or distinct integers, not {seeds!r}.")
    return list(map(int, values))


def _label_models(
    models: Iterable[ModelSpecification] | Mapping[str, ModelSpecification],
) -> dict[str, Values]:
    """Return the keywords of `train` for each of `models`, by its given label or by one made from them."""
    is_labelled, labelled = isinstance(models, Mapping), {}
    for key in [models] if isinstance(models, str | type) else models:
        item = models[key] if is_labelled else key  # type: ignore[index]
        keywords = dict(item) if isinstance(item, Mapping) else {"model": item}
        label = str(key) if is_labelled else _create_label(keywords)
        if label in labelled:
            raise KgelibError(f"Two models have the label {label!r}. Pass a dict from label to model.")
        labelled[label] = keywords
    if not labelled:
        raise KgelibError("models is empty.")
    return labelled


def _create_label(keywords: Values) -> str:
    """Return the model's name or title, followed by the other `keywords`."""
    model = keywords.get("model") or "default"
    title = model.title if isinstance(model, type) and issubclass(model, Model) else str(model)
    settings = {name: value for name, value in keywords.items() if name != "model"}
    return ", ".join([title, *(f"{k}={v}" if pd.api.types.is_scalar(v) else k for k, v in settings.items())])


def _create_job(graph: Graph, label: str, keywords: Values) -> TrainingJob:
    """Return the job of `train(graph, **keywords)`, or raise its error with `label`."""
    if reserved := sorted(keywords.keys() & {"seed", "checkpoint"}):
        raise KgelibError(f"compare_models takes seeds and directory, not {reserved[0]}.")
    overrides = {
        name: value for name, value in keywords.items() if name not in ("model", "recipe", "compiled")
    }
    try:
        return TrainingJob.from_recipe(graph, keywords.get("model"), keywords.get("recipe"), 0, overrides)
    except KgelibError as error:
        raise KgelibError(f"{label}: {error}") from None


def _hash_types(graph: Graph) -> str:
    """Return a digest of what `graph.checksum` omits and a model may use: types and undirected relations."""
    types = graph.entity_metadata["type"].cat.codes.to_numpy() if "type" in graph.entity_metadata else b""
    return hashlib.sha256(bytes(types) + repr(graph.undirected_relations).encode()).hexdigest()


def _create_run_name(job: TrainingJob, identity: list[Any]) -> str:
    """Return a file name that differs between runs with another `job` or `identity`."""
    text = json.dumps([job.fingerprint, job.settings.model_dump(), identity], sort_keys=True, default=str)
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"{re.sub(r'[^\w-]', '_', job.model)},seed={job.seed},{digest}"


def _create_directory(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise KgelibError(f"Cannot create the directory {directory}: {error.strerror}.") from None


def _read_run(path: Path) -> RunResult:
    """Return the record at `path` and its ranks."""
    try:
        return read_record(path), read_arrays(path)["ranks"]
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise KgelibError(f"Cannot read the ranks of {path}: {error}. Delete it to repeat the run.") from None


def _execute_runs(
    graph: Graph, runs: dict[str, _Run], workers: int | None, scheduler: str | None
) -> Generator[tuple[str, RunResult]]:
    """Yield the name and the result of each of `runs` as it ends."""
    if not runs or (workers is None and scheduler is None):
        yield from ((name, run.train_and_rank(graph)) for name, run in runs.items())
        return
    with connect_to_cluster(workers, scheduler) as client:
        # cloudpickle copies the code of a class that a worker cannot import, such as one from a notebook.
        payloads = {name: cloudpickle.dumps(run) for name, run in runs.items()}
        yield from map_runs(client, _execute_pickled_run, graph, payloads)


def _execute_pickled_run(graph: Graph, payload: bytes) -> RunResult:
    """Execute on a Dask worker the run that the calling process has pickled."""
    try:
        run = pickle.loads(payload)
    except ImportError as error:
        raise KgelibError(f"A Dask worker cannot import a plug-in: {error}. Install it there.") from None
    return run.train_and_rank(graph)
