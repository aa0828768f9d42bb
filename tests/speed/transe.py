"""TransE at dimension 50: beside the peers, on two threads, and on two Dask processes."""

from functools import partial
from itertools import cycle
from math import ceil
from time import perf_counter

import numpy as np
import peers
from harness import Case, measure_seconds, run_with_peak_memory

import kgelib
from kgelib.experiments.catalogue import STRATEGIES

DIM, TRIPLES = 50, 10_000_000


def generate_graph(entities, triples, relations=1000):
    """Uniformly random triples. Nothing can be learnt, so nearly every triple takes a step: the slow case."""
    train = np.random.default_rng(0).integers([entities, relations, entities], size=(triples, 3))
    labels = (list(map(str, range(count))) for count in (entities, relations))
    return kgelib.Graph("generated", *labels, train, train[:0], train[:0])


def build_trainer(graph, **overrides):
    from kgelib.recipes.registry import resolve_settings
    from kgelib.training.factory import create_model, create_trainer

    settings = resolve_settings("margin", "transe", graph.stats(), {"dim": DIM} | overrides)
    model = create_model("transe", graph, settings)
    return create_trainer(model, graph, settings)


def time_epochs(trainer, epochs, threads):
    """Return the total seconds and the seconds by phase of `epochs` epochs, after a warm-up epoch."""
    from kgelib.kernels.threads import limit_torch_threads

    measured = []
    with limit_torch_threads(threads):
        for number in range(1 + epochs):
            trainer.seconds.clear()
            trainer.writers[:] = 0
            start = perf_counter()
            trainer.train_epoch(np.random.default_rng(number))
            measured.append((perf_counter() - start, dict(trainer.seconds)))
    return measured[1:]


def summarize_median_epoch(trainer, measured, workers):
    """Return the median epoch of `measured` by phase; `map` is the mean compute time of a worker."""
    seconds, parts = sorted(measured, key=lambda pair: pair[0])[len(measured) // 2]
    result = {"seconds": seconds}
    if parts:
        result |= {
            "workers": workers,
            "triples": len(trainer.examples),
            "table_gb": trainer.table.nbytes / 1e9,
        }
        rows = int(trainer.writers.sum(0) @ np.arange(trainer.writers.shape[1]))
        result["returned_gb"] = rows * trainer.table.strides[0] / 1e9
        result |= {"map": parts["work"] / workers, "transfer": parts["map"] - parts["work"] / workers}
        result["reduce"] = seconds - parts["map"]
    return result


def time_epoch(load, epochs, threads=None, workers=None, **settings):
    from kgelib.training.dask_backend import DaskMapper, connect_to_cluster

    trainer = build_trainer(load(), **settings)
    if not workers:
        return summarize_median_epoch(trainer, time_epochs(trainer, epochs, threads), threads)
    with connect_to_cluster(workers, None) as client:
        trainer.mapper = DaskMapper(client, trainer.shards)
        result = summarize_median_epoch(trainer, time_epochs(trainer, epochs, threads), workers)
        return result | {
            "worker_gb": max(timing["peak_gb"] for timing in client.run(run_with_peak_memory, dict).values())
        }


def time_in_turns(dataset, variants, turns=100):
    """Alternate a few epochs of each of `variants`, since a shared machine's load changes within seconds."""
    graph = kgelib.load_graph(dataset)
    contenders = {
        name: (build_trainer(graph, **overrides), [], threads)
        for name, (threads, overrides) in variants.items()
    }
    for _ in range(turns):
        for trainer, measured, threads in contenders.values():
            measured += time_epochs(trainer, 3, threads)
    return {name: summarize_median_epoch(*contender) for name, contender in contenders.items()}


def time_ranking(dataset):
    graph = kgelib.load_graph(dataset)
    parts = build_trainer(graph).model, graph, {}
    kgelib.TrainedModel(*parts).evaluate(sample=100)
    return measure_seconds(lambda: kgelib.TrainedModel(*parts).evaluate(), warm_up=False)


def create_pykeen_transe(triples, dim):
    from pykeen.models import TransE

    return TransE(triples_factory=triples, embedding_dim=dim, scoring_fct_norm=1, random_seed=0)


def time_pykeen_epoch(dataset, batches=10):
    import torch
    from pykeen.training import SLCWATrainingLoop

    graph = kgelib.load_graph(dataset)
    triples = peers.create_pykeen_triples(graph, graph.train)
    model = create_pykeen_transe(triples, DIM)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loop = SLCWATrainingLoop(
        model=model, triples_factory=triples, optimizer=optimizer, automatic_memory_optimization=False
    )
    return 100 * peers.time_pykeen_batch(loop, triples, ceil(len(graph.train) / 100), batches)


def time_torchkge_epoch(dataset, batches=30):
    import torch
    from torchkge.models import TransEModel
    from torchkge.sampling import UniformNegativeSampler
    from torchkge.utils import MarginLoss

    graph = kgelib.load_graph(dataset)
    length = ceil(len(graph.train) / 100)
    model = TransEModel(DIM, len(graph.entities), len(graph.relations), "L1")
    sampler = UniformNegativeSampler(peers.create_torchkge_graph(graph, graph.train[:length]))
    optimizer, loss = torch.optim.SGD(model.parameters(), 0.01), MarginLoss(1)
    chunks = cycle(torch.as_tensor(graph.train).split(length))

    def step():
        heads, relations, tails = next(chunks).T
        optimizer.zero_grad()
        loss(*model(heads, tails, relations, *sampler.corrupt_batch(heads, tails, relations))).backward()
        optimizer.step()

    return 100 * measure_seconds(step, batches)


def create_dask_case(name, entities, triples, epochs):
    run = partial(time_epoch, partial(generate_graph, entities, triples), epochs)
    return Case(
        name,
        f"an epoch of {triples:,} generated triples among {entities:,} entities; 2 shards, `average`",
        {
            "2 Dask workers": partial(run, workers=2, strategy="average", shards=2),
            "1 Dask worker": partial(run, workers=1, strategy="average", shards=2),
            "Algorithm 1": run,
        },
    )


def create_cases(dataset="fb15k", shrink=1):
    run = partial(time_epoch, partial(kgelib.load_graph, dataset), 151)
    two_shards = {"strategy": "average", "shards": 2}
    variants = {"2 threads": (2, two_shards), "1 thread": (1, two_shards), "Algorithm 1": (1, {})}
    variants |= {f"{name}, 4 shards": (2, {"strategy": name, "shards": 4}) for name in STRATEGIES}
    return [
        Case(
            "transe-epoch",
            "an epoch on FB15k: per-triple SGD on one thread, against 100 batches on all threads",
            {
                "kgelib": partial(run, threads=1),
                "TorchKGE": partial(time_torchkge_epoch, dataset),
                "PyKEEN": partial(time_pykeen_epoch, dataset),
            },
        ),
        Case(
            "transe-ranking",
            "filtered ranks of both sides of FB15k's test split",
            {
                "kgelib": partial(time_ranking, dataset),
                "PyKEEN": partial(peers.time_pykeen_ranking, dataset, DIM, 512, 8, create_pykeen_transe),
            },
        ),
        Case(
            "transe-threads",
            "the median epoch on FB15k, timed in turns; 2 shards and `average`, unless named",
            partial(time_in_turns, dataset, variants),
        ),
        create_dask_case("transe-dask", 100_000 // shrink, TRIPLES // shrink, 5),
        create_dask_case("transe-dask-sparse", 1_000_000 // shrink, TRIPLES // shrink, 1),
    ]


CASES = create_cases()
