"""Counting how often the paths of each pattern lead from an anchor to one of its answers."""

import numpy as np
from numpy.typing import NDArray

from kgelib.kernels.caching import compile_cached
from kgelib.reranking.kernels.adjacency import Adjacency, Indices, find_index, get_neighbor_span
from kgelib.reranking.kernels.paths import PathBuffer, Trie, clear_trie, expand_paths, is_on_path

#: The columns of a pattern's counts. `SUPPORT` counts its `PATHS` that end at an answer. `ANCHORS` counts the
#: anchors that have any of its paths, and `PRECISION_SUM` adds up their fractions of supporting paths.
PATHS, SUPPORT, ANCHORS, PRECISION_SUM, SUPPORTED_ANCHORS = range(5)


@compile_cached(_nrt=False, error_model="numpy")
def count_patterns(
    graph: Adjacency,
    relation: int,
    anchors: Indices,
    budget: int,
    trie: Trie,
    paths: PathBuffer,
    is_answer: NDArray[np.bool_],
    counts: NDArray[np.float32],
    anchor_counts: NDArray[np.float32],
) -> None:
    """Grow `trie` with the patterns from `anchors`, and add their statistics for `relation` to `counts`."""
    clear_trie(trie)
    neighbors = graph.neighbors
    for anchor in anchors:
        first_answer, last_answer = get_neighbor_span(graph, anchor, relation)
        for index in range(first_answer, last_answer):
            is_answer[neighbors[index]] = True
        hop_count = expand_paths(graph, anchor, trie, True, budget, paths)
        for hop in range(hop_count):
            path, segment, node, length = (
                paths.hops[hop, 0],
                paths.hops[hop, 1],
                paths.hops[hop, 2],
                paths.hops[hop, 3],
            )
            start, stop = graph.segment_starts[segment], graph.segment_starts[segment + 1]
            path_count, support = stop - start, 0
            if path_count > 16 * (last_answer - first_answer + length):
                for index in range(first_answer, last_answer):
                    answer = neighbors[index]
                    support += find_index(neighbors, start, stop, answer) >= 0 and not is_on_path(
                        paths, path, answer
                    )
            else:
                for index in range(start, stop):
                    if is_answer[neighbors[index]]:
                        support += not is_on_path(paths, path, neighbors[index])
            for index in range(length):
                path_count -= find_index(neighbors, start, stop, paths.entities[path, index]) >= 0
            anchor_counts[node, PATHS] += paths.weights[path] * path_count
            anchor_counts[node, SUPPORT] += paths.weights[path] * support
        for hop in range(hop_count):
            node = paths.hops[hop, 2]
            weight, weighted_support = anchor_counts[node, PATHS], anchor_counts[node, SUPPORT]
            if weight:
                counts[node, PATHS] += weight
                counts[node, SUPPORT] += weighted_support
                counts[node, ANCHORS] += 1
                counts[node, PRECISION_SUM] += weighted_support / weight
                counts[node, SUPPORTED_ANCHORS] += weighted_support > 0
                anchor_counts[node, PATHS] = anchor_counts[node, SUPPORT] = 0
        for index in range(first_answer, last_answer):
            is_answer[neighbors[index]] = False
