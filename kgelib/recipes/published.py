"""The recipes that follow published work: `paper`, `paper-1n` and `margin`."""

from kgelib.models.base import Model
from kgelib.models.options import Values, is_freebase

#: Where validation data preferred other values than those of the TransE paper for FB15k.
_MARGIN_VALUES_BY_GRAPH: dict[str, Values] = {
    "wn18": {"margin": 4.5, "epochs": 1000},
    "nell-995": {"margin": 4, "learning_rate": 0.005},
    "wn11": {"dim": 20, "margin": 4, "test_sample": 2000},
    "fb13": {"dim": 100, "margin": 2, "learning_rate": 0.003, "corruption": "bernoulli", "test_sample": 2000},
}


def create_paper_recipe(model_class: type[Model], statistics: Values) -> Values:
    """Return the values with which the Complex-InversE authors' code trains baselines on `statistics`."""
    values: Values = {
        "dim": 200,
        "init": "uniform",
        "regime": "sampled",
        "batches": 100,
        "loss": "logistic",
        "clip": 20,
        "lazy_l2": True,
        "optimizer": "adagrad",
        "accumulator": 0.1,
        "epochs": 1000,
    }
    if is_freebase(statistics):
        return values | {"learning_rate": 0.05, "l2": 0.1, "negatives": 10, "validate_every": 100}
    return values | {"learning_rate": 0.1, "l2": 0.03, "negatives": 1, "validate_every": 50}


def create_paper_1n_recipe(model_class: type[Model], statistics: Values) -> Values:
    """Return the values of the trainer that the Complex-InversE authors released for FB15k-237 and WN18RR."""
    return {
        "dim": 200,
        "reciprocal": True,
        "init": "xavier",
        "regime": "1-n",
        "batch_size": 128,
        "loss": "bce",
        "label_smoothing": 0.1,
        "dropout": 0.2,
        "optimizer": "adam",
        "learning_rate": 0.003,
        "mixed_precision": True,
        "epochs": 1000,
        "validate_every": 1,  # the authors' interval of 5 misses the early peak
    }


def create_margin_recipe(model_class: type[Model], statistics: Values) -> Values:
    """Return Algorithm 1 of the MapReduce paper, with the TransE paper's values and linear decay to zero."""
    return {
        "dim": 50,
        "init": "unit",
        "unit_entities": True,
        "regime": "pairwise",
        "loss": "margin",
        "margin": 1,
        "optimizer": "sgd",
        "learning_rate": 0.01,
        "final_rate": 0,
        "epochs": 500,
        "validate_every": 100,
        "valid_sample": 2000,
    } | _MARGIN_VALUES_BY_GRAPH.get(statistics["name"], {})
