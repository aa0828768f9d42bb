import pytest

from kgelib import KgelibError, load_graph
from kgelib.data.graph import COLUMNS, SPLITS
from kgelib.data.patterns import leakage

UNDIRECTED = ["spouse_of", "sibling_of"]


def list_splits(graph):
    frames = (graph.decode_triples(graph.split(split)) for split in SPLITS)
    return [sorted(frame.itertuples(index=False, name=None)) for frame in frames]


def test_a_split_holds_both_directions_whichever_the_source_lists(family):
    both = family.to_frame()[list(COLUMNS)]
    one = both[~both["relation"].isin(UNDIRECTED) | (both["head"] > both["tail"])]
    graph = load_graph(one, undirected_relations=UNDIRECTED)
    assert graph.checksum == load_graph(both, undirected_relations=UNDIRECTED).checksum
    splits = list_splits(graph)
    assert sorted([*rows for rows in splits]) == sorted(both.itertuples(index=False, name=None))
    for rows in splits:
        edges = {row for row in rows if row[1] in UNDIRECTED}
        assert edges and edges == {row[::-1] for row in edges}
    assert leakage(graph)["symmetric"] == 0 < leakage(load_graph(both))["symmetric"]


def test_an_edge_in_two_given_splits_stays_in_the_earlier():
    source = {
        "train": [("a", "u", "b"), ("a", "d", "b"), ("c", "u", "c")],
        "valid": [("b", "u", "a"), ("b", "d", "a"), ("c", "u", "a")],
        "test": [("a", "u", "c"), ("b", "u", "c")],
    }
    graph = load_graph(source, undirected_relations="u")
    assert [["".join(row) for row in rows] for rows in list_splits(graph)] == [
        ["adb", "aub", "bua", "cuc"],
        ["auc", "bda", "cua"],
        ["buc", "cub"],
    ]
    assert "Undirected edges dropped from test, as an earlier split has them: 1." in graph.notes


def test_an_unknown_undirected_relation_is_an_error(family):
    with pytest.raises(KgelibError, match=r"Unknown relation 'spouse'\. Did you mean 'spouse_of'"):
        load_graph(family, undirected_relations="spouse")
