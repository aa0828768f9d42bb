from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def inputs():
    """The directory of small files in the layouts of public datasets, most of them of one graph."""
    return Path(__file__).parent / "inputs"


@pytest.fixture(scope="session")
def rows(inputs):
    """The eight triples of that graph, as (head, relation, tail)."""
    return [tuple(line.split(",")) for line in (inputs / "standard.csv").read_text().split()[1:]]
