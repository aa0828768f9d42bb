import numpy as np
import pytest

from kgelib import load_graph
from kgelib.data import label_encoding


@pytest.mark.parametrize("large_label_count", [0, 10**9])
def test_ids_follow_code_points(monkeypatch, large_label_count):
    monkeypatch.setattr(label_encoding, "_LARGE_LABEL_COUNT", large_label_count)
    pairs = np.random.default_rng(0).integers(700_000, size=(30_000, 2))
    rows = [(f"é{head}", "r", f"{'zé'[tail % 2]}{tail}") for head, tail in pairs.tolist()]
    graph = load_graph(rows, holdout=0)
    assert graph.entities == sorted({*row[::2] for row in rows})
    assert {(graph.entities[h], "r", graph.entities[t]) for h, _, t in graph.train.tolist()} == set(rows)
