"""An index from queries to their known answers.

A query is an anchor entity and a directed relation: `r` asks for the tail of (anchor, r, ?), and
`r + relation_count` for the head of (?, r, anchor).
"""

import numpy as np

from kgelib.data.graph import Graph, Ids, divide_with_remainder, sort_unique
from kgelib.errors import KgelibError


def add_inverse_triples(triples: Ids, relation_count: int) -> Ids:
    """Return `triples` as rows (anchor, directed relation, answer): head queries, then tail queries."""
    return np.concatenate([triples[:, ::-1] + (0, relation_count, 0), triples])


class QueryIndex:
    """The distinct answers that `triples` give to each query; `entities` holds them, grouped by query."""

    def __init__(self, graph: Graph, triples: Ids) -> None:
        entity_count, self._directed_count = len(graph.entities), 2 * len(graph.relations)
        if entity_count**2 * self._directed_count >= 2**63:
            raise KgelibError("The graph is too large: entities squared times relations must be under 2^62.")
        head, relation, tail = triples.T
        directions = (head, relation, tail), (tail, relation + len(graph.relations), head)
        keys = [self._pack_queries(*query) * entity_count + answer for *query, answer in directions]
        self._keys, self.entities = divide_with_remainder(sort_unique(np.concatenate(keys)), entity_count)

    def _pack_queries(self, anchors: Ids, relations: Ids) -> Ids:
        return anchors * self._directed_count + relations

    def get_queries(self) -> Ids:
        """Return the distinct queries, as rows (anchor, directed relation)."""
        return np.stack(divide_with_remainder(sort_unique(self._keys), self._directed_count), axis=1)

    def get_answer_spans(self, anchors: Ids, relations: Ids) -> tuple[Ids, Ids]:
        """Return the start and stop in `self.entities` of the answers to each query (anchor, relation)."""
        keys = self._pack_queries(anchors, relations)
        return np.searchsorted(self._keys, keys), np.searchsorted(self._keys, keys, side="right")

    def get_answer_pairs(self, anchors: Ids, relations: Ids) -> tuple[Ids, Ids]:
        """Return the query index and the entity of every answer to the queries (anchor, relation)."""
        starts, stops = self.get_answer_spans(anchors, relations)
        query_indices = np.repeat(np.arange(len(starts)), stops - starts)
        offsets = stops - np.cumsum(stops - starts)
        return query_indices, self.entities[np.arange(len(query_indices)) + offsets[query_indices]]
