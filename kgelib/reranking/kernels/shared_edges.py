"""Features from the entities that share an edge with the anchor, or with a candidate.

Two entities share an edge if they have the same neighbor through the same relation. That neighbor is the
constant of a rule such as "X speaks French if X was born in Paris".
"""

import numpy as np

from kgelib.reranking.kernels.adjacency import (
    Adjacency,
    count_edges,
    count_neighbors,
    count_reverse_neighbors,
    find_index,
    get_edge_span,
    get_neighbor_span,
    get_segment_span,
    inlined,
    subroutine,
)
from kgelib.reranking.kernels.buffers import Candidates, Floats, Workspace
from kgelib.reranking.kernels.columns import (
    ANCHOR_CONSTANTS,
    CANDIDATE_CONSTANTS,
    CUBED_SIMILARITY_SUM,
    MAX_SIMILARITY,
    SIMILARITY_SUM,
)

#: The rules with constants sample at most this many edges of an entity, and entities of a segment.
EDGE_SAMPLE_SIZE, SEGMENT_SAMPLE_SIZE = 128, 48
#: An answer with more edges is a hub, and is not counted.
MAX_ANSWER_DEGREE = 1024


@subroutine
def add_similarity_features(
    graph: Adjacency, anchor: int, relation: int, budget: int, query: int, work: Workspace, out: Candidates
) -> None:
    """Let each entity that shares a neighbor with `anchor`, by the same relation, vote for its answers."""
    neighbors, x = graph.neighbors, out.features
    max_size, reached_count = 8 * budget // max(count_edges(graph, anchor), 1), 0
    first_edge, last_edge = get_edge_span(graph, anchor)
    for edge in range(first_edge, last_edge * (max_size > 1)):
        start, stop = get_segment_span(graph, graph.reverse_segments[edge])
        weight = 1 / np.sqrt(stop - start)
        for other in range(start, stop * (stop - start <= max_size)):
            work.reached[reached_count] = neighbors[other]
            reached_count += work.votes[neighbors[other]] == 0
            work.votes[neighbors[other]] += weight
    total, cubed_total, inverse = 1e-3, 1e-9, graph.inverses[relation]
    for index in range(reached_count):
        entity = work.reached[index]
        overlap, work.votes[entity] = work.votes[entity], 0
        start, stop = get_neighbor_span(graph, entity, relation)
        if entity == anchor or not 0 < stop - start <= budget:
            continue
        norm = np.sqrt(count_edges(graph, entity))
        total, cubed_total = total + overlap / norm, cubed_total + (overlap / norm) ** 3
        for answer in range(start, stop):
            row, similarity = work.rows[neighbors[answer]], overlap / norm
            if row < 0:
                continue
            if out.is_known[row]:  # its own edge does not count as shared
                size = count_neighbors(graph, neighbors[answer], inverse)
                similarity = max(overlap - (size <= max_size) / np.sqrt(size) - 1e-5, 0) / norm
            x[row, SIMILARITY_SUM] += similarity
            x[row, CUBED_SIMILARITY_SUM] += similarity**3
            x[row, MAX_SIMILARITY] = max(x[row, MAX_SIMILARITY], similarity / 10)
    for row in range(out.offsets[query], out.offsets[query + 1]):
        x[row, SIMILARITY_SUM] /= total
        x[row, CUBED_SIMILARITY_SUM] /= cubed_total


@inlined
def _get_stride(start: int, stop: int, sample_size: int) -> int:
    """Return the least stride that takes about `sample_size` indices at most from `start` to `stop`."""
    return (stop - start) // (sample_size + 1) + 1


@inlined
def _add_confidence(x: Floats, row: int, column: int, confidence: float, weight: float) -> None:
    """Add a rule to the three statistics from `column` on."""
    x[row, column] = max(x[row, column], confidence)
    x[row, column + 1] += weight * confidence
    x[row, column + 2] += weight * confidence * confidence * confidence


@subroutine
def add_anchor_constant_features(
    graph: Adjacency, anchor: int, relation: int, work: Workspace, out: Candidates
) -> None:
    """For each edge of `anchor`, count the answers of the other entities that have the same edge."""
    neighbors, (first_edge, last_edge) = graph.neighbors, get_edge_span(graph, anchor)
    edges = range(first_edge, last_edge, _get_stride(first_edge, last_edge, EDGE_SAMPLE_SIZE))
    for edge in edges:
        segment, reached_count, other_count = graph.reverse_segments[edge], 0, 0
        first_other, last_other = get_segment_span(graph, segment)
        for other in range(
            first_other, last_other, _get_stride(first_other, last_other, SEGMENT_SAMPLE_SIZE)
        ):
            start, stop = get_neighbor_span(graph, neighbors[other], relation)
            if neighbors[other] == anchor or not 0 < stop - start <= EDGE_SAMPLE_SIZE:
                continue
            other_count += 1
            for index in range(start, stop):
                answer = neighbors[index]
                if work.rows[answer] >= 0 and graph.reverse_segments[index] != segment:
                    work.reached[reached_count] = answer
                    reached_count += work.votes[answer] == 0
                    work.votes[answer] += 1
        for index in range(reached_count):
            answer = work.reached[index]
            confidence, work.votes[answer] = work.votes[answer] / (other_count + 2), 0
            _add_confidence(out.features, work.rows[answer], ANCHOR_CONSTANTS, confidence, 1 / len(edges))


@inlined
def _count_answers(
    graph: Adjacency, first_answer: int, last_answer: int, factor: int, counts: Floats
) -> None:
    """Add to `counts`, times `factor`, an estimate of each segment's number of answers that are no hubs."""
    stride = _get_stride(first_answer, last_answer, EDGE_SAMPLE_SIZE)
    for index in range(first_answer, last_answer, stride):
        start, stop = get_edge_span(graph, graph.neighbors[index])
        for edge in range(start, stop * (stop - start <= MAX_ANSWER_DEGREE)):
            counts[graph.reverse_segments[edge]] += factor * stride


@subroutine
def add_candidate_constant_features(
    graph: Adjacency, anchor: int, relation: int, query: int, work: Workspace, out: Candidates
) -> None:
    """For each edge of a candidate, count the known answers among the other entities that have it."""
    first_answer, last_answer = get_neighbor_span(graph, anchor, relation)
    if first_answer == last_answer:
        return
    _count_answers(graph, first_answer, last_answer, 1, work.answer_counts)
    answer_stride = _get_stride(first_answer, last_answer, EDGE_SAMPLE_SIZE)
    for row in range(out.offsets[query], out.offsets[query + 1]):
        (start, stop), self_count = get_edge_span(graph, out.entities[row]), 0
        if out.is_known[row] and stop - start <= MAX_ANSWER_DEGREE:
            index = find_index(graph.neighbors, first_answer, last_answer, out.entities[row])
            self_count = answer_stride * ((index - first_answer) % answer_stride == 0)
        edges = range(start, stop, _get_stride(start, stop, EDGE_SAMPLE_SIZE))
        for edge in edges:
            count = work.answer_counts[graph.reverse_segments[edge]] - self_count
            if count > 0 and graph.neighbors[edge] != anchor:
                confidence = min(count / (count_reverse_neighbors(graph, edge) + 1), 1)
                _add_confidence(out.features, row, CANDIDATE_CONSTANTS, confidence, 1 / len(edges))
    _count_answers(graph, first_answer, last_answer, -1, work.answer_counts)
