"""`evaluate_scores` against brute force, and against PyKEEN's evaluation of its own model."""

import numpy as np
import pytest
import torch

import kgelib


@pytest.fixture(scope="module")
def graph():
    rows = np.unique(np.random.default_rng(0).integers([20, 3, 20], size=(300, 3)), axis=0)
    rows = np.random.default_rng(0).permutation(rows)
    return kgelib.Graph("random", [f"e{i}" for i in range(20)], list("abc"), *np.split(rows, [150, 200]))


def create_score_function(scores):
    return lambda entities, relations, side: (
        scores[entities, relations] if side == "tail" else scores[:, relations, entities].T
    )


def compute_expected_mrr(graph, scores, entity_count=20):
    known, ranks = set(map(tuple, graph.triples.tolist())), []
    for h, r, t in graph.test[graph.test[:, ::2].max(1) < entity_count].tolist():
        for rows in [(e, r, t) for e in range(entity_count)], [(h, r, e) for e in range(entity_count)]:
            others = np.array([scores[row] for row in rows if row not in known])
            ranks.append(1 + (others > scores[h, r, t]).sum() + (others == scores[h, r, t]).sum() / 2)
    return np.mean(1 / np.array(ranks))


@pytest.mark.parametrize(
    "transform",
    [np.int64, lambda x: 1 + x * 1e-12, lambda x: np.float32(np.choose(x, [-np.inf, 0, 1, np.inf]))],
    ids=["integers", "equal in float32", "infinite"],
)
def test_metrics_equal_brute_force(graph, transform):
    scores = transform(np.random.default_rng(1).integers(4, size=(20, 3, 20)))
    metrics = kgelib.evaluate_scores(graph, create_score_function(scores), batch_size=7)
    assert metrics["mrr"] == pytest.approx(compute_expected_mrr(graph, scores), abs=1e-12)


def test_a_model_with_other_ids_and_fewer_entities(graph):
    scores = np.random.default_rng(1).normal(size=(20, 3, 20))
    scores[scores < 0] = -np.inf
    score_function = create_score_function(scores[16::-1, ::-1, 16::-1])
    ids = {"entity_to_id": {f"e{i}": 16 - i for i in range(17)}, "relation_to_id": {"a": 2, "b": 1, "c": 0}}
    metrics = kgelib.evaluate_scores(graph, score_function, **ids, skip_unknown=True)
    assert metrics["mrr"] == pytest.approx(compute_expected_mrr(graph, scores, 17))
    assert metrics["skipped_unknown"] == (graph.test[:, ::2].max(1) >= 17).sum()
    with pytest.raises(kgelib.KgelibError, match="lacks a label of"):
        kgelib.evaluate_scores(graph, score_function, **ids)


def test_one_side_asks_for_no_other(graph):
    def score_tails(entities, relations, side):
        assert side == "tail" and not torch.is_grad_enabled()
        return torch.zeros(len(entities), 20)

    assert kgelib.evaluate_scores(graph, score_tails, side="tail", filtered=False)["mr"] == 10.5


@pytest.mark.parametrize(
    ("score_function", "message"),
    [
        (lambda entities, *_: np.zeros((len(entities), 19)), "a column for each entity"),
        (lambda entities, *_: np.full((len(entities), 20), np.nan), "a NaN score"),
        (lambda *_: None, "an array of numbers"),
    ],
)
def test_invalid_scores_are_an_error(graph, score_function, message):
    with pytest.raises(kgelib.KgelibError, match=message):
        kgelib.evaluate_scores(graph, score_function)


@pytest.mark.parametrize("inverses", [False, True])
def test_a_pykeen_model_gets_pykeens_realistic_filtered_metrics(family, inverses, tmp_path, monkeypatch):
    monkeypatch.setenv("PYSTOW_HOME", str(tmp_path))
    pytest.importorskip("pykeen", reason="needs the extra kgelib[speed]")
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import DistMult
    from pykeen.training import LCWATrainingLoop
    from pykeen.triples import TriplesFactory

    labels = family.decode_triples(family.train).to_numpy(str)
    entity_to_id = {label: index for index, label in enumerate(family.entities[::-1])}
    training = TriplesFactory.from_labeled_triples(
        labels, entity_to_id=entity_to_id, create_inverse_triples=inverses
    )
    valid, test = (
        training.map_triples(family.decode_triples(t).to_numpy(str)) for t in (family.valid, family.test)
    )
    model = DistMult(
        triples_factory=training, embedding_dim=16, regularizer=None, loss="crossentropy", random_seed=0
    )
    loop = LCWATrainingLoop(
        model=model,
        triples_factory=training,
        optimizer_kwargs={"lr": 0.1},
        automatic_memory_optimization=False,
    )
    loop.train(training, num_epochs=3, batch_size=256, use_tqdm=False, pin_memory=False)
    filters = [training.mapped_triples, valid]
    expected = RankBasedEvaluator().evaluate(
        model, test, 256, use_tqdm=False, additional_filter_triples=filters
    )

    def score_queries(entities, relations, side):
        pairs = (entities, relations) if side == "tail" else (relations, entities)
        return model.predict(torch.as_tensor(np.column_stack(pairs)), target=side, full_batch=False)

    ids = {"entity_to_id": training.entity_to_id, "relation_to_id": training.relation_to_id}
    metrics = kgelib.evaluate_scores(family, score_queries, **ids)
    assert metrics["mrr"] > 0.05  # chance is about 0.013
    for name in "mrr", "hits@1", "hits@10":
        assert metrics[name] == pytest.approx(expected.get_metric(f"both.realistic.{name}"), abs=1e-6)
