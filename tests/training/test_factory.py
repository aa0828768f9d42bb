import random
from copy import deepcopy

import numpy as np
import pytest
import torch

import kgelib
from kgelib.models.hole import HolE
from kgelib.recipes.registry import resolve_settings
from kgelib.training.factory import create_meta_model, create_model, create_trainer


class RandomConstructor(HolE):
    """Samples parameters from all three global generators, and one in `reset_parameters`."""

    def __init__(self, config):
        super().__init__(config)
        self.linear = torch.nn.Linear(2, 2)
        self.from_numpy = torch.nn.Parameter(torch.tensor(np.random.random()))
        self.from_python = torch.nn.Parameter(torch.tensor(random.random()))
        self.late = torch.nn.Parameter(torch.empty(2))

    def reset_parameters(self, generator):
        self.late.normal_()


@pytest.fixture
def settings(family, monkeypatch):
    monkeypatch.setitem(kgelib.MODELS, "random", RandomConstructor)
    return resolve_settings("fast", "random", family.stats(), {"dim": 4})


def test_the_seed_determines_every_parameter(family, settings):
    first, same_seed, other_seed = (
        create_model("random", family, settings, s).state_dict() for s in (1, 1, 2)
    )
    torch.testing.assert_close(first, same_seed, atol=0, rtol=0)
    assert not any(torch.equal(first[name], other_seed[name]) for name in first)


def test_creating_a_model_leaves_the_global_generators_unchanged(family, settings):
    def get_states():
        return torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()

    expected = get_states()
    create_model("random", family, settings, 2**63 - 1)
    create_meta_model("random", 3, 2, settings)
    np.testing.assert_equal(get_states(), expected)


@pytest.mark.parametrize(("column", "value"), [(0, -1), (1, 8), (2, 10**6)])
def test_an_id_that_was_changed_to_be_out_of_range_never_reaches_a_kernel(family, settings, column, value):
    model, graph = create_model("random", family, settings), deepcopy(family)
    object.__setattr__(graph, "train", graph.train.copy())
    graph.train[5, column] = value
    with pytest.raises(kgelib.KgelibError, match="out of range"):
        create_trainer(model, graph, settings)


def test_a_model_of_other_sizes_raises(family, settings):
    with pytest.raises(kgelib.KgelibError, match="sized for"):
        create_trainer(create_meta_model("random", 3, 2, settings), family, settings)
    with pytest.raises(kgelib.KgelibError, match="dim and reciprocal"):
        create_trainer(
            create_model("random", family, settings), family, settings.model_copy(update={"dim": 8})
        )
