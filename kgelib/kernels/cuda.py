"""A step of the `sampled` regime on CUDA, in Triton. Each sum has one writer, so it is deterministic."""

import triton
import triton.language as tl
from triton.language import tensor as Pointer

from kgelib.kernels import terms

HEAD, RELATION, TAIL = map(tl.constexpr, (terms.HEAD, terms.RELATION, terms.TAIL))
#: The rows that `compute_gradients` writes for a triple. The gradients come first, in the order of the slots.
HEAD_QUERY, TAIL_QUERY, ROWS = map(tl.constexpr, (3, 4, 5))
#: `apply_adagrad` loads this many of a row's uses at once, or a frequent row would delay the step.
USES_PER_LOAD = tl.constexpr(8)


@triton.jit
def _compute_query(
    table: Pointer,
    slot: tl.constexpr,
    first: Pointer,
    second: Pointer,
    parts: tl.tensor,
    lanes: tl.tensor,
    DIM: tl.constexpr,
    TERMS: tl.constexpr,
) -> tl.tensor:
    """Return the score's derivative by `slot`, with shape (parts, lanes). See `Terms.padded`."""
    total = tl.zeros((parts.shape[0], lanes.shape[1]), tl.float32)
    for term in tl.static_range(TERMS):
        entry = table + ((slot * TERMS + term) * parts.shape[0] + parts) * 3
        left = tl.load(first + tl.load(entry + 1).to(tl.int32) * DIM + lanes, lanes < DIM, 0)
        right = tl.load(second + tl.load(entry + 2).to(tl.int32) * DIM + lanes, lanes < DIM, 0)
        total += tl.load(entry) * left * right
    return total


@triton.jit
def _compute_loss(score: tl.tensor, label: tl.constexpr, clip: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the loss of `score`, clipped to `clip`, for the `label` 1 or -1, and its gradient."""
    exponent = -label * tl.minimum(tl.maximum(score, -clip), clip)
    # The last term keeps a NaN, which minimum and maximum drop.
    loss = tl.maximum(exponent, 0) + tl.log(1 + tl.exp(-tl.abs(exponent))) + 0 * score
    return loss, tl.where(tl.abs(score) <= clip, -label * tl.sigmoid(exponent), 0)


@triton.jit
def compute_gradients(
    table: Pointer,
    entity: Pointer,
    relation: Pointer,
    ids: Pointer,
    relations: Pointer,
    is_tail: Pointer,
    losses: Pointer,
    rows: Pointer,
    factors: Pointer,
    clip: tl.tensor,
    NEGATIVES: tl.constexpr,
    DIM: tl.constexpr,
    ENTITY_PARTS: tl.constexpr,
    RELATION_PARTS: tl.constexpr,
    TERMS: tl.constexpr,
    PARTS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Write one triple's loss and `ROWS` rows. A negative's gradient is its factor times one query."""
    triple = tl.program_id(0).to(tl.int64)
    parts, lanes = tl.arange(0, PARTS)[:, None], tl.arange(0, LANES)[None, :]
    offsets, width = parts * DIM + lanes, PARTS * DIM
    in_row, in_entity = lanes < DIM, (lanes < DIM) & (parts < ENTITY_PARTS)
    ids += triple * (2 + NEGATIVES)
    rows += triple * ROWS * width
    h = entity + tl.load(ids) * (ENTITY_PARTS * DIM)
    t = entity + tl.load(ids + 1) * (ENTITY_PARTS * DIM)
    r = relation + tl.load(relations + triple) * (RELATION_PARTS * DIM)
    head_query = _compute_query(table, HEAD, r, t, parts, lanes, DIM, TERMS)
    tail_query = _compute_query(table, TAIL, h, r, parts, lanes, DIM, TERMS)
    tl.store(rows + HEAD_QUERY * width + offsets, head_query, in_row)
    tl.store(rows + TAIL_QUERY * width + offsets, tail_query, in_row)

    tail = tl.load(t + offsets, in_entity, 0)
    loss, positive_grad = _compute_loss(tl.sum(tail_query * tail), 1, clip)
    # Each side's candidates, weighted by their gradients: the score is linear, so one sum suffices.
    heads, tails = tl.zeros_like(tail), positive_grad * tail
    for negative in range(NEGATIVES):
        candidate_row = entity + tl.load(ids + 2 + negative) * (ENTITY_PARTS * DIM)
        candidate = tl.load(candidate_row + offsets, in_entity, 0)
        as_tail = tl.load(is_tail + triple * NEGATIVES + negative)
        score = tl.sum(tl.where(as_tail, tail_query, head_query) * candidate)
        negative_loss, grad = _compute_loss(score, -1, clip)
        loss += negative_loss
        heads += tl.where(as_tail, 0, grad) * candidate
        tails += tl.where(as_tail, grad, 0) * candidate
        tl.store(factors + triple * (2 + NEGATIVES) + 2 + negative, grad)
    tl.store(losses + triple, loss)

    # The sums pass through memory, since each part of a gradient needs other threads' parts.
    head_row, tail_row = rows + HEAD * width, rows + TAIL * width
    tl.store(head_row + offsets, heads, in_row)
    tl.store(tail_row + offsets, tails, in_row)
    tl.debug_barrier()
    head_grad = _compute_query(table, HEAD, r, tail_row, parts, lanes, DIM, TERMS)
    tail_grad = _compute_query(table, TAIL, head_row, r, parts, lanes, DIM, TERMS)
    tail_grad += positive_grad * tail_query
    relation_grad = _compute_query(table, RELATION, h, tail_row, parts, lanes, DIM, TERMS)
    relation_grad += _compute_query(table, RELATION, head_row, t, parts, lanes, DIM, TERMS)
    tl.debug_barrier()
    tl.store(head_row + offsets, head_grad, in_row)
    tl.store(tail_row + offsets, tail_grad, in_row)
    tl.store(rows + RELATION * width + offsets, relation_grad, in_row)


@triton.jit
def apply_adagrad(
    weights: Pointer,
    accumulators: Pointer,
    keep_mask: Pointer,
    starts: Pointer,
    uses: Pointer,
    sources: Pointer,
    factors: Pointer,
    rows: Pointer,
    learning_rate: tl.tensor,
    decay: tl.tensor,
    scale: tl.tensor,
    WIDTH: tl.constexpr,
    ROW_WIDTH: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Update LANES weights of one row, whose gradient sums `factors[uses] * rows[sources]` over its span."""
    block_count = (WIDTH + LANES - 1) // LANES
    row = (tl.program_id(0) // block_count).to(tl.int64)
    lanes = tl.program_id(0) % block_count * LANES + tl.arange(0, LANES)[None, :]
    offsets, in_row = row * WIDTH + lanes, lanes < WIDTH
    weight, accumulator = tl.load(weights + offsets, in_row, 0), tl.load(accumulators + offsets, in_row, 0)
    dropout = scale
    if keep_mask is not None:
        dropout = tl.where(tl.load(keep_mask + offsets, in_row, 0), scale, 0)
    gradient = decay * dropout * weight
    start, end = tl.load(starts + row), tl.load(starts + row + 1)
    while start < end:
        indices = start + tl.arange(0, USES_PER_LOAD)[:, None]
        in_span = indices < end
        source, use = tl.load(sources + indices, in_span, 0), tl.load(uses + indices, in_span, 0)
        vectors = tl.load(rows + source * ROW_WIDTH + lanes, in_span & in_row, 0)
        gradient += tl.sum(tl.load(factors + use) * vectors, 0, keep_dims=True)
        start += USES_PER_LOAD
    gradient *= dropout
    accumulator += gradient * gradient
    tl.store(accumulators + offsets, accumulator, in_row)
    tl.store(weights + offsets, weight - learning_rate * gradient / (tl.sqrt(accumulator) + 1e-10), in_row)
