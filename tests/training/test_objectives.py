"""The reference path against the protocols' formulas, written out in NumPy."""

import numpy as np
import pytest
import torch
from torch.nn.functional import softplus

import kgelib
from kgelib.recipes.registry import resolve_settings
from kgelib.training.factory import create_model, create_trainer
from kgelib.training.losses import compute_adversarial_loss
from kgelib.training.samplers import corrupt_triples

TRAIN = np.array([[0, 0, 1], [0, 0, 2], [3, 1, 0], [2, 1, 4]])
GRAPH = kgelib.Graph("tiny", list("abcde"), ["p", "q"], TRAIN, TRAIN[:0], TRAIN[:0])


def compute_sigmoid(x):
    return 1 / (1 + np.exp(-x))


def create_reference_trainer(recipe, **overrides):
    settings = resolve_settings(recipe, "distmult", GRAPH.stats(), {"dim": 3, "init": "uniform"} | overrides)
    model = create_model("distmult", GRAPH, settings)
    entity, relation = (table.detach().double().numpy() for table in model.parameters())
    return create_trainer(model, GRAPH, settings, compiled=False), entity, relation


def test_the_papers_step_is_adagrad_on_the_summed_clipped_loss_and_l2():
    trainer, entity, relation = create_reference_trainer("paper", negatives=3, batches=2, clip=4, dropout=0)
    ids, relations, is_tail = corrupt_triples(TRAIN[:2], 5, 3, np.random.default_rng(1))
    gradient, clipped = 0.03 * entity / 2, []
    for (h, t, *negatives), r, sides in zip(ids, relation[relations], is_tail, strict=True):
        false = [(h, e, -1) if tail else (e, t, -1) for e, tail in zip(negatives, sides, strict=True)]
        for a, b, label in [(h, t, 1), *false]:
            score = np.sum(entity[a] * r * entity[b])
            clipped.append(abs(score) > 4)
            derivative = 0 if clipped[-1] else -label / (1 + np.exp(label * score))
            gradient[a] += derivative * r * entity[b]
            gradient[b] += derivative * r * entity[a]
    assert 0 < sum(clipped) < len(clipped)
    trainer.train_step(TRAIN[:2], np.random.default_rng(1))
    expected = entity - 0.1 * gradient / np.sqrt(0.1 + gradient**2)
    np.testing.assert_allclose(trainer.model.entity.detach(), expected, atol=1e-5)


_FILTERS = {"filters": 3, "capsule": 2}
SAMPLED = [
    *((name, {}) for name in ("complex", "hole", "rescal", "tucker", "quate", "rotate")),
    *((name, {"norm": norm}) for name in ("transe", "transh", "transr") for norm in (1, 2)),
    ("convkb", {"filters": 3}),
    *(("capse", _FILTERS | {"routing": rounds}) for rounds in (1, 2)),
]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(("name", "options"), SAMPLED)
def test_a_sampled_batch_has_the_loss_and_gradients_of_its_triples_scored_one_by_one(
    family, name, options, compiled
):
    # Under Adam, trilinear models too are on autograd.
    overrides = {"dim": 20, "init": "xavier", "negatives": 6, "l2": 0, "clip": None, "optimizer": "adam"}
    settings = resolve_settings("paper", name, family.stats(), overrides | {"accumulator": 0} | options)
    model, batch = create_model(name, family, settings), family.train[::40]
    trainer = create_trainer(model, family, settings, compiled)
    loss = trainer.compute_losses(batch, np.random.default_rng(0))[0]
    derivatives = torch.autograd.grad(loss, list(model.parameters()))

    ids, _, is_tail = corrupt_triples(batch, len(family.entities), 6, np.random.default_rng(0))
    false = [
        (h, r, e) if tail else (e, r, t)
        for (h, r, t), negatives, sides in zip(batch.tolist(), ids[:, 2:].tolist(), is_tail, strict=True)
        for e, tail in zip(negatives, sides, strict=True)
    ]
    model.may_compile = False
    true, false = (model.score_triples(*torch.tensor(triples).T) for triples in (batch, false))
    expected = softplus(-true).sum() + softplus(false).sum()
    torch.testing.assert_close(loss, expected, rtol=1e-5, atol=0)
    for derivative, expected_derivative in zip(
        derivatives, torch.autograd.grad(expected, list(model.parameters())), strict=True
    ):
        torch.testing.assert_close(
            derivative, expected_derivative, rtol=0, atol=1e-4 * expected_derivative.abs().max()
        )


def test_1n_is_mean_cross_entropy_against_smoothed_targets():
    trainer, entity, relation = create_reference_trainer("paper-1n", dropout=0, mixed_precision=False)
    answers = {(0, 0): [1, 2], (0, 3): [3], (1, 2): [0], (2, 1): [4], (2, 2): [0], (3, 1): [0], (4, 3): [2]}
    assert trainer.examples.tolist() == list(map(list, answers))
    scores = np.array([entity @ (entity[e] * relation[r]) for e, r in answers])
    targets = np.array([0.9 * np.isin(range(5), true) + 1 / 5 for true in answers.values()])
    expected = np.mean(targets * np.logaddexp(0, -scores) + (1 - targets) * np.logaddexp(0, scores))
    assert trainer.compute_losses(trainer.examples, None)[0].item() == pytest.approx(expected, rel=1e-5)


def test_1n_with_a_softmax_and_a_visit_for_each_answer_is_the_mean_over_all_triples():
    options = {"dropout": 0, "mixed_precision": False, "loss": "softmax", "visits": 1, "dura": 0.05}
    trainer, entity, relation = create_reference_trainer("paper-1n", **options)
    losses = []
    for h, r, t in [*TRAIN.tolist(), *([t, r + 2, h] for h, r, t in TRAIN.tolist())]:
        query = entity[h] * relation[r]
        scores = entity @ query
        cross_entropy = np.log(np.exp(scores).sum()) - 0.9 * scores[t] - 0.1 * scores.mean()
        losses.append(cross_entropy + 0.05 * (query @ query + entity[t] @ entity[t]))
    assert trainer.compute_losses(trainer.examples, None)[0].item() == pytest.approx(
        np.mean(losses), rel=1e-5
    )


@pytest.mark.parametrize("filtered", [False, True])
def test_shared_negatives_over_all_entities_is_softmax_with_n3(filtered):
    trainer, entity, relation = create_reference_trainer(
        "fast", n3=0.01, mixed_precision=False, filter_negatives=filtered
    )
    examples = [*TRAIN.tolist(), *([t, r + 2, h] for h, r, t in TRAIN.tolist())]
    losses = []
    for h, r, t in examples:
        scores = entity @ (entity[h] * relation[r])
        candidates = [e for e in range(5) if e == t or not (filtered and [h, r, e] in examples)]
        cubes = np.sum(abs(np.array([entity[h], relation[r], entity[t]])) ** 3)
        losses.append(np.log(np.exp(scores[candidates]).sum()) - scores[t] + 0.01 * cubes)
    objective = trainer.compute_losses(trainer.examples, np.random.default_rng(0))[0]
    assert objective.item() == pytest.approx(np.mean(losses), rel=1e-5)


def test_dura_and_relation_prediction_add_their_papers_terms():
    options = {"n3": 0, "mixed_precision": False}
    plain, entity, relation = create_reference_trainer("fast", **options)
    added = create_reference_trainer("fast", **options, dura=0.05, relation_prediction=3)[0]
    terms = []
    for h, r, t in [*TRAIN.tolist(), *([t, r + 2, h] for h, r, t in TRAIN.tolist())]:
        head, matrix, tail = entity[h], np.diag(relation[r]), entity[t]
        squares = sum(np.sum(x**2) for x in (head @ matrix, tail, tail @ matrix.T, head))
        scores = np.array([head @ np.diag(other) @ tail for other in relation])
        terms.append(0.05 * squares + 3 * (np.log(np.exp(scores).sum()) - scores[r]))
    before, after = (r.compute_losses(r.examples, np.random.default_rng(0))[0].item() for r in (plain, added))
    assert after - before == pytest.approx(np.mean(terms), rel=1e-5)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("rotate", {"dura": 0.1}, "dot product"),
        ("crosse", {"relation_prediction": 1}, "bilinear"),
        ("complex", {"relation_prediction": 1, "reciprocal": False}, "reciprocal"),
    ],
)
def test_a_term_that_a_model_cannot_have_raises(model, settings, message):
    with pytest.raises(kgelib.KgelibError, match=message):
        kgelib.train(GRAPH, model, **settings)


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_the_adversarial_loss_weights_negatives_by_a_softmax_that_takes_no_gradient(temperature):
    positives, negative_scores = (
        torch.tensor([-1.0]),
        torch.tensor([[-2.0, -torch.inf, -5.0]], requires_grad=True),
    )
    loss = compute_adversarial_loss(positives, negative_scores, 3, temperature)
    loss.backward()
    distances = np.array([2, 5])
    weights = np.exp(-temperature * distances) / np.exp(-temperature * distances).sum()
    assert loss.item() == pytest.approx(
        -(np.log(compute_sigmoid(3 - 1)) + weights @ np.log(compute_sigmoid(distances - 3))) / 2
    )
    np.testing.assert_allclose(
        negative_scores.grad[0], np.insert(weights * compute_sigmoid(3 - distances) / 2, 1, 0), atol=1e-6
    )


def test_the_papers_weights_start_uniform_within_six_over_root_dim(family):
    settings = resolve_settings("paper", "complex-inverse", family.stats(), {})
    model = create_model("complex-inverse", family, settings)
    quantiles = model.entity.detach().quantile(torch.tensor([0, 0.25, 0.5, 1]))
    np.testing.assert_allclose(quantiles, np.array([-1, -0.5, 0, 1]) * 6 / 200**0.5, atol=0.005)
