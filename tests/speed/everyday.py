"""End-to-end latency: start-up, one query, and a large graph from file to prediction."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import peers
from harness import Case, measure_seconds

import kgelib


def time_command(*arguments):
    with TemporaryDirectory() as directory:
        line = [sys.executable, "-m", "kgelib", *arguments]
        seconds = measure_seconds(
            lambda: subprocess.run(line, cwd=directory, check=True, capture_output=True)
        )
    return {"seconds": seconds, "peak_gb": None}


def time_query(**settings):
    model = kgelib.train("fb15k", epochs=1, valid_sample=2000, test_sample=1, **settings)
    triples = model.graph.decode_triples(model.graph.test[:201]).itertuples()
    return measure_seconds(
        lambda: model.predict(
            **{k: v for k, v in next(triples)._asdict().items() if k in ("head", "relation")}
        ),
        200,
    )


def time_pykeen_query():
    from pykeen.predict import predict_target

    from kgelib.recipes.registry import resolve_settings

    graph = kgelib.load_graph("fb15k")
    triples = peers.create_pykeen_triples(graph, graph.triples)
    model = peers.create_pykeen_complex(triples, resolve_settings("fast", "complex", graph.stats(), {}).dim)
    head, relation, _ = graph.test[0].tolist()
    return measure_seconds(
        lambda: predict_target(model, head=head, relation=relation).filter_triples(triples).df.head(10), 20
    )


def write_graph(path, entities):
    """Ten triples an entity, with a few hubs, where a relation leads to nearby entities."""
    import pyarrow as pa
    from pyarrow import csv

    rng, count = np.random.default_rng(0), 10 * entities
    heads = (entities * rng.random(count) ** 2).astype(int)
    relations = rng.integers(100, size=count)
    tails = np.where(relations < 50, heads + relations + 1, rng.integers(entities, size=count)) % entities
    table = pa.table({"head": heads, "relation": relations, "tail": tails})
    csv.write_csv(table, path)


def time_large_graph(entities, model_name):
    with TemporaryDirectory() as directory:
        write_graph(path := Path(directory) / "large.csv", entities)
        start = perf_counter()
        graph = kgelib.load_graph(path)
        loaded = perf_counter()
    model = kgelib.train(graph, model_name, epochs=1)
    trained = perf_counter()
    assert model_name or model.reranker, "the reranker was not kept, so its prediction would not be timed"
    model.predict(head=graph.entities[0], relation=graph.relations[0])
    return {
        "seconds": perf_counter() - start,
        "load": loaded - start,
        "epoch": model.record["history"][0]["seconds"],
        "train": trained - loaded,
    }


def create_large_graph_case(name, title, model_name, max_gb):
    return Case(
        name,
        f"load a generated CSV file, split it, train {title} for an epoch, evaluate and predict",
        {
            "10M triples, 1M entities": partial(time_large_graph, 10**6, model_name),
            "a tenth of that": partial(time_large_graph, 10**5, model_name),
        },
        max_gb=max_gb,
    )


CASES = [
    Case("start-help", "`kgelib --help`", {"kgelib": partial(time_command, "--help")}, max_seconds=0.5),
    Case(
        "start-training",
        "the whole of `kgelib train umls --model complex --epochs 1`, with a warm kernel cache",
        {"kgelib": partial(time_command, "train", "umls", "--model", "complex", "--epochs", "1")},
        max_seconds=5,
    ),
    Case(
        "query-fb15k",
        "a warm, filtered top-10 query to ComplEx",
        {"kgelib": partial(time_query, model="complex"), "PyKEEN": time_pykeen_query},
        max_seconds=0.005,
    ),
    Case(
        "reranked-query",
        "a warm, filtered top-10 query to the default model on FB15k",
        {"kgelib": partial(time_query, ranker_valid_triples=2000)},
        max_seconds=0.02,
    ),
    create_large_graph_case("large-graph", "ComplEx", "complex", max_gb=8),
    create_large_graph_case("reranked-scaling", "the default model", None, max_gb=12),
]
