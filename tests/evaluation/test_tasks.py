"""Relation prediction and triple classification, against brute force."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import kgelib
from kgelib import KgelibError
from kgelib.cli import app
from kgelib.evaluation import tasks
from kgelib.models.base import ModelConfig


@pytest.fixture(scope="module", params=["transe", "complex"])
def model(family, request):
    return kgelib.train(family, request.param, dim=16, epochs=4).module


def score_triples(model, triples):
    return model.score_triples(*torch.tensor(triples).T).detach().numpy()


def test_relation_ranks(family, model):
    known, counts = (
        set(map(tuple, family.triples.tolist())),
        tasks.compute_relation_rank_counts(model, family, family.test),
    )
    raw, filtered = [], []
    for h, r, t in family.test.tolist():
        scores = score_triples(model, [(h, other, t) for other in range(len(family.relations))])
        better = np.flatnonzero(scores > scores[r])
        raw.append(1 + len(better))
        filtered.append(1 + sum((h, other, t) not in known for other in better))
    assert raw != filtered
    assert (counts.compute_ranks(False)[:, 0].tolist(), counts.compute_ranks()[:, 0].tolist()) == (
        raw,
        filtered,
    )


@pytest.mark.parametrize("seed", range(30))
def test_no_threshold_is_better(seed):
    rng = np.random.default_rng(seed)
    scores, truth = rng.integers(5, size=8).astype(np.float32), rng.random(8) < 0.5
    best = max(((scores > cut) == truth).sum() for cut in np.arange(-0.5, 5))
    assert ((scores > tasks.find_best_threshold(scores, truth)) == truth).sum() == best


def test_generated_negatives_are_false_and_near(family):
    false = tasks.get_negative_triples(family, "test")
    assert not np.isin(family.pack_triples(false), family.pack_triples(family.triples)).any()
    assert ((false != family.test).sum(1) == 1).all()
    for side in 0, 2:
        assert set(map(tuple, false[:, [1, side]])) <= set(map(tuple, family.triples[:, [1, side]]))
    assert (false == tasks.get_negative_triples(family, "test")).all()


def test_a_complete_graph_has_no_false_triple(family):
    triples = np.array([(h, 0, t) for h in (0, 1) for t in (0, 1)])
    graph = replace(family, entities=["a", "b"], train=triples[:2], valid=triples[2:3], test=triples[3:])
    assert not len(tasks.get_negative_triples(graph, "test"))


def test_thresholds_come_from_validation_alone():
    # On a line, with relations that do not move: a triple's score is minus the gap between its ends.
    train = np.array([(e, 0, e) for e in range(9)])
    valid, valid_false = np.array([(0, 0, 1), (0, 1, 5)]), np.array([(0, 0, 3), (0, 1, 7)])
    test = np.array([(1, 0, 2), (1, 0, 4), (1, 1, 6), (1, 2, 2), (8, 0, 9)])
    negatives = {"valid": valid_false, "test": np.array([(1, 0, 5), (1, 1, 4), (1, 2, 8)])}
    graph = kgelib.Graph("line", list("abcdefghij"), list("pqr"), train, valid, test, negatives)
    model = kgelib.MODELS["transe"](ModelConfig(10, 3, 1))
    model.entity.data[:, 0], model.relation.data[:] = torch.arange(10), 0
    assert tasks.fit_thresholds(model, graph).tolist() == [-2, -6, -6]
    expected = {"accuracy": 6 / 8, "accuracy_seen": 5 / 7, "true": 5, "false": 3, "negatives": "given"}
    assert tasks.evaluate_classification(model, graph) == expected
    with pytest.raises(KgelibError, match="needs valid triples"):
        tasks.evaluate_classification(model, replace(graph, valid=valid[:0]))
    model.entity.data[1] = torch.nan
    for task in (
        tasks.evaluate_classification,
        lambda *arguments: tasks.compute_relation_rank_counts(*arguments, test),
    ):
        with pytest.raises(KgelibError, match="NaN"):
            task(model, graph)


def test_the_command_trains_by_mapreduce_and_runs_every_task(tmp_path):
    def run_command(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    directory = tmp_path / "model"
    record = run_command(
        "train", "family", "--strategy", "bgd", "--shards", 2, "--epochs", 3, "--out", directory
    )
    assert (record["recipe"], record["settings"]["shards"]) == ("margin", 2)
    saved = kgelib.load_model(directory)
    ranks = tasks.compute_relation_rank_counts(saved.module, saved.graph, saved.graph.test).compute_ranks(
        filtered=False
    )
    assert run_command("evaluate", directory, "--task", "relation", "--raw")["mr"] == pytest.approx(
        ranks.mean()
    )
    assert run_command("evaluate", directory, "--task", "classification") == tasks.evaluate_classification(
        saved.module, saved.graph
    )
    for arguments in ["relations"], ["relation", "--side", "head"], ["classification", "--raw"]:
        with pytest.raises(KgelibError, match="task"):
            run_command("evaluate", directory, "--task", *arguments)


def test_centered_relation_ranks_ignore_a_constant_added_to_a_relations_scores(family, model, monkeypatch):
    def evaluate_tasks():
        return tasks.evaluate_tasks(model, family, family.test, np.ones((len(family.test), 2)))

    before, shift = evaluate_tasks(), 64 * torch.arange(len(family.relations))
    score_triples, score_relations = model.score_triples, model.score_relations
    monkeypatch.setattr(model, "score_triples", lambda h, r, t: score_triples(h, r, t) + shift[r])
    monkeypatch.setattr(model, "score_relations", lambda h, t: score_relations(h, t) + shift)
    after = evaluate_tasks()
    for expected, actual in (before, after), (before["valid"], after["valid"]):
        assert actual["relation_centered"] == pytest.approx(expected["relation_centered"], abs=0.01)
        assert actual["relation"]["mrr"] < expected["relation"]["mrr"] - 0.05
    assert before["valid"]["classification"] == tasks.evaluate_classification(model, family, "valid")
