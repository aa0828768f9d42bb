"""Copying, merging and updating rows by key, for MapReduce. Tables are vectors of shape (keys, width)."""

import numpy as np

from kgelib.kernels.adagrad import compute_adagrad_step
from kgelib.kernels.margin import FOR_TAIL, U64, hash_integer
from kgelib.kernels.simd import Array, kernel, load, prefetch_row, store

#: The prefetch distance, in rows.
LOOKAHEAD = 8
ARGMIN, MEAN, SUM = range(3)


@kernel
def compact_ids(examples: Array, key_count: int) -> tuple[Array, Array]:
    """Return the sorted keys that occur in `examples` and their counts; replace each key by its index."""
    ids, indices = examples.reshape(-1), np.zeros(key_count, np.uint32)
    for key in ids:
        indices[key & (FOR_TAIL - 1)] += 1
    capacity, size = min(key_count, len(ids)) + 1, 0
    keys, counts = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    for key in range(key_count):
        keys[size], counts[size], indices[key] = key, indices[key], size
        size += counts[size] > 0
    if size < key_count:
        for i, key in enumerate(ids):
            ids[i] = indices[key & (FOR_TAIL - 1)] | (key & FOR_TAIL)
    return keys[:size], counts[:size]


@kernel
def take_rows(table: Array, keys: Array, out: Array) -> None:
    """Set `out[i] = table[keys[i]]`. If `keys` is sorted, `out` may be `table` itself."""
    width = table.shape[1]
    for i, key in enumerate(keys):
        prefetch_row(table, keys[min(i + LOOKAHEAD, len(keys) - 1)])
        for b in range(width):
            store(out, i * width + b, load(table, key * width + b))


@kernel
def generate_random_priorities(keys: Array, seed: int, shard: int) -> Array:
    """Return a random number for each of the `keys`, hashed from the key, `seed` and `shard`."""
    priorities, offset = np.empty(len(keys), np.float32), hash_integer(seed - shard - 1)
    for i, key in enumerate(keys):
        priorities[i] = hash_integer(offset + U64(key)) >> U64(40)
    return priorities


@kernel
def merge_rows(
    rule: int, keys: Array, rows: Array, costs: Array, out: Array, writer_counts: Array, lowest_costs: Array
) -> None:
    """Merge one worker's `rows` into `out[keys]` by `rule`, updating `writer_counts` and `lowest_costs`."""
    width = out.shape[1]
    for i, key in enumerate(keys):
        prefetch_row(out, keys[min(i + LOOKAHEAD, len(keys) - 1)])
        writer_counts[key] += 1
        if writer_counts[key] == 1 or (rule == ARGMIN and costs[i] < lowest_costs[key]):
            lowest_costs[key] = costs[i]
            for b in range(width):
                store(out, key * width + b, load(rows, i * width + b))
        elif rule != ARGMIN:
            fraction = np.float32(1) / np.float32(writer_counts[key])
            for b in range(width):
                old, new = load(out, key * width + b), load(rows, i * width + b)
                store(out, key * width + b, old + new if rule == SUM else old + (new - old) * fraction)


@kernel
def apply_gradient_step(
    table: Array, negated_grads: Array, accumulators: Array, keys: Array, learning_rate: float
) -> None:
    """Take a step of Adagrad on `table[keys]`, or of gradient descent if `accumulators` is empty."""
    width = table.shape[1]
    for key in keys:
        for b in range(key * width, (key + 1) * width):
            step = load(negated_grads, b)
            if len(accumulators):
                accumulator, step = compute_adagrad_step(load(accumulators, b), step, 1.0)
                store(accumulators, b, accumulator)
            store(table, b, load(table, b) + step * learning_rate)
