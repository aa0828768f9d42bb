import shutil
import zipfile
from compression import bz2, gzip, lzma, zstd
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from kgelib import KgelibError, load_graph
from kgelib.data import streams
from kgelib.data.reading import read_triples

COLUMNS = ["head", "relation", "tail"]


def load_rows(source):
    return sorted(load_graph(source, holdout=0).to_frame()[COLUMNS].itertuples(index=False, name=None))


@pytest.mark.parametrize(
    "name",
    [
        *["torchkge_frame.parquet", "from_to_relation.csv", "neo4j_import.csv", "kgtk_three_columns.tsv"],
        *["pandas_default_header.csv", "hetionet.sif", "space_separated.txt", "gephi.csv", "edges.jsonl"],
        *["graph.xlsx", "graph.feather", "graph.npy", "graph.csv.bz2", "graph.csv.zst", "graph.zip"],
        *["graph.tar.gz", "prefixed_splits", "openke", "pykeen_factory"],
    ],
)
def test_formats_give_the_same_graph(inputs, rows, name):
    assert load_rows(inputs / name) == sorted(rows)


@pytest.mark.parametrize("suffix", ["owl", "nq", "n3", "jsonld"])
def test_rdf_syntaxes(inputs, rows, suffix):
    expected = [tuple(f"http://example.org/{label}" for label in row) for row in sorted(rows)]
    assert load_rows(inputs / f"graph.{suffix}") == expected


def test_relative_and_invalid_iris(inputs):
    assert load_rows(inputs / "empty_prefix.ttl") == [("#ostby", "#near", "#valmor")]
    assert load_graph(inputs / "invalid_iri.nt").notes[1].endswith("invalid IRI, kept as written: 1.")


def test_remote_json_ld_context_is_not_fetched(tmp_path):
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        context = f"http://127.0.0.1:{server.server_port}/context"
        (tmp_path / "graph.jsonld").write_text(
            f'{{"@context": "{context}", "@id": "a", "r": {{"@id": "b"}}}}'
        )
        try:
            with pytest.raises(KgelibError, match="context"):
                load_graph(tmp_path / "graph.jsonld")
        finally:
            server.shutdown()
    assert not paths


@pytest.mark.parametrize(("name", "message"), [("graph.graphml", "GraphML"), ("prolog_facts.nl", "Prolog")])
def test_unsupported_formats_are_named(inputs, name, message):
    with pytest.raises(KgelibError, match=f"cannot read the {message} format"):
        load_graph(inputs / name)


def test_pickled_array_is_rejected(tmp_path, rows):
    np.save(tmp_path / "graph.npy", np.array(rows, dtype=object))
    with pytest.raises(KgelibError, match="Object arrays"):
        load_graph(tmp_path / "graph.npy")


def test_worksheet_with_a_title_and_numbers(inputs):
    assert load_rows(inputs / "title_row.xlsx") == [("007", "r", "7"), ("7", "r", "8.5")]


@pytest.mark.parametrize("name", ["standard.csv", "graph.nq", "edges.jsonl", "torchkge_frame.parquet"])
def test_each_compression(tmp_path, inputs, name):
    for suffix, codec in {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}.items():
        path = tmp_path / f"{name}.{suffix}"
        path.write_bytes(content := codec.compress((inputs / name).read_bytes()))
        assert load_rows(path) == load_rows(inputs / name)
        path.write_bytes(content[:-20])
        with pytest.raises(KgelibError, match="Cannot read"):
            load_graph(path)


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "xztar", "zstdtar"])
@pytest.mark.parametrize("name", ["prefixed_splits", "openke", "pykeen_factory"])
def test_archives_are_read_as_directories(tmp_path, inputs, name, archive_format):
    archive = shutil.make_archive(tmp_path / "graph", archive_format, inputs, name)
    assert load_graph(archive).checksum == load_graph(inputs / name).checksum


def test_pykeen_dataset_keeps_its_splits(tmp_path, inputs):
    for split in "training", "testing":
        shutil.copytree(inputs / "pykeen_factory", tmp_path / split)
    assert read_triples(tmp_path, keep_split=True)["split"].tolist() == ["train"] * 8 + ["test"] * 8


@pytest.mark.parametrize("name", ["rows.tsv.gz", "rows.zip", "rows.parquet", "rows.feather", "rows.ttl"])
def test_expansion_is_limited(tmp_path, monkeypatch, name):
    monkeypatch.setattr(streams, "EXPANSION_ALLOWANCE", 1 << 20)
    label, path = "a" * 9000, tmp_path / name
    frame = pd.DataFrame([[label, "r", "b"]] * 1000, columns=COLUMNS)
    if name.endswith(".ttl"):
        path.write_text(f"@prefix : <x:{label}> ." + ":a :r :b ." * 1000)
    elif name.endswith(".parquet"):
        frame.to_parquet(path)
    elif name.endswith(".feather"):
        frame.to_feather(path, compression="zstd")
    else:
        frame.to_csv(path)
    with pytest.raises(KgelibError, match="expands past the limit"):
        load_graph(path)


def test_archive_of_several_unnamed_files_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "graph.zip", "w") as archive:
        for name in "a.csv", "README.md", "__MACOSX/._a.csv":
            archive.writestr(name, "a,r,b")
    assert load_rows(tmp_path / "graph.zip") == [("a", "r", "b")]
    with zipfile.ZipFile(tmp_path / "graph.zip", "a") as archive:
        archive.writestr("b.csv", "b,r,c")
    with pytest.raises(KgelibError, match="has no train"):
        load_graph(tmp_path / "graph.zip")


class ArrowStream:
    """A table that implements only the Arrow stream protocol, with the string type that polars exports."""

    def __init__(self, frame):
        schema = pa.schema(dict.fromkeys(frame, pa.string_view()))
        self.__arrow_c_stream__ = pa.table(frame.to_dict("list"), schema=schema).__arrow_c_stream__


def test_in_memory_objects(rows):
    frame = pd.DataFrame(rows, columns=COLUMNS).iloc[:, ::-1]
    sources = [rows, set(rows), iter(rows), np.array(rows), frame.to_dict("records"), frame.to_dict("list")]
    sources += [pa.table(frame), ArrowStream(frame), frame.to_records(index=False)]
    sources += [nx.MultiDiGraph([(h, t, {"relation": r}) for h, r, t in rows])]
    sources += [nx.MultiDiGraph([(h, t, r, {"weight": 1}) for h, r, t in rows])]
    for source in sources:
        assert load_rows(source) == sorted(rows)
    assert load_rows(nx.DiGraph([(1, 2)])) == [("1", "related_to", "2")]


def test_splits_of_in_memory_objects(family):
    frame = family.to_frame()
    by_split = {split: part[COLUMNS] for split, part in frame.groupby("split")}
    for source in ArrowStream(frame), frame.rename(columns={"split": "subset"}), by_split:
        assert load_graph(source).checksum == family.checksum
    for source in frame, family, "family":
        assert read_triples(source, keep_split=True).to_dict("list") == frame.to_dict("list")
        assert list(read_triples(source)) == COLUMNS
    assert list(read_triples(frame[COLUMNS], keep_split=True)) == COLUMNS


def test_whole_floats_are_integers():
    frame = pd.DataFrame({"head": [7, 8], "relation": ["7.0", "r"], "tail": [8.0, 7.5]})
    for source in frame, frame.astype({"tail": "category"}), frame.to_numpy(), pa.table(frame):
        assert load_rows(source) == [("7", "7.0", "8"), ("8", "r", "7.5")]
    with pytest.raises(KgelibError, match="too large to be an exact id"):
        load_graph(frame.assign(tail=1e18))


def test_undirected_edges_are_read_in_both_directions():
    expected = [("a", "r", "b"), ("b", "r", "a")]
    assert load_rows(nx.Graph([("a", "b", {"relation": "r"})])) == expected
    assert load_rows(nx.MultiGraph([("a", "b", "r", {})])) == expected


def write_workbook(directory, **sheets):
    """Write a minimal OpenDocument workbook with the rows in `sheets`, and return its path."""
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    content = "".join(
        f'<table:table table:name="{name}">'
        + "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in rows)
        + "</table:table>"
        for name, rows in sheets.items()
    )
    with zipfile.ZipFile(directory / "graph.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:spreadsheet>{content}</office:spreadsheet>")
    return directory / "graph.ods"


def test_workbook_with_several_sheets(tmp_path, rows):
    nodes = [("id", "name", "type"), (1, "ostby", "town")]
    assert load_rows(write_workbook(tmp_path, nodes=nodes, links=[COLUMNS, *rows])) == sorted(rows)
    assert load_rows(write_workbook(tmp_path, old=[COLUMNS, rows[0]], triples=rows)) == sorted(rows)
    graph = load_graph(write_workbook(tmp_path, test=rows[6:], train=rows[:6]))
    assert (len(graph.train), len(graph.test)) == (6, 2)
    with pytest.raises(KgelibError, match="2 sheets could hold the triples"):
        load_graph(write_workbook(tmp_path, first=[COLUMNS, *rows[:6]], second=[COLUMNS, *rows[6:]]))


@pytest.mark.parametrize(
    ("name", "text", "format_name"),
    [("g.gv", "a -> b", "DOT"), ("g.adjlist", "a b c", "adjacency list"), ("g.txt", "(a, r, b)", "tuples")],
)
def test_text_formats_that_resemble_three_columns(tmp_path, name, text, format_name):
    (tmp_path / name).write_text(text)
    with pytest.raises(KgelibError, match=f"cannot read (the )?{format_name}"):
        load_graph(tmp_path / name)


def test_empty_split_is_an_error(rows):
    with pytest.raises(KgelibError, match="triple 8: the split is empty"):
        load_graph(pd.DataFrame(rows, columns=COLUMNS).assign(split=["train"] * 7 + [None]))
