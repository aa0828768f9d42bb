"""Evaluation of a model that was trained by another library, from its scores alone."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kgelib.data.graph import Ids
from kgelib.data.loading import load_graph
from kgelib.data.lookup import UNKNOWN_ID, Labels
from kgelib.data.query_index import QueryIndex
from kgelib.errors import KgelibError
from kgelib.evaluation.metrics import DEFAULT_HITS, create_metrics
from kgelib.evaluation.ranking import Selection, count_competitors, get_query_chunk_size
from kgelib.prediction.evaluation_set import create_evaluation_set
from kgelib.prediction.labels import Triples

ScoreFunction = Callable[[Ids, Ids, str], Any]


def evaluate_scores(
    graph: Any,
    score_function: ScoreFunction,
    split: Triples = "test",
    *,
    entity_to_id: Mapping[str, int] | None = None,
    relation_to_id: Mapping[str, int] | None = None,
    batch_size: int | None = None,
    candidates: Labels = None,
    hits: int | Iterable[int] = DEFAULT_HITS,
    filtered: bool = True,
    side: str = "both",
    ties: str = "mean",
    sample: int | None = None,
    skip_unknown: bool = False,
    interval: bool | None = None,
) -> dict[str, float]:
    """Evaluate any model by the protocol of `TrainedModel.evaluate`, which describes the other arguments.

    Args:
        graph: A `Graph`, or any source that `load_graph` accepts.
        score_function: Called as `score_function(entity_ids, relation_ids, side)` with two NumPy arrays of
            one length. It returns an array or a tensor with a row for each query and a column for each entity
            id, where higher is more plausible. The side "tail" asks for (entity, relation, ?), and "head" for
            (?, relation, entity). It is called in this thread, without gradients.
        entity_to_id: The model's id of each label, if that is not its position in `graph.entities`. An entity
            that it lacks is not a candidate, and counts as an unknown label in a triple.
        relation_to_id: Likewise for `graph.relations`.
        batch_size: The maximum number of queries in a call.

    Returns:
        The metrics and counts of `TrainedModel.evaluate`.

    Raises:
        KgelibError: If the scores have a wrong shape or a NaN, or for the reasons of `TrainedModel.evaluate`.
    """
    graph, metrics = load_graph(graph), create_metrics(hits)
    if batch_size is not None and batch_size < 1:
        raise KgelibError(f"batch_size must be at least 1, not {batch_size}.")
    sizes = entity_count, relation_count = len(graph.entities), len(graph.relations)
    entity_ids = _map_ids(graph.entities, entity_to_id)
    relation_ids = _map_ids(graph.relations, relation_to_id)
    column_count = entity_count if entity_to_id is None else int(max(entity_to_id.values(), default=0)) + 1
    subset = create_evaluation_set(graph, split, skip_unknown)
    is_unknown = (entity_ids[subset.triples[:, ::2]] == UNKNOWN_ID).any(1)
    is_unknown |= relation_ids[subset.triples[:, 1]] == UNKNOWN_ID
    if is_unknown.any() and not skip_unknown:
        example = graph.decode_triples(subset.triples[is_unknown][:1]).iloc[0].tolist()
        raise KgelibError(
            f"entity_to_id or relation_to_id lacks a label of {is_unknown.sum():,} triples, such as "
            f"{example}. skip_unknown=True skips and counts them."
        )
    subset = subset.skip_triples(is_unknown, "skipped_unknown")
    subset = subset.select_targets(side, candidates, sample, skip_unknown)
    if not (is_candidate := entity_ids != UNKNOWN_ID).all():
        is_candidate &= True if candidates is None else subset.selection.is_candidate
        subset = replace(subset, selection=Selection(side, is_candidate))

    def score_queries(anchors: Ids, relations: Ids) -> torch.Tensor:
        parts = []
        # The relations ascend, so the tail queries come first.
        for query_side, rows in ("tail", relations < relation_count), ("head", relations >= relation_count):
            if rows.any():
                ids = entity_ids[anchors[rows]], relation_ids[relations[rows] % relation_count]
                parts.append(_validate_scores(score_function(*ids, query_side), (len(ids[0]), column_count)))
        scores = parts[0] if len(parts) == 1 else torch.cat(parts)
        return scores if entity_to_id is None else scores[:, entity_ids]

    known = QueryIndex(graph, subset.graph.triples)
    chunk_size = batch_size or get_query_chunk_size(entity_count)
    counts = count_competitors(score_queries, sizes, subset.triples, known, chunk_size, subset.selection)
    return subset.summarize_ranks(counts, filtered, ties, metrics, interval)


def _map_ids(labels: list[str], label_to_id: Mapping[str, int] | None) -> Ids:
    """Return the id in `label_to_id` of each of `labels`, or `UNKNOWN_ID`. None keeps their positions."""
    if label_to_id is None:
        return np.arange(len(labels))
    ids = {str(label): value for label, value in label_to_id.items()}
    return np.array([ids.get(label, UNKNOWN_ID) for label in labels], np.int64)


def _validate_scores(result: Any, shape: tuple[int, int]) -> torch.Tensor:
    """Return `result` as a finite CPU tensor of `shape` with the same order, or raise `KgelibError`."""
    try:
        scores = result.detach().cpu() if torch.is_tensor(result) else torch.from_numpy(np.array(result))
    except (TypeError, ValueError) as error:
        raise KgelibError(f"score_function must return an array of numbers: {error}") from None
    if scores.shape != shape:
        raise KgelibError(
            f"score_function returned the shape {tuple(scores.shape)} for {shape[0]:,} queries and "
            f"{shape[1]:,} entities. It must have a row for each query and a column for each entity."
        )
    # Rounding wider scores to float32 would create ties.
    scores = scores if scores.dtype == torch.float32 else scores.double()
    if not scores.sum().isfinite():
        if scores.isnan().any():
            raise KgelibError("score_function returned a NaN score.")
        # The lowest finite value is reserved for entities that are not candidates.
        lowest = torch.tensor(torch.finfo(scores.dtype).min, dtype=scores.dtype)
        scores = scores.clamp(lowest.nextafter(-lowest), -lowest)
    return scores.contiguous()
