"""TransE's scores against its formula."""

import numpy as np
import pytest
import torch

import kgelib
from kgelib.data.query_index import QueryIndex
from kgelib.evaluation.ranking import compute_rank_counts
from kgelib.models.base import ModelConfig
from kgelib.models.transe import TransE


def create_random_model(*shape, norm=1):
    model, generator = (
        TransE(ModelConfig(*shape, options=TransE.Options(norm=norm))),
        torch.Generator().manual_seed(0),
    )
    for table in model.parameters():
        table.data.normal_(generator=generator)
    return model


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize(("entities", "relations", "dim"), [(5, 2, 3), (64, 3, 1), (131, 70, 21)])
@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("autograd", [False, True])
def test_every_way_of_scoring_is_the_formula(entities, relations, dim, norm, reciprocal, autograd):
    model = create_random_model(entities, relations, dim, reciprocal, norm=norm)
    e, v = (table.detach().double().numpy() for table in model.parameters())
    all_scores = -np.linalg.norm(e[:, None, None] + v[None, :, None] - e[None, None], norm, axis=-1)
    forward = all_scores[:, :relations]
    backward = all_scores[:, relations:].transpose(2, 1, 0) if reciprocal else forward
    h, r, t = np.random.default_rng(0).integers([entities, relations, entities], size=(7, 3)).T
    heads, rows, tails = map(torch.tensor, (h, r, t))
    with torch.set_grad_enabled(autograd):
        for actual, expected in [
            (model.score_triples(heads, rows, tails), (forward + backward)[h, r, t] / 2),
            (model.score_answers(heads, rows), forward[h, r]),
            (model.score_answers(tails, rows + relations), backward[:, r, t].T),
            (model.score_relations(heads, tails), (forward + backward)[h, :, t] / 2),
        ]:
            np.testing.assert_allclose(actual.detach(), expected, atol=2e-5)


def test_equal_entities_tie_in_any_chunk(family):
    model = create_random_model(len(family.entities), len(family.relations), 9)
    model.entity.data[:] = model.entity.data[0].clone()
    for chunk in 1, 7, None:
        ranks = compute_rank_counts(
            model, family.test[:20], QueryIndex(family, family.triples), chunk
        ).compute_ranks(False)
        assert (ranks == (len(family.entities) + 1) / 2).all()


def test_the_norm_survives_saving(family, tmp_path):
    trained = kgelib.train(family, "transe", norm=2, epochs=5)
    trained.save(tmp_path / "model")
    assert kgelib.load_model(tmp_path / "model").evaluate()["mrr"] == trained.record["test"]["mrr"]


@pytest.mark.parametrize("recipe", ["fast", "paper", "paper-1n"])
def test_the_other_recipes_lower_its_loss(family, recipe):
    history = kgelib.train(family, "transe", recipe, dim=8, epochs=2, threads=1).record["history"]
    assert history[1]["loss"] < history[0]["loss"]
