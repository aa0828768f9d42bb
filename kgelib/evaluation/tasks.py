"""The evaluation tasks other than entity ranking: relation prediction and triple classification."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from kgelib.data.graph import Graph, Ids, sort_unique
from kgelib.data.query_index import QueryIndex
from kgelib.errors import KgelibError
from kgelib.evaluation.metrics import Ranks, compute_metrics
from kgelib.evaluation.ranking import NON_FINITE_SCORES, RankCounts, compute_rank_counts, sample_triples
from kgelib.kernels.rank_counts import count_higher_scores
from kgelib.models.base import Model

Scores = NDArray[np.float32]
#: Attempts to sample a negative among the relation's heads or tails, and then among all entities.
SAMPLING_ATTEMPTS = 20
TRIPLES_PER_CHUNK = 2048
#: The size of the validation sample on which `evaluate_tasks` ranks entities and relations.
VALIDATION_SAMPLE_SIZE = 2000


def _iterate_chunks(model: Model, triples: Ids, chunk_size: int) -> Iterator[tuple[slice, torch.Tensor]]:
    """Yield each chunk's rows, and its ids on the model's device with shape (3, chunk_size)."""
    ids = torch.tensor(triples, device=model.eval().entity.device)
    for start in range(0, len(triples), chunk_size):
        yield slice(start, start + chunk_size), ids[start : start + chunk_size].T


@torch.no_grad()
def _score_triples(model: Model, triples: Ids) -> Scores:
    """Return the score of each of `triples`, or raise `KgelibError` if one is not finite."""
    chunks = _iterate_chunks(model, triples, TRIPLES_PER_CHUNK)
    scores = torch.cat([model.score_triples(*ids) for _, ids in chunks]).cpu().numpy()
    if not np.isfinite(scores).all():
        raise KgelibError(NON_FINITE_SCORES)
    return scores


def compute_mean_relation_scores(model: Model, graph: Graph) -> Scores:
    """Return the mean score of each relation's training triples, or 0 for a relation that has none."""
    relations, relation_count = graph.train[:, 1], len(graph.relations)
    sums = np.bincount(relations, _score_triples(model, graph.train), relation_count)
    return (sums / np.bincount(relations, minlength=relation_count).clip(1)).astype(np.float32)


@torch.no_grad()
def compute_relation_rank_counts(
    model: Model, graph: Graph, triples: Ids, offsets: Scores | None = None
) -> RankCounts:
    """Rank each triple's relation among all relations, after subtracting each relation's entry of `offsets`.

    The filter removes the other relations that link the same head and tail.
    """
    relation_count = len(graph.relations)
    keys, relations = sort_unique(graph.pack_triples(graph.triples)), triples[:, 1].copy()
    pair_keys, known_relations = graph.pack_triples(triples) - relations, keys % relation_count
    starts, stops = np.searchsorted(keys, pair_keys), np.searchsorted(keys, pair_keys + relation_count)
    counts = np.empty((len(triples), 2, 2), np.int32)
    chunk_size = max(16, min(TRIPLES_PER_CHUNK, 2**18 // relation_count))
    for rows, (heads, _, tails) in _iterate_chunks(model, triples, chunk_size):
        scores = model.score_relations(heads, tails).cpu().numpy()
        if offsets is not None:
            scores -= offsets
        filters = starts[rows], stops[rows], known_relations
        if not count_higher_scores(scores, np.arange(len(scores)), relations[rows], *filters, counts[rows]):
            raise KgelibError(NON_FINITE_SCORES)
    return RankCounts(counts[:, None])


def get_negative_triples(graph: Graph, split: str) -> Ids:
    """Return the source's negatives for `split`, or else one deterministic corruption of each triple.

    A corruption occurs in no split. If possible, its new entity has that role for the relation elsewhere.
    """
    if split in graph.negatives:
        return graph.negatives[split]
    positives, rng = graph.split(split), np.random.default_rng(0)
    known_keys, entity_count = sort_unique(graph.pack_triples(graph.triples)), len(graph.entities)
    negatives, pending = positives.copy(), np.arange(len(positives))
    role_keys = (graph.triples[:, 1:2] * 2 + np.arange(2)) * entity_count + graph.triples[:, ::2]
    roles, role_entities = np.divmod(sort_unique(role_keys.ravel()), entity_count)
    for attempt in range(2 * SAMPLING_ATTEMPTS):
        rows, sides = positives[pending], rng.integers(2, size=len(pending))
        if attempt < SAMPLING_ATTEMPTS:
            starts, stops = (np.searchsorted(roles, rows[:, 1] * 2 + sides + step) for step in (0, 1))
            replacements = role_entities[rng.integers(starts, stops)]
        else:
            replacements = rng.integers(entity_count, size=len(rows))
        rows[np.arange(len(rows)), 2 * sides] = replacements
        negatives[pending], keys = rows, graph.pack_triples(rows)
        pending = pending[known_keys.take(np.searchsorted(known_keys, keys), mode="clip") == keys]
    return np.delete(negatives, pending, axis=0)


def find_best_threshold(scores: Scores, is_positive: NDArray[np.bool_]) -> float:
    """Return the midpoint between two `scores` that maximizes the accuracy of `scores > threshold`."""
    values, indices = np.unique(scores.astype(np.float64), return_inverse=True)
    gains = np.concatenate([[0], np.cumsum(np.bincount(indices, np.where(is_positive, -1, 1)))])
    thresholds = np.concatenate([[-np.inf], (values[:-1] + values[1:]) / 2, [np.inf]])
    return float(thresholds[gains.argmax()])


def _score_with_negatives(model: Model, graph: Graph, split: str) -> tuple[Ids, Scores, NDArray[np.bool_]]:
    """Return the positive and negative triples of `split`, their scores, and which are positive."""
    positives = graph.split(split)
    if not len(positives):
        raise KgelibError(f"Triple classification needs {split} triples, and the graph has none.")
    triples = np.concatenate([positives, get_negative_triples(graph, split)])
    return triples, _score_triples(model, triples), np.arange(len(triples)) < len(positives)


def fit_thresholds(model: Model, graph: Graph) -> NDArray[np.float64]:
    """Fit one threshold per relation on validation data; a relation with one class gets the global one."""
    triples, scores, is_positive = _score_with_negatives(model, graph, "valid")
    thresholds = np.full(len(graph.relations), find_best_threshold(scores, is_positive))
    order = np.argsort(triples[:, 1])
    for rows in np.split(order, np.flatnonzero(np.diff(triples[order, 1])) + 1):
        if 0 < is_positive[rows].sum() < len(rows):
            thresholds[triples[rows[0], 1]] = find_best_threshold(scores[rows], is_positive[rows])
    return thresholds


def evaluate_classification(model: Model, graph: Graph, split: str = "test") -> dict[str, Any]:
    """Return the accuracy on `split`: over all triples, and over those whose entities occur in training."""
    triples, scores, is_positive = _score_with_negatives(model, graph, split)
    is_correct = (scores > fit_thresholds(model, graph)[triples[:, 1]]) == is_positive
    is_seen = np.isin(triples[:, ::2], graph.train[:, ::2]).all(axis=1)
    return {
        "accuracy": float(is_correct.mean()),
        "accuracy_seen": float(is_correct[is_seen].mean()) if is_seen.any() else None,
        "true": int(is_positive.sum()),
        "false": int((~is_positive).sum()),
        "negatives": "given" if split in graph.negatives else "generated",
    }


def evaluate_tasks(model: Model, graph: Graph, triples: Ids, entity_ranks: Ranks) -> dict[str, Any]:
    """Return the MapReduce paper's three tasks on the test `triples`, and under `valid` on validation data.

    `entity_ranks` are the ranks of `triples`. Keys with the suffix `_seen` cover the triples whose entities
    occur in training. `relation_centered` ranks relations by their score minus their mean training score,
    because a loss that corrupts only entities does not make the scores of two relations comparable.
    """
    offsets = compute_mean_relation_scores(model, graph)

    def evaluate_split(split: str, triples: Ids, entity_ranks: Ranks) -> dict[str, Any]:
        is_seen = np.isin(triples[:, ::2], graph.train[:, ::2]).all(axis=1)
        results: dict[str, Any] = {
            "classification": evaluate_classification(model, graph, split),
            "seen_triples": int(is_seen.sum()),
        }
        for task, ranks in {
            "entity": entity_ranks,
            "relation": compute_relation_rank_counts(model, graph, triples).compute_ranks(),
            "relation_centered": compute_relation_rank_counts(model, graph, triples, offsets).compute_ranks(),
        }.items():
            results[task] = compute_metrics(ranks)
            results[f"{task}_seen"] = compute_metrics(ranks[is_seen]) if is_seen.any() else None
        return results

    valid = sample_triples(graph.valid, VALIDATION_SAMPLE_SIZE)
    valid_ranks = compute_rank_counts(model, valid, QueryIndex(graph, graph.triples)).compute_ranks()
    test_results = evaluate_split("test", triples, entity_ranks)
    return test_results | {"valid": evaluate_split("valid", valid, valid_ranks)}
