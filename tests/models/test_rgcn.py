"""R-GCN against its paper's equations, written with dense matrices and loops."""

import numpy as np
import pytest
import torch

import kgelib
from kgelib.kernels.threads import limit_torch_threads
from kgelib.models.base import ModelConfig
from kgelib.models.rgcn import RGCN

ENTITY_COUNT, RELATION_COUNT, DIM = 7, 2, 6
#: Entity 6 has no edge.
TRAIN = np.array([[0, 0, 1], [2, 0, 1], [1, 1, 3], [3, 1, 3], [4, 0, 5], [5, 1, 0], [0, 1, 1]])
OPTIONS = [RGCN.Options(layers=2, bases=2), RGCN.Options(layers=2, block=2), RGCN.Options(layers=1, block=3)]


def create_random_model(options, train=TRAIN):
    torch.manual_seed(0)
    model = kgelib.MODELS["rgcn"](ModelConfig(ENTITY_COUNT, RELATION_COUNT, DIM, options=options))
    model.set_training_triples(train)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.5)
    return model.eval()


def get_relation_matrix(layer, relation):
    weights = layer.weights[relation]
    if len(layer.bases):
        return sum(a * basis for a, basis in zip(weights.ravel(), layer.bases, strict=True))
    # The blocks interleave, which only renames the dimensions.
    order = torch.arange(DIM).view(-1, len(weights)).T.ravel()
    return torch.block_diag(*weights.permute(2, 0, 1))[order][:, order]


def score_by_equations(model):
    nodes = model.entity
    for depth, layer in enumerate(model.layers):
        nodes, rows = nodes.relu() if depth else nodes, []
        for i in range(ENTITY_COUNT):
            messages = [get_relation_matrix(layer, r) @ nodes[t] for h, r, t in TRAIN if h == i]
            messages += [
                get_relation_matrix(layer, r + RELATION_COUNT) @ nodes[h] for h, r, t in TRAIN if t == i
            ]
            rows.append(layer.loop @ nodes[i] + sum(messages) / max(len(messages), 1))
        nodes = torch.stack(rows)
    return torch.einsum("hd,rd,td->hrt", nodes, model.relation, nodes)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("options", OPTIONS)
def test_scores_and_gradients_follow_the_equations(options, compiled, monkeypatch):
    monkeypatch.setattr("kgelib.kernels.differentiable.WORK_FOR_THREADS", 0)
    model = create_random_model(options)
    model.may_compile = compiled
    h, r, t = torch.cartesian_prod(*map(torch.arange, (ENTITY_COUNT, RELATION_COUNT, ENTITY_COUNT))).T
    rows, output_gradient = torch.arange(len(h)), torch.randn(len(h))
    parameters = [parameter for parameter in model.parameters() if parameter.numel()]
    expected = score_by_equations(model).ravel()
    gradients = torch.autograd.grad(expected, parameters, output_gradient)
    with limit_torch_threads(2):
        for scores in (
            model.score_triples(h, r, t),
            model.score_answers(h, r)[rows, t],
            model.score_answers(t, r + RELATION_COUNT)[rows, h],
            model.score_relations(h, t)[rows, r],
        ):
            actual = scores, torch.autograd.grad(scores, parameters, output_gradient)
            torch.testing.assert_close(actual, (expected, gradients), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_cached_encoding_follows_the_weights():
    model = create_random_model(OPTIONS[2])
    before, weights = model.table(), {name: value.clone() for name, value in model.state_dict().items()}
    model.train().table()
    model.entity *= 2
    torch.testing.assert_close(model.eval().table(), 2 * before)
    model.load_state_dict(weights)
    torch.testing.assert_close(model.table(), before)


def test_a_step_samples_both_directions_of_triples_at_the_stated_rate():
    train = np.random.default_rng(0).integers([ENTITY_COUNT, RELATION_COUNT, ENTITY_COUNT], size=(20_000, 3))
    edges = create_random_model(
        RGCN.Options(layers=1, bases=1, edges=10_000, edge_dropout=0.4), train
    )._sample_edges()
    forward, backward = edges[edges[:, 1] < RELATION_COUNT], edges[edges[:, 1] >= RELATION_COUNT]
    assert len(forward) == pytest.approx(6000, abs=250)
    assert sorted(forward.tolist()) == sorted(
        (backward.flip(1) - torch.tensor([0, RELATION_COUNT, 0])).tolist()
    )


def test_the_export_is_what_the_decoder_reads(family, tmp_path):
    trained = kgelib.train(family, "rgcn", dim=8, epochs=1, reciprocal=False, threads=1)
    entities, relations = (np.load(path)["vectors"] for path in trained.export(tmp_path))
    h, r, t = family.test.T
    scores = trained.score(family.decode_triples(family.test))
    np.testing.assert_allclose((entities[h] * relations[r] * entities[t]).sum(1), scores, atol=1e-5)
