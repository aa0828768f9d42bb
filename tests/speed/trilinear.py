"""Training and ranking at 800 floats an entity. The peers lack Complex-InversE, and run ComplEx at 400."""

from functools import partial
from statistics import median

import peers
from harness import Case, measure_seconds

import kgelib

PEER_DIM = 400
WITH_L2 = partial(peers.create_pykeen_complex, l2=True)


def time_epoch(dataset, recipe, epochs, model="complex-inverse", **settings):
    """Return the median epoch seconds of `kgelib.train`, so that the peak memory covers a full run."""
    trained = kgelib.train(dataset, model, recipe, epochs=epochs, validate_every=epochs, **settings)
    return median(entry["seconds"] for entry in trained.record["history"][1:])


def create_untrained_model(dataset, model="complex-inverse", recipe="paper", device="cpu", **overrides):
    from kgelib.recipes.registry import resolve_settings
    from kgelib.training.factory import create_model

    graph = kgelib.load_graph(dataset)
    settings = resolve_settings(recipe, model, graph.stats(), overrides)
    module = create_model(model, graph, settings)
    return module.to(device), graph, {}


def time_ranking(dataset, *model, **overrides):
    parts = create_untrained_model(dataset, *model, **overrides)
    kgelib.TrainedModel(*parts).evaluate(sample=100)
    # A new TrainedModel each time, so that building the filter is counted.
    return measure_seconds(lambda: kgelib.TrainedModel(*parts).evaluate(), warm_up=False)


def time_matmul(dataset, rows=1024):
    import torch

    graph = kgelib.load_graph(dataset)
    queries, entities = torch.randn(rows, 2 * PEER_DIM), torch.randn(len(graph.entities), 2 * PEER_DIM)
    scores = torch.empty(rows, len(entities))
    return measure_seconds(lambda: torch.mm(queries, entities.T, out=scores), 7) * 2 * len(graph.test) / rows


def create_sampled_case(dataset, negatives, batches, **limits):
    return Case(
        f"epoch-{dataset}",
        f"an epoch of 100 batches under `paper`, with {negatives} negative(s) for each triple",
        {
            "kgelib": partial(time_epoch, dataset, "paper", 6, negatives=negatives),
            "TorchKGE": partial(peers.time_torchkge_sampled_epoch, dataset, PEER_DIM, negatives, batches),
            "PyKEEN": partial(peers.time_pykeen_sampled_epoch, dataset, PEER_DIM, negatives, batches),
            "PyKEEN with L2": partial(
                peers.time_pykeen_sampled_epoch, dataset, PEER_DIM, negatives, batches, WITH_L2
            ),
        },
        **limits,
    )


def create_ranking_case(dataset, triples, batch_size, **others):
    return Case(
        f"ranking-{dataset}",
        "filtered ranks of both sides of the whole test split",
        {
            "kgelib": partial(time_ranking, dataset),
            "TorchKGE": partial(peers.time_torchkge_ranking, dataset, PEER_DIM, triples, batch_size),
            "PyKEEN": partial(peers.time_pykeen_ranking, dataset, PEER_DIM, triples, batch_size),
            **others,
        },
    )


CASES = [
    create_sampled_case("fb15k", 10, 3, max_gb=1.5, rounds=2),
    create_sampled_case("wn18", 1, 5, max_gb=1.5),
    create_sampled_case("kinship", 1, 100),
    Case(
        "one-to-all-codex-s",
        "an epoch under `paper-1n`: every distinct query against all entities",
        {
            "kgelib": partial(time_epoch, "codex-s", "paper-1n", 4),
            "PyKEEN": partial(
                peers.time_pykeen_k_vs_all_epoch, "codex-s", PEER_DIM, 128, 3, "bcewithlogits", "adam"
            ),
        },
    ),
    create_ranking_case("fb15k", 96, 8, **{"torch.mm": partial(time_matmul, "fb15k")}),
    create_ranking_case("kinship", 1074, 32),
]
