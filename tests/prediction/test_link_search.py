from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import logsumexp

import kgelib
from kgelib import KgelibError
from kgelib.data.constraints import LinkConstraints
from kgelib.data.graph import COLUMNS
from kgelib.prediction import link_search
from kgelib.prediction.labels import encode_triples
from kgelib.prediction.scoring import Scorer

MODEL_VARIANTS = [
    ("complex", True, True),
    ("simple", False, True),
    ("complex", False, False),
    ("transe", True, False),
]


@pytest.fixture
def compute_link_scores(score_all_triples):
    """Return a function that gives every triple's link score by the manual's formula."""

    def compute_scores(model, include_known=False):
        graph, (tail_scores, head_scores) = model.graph, score_all_triples(model)
        is_training = np.zeros(tail_scores.shape, bool)
        is_training[tuple(graph.train.T)] = True
        is_self_link = np.eye(len(graph.entities), dtype=bool)[:, None]

        def normalize_scores(scores, axis):
            counts = is_training.sum(axis, keepdims=True)
            weights = np.where(is_training, 0.03 / counts.clip(1), ~is_self_link)
            return scores - logsumexp(scores, axis, weights, keepdims=True) + np.log(1 + counts)

        if model.record["settings"]["loss"] == "softmax":
            tail_scores, head_scores = normalize_scores(tail_scores, 2), normalize_scores(head_scores, 0)
        scores = np.where(is_self_link, -np.inf, (tail_scores + head_scores) / 2)
        if not include_known:
            scores[tuple(graph.triples.T)] = -np.inf
        return scores

    return compute_scores


@pytest.fixture
def query_counts(monkeypatch):
    """Return a list that receives the number of queries of each call to the model."""
    counts, score_answers = [], Scorer.score_answers
    monkeypatch.setattr(
        Scorer, "score_answers", lambda self, ids: counts.append(len(ids)) or score_answers(self, ids)
    )
    return counts


@pytest.fixture(scope="module")
def user_item_model():
    """Return a model of 400 users who view items, of whom only 40 have bought one."""
    rng = np.random.default_rng(0)

    def sample_items(user, count):
        return [f"item{user % 5}_{int(20 * rng.random() ** 3)}" for _ in range(count)]

    rows = [(f"user{user}", "viewed", item) for user in range(400) for item in sample_items(user, 8)]
    rows += [(f"user{user}", "bought", item) for user in range(40) for item in sample_items(user, 3)]
    return kgelib.train(pd.DataFrame(rows, columns=COLUMNS), "complex", dim=8, epochs=10, threads=1)


def assert_is_top_of_full_sort(model, links, scores, top):
    """Compare sorted scores, and each row with its own expected score, since near ties may swap."""
    expected = np.sort(scores[scores > -np.inf])[::-1][:top]
    np.testing.assert_allclose(links["score"], expected, atol=1e-4)
    np.testing.assert_allclose(scores[tuple(encode_triples(model.graph, links).T)], expected, atol=1e-4)
    assert not links.duplicated(list(COLUMNS)).any()


@pytest.mark.parametrize(("name", "reciprocal", "softmax"), MODEL_VARIANTS)
@pytest.mark.parametrize(
    ("top", "chunk_size", "include_known"), [(3, 1, False), (40, 7, True), (10**6, 384, False)]
)
def test_the_links_are_the_top_of_a_full_sort(
    create_random_model,
    compute_link_scores,
    small_graph,
    monkeypatch,
    name,
    reciprocal,
    softmax,
    top,
    chunk_size,
    include_known,
):
    monkeypatch.setattr(link_search, "FIRST_ROUND_SIZE", 5)
    monkeypatch.setattr(link_search, "MAX_PENDING_CANDIDATES", 50)
    model = create_random_model(small_graph, name, reciprocal, softmax)
    model._links.scorer.chunk_size = chunk_size
    links = model.missing_links(top=top, include_known=include_known)
    assert_is_top_of_full_sort(model, links, compute_link_scores(model, include_known), top)
    assert links.attrs["exact"]


@pytest.mark.parametrize(("name", "reciprocal", "softmax"), MODEL_VARIANTS)
@pytest.mark.parametrize("top", [4, 1000])
def test_named_heads_and_tails_keep_their_scores(
    create_random_model, compute_link_scores, small_graph, name, reciprocal, softmax, top
):
    model = create_random_model(small_graph, name, reciprocal, softmax)
    scores = compute_link_scores(model)
    expected = np.full(scores.shape, -np.inf)
    expected[3:9, 2, 5:20] = scores[3:9, 2, 5:20]
    entities = small_graph.entities
    links = model.missing_links(small_graph.relations[2], top, heads=entities[3:9], tails=entities[5:20])
    assert_is_top_of_full_sort(model, links, expected, top)
    assert links.attrs["searched"] == 6 * 15
    assert model.missing_links(heads=[]).empty


def test_the_bound_skips_queries_and_loses_no_link(
    trained_model, compute_link_scores, query_counts, monkeypatch
):
    monkeypatch.setattr(link_search, "EXACT_FLOPS", 0)
    graph, links = trained_model.graph, trained_model.missing_links(top=5)
    assert_is_top_of_full_sort(trained_model, links, compute_link_scores(trained_model), 5)
    assert links.attrs["exact"]
    assert sum(query_counts) < 0.7 * 2 * len(graph.entities) * len(graph.relations)


def test_every_entity_is_a_candidate(user_item_model, compute_link_scores):
    graph, scores = user_item_model.graph, compute_link_scores(user_item_model)
    assert_is_top_of_full_sort(user_item_model, user_item_model.missing_links(), scores, 100)
    links = user_item_model.missing_links("bought", 20_000)
    assert set(links["head"]) >= {label for label in graph.entities if label.startswith("user")}


def test_a_search_that_is_not_exact_says_so(user_item_model, monkeypatch):
    monkeypatch.setattr(link_search, "EXACT_FLOPS", 0)
    links = user_item_model.missing_links("bought", 1000)
    assert not links.attrs["exact"] and "approximate" in str(links)
    buyers = user_item_model.graph.to_frame().query("relation == 'bought'")["head"]
    assert set(links["head"]) - set(buyers)


def test_a_large_search_without_a_bound_scans_some_queries_of_each_relation(
    create_random_model, compute_link_scores, small_graph, query_counts, monkeypatch
):
    monkeypatch.setattr(link_search, "EXACT_FLOPS", 0)
    monkeypatch.setattr(link_search, "UNBOUNDED_QUERIES_PER_RELATION", 4)
    model = create_random_model(small_graph, reciprocal=False, softmax=False)
    links = model.missing_links(top=10**6)
    assert sum(query_counts) == 4 * len(small_graph.relations) and not links.attrs["exact"]
    assert set(links["relation"]) == set(small_graph.relations)
    expected = compute_link_scores(model)[tuple(encode_triples(small_graph, links).T)]
    np.testing.assert_allclose(links["score"], expected, atol=1e-4)


@pytest.mark.parametrize(("keyword", "axis", "label"), [("heads", 0, "user399"), ("tails", 2, "item0_1")])
def test_one_named_entity_takes_queries_in_proportion_to_top(
    user_item_model, compute_link_scores, query_counts, monkeypatch, keyword, axis, label
):
    monkeypatch.setattr(link_search, "EXACT_NAMED_FLOPS", 0)
    graph, scores = user_item_model.graph, compute_link_scores(user_item_model)
    links = user_item_model.missing_links("viewed", 5, **{keyword: label})
    assert sum(query_counts) <= 1 + link_search.SHORTLIST_FACTOR * 5
    expected = scores.take(graph.entities.index(label), axis).take(graph.relations.index("viewed"), axis // 2)
    np.testing.assert_allclose(links["score"], np.sort(expected)[::-1][:5], atol=1e-4)


def test_a_shift_that_softmax_ignores_changes_no_link(create_random_model, small_graph):
    plain, shifted = create_random_model(small_graph), create_random_model(small_graph)

    class Shifted(type(shifted.module)):
        def score_answers(self, anchors, relations):
            return super().score_answers(anchors, relations) + (3 * anchors + relations)[:, None] % 11

    shifted.module.__class__ = Shifted
    assert shifted.missing_links().iloc[:, :3].equals(plain.missing_links().iloc[:, :3])


def test_the_score_of_a_self_link_changes_no_other_link(create_random_model, small_graph):
    plain, boosted = create_random_model(small_graph), create_random_model(small_graph)

    class Boosted(type(boosted.module)):
        def score_answers(self, anchors, relations):
            return super().score_answers(anchors, relations) + 50 * torch.eye(len(self.entity))[anchors]

    boosted.module.__class__ = Boosted
    pd.testing.assert_frame_equal(
        boosted.missing_links(probability=True), plain.missing_links(probability=True)
    )


@pytest.mark.parametrize("filter_negatives", [False, True])
def test_the_best_links_are_mostly_the_held_out_ones(family, trained_model, filter_negatives):
    model = trained_model
    if filter_negatives:
        model = kgelib.train(family, "complex", epochs=30, dim=32, filter_negatives=True, threads=1)
    links = model.missing_links(top=10_000, include_known=True).merge(family.to_frame(), how="left")
    assert links[links["split"] != "train"][:300]["split"].notna().mean() > 0.6


def test_the_limit_on_named_entities_counts_the_work_of_a_network(trained_model, monkeypatch):
    model = kgelib.TrainedModel(trained_model.module, trained_model.graph, trained_model.record)
    monkeypatch.setattr(link_search, "MAX_FLOPS", 1e8)
    assert len(model.missing_links("parent_of", 3, heads=model.graph.entities)) == 3
    monkeypatch.setattr(type(model.module), "query_flops", 10**6)
    model = kgelib.TrainedModel(model.module, model.graph, model.record)
    with pytest.raises(KgelibError, match="over the limit"):
        model.missing_links("parent_of", 3, heads=model.graph.entities)


@pytest.mark.parametrize(("entity_count", "relation_count", "flops"), [(14541, 237, 1e14), (40943, 1, 2e12)])
def test_a_search_without_a_bound_is_exhaustive_at_the_cost_of_the_benchmarks(
    monkeypatch, entity_count, relation_count, flops
):
    query_flops = flops / entity_count / relation_count
    labels = ([*map(str, range(count))] for count in (entity_count, relation_count))
    scorer = SimpleNamespace(
        entity_count=entity_count, relation_count=relation_count, query_flops=query_flops
    )
    scorer.constraints = LinkConstraints(kgelib.Graph("large", *labels, [], [], []))
    links = SimpleNamespace(scorer=scorer, normalize=False, is_directional=False)
    search, scanned = link_search.LinkSearch(links, None, np.arange(relation_count), None, None, 100), []
    monkeypatch.setattr(search, "_scan_above_threshold", scanned.append)
    search.find_top_links()
    assert search.is_exact and len(scanned[0]) == entity_count * relation_count
