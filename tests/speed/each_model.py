"""Each model beside PyKEEN's and TorchKGE's, none with dropout or a penalty. And the gallery's epochs."""

from functools import partial

import peers
from convolutional import time_epoch
from harness import Case
from trilinear import time_ranking

#: Each model's kgelib settings, and those that make PyKEEN's the same.
MODELS = {
    "hole": ({"dim": 200}, {"entity_constrainer": None}),
    "rescal": ({"dim": 64}, {"regularizer": "no"}),
    "quate": ({"dim": 50}, {"entity_regularizer": None, "relation_regularizer": None}),
    "crosse": ({"dim": 200}, {"combination_dropout": None}),
    "transh": ({"dim": 64, "norm": 2}, {"regularizer": "no", "relation_regularizer": "no"}),
    "transr": ({"dim": 64}, {"relation_dim": 64, "entity_constrainer": None, "relation_constrainer": None}),
    "rotate": ({"dim": 64}, {}),
    "convkb": ({"dim": 32, "filters": 8}, {"num_filters": 8, "regularizer": "no"}),
    "rgcn": (
        {"dim": 64, "layers": 1, "bases": 2},
        {
            "num_layers": 1,
            "edge_dropout": 0,
            "self_loop_dropout": 0,
            "decomposition_kwargs": {"num_bases": 2},
        },
    ),
}
#: Those that TorchKGE has: its name for each, and the sizes that it takes after the dimension.
TORCHKGE = {
    "hole": ("HolE",),
    "rescal": ("RESCAL",),
    "transh": ("TransH",),
    "transr": ("TransR", 64),
    "convkb": ("ConvKB", 8),
}
NEGATIVES = 10


def create_pykeen_model(name, triples, dim, **options):
    from pykeen.models import model_resolver
    from pykeen.regularizers import NoRegularizer

    # By name, it would be given the arguments of the model's own penalty.
    options |= {key: NoRegularizer() if value == "no" else value for key, value in MODELS[name][1].items()}
    return model_resolver.make(name, triples_factory=triples, embedding_dim=dim, random_seed=0, **options)


def create_cases(name, dataset, batches, triples, batch_size):
    settings, make = MODELS[name][0], partial(create_pykeen_model, name)
    dim = settings["dim"]
    yield Case(
        f"{name}-epoch-{dataset}",
        "a 1-N epoch",
        {
            "kgelib": partial(
                time_epoch, dataset, name, 10 * batches, recipe="paper-1n", dropout=0, **settings
            ),
            "PyKEEN": partial(
                peers.time_pykeen_k_vs_all_epoch,
                dataset,
                dim,
                128,
                batches,
                "bcewithlogits",
                "adam",
                make,
                name != "rgcn",
            ),
        },
    )
    ranks = {
        "kgelib": partial(time_ranking, dataset, name, "paper-1n", **settings),
        "PyKEEN": partial(peers.time_pykeen_ranking, dataset, dim, triples, batch_size, make),
    }
    if kind := TORCHKGE.get(name):
        ranks["TorchKGE"] = partial(peers.time_torchkge_ranking, dataset, dim, triples, batch_size, kind=kind)
        plain = {"recipe": "paper", "negatives": NEGATIVES, "l2": 0, "lazy_l2": False, "clip": None}
        yield Case(
            f"{name}-sampled-{dataset}",
            f"an epoch of 100 batches, with {NEGATIVES} negatives for each triple",
            {
                "kgelib": partial(time_epoch, dataset, name, 5 * batches, **plain, **settings),
                "PyKEEN": partial(peers.time_pykeen_sampled_epoch, dataset, dim, NEGATIVES, batches, make),
                "TorchKGE": partial(
                    peers.time_torchkge_sampled_epoch, dataset, dim, NEGATIVES, batches, kind=kind
                ),
            },
            rounds=3 if dataset == "kinship" else 1,
        )
    yield Case(
        f"{name}-ranking-{dataset}",
        "filtered ranks of both sides of the whole test split",
        ranks,
    )


def time_gallery_epochs():
    import kgelib
    from kgelib.recipes.registry import get_default_recipe

    return {
        name: {"seconds": time_epoch("codex-s", name, 30, recipe=get_default_recipe(name))}
        for name in kgelib.MODELS
    }


def time_steps(count, dataset, model, **overrides):
    return time_epoch(dataset, model, 2, step_count=count, recipe="fast", **overrides)


_RGCN = {"batch_size": 30_000, "edges": 30_000, "reciprocal": False, "negatives": 10}
_BASES, _BLOCKS = {"dim": 200}, {"dim": 500, "layers": 2, "bases": None, "block": 5}
#: R-GCN's authors stop on validation data and give no count of steps, so that is a guess.
FULL_RUNS = [
    Case(
        f"full-rgcn-{dataset}",
        "its authors' layers and 30,000 edges, if they took 6,000 steps",
        {"kgelib": partial(time_steps, 6000, dataset, "rgcn", **_RGCN, **layers)},
    )
    for dataset, layers in [("fb15k", _BASES), ("wn18", _BASES), ("fb15k-237", _BLOCKS)]
] + [
    Case(
        "full-minerva-fb15k-237",
        "its authors' 2,000 steps of 256 queries and 20 rollouts",
        {"kgelib": partial(time_steps, 2000, "fb15k-237", "minerva", batch_size=256, rollouts=20)},
    )
]
SIZES = [("kinship", 20, 2000, 256), ("fb15k-237", 3, 128, 32)]
CASES = [case for name in MODELS for size in SIZES for case in create_cases(name, *size)]
CASES += [Case("gallery-epochs", "an epoch on CoDEx-S, on default settings", time_gallery_epochs), *FULL_RUNS]
