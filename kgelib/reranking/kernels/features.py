"""The statistics of each candidate of a query, from which the ranker scores it.

A known answer is a candidate too. No simple path uses its own edge, and degrees leave that edge out.
"""

import numpy as np
from numpy.typing import NDArray

from kgelib.kernels.caching import compile_cached
from kgelib.reranking.kernels.adjacency import (
    Adjacency,
    count_anchors,
    count_edges,
    count_neighbors,
    count_reverse_neighbors,
    find_index,
    get_neighbor_span,
    subroutine,
    widen,
)
from kgelib.reranking.kernels.buffers import Candidates, Floats, Rules, Workspace
from kgelib.reranking.kernels.columns import (
    ANCHOR_DEGREE,
    ANSWER_COUNT,
    ANSWER_SCORE_GAP,
    BEST_SCORE_GAP,
    CONFIDENCE_SUM,
    DEGREE,
    EDGE_CONFIDENCE,
    EDGE_COUNT,
    EXPECTED_PRECISION,
    FAN_IN,
    FAN_OUT,
    HAS_EDGE,
    HAS_NO_ANSWER,
    IS_ANCHOR,
    IS_UNUSED,
    LOG_PROBABILITY,
    MAX_AFFINITY,
    MAX_CONFIDENCE,
    MAX_PRECISION,
    MEAN_AFFINITY,
    OPPOSITE_DEGREE,
    PATH_COUNT,
    POPULARITY,
    PRECISION_BY_LENGTH,
    PROBABILITY,
    RANK,
    RELATION_SIZE,
    REVERSE_CONFIDENCE,
    REVERSE_PRECISION,
    SCORE,
    SECOND_PRECISION,
    SELF_LINK_RATE,
    SQUARED_PRECISION,
    STATISTIC_COUNT,
    SYMMETRIC_PRECISION,
    VIA_KNOWN_ANSWERS,
    VIA_OTHER_ANCHORS,
    WALK_BY_LENGTH,
    WALK_CONFIDENCE,
)
from kgelib.reranking.kernels.counting import ANCHORS, PATHS, PRECISION_SUM, SUPPORT
from kgelib.reranking.kernels.paths import (
    ROOT,
    PathBuffer,
    Trie,
    clear_trie,
    expand_paths,
    find_slot,
    insert_node,
    is_on_path,
)
from kgelib.reranking.kernels.selection import collect_votes, select_candidates
from kgelib.reranking.kernels.shared_edges import (
    add_anchor_constant_features,
    add_candidate_constant_features,
    add_similarity_features,
)

#: Confidences are computed as if this many more paths, or anchors, had failed.
SMOOTHING = 5
#: The number of a relation's answers from which the relations that go with it are estimated.
AFFINITY_SAMPLE_SIZE = 256
#: Path statistics are multiplied by this, so that log(1 + x) resolves small values.
STATISTIC_SCALE = 1e4
#: The number of entities from which the softmax mass outside the top scores is estimated.
TAIL_SAMPLE_SIZE = 512


@subroutine
def _load_relation(
    graph: Adjacency, rules: Rules, relation: int, inverse: int, trie: Trie, work: Workspace
) -> float:
    """Fill `trie` and `work` for `relation`, and return the fraction of its answers with a self-link."""
    clear_trie(trie)
    for rule in range(rules.starts[relation] + 1, rules.starts[relation + 1]):
        parent, step = rules.parents[rule], rules.steps[rule]
        node = insert_node(trie, find_slot(trie, parent, step), parent, step)
        work.confidences[node] = rules.counts[rule, SUPPORT] / (rules.counts[rule, PATHS] + SMOOTHING)
        work.precisions[node] = rules.counts[rule, PRECISION_SUM] / (rules.counts[rule, ANCHORS] + SMOOTHING)
        work.first_steps[node] = step if parent == ROOT else work.first_steps[parent]
    for role in range(len(work.affinities)):
        work.affinities[role] = 0
    answer_count, self_link_count = count_anchors(graph, inverse), 0
    sample_size = min(answer_count, AFFINITY_SAMPLE_SIZE)
    for index in range(sample_size):
        entity = graph.anchors[graph.anchor_starts[inverse] + index]
        start, stop = get_neighbor_span(graph, entity, inverse)
        self_link_count += find_index(graph.neighbors, start, stop, entity) >= 0
        for segment in range(graph.entity_starts[entity], graph.entity_starts[entity + 1]):
            role = graph.segment_relations[segment]
            work.affinities[role] += answer_count / sample_size / (count_anchors(graph, role) + SMOOTHING)
    return self_link_count / max(sample_size, 1)


@subroutine
def _add_path_features(
    graph: Adjacency,
    relation: int,
    trie: Trie,
    paths: PathBuffer,
    hop_count: int,
    query: int,
    work: Workspace,
    out: Candidates,
) -> None:
    """Add up the statistics of the paths that end at each candidate."""
    hops, neighbors, x = paths.hops, graph.neighbors, out.features
    first_row, last_row = out.offsets[query], out.offsets[query + 1]
    for hop in range(hop_count):
        path, segment, node, length = hops[hop, 0], hops[hop, 1], hops[hop, 2], hops[hop, 3]
        confidence, precision, weight = work.confidences[node], work.precisions[node], paths.weights[path]
        if confidence == 0:
            continue
        start, stop = graph.segment_starts[segment], graph.segment_starts[segment + 1]
        fraction, walk = weight / work.path_counts[node], paths.probabilities[path] / (stop - start)
        is_long = stop - start > 16 * (last_row - first_row)
        for index in range(first_row if is_long else start, last_row if is_long else stop):
            entity = out.entities[index] if is_long else neighbors[index]
            row = work.rows[entity]
            if row < 0:
                continue
            edge = find_index(neighbors, start, stop, entity) if is_long else index
            if edge < 0 or is_on_path(paths, path, entity):
                continue
            if length == 1:
                x[row, EDGE_CONFIDENCE] = max(x[row, EDGE_CONFIDENCE], 100 * confidence)
                continue
            x[row, MAX_CONFIDENCE] = max(x[row, MAX_CONFIDENCE], confidence)
            reverse_walk = paths.reverse_probabilities[path] / count_reverse_neighbors(graph, edge)
            x[row, REVERSE_CONFIDENCE] += reverse_walk * confidence
            x[row, REVERSE_PRECISION] += reverse_walk * precision
            x[row, SYMMETRIC_PRECISION] += np.sqrt(reverse_walk * walk) * precision
            if precision != x[row, MAX_PRECISION]:
                lower = min(precision, x[row, MAX_PRECISION])
                x[row, SECOND_PRECISION] = max(x[row, SECOND_PRECISION], lower)
            x[row, MAX_PRECISION] = max(x[row, MAX_PRECISION], precision)
            x[row, CONFIDENCE_SUM] += weight * confidence
            x[row, EXPECTED_PRECISION] += fraction * precision
            x[row, WALK_CONFIDENCE] += walk * confidence
            x[row, SQUARED_PRECISION] += fraction * precision * precision
            x[row, PATH_COUNT] += weight / STATISTIC_SCALE
            x[row, VIA_OTHER_ANCHORS] += (trie.steps[node] == relation) * walk * precision
            x[row, VIA_KNOWN_ANSWERS] += (work.first_steps[node] == relation) * walk * precision
            x[row, PRECISION_BY_LENGTH + min(length, 5) - 2] += fraction * precision
            x[row, WALK_BY_LENGTH + min(length, 5) - 2] += walk


@subroutine
def _add_relative_features(query: int, work: Workspace, out: Candidates) -> None:
    """Divide each path statistic by its maximum over the unknown candidates, and rescale it."""
    x, first_row, last_row = out.features, out.offsets[query], out.offsets[query + 1]
    for statistic in range(STATISTIC_COUNT):
        work.maxima[statistic] = 1e-12
    for row in range(first_row, last_row):
        if not out.is_known[row]:
            for statistic in range(STATISTIC_COUNT):
                work.maxima[statistic] = max(work.maxima[statistic], x[row, MAX_CONFIDENCE + statistic])
    for row in range(first_row, last_row):
        for statistic in range(STATISTIC_COUNT):
            column = MAX_CONFIDENCE + statistic
            x[row, column + STATISTIC_COUNT] = 4 * min(x[row, column] / work.maxima[statistic], 1)
            x[row, column] *= STATISTIC_SCALE


@subroutine
def _add_embedding_features(scores: Floats, size: int, query: int, work: Workspace, out: Candidates) -> None:
    """Compare each candidate's entry in `scores` with the top `size`, and with those of the known answers."""
    top, x, normalizer, answer_sum, answer_count = work.heap, out.features, 0.0, 0.0, 0
    best = top[0] if top[0] > -np.inf else 0.0
    for index in range(size):
        normalizer += np.exp(top[index] - best)
    stride = max(len(scores) // TAIL_SAMPLE_SIZE, 1)
    for entity in range(0, len(scores), stride):
        if scores[entity] < top[size - 1] and not work.is_answer[entity]:
            normalizer += stride * np.exp(scores[entity] - best)
    log_normalizer = best + np.log(max(normalizer, 1))
    out.log_normalizers[query] = log_normalizer
    for row in range(out.offsets[query], out.offsets[query + 1]):
        answer_sum += scores[out.entities[row]] * out.is_known[row]
        answer_count += out.is_known[row]
    for row in range(out.offsets[query], out.offsets[query + 1]):
        score, low, high = scores[out.entities[row]], 0, size
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if top[middle] > score else (low, middle)
        x[row, SCORE], x[row, RANK], x[row, BEST_SCORE_GAP] = score, low, max(best - score, 0)
        x[row, LOG_PROBABILITY] = min(score - log_normalizer, 0)
        x[row, PROBABILITY] = np.exp(x[row, LOG_PROBABILITY])
        x[row, ANSWER_SCORE_GAP] = score - answer_sum / answer_count if answer_count else 0


@subroutine
def _add_degree_features(
    graph: Adjacency,
    anchor: int,
    relation: int,
    inverse: int,
    self_link_rate: float,
    query: int,
    work: Workspace,
    out: Candidates,
) -> None:
    """Count the edges of the anchor, of each candidate, and between the two."""
    x, answer_count = out.features, count_neighbors(graph, anchor, relation)
    for segment in range(graph.entity_starts[anchor], graph.entity_starts[anchor + 1]):
        if graph.segment_relations[segment] != relation:
            for index in range(graph.segment_starts[segment], graph.segment_starts[segment + 1]):
                entity = graph.neighbors[index]
                if work.rows[entity] >= 0 and entity != anchor:
                    x[work.rows[entity], EDGE_COUNT] += 1
    for row in range(out.offsets[query], out.offsets[query + 1]):
        entity, known_edge = out.entities[row], int(out.is_known[row])
        max_affinity, affinity_sum, role_count = 0.0, 0.0, 0
        for segment in range(graph.entity_starts[entity], graph.entity_starts[entity + 1]):
            role, size = (
                graph.segment_relations[segment],
                graph.segment_starts[segment + 1] - graph.segment_starts[segment],
            )
            if role == inverse:
                x[row, POPULARITY] = size - known_edge
                continue
            if role == relation:
                x[row, OPPOSITE_DEGREE] = size
            max_affinity = max(max_affinity, work.affinities[role])
            affinity_sum, role_count = affinity_sum + work.affinities[role], role_count + 1
        x[row, HAS_EDGE] = x[row, EDGE_COUNT] > 0
        x[row, DEGREE], x[row, IS_UNUSED] = count_edges(graph, entity) - known_edge, x[row, POPULARITY] == 0
        x[row, MAX_AFFINITY], x[row, MEAN_AFFINITY] = (
            100 * max_affinity,
            100 * affinity_sum / max(role_count, 1),
        )
        x[row, IS_ANCHOR], x[row, SELF_LINK_RATE] = (
            entity == anchor,
            (entity == anchor) * 100 * self_link_rate,
        )
        x[row, ANCHOR_DEGREE] = count_edges(graph, anchor) - known_edge
        x[row, ANSWER_COUNT], x[row, HAS_NO_ANSWER] = answer_count - known_edge, answer_count == known_edge
        x[row, FAN_OUT] = graph.edge_counts[relation] / max(count_anchors(graph, relation), 1)
        x[row, FAN_IN] = graph.edge_counts[inverse] / max(count_anchors(graph, inverse), 1)
        x[row, RELATION_SIZE] = 1000 * graph.edge_counts[relation] / len(graph.neighbors)


@compile_cached(_nrt=False, error_model="numpy")
def compute_features(
    graph: Adjacency,
    rules: Rules,
    queries: NDArray[np.int64],
    scores: Floats,
    sizes: NDArray[np.int64],
    rule_count: int,
    budget: int,
    trie: Trie,
    paths: PathBuffer,
    work: Workspace,
    out: Candidates,
) -> None:
    """Fill `out`, whose features are zero, for `queries`. Consecutive queries of one relation are faster.

    Each query's candidates are those above the lowest of its top `sizes` unknown entities by its row of
    `scores`, and of the top `rule_count` of the others by the votes of the rules.
    """
    loaded_relation, self_link_rate = -1, 0.0
    for query in range(len(queries)):
        anchor, inverse = queries[query, 0], widen(graph.inverses[queries[query, 1]])
        relation = widen(graph.inverses[inverse])  # the one id of an undirected relation
        if relation != loaded_relation:
            loaded_relation, self_link_rate = (
                relation,
                _load_relation(graph, rules, relation, inverse, trie, work),
            )
        first_answer, last_answer = get_neighbor_span(graph, anchor, relation)
        for index in range(first_answer, last_answer):
            work.is_answer[graph.neighbors[index]] = True
        hop_count = expand_paths(graph, anchor, trie, False, budget, paths)
        reached_count = collect_votes(graph, paths, hop_count, budget, work)
        select_candidates(scores[query], anchor, sizes[query], rule_count, reached_count, query, work, out)
        _add_path_features(graph, relation, trie, paths, hop_count, query, work, out)
        add_similarity_features(graph, anchor, relation, budget, query, work, out)
        add_anchor_constant_features(graph, anchor, relation, work, out)
        add_candidate_constant_features(graph, anchor, relation, query, work, out)
        _add_relative_features(query, work, out)
        _add_embedding_features(scores[query], sizes[query], query, work, out)
        _add_degree_features(graph, anchor, relation, inverse, self_link_rate, query, work, out)
        for row in range(out.offsets[query], out.offsets[query + 1]):
            work.rows[out.entities[row]], work.is_answer[out.entities[row]] = -1, False
