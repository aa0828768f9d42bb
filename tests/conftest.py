import gc
import os
from functools import cache

import pytest

from kgelib.data.family import family_graph
from kgelib.data.loading import load_graph


def pytest_collection_finish():
    # numba's compiler triggers many collections, and each would traverse every imported module.
    gc.freeze()


@pytest.fixture(scope="session")
def family():
    return load_graph("family")


@pytest.fixture(scope="session")
def small_family():
    """A quarter of `family`, for tests that train until a model has learnt. A random MRR is under 0.05."""
    return family_graph(families=2)


@pytest.fixture(scope="session")
def benchmark_graph():
    """A function from a benchmark's name to its graph. Tests never download one."""
    if not os.environ.get("KGELIB_DATA"):
        pytest.skip("needs the benchmarks: set KGELIB_DATA to the directory that holds them")
    return cache(load_graph)
