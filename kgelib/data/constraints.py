"""The triples that are candidates for prediction: those of a form that their relation has in training."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kgelib.data.graph import Graph, Ids, sort_unique

Mask = NDArray[np.bool_]


class LinkConstraints:
    """Which triples of `graph` are candidates.

    A self-link is a candidate only for a relation that has one in training. With entity types, the relation
    must also join the same pair of types in training. An entity with no type matches every type.
    A query is a row (anchor, directed relation): see `kgelib.data.query_index`.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, self._relation_count = graph, len(graph.relations)
        self.has_types = "type" in graph.entity_metadata
        #: The type code of each entity. The code 0 means no type.
        self._types = np.zeros(len(graph.entities), np.int64)
        if self.has_types:
            self._types += graph.entity_metadata["type"].cat.codes.to_numpy() + np.int64(1)
        self._type_sizes = np.bincount(self._types)
        self._type_count = len(self._type_sizes)

    @cached_property
    def is_irreflexive(self) -> Mask:
        """For each relation, whether training has no triple of it with the same head and tail."""
        heads, relations, tails = self._graph.train.T
        return np.bincount(relations[heads == tails], minlength=self._relation_count) == 0

    def _pack_types(self, relations: Ids, anchor_types: Ids | int, answer_types: Ids | int) -> Ids:
        return np.asarray((relations * self._type_count + anchor_types) * self._type_count + answer_types)

    @cached_property
    def _signatures(self) -> Ids:
        """The sorted keys of the permitted (directed relation, anchor type, answer type)."""
        heads, relations, tails = self._graph.train.T
        keys = sort_unique(self._pack_types(relations, self._types[heads], self._types[tails]))
        relations, head_types, tail_types = self._unpack_types(keys)
        parts = [self._pack_types(np.arange(2 * self._relation_count), 0, 0)]
        for first, second in (head_types, tail_types), (head_types, 0), (0, tail_types):
            parts += [self._pack_types(relations, first, second)]
            parts += [self._pack_types(relations + self._relation_count, second, first)]
        return sort_unique(np.concatenate(parts))

    def _unpack_types(self, keys: Ids) -> tuple[Ids, ...]:
        return np.unravel_index(keys, (2 * self._relation_count, self._type_count, self._type_count))

    def is_candidate(self, triples: Ids) -> Mask:
        """Return whether each row of `triples` is a candidate. Its relation may be directed."""
        heads, relations, tails = triples.T
        mask = (heads != tails) | ~self.is_irreflexive[relations % self._relation_count]
        if self.has_types:
            mask &= np.isin(
                self._pack_types(relations, self._types[heads], self._types[tails]), self._signatures
            )
        return mask

    def accepts_anchor(self, queries: Ids) -> Mask:
        """Return whether the relation of each of `queries` takes the type of its anchor."""
        if not self.has_types:
            return np.ones(len(queries), bool)
        return np.isin(self._pack_types(queries[:, 1], self._types[queries[:, 0]], 0), self._signatures)

    def count_anchors(self, directed_relations: Ids, anchors: Ids) -> Ids:
        """Return, for each of `directed_relations`, the number of `anchors` of a type that it takes."""
        if not self.has_types:
            return np.full(len(directed_relations), len(anchors))
        keys = self._pack_types(directed_relations[:, None], np.arange(self._type_count), 0)
        return np.isin(keys, self._signatures) @ np.bincount(self._types[anchors], minlength=self._type_count)

    def mask_answers(self, queries: Ids, scores: NDArray[np.floating]) -> None:
        """Set `scores`, of shape (queries, entities), to minus infinity for the excluded answers."""
        rows = np.flatnonzero(self.is_irreflexive[queries[:, 1] % self._relation_count])
        scores[rows, queries[rows, 0]] = -np.inf
        if self.has_types:
            keys = self._pack_types(queries[:, 1], self._types[queries[:, 0]], 0)
            keys, key_indices = np.unique(keys, return_inverse=True)
            is_permitted = np.isin(keys[:, None] + np.arange(self._type_count), self._signatures)
            scores += (
                np.where(is_permitted, 0, -np.inf).astype(scores.dtype).take(self._types, 1)[key_indices]
            )

    def count_candidates(self, relations: Ids) -> float:
        """Return the number of candidate triples of the distinct `relations`, known triples included."""
        keys = self._signatures if self.has_types else relations
        key_relations, head_types, tail_types = self._unpack_types(keys)
        is_selected = np.isin(key_relations, relations)
        head_types, tail_types = head_types[is_selected], tail_types[is_selected]
        excludes_self = (head_types == tail_types) & self.is_irreflexive[key_relations[is_selected]]
        return float(
            self._type_sizes[head_types].astype(float) @ (self._type_sizes[tail_types] - excludes_self)
        )
