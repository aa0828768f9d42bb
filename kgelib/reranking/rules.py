"""Path rules: for each directed relation, the patterns that lead from its anchors to their answers."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from kgelib.kernels.threads import open_thread_pool
from kgelib.reranking.kernels.adjacency import Adjacency
from kgelib.reranking.kernels.buffers import Rules
from kgelib.reranking.kernels.counting import PRECISION_SUM, SUPPORTED_ANCHORS, count_patterns
from kgelib.reranking.kernels.paths import ROOT, Trie, create_path_buffer, create_trie
from kgelib.reranking.settings import RerankSettings

#: The number of patterns that are counted for one relation, and of those that are kept as rules.
MAX_PATTERN_COUNT, MAX_RULE_COUNT = 2**18, 2000
#: A rule needs support from this many anchors, so that no triple is the only evidence for itself.
MIN_SUPPORTED_ANCHORS = 2
MIN_ANCHORS_PER_RELATION = 30
JOB_COUNT = 16


def allocate_anchors(adjacency: Adjacency, anchor_count: int) -> NDArray[np.int64]:
    """Divide about `anchor_count` anchors among the relations, in proportion to the root of their edges."""
    available, weights = np.diff(adjacency.anchor_starts), np.sqrt(adjacency.edge_counts)
    low, high = 0.0, float(anchor_count)
    for _ in range(40):
        scale = (low + high) / 2
        low, high = (
            (scale, high) if np.minimum(scale * weights, available).sum() <= anchor_count else (low, scale)
        )
    return np.minimum(np.maximum(low * weights, MIN_ANCHORS_PER_RELATION), available).astype(np.int64)


def _select_rules(relation: int, trie: Trie, counts: NDArray[np.float32]) -> tuple[NDArray, ...]:
    """Return the parents, steps and counts of the most useful rules in `trie`, with all their prefixes."""
    parents, steps = trie.parents[: len(counts)], trie.steps[: len(counts)]
    is_trivial = (parents == ROOT) & (steps == relation)
    counts[is_trivial | (counts[:, SUPPORTED_ANCHORS] < MIN_SUPPORTED_ANCHORS)] = 0
    nodes: NDArray = np.flatnonzero(counts[:, PRECISION_SUM])
    nodes = nodes[np.argsort(-counts[nodes, PRECISION_SUM], kind="stable")[:MAX_RULE_COUNT]]
    is_selected = np.zeros(len(counts), np.bool_)
    is_selected[ROOT] = True
    while len(nodes):
        is_selected[nodes] = True
        nodes = parents[nodes][~is_selected[parents[nodes]]]
    selected = np.flatnonzero(is_selected)
    return np.searchsorted(selected, parents[selected]).astype(np.int32), steps[selected], counts[selected]


def mine_rules(adjacency: Adjacency, settings: RerankSettings) -> Rules:
    """Count the patterns from a sample of each relation's anchors, and keep the most useful as rules."""
    # Counts are averaged over many anchors, so each needs fewer paths than a query does.
    max_length, budget = settings.rule_length, max(settings.path_budget // 8, 8)
    direction_count, tries = len(adjacency.edge_counts), {}
    sample_sizes = allocate_anchors(adjacency, settings.rule_queries)

    def mine_relations(relations: range) -> None:
        trie, paths = create_trie(MAX_PATTERN_COUNT), create_path_buffer(max_length, budget, direction_count)
        is_answer = np.zeros(len(adjacency.entity_starts), np.bool_)
        counts, scratch = (np.zeros((MAX_PATTERN_COUNT, width), np.float32) for width in (5, 2))
        for relation in relations:
            anchors = adjacency.anchors[adjacency.anchor_starts[relation] :][: sample_sizes[relation]]
            count_patterns(adjacency, relation, anchors, budget, trie, paths, is_answer, counts, scratch)
            tries[relation] = _select_rules(relation, trie, counts[: trie.size[0]])
            counts[: trie.size[0]] = 0

    with open_thread_pool() as run_jobs:
        job_count = min(JOB_COUNT, direction_count)
        run_jobs(
            [partial(mine_relations, range(job, direction_count, job_count)) for job in range(job_count)]
        )
    parents, steps, counts = zip(*(tries[relation] for relation in range(direction_count)), strict=True)
    starts = np.cumsum([0, *map(len, parents)], dtype=np.int32)
    return Rules(starts, np.concatenate(parents), np.concatenate(steps), np.concatenate(counts))
