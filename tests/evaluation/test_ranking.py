"""Ranks against brute force, and the cases that other evaluators get wrong."""

import numpy as np
import pytest
import torch

import kgelib
from kgelib.data.query_index import QueryIndex
from kgelib.evaluation.ranking import compute_rank_counts
from kgelib.models.base import ModelConfig


def create_graph(entities, relations, train, test):
    train, test = np.array(train).reshape(-1, 3), np.array(test).reshape(-1, 3)
    labels = [f"e{i}" for i in range(entities)], [f"r{i}" for i in range(relations)]
    return kgelib.Graph("made", *labels, train, train[:0], test)


def create_model(graph, entity, relation, name="distmult", dim=None):
    module = kgelib.MODELS[name](
        ModelConfig(len(graph.entities), len(graph.relations), dim or len(entity[0]))
    )
    module.load_state_dict({"entity": torch.tensor(entity), "relation": torch.tensor(relation)})
    return kgelib.TrainedModel(module, graph, {})


def create_random_model(seed, entities=40, triples=300):
    """Small whole numbers as weights: scores are exact, and ties common."""
    rng = np.random.default_rng(seed)
    rows = rng.integers([entities, 3, entities], size=(triples, 3))
    graph = create_graph(entities, 3, rows[: triples // 2], rows[triples // 3 :])
    return create_model(graph, *(rng.integers(-2, 3, (n, 4)) for n in (entities, 3)), name="complex", dim=2)


def compute_expected_ranks(model, filtered, tie_weight):
    entity, relation = (table.detach().numpy() for table in model.module.parameters())
    entity, relation = (table[:, :2] + 1j * table[:, 2:] for table in (entity, relation))
    score = np.einsum("hd,rd,td->hrt", entity, relation, entity.conj()).real
    known = set(map(tuple, model.graph.triples.tolist()))
    ranks = []
    for h, r, t in model.graph.test.tolist():
        for candidates in [(e, r, t) for e in range(len(entity))], [(h, r, e) for e in range(len(entity))]:
            others = [score[x] for x in candidates if x != (h, r, t) and not (filtered and x in known)]
            target = score[h, r, t]
            ranks.append(1 + sum(s > target for s in others) + tie_weight * sum(s == target for s in others))
    return np.reshape(ranks, (-1, 2))


@pytest.mark.parametrize("filtered", [True, False])
@pytest.mark.parametrize(("ties", "tie_weight"), [("mean", 0.5), ("best", 0), ("worst", 1)])
def test_ranks_and_metrics_equal_brute_force(filtered, ties, tie_weight):
    model = create_random_model(0)
    expected = compute_expected_ranks(model, filtered, tie_weight)
    known = QueryIndex(model.graph, model.graph.triples)
    for chunk in 1, 17, None:
        counts = compute_rank_counts(model.module, model.graph.test, known, chunk)
        np.testing.assert_array_equal(counts.compute_ranks(filtered, ties), expected)
    for side, ranks in ("both", expected), ("head", expected[:, :1]), ("tail", expected[:, 1:]):
        metrics = model.evaluate(filtered=filtered, ties=ties, side=side)
        assert metrics["mrr"] == pytest.approx(np.mean(1 / ranks))
        assert metrics["mr"] == pytest.approx(np.mean(ranks))
        for k in 1, 3, 10:
            assert metrics[f"hits@{k}"] == pytest.approx(np.mean(ranks <= k))
        table = model.evaluate_by_relation(filtered=filtered, ties=ties, side=side)
        rows = model.graph.test[:, 1] == 2
        assert table.loc["r2", "mrr"] == pytest.approx(np.mean(1 / ranks[rows]))
        assert table.loc["r2", "triples"] == rows.sum()


def test_categories_split_the_ranks_by_relation_and_side():
    graph = create_graph(
        6, 3, [[0, 0, 1], [0, 1, 2], [3, 2, 5]], [[2, 0, 3], [0, 1, 4], [0, 1, 5], [4, 2, 5]]
    )
    rng = np.random.default_rng(0)
    model = create_model(graph, rng.normal(size=(6, 4)), rng.normal(size=(3, 4)), name="complex", dim=2)
    ranks, table = compute_expected_ranks(model, True, 0.5), model.evaluate_by_category()
    assert list(table.index.unique("category")) == ["1-1", "1-N", "N-1"]
    assert table.loc[("1-N", "tail"), "mr"] == ranks[1:3, 1].mean()
    assert table.loc[("N-1", "head"), "mr"] == ranks[3, 0]
    assert table.xs("both", level="side")["triples"].tolist() == [1, 2, 1]


def test_a_constant_scorer_ranks_in_the_middle():
    model = create_model(create_graph(11, 1, [2, 0, 3], [0, 0, 1]), np.ones((11, 2)), np.ones((1, 2)))
    assert [model.evaluate(ties=ties)["mr"] for ties in ("mean", "best", "worst")] == [6, 1, 11]
    assert model.evaluate()["tied_share"] == 1


@pytest.mark.parametrize("entity", [1, 5], ids=["target", "candidate"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_score_that_is_not_finite_is_an_error(entity, value):
    weights = np.ones((11, 2))
    weights[entity] = value
    with pytest.raises(kgelib.KgelibError, match="NaN or infinite"):
        create_model(create_graph(11, 1, [2, 0, 3], [0, 0, 1]), weights, np.ones((1, 2))).evaluate()


def test_scores_far_past_any_clip_or_sigmoid_still_rank():
    model = create_model(create_graph(4, 1, [0, 0, 0], [1, 0, 2]), [[100.0], [101], [102], [103]], [[1.0]])
    assert [model.evaluate(side=side)["mr"] for side in ("head", "tail")] == [3, 2]


@pytest.mark.parametrize("filtered", [True, False])
def test_a_perfect_scorer_has_rank_one(filtered):
    ring = [(i, 0, (i + 1) % 8) for i in range(8)]
    roles = np.hstack([np.roll(np.eye(8), 1, axis=1), np.eye(8)])
    model = create_model(create_graph(8, 1, ring[:4], ring[4:]), roles, np.ones((1, 8)), "cp", dim=8)
    assert model.evaluate(filtered=filtered)["hits@1"] == 1


def test_chunks_change_no_rank_among_200_000_entities():
    model = create_random_model(1, entities=200_000, triples=120)
    known = QueryIndex(model.graph, model.graph.triples)
    first, second = (
        compute_rank_counts(model.module, model.graph.test, known, chunk).counts for chunk in (7, None)
    )
    np.testing.assert_array_equal(first, second)


def test_wn18rr_keeps_and_counts_its_unseen_test_triples(benchmark_graph):
    graph = benchmark_graph("wn18rr")
    metrics = create_model(graph, np.ones((len(graph.entities), 1)), np.ones((11, 1))).evaluate()
    assert (metrics["triples"], metrics["unseen"]) == (3134, 210)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"split": "valid"}, "no valid triples"), ({"side": "tial"}, "'tail'"), ({"ties": "x"}, "'worst'")],
)
def test_a_wrong_request_is_named(options, message):
    with pytest.raises(kgelib.KgelibError, match=message):
        create_random_model(0).evaluate(**options)
