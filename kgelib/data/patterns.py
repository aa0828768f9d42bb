"""Patterns among relations, and the leakage that they cause in a held-out split.

Patterns are measured on the distinct triples of all splits. Two relations match when their shared entity
pairs are at least the fraction `threshold` of each one's pairs, and number at least MIN_SHARED_PAIRS.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kgelib.data.frames import PlainFrame, PlainSeries
from kgelib.data.graph import Graph, Ids, sort_unique

THRESHOLD = 0.8
MIN_SHARED_PAIRS = 2
PATTERNS = ("inverse", "symmetric", "duplicate")
INVERSE, SYMMETRIC, DUPLICATE = range(3)
CATEGORIES = ("1-1", "1-N", "N-1", "N-N")
_CHUNK_SIZE = 1 << 18


class Overlaps(NamedTuple):
    """Ordered pairs of relation ids that share entity pairs. `pattern` is an index into `PATTERNS`."""

    relation: Ids
    other: Ids
    pattern: Ids
    shared: Ids
    overlap: NDArray[np.float64]

    def select_rows(self, rows: NDArray[np.bool_]) -> Overlaps:
        return Overlaps._make(column[rows] for column in self)


def symmetry(graph: Graph) -> pd.Series:
    """Return, by relation of `graph`, the fraction of its triples (h, r, t) for which (t, r, h) holds too."""
    overlaps, fractions = _compute_overlaps(graph), np.zeros(len(graph.relations))
    symmetric = overlaps.select_rows(overlaps.pattern == SYMMETRIC)
    fractions[symmetric.relation] = symmetric.overlap
    return PlainSeries(fractions, graph.relation_index, name="overlap")


def relation_pairs(graph: Graph, threshold: float = THRESHOLD) -> pd.DataFrame:
    """Find the inverse, symmetric and duplicate relations of `graph` that match at `threshold`.

    Returns:
        One row per pair, with the columns `relation`, `other`, `pattern`, `shared` (the number of common
        entity pairs) and `overlap` (that number as a fraction of the larger relation).
    """
    pairs = PlainFrame(_find_matches(graph, threshold)._asdict()).query("relation <= other")
    labels = {column: graph.relation_index[pairs[column]] for column in ("relation", "other")}
    labels["pattern"] = pd.Index(PATTERNS)[pairs["pattern"]]
    return pairs.assign(**labels).sort_values("shared", ascending=False, kind="stable", ignore_index=True)


def given_away(graph: Graph, split: str = "test", threshold: float = THRESHOLD) -> pd.DataFrame:
    """Mark the triples of `split` whose entity pair is in training under a relation matching at `threshold`.

    Returns:
        One row per triple, with the boolean columns `inverse`, `symmetric`, `duplicate` and `any`.
    """
    return pd.DataFrame(_mark_leaked_triples(graph, split, threshold))


def leakage(graph: Graph, split: str = "test", threshold: float = THRESHOLD) -> dict[str, float]:
    """Return the fraction of `split` marked in each column of `given_away`; 0 for an empty split."""
    masks = _mark_leaked_triples(graph, split, threshold)
    return {name: int(mask.sum()) / max(len(mask), 1) for name, mask in masks.items()}


def relation_categories(graph: Graph) -> pd.DataFrame:
    """Classify each relation of `graph` as 1-1, 1-N, N-1 or N-N, where N is a mean of 1.5 or more.

    Returns:
        One row per relation, with the columns `triples`, `tails_per_head`, `heads_per_tail` and `category`.
    """
    relation_count, entity_count = len(graph.relations), len(graph.entities)
    pair, relation = np.divmod(sort_unique(graph.pack_triples(graph.triples)), relation_count)
    triples = np.bincount(relation, minlength=relation_count)
    tails_per_head, heads_per_tail = (
        triples
        / np.bincount(
            sort_unique(end * relation_count + relation) % relation_count, minlength=relation_count
        ).clip(1)
        for end in np.divmod(pair, entity_count)
    )
    category = np.array(CATEGORIES)[2 * (heads_per_tail >= 1.5) + (tails_per_head >= 1.5)]
    columns = {"triples": triples, "tails_per_head": tails_per_head, "heads_per_tail": heads_per_tail}
    return PlainFrame({**columns, "category": category}, index=graph.relation_index)


def training_frequencies(graph: Graph, split: str = "test") -> pd.DataFrame:
    """Return how often the head, relation and tail of each triple of `split` occur in training."""
    entities = np.bincount(graph.train[:, ::2].ravel(), minlength=len(graph.entities))
    relations = np.bincount(graph.train[:, 1], minlength=len(graph.relations))
    head, relation, tail = graph.split(split).T
    return pd.DataFrame({"head": entities[head], "relation": relations[relation], "tail": entities[tail]})


def _mark_leaked_triples(graph: Graph, split: str, threshold: float) -> dict[str, NDArray[np.bool_]]:
    """Return the columns of `given_away` for `split` as boolean arrays."""
    triples, relation_count, matches = (
        graph.split(split),
        len(graph.relations),
        _find_matches(graph, threshold),
    )
    mask = np.zeros((len(PATTERNS), len(triples)), dtype=bool)
    if len(matches.pattern):
        known_keys = sort_unique(graph.pack_triples(graph.train))
        for pattern in set(matches.pattern.tolist()):
            pairs = matches.select_rows(matches.pattern == pattern)
            query_keys = graph.pack_triples(triples if pattern == DUPLICATE else triples[:, ::-1])
            for rows, codes in _join_on_entity_pair(query_keys, known_keys, relation_count):
                mask[pattern, rows[np.isin(codes, pairs.relation * relation_count + pairs.other)]] = True
    return dict(zip(PATTERNS, mask, strict=True)) | {"any": np.logical_or.reduce(mask)}


def _find_matches(graph: Graph, threshold: float) -> Overlaps:
    """Return the overlaps of `graph` whose relations match at `threshold`."""
    overlaps = _compute_overlaps(graph)
    return overlaps.select_rows((overlaps.overlap >= threshold) & (overlaps.shared >= MIN_SHARED_PAIRS))


def _compute_overlaps(graph: Graph) -> Overlaps:
    """Return all ordered pairs of relations that share an entity pair, in either direction."""
    relation_count = len(graph.relations)
    candidates, sizes = _select_overlapping_triples(graph)
    known_keys, histograms = np.sort(graph.pack_triples(candidates)), [np.empty((2, 0), np.int64)]
    for reverse, query_keys in enumerate((known_keys, np.sort(graph.pack_triples(candidates[:, ::-1])))):
        for _, codes in _join_on_entity_pair(query_keys, known_keys, relation_count):
            histograms.append(np.stack(np.unique(codes + reverse * relation_count**2, return_counts=True)))
    codes, shared = np.hstack(histograms)
    unique_codes, indices = np.unique(codes, return_inverse=True)
    totals = np.bincount(indices, shared).astype(np.int64)
    reverses, relation, other = np.unravel_index(unique_codes, (2, relation_count, relation_count))
    pattern = np.where(reverses, np.where(relation == other, SYMMETRIC, INVERSE), DUPLICATE)
    overlaps = Overlaps(relation, other, pattern, totals, totals / np.maximum(sizes[relation], sizes[other]))
    return overlaps.select_rows((relation != other) | (pattern == SYMMETRIC))


def _select_overlapping_triples(graph: Graph) -> tuple[Ids, Ids]:
    """Return the distinct triples that can overlap, and each relation's distinct triple count.

    Such a triple is a self-loop, or another triple joins its two entities.
    """
    entity_count, relation_count, (head, relation, tail) = (
        len(graph.entities),
        len(graph.relations),
        graph.triples.T,
    )
    unordered = np.stack([np.minimum(head, tail), relation, np.maximum(head, tail)]).T
    keys = sort_unique(2 * graph.pack_triples(unordered) + (head > tail))
    pairs = keys // (2 * relation_count)
    relation = (keys >> 1) - pairs * relation_count
    low = pairs // entity_count
    overlapping, repeated = pairs == low * (entity_count + 1), pairs[1:] == pairs[:-1]
    overlapping[1:] |= repeated
    overlapping[:-1] |= repeated
    rows = np.flatnonzero(overlapping)
    triples = np.stack([low[rows], relation[rows], pairs[rows] % entity_count], axis=1)
    return np.where(keys[rows, None] & 1, triples[:, ::-1], triples), np.bincount(
        relation, minlength=relation_count
    )


def _join_on_entity_pair(query_keys: Ids, known_keys: Ids, relation_count: int) -> Iterator[tuple[Ids, Ids]]:
    """Join `query_keys` with the sorted `known_keys` on (head, tail), in chunks.

    Each match gives its index in `query_keys`, and `query relation * relation_count + known relation`.
    """
    for start in range(0, len(query_keys), _CHUNK_SIZE):
        pair, relation = np.divmod(query_keys[start : start + _CHUNK_SIZE], relation_count)
        first = np.searchsorted(known_keys, pair * relation_count)
        match_counts = np.searchsorted(known_keys, (pair + 1) * relation_count) - first
        rows = np.repeat(np.arange(len(pair)), match_counts)
        matched = np.arange(len(rows)) + (first + match_counts - np.cumsum(match_counts))[rows]
        yield start + rows, relation[rows] * relation_count + known_keys[matched] % relation_count
