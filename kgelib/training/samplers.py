"""Negative samplers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgelib.data.graph import Graph, Ids, sort_unique
from kgelib.data.query_index import QueryIndex, add_inverse_triples
from kgelib.kernels.sampling import sample_negatives
from kgelib.kernels.softmax import find_excluded
from kgelib.training.settings import Settings


class Corrupted(NamedTuple):
    """True triples and their negatives."""

    #: A row for each triple: its head, its tail, then the entities that replace one of them.
    ids: NDArray[np.uint32]
    relations: NDArray[np.uint32]
    #: For each negative, whether it replaces the tail instead of the head.
    is_tail: NDArray[np.bool_]


def corrupt_triples(
    triples: Ids, entity_count: int, negative_count: int, rng: np.random.Generator
) -> Corrupted:
    """Replace the head or the tail of each of `triples`, `negative_count` times, by a uniform sample."""
    heads, relations, tails = triples.T.astype(np.uint32, order="C")[..., None]
    is_tail = rng.integers(2, size=(len(triples), negative_count), dtype=np.bool_)
    negatives = rng.integers(entity_count - 1, size=is_tail.shape, dtype=np.uint32)
    negatives += negatives >= heads + is_tail * (tails - heads)
    return Corrupted(np.concatenate([heads, tails, negatives], 1), relations.ravel(), is_tail)


def compute_tail_probabilities(graph: Graph, corruption: str) -> NDArray[np.float64]:
    """Return, for each relation of `graph`, the probability that `corruption` replaces the tail.

    `bernoulli` prefers the side with fewer true answers per query, where a sample is more likely false.
    """
    count = len(graph.relations)
    if corruption == "uniform":
        return np.full(count, 0.5)
    sides = (sort_unique(graph.train[:, side] * count + graph.train[:, 1]) % count for side in (0, 2))
    head_counts, tail_counts = (np.bincount(relations, minlength=count) for relations in sides)
    return head_counts / np.maximum(head_counts + tail_counts, 1)


class SharedNegatives(NamedTuple):
    """The sorted `candidates` that all examples of a batch share."""

    candidates: Ids
    #: Added to the scores, these make the sum of exp(score) an unbiased estimate of that over all entities.
    offsets: NDArray[np.float32]
    #: `excluded[starts[i]:starts[i + 1]]` are the indices in `candidates` that example i must ignore.
    excluded: Ids
    starts: Ids


class SharedNegativeSampler:
    """Samples one set of candidates per batch: all entities, if `settings.negatives` is None or as large."""

    def __init__(self, graph: Graph, settings: Settings) -> None:
        entity_count = len(graph.entities)
        self.count = min(settings.negatives or entity_count, entity_count)
        occurrences = graph.train[:, ::2].ravel()
        frequencies = np.bincount(occurrences, minlength=entity_count) / len(occurrences)
        fraction = settings.popular_share if self.count < entity_count else 0
        expected_counts = self.count * (fraction * frequencies + (1 - fraction) / entity_count)
        self._bin_edges = np.cumsum(expected_counts)[:-1]
        self._offsets = -np.log(expected_counts).astype(np.float32)
        self._scratch = np.zeros(entity_count, np.int32)
        triples = add_inverse_triples(graph.train, len(graph.relations))
        self._answers, spans = np.arange(entity_count), (triples[:, 2], triples[:, 2] + 1)
        if settings.filter_negatives:
            index = QueryIndex(graph, graph.train)
            self._answers, spans = index.entities, index.get_answer_spans(triples[:, 0], triples[:, 1])
        #: Rows (anchor, relation id, target, start, stop), where `_answers[start:stop]` are excluded.
        self.examples = np.column_stack([triples, *spans])

    def sample_batch(self, batch: Ids, rng: np.random.Generator) -> SharedNegatives:
        """Return stratified negatives for `batch`, which holds rows of `examples`."""
        candidates = np.arange(self.count)
        if self.count < len(self._offsets):
            candidates = np.searchsorted(self._bin_edges, candidates + rng.random(self.count))
        exclusions = find_excluded(candidates, self._scratch, self._answers, batch[:, 3:])
        return SharedNegatives(candidates, self._offsets[candidates], *exclusions)


class ScoredPairs(NamedTuple):
    """The entries of a batch's score matrix that enter the loss, as `entity * len(batch) + example`."""

    sorted_indices: Ids
    #: For each example, the index of its true answer, and the weight of each of its scores.
    target_indices: Ids
    weights: NDArray[np.float32]


class FilteredNegativeSampler:
    """Samples distinct false answers for each triple, in each direction."""

    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.settings, self.entity_count = settings, len(graph.entities)
        self.answers = QueryIndex(graph, graph.train)
        triples = add_inverse_triples(graph.train, len(graph.relations))
        start, stop = self.answers.get_answer_spans(triples[:, 0], triples[:, 1])
        totals = stop - start + np.roll(stop - start, len(graph.train))
        #: Rows (anchor, relation id, target, start, stop, the answer count of both directions).
        self.examples = np.column_stack([triples, start, stop, totals])

    def sample_batch(self, batch: Ids, rng: np.random.Generator) -> ScoredPairs:
        """Return the true and the sampled answers for `batch`, which holds rows of `examples`."""
        entity_count, (targets, start, stop, totals) = self.entity_count, batch[:, 2:].T.copy()
        counts = np.minimum(self.settings.negatives or entity_count, entity_count - (stop - start))
        uniforms = rng.random(counts.sum())
        negatives = sample_negatives(self.answers.entities, start, stop, counts, entity_count, uniforms)
        positives = targets * len(batch) + np.arange(len(batch))
        weights = totals**-0.5 if self.settings.subsampling else np.ones(len(batch))
        weights /= weights @ (counts + 1)
        indices = np.sort(np.concatenate([positives, negatives]))
        return ScoredPairs(indices, positives, weights.astype(np.float32))
