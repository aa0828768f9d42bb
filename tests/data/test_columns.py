import ast
import re
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest

from kgelib import KgelibError, load_graph
from kgelib.data.reading import read_triples


def read_rows(source, **options):
    return list(read_triples(source, **options).itertuples(index=False, name=None))


def write_rows(directory, rows, delimiter=","):
    (directory / "graph.txt").write_text("".join(delimiter.join(map(str, row)) + "\n" for row in rows))
    return directory / "graph.txt"


def get_suggested_columns(source):
    with pytest.raises(KgelibError) as error:
        load_graph(source)
    return ast.literal_eval(re.search(r"columns=(\[.*?\])", str(error.value))[1])


@pytest.mark.parametrize(
    "header",
    [
        *["h,r,t", "s,p,o", "from,rel,to", "entity1,relation,entity2", "node1,label,node2", "e1,rel,e2"],
        *["src,edge_type,dst", "Source,Interaction,Target", "~from,~label,~to", "head,predicate,object"],
        *["id:START_ID(Town),:TYPE,id:END_ID(Town)", "Head Entity,Relation Type,Tail Entity"],
    ],
)
def test_names_decide_the_roles_in_any_order(tmp_path, rows, header):
    for order in permutations(range(3)):
        table = np.array([header.split(","), *rows])[:, order]
        path = write_rows(tmp_path, table)
        for source in path, pd.DataFrame(table[1:], columns=table[0]), table:
            assert read_rows(source) == rows
        assert read_rows(path, columns=np.argsort(order).tolist()) == rows


@pytest.mark.parametrize("header", ["0,1,2", "V1,V2,V3", "column_1,column_2,column_3", "source,link,target"])
def test_header_in_standard_order(tmp_path, rows, header):
    assert read_rows(write_rows(tmp_path, [header.split(","), *rows])) == rows


def test_header_that_names_only_the_relation(tmp_path, rows):
    path = write_rows(tmp_path, np.array([("town", "relation", "area"), *rows])[:, [0, 2, 1]])
    assert read_rows(path) == rows


@pytest.mark.parametrize("header", [["town", "area"], ["town", "area", "combined_score"]])
def test_unknown_header_of_an_edge_list(tmp_path, rows, header):
    path = write_rows(tmp_path, [header, *[(head, tail, 1)[: len(header)] for head, _, tail in rows]], " ")
    assert get_suggested_columns(path) == ["town", "area"]
    assert read_rows(path, columns=["town", "area"]) == [(h, "related_to", t) for h, _, t in rows]


def test_columns_aligned_with_spaces(tmp_path):
    assert read_rows(write_rows(tmp_path, [["a   r  b"], [" bb r  c "]])) == [
        ("a", "r", "b"),
        ("bb", "r", "c"),
    ]


def test_default_header_with_an_index_column(tmp_path):
    pd.DataFrame([[5, 0, 6], [6, 1, 7]]).to_csv(tmp_path / "graph.csv")
    assert read_rows(tmp_path / "graph.csv") == [("5", "0", "6"), ("6", "1", "7")]


@pytest.mark.parametrize(
    "lines",
    [
        "0,1,2 2,0,3",
        "e1,r,e2 e2,r,e3",
        "s,r,t a,r,b",
        "node1,type,node2 node2,type,node3",
        "source,feeds,target a,feeds,b",
        "alice,born,paris bob,knows,carol dave,knows,erin frank,knows,gina hal,knows,ivy",
    ],
)
def test_first_triple_that_resembles_a_header_is_read(tmp_path, lines):
    rows = [tuple(line.split(",")) for line in lines.split()]
    assert read_rows(write_rows(tmp_path, rows)) == rows


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 2, 1]])
def test_unknown_header_is_an_error_with_working_columns(tmp_path, rows, order):
    path = write_rows(tmp_path, np.array([("town", "link", "area"), *rows])[:, order])
    assert read_rows(path, columns=get_suggested_columns(path)) == rows


@pytest.mark.parametrize(
    "name", ["head_tail_relation.tsv", "primekg.csv", "quadruples.tsv", "conceptnet.csv"]
)
def test_error_suggests_working_columns(inputs, rows, name):
    triples = read_rows(inputs / name, columns=get_suggested_columns(inputs / name))
    assert [tuple(label.strip("/").split("/")[-1] for label in row) for row in triples] == rows


@pytest.mark.parametrize("order", [[0, 2, 1], [1, 0, 2]])
def test_unnamed_columns_in_another_order_are_rejected(tmp_path, rows, order):
    table = np.array(rows)[:, order]
    for source in (
        table,
        table.tolist(),
        pd.DataFrame(table, columns=list("abc")),
        write_rows(tmp_path, table),
    ):
        assert read_rows(source, columns=get_suggested_columns(source)) == rows


@pytest.mark.parametrize(
    ("heads", "relations", "tails"),
    [
        (["alice", "bob"], ["likes", "hates"], ["pizza"]),
        (range(100), range(10), range(100, 105)),
        (range(5), range(5), range(100, 120)),
        (range(100, 105), range(10), range(100)),
        (range(1, 50), range(1, 6), [f"film {i}" for i in range(30)]),
        (range(1, 50), range(1, 6), ["yes", "no"]),
        (range(3), range(3), ["?"]),
    ],
)
def test_bipartite_graphs_pass_the_order_check(heads, relations, tails):
    rows = [tuple(map(str, row)) for row in product(heads, relations, tails)]
    assert read_rows(rows) == rows


def test_relation_that_is_also_an_entity_passes_the_order_check():
    rows = [("alice", "likes", "pizza"), ("bob", "hates", "pizza"), ("likes", "is", "Property")]
    assert read_rows(rows) == rows


@pytest.mark.parametrize(
    "name", ["two_columns.tsv", "source_target.csv", "source_target_weight.csv", "neo4j_no_type.csv"]
)
def test_edge_lists_get_one_relation(inputs, rows, name):
    assert read_rows(inputs / name) == [(head, "related_to", tail) for head, _, tail in rows]


def test_other_edge_lists(tmp_path):
    expected = [("1", "related_to", "2"), ("2", "related_to", "3")]
    assert read_rows(write_rows(tmp_path, [(1, 2), (2, 3)], " ")) == expected
    assert (
        read_rows(write_rows(tmp_path, [["# A graph"], ["# FromNodeId", "ToNodeId"], (1, 2), (2, 3)], "\t"))
        == expected
    )
    assert read_rows(pd.DataFrame({"user": [1, 2], "item": [2, 3], "weight": 0.5})) == expected
    assert read_rows([(1, 2, "red"), (2, 3, "blue")], columns=[0, 1]) == expected


def test_preferred_columns(inputs):
    assert [row[1] for row in read_rows(inputs / "kgx_predicate_and_relation.tsv")] == ["ex:binds"] * 3
    assert load_graph(inputs / "id_and_label_columns.tsv").entities == ["AA:1", "AA:2", "BB:7", "BB:8"]
    assert read_rows({"source": ["web"], "to": ["b"], "from": ["a"], "type": ["r"]}) == [("a", "r", "b")]


def test_negated_and_node_rows_are_counted(inputs):
    graph = load_graph(inputs / "negated_rows.tsv")
    assert graph.entities == ["AA:1", "BB:7"] and "Negated rows left out: 1." in graph.notes
    assert read_rows(inputs / "negated_rows.tsv") == [("AA:1", "ex:match", "BB:7")]
    triples = read_triples(inputs / "neo4j_apoc_export.csv")
    assert triples.to_numpy().tolist() == [["0", "near", "1"]]
    assert triples.attrs["notes"][-1].endswith("hold no triple: 2.")


@pytest.mark.parametrize("header", ["entity,attribute,value", "col_a,col_b,col_c", "x,y,z", "user,did,item"])
def test_generic_header_above_sparse_rows(tmp_path, header):
    rows = [("alice", "born", "paris"), ("bob", "knows", "carol"), ("dave", "likes", "erin")]
    table = [header.split(","), *rows]
    for source in table, np.array(table), write_rows(tmp_path, table):
        assert read_rows(source, columns=get_suggested_columns(source)) == rows


@pytest.mark.parametrize("header", ["0,1,2", "drug,acts,disease"])
def test_header_above_integer_rows(tmp_path, header):
    rows = [(str(100 + i), str(i % 2), str(200 + i)) for i in range(4)]
    path = write_rows(tmp_path, [header.split(","), *rows])
    assert read_rows(path, columns=get_suggested_columns(path)) == rows


def test_default_header_above_consecutive_ids(tmp_path):
    ids = np.array([(i, i % 3, (i + 2) % 10) for i in range(10)])
    pd.DataFrame(ids).to_csv(path := tmp_path / "graph.csv", index=False)
    assert read_rows(path, columns=get_suggested_columns(path)) == read_rows(ids)
    assert len(read_rows(np.r_[[[0, 1, 2]], ids])) == 11


def test_suggested_columns_for_rows_sorted_by_head(tmp_path, family):
    frame = family.to_frame().iloc[:, :3].sort_values("head")
    frame.to_csv(path := tmp_path / "graph.csv", header=["who", "how", "whom"], index=False)
    assert get_suggested_columns(path) == ["who", "how", "whom"]


@pytest.mark.parametrize(
    "header",
    ["entity1,relation,entity2,from,to", "src,rel,dst,start,end", "subject,relation,target,source,to"],
)
def test_qualifiers_are_not_entities(tmp_path, rows, header):
    assert read_rows(write_rows(tmp_path, [header.split(","), *[(*row, 1990, 2000) for row in rows]])) == rows


def test_dates_are_not_entities_or_relations(rows):
    frame = pd.DataFrame(rows, columns=["x", "relation", "y"]).assign(start="1990-01-01", end="2000-01-01")
    assert get_suggested_columns(frame) == ["x", "relation", "y"]
    assert read_rows({"source": ["a"], "timestamp": [1990], "target": ["b"]}) == [("a", "related_to", "b")]


def test_last_column_with_an_ambiguous_name_is_not_the_tail():
    frame = pd.DataFrame({"drug": ["a", "b"], "disease": ["c", "d"], "type": "treats"})
    assert get_suggested_columns(frame) == ["drug", "type", "disease"]


def test_column_names_that_are_a_triple(tmp_path, rows):
    with pytest.raises(KgelibError, match="header=None"):
        load_graph(pd.read_csv(write_rows(tmp_path, rows)))


def test_a_header_of_class_names_above_sparse_rows_is_not_a_triple(tmp_path):
    rows = "aspirin,treats,heart_disease\nwarfarin,causes,bleeding\ninsulin,prevents,coma\n"
    (path := tmp_path / "sparse.csv").write_text(f"drug,effect,disease\n{rows}")
    with pytest.raises(KgelibError, match=r"like a header.*columns=\['drug', 'effect', 'disease'\]"):
        read_triples(path)
    path.write_text(rows)
    assert len(read_triples(path)) == 3
