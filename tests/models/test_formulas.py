"""Every way of scoring against each model's formula, written out."""

import numpy as np
import pytest
import torch

import kgelib
from kgelib.kernels.indexed_scores import L1, L2, MODULI, score_indexed_rows
from kgelib.kernels.threads import limit_torch_threads
from kgelib.models import dihedral
from kgelib.models.base import ModelConfig

ENTITY_COUNT, RELATION_COUNT, DIM = 6, 3, 5
BIAS = np.linspace(-1, 1, DIM)
_rng = np.random.default_rng(0)
FILTERS, SHIFTS = _rng.normal(size=(3, 2, 1)), _rng.normal(size=(2, 1))
READOUT, VOTING = _rng.normal(size=(2, DIM)), _rng.normal(size=(2, DIM, 3))
CORE = _rng.normal(size=(DIM, 2 * DIM, DIM))
OPTIONS = {
    "convkb": {"filters": 2},
    "capse": {"filters": 2, "capsule": 3, "routing": 3},
    "tucker": {"relation_dim": 2 * DIM},
}
LAYERS = {
    "tucker": {"core": CORE},
    "crosse": {"bias": BIAS},
    "convkb": {"filters": FILTERS, "bias": SHIFTS, "weights": READOUT},
    "capse": {"filters": FILTERS, "bias": SHIFTS, "weights": VOTING},
}


def to_complex(parts, first):
    return parts[first] + 1j * parts[first + 1]


def score_complex_inverse(h, r, t):
    forward = np.sum(to_complex(h, 0) * to_complex(r, 0) * np.conj(to_complex(t, 2)))
    backward = np.sum(to_complex(t, 0) * to_complex(r, 2) * np.conj(to_complex(h, 2)))
    return (forward.real + backward.real) / 2


def score_hole(h, r, t):
    return sum(r[0, k] * h[0, i] * t[0, (k + i) % DIM] for k in range(DIM) for i in range(DIM))


def score_tucker(h, r, t):
    return sum(CORE[i, j, k] * h[0, i] * r.flat[j] * t[0, k] for i, j, k in np.ndindex(CORE.shape))


def score_quate(h, r, t):
    (a, b, c, d), (p, q, u, v) = h, r / np.linalg.norm(r, axis=0)
    rotated = [
        a * p - b * q - c * u - d * v,
        a * q + b * p + c * v - d * u,
        a * u - b * v + c * p + d * q,
        a * v + b * u - c * q + d * p,
    ]
    return np.sum(rotated * t)


def score_dihedral(h, r, t):
    def create_symmetry(index):
        cos, sin = np.cos(index * np.pi / 2), np.sin(index * np.pi / 2)
        return np.array([[cos, -sin], [sin, cos]] if index < 4 else [[cos, sin], [sin, -cos]])

    return sum(h[:, k] @ create_symmetry(r[:, k].argmax()) @ t[:, k] for k in range(DIM))


def score_transh(h, r, t):
    normal = r[1] / np.linalg.norm(r[1])
    plane = np.eye(DIM) - np.outer(normal, normal)
    return -np.abs(plane @ h[0] + plane @ r[0] - plane @ t[0]).sum()


def compute_feature_maps(h, r, t):
    rows = np.column_stack([h[0], r[0], t[0]])
    return np.array([[max(FILTERS[:, f, 0] @ row + SHIFTS[f, 0], 0) for row in rows] for f in range(2)])


def score_capse(h, r, t):
    votes = [capsule @ VOTING[:, i] for i, capsule in enumerate(compute_feature_maps(h, r, t).T)]
    logits = np.zeros(DIM)
    for _ in range(3):
        total = sum(c * vote for c, vote in zip(np.exp(logits) / np.exp(logits).sum(), votes, strict=True))
        output = total @ total / (1 + total @ total) * total / np.linalg.norm(total)
        logits = np.array([vote @ output for vote in votes])
    length = np.linalg.norm(output)
    return 4 * np.log(length / (1 - length))


#: Each takes the parts of the head, the relation and the tail.
FORMULAS = {
    "complex-inverse": score_complex_inverse,
    "simple": lambda h, r, t: (np.sum(h[0] * r[0] * t[1]) + np.sum(t[0] * r[1] * h[1])) / 2,
    "cp": lambda h, r, t: np.sum(h[0] * r[0] * t[1]),
    "distmult": lambda h, r, t: np.sum(h[0] * r[0] * t[0]),
    "complex": lambda h, r, t: np.sum(to_complex(h, 0) * to_complex(r, 0) * np.conj(to_complex(t, 0))).real,
    "hole": score_hole,
    "rescal": lambda h, r, t: h[0] @ r @ t[0],
    "tucker": score_tucker,
    "quate": score_quate,
    "dihedral": score_dihedral,
    "crosse": lambda h, r, t: np.tanh(r[0] * h[0] + r[0] * h[0] * r[1] + BIAS) @ t[0],
    "transe": lambda h, r, t: -np.abs(h + r - t).sum(),
    "transh": score_transh,
    "transr": lambda h, r, t: -np.abs(r[1:] @ h[0] + r[0] - r[1:] @ t[0]).sum(),
    "rotate": lambda h, r, t: -np.abs(to_complex(h, 0) * np.exp(10j * r[0]) - to_complex(t, 0)).sum(),
    "convkb": lambda h, r, t: np.sum(compute_feature_maps(h, r, t) * READOUT),
    "capse": score_capse,
}
CASES = [(name, both) for name in FORMULAS for both in (False, True) if both or name != "crosse"]


def create_random_model(name, reciprocal=True):
    torch.manual_seed(0)
    model_class = kgelib.MODELS[name]
    model = model_class(
        ModelConfig(
            ENTITY_COUNT, RELATION_COUNT, DIM, reciprocal, model_class.Options(**OPTIONS.get(name, {}))
        )
    )
    model.entity.data.normal_()
    model.relation.data.normal_()
    for layer, values in LAYERS.get(name, {}).items():
        getattr(model, layer).data[:] = torch.tensor(values)
    return model.eval()


def split_tables(model):
    return (table.detach().numpy().reshape(len(table), -1, DIM) for table in (model.entity, model.relation))


def test_every_model_has_its_formula_here_or_in_a_separate_file():
    assert set(kgelib.MODELS) - set(FORMULAS) == {"conve", "interacte", "rgcn", "minerva"}


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(("name", "reciprocal"), CASES)
@torch.no_grad()
def test_triples_heads_tails_and_relations_follow_the_formula(name, reciprocal, compiled, monkeypatch):
    monkeypatch.setattr("kgelib.models.projection.ELEMENTS_PER_CHUNK", 60)
    monkeypatch.setattr("kgelib.models.convkb.ELEMENTS_PER_CHUNK", 40 if reciprocal else 400)
    monkeypatch.setattr("kgelib.models.base.QUERIES_PER_CHUNK", 50)
    monkeypatch.setattr("kgelib.models.base.ELEMENTS_PER_CHUNK", 500)
    model = create_random_model(name, reciprocal)
    model.may_compile = compiled
    entity, relation = split_tables(model)
    literal = np.array([[[FORMULAS[name](h, r, t) for t in entity] for r in relation] for h in entity])
    as_tail = literal[:, :RELATION_COUNT]
    as_head = literal[:, RELATION_COUNT:].transpose(2, 1, 0) if reciprocal else as_tail
    h, r, t = torch.cartesian_prod(*map(torch.arange, (ENTITY_COUNT, RELATION_COUNT, ENTITY_COUNT))).T
    rows = torch.arange(len(h))

    for scores, expected in [
        (model.score_answers(h, r)[rows, t], as_tail),
        (model.score_answers(t, r + RELATION_COUNT)[rows, h], as_head),
        (model.score_triples(h, r, t), (as_tail + as_head) / 2),
        (model.score_relations(h, t)[rows, r], (as_tail + as_head) / 2),
    ]:
        np.testing.assert_allclose(scores, expected.ravel(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", [name for name in FORMULAS if name != "dihedral"])
def test_gradients_are_the_formulas_finite_differences(name):
    model = create_random_model(name).double()
    model.score_directed(*torch.tensor([[0], [1], [2]])).sum().backward()
    entity, relation = split_tables(model)
    rng, step = np.random.default_rng(0), 1e-6
    e, r = rng.normal(size=entity.shape), rng.normal(size=relation.shape)
    up, down = (
        FORMULAS[name](entity[0] + s * e[0], relation[1] + s * r[1], entity[2] + s * e[2])
        for s in (step, -step)
    )
    derivative = (
        model.entity.grad.numpy().ravel() @ e.ravel() + model.relation.grad.numpy().ravel() @ r.ravel()
    )
    assert derivative == pytest.approx((up - down) / (2 * step), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"norm": norm}) for name in ("transe", "transh", "transr") for norm in (1, 2)),
        ("rescal", {}),
        ("rotate", {}),
        ("convkb", {"filters": 3}),
        ("capse", {"filters": 3, "capsule": 2, "routing": 1}),
    ],
)
def test_kernels_give_autograds_scores_and_gradients(name, options, monkeypatch):
    """At sizes that are no multiple of a vector or block, on two threads."""
    monkeypatch.setattr("kgelib.kernels.differentiable.WORK_FOR_THREADS", 0)
    torch.manual_seed(0)
    model = kgelib.MODELS[name](ModelConfig(131, 3, 19, options=kgelib.MODELS[name].Options(**options)))
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.5)
    anchors, relation_ids, output_gradient = torch.arange(9), torch.arange(9) % 6, torch.randn(9, 131)
    results = []
    for model.may_compile in True, False:
        with limit_torch_threads(2):
            scores = model.score_answers(anchors, relation_ids)
            scores = scores + model.score_directed(anchors, relation_ids, anchors + 20)[:, None]
            results.append([scores, *torch.autograd.grad(scores, [*model.parameters()], output_gradient)])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("kind", [L1, L2, MODULI])
def test_a_distance_of_zero_has_zero_gradient(kind):
    table = torch.ones(1, 4, requires_grad=True)
    score_indexed_rows(
        torch.ones(1, 4), table, torch.zeros(1, 1, dtype=torch.int64), kind, True
    ).sum().backward()
    assert not table.grad.any()


@pytest.mark.parametrize("name", ["transh", "transr"])
@pytest.mark.parametrize("training", [False, True])
def test_projecting_all_entities_by_relation_gives_the_triples_scores_and_gradients(name, training):
    torch.manual_seed(0)
    model = kgelib.MODELS[name](ModelConfig(1100, 2, 4))
    for parameter in model.parameters():
        parameter.data.normal_()
    anchors, relation_ids = torch.arange(6), torch.tensor([3, 0, 1, 0, 2, 3])
    pair_scores = model.score_directed(
        anchors.repeat(1100), relation_ids.repeat(1100), torch.arange(6600) // 6
    )
    with torch.set_grad_enabled(training):
        both = model.score_answers(anchors, relation_ids), pair_scores.view(1100, 6).T
    torch.testing.assert_close(*both)
    if training:
        gradients = (torch.autograd.grad(x.square().mean(), [*model.parameters()]) for x in both)
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_dihedral_samples_each_symmetry_as_often_as_its_softmax_says(monkeypatch):
    model = create_random_model("dihedral").train()
    monkeypatch.setattr(dihedral, "TEMPERATURE", 1e-4)
    probabilities = torch.arange(1.0, 9) / 36
    stored = (probabilities.log() / dihedral.LOGIT_SCALE).repeat_interleave(DIM).expand(8000, -1)
    blocks = model.split_parts(model.operators(stored)).mT.reshape(-1, 4)
    nearest = torch.cdist(blocks, model.symmetries).argmin(1)
    torch.testing.assert_close(nearest.bincount() / len(nearest), probabilities, atol=0.01, rtol=0)


def test_complex_inverse_has_800_floats_an_entity_at_dimension_200():
    assert kgelib.MODELS["complex-inverse"](ModelConfig(10, 3, 200)).count_parameters() == 13 * 800
