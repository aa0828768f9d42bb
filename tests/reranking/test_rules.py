"""Rule counts and path features against a literal enumeration of simple paths."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest

from kgelib import Graph
from kgelib.data.undirected import declare_undirected
from kgelib.reranking.attribution import count_rule, find_fired_rules
from kgelib.reranking.candidates import FEATURE_GROUPS, CandidateGenerator
from kgelib.reranking.kernels import columns, counting
from kgelib.reranking.settings import RerankSettings

ENTITY_COUNT, RELATION_COUNT = 24, 3
EXHAUSTIVE = RerankSettings(rerank=True, rule_length=3, path_budget=8192)


@pytest.fixture(scope="module", params=["directed", "undirected"])
def graph(request):
    triples = np.unique(
        np.random.default_rng(0).integers(0, (ENTITY_COUNT, RELATION_COUNT, ENTITY_COUNT), (70, 3)), axis=0
    )
    graph = Graph("random", [f"e{i}" for i in range(ENTITY_COUNT)], list("abc"), triples, [], [])
    return declare_undirected(graph, "b") if request.param == "undirected" else graph


def list_edges(graph):
    edges = defaultdict(set)
    for head, relation, tail in graph.train.tolist():
        edges[head].add((relation, tail))
        edges[tail].add((relation if graph.is_undirected[relation] else relation + RELATION_COUNT, head))
    return edges


def list_paths(edges, entities, pattern=()):
    for step, entity in edges[entities[-1]]:
        if entity not in entities:
            yield (*pattern, step), (*entities, entity)
            if len(pattern) + 1 < EXHAUSTIVE.rule_length:
                yield from list_paths(edges, (*entities, entity), (*pattern, step))


def read_rules(rules, relation):
    patterns, rows = [()], range(rules.starts[relation] + 1, rules.starts[relation + 1])
    for row in rows:
        patterns.append((*patterns[rules.parents[row]], int(rules.steps[row])))
    return {
        pattern: rules.counts[row]
        for pattern, row in zip(patterns[1:], rows, strict=True)
        if rules.counts[row].any()
    }


def test_rule_counts_equal_those_of_brute_force(graph):
    generator, edges = CandidateGenerator(graph, None, EXHAUSTIVE), list_edges(graph)
    rules = generator.rules
    assert np.count_nonzero(rules.counts[:, counting.SUPPORT]) > 100
    for relation in range(2 * RELATION_COUNT):
        expected = defaultdict(lambda: np.zeros(5))
        for anchor in range(ENTITY_COUNT):
            answers = {entity for step, entity in edges[anchor] if step == relation}
            paths = list(list_paths(edges, (anchor,))) if answers else []
            support = Counter(pattern for pattern, entities in paths if entities[-1] in answers)
            for pattern, count in Counter(pattern for pattern, _ in paths).items():
                expected[pattern] += (
                    count,
                    support[pattern],
                    1,
                    support[pattern] / count,
                    support[pattern] > 0,
                )
        expected = {
            p: c for p, c in expected.items() if c[counting.SUPPORTED_ANCHORS] > 1 and p != (relation,)
        }
        actual = read_rules(rules, relation)
        assert actual.keys() == expected.keys()
        for pattern, counts in expected.items():
            np.testing.assert_allclose(actual[pattern], counts, rtol=1e-5)
            assert count_rule(generator, relation, pattern) == (counts[1], counts[0], False)


def test_path_features_and_fired_rules_equal_those_of_brute_force(graph):
    generator, edges, relation = CandidateGenerator(graph, None, EXHAUSTIVE), list_edges(graph), 1
    rules, total = read_rules(generator.rules, relation), 0
    for anchor in range(0, ENTITY_COUNT, 3):
        _, candidates = generator.generate_candidates(np.array([[anchor, relation]]))
        paths = [path for path in list_paths(edges, (anchor,)) if path[0] in rules]
        for entity, row in zip(candidates.entities, np.expm1(candidates.features.astype(float)), strict=True):
            patterns = [pattern for pattern, entities in paths if entities[-1] == entity]
            confidences = [
                rules[p][counting.SUPPORT] / (rules[p][counting.PATHS] + 5) for p in patterns if len(p) > 1
            ]
            expected = len(confidences), 1e4 * max(confidences, default=0), 1e4 * sum(confidences)
            indices = [columns.PATH_COUNT, columns.MAX_CONFIDENCE, columns.CONFIDENCE_SUM]
            np.testing.assert_allclose(row[indices], expected, rtol=1e-4)
            fired = find_fired_rules(generator, anchor, relation, entity)
            assert {rule.pattern: rule.path_count for rule in fired} == Counter(patterns)
            assert all((rule.pattern, rule.entities) in paths for rule in fired)
            total += len(patterns)
    assert total > 100


def get_neighbors(edges, entity, relation):
    return {neighbor for step, neighbor in edges[entity] if step == relation}


def test_reverse_walks_equal_those_of_brute_force(graph):
    generator, edges, relation = CandidateGenerator(graph, None, EXHAUSTIVE), list_edges(graph), 1
    rules = read_rules(generator.rules, relation)
    for anchor in range(0, ENTITY_COUNT, 3):
        _, candidates = generator.generate_candidates(np.array([[anchor, relation]]))
        expected = np.zeros(ENTITY_COUNT)
        for pattern, entities in list_paths(edges, (anchor,)):
            if len(pattern) > 1 and pattern in rules:
                steps = zip(pattern, entities[1:], strict=True)
                sizes = [sum(edge in other for other in edges.values()) for edge in steps]
                confidence = rules[pattern][counting.SUPPORT] / (rules[pattern][counting.PATHS] + 5)
                expected[entities[-1]] += 1e4 * confidence / np.prod(sizes)
        actual = np.expm1(candidates.features[:, columns.REVERSE_CONFIDENCE].astype(float))
        np.testing.assert_allclose(actual, expected[candidates.entities], rtol=1e-4)
    assert actual.any()


def test_rules_with_constants_equal_those_of_brute_force(graph):
    generator, edges, relation = CandidateGenerator(graph, None, EXHAUSTIVE), list_edges(graph), 1
    answers, totals = [get_neighbors(edges, entity, relation) for entity in range(ENTITY_COUNT)], 0

    def list_others(entity, edge):
        return [other for other in range(ENTITY_COUNT) if other != entity and edge in edges[other]]

    for anchor in range(ENTITY_COUNT):
        _, candidates = generator.generate_candidates(np.array([[anchor, relation]]))
        for entity, row in zip(candidates.entities, np.expm1(candidates.features.astype(float)), strict=True):
            by_anchor = [
                sum(entity in answers[other] for other in others)
                / (sum(bool(answers[o]) for o in others) + 2)
                for others in (list_others(anchor, edge) for edge in edges[anchor] - {(relation, entity)})
            ]
            by_candidate = [
                len(answers[anchor].intersection(others)) / (len(others) + 2)
                for others in (list_others(entity, edge) for edge in edges[entity] if edge[1] != anchor)
            ]
            expected = 1e4 * np.array([max(by_anchor, default=0), max(by_candidate, default=0)])
            actual = row[[columns.ANCHOR_CONSTANTS, columns.CANDIDATE_CONSTANTS]]
            np.testing.assert_allclose(actual, expected, rtol=1e-4)
            totals += expected > 0
    assert totals.min() > 10


def test_a_known_answer_gets_no_evidence_from_its_own_edge(graph):
    generator = CandidateGenerator(graph, None, EXHAUSTIVE)
    indices = [columns.MAX_CONFIDENCE, columns.CONFIDENCE_SUM, columns.PATH_COUNT, columns.DEGREE]
    indices += [columns.POPULARITY, columns.ANCHOR_DEGREE, columns.ANSWER_COUNT]
    indices += range(columns.FEATURE_COUNT)[FEATURE_GROUPS["direct_edges"]]
    compared_count = 0
    for head, relation, tail in graph.train[graph.train[:, 0] != graph.train[:, 2]][::4]:
        is_target = (graph.train == (head, relation, tail)).all(1)
        is_target |= (graph.train == (tail, relation, head)).all(1) & graph.is_undirected[relation]
        reduced = CandidateGenerator(
            replace(graph, train=graph.train[~is_target]), None, EXHAUSTIVE, generator.rules
        )
        results = [
            source.generate_candidates(np.array([[head, relation]]))[1] for source in (generator, reduced)
        ]
        known, hidden = (result.features[result.entities == tail][:, indices] for result in results)
        if len(hidden):
            np.testing.assert_allclose(known, hidden, rtol=1e-4)
            compared_count += 1
    assert compared_count > 10


def test_sampling_at_a_hub_estimates_the_counts(monkeypatch):
    members = np.arange(1, 2001)
    triples = [[0, 0, member] for member in members] + [[member, 1, member + 2000] for member in members]
    triples += [[0, 2, member + 2000] for member in members[members % 5 < 2]]
    triples += [[4001, 0, 1], [4001, 2, 2001]]
    graph = Graph("star", list(map(str, range(4002))), list("abc"), triples, [], [])
    generator = CandidateGenerator(graph, None, RerankSettings(path_budget=1024))
    monkeypatch.setattr("kgelib.reranking.attribution.MAX_PATH_COUNT", 500)
    assert count_rule(generator, 2, (0, 1)) == (pytest.approx(200, abs=30), 500, True)
    paths, support = read_rules(generator.rules, 2)[0, 1][[counting.PATHS, counting.SUPPORT]]
    assert (paths, support) == (pytest.approx(2001, rel=0.05), pytest.approx(801, rel=0.25))
