"""The selection of a query's candidates, by the embedding's scores and by the votes of the rules."""

import numpy as np

from kgelib.reranking.kernels.adjacency import (
    Adjacency,
    inlined,
    subroutine,
)
from kgelib.reranking.kernels.buffers import Candidates, Floats, Workspace
from kgelib.reranking.kernels.paths import (
    PathBuffer,
    is_on_path,
)


@inlined
def _replace_minimum(heap: Floats, size: int, value: float) -> None:
    """Replace the minimum of the binary min-heap `heap[:size]` by `value`."""
    index = 0
    while 2 * index + 1 < size:
        child = 2 * index + 1
        child += child + 1 < size and heap[child + 1] < heap[child]
        if heap[child] >= value:
            break
        heap[index], index = heap[child], child
    heap[index] = value


@subroutine
def collect_votes(graph: Adjacency, paths: PathBuffer, hop_count: int, budget: int, work: Workspace) -> int:
    """Give each entity at the end of a rule's path a vote, and return the number of such entities."""
    hops, reached_count = paths.hops, 0
    for hop in range(hop_count):
        work.path_counts[hops[hop, 2]] = 0
    for hop in range(hop_count):
        size = graph.segment_starts[hops[hop, 1] + 1] - graph.segment_starts[hops[hop, 1]]
        work.path_counts[hops[hop, 2]] += paths.weights[hops[hop, 0]] * size
    for hop in range(hop_count):
        path, segment, node = hops[hop, 0], hops[hop, 1], hops[hop, 2]
        precision = work.precisions[node]
        vote = precision * np.sqrt(precision * paths.weights[path] / work.path_counts[node])
        start, stop = graph.segment_starts[segment], graph.segment_starts[segment + 1]
        if vote > 0 and stop - start <= budget:
            for index in range(start, stop):
                entity = graph.neighbors[index]
                if not is_on_path(paths, path, entity):
                    work.reached[reached_count] = entity
                    reached_count += work.votes[entity] == 0
                    work.votes[entity] += vote
    return reached_count


@subroutine
def select_candidates(
    scores: Floats,
    anchor: int,
    size: int,
    rule_count: int,
    reached_count: int,
    query: int,
    work: Workspace,
    out: Candidates,
) -> None:
    """Select the anchor, the known answers, the best of `size` by `scores` and of `rule_count` by votes.

    This leaves the top `size` scores in `work.heap`, in descending order.
    """
    heap, vote_heap = work.heap, work.heap[size:]
    for index in range(size + rule_count):
        heap[index] = -np.inf if index < size else 0
    threshold = heap[0]
    for entity in range(len(scores)):
        if scores[entity] > threshold and not work.is_answer[entity]:
            _replace_minimum(heap, size, scores[entity])
            threshold = heap[0]
    for last in range(size - 1, 0, -1):
        minimum = heap[0]
        _replace_minimum(heap, last, heap[last])
        heap[last] = minimum
    for index in range(reached_count):
        entity = work.reached[index]
        if work.votes[entity] > vote_heap[0] and not work.is_answer[entity] and scores[entity] <= threshold:
            _replace_minimum(vote_heap, rule_count, work.votes[entity])
    row, min_vote = out.offsets[query], vote_heap[0]
    for entity in range(len(scores)):
        if (
            (scores[entity] > threshold)
            | (work.votes[entity] > min_vote)
            | work.is_answer[entity]
            | (entity == anchor)
        ):
            work.rows[entity], out.entities[row], out.is_known[row] = row, entity, work.is_answer[entity]
            row += 1
    for index in range(reached_count):
        work.votes[work.reached[index]] = 0
    out.offsets[query + 1], out.thresholds[query] = row, threshold
