"""Link scores: scores of triples on one scale for all queries, which searches and probabilities use.

A directed triple is a row (anchor, directed relation, answer): see `kgelib.data.query_index`.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from kgelib.data.graph import Graph, Ids
from kgelib.data.query_index import QueryIndex
from kgelib.prediction.scoring import Scorer, Scores, split_range

#: The weight of a query's mean training answer in its softmax. At zero, a query that has no plausible
#: answer left would give all of its probability to the least implausible one.
TRAINING_ANSWER_WEIGHT = 0.03


class LinkScorer:
    """A triple's link score is the mean of its directed scores, for its head query and its tail query.

    A softmax loss leaves each query's scores free to shift. With `normalize`, a directed score is therefore
    log((1 + n) p), where the query has n training answers and p is the answer's softmax probability among
    the other entities: a query with many known answers tends to lack many too. Without `normalize` it is the
    score of `scorer`. `index` is the `QueryIndex` of the training triples of `graph`, if one exists.
    """

    def __init__(
        self, scorer: Scorer, graph: Graph, normalize: bool, index: QueryIndex | None = None
    ) -> None:
        self.scorer, self.graph, self.normalize, self._index = scorer, graph, normalize, index
        #: Whether the two directed scores of a triple differ.
        self.is_directional = normalize or scorer.is_directional

    @cached_property
    def training_index(self) -> QueryIndex:
        return self._index or QueryIndex(self.graph, self.graph.train)

    def count_training_answers(self, queries: Ids) -> Ids:
        """Return the number of training answers of each row of `queries`."""
        starts, ends = self.training_index.get_answer_spans(queries[:, 0], queries[:, 1])
        return ends - starts

    def get_training_queries(self, relations: Ids) -> Ids:
        """Return the head and tail queries of `relations` that have a training answer."""
        queries = self.training_index.get_queries()
        return queries[np.isin(queries[:, 1] % self.scorer.relation_count, relations)]

    def compute_upper_bounds(self, queries: Ids, include_training: bool) -> NDArray[np.floating]:
        """Return an upper bound on the directed scores of each query, over training answers too if asked."""
        if not self.normalize:
            return np.full(len(queries), np.inf)
        counts = self.count_training_answers(queries)
        return np.log1p(counts) + include_training * np.log(np.maximum(counts / TRAINING_ANSWER_WEIGHT, 1))

    def reverse_triples(self, directed_triples: Ids) -> Ids:
        """Return the same triples as answers to their other queries."""
        reversed_triples, relation_count = directed_triples[:, ::-1].copy(), self.scorer.relation_count
        reversed_triples[:, 1] = (reversed_triples[:, 1] + relation_count) % (2 * relation_count)
        return reversed_triples

    def scan_queries(self, queries: Ids) -> Iterator[tuple[slice, Scores]]:
        """Yield slices of `queries`, each with the directed scores of all entities as its answers."""
        for rows in split_range(len(queries), self.scorer.chunk_size):
            scores = self.scorer.score_answers(queries[rows])
            if self.normalize:
                training = self.training_index.get_answer_pairs(*queries[rows].T)
                counts, training_scores = np.bincount(training[0], minlength=len(scores)), scores[training]
                scores[training] += np.log(TRAINING_ANSWER_WEIGHT / counts[training[0]])
                offsets = torch.from_numpy(scores).logsumexp(1) - torch.from_numpy(counts).log1p()
                offsets.nan_to_num_(neginf=0)  # a query with no candidate keeps its scores of minus infinity
                scores[training] = training_scores
                torch.from_numpy(scores).sub_(offsets[:, None])
            yield rows, scores

    def score_links(self, directed_triples: Ids, directed_scores: Scores | None = None) -> Scores:
        """Return the link score of each row, or minus infinity for a triple that is not a candidate.

        Passing the rows' `directed_scores` saves half of the work.
        """
        if directed_scores is not None and not self.is_directional:
            return directed_scores
        both = [self.reverse_triples(directed_triples)] + [directed_triples] * (directed_scores is None)
        anchors, relations, answers = np.concatenate(both).T
        keys, query_indices = np.unique(relations * self.scorer.entity_count + anchors, return_inverse=True)
        pointwise_flops = len(directed_triples) * self.scorer.triple_flops
        if not self.normalize and pointwise_flops < len(keys) * self.scorer.query_flops:
            triples = self.to_triples(directed_triples)
            scores = self.scorer.score_triples(triples)
            scores[~self.scorer.constraints.is_candidate(triples)] = -np.inf
            return scores
        order, scores = np.argsort(query_indices), np.empty(len(anchors), np.float32)
        sorted_indices = query_indices[order]
        for rows, matrix in self.scan_queries(
            np.stack(np.divmod(keys, self.scorer.entity_count)[::-1], axis=1)
        ):
            members = order[slice(*np.searchsorted(sorted_indices, [rows.start, rows.stop]))]
            scores[members] = matrix[query_indices[members] - rows.start, answers[members]]
        return scores.reshape(2, -1).mean(0) if directed_scores is None else (scores + directed_scores) / 2

    def to_triples(self, directed_triples: Ids) -> Ids:
        """Return the rows as (head, relation, tail)."""
        is_forward = directed_triples[:, 1:2] < self.scorer.relation_count
        return np.where(is_forward, directed_triples, self.reverse_triples(directed_triples))


def combine_queries(anchors: Ids, directed_relations: Ids) -> Ids:
    """Return one query for each pair of an anchor and a directed relation, grouped by relation."""
    return np.stack([np.tile(anchors, len(directed_relations)), directed_relations.repeat(len(anchors))], 1)
