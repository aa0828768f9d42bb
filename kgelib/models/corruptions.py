"""Scores of triples whose head or tail is replaced, for the regime `sampled`.

A row of `ids` is (head, tail, *negatives), and indexes the entity vectors `table`.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from kgelib.kernels.indexed_scores import DOT, score_indexed_rows
from kgelib.models.base import Model
from kgelib.models.distance import Distance


def score_corruptions(model: Model, table: Tensor, operators: Tensor, ids: Tensor, is_tail: Tensor) -> Tensor:
    """Score `ids[:, 1:]` as tails where `is_tail`, else as heads, through the query hooks of `model`."""
    head, tail = embedding(ids[:, :2], table).unbind(1)
    queries = torch.stack([model.tail_query(head, operators), model.head_query(operators, tail)], 1)
    return score_corrupted_side(model, queries, table, ids[:, 1:], is_tail)


def score_corrupted_side(
    model: Model, queries: Tensor, table: Tensor, candidate_ids: Tensor, is_tail: Tensor
) -> Tensor:
    """Score `candidate_ids[i]` with the tail query `queries[i, 0]` where `is_tail`, else `queries[i, 1]`.

    Scoring both sides with two queries per triple costs less than building a query per negative.
    """
    if model.compiled:
        scores = _compare_indexed(model, queries.flatten(0, 1), table, candidate_ids.repeat_interleave(2, 0))
    else:
        scores = model.match(queries[:, :, None], embedding(candidate_ids, table)[:, None])
    as_tails, as_heads = scores.reshape(len(candidate_ids), 2, -1).unbind(1)
    return torch.where(is_tail, as_tails, as_heads)


def _compare_indexed(model: Model, queries: Tensor, table: Tensor, ids: Tensor) -> Tensor:
    """Score `table[ids[i]]` for each `queries[i]`, with a kernel if `model` has one."""
    if isinstance(model, Distance):
        return model.compare_indexed(queries, table, ids)
    if model.has_dot_product_score:
        return score_indexed_rows(queries, table, ids, DOT, True)
    return model.match(queries[:, None], embedding(ids, table))
