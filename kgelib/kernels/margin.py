"""Gradient steps on the margin loss, one triple at a time.

Entities and relations share one table, whose row indices are called keys. A row is a few vectors, each with
`LANES` dimensions of every part, zero-padded. A `formula` is TransE's norm, or trilinear `Terms`.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from kgelib.errors import KgelibError
from kgelib.kernels import simd
from kgelib.kernels.bounds import OUT_OF_RANGE
from kgelib.kernels.scalars import F32, inline
from kgelib.kernels.simd import Array, add_to, kernel, load, prefetch_row, store, sum_lanes, zero_like
from kgelib.kernels.terms import head_query, relation_query, tail_query

LANES = 16
#: The prefetch distance, in triples.
LOOKAHEAD = 6
#: An example is the keys (head, relation, tail, negative). This bit of the negative marks a false tail.
FOR_TAIL = 2**31
U64 = np.uint64


@inline
def hash_integer(x: Any) -> Any:
    """Return the SplitMix64 hash of `x`."""
    x = U64(x) * U64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> U64(30))) * U64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> U64(27))) * U64(0x94D049BB133111EB)
    return x ^ (x >> U64(31))


@inline
def _sample_below(bound: int, random_bits: Any) -> Any:
    return np.int64((U64(random_bits) & U64(2**32 - 1)) * U64(bound) >> U64(32))


@kernel
def sample_examples(triples: Array, entity_count: int, tail_probs: Array, seed: int, shard: int) -> Array:
    """Return `triples` as shuffled examples (triples, 4), each corrupted by a hash of `seed` and itself."""
    examples = np.empty((len(triples), 4), np.uint32)
    pairs, order_seed = examples.view(np.uint64), hash_integer(seed + shard + 1)
    for i in range(len(triples)):
        h, r, t = np.int64(triples[i, 0]), np.int64(triples[i, 1]), np.int64(triples[i, 2])
        if max(U64(h), U64(t)) >= U64(entity_count) or U64(r) >= U64(len(tail_probs)):
            raise KgelibError(OUT_OF_RANGE)
        bits = hash_integer(hash_integer(seed ^ (h << 32 | t)) + U64(r))
        is_tail = np.int64(np.int64(bits >> U64(40)) < tail_probs[r] * 2**24)
        negative = _sample_below(entity_count - 1, bits)
        negative += negative >= h + is_tail * (t - h)
        index, ahead = _sample_below(i + 1, hash_integer(order_seed + U64(i))), i + 8 * LOOKAHEAD
        prefetch_row(pairs, _sample_below(ahead + 1, hash_integer(order_seed + U64(ahead))))
        pairs[i, 0], pairs[i, 1] = pairs[index, 0], pairs[index, 1]
        examples[index, 0], examples[index, 1] = h, entity_count + r
        examples[index, 2], examples[index, 3] = t, negative + is_tail * FOR_TAIL
    return examples


@simd.elementwise_intrinsic
def _get_signs(builder: Any, x: Any) -> Any:
    zeros, plus, minus = (x.type([value] * x.type.count) for value in (0.0, 1.0, -1.0))
    nonpositive_signs = builder.select(builder.fcmp_ordered("<", x, zeros), minus, zeros)
    return builder.select(builder.fcmp_ordered(">", x, zeros), plus, nonpositive_signs)


def _get_summands(formula: Any, h: Any, r: Any, t: Any) -> Any:
    """Return the vector whose lanes, summed over a row, give the argument of `_get_energy`."""


def _get_energy(formula: Any, total: Any) -> Any:
    """Return a triple's energy, which is minus its score, from the `total` of its summands."""


def _get_grads(formula: Any, h: Any, r: Any, t: Any, energy: Any, scale: Any) -> Any:
    """Return the gradients of `energy` with respect to `h`, `r` and `t`, times `scale`."""


@overload(_get_summands, jit_options={"forceinline": True}, strict=False)
def _overload_summands(formula: Any, h: Any, r: Any, t: Any) -> Any:
    def get_transe_summands(formula: Any, h: Any, r: Any, t: Any) -> Any:
        residual = h + r - t
        return simd.absolute(residual) if formula == 1 else residual * residual

    if isinstance(formula, types.Integer):
        return get_transe_summands
    return lambda formula, h, r, t: tail_query(formula, h, r) * t


@overload(_get_energy, jit_options={"forceinline": True}, strict=False)
def _overload_energy(formula: Any, total: Any) -> Any:
    if isinstance(formula, types.Integer):
        return lambda formula, total: total if formula == 1 else np.sqrt(total)
    return lambda formula, total: -total


@overload(_get_grads, jit_options={"forceinline": True, "error_model": "numpy"}, strict=False)
def _overload_grads(formula: Any, h: Any, r: Any, t: Any, energy: Any, scale: Any) -> Any:
    def get_transe_grads(formula: Any, h: Any, r: Any, t: Any, energy: Any, scale: Any) -> Any:
        residual = h + r - t
        grad = _get_signs(residual) * scale if formula == 1 else residual * (scale / max(energy, F32(1e-12)))
        return grad, grad, 0.0 - grad

    def get_trilinear_grads(formula: Any, h: Any, r: Any, t: Any, energy: Any, scale: Any) -> Any:
        head_grad, relation_grad = head_query(formula, r, t), relation_query(formula, h, t)
        return head_grad * -scale, relation_grad * -scale, tail_query(formula, h, r) * -scale

    return get_transe_grads if isinstance(formula, types.Integer) else get_trilinear_grads


@kernel
def run_margin_sgd(
    formula: Any, rows: Array, out: Array, examples: Array, margin: float, learning_rate: float, losses: Array
) -> float:
    """Add each example's step, taken at `rows`, to `out`, and its loss to `losses` (keys,). Return the sum.

    If `out` is `rows`, this is SGD. If `out` starts at zero, it accumulates a batch's negated gradient.
    """
    width, total_loss, scale = rows.shape[1], 0.0, F32(learning_rate)
    for i in range(len(examples)):
        ahead = min(i + LOOKAHEAD, len(examples) - 1)
        for column in range(4):
            prefetch_row(rows, examples[ahead, column] % FOR_TAIL)
        head, relation, tail = np.int64(examples[i, 0]), np.int64(examples[i, 1]), np.int64(examples[i, 2])
        is_tail, negative = np.int64(examples[i, 3]) >> 31, np.int64(examples[i, 3]) & (FOR_TAIL - 1)
        h, r, t = head * width, relation * width, tail * width
        h2 = (negative + is_tail * (head - negative)) * width
        t2 = (tail + is_tail * (negative - tail)) * width
        true_sum, false_sum = zero_like(rows), zero_like(rows)
        for b in range(width):
            true_sum += _get_summands(formula, load(rows, h + b), load(rows, r + b), load(rows, t + b))
            false_sum += _get_summands(formula, load(rows, h2 + b), load(rows, r + b), load(rows, t2 + b))
        true_energy = _get_energy(formula, sum_lanes(true_sum))
        false_energy = _get_energy(formula, sum_lanes(false_sum))
        loss = F32(margin) + true_energy - false_energy
        if loss <= 0:
            continue
        total_loss += loss
        for key in head, relation, tail, negative:
            losses[key] += loss
        for b in range(width):
            r_b = load(rows, r + b)
            true_step = _get_grads(formula, load(rows, h + b), r_b, load(rows, t + b), true_energy, -scale)
            false_step = _get_grads(formula, load(rows, h2 + b), r_b, load(rows, t2 + b), false_energy, scale)
            add_to(out, r + b, true_step[1] + false_step[1])
            add_to(out, h + b, true_step[0])
            add_to(out, t + b, true_step[2])
            add_to(out, h2 + b, false_step[0])
            add_to(out, t2 + b, false_step[2])
    return total_loss


@kernel
def normalize_rows(rows: Array) -> None:
    """Scale each of the `rows` to L2 norm 1."""
    width = rows.shape[1]
    for start in range(0, rows.size, width):
        squares = zero_like(rows)
        for b in range(start, start + width):
            squares += load(rows, b) * load(rows, b)
        scale = F32(1) / max(np.sqrt(sum_lanes(squares)), F32(1e-12))
        for b in range(start, start + width):
            store(rows, b, load(rows, b) * scale)
