"""Explanations and updates that use path rules."""

import kgelib

QUICK = {"epochs": 2, "dim": 8, "threads": 1}


def test_rules_are_ordered_by_confidence_with_a_discount_for_each_step(small_graph):
    model = kgelib.train(small_graph, "paths", rule_length=3, ranker_train_triples=0, threads=1)
    rules = model.explain("family0_person00", "grandparent_of", "family0_person12", top=1000)
    confidences = rules["holds"] / (rules["pairs"] + 5)
    assert (confidences * 0.95 ** rules["pattern"].str.count(r"\[")).round(9).is_monotonic_decreasing
    assert not confidences.is_monotonic_decreasing


def test_an_update_adds_a_reranker_to_a_model_with_no_validation_triples(small_graph):
    model = kgelib.train(kgelib.load_graph(small_graph, holdout=0), "complex", **QUICK)
    triples = [("ada", "child_of", "family0_person00")]
    assert kgelib.update(model, triples, rerank=True, rule_length=2, threads=1).reranker
