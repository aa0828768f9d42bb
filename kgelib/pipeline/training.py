"""One training run, from a graph and a recipe to a trained model and its record."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch

from kgelib.data.graph import Graph, Ids
from kgelib.data.loading import READER_OPTIONS, load_graph
from kgelib.data.query_index import QueryIndex
from kgelib.data.splitting import replace_splits
from kgelib.errors import KgelibError
from kgelib.evaluation.metrics import Ranks, compute_metrics
from kgelib.evaluation.ranking import compute_rank_counts, sample_triples
from kgelib.kernels.threads import limit_torch_threads
from kgelib.models.base import Model
from kgelib.pipeline import records
from kgelib.pipeline.entity_vectors import VectorSource
from kgelib.pipeline.jobs import RuntimeOptions, TrainingJob
from kgelib.pipeline.provenance import get_provenance
from kgelib.prediction.model import TrainedModel
from kgelib.recipes.registry import (
    Values,
)
from kgelib.reranking.candidates import FrequencyPrior
from kgelib.reranking.fitting import HIDDEN_FRACTION, fit_reranker, hide_triples
from kgelib.reranking.model import Reranker
from kgelib.training.checkpoints import Checkpoint
from kgelib.training.dask_backend import DaskMapper, connect_to_cluster
from kgelib.training.factory import create_model, create_trainer, resolve_device
from kgelib.training.history import History
from kgelib.training.loop import fit, is_interactive
from kgelib.training.memory import check_memory
from kgelib.training.settings import Settings
from kgelib.training.trainers.pairwise import PairwiseTrainer

#: The training triples that take the role of validation triples where the ranker has none.
MAX_HIDDEN_TRIPLES = 20_000


def run_training_job(
    job: TrainingJob,
    runtime: RuntimeOptions,
    test_last: bool = False,
    initialize: Callable[[Model], None] | None = None,
    previous: TrainedModel | None = None,
) -> tuple[TrainedModel, dict[str, Ranks]]:
    """Train `job`, and return the model at its best epoch with its test ranks under the key `best`.

    `test_last` adds the embedding's own ranks at the `last` epoch. `initialize` may modify the initial
    weights. If the graph has no validation triple, the model takes the ranker of `previous`.
    """
    start_time, graph, settings = perf_counter(), job.graph, job.settings
    if runtime.threads is not None and runtime.threads < 1:
        raise KgelibError(f"threads must be at least 1, not {runtime.threads}.")
    if runtime.on_dask and not (isinstance(settings, Settings) and settings.strategy):
        raise KgelibError("workers and scheduler distribute MapReduce shards: set strategy and shards.")
    if not len(graph.train) or len(graph.entities) < 2:
        raise KgelibError("Training needs at least one training triple and two entities.")
    device, known = resolve_device(runtime.device), QueryIndex(graph, graph.triples)
    valid, test, history, embedding = graph.valid, graph.test, History(), None
    ranks: dict[str, Ranks] = {}
    with limit_torch_threads(runtime.threads):
        provenance = get_provenance(str(device)) | {"compiled": True}
        if isinstance(settings, Settings):
            valid, test = (
                sample_triples(valid, settings.valid_sample),
                sample_triples(test, settings.test_sample),
            )
            embedding, history = _train_embedding(
                job, settings, runtime, initialize, valid, known, provenance
            )
            if len(test) and test_last:
                ranks["last"] = compute_rank_counts(embedding, test, known).compute_ranks()
            if history.best_epoch != len(history.epochs):
                embedding.load_state_dict(history.best_weights)
        reranker, summary = (
            _obtain_reranker(job, runtime, embedding, previous) if settings.rerank else (None, {})
        )
        trained = TrainedModel(embedding or FrequencyPrior(graph), graph, {}, reranker=reranker)
        if ranks and not reranker and history.best_epoch == len(history.epochs):
            ranks["best"] = ranks["last"]
        elif len(test):
            ranks["best"] = compute_rank_counts(trained.get_evaluated_model(), test, known).compute_ranks()

    trained.record = {
        "format": records.FORMAT,
        "dataset": graph.name,
        "model": job.model,
        "recipe": job.recipe,
        "experiment": [],
        "settings": settings.model_dump(),
        "seed": job.seed,
        **({"entity_vectors": job.entity_vectors.get_summary()} if job.entity_vectors else {}),
        "data": graph.stats() | {"checksum": graph.checksum},
        "parameters": trained.module.count_parameters(),
        "best_epoch": history.best_epoch,
        "stopped_by": history.stop_reason,
        **({"reranker": summary | {"kept": reranker is not None}} if settings.rerank else {}),
        "ranked": {"valid": len(valid), "test": len(test)},
        "test": compute_metrics(ranks["best"]) if ranks else None,
        **({"test_last": compute_metrics(ranks["last"])} if "last" in ranks else {}),
        "call_seconds": round(perf_counter() - start_time, 2),
        **provenance,
        "commits": history.commits or [provenance["commit"]],
        "history": history.epochs,
    }
    return trained, {name: values.astype(np.float32) for name, values in ranks.items()}


def _train_embedding(
    job: TrainingJob,
    settings: Settings,
    runtime: RuntimeOptions,
    initialize: Callable[[Model], None] | None,
    valid: Ids,
    known: QueryIndex,
    provenance: Values,
) -> tuple[Model, History]:
    """Return the embedding of `job` at its last epoch, and add the trainer's details to `provenance`."""
    check_memory(job.model, job.graph, settings, runtime.compiled)
    model = create_model(job.model, job.graph, settings, job.seed)
    if job.entity_vectors:
        job.entity_vectors.initialize_entities(model)
    if initialize:
        initialize(model)
    elif settings.transe_epochs:
        _initialize_from_transe(model, job, settings, runtime.threads)
    trainer = create_trainer(model.to(resolve_device(runtime.device)), job.graph, settings, runtime.compiled)
    provenance["compiled"] = trainer.compiled
    checkpoint = Checkpoint(runtime.checkpoint, job.fingerprint, trainer) if runtime.checkpoint else None
    with ExitStack() as stack:
        if runtime.on_dask and isinstance(trainer, PairwiseTrainer):
            client = stack.enter_context(connect_to_cluster(runtime.workers, runtime.scheduler))
            trainer.mapper = DaskMapper(client, trainer.shards)
        history = fit(trainer, valid, known, job.seed, checkpoint, runtime.progress, provenance["commit"])
    if settings.strategy and isinstance(trainer, PairwiseTrainer):
        provenance["writers"] = dict(zip(("entities", "relations"), trainer.writers.tolist(), strict=True))
    return model.eval(), history


def _obtain_reranker(
    job: TrainingJob, runtime: RuntimeOptions, embedding: Model | None, previous: TrainedModel | None
) -> tuple[Reranker | None, Values]:
    """Return a reranker for `embedding`, or None if it does not beat it, and a summary for the record."""
    graph, settings = job.graph, job.settings
    if previous and not len(graph.valid):
        source = previous
    elif embedding is None or (len(graph.valid) and settings.ranker_valid_triples):
        if shows_progress(runtime.progress):
            print("Mining path rules and fitting the ranker.", file=sys.stderr)
        reranker, summary = fit_reranker(graph, embedding, settings, job.seed)
        is_better = embedding is None or summary["valid_mrr"] > summary["embedding_valid_mrr"]
        return reranker if is_better else None, summary
    else:
        # The embedding has seen every training triple, so a second one is trained without some of them.
        count = min(int(HIDDEN_FRACTION * len(graph.train)), MAX_HIDDEN_TRIPLES)
        if not count:
            return None, {}
        hidden = hide_triples(graph, np.random.default_rng(job.seed).permutation(len(graph.train))[:count])
        settings = settings.model_copy(update={"ranker_valid_triples": count})
        source, _ = run_training_job(
            replace(job, graph=hidden, settings=settings), replace(runtime, checkpoint=None)
        )
    transferred = source.reranker and source.reranker.transfer_to_graph(source.graph.relations, graph)
    return transferred, source.record.get("reranker", {})


@torch.no_grad()
def _initialize_from_transe(model: Model, job: TrainingJob, settings: Settings, threads: int | None) -> None:
    """Copy a trained TransE's embeddings into `model`; a reciprocal relation gets the negated translation."""
    graph, dim = replace_splits(job.graph, job.graph.train), settings.dim
    overrides = {"dim": dim, "epochs": settings.transe_epochs}
    transe_job = TrainingJob.from_recipe(graph, "transe", "margin", job.seed, overrides)
    transe_job = replace(transe_job, entity_vectors=job.entity_vectors)
    transe = run_training_job(transe_job, RuntimeOptions(threads=threads, progress=False))[0].module
    model.entity.copy_(transe.entity)
    model.relation[:, :dim] = torch.cat([transe.relation, -transe.relation])[: len(model.relation)]


def shows_progress(progress: bool | None) -> bool:
    """Return whether a call with this value of `progress` prints its load report and progress bar."""
    return is_interactive() if progress is None else progress


def load_and_report(source: Any, progress: bool | None, settings: Values) -> Graph:
    """Load `source` with the reader's options, which are removed from `settings`, and print the report."""
    options = {name: settings.pop(name) for name in READER_OPTIONS if name in settings}
    graph = load_graph(source, **options)
    if graph is not source and shows_progress(progress):
        print(*graph.notes, sep="\n", file=sys.stderr)
    return graph


def train(
    graph: Any,
    model: str | type[Model] | None = None,
    recipe: str | None = None,
    *,
    seed: int = 0,
    device: str = "cpu",
    threads: int | None = None,
    compiled: bool = True,
    checkpoint: str | Path | None = None,
    progress: bool | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    entity_vectors: VectorSource | None = None,
    **settings: Any,
) -> TrainedModel:
    """Train a model on a graph.

    With neither `model` nor `recipe`, the result is ComplEx under the recipe `"compact"`, reranked with path
    rules. A named model or recipe is the embedding alone, unless `rerank=True`.

    Args:
        graph: A `Graph`, or any source that `load_graph` accepts.
        model: A name in `MODELS`, a subclass of `Model`, or `"paths"` for the reranker alone.
        recipe: The name of a set of settings, such as `"best"` or `"paper"`. For a named model the
            default is `"fast"`, or `"margin"` for TransE and MapReduce.
        seed: The seed of the initial weights and of all sampling.
        device: A torch device, such as `"cpu"` or `"cuda"`.
        threads: The number of CPU threads. The default is all cores.
        compiled: If false, run the reference implementation in torch instead of the compiled kernels.
        checkpoint: A directory for checkpoints. Repeating an interrupted call resumes from them.
        progress: Whether to print the load report and a progress bar to standard error. By default they
            appear in a terminal or a notebook.
        workers: The number of local Dask processes that run the shards of MapReduce, instead of threads.
        scheduler: The address of a Dask cluster that runs those shards.
        entity_vectors: Initial embeddings for some or all entities: a DataFrame indexed by label, a mapping
            from label to vector, or a .npz or .parquet file as `export` writes. Their width sets `dim`.
        **settings: Overrides of the recipe's settings and the model's options, such as `dim=64`.
            `columns`, `delimiter`, `encoding`, `entity_metadata`, `relation_metadata` and
            `undirected_relations` are passed to `load_graph`.

    Returns:
        The model at the epoch with the best validation MRR, or at the last if there is no validation split.

    Raises:
        KgelibError: If the graph, a name or a setting is invalid, the run exceeds memory, or it diverges.
    """
    settings["entity_vectors"] = entity_vectors
    job = TrainingJob.from_recipe(load_and_report(graph, progress, settings), model, recipe, seed, settings)
    directory = Path(checkpoint).expanduser() if checkpoint else None
    runtime = RuntimeOptions(device, threads, compiled, directory, progress, workers, scheduler)
    return run_training_job(job, runtime)[0]
