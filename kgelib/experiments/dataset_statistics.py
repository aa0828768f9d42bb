"""Statistics of each benchmark, recorded so that the chapters run without the dataset."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgelib.data import patterns
from kgelib.data.benchmarks import TITLES
from kgelib.data.graph import Graph
from kgelib.evaluation.baseline import evaluate_frequency_baseline
from kgelib.pipeline.records import FORMAT, Record, read_arrays, write_record

#: The paper's benchmarks in its order, with their titles.
PAPER_GRAPHS = {name: TITLES[name] for name in ("fb15k", "wn18", "fb15k-237", "wn18rr")}
#: A relation is antisymmetric when at most this fraction of its triples hold in reverse too.
MAX_SYMMETRY = 0.05


def get_statistics_path(directory: Path, dataset: str) -> Path:
    """Return the path of the statistics of `dataset` in the records' `directory`."""
    return directory / "benchmarks" / f"{dataset}.json"


def _get_test_categories(graph: Graph) -> NDArray[np.str_]:
    """Return the relation category, such as "1-N", of each test triple of `graph`."""
    return patterns.relation_categories(graph)["category"].to_numpy(str)[graph.test[:, 1]]


def compute_dataset_statistics(graph: Graph) -> Record:
    """Return the counts, test leakage, test triples per category and frequency baseline of `graph`."""
    categories = _get_test_categories(graph)
    return {
        "format": FORMAT,
        "data": graph.stats() | {"checksum": graph.checksum},
        "leakage": patterns.leakage(graph),
        "categories": {name: int((categories == name).sum()) for name in patterns.CATEGORIES},
        "frequency_baseline": evaluate_frequency_baseline(graph),
    }


def compute_test_triple_features(graph: Graph) -> dict[str, NDArray[Any]]:
    """Return features of each test triple of `graph`. `entity` is its rarer entity's training frequency."""
    frequencies = patterns.training_frequencies(graph)
    return {
        "entity": frequencies[["head", "tail"]].min(axis=1).to_numpy(np.uint32),
        "relation": frequencies["relation"].to_numpy(np.uint32),
        "given_away": patterns.given_away(graph)["any"].to_numpy(),
        "antisymmetric": patterns.symmetry(graph).to_numpy()[graph.test[:, 1]] <= MAX_SYMMETRY,
        "category": _get_test_categories(graph),
    }


def write_dataset_statistics(path: Path, graph: Graph) -> None:
    """Write the statistics of `graph` to `path`, with the test triples' features for `PAPER_GRAPHS`."""
    write_record(
        path,
        compute_dataset_statistics(graph),
        compute_test_triple_features(graph) if path.stem in PAPER_GRAPHS else None,
    )


def has_dataset_statistics(path: Path) -> bool:
    """Return whether `path` is complete. The files of release 0.1.0 lack the relation categories."""
    return path.exists() and (path.stem not in PAPER_GRAPHS or "category" in read_arrays(path))


def group_by_frequency(counts: NDArray[Any]) -> list[NDArray[np.bool_]]:
    """Return masks of the lowest 5%, next 20%, next 25% and rest of `counts`. Equal counts share a mask."""
    group = np.searchsorted(np.quantile(counts, [0.05, 0.25, 0.5], method="lower"), counts)
    return [group == number for number in np.unique(group)]
