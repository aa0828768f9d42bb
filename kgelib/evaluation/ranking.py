"""The raw and filtered rank of each true answer among all entities, or among chosen candidates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import isfinite
from operator import call

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgelib.data.graph import Ids
from kgelib.data.query_index import QueryIndex, add_inverse_triples
from kgelib.errors import KgelibError, create_unknown_name_error
from kgelib.kernels.rank_counts import count_higher_scores, count_higher_scores_in_torch
from kgelib.kernels.threads import Jobs, open_thread_pool
from kgelib.models.base import Model

#: For each value of `ties`, the fraction of the tied candidates that is ranked above the target.
TIE_WEIGHTS = {"mean": 0.5, "best": 0.0, "worst": 1.0}
#: The columns of a rank array that each value of `side` selects.
SIDES = {"both": slice(0, 2), "head": slice(0, 1), "tail": slice(1, 2)}
NOT_RANKED = -1
NON_FINITE_SCORES = (
    "The model gives NaN or infinite scores. Its training has diverged: try a lower learning_rate."
)


@dataclass(frozen=True)
class RankCounts:
    """The number of candidates that score above, and equal to, the head and the tail of each triple."""

    #: Axes: triple, side, (raw, filtered), (higher, tied). A target that was not selected has `NOT_RANKED`.
    counts: NDArray[np.int32]

    def compute_ranks(self, filtered: bool = True, ties: str = "mean") -> NDArray[np.float64]:
        """Return the rank of each triple's head and tail, or NaN, with shape (triple_count, 2)."""
        if ties not in TIE_WEIGHTS:
            raise create_unknown_name_error("rule for ties", ties, TIE_WEIGHTS)
        higher_counts = self.counts[:, :, int(filtered), 0]
        ranks = 1 + higher_counts + TIE_WEIGHTS[ties] * self.get_tie_counts(filtered)
        ranks[higher_counts == NOT_RANKED] = np.nan
        return ranks

    def get_tie_counts(self, filtered: bool = True) -> NDArray[np.int32]:
        """Return the number of candidates that tie with each target, with shape (triple_count, 2)."""
        return self.counts[:, :, int(filtered), 1]


@dataclass(frozen=True)
class Selection:
    """The targets that are ranked: those on `side` that are candidates. None makes every entity one."""

    side: str = "both"
    is_candidate: NDArray[np.bool_] | None = None

    def __post_init__(self) -> None:
        if self.side not in SIDES:
            raise create_unknown_name_error("side", self.side, SIDES)

    def select_targets(self, triples: Ids) -> NDArray[np.bool_]:
        """Return whether the head and the tail of each of `triples` is ranked: shape (triple_count, 2)."""
        mask = np.zeros((len(triples), 2), bool)
        mask[:, SIDES[self.side]] = True
        return mask if self.is_candidate is None else mask & self.is_candidate[triples[:, ::2]]

    def mask_scores(self, scores: Tensor) -> Tensor:
        """Return `scores` with the lowest finite value in the columns of entities that are no candidates."""
        if self.is_candidate is None:
            return scores
        is_candidate = torch.as_tensor(self.is_candidate, device=scores.device)
        return torch.where(is_candidate, scores, torch.finfo(scores.dtype).min)


SELECT_ALL = Selection()


def to_finite_array(scores: Tensor) -> NDArray[np.float32]:
    """Return `scores` as an array, or raise KgelibError if one is NaN or infinite."""
    if not isfinite(scores.sum()):
        raise KgelibError(NON_FINITE_SCORES)
    return scores.cpu().numpy()


def get_query_chunk_size(entity_count: int) -> int:
    """Return a number of queries that fills a matmul while memory stays linear in `entity_count`."""
    return int(np.clip(7_000_000 // entity_count, 64, 384))


def compute_rank_counts(
    model: Model,
    triples: Ids,
    known_answers: QueryIndex,
    chunk_size: int | None = None,
    selection: Selection = SELECT_ALL,
) -> RankCounts:
    """Rank the head and the tail of `triples` by the scores of `model`, filtered by `known_answers`."""
    device = model.eval().entity.device
    on_cpu, entity_count = device.type == "cpu", model.config.entity_count
    # A GPU needs larger chunks, which fit in its memory if a chunk holds nothing but scores.
    is_plain_matmul = model.has_dot_product_score and not (model.query_flops or model.is_path_based)
    chunk_size = chunk_size or (8 if is_plain_matmul and not on_cpu else 1) * get_query_chunk_size(
        entity_count
    )

    def score_queries(*ids: Ids) -> Tensor:
        return model.score_answers(*(torch.as_tensor(column, device=device) for column in ids))

    sizes = entity_count, model.config.relation_count
    with open_thread_pool(None if on_cpu else 1) as run_jobs:
        return count_competitors(
            score_queries, sizes, triples, known_answers, chunk_size, selection, run_jobs
        )


def count_competitors(
    score_queries: Callable[[Ids, Ids], Tensor],
    sizes: tuple[int, int],
    triples: Ids,
    known_answers: QueryIndex,
    chunk_size: int,
    selection: Selection,
    run_jobs: Callable[[Jobs], object] = lambda jobs: list(map(call, jobs)),
) -> RankCounts:
    """Count the candidates that score at least as high as each target. Each query is scored once.

    `score_queries` maps at most `chunk_size` anchors and directed relations to the scores of all entities.
    `sizes` are the numbers of entities and of relations.
    """
    entity_count, relation_count = sizes
    anchors, relations, targets = add_inverse_triples(triples, relation_count).T
    # Sort by relation first, since some models project all candidates once for each relation of a chunk.
    keys = relations * entity_count + anchors
    order = np.flatnonzero(selection.select_targets(triples).T)
    order = order[np.argsort(keys[order])]
    anchors, relations, targets = anchors[order], relations[order], targets[order]
    _, first_examples, query_indices = np.unique(keys[order], return_index=True, return_inverse=True)
    starts, stops = known_answers.get_answer_spans(anchors, relations)
    counts = np.empty((len(targets), 2, 2), np.int32)

    @torch.no_grad()
    def count_chunk(start: int) -> None:
        queries = first_examples[start : start + chunk_size]
        ids = anchors[queries], relations[queries]
        scores = selection.mask_scores(score_queries(*ids))
        examples = slice(*np.searchsorted(query_indices, [start, start + chunk_size]))
        rows = query_indices[examples] - start
        if scores.is_cpu:
            filters = starts[examples], stops[examples], known_answers.entities
            is_finite = count_higher_scores(
                scores.numpy(), rows, targets[examples], *filters, counts[examples]
            )
        elif is_finite := bool(scores.isfinite().all()):
            known_pairs = known_answers.get_answer_pairs(*ids)
            counts[examples] = count_higher_scores_in_torch(scores, rows, targets[examples], known_pairs)
        if not is_finite:
            raise KgelibError(NON_FINITE_SCORES)

    run_jobs([partial(count_chunk, start) for start in range(0, len(first_examples), chunk_size)])
    unsorted_counts = np.full((2 * len(triples), 2, 2), NOT_RANKED, np.int32)
    unsorted_counts[order] = counts
    return RankCounts(unsorted_counts.reshape(2, -1, 2, 2).swapaxes(0, 1))


def sample_triples(triples: Ids, size: int | None) -> Ids:
    """Return at most `size` of `triples`, in their order. Every call returns the same sample."""
    if size is None or size >= len(triples):
        return triples
    return triples[np.sort(np.random.default_rng(0).choice(len(triples), size, replace=False))]
