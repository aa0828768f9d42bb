"""Holding out triples for validation and test."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray

from kgelib.data.graph import Graph, Ids, divide_with_remainder, sort_unique
from kgelib.data.lookup import encode_columns, to_strings
from kgelib.data.undirected import add_reverse_triples, orient_triples
from kgelib.errors import KgelibError

DEFAULT_HOLDOUT = 0.2
#: More held-out triples would cost training data and barely reduce the variance of a metric.
MAX_DEFAULT_HOLDOUT_COUNT = 40_000
_BLOCK_SIZE = 1 << 13


def split_graph(
    graph: Graph, holdout: float | None = None, relations: str | Sequence[str] | None = None, seed: int = 0
) -> Graph:
    """Pool the distinct triples of `graph`, and hold out the fraction `holdout` of those in `relations`.

    The two directions of an undirected edge count as one triple, and go to the same split.
    """
    if holdout is not None and not (isinstance(holdout, Real) and 0 <= holdout < 1):
        raise KgelibError(f"`holdout` is a fraction from 0 to under 1, such as 0.2, not {holdout!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise KgelibError(f"`seed` is a non-negative integer, not {seed!r}.")
    # Sorted by key, so that the split does not depend on the order of a file's rows.
    keys = sort_unique(graph.pack_triples(orient_triples(graph, graph.triples)))
    triples = np.empty((len(keys), 3), dtype=np.int64)
    for start in range(0, len(keys), _BLOCK_SIZE):  # blocks keep the temporaries in the CPU cache
        block = triples[start : start + _BLOCK_SIZE]
        pairs, block[:, 1] = divide_with_remainder(keys[start : start + _BLOCK_SIZE], len(graph.relations))
        block[:, 0], block[:, 2] = divide_with_remainder(pairs, len(graph.entities))
    del keys
    notes = list(graph.notes)
    if duplicate_count := len(graph.triples) - len(add_reverse_triples(graph, triples)):
        notes.append(f"Duplicate triples dropped: {duplicate_count:,}.")

    is_selected = np.full(len(graph.relations), relations is None)
    if relations is not None:
        is_selected[encode_columns(graph, {"relation": to_strings(relations)})] = True
    eligible = is_selected[triples[:, 1]]
    requested = round((DEFAULT_HOLDOUT if holdout is None else holdout) * int(eligible.sum()))
    if holdout is None:
        requested = min(requested, MAX_DEFAULT_HOLDOUT_COUNT)
    train, valid, test = hold_out_triples(triples, eligible, requested, seed)
    if (held_out_count := len(valid) + len(test)) < requested:
        notes.append(
            f"Only {held_out_count:,} of the {requested:,} triples requested can be held out: "
            "each of the others is the last training triple of an entity or relation."
        )
    train, valid, test = (add_reverse_triples(graph, rows) for rows in (train, valid, test))
    if held_out_count:
        notes.append(f"Held out with seed {seed}: {len(valid):,} for validation and {len(test):,} for test.")
    else:
        notes.append("Nothing is held out, so a model of this graph cannot be evaluated.")
    return replace(graph, train=train, valid=valid, test=test, notes=tuple(notes))


def hold_out_triples(
    triples: Ids, eligible: NDArray[np.bool_], count: int, seed: int
) -> tuple[Ids, Ids, Ids]:
    """Split distinct `triples` into train, valid and test, keeping every entity and relation in training.

    Fewer than `count` are held out only when no further `eligible` triple can be removed.
    """
    head, relation, tail = triples.T
    entity_count, relation_count = max(head.max(), tail.max()) + 1, relation.max() + 1

    def count_degrees(rows: Ids) -> tuple[Ids, Ids]:
        """Return the number of `rows` in which each entity and each relation occurs."""
        ids = np.concatenate([rows[:, 0], rows[:, 2][rows[:, 0] != rows[:, 2]]])
        return np.bincount(ids, minlength=entity_count), np.bincount(rows[:, 1], minlength=relation_count)

    # NumPy keeps a bit generator's raw stream fixed between versions, unlike its shuffles.
    random = np.random.PCG64(seed)
    is_training = np.ones(len(triples), dtype=bool)
    held_out = np.empty(0, dtype=np.int64)
    entity_degrees, relation_degrees = count_degrees(triples)
    while len(held_out) < count:
        removable = (entity_degrees > 1)[head] & (entity_degrees > 1)[tail] & (relation_degrees > 1)[relation]
        sample = np.flatnonzero(is_training & eligible & removable)
        if not len(sample):
            break
        sample = sample[_find_smallest(random.random_raw(len(sample)), count - len(held_out))]
        # If the sample has all triples of an entity or relation, the last of them stays in training.
        # The first triple of the sample is never such a triple, so every iteration makes progress.
        keep, order = np.zeros(len(sample), dtype=bool), np.arange(len(sample))
        is_loop = head[sample] == tail[sample]
        entities = np.concatenate([head[sample], tail[sample][~is_loop]])
        keep[_find_last_occurrences(entities, np.concatenate([order, order[~is_loop]]), entity_degrees)] = (
            True
        )
        keep[_find_last_occurrences(relation[sample], order, relation_degrees)] = True
        held_out = np.concatenate([held_out, sample[~keep]])
        is_training[held_out] = False
        entity_changes, relation_changes = count_degrees(triples.take(sample[~keep], axis=0))
        entity_degrees, relation_degrees = (
            entity_degrees - entity_changes,
            relation_degrees - relation_changes,
        )
    valid, test = (triples.take(np.sort(held_out[start::2]), axis=0) for start in (0, 1))
    return triples.compress(is_training, axis=0), valid, test


def _find_smallest(values: NDArray[np.uint64], count: int) -> Ids:
    """Return the indices of the `count` smallest `values`, smallest first."""
    indices = np.argpartition(values, min(count, len(values)) - 1)[:count]
    return indices[np.argsort(values[indices])]


def _find_last_occurrences(ids: Ids, indices: Ids, degrees: Ids) -> Ids:
    """Return the largest of `indices` for each id whose count in `ids` equals its entry in `degrees`."""
    last = np.full(len(degrees), -1)
    np.maximum.at(last, ids, indices)
    return last[(np.bincount(ids, minlength=len(degrees)) == degrees) & (degrees > 0)]


def replace_splits(graph: Graph, train_triples: Ids) -> Graph:
    """Return `graph` with `train_triples` as its training split and no held-out triples."""
    return replace(graph, train=train_triples, valid=graph.valid[:0], test=graph.test[:0], negatives={})
