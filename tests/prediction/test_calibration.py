from dataclasses import replace

import numpy as np
import pytest

import kgelib
from kgelib import KgelibError
from kgelib.data.graph import COLUMNS
from kgelib.prediction import calibration


def copy_without_calibration(model):
    return kgelib.TrainedModel(model.module, model.graph, model.record)


def label_test_triples(frame, graph):
    """Drop the training and validation triples of `frame`, and mark its test triples as true."""
    frame = frame.merge(graph.to_frame(), how="left")
    return frame[~frame["split"].isin(["train", "valid"])].assign(is_true=frame["split"] == "test")


@pytest.fixture(scope="module")
def partial_model(family):
    """Return a model of a graph from which only sibling_of was held out."""
    graph = kgelib.load_graph(family, holdout=0.3, holdout_relations="sibling_of")
    return kgelib.train(graph, "complex", epochs=10, dim=16, threads=1)


def test_the_fit_recovers_a_known_curve():
    rng = np.random.default_rng(0)
    true_scores, false_scores = np.sort(rng.normal(3, 1, 20_000)), np.sort(rng.normal(0, 1, 2_000_000))
    counts = np.diff(np.searchsorted(false_scores, [-np.inf, *true_scores[1:], np.inf]))
    histogram = calibration.ScoreHistogram(true_scores, counts, np.ones(20_000), ["r"])
    curve, scores = calibration.fit_calibration(histogram, 20_000), np.linspace(1.5, 4.5, 13)
    odds = np.exp(3 * scores - 4.5) / 100  # the ratio of the two densities, times the prior odds
    np.testing.assert_allclose(curve(scores), odds / (1 + odds), atol=0.04)
    assert curve.negative_share == pytest.approx(100 / 101)


def test_the_top_answers_to_any_query_are_true_as_often_as_stated(trained_model):
    graph, model = trained_model.graph, copy_without_calibration(trained_model)
    model.calibrate(missing=len(graph.test))  # with validation triples dropped, only these are missing
    anchors, relations = (
        np.repeat(graph.entities, len(graph.relations)),
        graph.relations * len(graph.entities),
    )
    for column in "head", "tail":
        answers = model.predict(
            **{column: anchors}, relation=relations, top=25, include_known=True, probability=True
        )
        answers = label_test_triples(answers, graph)
        for low, high in (0.02, 0.2), (0.2, 0.5), (0.5, 1):
            selected = answers[answers["probability"].between(low, high)]
            assert len(selected) > 50
            assert selected["is_true"].mean() == pytest.approx(selected["probability"].mean(), abs=0.1)


@pytest.mark.parametrize("loss", ["softmax", "logistic"])
def test_the_top_links_are_true_as_often_as_stated(trained_model, loss):
    graph = trained_model.graph
    model = kgelib.TrainedModel(
        trained_model.module, graph, trained_model.record | {"settings": {"loss": loss}}
    )
    model.calibrate(missing=len(graph.test))
    links = label_test_triples(model.missing_links(top=8000, include_known=True, probability=True), graph)
    for selected in links[:200], links[200:1000]:
        assert selected["is_true"].mean() == pytest.approx(selected["probability"].mean(), abs=0.1)
    assert links["probability"].is_monotonic_decreasing
    table = model.reliability()
    assert (table["candidates"] * table["observed"]).sum() == pytest.approx(len(graph.test), rel=0.02)
    large_bins = table[table["candidates"] > 150]
    np.testing.assert_allclose(large_bins["observed"], large_bins["stated"], atol=0.1)


def test_the_probabilities_sum_to_the_stated_number_of_missing_triples(partial_model):
    graph, curve = partial_model.graph, partial_model.calibrate()
    held_out_count, entity_count = len(graph.valid) + len(graph.test), len(graph.entities)
    answers = partial_model.predict(
        graph.entities, "sibling_of", top=entity_count, include_known=True, probability=True
    )
    answers = answers[answers.merge(graph.to_frame(), how="left")["split"] != "train"]
    assert f"lacks {held_out_count} true triples" in str(curve)
    assert answers["probability"].sum() == pytest.approx(held_out_count, rel=0.15)
    assert 1 - curve.negative_share == pytest.approx(held_out_count / len(answers), rel=0.02)


def test_a_triple_has_one_probability_and_each_list_is_ordered_by_it(trained_model):
    queries = trained_model.graph.decode_triples(trained_model.graph.test[:40])
    for column in COLUMNS:
        answers = trained_model.predict(**queries.drop(columns=column), probability=True)
        np.testing.assert_allclose(trained_model.probability(answers), answers["probability"], atol=1e-4)
        assert (answers.groupby("query")[["score", "probability"]].diff().dropna() <= 0).all(axis=None)
        assert len(
            answers.merge(trained_model.predict(**queries.drop(columns=column)), on=["query", *COLUMNS])
        ) == len(answers)
    links = trained_model.missing_links(probability=True)
    np.testing.assert_allclose(trained_model.probability(links), links["probability"], atol=1e-4)
    assert trained_model.calibrate("answers") == trained_model.calibrate("links")


def test_a_relation_that_was_never_held_out_has_no_probability(partial_model):
    first, second = partial_model.graph.entities[2:4]
    probabilities = partial_model.probability([(first, name, second) for name in ("sibling_of", "parent_of")])
    assert list(np.isnan(probabilities)) == [False, True]
    for frame in (
        partial_model.predict(first, "parent_of", probability=True),
        partial_model.predict(first, None, second, include_known=True, probability=True),
        partial_model.missing_links(["parent_of", "sibling_of"], probability=True),
    ):
        assert frame["probability"].isna().equals(frame["relation"] != "sibling_of")
        assert "no validation triple" in str(frame) and "'parent_of'" in frame.attrs["notes"][-1]
    links = partial_model.missing_links(probability=True)
    assert set(links["relation"]) == {"sibling_of"} and "were not searched" in str(links)


def test_no_self_link_is_likely_in_a_relation_that_has_none(trained_model):
    self_links = [(person, "sibling_of", person) for person in trained_model.graph.entities]
    assert trained_model.probability(self_links).max() < 1e-4


def test_sampling_few_queries_keeps_the_curve(trained_model, monkeypatch):
    full_curve = trained_model.calibrate()
    monkeypatch.setattr(calibration, "CALIBRATION_FLOPS", 0)
    sampled_curve = copy_without_calibration(trained_model).calibrate()
    assert sampled_curve.log_odds != full_curve.log_odds
    assert np.abs(sampled_curve(full_curve.scores) - full_curve(full_curve.scores)).mean() < 0.08


def test_a_calibration_without_relations_is_refitted_with_its_assumption(trained_model):
    outdated = calibration.Calibration([0.0], [5.0], 0.9, "the graph lacks 77 true triples", 77)
    model = kgelib.TrainedModel(
        trained_model.module, trained_model.graph, trained_model.record, {"links": outdated}
    )
    np.testing.assert_allclose(
        model.calibrate().log_odds, trained_model.calibrate().assume_missing(77).log_odds
    )


def test_probabilities_need_validation_triples(trained_model):
    graph = replace(trained_model.graph, valid=trained_model.graph.valid[:3])
    model = kgelib.TrainedModel(trained_model.module, graph, trained_model.record)
    with pytest.raises(KgelibError, match="need 20 valid triples, and the graph has 3"):
        model.missing_links(probability=True)
    with pytest.raises(KgelibError, match="missing is a number"):
        trained_model.calibrate(missing=0)
