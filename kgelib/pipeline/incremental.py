"""New models derived from a trained one, with more triples or on another graph."""

import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import normalize

from kgelib.data.columns import Columns
from kgelib.data.graph import COLUMNS, SPLITS, Graph, Ids
from kgelib.data.loading import load_graph
from kgelib.data.metadata import add_metadata
from kgelib.data.query_index import add_inverse_triples
from kgelib.data.reading import read_triples
from kgelib.data.splitting import replace_splits
from kgelib.data.tables import ReadContext
from kgelib.data.undirected import add_reverse_triples
from kgelib.errors import KgelibError
from kgelib.models.base import Model
from kgelib.pipeline.jobs import RuntimeOptions, TrainingJob
from kgelib.pipeline.records import Record
from kgelib.pipeline.training import run_training_job, shows_progress
from kgelib.prediction.model import TrainedModel
from kgelib.prediction.serialization import create_module
from kgelib.reranking.settings import PATHS_MODEL, create_rerank_recipe
from kgelib.training.settings import RERANK_SETTINGS, Settings, parse_settings

#: An update resets the optimizer, whose first steps at the full learning rate would destroy the weights.
LEARNING_RATE_FACTOR = 0.3
EPOCH_FACTOR = 1 / 3


def update(
    model: TrainedModel,
    triples: Any,
    *,
    columns: Columns | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    entity_metadata: Any = None,
    relation_metadata: Any = None,
    train_on_held_out: bool = False,
    seed: int = 0,
    device: str = "cpu",
    threads: int | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> TrainedModel:
    """Continue training from a model's weights, on its graph extended with more triples.

    A triple that the graph already has stays in its split. A new one joins the split that its `split` column
    names, or else the training split. Training takes a third of the first run's epochs at 0.3 of its
    learning rate, and a reranker is fitted again. `seed`, `device`, `threads` and `progress` are as in
    `train`.

    Args:
        model: The model to start from. It is not modified.
        triples: Any source that `read_triples` accepts. It may have new entities and relations.
        columns: The head, relation and tail columns of `triples`, by name or position.
        delimiter: The character between the cells of a text file.
        encoding: The encoding of a text file.
        entity_metadata: Names and types to add or replace, as for `load_graph`. The model's others are kept.
        relation_metadata: The same for relations.
        train_on_held_out: If true, all of `triples` become training triples, whatever their split.
        **settings: Overrides of the model's settings.

    Returns:
        A new model, in which existing entities and relations keep their ids.

    Raises:
        KgelibError: If `triples` is unreadable, or a setting is invalid or changes the model's structure.
    """
    record, name = model.record, model.record["model"]
    values = dict(record["settings"])
    if "updated_from" not in record and name != PATHS_MODEL:
        values["learning_rate"] *= LEARNING_RATE_FACTOR
        values["epochs"] = max(3, round(len(record["history"]) * EPOCH_FACTOR))
    old_settings = parse_settings(values, name)
    if settings.get("rerank", old_settings.rerank) != old_settings.rerank:
        values = {key: value for key, value in values.items() if key not in RERANK_SETTINGS}
        values |= create_rerank_recipe(record["data"], True) if settings["rerank"] else {}
    new_settings = parse_settings(values | settings, name)
    if isinstance(old_settings, Settings) and isinstance(new_settings, Settings):
        for key, value in old_settings.get_structure().items():
            if new_settings.get_structure()[key] != value:
                raise KgelibError(f"An update cannot change {key} from {value!r}. Train a new model instead.")
    frame = read_triples(triples, columns=columns, delimiter=delimiter, encoding=encoding, keep_split=True)
    graph = extend_graph(model.graph, frame, train_on_held_out)
    graph = add_metadata(graph, entity_metadata, relation_metadata, ReadContext(encoding=encoding))
    if shows_progress(progress):
        print(*graph.notes[len(model.graph.notes) :], sep="\n", file=sys.stderr)
    job = TrainingJob(graph, name, record["recipe"], new_settings, seed)
    runtime = RuntimeOptions(device, threads, progress=progress)
    previous = model if old_settings.rerank else None  # otherwise it has no ranker to pass on
    updated, _ = run_training_job(job, runtime, False, partial(_copy_weights, model.module), previous)
    updated.record["updated_from"] = record["data"]["checksum"]
    return updated


def extend_graph(graph: Graph, frame: pd.DataFrame, train_on_held_out: bool) -> Graph:
    """Return `graph` with the triples of `frame` added to its splits by the rules of `update`."""
    entities = graph.entity_index.append(pd.Index(pd.concat([frame["head"], frame["tail"]]))).unique()
    relations = graph.relation_index.append(pd.Index(frame["relation"])).unique()
    graph = replace(graph, entities=entities.tolist(), relations=relations.tolist())
    indexes = zip(COLUMNS, (entities, relations, entities), strict=True)
    rows = np.column_stack([index.get_indexer(pd.Index(frame[column])) for column, index in indexes])
    if train_on_held_out or "split" not in frame:
        frame = frame.assign(split="train")

    def subtract_triples(triples: Ids, excluded: Ids) -> Ids:
        return triples[~np.isin(graph.pack_triples(triples), graph.pack_triples(excluded))]

    splits = {split: graph.split(split) for split in SPLITS}
    if train_on_held_out:
        moved = add_reverse_triples(graph, rows)
        splits |= {split: subtract_triples(splits[split], moved) for split in ("valid", "test")}
    # Training comes last, so that a new triple that is listed under two splits is held out.
    for split in reversed(SPLITS):
        additions = np.unique(
            add_reverse_triples(graph, rows[(frame["split"] == split).to_numpy(bool)]), axis=0
        )
        additions = subtract_triples(additions, np.concatenate([*splits.values()]))
        splits[split] = np.concatenate([splits[split], additions])
    changes = ", ".join(f"{len(splits[split]) - len(graph.split(split)):+,} {split}" for split in SPLITS)
    held_out_count = len(rows) - len(
        subtract_triples(rows, np.concatenate([splits["valid"], splits["test"]]))
    )
    summary = (
        f"Triples read for an update: {len(rows):,}, of which {held_out_count:,} are held out: {changes}."
    )
    return replace(
        graph,
        name=f"{graph.name.removesuffix('-updated')}-updated",
        **splits,  # type: ignore[arg-type]
        negatives={split: subtract_triples(triples, rows) for split, triples in graph.negatives.items()},
        notes=(*graph.notes, summary, *frame.attrs["notes"]),
    )


def refit(
    model: TrainedModel, *, device: str = "cpu", threads: int | None = None, progress: bool | None = None
) -> TrainedModel:
    """Repeat a model's training on all its triples, the held-out ones included, up to its best epoch.

    `device`, `threads` and `progress` are as in `train`.

    Args:
        model: The model whose settings, seed and calibrations are reused.

    Returns:
        A new model with no validation or test split, or `model` itself if it has none. Its `record["test"]`
        is None, and `record["before_refit"]` holds the held-out metrics of `model`.
    """
    record, name = model.record, model.record["model"]
    if len(model.graph.train) == len(model.graph.triples):
        return model
    with suppress(KgelibError):  # too few validation triples: neither model gives probabilities
        model.calibrate()
    notes = (*model.graph.notes, "A refit moved the validation and test triples to training.")
    graph = replace(replace_splits(model.graph, model.graph.triples), notes=notes)
    epochs = {"epochs": record["best_epoch"]} if record["history"] else {}
    job = TrainingJob(
        graph, name, record["recipe"], parse_settings(record["settings"] | epochs, name), record["seed"]
    )
    # These models did not start from random weights, so their settings do not describe all of their training.
    origins: Record = {key: record[key] for key in ("updated_from", "entity_vectors") if key in record}
    initialize = partial(_copy_weights, model.module) if origins else None
    refitted, _ = run_training_job(
        job, RuntimeOptions(device, threads, progress=progress), False, initialize, model
    )
    refitted.calibrations = {
        kind: calibration.exclude_held_out() for kind, calibration in model.calibrations.items()
    }
    refitted.record["before_refit"] = {key: record[key] for key in ("test", "ranked", "data", "best_epoch")}
    refitted.record |= origins
    return refitted


def add_triples(
    model: TrainedModel,
    triples: Any,
    *,
    columns: Columns | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    entity_metadata: Any = None,
) -> TrainedModel:
    """Add triples and their new entities to a model's graph, with no gradient step.

    Path rules use the triples at once. A new entity's embedding is inferred from those of its neighbors.
    `columns`, `delimiter`, `encoding` and `entity_metadata` are as in `update`.

    Args:
        model: The model to start from. It is not modified.
        triples: Any source that `read_triples` accepts. The splits are as in `update`.

    Returns:
        A new model. Its `record["test"]` is None, since `evaluate` now uses more triples.

    Raises:
        KgelibError: If `triples` is unreadable or has a new relation.
    """
    frame = read_triples(triples, columns=columns, delimiter=delimiter, encoding=encoding, keep_split=True)
    old_graph, graph = model.graph, extend_graph(model.graph, frame, False)
    graph = add_metadata(graph, entity_metadata, None, ReadContext(encoding=encoding))
    for relation in graph.relations[len(old_graph.relations) :]:
        raise KgelibError(f"The relation {relation!r} is new, and needs training: use update.")
    record = _derive_record(model, graph)
    module = create_module(graph, record)
    if record["model"] != PATHS_MODEL:
        _copy_weights(model.module, module)
        _infer_embeddings(module.eval(), graph, len(old_graph.entities))
    return TrainedModel(module, graph, record, model.calibrations, model.reranker)


def apply_to_graph(model: TrainedModel, graph: Any, **options: Any) -> TrainedModel:
    """Return a "paths" model for another graph, whose relations are matched by label.

    The ranker is unchanged. Rules are counted again, on its graph and the training triples of `graph`.

    Args:
        model: A model that was trained as "paths".
        graph: A `Graph`, or any source that `load_graph` accepts.
        **options: The options of `load_graph`.

    Raises:
        KgelibError: If `model` has an embedding, or the graphs have no relation in common.
    """
    if model.record["model"] != PATHS_MODEL or not model.reranker:
        raise KgelibError(
            'An embedding is tied to its entities. Use add_triples, or train the model "paths".'
        )
    graph, source = load_graph(graph, **options), model.graph
    relations = graph.relation_index.get_indexer(source.relation_index)[source.triples[:, 1]]
    if not (relations >= 0).any():
        raise KgelibError(f"The graph has none of the model's relations, such as {source.relations[0]!r}.")
    shifted = np.insert(source.triples[:, ::2] + len(graph.entities), 1, relations, axis=1)[relations >= 0]
    entities = list(map(str, range(len(graph.entities) + len(source.entities))))
    union = replace_splits(replace(graph, entities=entities), np.concatenate([graph.train, shifted]))
    record = _derive_record(model, graph)
    record.pop("before_refit", None)  # its metrics describe the other graph
    reranker = model.reranker.transfer_to_graph(source.relations, union)
    return TrainedModel(create_module(graph, record), graph, record, reranker=reranker)


def _derive_record(model: TrainedModel, graph: Graph) -> Record:
    """Return the record of `model` for use on `graph`, without the metrics of its own graph."""
    record = {key: value for key, value in model.record.items() if key not in ("test_last", "inductive")}
    data = graph.stats() | {"checksum": graph.checksum}
    return record | {
        "dataset": graph.name,
        "data": data,
        "test": None,
        "derived_from": record["data"]["checksum"],
    }


@torch.no_grad()
def _infer_embeddings(module: Model, graph: Graph, first_new_id: int) -> None:
    """Set each new entity to the mean of the queries that it answers, which have old entities as anchors.

    An entity gets the mean embedding if it has no such query, or if queries are not comparable with entities.
    """
    old, new = module.entity[:first_new_id], module.entity[first_new_id:]
    new[:] = old.mean(0)
    rows = add_inverse_triples(graph.train[graph.train[:, ::2].max(1) >= first_new_id], len(graph.relations))
    anchors, relations, answers = torch.from_numpy(rows[rows[:, 0] < first_new_id]).T
    if module.has_encoder or module.is_path_based or not len(answers):
        return
    queries = module.compute_queries(anchors, relations)
    if queries.shape[1] == old.shape[1]:
        ids, indices, counts = (answers - first_new_id).unique(return_inverse=True, return_counts=True)
        means = queries.new_zeros(len(ids), old.shape[1]).index_add_(0, indices, queries) / counts[:, None]
        # A dot product fixes only the direction.
        new[ids] = normalize(means) * old.norm(dim=1).median() if module.has_dot_product_score else means


@torch.no_grad()
def _copy_weights(source: Model, target: Model) -> None:
    """Copy the weights of `source` into `target`, which may have more entities and relations."""
    # A new entity starts near the mean embedding. At zero it could outscore every known answer.
    target.entity.add_(source.entity.mean(0).cpu() - target.entity.mean(0))
    source_state = source.state_dict()
    for name, weights in target.state_dict().items():
        source_weights = source_state[name]
        if name == "entity":
            weights[: len(source_weights)] = source_weights
        elif weights.shape == source_weights.shape:
            weights.copy_(source_weights)
        else:
            # The table has a block of rows for the relations, then one for their reciprocals.
            source_blocks = source_weights.split(source.config.relation_count)
            blocks = weights.split(target.config.relation_count)
            for block, source_block in zip(blocks, source_blocks, strict=True):
                block[: len(source_block)] = source_block
