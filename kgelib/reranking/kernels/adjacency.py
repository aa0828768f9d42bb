"""A graph's edges in both directions, grouped for kernels that follow paths."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from kgelib.data.graph import Graph
from kgelib.data.query_index import QueryIndex

Indices = NDArray[np.int32]
#: Widens an index, so that numba compiles each function for one integer type.
widen: Any = np.int64
#: Without reference counting, a tuple of arrays is passed at no cost. Without wrappers, compiling is faster.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
#: Decorators of the functions that only kernels may call.
inlined, subroutine = njit(forceinline=True, **_OPTIONS), njit(**_OPTIONS)


class Adjacency(NamedTuple):
    """A segment is the sorted neighbors of one entity through one directed relation."""

    #: Entity `e` has the segments `entity_starts[e]` to `entity_starts[e + 1]`, sorted by relation.
    entity_starts: Indices
    segment_relations: Indices
    #: Segment `s` is `neighbors[segment_starts[s] : segment_starts[s + 1]]`.
    segment_starts: Indices
    neighbors: Indices
    #: For each entry of `neighbors`, the segment that holds the same edge in the opposite direction.
    reverse_segments: Indices
    #: `anchors[anchor_starts[r] : anchor_starts[r + 1]]` have the directed relation `r`, in a random order.
    anchor_starts: Indices
    anchors: Indices
    #: The number of edges of each directed relation.
    edge_counts: Indices
    #: The opposite of each directed relation. An undirected relation is its own, and has no second id here.
    inverses: Indices


def create_adjacency(graph: Graph, index: QueryIndex) -> Adjacency:
    """Return the adjacency of the triples in `index`, whose ids are those of `graph`."""
    relation_count, direction_count = len(graph.relations), 2 * len(graph.relations)
    queries = index.get_queries()
    starts, stops = index.get_answer_spans(*queries.T)
    is_stored = ~np.concatenate([np.zeros(relation_count, np.bool_), graph.is_undirected])[queries[:, 1]]
    (entities, relations), sizes = queries[is_stored].T, (stops - starts)[is_stored]
    # A multiplicative hash shuffles each relation's anchors, so that any prefix of them is a sample.
    order = np.argsort(relations << 32 | entities * 2654435761 % 2**32)
    neighbors = index.entities[np.repeat(is_stored, stops - starts)]
    inverses = np.append(
        np.arange(relation_count) + relation_count * ~graph.is_undirected, np.arange(relation_count)
    )
    # Sorted by their reverses, the edges fall into the same segments.
    reverse_keys = neighbors.astype(np.int64) * direction_count + np.repeat(inverses[relations], sizes)
    reverse_segments = np.empty(len(neighbors), np.int32)
    reverse_segments[np.argsort(reverse_keys)] = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    arrays = (
        np.searchsorted(entities, np.arange(len(graph.entities) + 1)),
        relations,
        np.append(0, np.cumsum(sizes)),
        neighbors,
        reverse_segments,
        np.searchsorted(relations[order], np.arange(direction_count + 1)),
        entities[order],
        np.bincount(relations, sizes, direction_count),
        inverses,
    )
    return Adjacency(*(array.astype(np.int32) for array in arrays))


@inlined
def find_index(values: Indices, start: int, stop: int, value: int) -> int:
    """Return the index of `value` in the sorted `values[start:stop]`, or -1."""
    low, high = widen(start), widen(stop)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if values[middle] < value else (low, middle)
    return low if low < stop and values[low] == value else -1


@inlined
def get_neighbor_span(graph: Adjacency, entity: int, relation: int) -> tuple[int, int]:
    """Return the start and stop in `graph.neighbors` of the neighbors of `entity` through `relation`."""
    segment = find_index(
        graph.segment_relations, graph.entity_starts[entity], graph.entity_starts[entity + 1], relation
    )
    start = widen(graph.segment_starts[max(segment, 0)])
    return start, widen(graph.segment_starts[segment + 1]) if segment >= 0 else start


@inlined
def count_neighbors(graph: Adjacency, entity: int, relation: int) -> int:
    """Return the number of neighbors of `entity` through `relation`."""
    start, stop = get_neighbor_span(graph, entity, relation)
    return stop - start


@inlined
def get_segment_span(graph: Adjacency, segment: int) -> tuple[int, int]:
    """Return the start and stop of `segment` in `graph.neighbors`."""
    return widen(graph.segment_starts[segment]), widen(graph.segment_starts[segment + 1])


@inlined
def count_reverse_neighbors(graph: Adjacency, edge: int) -> int:
    """Return the number of entities that reach `graph.neighbors[edge]` by the relation of `edge`."""
    start, stop = get_segment_span(graph, graph.reverse_segments[edge])
    return stop - start


@inlined
def get_edge_span(graph: Adjacency, entity: int) -> tuple[int, int]:
    """Return the start and stop in `graph.neighbors` of all neighbors of `entity`."""
    first_segment, last_segment = graph.entity_starts[entity], graph.entity_starts[entity + 1]
    return widen(graph.segment_starts[first_segment]), widen(graph.segment_starts[last_segment])


@inlined
def count_edges(graph: Adjacency, entity: int) -> int:
    """Return the degree of `entity`."""
    start, stop = get_edge_span(graph, entity)
    return stop - start


@inlined
def count_anchors(graph: Adjacency, relation: int) -> int:
    """Return the number of entities that have an edge of the directed `relation`."""
    return graph.anchor_starts[relation + 1] - graph.anchor_starts[relation]
