import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import kgelib
from kgelib.models.base import ModelConfig
from kgelib.recipes.registry import resolve_settings
from kgelib.training.factory import create_model, create_trainer

PlainNetwork = runpy.run_path(str(Path(__file__).parents[1] / "speed" / "plain_network.py"))["PlainNetwork"]
SMALL = {"dim": 18, "filters": 5, "kernel": 3}
NO_DROPOUT = {"input_dropout": 0, "channel_dropout": 0, "hidden_dropout": 0}


def create_options(filters, kernel, permutations=0, reshaping="stack", stripe=1, padding="none", **dropouts):
    layout = {"permutations": permutations, "reshaping": reshaping, "stripe": stripe, "padding": padding}
    return kgelib.MODELS["interacte"].Options(filters=filters, kernel=kernel, **layout, **dropouts)


NETWORKS = [
    create_options(5, 3),
    create_options(5, 6),
    create_options(4, 4, 1, "alternate", 3, "zero"),
    create_options(4, 3, 2, "alternate", 1, "zero"),
    create_options(3, 5, 3, "chequer", 1, "circular"),
    create_options(3, 2, 2, "stack", 1, "circular"),
]


@torch.no_grad()
def create_random_model(network, seed=0):
    model, generator = (
        kgelib.MODELS["interacte"](ModelConfig(11, 2, 18, True, options=network)),
        torch.Generator(),
    )
    model.reset_parameters(generator.manual_seed(seed))
    for weights in model.parameters():
        weights.normal_(0.1, 0.5, generator=generator)
    return model


@pytest.mark.parametrize("network", NETWORKS)
def test_scores_gradients_and_running_statistics_are_those_of_stock_layers(network):
    model = create_random_model(network)
    plain, queries = PlainNetwork(model), (torch.arange(9), torch.arange(9) % 4)
    actual, expected = model.score_answers(*queries), plain(*queries)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    for scores in actual, expected:
        scores.sin().sum().backward()
    for gradient, expected_gradient in [
        (model.entity.grad, torch.column_stack([plain.entity.grad, plain.bias.grad])),
        (model.relation.grad, plain.relation.grad),
        (model.filters.grad, plain.filters.grad),
        (model.feature_scale.grad.flatten(), plain.after[0].weight.grad),
        (model.feature_shift.grad.flatten(), plain.after[0].bias.grad),
        (plain.by_channel(model.linear.grad), plain.after[4].weight.grad),
    ]:
        assert (gradient - expected_gradient).norm() < 1e-3 * expected_gradient.norm()
    with torch.no_grad():
        torch.testing.assert_close(
            model.eval().score_answers(*queries), plain.eval()(*queries), atol=1e-4, rtol=1e-4
        )


@torch.no_grad()
def test_a_score_is_the_papers_formula_written_out():
    model = create_random_model(create_options(2, 3, 2, "chequer", 1, "circular")).eval()
    weights = {name: value.double().numpy() for name, value in model.state_dict().items()}
    pair, features = np.concatenate([weights["entity"][4, :18], weights["relation"][1]]), []
    for n, cells in enumerate(model.layout.numpy()):
        image = (
            pair[cells] / np.sqrt(1 + 1e-5) * weights["image_norm.weight"][n] + weights["image_norm.bias"][n]
        )
        for p, q, f in np.ndindex(6, 6, 2):
            offsets = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)]
            value = sum(
                image[(p - i) % 6, (q - j) % 6] * weights["filters"][f, i + 1, j + 1] for i, j in offsets
            )
            features.append(
                value / np.sqrt(1 + 1e-5) * weights["feature_scale"][n, f] + weights["feature_shift"][n, f]
            )
    hidden = (np.maximum(features, 0) @ weights["linear"] + weights["linear_bias"]) / np.sqrt(1 + 1e-5)
    query = np.maximum(hidden * weights["hidden_norm.weight"] + weights["hidden_norm.bias"], 0)
    expected = weights["entity"][:, :18] @ query + weights["entity"][:, 18]
    np.testing.assert_allclose(
        model.score_answers(torch.tensor([4]), torch.tensor([1]))[0], expected, atol=1e-4
    )


@torch.no_grad()
def test_triples_and_relations_score_as_the_mean_of_both_queries(monkeypatch):
    monkeypatch.setattr("kgelib.models.conve.QUERIES_PER_CHUNK", 1)
    model, heads, tails = create_random_model(NETWORKS[4]).eval(), torch.arange(11), torch.arange(11).flip(0)
    plain = PlainNetwork(model).eval()
    for relation in 0, 1:
        same = torch.full((11,), relation)
        expected = (plain(heads, same)[heads, tails] + plain(tails, same + 2)[heads, heads]) / 2
        for scores in (
            model.score_triples(heads, same, tails),
            model.score_relations(heads, tails)[:, relation],
        ):
            torch.testing.assert_close(scores, expected, atol=1e-4, rtol=1e-4)


def test_each_permutation_is_a_different_shuffle_within_a_chequerboard():
    layout = create_random_model(NETWORKS[4]).layout
    assert torch.equal(layout.flatten(1).sort().values, torch.arange(36).expand(3, 36))
    assert torch.equal(layout >= 18, torch.tensor(np.indices((6, 6)).sum(0) % 2 == 1).expand(3, 6, 6))
    assert len(layout.unique(dim=0)) == 3
    assert torch.equal(create_random_model(NETWORKS[0]).layout.flatten(), torch.arange(36))


def test_channel_dropout_masks_entire_maps_in_every_band():
    model = create_random_model(create_options(40, 3, 2, "chequer", 1, "zero", channel_dropout=0.25))
    first, same_image, other_image, _ = (
        band.dropout_mask for band in model._split_bands(torch.randn(200, 2, 6, 6))
    )
    assert torch.equal(first, same_image) and not torch.equal(first, other_image)
    assert first.shape == (40, 200)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert float(first.mean()) == pytest.approx(1, abs=0.03)


def train_one_epoch(graph, compiled, **overrides):
    values = SMALL | {"batch_size": 800, "learning_rate": 0.003, "mixed_precision": False} | overrides
    settings = resolve_settings("paper", "interacte", graph.stats(), values)
    model = create_model("interacte", graph, settings)
    start = {name: weights.clone() for name, weights in model.state_dict().items()}
    trainer = create_trainer(model, graph, settings, compiled)
    assert trainer.compiled == compiled
    torch.manual_seed(0)
    loss = trainer.train_epoch(np.random.default_rng(0))
    return loss, {name: model.state_dict()[name] - start[name] for name in ("entity", "filters", "linear")}


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({}, 0.002),
        ({"channel_dropout": 0.5}, 0.002),
        ({"regime": "1-x", "negatives": 40, "subsampling": True}, 0.002),
        ({"mixed_precision": True}, 0.2),
    ],
)
def test_the_compiled_path_takes_the_steps_of_autograd(family, settings, tolerance, monkeypatch):
    monkeypatch.setattr("kgelib.training.trainers.k_vs_all.ENTITIES_PER_BLOCK", 100)
    (loss, updates), (expected_loss, expected) = (
        train_one_epoch(family, c, **settings) for c in (True, False)
    )
    assert loss == pytest.approx(expected_loss, rel=tolerance / 20)
    for name, update in expected.items():
        assert (updates[name] - update).norm() < tolerance * update.norm()


def train_small_model(graph, name="interacte", **options):
    return kgelib.train(
        graph, name, "paper", **SMALL | {"epochs": 2, "batch_size": 500, "threads": 1} | options
    )


def test_a_run_resumes_exactly(family, tmp_path):
    train_small_model(family, epochs=1, checkpoint=tmp_path, validate_every=2)
    resumed, uninterrupted = (
        train_small_model(family, checkpoint=tmp_path, validate_every=2),
        train_small_model(family, validate_every=2),
    )
    assert len(list(tmp_path.glob("*.safetensors"))) == 1
    torch.testing.assert_close(resumed.module.state_dict(), uninterrupted.module.state_dict(), atol=0, rtol=0)


def test_a_saved_model_scores_the_same_in_a_new_process_under_another_seed(family, tmp_path):
    model = train_small_model(family, seed=5)
    model.save(tmp_path / "m")
    code = f"""
import kgelib, numpy, torch
torch.manual_seed(6), numpy.random.seed(6)
model = kgelib.load_model({str(tmp_path / "m")!r})
numpy.save({str(tmp_path / "scores")!r}, model.score(model.graph.decode_triples(model.graph.test)))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    np.testing.assert_array_equal(
        np.load(tmp_path / "scores.npy"), model.score(family.decode_triples(family.test))
    )


@pytest.mark.parametrize("name", ["conve", "interacte"])
def test_it_learns_predicts_and_takes_new_entities(family, name):
    model = kgelib.train(
        family,
        name,
        dim=32,
        filters=8,
        kernel=3,
        epochs=4,
        learning_rate=0.03,
        loss="softmax",
        threads=1,
        **NO_DROPOUT,
    )
    assert model.record["test"]["mrr"] > 0.3
    head, relation, tail = family.decode_triples(family.train[:1]).iloc[0]
    assert tail in set(model.predict(head, relation, include_known=True)["tail"])
    updated = kgelib.update(
        model, pd.DataFrame([["new", "knows", tail]]), epochs=1, learning_rate=1e-4, seed=1, threads=1
    )
    assert updated.record["test"]["mrr"] > 0.9 * model.record["test"]["mrr"]


def test_a_missing_link_has_the_score_of_its_triple(family):
    model, relation = train_small_model(family, epochs=1), "parent_of"
    link = model.missing_links(relation, top=1)
    assert link["score"][0] == pytest.approx(model.score(link)[0], abs=1e-4)


def test_a_last_batch_of_one_runs():
    graph = kgelib.load_graph(pd.DataFrame([["a", "r", "b"], ["b", "r", "c"]]), holdout=0)
    assert np.isfinite(
        train_small_model(graph, "conve", batch_size=3, kernel=6).record["history"][-1]["loss"]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 100}, "dim=100 cannot be reshaped.* 72, 98, 128, 162"),
        ({"dim": 1}, "Sizes that can: 2, 8, 18, 32"),
        ({"kernel": 7}, "kernel=7 does not fit an image of 6 by 6"),
        ({"reshaping": "alternate", "stripe": 2}, "Widths that do: 1, 3"),
        ({"stripe": 3}, "stripe=3 has no effect"),
        ({"reciprocal": False}, "needs reciprocal relations"),
        ({"name": "complex", "batch_size": 5}, "filters=5 has no effect on complex"),
        ({"permutations": 10**7}, "GB of memory"),
    ],
)
def test_a_network_with_invalid_options_raises(family, options, message):
    with pytest.raises(kgelib.KgelibError, match=message):
        train_small_model(family, **options)
