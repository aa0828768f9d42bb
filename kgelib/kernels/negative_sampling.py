"""Training trilinear models on sampled negatives, one slice of the dimensions at a time.

A slice holds a few dimensions of every part of every row, a few megabytes in all, so it stays in cache
from the backward pass through Adagrad to the next forward pass. Slices share nothing: threads need no
locks, and their number does not change the result. The caller applies dropout's scale, 1 / (1 - p).
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from kgelib.kernels import simd
from kgelib.kernels.adagrad import EPSILON, compute_adagrad_step
from kgelib.kernels.bounds import check_ids
from kgelib.kernels.caching import compile_cached
from kgelib.kernels.scalars import inline
from kgelib.kernels.simd import Array, add_to, kernel, load, prefetch, sqrt, store, sum_lanes, zero_like
from kgelib.kernels.terms import Terms, head_query, relation_query, tail_query

#: Floats of an entity in one slice: four cache lines, and one word of dropout bits.
SLICE_WIDTH = 64
#: The prefetch distance, in rows.
LOOKAHEAD = 16
#: The backward pass writes four entity vectors for each positive triple, in this order.
HEAD_GRADIENT, TAIL_GRADIENT, HEAD_QUERY, TAIL_QUERY = range(4)
#: Entity ids (triples, 2 + negatives): head, tail, negatives; relation ids; is_tail (triples, negatives).
Batch = tuple[Array, Array, Array]
#: Only kernels may call such a function: it has no wrapper for Python callers, which is slow to compile.
_inner_kernel = compile_cached(error_model="numpy", no_cpython_wrapper=True)


class TableSlice(NamedTuple):
    """One slice of a table, as vectors of shape (rows,), or all slices with shape (slices, rows)."""

    weights: Array
    accumulators: Array
    masks: Array | None  # this step's dropout bits, a word for each row; None compiles dropout away


class RowGroups(NamedTuple):
    """The rows that a batch updates. `rows[i]` occurs at the indices `uses[starts[i]:starts[i + 1]]`."""

    rows: Array
    skipped_steps: Array  # since each row's last update
    starts: Array
    uses: Array  # indices into the batch's flattened ids


class PreparedBatch(NamedTuple):
    """A batch, with everything that can be computed before its scores are known."""

    batch: Batch
    row_groups: tuple[RowGroups, RowGroups]  # entities, relations
    sources: Array  # from `get_gradient_sources`
    dropout_keys: Array  # (tables, slices)
    scores: Array  # (slices, triples, 1 + negatives)


class StepHyperparameters(NamedTuple):
    learning_rate: float
    l2_decay: float
    dropout: float


@kernel
def group_row_occurrences(ids: Array, step_counts: Array, step: int, every_row: bool) -> RowGroups:
    """Counting-sort the flat `ids`, and advance their rows' `step_counts` (rows,) past `step`."""
    check_ids(ids, len(step_counts))
    ends = np.zeros(len(step_counts), np.uint32)
    for row in ids:
        ends[row] += 1
    rows = np.arange(len(step_counts)) if every_row else np.flatnonzero(ends)
    starts, skipped_steps = np.zeros(len(rows) + 1, np.uint32), np.empty(len(rows), np.float32)
    for i, row in enumerate(rows):
        starts[i + 1] = starts[i] + ends[row]
        ends[row] = starts[i]
        skipped_steps[i] = step - step_counts[row]
        step_counts[row] = step + 1
    uses = np.empty(len(ids), np.uint32)
    for index, row in enumerate(ids):
        uses[ends[row]] = index
        ends[row] += 1
    return RowGroups(rows.astype(np.uint32), skipped_steps, starts, uses)


@kernel
def sample_dropout_mask(masks: Array | None, rows: Array, key: int, dropout: float) -> None:
    """Set `masks[rows]` to bits that are zero with probability `dropout`, hashed from `key` and the row."""
    if masks is None:
        return
    threshold = min(round(dropout * 65536), 65535)
    for row in rows:
        seed = (np.uint64(key) + np.uint64(row)) * np.uint64(0xBF58476D1CE4E5B9)
        seed = (seed ^ (seed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
        masks[row] = simd.random_bits(seed >> np.uint64(32), threshold)


@kernel
def apply_lazy_l2_decay(table: TableSlice, rows: Array, skipped: Array, rates: StepHyperparameters) -> None:
    """Apply the `skipped[i]` L2 steps that `rows[i]` missed while in no batch, at dropout's mean effect."""
    (weights, accumulators, _), (learning_rate, decay, dropout) = table, rates
    for i, row in enumerate(rows):
        ahead = min(i + LOOKAHEAD, len(rows) - 1)
        if skipped[ahead]:
            prefetch(weights, rows[ahead])
            prefetch(accumulators, rows[ahead])
        if skipped[i]:
            steps = skipped[i] * (1 - dropout)
            weight, accumulator = load(weights, row), load(accumulators, row)
            growth = weight * weight * (steps * decay * decay)
            x = (steps * learning_rate * decay) / (sqrt(accumulator + growth * 0.5) + EPSILON)
            # Dividing by the series of exp(x) shrinks a weight and never flips its sign.
            store(weights, row, weight / (1.0 + x * (1.0 + x * (0.5 + x * (1 / 6)))))
            store(accumulators, row, accumulator + growth)


@inline
def _apply_mask(vector: Any, masks: Array | None, row: int) -> Any:
    return vector if masks is None else simd.mask_lanes(vector, masks[np.uint32(row)])


@inline
def _load_masked(weights: Array, masks: Array | None, row: int) -> Any:
    return _apply_mask(load(weights, row), masks, row)


@inline
def _prefetch_ahead(weights: Array, masks: Array | None, ids: Array, index: int) -> None:
    row = ids[np.uint64(min(index + LOOKAHEAD, len(ids) - 1))]
    prefetch(weights, row)
    if masks is not None:
        simd.prefetch_row(masks, row)


@_inner_kernel
def _score_slice(
    terms: Terms, entity: TableSlice, relation: TableSlice, batch: Batch, scores: Array, sides: Array
) -> None:
    """Write this slice's summands of `scores`. `sides` is scratch for the head query and the tail query."""
    (ids, relations, is_tail), (weights, _, masks) = batch, entity
    flat_ids, width = ids.reshape(-1), ids.shape[1]
    for i in range(len(ids)):
        for index in range(i * width, i * width + 2):
            _prefetch_ahead(weights, masks, flat_ids, index)
        h, t = _load_masked(weights, masks, ids[i, 0]), _load_masked(weights, masks, ids[i, 1])
        r = _load_masked(relation.weights, relation.masks, relations[i])
        query = tail_query(terms, h, r)
        store(sides, 0, head_query(terms, r, t))
        store(sides, 1, query)
        scores[i, 0] = sum_lanes(query * t)
        for k in range(width - 2):
            _prefetch_ahead(weights, masks, flat_ids, i * width + 2 + k)
            query = load(sides, np.int64(is_tail[i, k]))
            scores[i, 1 + k] = sum_lanes(query * _load_masked(weights, masks, ids[i, 2 + k]))


@_inner_kernel
def _backpropagate_slice(
    terms: Terms, entity: TableSlice, relation: TableSlice, batch: Batch, score_grads: Array, scratch: tuple
) -> None:
    """From `score_grads` (triples, 1 + negatives), write the vectors that rows' gradients are sums of."""
    (ids, relations, is_tail), (weights, _, masks) = batch, entity
    sides, entity_vectors, relation_grads, _ = scratch
    flat_ids, width = ids.reshape(-1), ids.shape[1]
    for i in range(len(ids)):
        for index in range(i * width, i * width + 2):
            _prefetch_ahead(weights, masks, flat_ids, index)
        for index in range(4 * i, 4 * i + 4):
            prefetch(entity_vectors, index + LOOKAHEAD)
        prefetch(relation_grads, i + LOOKAHEAD // 4)
        # The score is linear, so each side's negatives reduce to one gradient-weighted sum.
        store(sides, 0, zero_like(weights))
        store(sides, 1, zero_like(weights))
        for k in range(width - 2):
            _prefetch_ahead(weights, masks, flat_ids, i * width + 2 + k)
            negative = _load_masked(weights, masks, ids[i, 2 + k])
            add_to(sides, np.int64(is_tail[i, k]), negative * score_grads[i, 1 + k])
        heads, tails = load(sides, 0), load(sides, 1)
        h, t = _load_masked(weights, masks, ids[i, 0]), _load_masked(weights, masks, ids[i, 1])
        r = _load_masked(relation.weights, relation.masks, relations[i])
        tails += t * score_grads[i, 0]
        store(entity_vectors, 4 * i + HEAD_GRADIENT, head_query(terms, r, tails))
        store(entity_vectors, 4 * i + TAIL_GRADIENT, tail_query(terms, heads + h * score_grads[i, 0], r))
        store(entity_vectors, 4 * i + HEAD_QUERY, head_query(terms, r, t))
        store(entity_vectors, 4 * i + TAIL_QUERY, tail_query(terms, h, r))
        store(relation_grads, i, relation_query(terms, h, tails) + relation_query(terms, heads, t))


@kernel
def get_gradient_sources(is_tail: Array, uses: Array) -> Array:
    """For each of the `uses` of an entity, return the entity vector that its gradient is a multiple of."""
    sources = np.empty((len(is_tail), 2 + is_tail.shape[1]), np.uint32)
    for i in range(len(is_tail)):
        sources[i, 0], sources[i, 1] = 4 * i + HEAD_GRADIENT, 4 * i + TAIL_GRADIENT
        for k in range(is_tail.shape[1]):
            sources[i, 2 + k] = 4 * i + HEAD_QUERY + is_tail[i, k]
    return sources.reshape(-1)[uses]


@_inner_kernel
def _update_rows(
    table: TableSlice, groups: RowGroups, vectors: Array, sources: Array, factors: Array, rates: tuple
) -> None:
    """Take an Adagrad step for each row, on L2 plus the sum of `factors * vectors[sources]` over its uses."""
    (weights, accumulators, masks), (rows, _, starts, _), (learning_rate, decay, _) = table, groups, rates
    for i, row in enumerate(rows):
        ahead = rows[min(i + LOOKAHEAD, len(rows) - 1)]
        prefetch(weights, ahead)
        prefetch(accumulators, ahead)
        weight = load(weights, row)
        gradient = weight * decay
        for use in range(starts[i], starts[i + 1]):
            prefetch(vectors, sources[min(use + LOOKAHEAD, len(sources) - 1)])
            gradient += load(vectors, sources[use]) * factors[use]
        gradient = _apply_mask(gradient, masks, row)
        accumulator, step = compute_adagrad_step(load(accumulators, row), gradient, learning_rate)
        store(accumulators, row, accumulator)
        store(weights, row, weight - step)


@_inner_kernel
def _warm_cache(vectors: Array, rows: Array) -> float:
    """Read `vectors[rows]` in address order, which memory serves faster than the batch's order."""
    total = zero_like(vectors)
    for i, row in enumerate(rows):
        prefetch(vectors, rows[min(i + LOOKAHEAD, len(rows) - 1)])
        total += load(vectors, row)
    return sum_lanes(total)  # otherwise the compiler would remove the reads


def _get_masks(masks: Array | None, s: int) -> Array | None:
    """Return `masks[s]` or None, chosen at compile time: an `if` would give an optional type."""


@overload(_get_masks, strict=False)
def _overload_get_masks(masks: Any, s: Any) -> Any:
    return (lambda masks, s: None) if masks == types.none else (lambda masks, s: masks[s])


@_inner_kernel
def _get_slice(table: TableSlice, s: int) -> TableSlice:
    return TableSlice(table.weights[s], table.accumulators[s], _get_masks(table.masks, s))


@_inner_kernel
def _prepare_rows(table: TableSlice, groups: RowGroups, key: int, rates: StepHyperparameters) -> None:
    if rates.l2_decay:
        apply_lazy_l2_decay(table, groups.rows, groups.skipped_steps, rates)
    sample_dropout_mask(table.masks, groups.rows, key, rates.dropout)


@kernel
def run_forward_pass(
    terms: Terms, tables: tuple, step: PreparedBatch, rates: StepHyperparameters, slices: Array, sides: Array
) -> None:
    """On `slices` of the (entity, relation) `tables`: apply pending decay, sample dropout, score `step`."""
    for s in slices:
        entity, relation = _get_slice(tables[0], s), _get_slice(tables[1], s)
        _prepare_rows(entity, step.row_groups[0], step.dropout_keys[0, s], rates)
        _prepare_rows(relation, step.row_groups[1], step.dropout_keys[1, s], rates)
        _score_slice(terms, entity, relation, step.batch, step.scores[s], sides)


@kernel
def run_backward_pass(
    terms: Terms, tables: tuple, step: PreparedBatch, rates: Any, slices: Array, grads: tuple, scratch: tuple
) -> None:
    """Update the rows of `step` on `slices`. `grads` has the scores' gradients and each use's factor.

    `scratch` has vectors of shapes (2,), (4 * triples,) and (triples,), then a float 1 for each triple.
    """
    (entities, relations), (_, entity_vectors, relation_grads, ones) = step.row_groups, scratch
    for s in slices:
        entity, relation = _get_slice(tables[0], s), _get_slice(tables[1], s)
        _warm_cache(entity.weights, entities.rows)
        _backpropagate_slice(terms, entity, relation, step.batch, grads[0], scratch)
        _update_rows(entity, entities, entity_vectors, step.sources, grads[1], rates)
        _update_rows(relation, relations, relation_grads, relations.uses, ones, rates)


@kernel
def flush_lazy_l2_decay(table: TableSlice, skipped: Array, rates: StepHyperparameters, slices: Array) -> None:
    """Apply the `skipped` (rows,) pending L2 steps to every row of `table`, on `slices`."""
    rows = np.arange(len(skipped), dtype=np.uint32)
    for s in slices:
        apply_lazy_l2_decay(_get_slice(table, s), rows, skipped, rates)
