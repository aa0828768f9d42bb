"""The compiled trainers against the reference implementations."""

import numpy as np
import pytest
import torch

from kgelib.kernels import negative_sampling
from kgelib.kernels.threads import limit_torch_threads
from kgelib.recipes.registry import resolve_settings
from kgelib.training.factory import create_model, create_trainer

TRILINEAR = ["complex-inverse", "simple", "cp", "distmult", "complex"]
#: The paths sum in different orders, so they agree to fp32 rounding, on weights of about 1.
TOLERANCE = 2e-5


def build_trainer(graph, name="complex-inverse", compiled=True, recipe="paper", **overrides):
    options = {"negatives": 5} if recipe == "paper" else {"mixed_precision": False}
    settings = resolve_settings(recipe, name, graph.stats(), {"dim": 70} | options | overrides)
    model = create_model(name, graph, settings)
    trainer = create_trainer(model, graph, settings, compiled)
    assert trainer.compiled == compiled
    return trainer


def train_epochs(trainer, epochs=1):
    torch.manual_seed(0)
    losses = [trainer.train_epoch(np.random.default_rng(epoch)) for epoch in range(epochs)]
    trainer.sync_weights()
    return losses[-1], torch.cat([weights.detach().flatten() for weights in trainer.model.parameters()])


def generate_dropout_masks(trainer, keys):
    """Yield the dropout masks that the kernels sample from a step's `keys`, in the model's layout."""
    for table, table_keys in zip(trainer.tables, keys, strict=True):
        rows, parts, dim = table.parts.shape
        words = np.zeros((len(table_keys), rows), np.uint64)
        for mask, key in zip(words, table_keys, strict=True):
            negative_sampling.sample_dropout_mask(
                mask, np.arange(rows, dtype=np.uint32), key, trainer.settings.dropout
            )
        bits = (words[..., None] >> np.arange(table.width, dtype=np.uint64)) & np.uint64(1)
        by_part = bits.reshape(-1, rows, parts, table.lanes).transpose(1, 2, 0, 3).reshape(rows, parts, -1)
        yield torch.from_numpy(by_part[..., :dim].reshape(rows, -1).astype(np.float32))


# Each case compiles its own kernels. A dropout mask depends only on a row's number of parts: 4, 2 and 1 here.
@pytest.mark.parametrize(
    ("name", "dropout"), [*((name, 0) for name in TRILINEAR), ("complex-inverse", 0.3), ("cp", 0.3)]
)
def test_both_paths_take_the_same_steps(family, name, dropout):
    # A low clip and a strong L2 term make both matter in five steps.
    overrides = {"batches": 5, "dropout": dropout, "clip": 1, "l2": 0.5, "lazy_l2": False}
    fast, reference = (build_trainer(family, name, compiled, **overrides) for compiled in (True, False))
    start = reference.model.entity.detach().clone()
    steps, prepare_batch = [], fast._prepare_batch
    fast._prepare_batch = lambda *arguments: steps.append(prepare_batch(*arguments)) or steps[-1]
    loss, weights = train_epochs(fast)

    def apply_same_dropout():
        masks = generate_dropout_masks(fast, steps.pop(0).dropout_keys)
        return [w * mask / (1 - dropout) for w, mask in zip(reference.model.parameters(), masks, strict=True)]

    reference.apply_table_dropout = apply_same_dropout
    expected_loss, expected = train_epochs(reference)
    assert (reference.model.entity - start).abs().mean() > 0.02
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    torch.testing.assert_close(weights, expected, atol=TOLERANCE, rtol=0)


def assert_paths_agree(graph, name, recipe, **overrides):
    fast, reference = (
        build_trainer(graph, name, c, recipe, init="uniform", **overrides) for c in (True, False)
    )
    start = reference.model.entity.detach().clone()
    (loss, weights), (expected_loss, expected) = train_epochs(fast), train_epochs(reference)
    assert (reference.model.entity - start).abs().mean() > 100 * TOLERANCE
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    torch.testing.assert_close(weights, expected, atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize("name", TRILINEAR)
@pytest.mark.parametrize(
    "negatives",
    [
        {"negatives": None},
        {"negatives": 300, "popular_share": 0.9, "filter_negatives": True},
        {"negatives": 300, "n3": 0, "dura": 0.03},
        {"negatives": 300, "relation_prediction": 2},
    ],
)
def test_both_paths_take_the_same_steps_with_shared_negatives(family, name, negatives):
    # From an empty accumulator, Adagrad would turn rounding in a tiny gradient into a full step.
    overrides = {"batch_size": 1700, "n3": 0.05, "accumulator": 1e-4, "learning_rate": 0.1} | negatives
    with limit_torch_threads(3):
        assert_paths_agree(family, name, "fast", **overrides)


@pytest.mark.parametrize(
    "name", ["hole", "rescal", "tucker", "quate", "dihedral", "crosse", "transe", "complex"]
)
def test_stepping_only_the_touched_rows_is_the_dense_step(family, name):
    overrides = {"dim": 12, "batch_size": 1700, "negatives": 50, "accumulator": 1e-4, "dropout": 0.1}
    assert_paths_agree(family, name, "fast", **overrides)


@pytest.mark.parametrize("name", ["hole", "rescal", "tucker", "quate"])
def test_stepping_only_the_touched_rows_keeps_dura_and_relation_prediction(family, name):
    overrides = {"dim": 12, "batch_size": 1700, "negatives": 50, "accumulator": 1e-4}
    assert_paths_agree(family, name, "fast", **overrides, dura=0.03, relation_prediction=0.5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("transh", {"norm": 2, "learning_rate": 0.1}),
        ("transr", {"norm": 2, "learning_rate": 0.1}),
        ("rotate", {}),
        ("rgcn", {"optimizer": "adagrad", "learning_rate": 0.1}),
    ],
)
def test_model_specific_kernels_take_the_steps_of_autograd(family, name, options):
    assert_paths_agree(
        family, name, "fast", dim=12, batch_size=1700, negatives=50, accumulator=1e-4, **options
    )


@pytest.mark.parametrize(("name", "reciprocal"), [("complex-inverse", True), ("cp", False)])
@pytest.mark.parametrize(
    "loss", [{}, {"dura": 1e-3}, {"loss": "softmax", "visits": 0.7}, {"loss": "softmax", "dura": 0.01}]
)
def test_both_paths_take_the_same_steps_against_all_entities(family, name, reciprocal, loss, monkeypatch):
    monkeypatch.setattr("kgelib.training.trainers.k_vs_all.ENTITIES_PER_BLOCK", 100)
    assert_paths_agree(family, name, "paper-1n", batch_size=500, reciprocal=reciprocal, **loss)


@pytest.mark.parametrize("recipe", ["fast", "paper-1n"])
@pytest.mark.parametrize("compiled", [True, False])
def test_mixed_precision_moves_the_weights_as_float32_does(family, recipe, compiled):
    common = {"init": "uniform", "batch_size": 500} | ({"accumulator": 1e-4} if recipe == "fast" else {})
    mixed, exact = (
        build_trainer(family, "complex", compiled, recipe, mixed_precision=m, **common) for m in (1, 0)
    )
    start = torch.cat([weights.detach().flatten() for weights in exact.model.parameters()])
    (loss, weights), (expected_loss, expected) = train_epochs(mixed), train_epochs(exact)
    assert loss == pytest.approx(expected_loss, rel=0.01)
    assert (weights - expected).norm() < 0.05 * (expected - start).norm()


def test_int16_scores_and_sampled_gradients_follow_the_exact_steps(family, monkeypatch):
    module = "kgelib.training.trainers.shared_negatives_compiled"
    monkeypatch.setattr(f"{module}.MIN_APPROXIMATED_CANDIDATES", 2)
    monkeypatch.setattr(f"{module}.prefers_int16", lambda: True)
    monkeypatch.setattr(f"{module}.get_matmul_dtype", lambda *_: torch.float32)
    common = {"init": "uniform", "batch_size": 500, "accumulator": 1e-4, "relation_prediction": 1}
    sampled, exact = (
        build_trainer(family, "complex", True, "fast", mixed_precision=m, negatives=70, **common)
        for m in (True, False)
    )
    start = torch.cat([weights.detach().flatten() for weights in exact.model.parameters()])
    (loss, weights), (expected_loss, expected) = train_epochs(sampled), train_epochs(exact)
    assert loss == pytest.approx(expected_loss, rel=0.01)
    assert 0 < (weights - expected).norm() < 0.25 * (expected - start).norm()


@pytest.mark.parametrize(("dropout", "tolerance"), [(0, 0.002), (0.2, 0.05)])
def test_lazy_l2_is_within_a_fraction_of_the_decay_from_the_dense_step(family, dropout, tolerance):
    common = {"negatives": 1, "dropout": dropout, "batch_size": 8}
    lazy, dense = (train_epochs(build_trainer(family, lazy_l2=lazy, **common))[1] for lazy in (True, False))
    undecayed = train_epochs(build_trainer(family, l2=0, **common))[1]
    assert (lazy - dense).norm() < tolerance * (undecayed - dense).norm()


def test_threads_do_not_change_the_result(family):
    results = []
    for count in 1, 3:
        with limit_torch_threads(count):
            results.append(train_epochs(build_trainer(family), epochs=2)[1])
    assert torch.equal(*results)


def test_dropout_bits_are_independent():
    words = np.zeros((2, 20_000), np.uint64)
    for key, mask in enumerate(words):
        negative_sampling.sample_dropout_mask(mask, np.arange(len(mask), dtype=np.uint32), key << 40, 0.2)
    bits = np.unpackbits(words.view(np.uint8)).reshape(2, -1, 64).astype(float)
    np.testing.assert_allclose(bits.mean((0, 1)), 0.8, atol=0.01)
    # Across lanes, neighbouring rows and keys.
    columns = np.hstack([bits[0, :-1], bits[0, 1:], bits[1, :-1]])
    assert abs(np.corrcoef(columns.T) - np.eye(192)).max() < 0.04
