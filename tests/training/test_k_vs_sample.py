from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

import kgelib
from kgelib.kernels.sampling import sample_negatives
from kgelib.recipes.registry import resolve_settings
from kgelib.training.factory import create_model, create_trainer


def test_every_set_of_allowed_negatives_is_equally_likely():
    rows, same = 6000, np.ones(6000, np.int64)
    samples = sample_negatives(
        np.array([9, 0, 3, 4]), same, 4 * same, 2 * same, 7, np.random.default_rng(0).random(12000)
    )
    assert (samples % rows == np.repeat(np.arange(rows), 2)).all()
    sets = Counter(map(tuple, np.sort(samples.reshape(rows, 2) // rows).tolist()))
    assert set(sets) == {(1, 2), (1, 5), (1, 6), (2, 5), (2, 6), (5, 6)}
    assert list(sets.values()) == pytest.approx([1000] * 6, rel=0.1)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("subsampling", [True, False])
def test_the_loss_is_the_formula_written_out(compiled, subsampling):
    rows = [("a", "r", "b"), ("a", "r", "c"), ("d", "r", "c"), ("b", "s", "e")]
    graph = kgelib.load_graph(pd.DataFrame(rows), holdout=0)
    # More negatives than entities, so that each example takes all its false answers.
    values = {"regime": "1-x", "negatives": 99, "subsampling": subsampling, "dropout": 0, "dim": 4}
    settings = resolve_settings(
        "paper-1n", "distmult", graph.stats(), values | {"mixed_precision": False, "init": "unit"}
    )
    model = create_model("distmult", graph, settings)
    entity, relation = (weights.detach().double() for weights in model.parameters())
    known = [(h, r, t) for h, r, t in graph.train] + [(t, r + 2, h) for h, r, t in graph.train]
    total = weights = 0
    for h, r, t in known:
        answers = sum((a, b) in ((h, r), (t, (r + 2) % 4)) for a, b, _ in known)
        weight = answers**-0.5 if subsampling else 1
        for candidate in range(5):
            if candidate == t or (h, r, candidate) not in known:
                p, y = (
                    torch.sigmoid((entity[h] * relation[r] * entity[candidate]).sum()),
                    0.9 * (candidate == t) + 0.2,
                )
                total, weights = total - weight * (y * p.log() + (1 - y) * (1 - p).log()), weights + weight
    trainer = create_trainer(model, graph, settings, compiled)
    assert trainer.train_epoch(np.random.default_rng(0)) == pytest.approx(float(total / weights), rel=1e-5)
