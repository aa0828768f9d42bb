"""The reasons for a reranked score: the rules that fired, and what each group of features added."""

from itertools import product
from math import factorial
from typing import NamedTuple

import numpy as np
import torch

from kgelib.data.graph import Ids
from kgelib.reranking.candidates import FEATURE_GROUPS, CandidateGenerator
from kgelib.reranking.kernels.counting import ANCHORS, PRECISION_SUM, SUPPORT
from kgelib.reranking.kernels.features import SMOOTHING
from kgelib.reranking.kernels.paths import ROOT
from kgelib.reranking.model import RerankedModel

MAX_PATH_COUNT = 10_000


class FiredRule(NamedTuple):
    """A rule with one of its paths from an anchor to an answer."""

    #: The directed relations of the path, and its entities from the anchor to the answer.
    pattern: tuple[int, ...]
    entities: tuple[int, ...]
    #: The number of the rule's paths that were found between the two.
    path_count: int
    #: The rule's mean confidence over the anchors that mining sampled.
    precision: float


def count_rule(
    generator: CandidateGenerator, relation: int, pattern: tuple[int, ...]
) -> tuple[int, int, bool]:
    """Follow `pattern` from the anchors of the directed `relation`, keeping at most `MAX_PATH_COUNT` paths.

    Mining spreads its samples over all patterns, so its counts for one are too noisy to show.

    Returns:
        The number of paths that end at an answer, the number of all paths, and whether they are a sample.
    """
    adjacency, index, rng = generator.adjacency, generator.index, np.random.default_rng(0)
    relation = adjacency.inverses[adjacency.inverses[relation]]
    anchors = adjacency.anchors[adjacency.anchor_starts[relation] : adjacency.anchor_starts[relation + 1]]
    paths, is_sampled = (
        np.sort(anchors[:MAX_PATH_COUNT, None], 0).astype(np.int64),
        len(anchors) > MAX_PATH_COUNT,
    )
    for step in pattern:
        starts, stops = index.get_answer_spans(paths[:, -1], np.full(len(paths), step))
        totals, count = np.cumsum(stops - starts), int((stops - starts).sum())
        edges = np.sort(rng.choice(count, min(count, MAX_PATH_COUNT), replace=False))
        rows, is_sampled = np.searchsorted(totals, edges, "right"), is_sampled or count > MAX_PATH_COUNT
        paths = np.column_stack([paths[rows], index.entities[edges + (stops - totals)[rows]]])
        paths = paths[(paths[:, :-1] != paths[:, -1:]).all(1)]
    origins, rows = np.unique(paths[:, 0], return_inverse=True)
    answer_rows, answers = index.get_answer_pairs(origins, np.full(len(origins), relation))
    entity_count = len(generator.graph.entities)
    is_supported = np.isin(rows * entity_count + paths[:, -1], answer_rows * entity_count + answers)
    return int(is_supported.sum()), len(paths), is_sampled


def find_fired_rules(
    generator: CandidateGenerator, anchor: int, relation: int, answer: int
) -> list[FiredRule]:
    """Return the rules for which the query (`anchor`, directed `relation`) followed a path to `answer`."""
    adjacency, rules, paths = generator.adjacency, generator.rules, generator.create_path_buffer()
    paths.hops[:] = -1
    generator.generate_candidates(np.array([[anchor, relation]]), paths)
    path_indices, segments, nodes, lengths = paths.hops[paths.hops[:, 0] >= 0].T
    entities, steps = paths.entities[path_indices], adjacency.segment_relations[segments]
    directed = adjacency.inverses[adjacency.inverses[relation]]  # the one id of an undirected relation
    start = rules.starts[directed]
    # A hop reaches the answer if its last entity is a neighbor of the answer through the inverse step.
    all_steps, entity_count = np.arange(len(adjacency.inverses)), len(generator.graph.entities)
    inverse_steps, neighbors = generator.index.get_answer_pairs(np.full(len(all_steps), answer), all_steps)
    keys = adjacency.inverses[steps].astype(np.int64) * entity_count + entities[:, 0]
    is_fired = np.isin(keys, inverse_steps * entity_count + neighbors) & (entities != answer).all(1)
    hops = np.flatnonzero(is_fired & (rules.counts[start + nodes, SUPPORT] > 0))
    fired = []
    for node, index, count in zip(
        *np.unique(nodes[hops], return_index=True, return_counts=True), strict=True
    ):
        counts = rules.counts[start + node]
        precision = float(counts[PRECISION_SUM] / (counts[ANCHORS] + SMOOTHING))
        pattern: tuple[int, ...] = ()
        while node != ROOT:
            pattern, node = (int(rules.steps[start + node]), *pattern), rules.parents[start + node]
        path = (*entities[hops[index], : lengths[hops[index]]][::-1].tolist(), answer)
        fired.append(FiredRule(pattern, path, int(count), precision))
    return fired


def compute_contributions(model: RerankedModel, query: Ids, answer: int) -> dict[str, float]:
    """Split the score of `answer` to `query` into a `baseline` and the Shapley value of each feature group.

    The baseline is the score of a candidate with the mean features of the query's unknown candidates. An
    answer that is no candidate owes the whole difference to the embedding, or without one to its degrees.
    """
    generator, group_count = model.generator, len(FEATURE_GROUPS)
    matrix, candidates = generator.generate_candidates(query[None])
    row = np.flatnonzero(candidates.entities == answer)
    unknown = candidates.features[~candidates.is_known | candidates.is_known.all()]
    subsets = np.array(list(product((False, True), repeat=group_count)))
    mixtures = np.tile(unknown.mean(0), (len(subsets), 1))
    for group, columns in enumerate(FEATURE_GROUPS.values()):
        if len(row):
            mixtures[subsets[:, group], columns] = candidates.features[row, columns]
    # As known answers, the mixtures are scored beside the candidates without entering their softmax.
    extended = candidates._replace(
        offsets=np.array([0, len(candidates.entities) + len(subsets)]),
        is_known=np.append(candidates.is_known, np.ones(len(subsets), np.bool_)),
        features=np.concatenate([candidates.features, mixtures]),
    )
    values = model.score_candidates(query[None], extended)[-len(subsets) :].to(torch.float64).numpy()
    sizes = subsets.sum(1)
    weights = np.array([factorial(size) * factorial(group_count - 1 - size) for size in range(group_count)])
    contributions = {
        name: float(weights[sizes[~member]] @ (values[member] - values[~member]) / factorial(group_count))
        for name, member in zip(FEATURE_GROUPS, subsets.T, strict=True)
    }
    if not len(row):
        score = matrix[0, answer] - candidates.log_normalizers[0]
        contributions["embedding" if generator.has_embedding else "degrees"] = float(score - values[0])
    return {"baseline": float(values[0])} | contributions
