"""The map and reduce functions. A Dask worker imports only this module, and so does not load torch.

The table has shape (key_count, vector_count, vector_width). A key is the row of an entity or a relation.
"""

from time import perf_counter
from typing import NamedTuple

import numpy as np

from kgelib.kernels import margin, row_merge
from kgelib.kernels.simd import CACHE_LINE, Array, as_vectors
from kgelib.kernels.terms import Terms

#: How each strategy merges the rows that workers return for one key.
MERGE_RULES = {
    "random": row_merge.ARGMIN,
    "average": row_merge.MEAN,
    "mini-loss": row_merge.ARGMIN,
    "bgd": row_merge.SUM,
}


class Shard(NamedTuple):
    """The training triples `[number::shard_count]`."""

    number: int
    shard_count: int
    triples: Array
    tail_probabilities: Array  # for each relation, the probability that a corruption replaces the tail

    def get_triples(self, start: int, stop: int) -> Array:
        """Return this shard's triples among the training triples `[start:stop]`."""
        first, last = (-((self.number - index) // self.shard_count) for index in (start, stop))
        return self.triples[first:last]


class Round(NamedTuple):
    """The parameters of one round of map and reduce, which covers the training triples `[start:stop]`."""

    strategy: str | None
    formula: int | Terms
    margin: float
    learning_rate: float
    seed: int
    start: int
    stop: int


class MapOutput(NamedTuple):
    """The rows that a worker changed, sorted by key. For `bgd` they are its negated gradients."""

    keys: Array
    rows: Array
    costs: Array  # a strategy that keeps one worker's row keeps the row with the lowest cost
    loss: float
    seconds: float


def split_into_shards(triples: Array, shard_count: int, tail_probabilities: Array) -> list[Shard]:
    """Distribute `triples` round-robin, so that shard sizes differ by at most one in any range."""
    parts = (triples[i::shard_count].astype(np.uint32) for i in range(shard_count))
    return [Shard(i, shard_count, part, tail_probabilities) for i, part in enumerate(parts)]


def sample_round_examples(shard: Shard, table: Array, task: Round) -> Array:
    """Return the triples of `shard` for the round `task`, shuffled and each with a corruption."""
    entity_count = len(table) - len(shard.tail_probabilities)
    triples = shard.get_triples(task.start, task.stop)
    return margin.sample_examples(triples, entity_count, shard.tail_probabilities, task.seed, shard.number)


def _allocate_rows(table: Array, row_count: int) -> Array:
    """Return `row_count` uninitialized rows like those of `table`, aligned to a cache line."""
    size = row_count * table.strides[0]
    buffer = np.empty(size + CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE
    return buffer[start : start + size].view(np.float32).reshape(row_count, *table.shape[1:])


def map_shard(shard: Shard, table: Array, task: Round) -> MapOutput:
    """Train a copy of the rows of `table` that `shard` uses in the round `task`. `table` is only read."""
    start_time = perf_counter()
    examples = sample_round_examples(shard, table, task)
    keys, occurrence_counts = row_merge.compact_ids(examples, len(table))
    rows = out = _allocate_rows(table, len(keys))
    row_merge.take_rows(as_vectors(table), keys, as_vectors(rows))
    learning_rate, losses = task.learning_rate, np.zeros(len(keys), np.float32)
    if task.strategy == "bgd":
        out, learning_rate = _allocate_rows(table, len(keys)), 1.0
        out.fill(0)
    loss = margin.run_margin_sgd(
        task.formula, as_vectors(rows), as_vectors(out), examples, task.margin, learning_rate, losses
    )
    changed = np.flatnonzero(losses).astype(np.uint32)
    if len(changed) < len(keys):
        row_merge.take_rows(as_vectors(out), changed, as_vectors(out))
    keys = keys[changed]
    if task.strategy == "random":
        costs = row_merge.generate_random_priorities(keys, task.seed, shard.number)
    else:
        costs = (losses / occurrence_counts)[changed]
    return MapOutput(keys, out[: len(keys)], costs, loss, perf_counter() - start_time)


def reduce_keys(strategy: str, map_outputs: list[MapOutput], start: int, stop: int, out: Array) -> Array:
    """Merge the rows of the keys `[start:stop]` into `out`, and return how many shards changed each."""
    writer_counts, lowest_costs = np.zeros(stop, np.int32), np.empty(stop, np.float32)
    bounds, state = np.array([start, stop], np.uint32), (as_vectors(out), writer_counts, lowest_costs)
    for keys, rows, costs, *_ in map_outputs:
        span = slice(*keys.searchsorted(bounds))
        row_merge.merge_rows(MERGE_RULES[strategy], keys[span], as_vectors(rows[span]), costs[span], *state)
    return writer_counts[start:]
