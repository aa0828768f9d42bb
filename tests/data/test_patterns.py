from collections import Counter
from random import Random

import pandas as pd
import pytest

from kgelib import load_graph
from kgelib.data import patterns


@pytest.fixture(params=range(8))
def graph(request, monkeypatch):
    """A random graph with loops, repeats, and noisy inverse, duplicate and symmetric relations."""
    monkeypatch.setattr(patterns, "_CHUNK_SIZE", 37)
    random = Random(request.param)
    rows = []
    for _ in range(80):
        head, relation, tail = random.randrange(30), random.choice("abcd"), random.randrange(30)
        counterparts = {"a": (tail, "inverse", head), "b": (head, "copy", tail), "c": (tail, "c", head)}
        rows.append((head, relation, tail))
        if random.random() < 0.85:
            rows.append(counterparts.get(relation, (head % 3, "fan", tail)))
    frame = pd.DataFrame(rows, columns=["head", "relation", "tail"])
    return load_graph(frame.assign(split=random.choices(["train", "valid", "test"], [6, 1, 3], k=len(rows))))


def get_entity_pairs(graph):
    return {r: {(h, t) for h, s, t in graph.triples.tolist() if s == r} for r in range(len(graph.relations))}


def find_matches(graph, threshold):
    pairs, matches = get_entity_pairs(graph), {}
    for r in pairs:
        for s in pairs:
            shared = {"symmetric" if r == s else "inverse": sum((t, h) in pairs[s] for h, t in pairs[r])}
            shared["duplicate"] = len(pairs[r] & pairs[s]) if r != s else 0
            for pattern, count in shared.items():
                if count >= 2 and count / max(len(pairs[r]), len(pairs[s])) >= threshold:
                    matches[r, s, pattern] = count
    return matches


def test_symmetry(graph):
    expected = {
        graph.relations[r]: sum((t, h) in p for h, t in p) / len(p)
        for r, p in get_entity_pairs(graph).items()
    }
    assert patterns.symmetry(graph).to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("threshold", [0.05, 0.8])
def test_pairs_and_their_leakage(graph, threshold):
    matches, label = find_matches(graph, threshold), graph.relations
    table = patterns.relation_pairs(graph, threshold).set_index(["relation", "other", "pattern"])
    assert table["shared"].to_dict() == {
        (label[r], label[s], p): n for (r, s, p), n in matches.items() if r <= s
    }
    train = set(map(tuple, graph.train.tolist()))
    expected = [
        {
            pattern
            for (first, s, pattern) in matches
            if first == r and ((h, s, t) if pattern == "duplicate" else (t, s, h)) in train
        }
        for h, r, t in graph.test.tolist()
    ]
    leaked = patterns.given_away(graph, "test", threshold)
    assert [{p for p in patterns.PATTERNS if row[p]} for _, row in leaked.iterrows()] == expected
    assert patterns.leakage(graph, "test", threshold)["any"] == sum(map(bool, expected)) / len(expected) > 0


def test_categories(graph):
    expected = {}
    for r, pairs in get_entity_pairs(graph).items():
        heads, tails = (len(pairs) / len({pair[end] for pair in pairs}) for end in (1, 0))
        expected[graph.relations[r]] = f"{'N' if heads >= 1.5 else 1}-{'N' if tails >= 1.5 else 1}"
    assert patterns.relation_categories(graph)["category"].to_dict() == expected
    assert expected["fan"].endswith("-N")


def test_training_frequencies(graph):
    entities, relations = Counter(graph.train[:, ::2].ravel()), Counter(graph.train[:, 1])
    expected = [[entities[h], relations[r], entities[t]] for h, r, t in graph.test]
    assert patterns.training_frequencies(graph).to_numpy().tolist() == expected


def test_a_graph_without_patterns_or_test_split():
    graph = load_graph(pd.DataFrame([["a", "r", "b"]]))
    assert patterns.relation_pairs(graph).empty
    assert patterns.symmetry(graph).tolist() == [0]
    assert patterns.leakage(graph)["any"] == 0


def test_wn18_leaks_and_its_successors_have_no_inverses(benchmark_graph):
    pairs = patterns.relation_pairs(benchmark_graph("wn18")).query("pattern == 'inverse'")
    assert len(pairs) == len(benchmark_graph("wn18").relations) - len(benchmark_graph("wn18rr").relations)
    assert patterns.leakage(benchmark_graph("wn18"))["any"] > 0.9
    assert patterns.leakage(benchmark_graph("wn18rr"))["inverse"] == 0
    assert patterns.leakage(benchmark_graph("fb15k-237"))["any"] == 0
