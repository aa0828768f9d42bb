import pandas as pd

from kgelib.data.biomedical import generate_biomedical_tables


def test_treatments_follow_shared_genes_and_some_are_withheld():
    edges, nodes, withheld = generate_biomedical_tables()
    binds, causes, treats = (edges[edges["relation"] == r] for r in ("binds", "associated_with", "treats"))
    expected = binds.merge(causes, on="tail")[["head_x", "head_y"]].drop_duplicates()
    actual = pd.concat([treats, withheld])[["head", "tail"]]
    assert sorted(actual.to_numpy().tolist()) == sorted(expected.to_numpy().tolist())
    assert 0.1 < len(withheld) / len(actual) < 0.2
    assert nodes["name"].is_unique and set(nodes["id"]) == {*edges["head"], *edges["tail"]}
    assert edges.equals(generate_biomedical_tables().edges)
    assert not edges.equals(generate_biomedical_tables(seed=1).edges)
