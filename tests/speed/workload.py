"""The generated graphs that every feature is timed on, and the hardware's peak rates."""

from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import measure_seconds

import kgelib

#: Entities, with ten triples for each. No recipe or kernel was fitted to these graphs.
SIZES = {"small": 500, "large": 100_000}
TYPE_COUNT, RELATION_COUNT = 10, 40
#: ComplEx's complex dimensions; the triples ranked, and the queries asked, in one call.
DIM, RANKED_COUNT, QUERY_COUNT = 64, 500, 200
#: The batch of the regimes that step every entity. PyKEEN holds batch x entities x dim numbers for it.
BATCH, NEGATIVES, K_VS_SAMPLE_NEGATIVES = 32, 10, 100
#: The model that is queried. It has the peers' loss, so its scores compare across queries as theirs do.
MODEL = {"model": "complex", "recipe": "paper", "dim": DIM, "negatives": NEGATIVES, "epochs": 1}
MODEL |= {"valid_sample": RANKED_COUNT, "test_sample": RANKED_COUNT}
TRIPLES, QUERIES = Path("triples.tsv"), Path("queries.tsv")


def generate_triples(entities):
    """Return a frame in which each relation joins two entity types, and each type has a few hubs."""
    rng, count = np.random.default_rng(1), 10 * entities
    relations, ends = (
        rng.integers(RELATION_COUNT, size=count),
        rng.integers(TYPE_COUNT, size=(RELATION_COUNT, 2)),
    )
    ids = (entities // TYPE_COUNT * rng.random((count, 2)) ** 3).astype(int) * TYPE_COUNT + ends[relations]
    labels = np.array([f"kind{i % TYPE_COUNT}/item-{i * 7919 % 10**7:07}" for i in range(entities)], object)
    names = np.array([f"relation_{i}" for i in range(RELATION_COUNT)], object)
    columns = {"head": labels[ids[:, 0]], "relation": names[relations], "tail": labels[ids[:, 1]]}
    return pd.DataFrame(columns).drop_duplicates()


@contextmanager
def enter_workspace(size):
    """Change to a temporary directory with the graph of `size` and its queries, and yield the graph."""
    with TemporaryDirectory() as directory, chdir(directory):
        generate_triples(SIZES[size]).to_csv(TRIPLES, sep="\t", header=False, index=False)
        graph = kgelib.load_graph(TRIPLES)
        queries = graph.decode_triples(graph.test[:QUERY_COUNT]).assign(tail="?")
        queries.to_csv(QUERIES, sep="\t", header=False, index=False)
        yield graph


def count_searched_triples(graph):
    """Return the number of triples that MODEL's `missing_links` searches for the first relation."""
    return kgelib.train(graph, **MODEL).missing_links(graph.relations[0]).attrs["searched"]


def measure_hardware_rates():
    """Return the flops of a large matrix product, and the bytes per second of a large copy."""
    import torch

    from kgelib.kernels.matmul import get_matmul_dtype, matmul_into

    def measure_matmul_flops(dtype, side=2048):
        left, right, out = (torch.randn(side, side).to(dtype) for _ in range(3))
        return 2 * side**3 / min(measure_seconds(lambda: matmul_into(left, right, out)) for _ in range(3))

    source, copy = torch.ones(2**27), torch.ones(2**27)
    return {
        "float32": measure_matmul_flops(torch.float32),
        "mixed": measure_matmul_flops(get_matmul_dtype(True, source.device)),
        "bytes": 2 * source.nbytes / min(measure_seconds(lambda: copy.copy_(source)) for _ in range(3)),
    }
