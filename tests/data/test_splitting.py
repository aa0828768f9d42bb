from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgelib import KgelibError, load_graph


def get_rows(graph, split):
    return [tuple(row) for row in graph.decode_triples(graph.split(split)).to_numpy()]


def get_labels(row):
    return {("entity", row[0]), ("relation", row[1]), ("entity", row[2])}


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    st.lists(st.tuples(*map(st.sampled_from, ["abcdefgh", "prs", "abcdefgh"])), min_size=1, max_size=40),
    st.sampled_from([0, 0.1, 0.5, 0.95]),
    st.integers(0, 2**40),
)
def test_split_is_a_covering_partition_and_as_large_as_it_can_be(rows, fraction, seed):
    graph = load_graph(pd.DataFrame(rows), holdout=fraction, seed=seed)
    train, valid, test = (get_rows(graph, split) for split in ("train", "valid", "test"))
    assert sorted(train + valid + test) == sorted(set(rows))
    degrees = Counter(item for row in train for item in get_labels(row))
    assert all(degrees[item] for row in rows for item in get_labels(row))
    assert len(valid) - len(test) in (0, 1)
    if len(valid + test) != round(fraction * len(set(rows))):
        assert all(any(degrees[item] == 1 for item in get_labels(row)) for row in train)
        assert any(note.startswith(f"Only {len(valid + test)} of") for note in graph.notes)
    assert load_graph(pd.DataFrame(rows[::-1]), holdout=fraction, seed=seed).checksum == graph.checksum
    assert load_graph(graph.to_frame()).checksum == graph.checksum


def test_default_split_and_seed(family):
    frame = family.to_frame().drop(columns="split")
    graph = load_graph(frame)
    assert len(graph.valid) == len(graph.test) == round(len(frame) / 10)
    assert load_graph(frame, seed=1).checksum != graph.checksum


def test_star_loads_with_nothing_held_out():
    graph = load_graph(pd.DataFrame([("hub", "r", leaf) for leaf in range(50)]))
    assert (len(graph.train), graph.valid.shape, graph.test.shape) == (50, (0, 3), (0, 3))
    assert "Only 0 of the 10 triples requested can be held out" in " ".join(graph.notes)


def test_chain_says_how_many_can_be_held_out():
    graph = load_graph(pd.DataFrame([(i, "next", i + 1) for i in range(100)]), holdout=0.8)
    held_out = len(graph.valid) + len(graph.test)
    assert 33 <= held_out <= 49
    assert f"Only {held_out} of the 80 triples" in " ".join(graph.notes)


def test_default_holdout_is_capped():
    ids = np.random.default_rng(0).integers([60_000, 10_000, 60_000], size=(220_000, 3))
    graph = load_graph(pd.DataFrame(ids))
    assert len(graph.valid) == len(graph.test) == 20_000
    assert np.bincount(graph.train[:, ::2].ravel(), minlength=len(graph.entities)).all()
    assert np.bincount(graph.train[:, 1], minlength=len(graph.relations)).all()


def test_one_relation_alone_is_held_out_and_its_leak_reported(family):
    graph = load_graph("family", holdout_relations="parent_of")
    held_out = get_rows(graph, "valid") + get_rows(graph, "test")
    assert {row[1] for row in held_out} == {"parent_of"}
    assert len(held_out) == round(0.2 * (family.to_frame()["relation"] == "parent_of").sum())
    assert graph.name == "family-resplit"
    assert "give away 100.0% of the test triples (inverse 100.0%)" in graph.notes[-1]


def test_leak_through_a_duplicate_relation_is_reported():
    rows = [(a, relation, b) for a in "abcde" for b in "vwxyz" for relation in ("treats", "cures")]
    assert "(duplicate 100.0%)" in load_graph(pd.DataFrame(rows), holdout_relations=["treats"]).notes[-1]


def test_holding_out_nothing_pools_a_graph(family):
    graph = load_graph(family, holdout=0)
    assert (graph.entities, graph.relations) == (family.entities, family.relations)
    assert sorted(graph.train.tolist()) == sorted(family.triples.tolist())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": 20}, "`holdout` is a fraction"),
        ({"holdout": float("nan")}, "`holdout` is a fraction"),
        ({"holdout": 0.1, "seed": -1}, "`seed`"),
        ({"holdout_relations": ["parents_of"]}, "Did you mean 'parent_of'"),
    ],
)
def test_bad_options(family, options, message):
    with pytest.raises(KgelibError, match=message):
        load_graph(family, **options)
