import gzip

import pandas as pd
import pytest

from kgelib import Graph, KgelibError, load_graph

EDGES = [("007", "CtD", "d1"), ("7", "CtD", "d1"), ("7", "CrC", "NA")]
NODES = pd.DataFrame(
    [("d1", "Crohn's disease, ileal", "Disease"), ("7", "NA", "Compound"), ("007", "β-blocker", "")],
    columns=["id", "name", "type"],
)
#: The name and type of 007, 7, NA and d1, which is their id order.
EXPECTED = [["β-blocker", ""], ["NA", "Compound"], ["", ""], ["Crohn's disease, ileal", "Disease"]]
TSV = NODES.to_csv(sep="\t", index=False)


def load_rows(source, **options):
    graph = load_graph(EDGES, entity_metadata=source, **options)
    return graph.entity_metadata.astype(object).fillna("").to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        TSV,
        TSV.split("\n", 1)[1],
        TSV + TSV,
        "\ufeffNodes, by id\n\n" + TSV.replace("\n", "\r\n\t\t\r\n").replace("type", " Kind "),
        "Exported\t2024\n" + TSV.replace("\t\n", "\n"),
        NODES.to_csv(sep=";"),
        NODES[["type", "name", "id"]].to_csv(index=False, header=["category", "label", "drug"]),
        NODES.to_csv(index=False, header=[":ID", "name", ":LABEL"]),
        NODES.to_csv(index_label="node_index", header=["node_id", "node_name", "node_type"]),
    ],
)
def test_text_files_give_the_same_metadata(text, tmp_path):
    (tmp_path / "nodes.csv").write_bytes(text.encode())
    assert load_rows(tmp_path / "nodes.csv") == EXPECTED


def test_other_formats_give_the_same_metadata(inputs, tmp_path):
    NODES.to_parquet(tmp_path / "nodes.parquet")
    NODES.to_json(tmp_path / "nodes.jsonl", orient="records", lines=True)
    (tmp_path / "nodes.tsv.gz").write_bytes(gzip.compress(TSV.encode()))
    tables = [NODES, NODES.set_index("id").rename_axis(None), NODES.to_dict("records"), NODES.to_numpy()]
    for source in inputs / "metadata.xlsx", *tmp_path.iterdir(), *tables:
        assert load_rows(source) == EXPECTED
    assert load_rows(dict(NODES[["id", "name"]].to_numpy())) == [row[:1] for row in EXPECTED]


def test_a_table_may_give_only_types_for_a_graph_labelled_by_name():
    nodes = pd.DataFrame({"id": [1, 2], "name": ["d1", "NA"], "kind": ["Disease", "Compound"]})
    assert load_rows(nodes) == [[""], [""], ["Compound"], ["Disease"]]


def test_metadata_is_reported_and_changes_neither_split_nor_checksum(family):
    edges = family.to_frame().drop(columns="split")
    nodes = pd.DataFrame({"id": [*family.entities[:5], "other"], "name": "x", "source": "y"})
    nodes["type"] = ["Person"] * 4 + ["PERSON", "Pet"]
    graph = load_graph(edges, entity_metadata=nodes, relation_metadata={"parent_of": "is a parent of"})
    assert graph.checksum == load_graph(edges).checksum
    assert {
        "Columns of `entity_metadata` ignored: 'source'.",
        "Rows of `entity_metadata` whose id is in no triple: 1.",
        "Of 514 entity ids, 5 have a name and 5 have a type.",
        "Entities by type: 'Person' 4, 'PERSON' 1.",
    } <= set(graph.notes)
    assert load_graph(graph.to_frame()).checksum == graph.checksum
    resplit = load_graph(graph, holdout_relations="is a parent of")
    assert set(resplit.decode_triples(resplit.test)["relation"]) == {"parent_of"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,name\nd1,a\n7,b\nd1,c\n", "two names for 'd1': 'a' and 'c'"),
        ("id,name\nx,a\n", "no column holds the graph's entity ids, such as '007'"),
        ("id,weight\nd1,3\n", r"needs a column called name or type. Its columns are \['id', 'weight'\]"),
        ("id,name\n7,a\nd1,disease, ileal\n", "line 3: a cell too many"),
        ("id,name\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_invalid_metadata_names_the_file_and_the_cause(text, message, tmp_path):
    (tmp_path / "nodes.csv").write_text(text)
    with pytest.raises(KgelibError, match=f"nodes.csv.*{message}"):
        load_rows(tmp_path / "nodes.csv")


def test_the_constructor_rejects_a_table_that_is_not_in_id_order():
    with pytest.raises(KgelibError, match="Pass any other table to load_graph"):
        Graph("g", ["7", "007", "d1"], ["r"], [], [], [], entity_metadata=NODES)


def test_rdf_labels_become_names_with_english_preferred(tmp_path):
    (tmp_path / "g.ttl").write_text(
        "@prefix : <http://example.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n"
        ':a :r :b, :c, :d ; rdfs:label "Apfel"@de, "pomum", "apple"@en-GB ; rdfs:comment "a fruit"@en .\n'
        ':b rdfs:label "Birne"@de . :r rdfs:label "resembles" . :d rdfs:label "date" . :e rdfs:label "elm" .'
    )
    graph = load_graph(tmp_path / "g.ttl", entity_metadata={"http://example.org/d": "damson"})
    assert graph.entity_metadata["name"].fillna("").tolist() == ["apple", "Birne", "", "damson"]
    assert graph.format_label("relation", 0) == "resembles (http://example.org/r)"
