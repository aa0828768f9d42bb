import pytest
import torch

import kgelib
from kgelib.data.family import family_graph
from kgelib.recipes.registry import resolve_settings
from kgelib.training.factory import create_uninitialized_model


@pytest.fixture(scope="session")
def trained_model(family):
    return kgelib.train(family, "complex", epochs=30, dim=32, threads=1)


@pytest.fixture(scope="session")
def create_random_model(trained_model):
    """Return a function from a graph to a model with random weights, whose scores never tie."""

    def create_model(source, name="complex", reciprocal=True, softmax=True):
        graph, loss = kgelib.load_graph(source), "softmax" if softmax else "logistic"
        overrides = {"dim": 6, "reciprocal": reciprocal}
        module = create_uninitialized_model(
            name, graph, resolve_settings("fast", name, graph.stats(), overrides)
        )
        for table in module.parameters():
            torch.nn.init.normal_(table, generator=torch.Generator().manual_seed(len(table)))
        return kgelib.TrainedModel(module, graph, trained_model.record | {"settings": {"loss": loss}})

    return create_model


@pytest.fixture(scope="session")
def small_graph():
    return family_graph(families=1)


@pytest.fixture(scope="session")
def score_all_triples():
    """Return a function from a model to its tail scores and head scores, indexed [head, relation, tail]."""

    @torch.no_grad()
    def compute_scores(model):
        module, relation_count = model.module, len(model.graph.relations)
        heads, tails = module.entity[:, None, None], module.entity[None, None]
        relations = module.relation[None, :, None]
        tail_scores = module.match(module.tail_query(heads, relations[:, :relation_count]), tails).numpy()
        if not module.config.reciprocal:
            return tail_scores, tail_scores
        return tail_scores, module.match(
            module.tail_query(tails, relations[:, relation_count:]), heads
        ).numpy()

    return compute_scores


@pytest.fixture(scope="session")
def special_labels():
    """Return labels that a parser, a browser or a spreadsheet could misread."""
    return ["NA", "nan", "null", "None", "007", "7", "7.0", "Apple", "apple", "<b>x</b>", "$a^$", "=1+1"]
