"""PyKEEN and TorchKGE through their own training and ranking code, timed on a part of the job and scaled."""

import logging
from math import ceil
from statistics import median
from time import perf_counter

import numpy as np
from harness import measure_seconds

import kgelib


def create_pykeen_triples(graph, triples, inverses=False):
    import torch
    from pykeen.triples import CoreTriplesFactory

    logging.getLogger("pykeen").setLevel(logging.ERROR)
    sizes = len(graph.entities), len(graph.relations)
    return CoreTriplesFactory(torch.as_tensor(triples), *sizes, create_inverse_triples=inverses)


def time_pykeen_batch(loop, triples, batch_size, batches):
    """Return the median seconds of a batch in PyKEEN's training `loop`, excluding the first."""
    from pykeen.training import TrainingCallback

    end_times = []

    class StopTiming(Exception):
        pass

    class BatchTimer(TrainingCallback):
        def post_batch(self, epoch, batch, **kwargs):
            end_times.append(perf_counter())
            if len(end_times) > batches:
                raise StopTiming

    try:
        loop.train(triples, num_epochs=1000, batch_size=batch_size, callbacks=BatchTimer(), use_tqdm=False)
    except StopTiming:
        return median(np.diff(end_times))
    raise AssertionError("the loop ended early")


def create_pykeen_complex(triples, dim, l2=False, device="cpu", **options):
    """With `l2`, it keeps PyKEEN's default penalty."""
    from pykeen.models import ComplEx

    options |= {} if l2 else {"regularizer": None}
    return ComplEx(triples_factory=triples, embedding_dim=dim, random_seed=0, **options).to(device)


def time_pykeen_sampled_epoch(dataset, dim, negatives, batches, make_model=create_pykeen_complex):
    import torch
    from pykeen.training import SLCWATrainingLoop

    graph = kgelib.load_graph(dataset)
    triples = create_pykeen_triples(graph, graph.train)
    model = make_model(triples, dim, loss="softplus")
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=triples,
        optimizer=torch.optim.Adagrad(model.parameters(), 0.1),
        negative_sampler_kwargs={"num_negs_per_pos": negatives},
        automatic_memory_optimization=False,
    )
    return 100 * time_pykeen_batch(loop, triples, ceil(len(graph.train) / 100), batches)


def time_pykeen_k_vs_all_epoch(
    dataset, dim, batch_size, batches, loss, optimizer, make_model=create_pykeen_complex, inverses=True
):
    """PyKEEN's epoch over distinct queries, which is the nearest that it has to shared negatives too."""
    from pykeen.training import LCWATrainingLoop

    from kgelib.data.query_index import QueryIndex

    graph = kgelib.load_graph(dataset)
    triples = create_pykeen_triples(graph, graph.train, inverses)
    model = make_model(triples, dim, loss=loss)
    loop = LCWATrainingLoop(
        model=model, triples_factory=triples, optimizer=optimizer, automatic_memory_optimization=False
    )
    steps = len(QueryIndex(graph, graph.train).get_queries()) / batch_size
    return steps * time_pykeen_batch(loop, triples, batch_size, batches)


def extrapolate_seconds(job, total, items):
    """Estimate `job(total)` from two sizes up to `items`, so that a call's fixed cost is not scaled."""
    if items >= total:
        return measure_seconds(lambda: job(total), repeats=1)
    small = min(measure_seconds(lambda: job(items // 4), repeats=1, warm_up=False) for _ in range(3))
    large = measure_seconds(lambda: job(items), repeats=1, warm_up=False)
    assert large > small, "too few items to scale from"
    return large + (large - small) / (items - items // 4) * (total - items)


def time_pykeen_ranking(dataset, dim, triples, batch_size, make_model=create_pykeen_complex, total=None):
    import torch
    from pykeen.evaluation import RankBasedEvaluator

    graph = kgelib.load_graph(dataset)
    model = make_model(create_pykeen_triples(graph, graph.train), dim)
    known = [torch.as_tensor(graph.triples)]

    def rank_triples(count):
        test = torch.as_tensor(graph.test[:count])
        RankBasedEvaluator().evaluate(
            model, test, batch_size, additional_filter_triples=known, use_tqdm=False
        )

    return extrapolate_seconds(rank_triples, total or len(graph.test), triples)


def create_torchkge_graph(graph, triples, **filters):
    import torch
    from torchkge import KnowledgeGraph

    heads, relations, tails = torch.as_tensor(triples).T
    return KnowledgeGraph(
        kg={"heads": heads, "relations": relations, "tails": tails},
        ent2ix={label: i for i, label in enumerate(graph.entities)},
        rel2ix={label: i for i, label in enumerate(graph.relations)},
        **filters,
    )


def create_torchkge_model(graph, dim, name="ComplEx", *more_sizes):
    from torchkge import models

    return getattr(models, f"{name}Model")(dim, *more_sizes, len(graph.entities), len(graph.relations))


def time_torchkge_sampled_epoch(dataset, dim, negatives, batches, device="cpu", kind=()):
    import torch
    from torchkge.sampling import UniformNegativeSampler
    from torchkge.utils import LogisticLoss

    graph = kgelib.load_graph(dataset)
    batch_size = ceil(len(graph.train) / 100)
    model = create_torchkge_model(graph, dim, *kind).to(device)
    sampler = UniformNegativeSampler(create_torchkge_graph(graph, graph.train[:batch_size]), n_neg=negatives)
    optimizer, loss = torch.optim.Adagrad(model.parameters(), 0.1), LogisticLoss()
    rng = np.random.default_rng(0)

    def step():
        heads, relations, tails = torch.as_tensor(rng.choice(graph.train, batch_size), device=device).T
        optimizer.zero_grad()
        total = loss(*model(heads, tails, relations, *sampler.corrupt_batch(heads, tails, relations)))
        total.backward()
        optimizer.step()
        total.item()  # waits for a GPU

    return 100 * measure_seconds(step, batches)


def time_torchkge_ranking(dataset, dim, triples, batch_size, total=None, device="cpu", kind=()):
    from collections import defaultdict

    import torch
    from torchkge.evaluation import LinkPredictionEvaluator

    graph = kgelib.load_graph(dataset)
    model = create_torchkge_model(graph, dim, *kind).to(device)
    heads, tails = defaultdict(set), defaultdict(set)
    for h, r, t in graph.triples.tolist():
        heads[t, r].add(h)
        tails[h, r].add(t)

    @torch.no_grad()
    def rank_triples(count):
        test = create_torchkge_graph(
            graph, graph.test[:count], dict_of_heads=heads, dict_of_tails=tails, dict_of_rels=defaultdict(set)
        )
        LinkPredictionEvaluator(model, test).evaluate(batch_size, verbose=False)

    return extrapolate_seconds(rank_triples, total or len(graph.test), triples)
