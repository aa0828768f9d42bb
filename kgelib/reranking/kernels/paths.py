"""Breadth-first enumeration of the simple paths from an entity, within a budget, along a trie of patterns.

A pattern is a sequence of directed relations. A hop extends one path by a whole segment of the adjacency, so
the last step of a path costs one entry however many neighbors it reaches.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgelib.reranking.kernels.adjacency import (
    Adjacency,
    Indices,
    count_reverse_neighbors,
    inlined,
    subroutine,
)

ROOT = 0
#: The capacity for hops at each depth, as a multiple of the budget of paths.
HOPS_PER_PATH = 16


class Trie(NamedTuple):
    """Patterns as a prefix tree. Node `n` extends the pattern of `parents[n]` by the relation `steps[n]`."""

    parents: Indices
    steps: Indices
    has_children: NDArray[np.bool_]
    #: An open-addressing table from (parent, step) to node. Its length is a power of two; 0 is an empty slot.
    slots: Indices
    #: One entry: the number of nodes in use.
    size: Indices


class PathBuffer(NamedTuple):
    """The output of `expand_paths`."""

    #: The entities of each path, last first, padded with -1.
    entities: Indices
    #: For each path: the trie node of its pattern, the number of paths that it represents after sampling,
    #: and the probability that a random walk along its pattern follows one of those, from either end.
    nodes: Indices
    weights: NDArray[np.float32]
    probabilities: NDArray[np.float32]
    reverse_probabilities: NDArray[np.float32]
    #: Rows (path, segment, trie node, length).
    hops: Indices


def create_trie(capacity: int) -> Trie:
    """Return an empty trie with room for `capacity` nodes."""
    parents, steps = np.zeros((2, capacity), np.int32)
    slots = np.zeros(2 ** (2 * capacity).bit_length(), np.int32)
    return Trie(parents, steps, np.zeros(capacity, np.bool_), slots, np.ones(1, np.int32))


def create_path_buffer(max_length: int, budget: int, direction_count: int) -> PathBuffer:
    """Return a buffer for paths of up to `max_length` steps, with `budget` paths extended at each depth."""
    path_count = 1 + max_length * (budget + 1)
    hops = np.empty((direction_count + max_length * budget * HOPS_PER_PATH, 4), np.int32)
    entities, nodes = np.empty((path_count, max_length), np.int32), np.empty(path_count, np.int32)
    weights, probabilities, reverse_probabilities = np.empty((3, path_count), np.float32)
    return PathBuffer(entities, nodes, weights, probabilities, reverse_probabilities, hops)


@inlined
def find_slot(trie: Trie, parent: int, step: int) -> int:
    """Return the slot that holds the child of `parent` by `step`, or else the empty slot for it."""
    mask = len(trie.slots) - 1
    slot = (parent * 0x9E3779B1 + step * 0x85EBCA77) >> 11 & mask
    while True:
        node = trie.slots[slot]
        if node == 0 or (trie.parents[node] == parent and trie.steps[node] == step):
            return slot
        slot = (slot + 1) & mask


@inlined
def insert_node(trie: Trie, slot: int, parent: int, step: int) -> int:
    """Add the child of `parent` by `step` at the empty `slot`, and return it."""
    node = trie.size[0]
    trie.slots[slot], trie.parents[node], trie.steps[node] = node, parent, step
    trie.has_children[parent], trie.has_children[node] = True, False
    trie.size[0] += 1
    return node


@inlined
def clear_trie(trie: Trie) -> None:
    """Remove all nodes but the root, last first, so that each is still reachable by linear probing."""
    for node in range(trie.size[0] - 1, 0, -1):
        trie.slots[find_slot(trie, trie.parents[node], trie.steps[node])] = 0
    trie.size[0] = 1


@inlined
def is_on_path(paths: PathBuffer, path: int, entity: int) -> bool:
    """Return whether `path` visits `entity`."""
    is_visited = False
    for index in range(paths.entities.shape[1]):
        is_visited |= paths.entities[path, index] == entity
    return is_visited


@subroutine
def expand_paths(
    graph: Adjacency, anchor: int, trie: Trie, grow: bool, budget: int, paths: PathBuffer
) -> int:
    """Fill `paths` with the hops from `anchor` whose patterns are in `trie`, and return their number.

    With `grow`, missing patterns are added to `trie` while it has room. Where more than `budget` paths
    could be extended at one depth, the longest segments are sampled at a fixed stride, with weights.
    """
    max_length, hops = paths.entities.shape[1], paths.hops
    paths.entities[0, :] = -1
    paths.entities[0, 0], paths.nodes[0], paths.weights[0] = anchor, ROOT, 1
    paths.probabilities[0] = paths.reverse_probabilities[0] = 1
    first_path, path_count, hop_count = 0, 1, 0
    for length in range(1, max_length + 1):
        first_hop = hop_count
        for path in range(first_path, path_count):
            entity, parent = paths.entities[path, 0], paths.nodes[path]
            for segment in range(graph.entity_starts[entity], graph.entity_starts[entity + 1]):
                step = graph.segment_relations[segment]
                slot = find_slot(trie, parent, step)
                node = trie.slots[slot]
                if not node and grow and trie.size[0] < len(trie.parents):
                    node = insert_node(trie, slot, parent, step)
                if node and hop_count < len(hops):
                    hops[hop_count, 0], hops[hop_count, 1] = path, segment
                    hops[hop_count, 2], hops[hop_count, 3] = node, length
                    hop_count += 1
        if length == max_length:
            break
        # Find a limit on the samples per segment, perhaps below 1, that keeps their sum within the budget.
        limit = float(budget)
        while True:
            total = 0.0
            for hop in range(first_hop, hop_count):
                if grow or trie.has_children[hops[hop, 2]]:
                    segment = hops[hop, 1]
                    total += min(limit, graph.segment_starts[segment + 1] - graph.segment_starts[segment])
            if total <= budget:
                break
            limit *= min(budget / total, 0.7)
        first_path, phase = path_count, anchor * 0.6180339887 % 1
        for hop in range(first_hop, hop_count):
            path, segment, node = hops[hop, 0], hops[hop, 1], hops[hop, 2]
            if not (grow or trie.has_children[node]):
                continue
            start = graph.segment_starts[segment]
            size = graph.segment_starts[segment + 1] - start
            sample_count = min(limit, size)
            stride = size / sample_count
            while phase < sample_count:
                jitter = (path_count * 2654435761 >> 11) % int(stride)  # ids may be periodic
                edge = start + (int(phase * stride) + jitter) % size
                entity, phase = graph.neighbors[edge], phase + 1
                if is_on_path(paths, path, entity):
                    continue
                for index in range(1, max_length):
                    paths.entities[path_count, index] = paths.entities[path, index - 1]
                paths.entities[path_count, 0], paths.nodes[path_count] = entity, node
                paths.weights[path_count] = paths.weights[path] * stride
                paths.probabilities[path_count] = paths.probabilities[path] / sample_count
                if not grow:
                    factor = stride / count_reverse_neighbors(graph, edge)
                    paths.reverse_probabilities[path_count] = paths.reverse_probabilities[path] * factor
                path_count += 1
            phase -= sample_count
    return hop_count
