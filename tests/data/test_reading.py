import csv
import gzip
import io
from unittest.mock import patch

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgelib import KgelibError, load_graph
from kgelib.data import delimited, streams
from kgelib.data.reading import read_triples

ROWS = [["Zoë", "lives in", "Paris"], ["Paris", "near", "Lyon"]]
CLEAN = "Zoë,lives in,Paris\nParis,near,Lyon\n"
HEADER = "head,relation,tail\n"


@pytest.fixture
def read_rows(tmp_path):
    def read_rows(content, name="my.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_triples(tmp_path / name, **options).to_numpy().tolist()

    return read_rows


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + HEADER + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "no last newline": CLEAN.strip(),
    "spaces": CLEAN.replace(",", " ,\xa0 "),
    "header": " Subject ,PREDICATE,object\n" + CLEAN,
    "header order": "Target,Source,Relation\nParis,Zoë,lives in\nLyon,Paris,near\n",
    "header as a comment": "# head_id,relation_id,tail_id\n" + CLEAN,
    "header again": HEADER + CLEAN.replace("\n", "\n" + HEADER),
    "empty columns": ",,,,\n,Zoë,,lives in,Paris,\n,Paris,,near,Lyon,\n",
    "title": "My graph\nsecond line,,\n\n" + HEADER + CLEAN,
    "index": ",head,relation,tail\n0,Zoë,lives in,Paris\n1,Paris,near,Lyon\n",
    "extra columns": "source,subject,predicate,object,note\nweb,Zoë,lives in,Paris,\n,Paris,near,Lyon,x\n",
    "all quoted": '"head","relation","tail"\n"Zoë","lives in","Paris"\n"Paris", "near", "Lyon"\n',
}


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("case", EQUIVALENT_FILES)
def test_equivalent_files(read_rows, case, delimiter):
    assert read_rows(EQUIVALENT_FILES[case].replace(",", delimiter)) == ROWS


def test_gzip_and_options(read_rows):
    assert read_rows(gzip.compress(CLEAN.encode()), "my.csv.gz") == ROWS
    for encoding in "cp1252", "utf-16":
        assert read_rows(CLEAN.encode(encoding), encoding=encoding) == ROWS
    assert read_rows("a r b\n", delimiter=" ") == [["a", "r", "b"]]
    assert read_rows("who,how,where\n" + CLEAN, columns=["Where", "how", "who"]) == [
        row[::-1] for row in ROWS
    ]
    assert read_rows("0,Zoë,lives in,Paris,x\n1,Paris,near,Lyon\n", columns=[1, 2, 3]) == ROWS
    assert read_rows(HEADER + CLEAN, columns=[0, 1, 2]) == ROWS


def test_quotes(read_rows):
    assert read_rows('a,r,"Paris, TX"\n5" disk,r,"say ""hi"""\n') == [
        ["a", "r", "Paris, TX"],
        ['5" disk', "r", 'say "hi"'],
    ]
    lone = [['"a', "r", "b"], ["c", "r", 'd"'], ['"', "r", '"Heroes"'], ['"Al" Y', "r", "x, y; z, w"]]
    assert read_rows("\n".join(map("\t".join, lone))) == lone
    assert read_rows('a\tr\t"Paris, TX"\n"5"" disk"\tr\tb\n') == [
        ["a", "r", "Paris, TX"],
        ['5" disk', "r", "b"],
    ]


INVALID_FILES = {
    "empty": ("", "holds no triples"),
    "only a header": (HEADER, "holds no triples"),
    "short row": (CLEAN + "\na,b\n", "line 4: fewer than 3 cells"),
    "short row among extra columns": ("head,relation,tail,score\na,b,0.9\n", "line 2: fewer than 4 cells"),
    "long row": (HEADER + "a,r,Paris, TX\n", "line 2: a cell too many"),
    "empty cell": (CLEAN + "a, ,b\n", "line 3: the relation is empty"),
    "after a cell of two lines": (
        'head,relation,tail,note\na,r,b,"x\ny"\na,r,,z\n',
        "line 4: the tail is empty",
    ),
    "undecodable": (b"a,r,b\n" * 3 + CLEAN.encode("cp1252"), "line 4: .*`encoding`"),
    "UTF-16": (CLEAN.encode("utf-16"), "line 1: .*`encoding`"),
    "four columns": ("0,a,r,b\n1,b,r,c\n", r"line 1: .*4 columns .*columns=\[1, 2, 3\]"),
    "title without header": ("My graph,,\n" + CLEAN, "line 1: .*title"),
    "header below a triple": (CLEAN + HEADER + CLEAN, "line 3: a header follows line 1"),
    "half a header": ("source,target,color\na,b,red\n", r"line 1: .*columns=\['source', 'color', 'target'\]"),
    "one name twice": ("head,relation,tail,Tail\na,r,b,c\n", "two columns are called"),
    "unclosed quote": (CLEAN + 'a,r,"b\nc,r,d\n', "line 3: a quoted cell"),
    "text after a quote": ('"Al" Y,r,b\n', "line 1: a quoted cell"),
    "quotes that join rows": (CLEAN + '"a,r,b\nc",r,d\n', "line 3: the head spans several lines"),
    "two delimiters": ("a,b;r;c,d\n", "`delimiter`"),
    "one column": ("a\nb\n", "line 1: .*`delimiter`"),
    "Prolog": ("near(a,b).\n", "cannot read Prolog"),
    "JSON": ('{"head": "a", "relation": "r", "tail": "b"}\n', "cannot read JSON"),
    "unknown split": ("head,relation,tail,split\na,r,b,Train\na,r,c,later\n", "line 3: the split is none"),
    "long label": ("a,r," + "b" * 10_001, "line 1: the tail is over the limit"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_errors_name_the_file_and_line(read_rows, case):
    content, message = INVALID_FILES[case]
    with pytest.raises(KgelibError, match=rf"\A.*my\.csv.*{message}.*\Z"):
        read_rows(content)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("my.csv.gz", gzip.compress(CLEAN.encode())[:-12], {}, "Cannot read"),
        ("my.csv.gz", CLEAN, {}, "Not a gzipped file"),
        ("my.rdf", '<!DOCTYPE r [<!ENTITY a "x"><!ENTITY b "&a;&a;">]>', {}, "nested XML entities"),
        ("my.owl", '<Ontology xmlns="http://www.w3.org/2002/07/owl#"/>', {}, "OWL/XML"),
        ("my.parquet", CLEAN, {}, "Cannot read"),
        ("my.xlsx", CLEAN, {}, "as a workbook"),
        ("my.nt", "<a> <r> <b> .\n<a> <r> .\n", {}, "line 2"),
        ("my.ttl", "<a> <r> <b> .\n<é> <r> <b> .\n".encode("cp1252"), {}, "`encoding`"),
        ("my.csv", CLEAN, {"encoding": "klingon"}, "unknown encoding"),
        ("my.csv", CLEAN, {"delimiter": "tab"}, "one character"),
        ("my.csv", CLEAN, {"columns": "abc"}, "three different names"),
        ("my.csv", CLEAN, {"columns": [0, 1, 1]}, "three different names"),
        ("my.csv", CLEAN, {"columns": [0, 1, 5]}, "0 columns match 5"),
        ("my.csv", HEADER + CLEAN, {"columns": ["a", "b", "c"]}, "0 columns match 'a'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 22 else "",
)
def test_invalid_formats_and_options(read_rows, name, content, options, message):
    with pytest.raises(KgelibError, match=rf"\A.*{message}.*\Z"):
        read_rows(content, name, **options)


def test_limits(read_rows, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 64)
    with pytest.raises(KgelibError, match="line 3: the line is over the limit"):
        read_rows(CLEAN + "x" * 200)
    monkeypatch.setattr(streams, "MAX_TRIPLES", 5)
    with pytest.raises(KgelibError, match="over the limit of 5 triples"):
        read_rows(CLEAN * 3)


LABELS = st.text("ab7 ,;\"'#\\é😀", min_size=1, max_size=6).filter(lambda label: label == label.strip())


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.lists(st.tuples(LABELS, LABELS, LABELS, st.sampled_from(["", "note"])), min_size=1, max_size=12),
    st.sampled_from("\t,;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([80, 1 << 20]),
)
def test_csv_writer_round_trip(tmp_path_factory, rows, delimiter, quoting, block):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerow(["head", "relation", "tail", "note"])
    writer.writerows((*row[:3], row[3] if delimiter == "\t" else row[3].replace("t", "\n\n")) for row in rows)
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    with patch.object(delimited, "BLOCK_SIZE", block):
        assert read_triples(path).to_numpy().tolist() == [list(row[:3]) for row in rows]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_labels_stay_strings(tmp_path, suffix):
    labels = ["NA", "nan", "null", "None", "007", "7", "7.0", "Apple", "apple", "<b>x</b>", "=1+1", "￮", "😀"]
    frame = pd.DataFrame({"head": labels, "relation": "N/A", "tail": labels[::-1]})
    path = tmp_path / f"my.{suffix}"
    if suffix == "parquet":
        frame.to_parquet(path)
    else:
        frame.to_csv(path, sep="," if suffix == "csv" else "\t")
    graph = load_graph(path)
    assert (graph.entities, graph.relations) == (sorted(labels), ["N/A"])
    assert graph.checksum == load_graph(frame).checksum


def test_sparse_numbers_are_labels(read_rows):
    graph = load_graph(pd.DataFrame([[38534, 1, 554535]]))
    assert (graph.entities, graph.train.tolist()) == (["38534", "554535"], [[0, 0, 1]])
    assert read_rows("38534\t1\t554535\n") == [["38534", "1", "554535"]]


def test_frame_keeps_rows_and_index_and_is_unchanged():
    columns = {"Object": [7, " b", 7], "x": 0.5, "Subject": pd.Categorical(["a", "c", "a"]), "Predicate": "r"}
    frame = pd.DataFrame(columns, index=[5, 3, 5])
    before = frame.copy()
    triples = read_triples(frame)
    assert triples.to_dict("list") == {
        "head": ["a", "c", "a"],
        "relation": ["r"] * 3,
        "tail": ["7", "b", "7"],
    }
    assert triples.index.tolist() == [5, 3, 5]
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame([["a", "r", "b"], [None] * 3], index=[4, 9]), "row 9: the head is empty"),
        (pd.DataFrame([["a", "b", "c"]], columns=["source", "target", "color"]), "columns="),
        (pd.DataFrame([["a", "r", "b", "c"]]), "columns="),
        (pd.DataFrame([[b"\xff", "r", "b"]]), "not UTF-8"),
    ],
)
def test_invalid_frames(frame, message):
    with pytest.raises(KgelibError, match=message):
        read_triples(frame)


TURTLE = """\ufeff@prefix ex: <http://example.org/v1.0/> .
ex:St.Zoë ex:knows _:friend , [ ex:in <http://example.org/a.b#c> ] ; ex:name "Zoë . x"@fr ; ex:age 7 .
"""


def test_rdf_keeps_whole_iris_and_counts_literals(read_rows, tmp_path):
    ex = "http://example.org/v1.0/"
    rows = read_rows(TURTLE, "my.ttl")
    assert sorted(rows) == [
        ["_:my.0", f"{ex}in", "http://example.org/a.b#c"],
        [f"{ex}St.Zoë", f"{ex}knows", "_:friend"],
        [f"{ex}St.Zoë", f"{ex}knows", "_:my.0"],
    ]
    assert any(note.endswith("end in a literal: 2.") for note in load_graph(tmp_path / "my.ttl").notes)
    lines = [
        " ".join(cell if cell.startswith("_:") else f"<{cell}>" for cell in row) + " .\r\n" for row in rows
    ]
    assert read_rows(gzip.compress("".join(lines * 500).encode()), "my.nt.gz") == rows * 500
    assert read_rows("# relative\n<a> <r> <b> .", "my.nt") == [["a", "r", "b"]]
