"""The CUDA kernels against autograd. Without a GPU, Triton's interpreter runs them."""

import os

import numpy as np
import pandas as pd
import pytest
import torch

import kgelib
from kgelib.kernels.rank_counts import count_higher_scores_in_torch
from kgelib.recipes.registry import resolve_settings
from kgelib.training.factory import create_model
from kgelib.training.trainers import negative_sampling_cuda
from kgelib.training.trainers.negative_sampling import NegativeSamplingTrainer
from kgelib.training.trainers.negative_sampling_cuda import CudaNegativeSamplingTrainer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="module")
def graph():
    """One entity and one relation have more uses than a kernel loads at once."""
    triples = np.random.default_rng(0).integers([5, 2, 9], size=(60, 3))
    rows = [(f"e{h * (h > 2)}", f"r{r}", f"e{t}") for h, r, t in triples]
    return kgelib.load_graph(pd.DataFrame(rows, columns=["head", "relation", "tail"]), holdout=0)


def train_one_epoch(trainer_class, graph, name, **overrides):
    settings = resolve_settings("paper", name, graph.stats(), overrides)
    trainer = trainer_class(create_model(name, graph, settings).to(DEVICE), graph, settings)
    torch.manual_seed(0)
    return trainer.train_epoch(np.random.default_rng(0)), dict(trainer.model.named_parameters())


def assert_agrees(graph, name, **overrides):
    pytest.importorskip("triton")
    (loss, weights), (expected_loss, expected) = (
        train_one_epoch(trainer_class, graph, name, **overrides)
        for trainer_class in (CudaNegativeSamplingTrainer, NegativeSamplingTrainer)
    )
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    torch.testing.assert_close(weights, expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", ["complex-inverse", "simple", "cp", "distmult", "complex"])
def test_the_kernels_take_the_steps_of_autograd(graph, name, monkeypatch):
    monkeypatch.setattr(negative_sampling_cuda, "IDS_PER_CHUNK", 100)
    # A low clip and a strong L2 term make both matter.
    assert_agrees(graph, name, dim=70, batch_size=11, negatives=3, dropout=0.3, clip=2, l2=0.5)


def test_the_kernels_match_autograd_with_reciprocal_relations_and_no_dropout_or_clip(graph):
    assert_agrees(
        graph, "complex-inverse", dim=5, batches=1, negatives=1, dropout=0, clip=None, reciprocal=True
    )


@pytest.mark.skipif(DEVICE == "cpu", reason="too slow for the interpreter")
@pytest.mark.parametrize(("name", "dim"), [("complex-inverse", 200), ("simple", 400), ("complex", 2048)])
def test_the_kernels_match_autograd_at_full_width(family, name, dim):
    assert_agrees(family, name, dim=dim, batches=3, negatives=10, dropout=0.2, clip=None)


def test_rank_counts_in_torch_are_those_of_a_plain_loop():
    rng = np.random.default_rng(0)
    scores, known = rng.integers(4, size=(3, 12)).astype(np.float32), rng.random((3, 12)) < 0.4
    rows, targets = np.sort(rng.integers(3, size=10)), rng.integers(12, size=10)
    counts = count_higher_scores_in_torch(
        torch.tensor(scores, device=DEVICE), rows, targets, np.nonzero(known)
    )
    for row, target, actual in zip(rows, targets, counts, strict=True):
        target_score, others = scores[row, target], [column for column in range(12) if column != target]
        candidate_sets = (
            scores[row, others],
            scores[row, [column for column in others if not known[row, column]]],
        )
        assert actual.tolist() == [
            [sum(candidates > target_score), sum(candidates == target_score)] for candidates in candidate_sets
        ]
