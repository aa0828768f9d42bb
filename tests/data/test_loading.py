import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from kgelib import KgelibError, load_graph


def write_files(tmp_path, **files):
    for name, content in files.items():
        (tmp_path / f"{name}.txt").write_text(content)
    return tmp_path


def test_a_graph_is_returned_unchanged(family):
    assert load_graph(family, seed=3) is family


def test_splits_survive_a_frame_a_file_and_a_directory(family, tmp_path):
    frame = family.to_frame()
    frame.to_csv(tmp_path / "all.csv")
    parts = {split: part.drop(columns="split") for split, part in frame.groupby("split")}
    parts["train"].to_csv(tmp_path / "Train.csv.gz", index=False)
    parts["valid"].to_csv(tmp_path / "dev.tsv", sep="\t", index=False, header=False)
    parts["test"].to_parquet(tmp_path / "test.parquet")
    for source in frame, tmp_path / "all.csv", tmp_path, str(tmp_path):
        assert load_graph(source).checksum == family.checksum


def test_given_splits_are_kept_and_their_defects_reported(tmp_path):
    graph = load_graph(write_files(tmp_path, train="a,r,b\na,r,b\nb,r,c", test="b,r,c,1\nc,r,d,1\na,r,c,-1"))
    assert (len(graph.train), len(graph.test), graph.negatives["test"].tolist()) == (3, 2, [[0, 0, 2]])
    assert graph.notes == (
        "Triples read: 3 train, 2 test.",
        "Duplicate triples kept in train: 1.",
        "The valid split is empty.",
        "Triples in both train and test, kept: 1.",
        "Triples kept in test with an entity that training lacks: 1.",
        "False triples given with test: 1.",
    )


def test_duplicates_and_blank_rows_of_a_frame_are_dropped():
    graph = load_graph(pd.DataFrame([["a", "r", "b"], [None] * 3, ["a", "r", "b"]]))
    assert graph.notes[:2] == ("Triples read: 2.", "Duplicate triples dropped: 1.")
    assert len(graph.triples) == 1


def test_labels_that_only_look_alike_are_reported():
    graph = load_graph(pd.DataFrame([["Zo\xeb", "r", "Zoe\u0308"], ["a b", "r", "a\xa0b"], ["a", "r", "A"]]))
    assert len(graph.entities) == 6
    assert r"kept apart: 2, such as ('Zoe\u0308', 'Zo\xeb')" in graph.notes[-1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"test": "a,r,b"}, "has no train"),
        ({"train": "a,r,b", "dev": "a,r,c", "valid": "a,r,d"}, "could be the valid split"),
        ({"a_train": "a,r,b", "b_train": "a,r,c"}, "could be the train split"),
        ({"train2id": "1\n0 1 0", "entity2id": "1\na\t0"}, "tail id 1 is not in"),
        ({"train": "a,r,b", "test": "a,r,c,1\na,r,d,0"}, "line 2: it ends in neither 1 nor -1"),
    ],
)
def test_invalid_directories(tmp_path, files, message):
    with pytest.raises(KgelibError, match=message):
        load_graph(write_files(tmp_path, **files))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("fb15k237", "Did you mean 'fb15k-237'"),
        ("absent.csv", "Cannot read absent.csv"),
        ("", "Unknown benchmark or file"),
        (7, "of type int"),
        ([], "no training triples"),
        ([("a", "r", "b"), ("a", "r")], "rows differ in length"),
        (np.zeros((2, 3, 3)), "of type ndarray"),
        (pd.DataFrame(columns=["head", "relation", "tail"]), "no training triples"),
    ],
)
def test_invalid_sources(source, message):
    with pytest.raises(KgelibError, match=message):
        load_graph(source)


def test_loading_imports_nothing_heavy():
    code = "import sys, kgelib; kgelib.load_graph('family'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "numba", "pooch", "pyoxigraph", "networkx", "scipy"} & set(modules.split())
