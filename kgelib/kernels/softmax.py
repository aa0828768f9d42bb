"""The work between the matrix multiplications of a trilinear model's step with shared negatives.

Embeddings have shape (rows, parts, dim). `examples` has rows (anchor, relation, target), `tables` has the
table of each of those three slots, and `terms` is `Terms.arrays`.
"""

import numpy as np

from kgelib.kernels.adagrad import compute_adagrad_step
from kgelib.kernels.bounds import check_ids
from kgelib.kernels.scalars import F32, exp, from_f32, inline, loop_kernel, to_f32
from kgelib.kernels.simd import Array, prefetch_row
from kgelib.kernels.terms import HEAD, RELATION, TAIL

#: The prefetch distance, in examples.
LOOKAHEAD = 2


@inline
def _add_query(terms: tuple, slot: int, first: Array, i: int, second: Array, j: int, out: Array) -> None:
    """Add to `out` the score's derivative by `slot`, from `first[i]` and `second[j]` in the other slots."""
    coefficients, parts = terms
    for term in range(len(parts)):
        a, b = parts[term, 1 if slot == HEAD else 0], parts[term, 1 if slot == TAIL else 2]
        c, part = coefficients[term], parts[term, slot]
        for d in range(out.shape[1]):
            out[part, d] += c * first[i, a, d] * second[j, b, d]


@inline
def _store_row(source: Array, destination: Array, row: int) -> None:
    for part in range(len(source)):
        for d in range(source.shape[1]):
            destination[row, part, d] = from_f32(source[part, d], destination)


@inline
def _add_scaled_row(weight: float, table: Array, row: int, out: Array) -> None:
    for part in range(len(out)):
        for d in range(out.shape[1]):
            out[part, d] += F32(weight) * to_f32(table[row, part, d])


@inline
def _set_n3_gradient(table: Array, row: int, weight: float, is_complex: bool, out: Array) -> None:
    """Set `out` to the gradient of `weight` times the sum of the cubed moduli of `table[row]`."""
    if not weight:
        out.fill(0)
        return
    for part in range(len(out)):
        other_part, other_weight = (part ^ 1, F32(1)) if is_complex else (part, F32(0))
        for d in range(out.shape[1]):
            x, y = table[row, part, d], table[row, other_part, d]
            out[part, d] = F32(3 * weight) * x * np.sqrt(x * x + other_weight * y * y)


@loop_kernel
def gather_rows(table: Array, rows: Array, out: Array) -> None:
    """Set `out[i] = table[rows[i]]`, in the precision of `out`."""
    check_ids(rows, len(table))
    for i, row in enumerate(rows):
        prefetch_row(table, rows[min(i + 2 * LOOKAHEAD, len(rows) - 1)])
        _store_row(table[row], out, i)


@loop_kernel
def compute_queries(terms: tuple, slot: int, tables: tuple, examples: Array, queries: Array) -> Array:
    """Write each example's query for `slot` (RELATION or TAIL) to `queries`, and return its true score."""
    for column in range(3):
        check_ids(examples[:, column], len(tables[column]))
    other_slot = RELATION + TAIL - slot
    entity, other_table, answer_table = tables[HEAD], tables[other_slot], tables[slot]
    query: Array = np.empty(answer_table.shape[1:], F32)
    scores = np.empty(len(examples), F32)
    for i in range(len(examples)):
        ahead = min(i + LOOKAHEAD, len(examples) - 1)
        prefetch_row(entity, examples[ahead, HEAD])
        prefetch_row(other_table, examples[ahead, other_slot])
        prefetch_row(answer_table, examples[ahead, slot])
        query.fill(0)
        _add_query(terms, slot, entity, examples[i, HEAD], other_table, examples[i, other_slot], query)
        _store_row(query, queries, i)
        score, answer = F32(0), examples[i, slot]
        for part in range(len(query)):
            for d in range(query.shape[1]):
                score += query[part, d] * answer_table[answer, part, d]
        scores[i] = score
    return scores


@loop_kernel
def compute_softmax_gradients(
    scores: Array, true_scores: Array, offsets: Array, excluded: Array, starts: Array
) -> float:
    """Return the summed cross-entropy, and replace `scores` and `true_scores` by its gradients.

    `scores` is (examples, candidates) and `true_scores` (examples,). `offsets` (candidates,) are added to
    each row, and row i ignores the columns `excluded[starts[i]:starts[i + 1]]` and any beyond `offsets`.
    """
    row = np.empty(len(offsets), F32)
    bits, loss = row.view(np.int32), 0.0
    for i in range(len(scores)):
        for j in range(len(row)):
            row[j] = to_f32(scores[i, j]) + offsets[j]
        for index in range(starts[i], starts[i + 1]):
            row[excluded[index]] = -np.inf
        # An integer maximum vectorizes, and floats sort like their bits once negative ones are flipped.
        max_bits = np.int32(-(2**31))
        for j in range(len(row)):
            max_bits = max(max_bits, np.int32(bits[j] ^ ((bits[j] >> 31) & 0x7FFFFFFF)))
        max_score = max(true_scores[i], np.int32(max_bits ^ ((max_bits >> 31) & 0x7FFFFFFF)).view(F32))
        negative_sum = F32(0)
        for j in range(len(row)):
            row[j] = exp(row[j] - max_score)
            negative_sum += row[j]
        normalizer = negative_sum + exp(true_scores[i] - max_score)
        scale = F32(1) / normalizer
        for j in range(len(row)):
            scores[i, j] = from_f32(row[j] * scale, scores)
        loss += np.log(normalizer) + max_score - true_scores[i]
        true_scores[i] = -negative_sum * scale
    return loss


@inline
def _set_query_gradient(state: tuple, i: int, weight: float, table: Array, row: int, out: Array) -> None:
    """Set `out[0]` to `weight` times the gradient at query i, whose true answer is `table[row]`."""
    _, query_grads, true_grads = state
    for part in range(out.shape[1]):
        for d in range(out.shape[2]):
            gradient = to_f32(query_grads[i, part, d]) + true_grads[i] * table[row, part, d]
            out[0, part, d] = F32(weight) * gradient


@loop_kernel
def compute_row_gradients(
    terms: tuple, tables: tuple, examples: Array, states: tuple, weights: tuple, is_complex: bool, out: tuple
) -> None:
    """Write the gradient of each example's anchor, relation and target to the three arrays `out`.

    `states` has, for the softmax over entities and then over relations: the queries, their gradients
    through the candidates, and the true scores' gradients. `weights` is (N3, DURA, relation prediction).
    """
    (entity, relation, _), (n3, dura, relation_prediction) = tables, weights
    queries, _, true_grads = states[0]
    relation_queries, _, true_relation_grads = states[1]
    query_grad: Array = np.empty((1, *entity.shape[1:]), F32)
    relation_query_grad: Array = np.empty((1, *relation.shape[1:]), F32)
    anchor_grad, target_grad = np.empty(entity.shape[1:], F32), np.empty(entity.shape[1:], F32)
    relation_grad, reverse_query = np.empty(relation.shape[1:], F32), np.empty(entity.shape[1:], F32)
    query_grad_row = query_grad[0]
    for i in range(len(examples)):
        anchor, row, target = examples[i, 0], examples[i, 1], examples[i, 2]
        _set_n3_gradient(entity, anchor, n3, is_complex, anchor_grad)
        _set_n3_gradient(relation, row, n3, is_complex, relation_grad)
        _set_n3_gradient(entity, target, n3, is_complex, target_grad)
        if dura:
            reverse_query.fill(0)
            _add_query(terms, HEAD, relation, row, entity, target, reverse_query)
            for part in range(len(reverse_query)):
                for d in range(entity.shape[2]):
                    query_grad[0, part, d] = F32(2 * dura) * reverse_query[part, d]
            _add_query(terms, TAIL, query_grad, 0, relation, row, target_grad)
            _add_query(terms, RELATION, query_grad, 0, entity, target, relation_grad)
            _add_scaled_row(2 * dura, entity, anchor, anchor_grad)
            _add_scaled_row(2 * dura, entity, target, target_grad)
        if relation_prediction:
            _set_query_gradient(states[1], i, relation_prediction, relation, row, relation_query_grad)
            _add_scaled_row(relation_prediction * true_relation_grads[i], relation_queries, i, relation_grad)
            _add_query(terms, HEAD, relation_query_grad, 0, entity, target, anchor_grad)
            _add_query(terms, TAIL, entity, anchor, relation_query_grad, 0, target_grad)
        _set_query_gradient(states[0], i, 1.0, entity, target, query_grad)
        if dura:
            _add_scaled_row(2 * dura, queries, i, query_grad_row)
        _add_scaled_row(true_grads[i], queries, i, target_grad)
        _add_query(terms, HEAD, relation, row, query_grad, 0, anchor_grad)
        _add_query(terms, RELATION, entity, anchor, query_grad, 0, relation_grad)
        _store_row(anchor_grad, out[HEAD], i)
        _store_row(relation_grad, out[RELATION], i)
        _store_row(target_grad, out[TAIL], i)


def sort_row_occurrences(rows: Array) -> Array:
    """Return `rows[index] << 32 | index` for every index, sorted."""
    return np.sort(rows << 32 | np.arange(len(rows)))


@loop_kernel
def apply_sparse_adagrad(
    weights: Array, accumulators: Array, gradients: Array, uses: Array, scale: float, learning_rate: float
) -> None:
    """Step rows of `weights` (rows, width) on `scale * gradients`, grouped by `sort_row_occurrences`."""
    total = np.zeros(weights.shape[1], F32)
    for i, use in enumerate(uses):
        ahead = uses[min(i + 2 * LOOKAHEAD, len(uses) - 1)]
        prefetch_row(weights, ahead >> 32)
        prefetch_row(accumulators, ahead >> 32)
        prefetch_row(gradients, ahead & 0xFFFFFFFF)
        row, index = use >> 32, use & 0xFFFFFFFF
        for d in range(len(total)):
            total[d] += to_f32(gradients[index, d])
        if i + 1 == len(uses) or uses[i + 1] >> 32 != row:
            for d in range(len(total)):
                gradient, total[d] = total[d] * F32(scale), 0
                accumulator, step = compute_adagrad_step(accumulators[row, d], gradient, F32(learning_rate))
                accumulators[row, d] = accumulator
                weights[row, d] -= step


@loop_kernel
def find_excluded(candidates: Array, scratch: Array, known: Array, spans: Array) -> tuple[Array, Array]:
    """Return `excluded` and `starts`: where the entities of each span of `known` are in sorted `candidates`.

    `spans` is (examples, 2). `scratch` has a zero for each entity, before and after the call.
    """
    check_ids(candidates, len(scratch))
    for index in range(len(candidates) - 1, -1, -1):
        scratch[candidates[index]] = index + 1
    excluded, starts = [], np.zeros(len(spans) + 1, np.int64)
    for i in range(len(spans)):
        for entity in known[spans[i, 0] : spans[i, 1]]:
            # An out-of-range entity reads the last element, and then matches no candidate.
            index = scratch[min(np.uint64(entity), np.uint64(len(scratch) - 1))] - 1
            while 0 <= index < len(candidates) and candidates[index] == entity:
                excluded.append(index)
                index += 1
        starts[i + 1] = len(excluded)
    for entity in candidates:
        scratch[entity] = 0
    return np.array(excluded, np.int64), starts
