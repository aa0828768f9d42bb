"""MINERVA against every walk of a small graph, taken one at a time."""

from math import exp

import numpy as np
import pandas as pd
import pytest
import torch

import kgelib
from kgelib.models.minerva import UNREACHED_SCORE
from kgelib.recipes.registry import resolve_settings
from kgelib.training.factory import create_trainer, create_uninitialized_model

ROWS = ["a r b", "a r c", "b s c", "c s d", "a s d", "d r e", "f r g"]
GRAPH = kgelib.load_graph(
    pd.DataFrame([[*row.split(), "train"] for row in ROWS], columns=["head", "relation", "tail", "split"])
)
RELATION_COUNT, STAY, START = 2, 4, 5


def create_random_model(graph=GRAPH, **changes):
    options = {"dim": 3, "path_length": 3, "mixed_precision": False, "entropy": 0} | changes
    settings = resolve_settings("fast", "minerva", graph.stats(), options)
    torch.manual_seed(0)
    model = create_uninitialized_model("minerva", graph, settings)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.6)
    return model.eval(), settings


def enumerate_walks(model, anchor, query, is_allowed=lambda *_: True):
    """Yield each walk's end and log-probability."""
    vectors = torch.cat([model.relation, model.markers])

    def extend_walk(entity, relation, memory, steps_left):
        if not steps_left:
            yield entity, 0
            return
        actions = [(STAY, entity)] + [(r, t) for h, r, t in GRAPH.train.tolist() if h == entity]
        actions += [(r + RELATION_COUNT, h) for h, r, t in GRAPH.train.tolist() if t == entity]
        actions = [action for action in actions if is_allowed(entity, *action, steps_left)]
        memory = model.memory(torch.cat([vectors[relation], model.entity[entity]]), memory)
        output = model.policy(torch.cat([memory[0], model.entity[entity], vectors[query]]))
        logits = [torch.cat([vectors[r], model.entity[t]]) @ output for r, t in actions]
        for (r, t), log in zip(actions, torch.stack(logits).log_softmax(0), strict=True):
            yield from ((end, log + rest) for end, rest in extend_walk(t, r, memory, steps_left - 1))

    return extend_walk(anchor, START, None, model.config.options.path_length)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("changes", [{}, {"sees_entities": True}, {"path_length": 1}])
@torch.no_grad()
def test_a_wide_beam_finds_each_entitys_best_walk(changes, compiled, monkeypatch):
    monkeypatch.setattr("kgelib.models.minerva.WALKS_PER_CHUNK", 250)
    model, _ = create_random_model(**changes)
    model.may_compile = compiled
    best = torch.full((7, 4, 7), UNREACHED_SCORE)
    for anchor, query in np.ndindex(7, 4):
        for end, log in enumerate_walks(model, anchor, query):
            best[anchor, query, end] = max(best[anchor, query, end], log)
    assert (best[0, :, 5:] == UNREACHED_SCORE).all()
    torch.testing.assert_close(model.score_answers(*torch.tensor([*np.ndindex(7, 4)]).T), best.flatten(0, 1))
    triples = (best[:, :RELATION_COUNT] + best[:, RELATION_COUNT:].permute(2, 1, 0)) / 2
    torch.testing.assert_close(model.score_triples(*torch.tensor([*np.ndindex(7, 2, 7)]).T), triples.ravel())


@torch.no_grad()
def test_a_beam_of_one_follows_the_most_probable_action():
    model, _ = create_random_model(beam=1, path_length=2)
    query = torch.tensor([0]), torch.tensor([1])
    first = model.score_actions(model.start_walks(*query)).logits.softmax(1).max()
    assert model.run_beam_search(*query)[1].exp().sum() == pytest.approx(float(first), rel=1e-5)


@pytest.mark.parametrize("sees_entities", [False, True])
def test_the_gradient_is_that_of_the_probability_of_reaching_the_answer(sees_entities):
    """For (a, r, ?) = c: that edge is hidden both ways, and a walk may not end at the other answer, b."""
    model, settings = create_random_model(rollouts=40_000, sees_entities=sees_entities)
    a, b, c = map(GRAPH.entities.index, "abc")

    def is_allowed(entity, relation, target, steps_left):
        return (entity, relation, target) not in [(a, 0, c), (c, RELATION_COUNT, a)] and (
            target,
            steps_left,
        ) != (b, 1)

    walks = [*enumerate_walks(model, a, 0, is_allowed)]
    assert sum(exp(log.item()) for _, log in walks) == pytest.approx(1)
    probability = sum(log.exp() for end, log in walks if end == c)
    objective, failures = create_trainer(model, GRAPH, settings).compute_losses(np.array([[a, 0, c]]), None)
    assert 1 - failures.item() == pytest.approx(probability.item(), abs=0.01)
    exact, sampled = (
        torch.cat([x.ravel() for x in torch.autograd.grad(y, [*model.parameters()], materialize_grads=True)])
        for y in (probability, -objective)
    )
    assert torch.cosine_similarity(exact, sampled, 0) > 0.995


def test_a_hub_keeps_edges_in_proportion_to_its_relations():
    rows = [["hub", "r" if i < 30 else "s", f"leaf {i}", "train"] for i in range(40)]
    graph = kgelib.load_graph(pd.DataFrame(rows, columns=["head", "relation", "tail", "split"]))
    relations, _ = create_random_model(graph, actions=9)[0].edges[:, graph.entities.index("hub")]
    assert relations.tolist() == [STAY, *[0] * 6, 1, 1]


def test_without_entity_embeddings_similar_and_export_raise(tmp_path):
    trained = kgelib.train(GRAPH, "minerva", epochs=1)
    for call in lambda: trained.similar("a"), lambda: trained.export(tmp_path):
        with pytest.raises(kgelib.KgelibError, match="no entity embeddings"):
            call()
