"""Models that are defined outside the library."""

import inspect
from typing import ClassVar

import pandas as pd
import pytest
import torch

import kgelib
from kgelib.kernels.terms import Terms
from kgelib.models import BUILT_IN_MODELS, tucker
from kgelib.models.base import Model
from kgelib.models.options import ModelOptions
from kgelib.models.transe import TransE
from kgelib.models.trilinear import Trilinear

SMALL = {"dim": 16, "epochs": 4, "validate_every": 4, "threads": 1}


@pytest.fixture(autouse=True)
def restore_registry():
    registered = dict(kgelib.MODELS)
    yield
    kgelib.MODELS.clear()
    kgelib.MODELS.update(registered)


def run_tucker_cell():
    """Return the class that the source of TuckER defines when it runs like a notebook cell, with no file."""
    namespace = {"__name__": "__main__"}
    exec(inspect.getsource(tucker), namespace)
    return namespace["TuckER"]


@pytest.mark.parametrize("overrides", [{}, {"regime": "1-n"}])
def test_a_class_from_a_cell_trains_with_its_option_repeats_saves_and_loads(family, overrides, tmp_path):
    plugin, settings = run_tucker_cell(), SMALL | {"relation_dim": 6} | overrides
    trained, built_in = (kgelib.train(family, model, **settings) for model in (plugin, "tucker"))
    assert type(trained.module) is plugin
    assert trained.module.core.shape == (16, 6, 16)
    assert trained.record["settings"]["regime"] == overrides.get("regime", "shared")
    assert trained.record["test"]["mrr"] > 0.2  # chance is under 0.03
    torch.testing.assert_close(trained.module.state_dict(), built_in.module.state_dict(), atol=0, rtol=0)
    trained.save(tmp_path / "model")
    assert kgelib.load_model(tmp_path / "model").evaluate()["mrr"] == trained.record["test"]["mrr"]
    with pytest.raises(kgelib.KgelibError, match="cannot change relation_dim"):
        kgelib.update(trained, pd.DataFrame([["a", "parent_of", "b"]]), relation_dim=7)


class Product(Model):
    def tail_query(self, head, relation):
        return head * relation

    def head_query(self, relation, tail):
        return relation * tail


class Scaled(Product):
    """Has an option that no built-in model has, and a scalar parameter."""

    class Options(ModelOptions):
        initial_scale: float = 1

    def __init__(self, config):
        super().__init__(config)
        self.scale = torch.nn.Parameter(torch.tensor(config.options.initial_scale))

    def tail_query(self, head, relation):
        return self.scale * head * relation


def test_a_new_option_is_validated_recorded_and_restored(family, tmp_path):
    trained = kgelib.train(family, Scaled, initial_scale=2, **SMALL)
    assert trained.module.title == trained.record["model"] == "Scaled"
    assert trained.module.scale != 2
    trained.save(tmp_path / "model")
    assert kgelib.load_model(tmp_path / "model").module.config.options.initial_scale == 2
    with pytest.raises(kgelib.KgelibError, match="Bad setting initial_scale='x'"):
        kgelib.train(family, Scaled, initial_scale="x")
    with pytest.raises(kgelib.KgelibError, match="Unknown setting 'initial_scale'"):
        kgelib.train(family, "complex", initial_scale=2)


def test_a_name_that_would_shadow_another_raises(family):
    class WithMargin(Product):
        class Options(ModelOptions):
            margin: float = 1

    with pytest.raises(kgelib.KgelibError, match="'margin' of WithMargin is a training setting"):
        kgelib.train(family, WithMargin)
    with pytest.raises(kgelib.KgelibError, match="name of a built-in model"):
        kgelib.train(family, type("transe", (Product,), {}))
    assert kgelib.MODELS["transe"] is TransE


class SquaredDistance:
    def compare(self, queries, candidates):
        return self.match(queries[:, None], candidates)

    def match(self, queries, candidates):
        return -(queries - candidates).square().sum(-1)


class WithCompare(SquaredDistance, Product):
    pass


class WithOperators(Product):
    def operators(self, relation_rows):
        return 2 * relation_rows.tanh()


class WithTable(Product):
    def table(self):
        return self.entity + self.entity.roll(1, 0)


class WithRelationQuery(Product):
    def relation_query(self, head, tail):
        return head * tail


class TrilinearWithOperators(Trilinear):
    terms: ClassVar = Terms(((1, 0, 0, 0),))
    operators = WithOperators.operators


@pytest.mark.parametrize("recipe", ["fast", "paper-1n"])
@pytest.mark.parametrize(
    ("plugin", "encode", "transform", "match"),
    [
        (WithCompare, None, None, lambda q, t: -(q - t).square().sum(-1)),
        (WithOperators, None, lambda r: 2 * r.tanh(), None),
        (TrilinearWithOperators, None, lambda r: 2 * r.tanh(), None),
        (WithTable, lambda e: e + e.roll(1, 0), None, None),
        (WithRelationQuery, None, None, None),
    ],
)
def test_hooks_apply_without_any_declared_capability(family, recipe, plugin, encode, transform, match):
    settings = {"dim": 4, "epochs": 1, "batch_size": 1700, "init": "uniform", "mixed_precision": False}
    settings |= {"dropout": 0, "threads": 1} | ({"accumulator": 1e-4} if recipe == "fast" else {})
    model, reference = (
        kgelib.train(family, plugin, recipe, compiled=c, **settings).module for c in (True, False)
    )
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), atol=1e-4, rtol=0)
    table = encode(model.entity) if encode else model.entity
    queries = table[:3] * (transform(model.relation) if transform else model.relation)[:3]
    expected = match(queries[:, None], table) if match else queries @ table.T
    torch.testing.assert_close(
        model.score_answers(torch.arange(3), torch.arange(3)), expected, atol=1e-4, rtol=1e-4
    )


def test_hooks_decide_which_settings_and_recipe_apply(family):
    class SquaredTransE(SquaredDistance, TransE):
        pass

    settings = SMALL | {"epochs": 1}
    kgelib.train(family, WithRelationQuery, dura=0.01, relation_prediction=1, **settings)
    assert kgelib.train(family, SquaredTransE, **settings).record["recipe"] == "fast"
    with pytest.raises(kgelib.KgelibError, match="dot product"):
        kgelib.train(family, WithCompare, dura=0.01)
    with pytest.raises(kgelib.KgelibError, match="relation_prediction needs"):
        kgelib.train(family, Product, relation_prediction=1)


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_a_built_in_model_has_its_title_and_formula_in_its_class(name):
    assert vars(BUILT_IN_MODELS[name])["formula"]
    assert [model.title for model in BUILT_IN_MODELS.values()].count(BUILT_IN_MODELS[name].title) == 1
