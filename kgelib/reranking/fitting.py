"""Fitting a reranker: on folds of the training triples without an embedding, then on validation triples."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from kgelib.data.graph import Graph, Ids
from kgelib.data.query_index import QueryIndex, add_inverse_triples
from kgelib.data.undirected import add_reverse_triples
from kgelib.evaluation.ranking import get_query_chunk_size, sample_triples
from kgelib.kernels.threads import open_thread_pool
from kgelib.models.base import Model
from kgelib.reranking.candidates import FEATURE_GROUPS, CandidateGenerator, get_row_queries
from kgelib.reranking.kernels.buffers import Floats
from kgelib.reranking.kernels.columns import FEATURE_COUNT, LOG_PROBABILITY, SCORE
from kgelib.reranking.model import FOLD_COUNT, Reranker, get_folds
from kgelib.reranking.ranker import Examples, Ranker, fit_ranker
from kgelib.reranking.settings import RerankSettings

#: One training fold hides at most this fraction of the training triples.
HIDDEN_FRACTION = 0.1
MIN_FOLD_QUERIES, PRETRAINED_RANKER_COUNT = 4000, 2
LEARNING_RATE = 0.015
#: The weights of the embedding beside a pretrained ranker from which fine-tuning may start.
EMBEDDING_WEIGHTS = (0.2, 0.5, 0.8)


def collect_examples(generator: CandidateGenerator, triples: Ids, held_out: Ids) -> Examples:
    """Return the queries that have one of `triples` as a candidate, without other `held_out` answers."""
    graph = generator.graph
    true_index, held_out_index = QueryIndex(graph, triples), QueryIndex(graph, held_out)
    queries = true_index.get_queries()
    queries = queries[np.argsort(queries[:, 1], kind="stable")]

    def collect_chunk(chunk: Ids) -> Examples:
        candidates = generator.generate_candidates(chunk)[1]
        indices = get_row_queries(candidates.offsets)
        keys = indices * len(graph.entities) + candidates.entities
        is_true, is_held_out = (
            np.isin(keys, np.dot([len(graph.entities), 1], index.get_answer_pairs(*chunk.T)))
            for index in (true_index, held_out_index)
        )
        is_included = ~candidates.is_known & (is_true | ~is_held_out)
        has_answer = np.bincount(indices[is_true & is_included], minlength=len(chunk)) > 0
        is_included &= has_answer[indices]
        row_counts = np.bincount(indices[is_included], minlength=len(chunk))[has_answer]
        return Examples(chunk[has_answer], row_counts, candidates.features[is_included], is_true[is_included])

    size = get_query_chunk_size(len(graph.entities))
    with open_thread_pool() as run_jobs:
        return _concatenate_examples(
            run_jobs(
                [
                    partial(collect_chunk, queries[start : start + size])
                    for start in range(0, len(queries), size)
                ]
            )
        )


def _concatenate_examples(parts: list[Examples]) -> Examples:
    empty = Examples(
        np.empty((0, 2), np.int64),
        np.empty(0, np.int64),
        np.empty((0, FEATURE_COUNT), np.float32),
        np.empty(0, np.bool_),
    )
    return Examples(*map(np.concatenate, zip(empty, *parts, strict=True)))


def hide_triples(graph: Graph, indices: Ids) -> Graph:
    """Return `graph` with the training triples at `indices` as its validation split, and no test split."""
    hidden = add_reverse_triples(graph, graph.train[indices])
    is_visible = ~np.isin(graph.pack_triples(graph.train), graph.pack_triples(hidden))
    return replace(graph, train=graph.train[is_visible], valid=hidden, test=hidden[:0], negatives={})


def _collect_training_examples(graph: Graph, settings: RerankSettings, seed: int) -> Examples:
    """Hide the training triples fold by fold, and collect their examples with rules from the others."""
    indices = np.random.default_rng(seed).permutation(len(graph.train))[: settings.ranker_train_triples]
    fold_count = int(np.ceil(len(indices) / max(HIDDEN_FRACTION * len(graph.train), 1)))
    # Each fold has its own rules, and so a share of the time for mining.
    query_count = max(
        settings.rule_queries // max(fold_count, 1), min(settings.rule_queries, MIN_FOLD_QUERIES)
    )
    settings = settings.model_copy(update={"rule_queries": query_count})
    folds = (hide_triples(graph, fold) for fold in np.array_split(indices, max(fold_count, 1)) if len(fold))
    return _concatenate_examples(
        [collect_examples(CandidateGenerator(g, None, settings), g.valid, g.valid) for g in folds]
    )


def _fit_rankers(
    rankers: list[Ranker],
    examples: Examples,
    omitted: set[str | None],
    learning_rate: float,
    seed: int,
    cross_fit: bool = False,
    embedding_weights: Sequence[float] = (0.5,) * FOLD_COUNT,
) -> None:
    """Fit `rankers` in parallel, without the `omitted` groups. With `cross_fit`, each leaves out its fold."""
    is_enabled, folds = np.ones(FEATURE_COUNT, np.bool_), get_folds(examples.queries)
    for group in omitted - {None}:
        is_enabled[FEATURE_GROUPS[str(group)]] = False

    def fit_one(index: int, ranker: Ranker) -> None:
        ranker.enable_features(examples.features, is_enabled, embedding_weights[index])
        query_indices = np.flatnonzero(folds != (index if cross_fit else -1))
        fit_ranker(ranker, examples, query_indices, learning_rate, [seed, index])

    with open_thread_pool() as run_jobs:
        run_jobs([partial(fit_one, *item) for item in enumerate(rankers) if len(folds)])


def _pretrain_rankers(graph: Graph, settings: RerankSettings, seed: int) -> tuple[list[Ranker], int]:
    """Return a ranker for each fold, fitted on training triples if any, and the number of their queries."""
    rankers = [
        Ranker(2 * len(graph.relations), settings.ranker_width, seed + index) for index in range(FOLD_COUNT)
    ]
    examples = _collect_training_examples(graph, settings, seed)
    if len(examples.queries):
        rankers = rankers[:PRETRAINED_RANKER_COUNT]
        _fit_rankers(rankers, examples, {"embedding", settings.omit_features}, LEARNING_RATE, seed)
    return [deepcopy(rankers[index % len(rankers)]) for index in range(FOLD_COUNT)], len(examples.queries)


def _sum_reciprocal_ranks(examples: Examples, scores: Floats) -> NDArray[np.floating]:
    """Return each fold's sum of the true candidates' filtered reciprocal ranks by `scores`, last in ties."""
    indices = np.repeat(np.arange(len(examples.queries)), examples.row_counts)
    is_true = examples.is_true[np.lexsort((examples.is_true, -scores, indices))]
    false_counts = np.concatenate([[0], np.cumsum(~is_true)])
    earlier_counts = false_counts[np.cumsum(examples.row_counts) - examples.row_counts][indices]
    ranks = (1 + false_counts[:-1] - earlier_counts)[is_true]
    return np.bincount(get_folds(examples.queries)[indices[is_true]], 1 / ranks, FOLD_COUNT)


def _compute_held_out_logits(reranker: Reranker, examples: Examples) -> Floats:
    row_queries = np.repeat(examples.queries, examples.row_counts, 0)
    return reranker.compute_logits(examples.features, row_queries, held_out=True).numpy()


def _select_embedding_weights(reranker: Reranker, examples: Examples) -> list[float]:
    """Return for each fold the one of `EMBEDDING_WEIGHTS` that ranks the other folds of `examples` best."""
    logits, scores = _compute_held_out_logits(reranker, examples), examples.features[:, LOG_PROBABILITY]
    sums = np.array(
        [_sum_reciprocal_ranks(examples, (1 - w) * logits + w * scores) for w in EMBEDDING_WEIGHTS]
    )
    return [EMBEDDING_WEIGHTS[index] for index in (sums.sum(1, keepdims=True) - sums).argmax(0)]


def fit_reranker(
    graph: Graph, embedding: Model | None, settings: RerankSettings, seed: int
) -> tuple[Reranker, dict[str, Any]]:
    """Fit a reranker of `embedding` to the training and validation triples of `graph`.

    Returns:
        The reranker, and a summary for the record. Its `valid_mrr` comes from held-out folds, and its
        `embedding_valid_mrr` from the same candidates. Both count an answer that is no candidate as 0, and
        neither filters test triples.
    """
    start_time = perf_counter()
    rankers, pretraining_count = _pretrain_rankers(graph, settings, seed)
    generator = CandidateGenerator(graph, embedding, settings)
    reranker = Reranker(settings, generator.rules, nn.ModuleList(rankers))
    valid = sample_triples(graph.valid, settings.ranker_valid_triples)
    examples = collect_examples(generator, valid, graph.valid)
    # A few validation queries must not overwrite what many training queries have taught.
    learning_rate = LEARNING_RATE * len(examples.queries) / max(len(examples.queries) + pretraining_count, 1)
    weights = _select_embedding_weights(reranker, examples) if pretraining_count else [0.5] * FOLD_COUNT
    omitted: set[str | None] = {None if embedding else "embedding", settings.omit_features}
    _fit_rankers(rankers, examples, omitted, learning_rate, seed, cross_fit=True, embedding_weights=weights)
    answer_count = len(np.unique(add_inverse_triples(valid, len(graph.relations)), axis=0))
    scores = {
        "valid_mrr": _compute_held_out_logits(reranker, examples),
        "embedding_valid_mrr": examples.features[:, SCORE],
    }
    summary = {
        name: float(_sum_reciprocal_ranks(examples, values).sum()) / answer_count if len(valid) else None
        for name, values in scores.items()
    }
    rule_count = int(np.count_nonzero(generator.rules.counts[:, 0]))
    return reranker, summary | {"rules": rule_count, "seconds": round(perf_counter() - start_time, 2)}
