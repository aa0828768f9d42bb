import hashlib
import os
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pooch
import pytest

from kgelib import KgelibError, load_graph
from kgelib.data.benchmarks import BENCHMARKS, BenchmarkFile, fetch_benchmark_files
from kgelib.data.reading import read_triples

# Entities, relations, train, valid, test, test triples with an unseen entity, and the checksum's start.
# Run records hold the checksums, so a change in one makes its records stale.
PUBLISHED = {
    "fb15k": (14_951, 1_345, 483_142, 50_000, 59_071, 0, "9bb89b84fb915d56"),
    "wn18": (40_943, 18, 141_442, 5_000, 5_000, 0, "70bcf94ce9b341ec"),
    "fb15k-237": (14_541, 237, 272_115, 17_535, 20_466, 28, "3a8e312424d03319"),
    "wn18rr": (40_943, 11, 86_835, 3_034, 3_134, 210, "c3926141ca7a0932"),
    "kinship": (104, 25, 8_544, 1_068, 1_074, 0, "b35dee80bf223c50"),
    "umls": (135, 46, 5_216, 652, 661, 0, "fba9da12d23016f2"),
    "codex-s": (2_034, 42, 32_888, 1_827, 1_828, 0, "350afb71346c7b3b"),
    "wn11": (38_588, 11, 112_581, 2_609, 10_544, 800, "3e45ff60926f20db"),
    "fb13": (75_043, 13, 316_232, 5_908, 23_733, 0, "426ce70a0799ef97"),
    "nell-995": (75_492, 200, 149_678, 543, 3_992, 1_159, "7d93e1756a3274cf"),
    "yago3-10": (123_182, 37, 1_079_040, 5_000, 5_000, 18, "5f176d8b5db86613"),
    "fb237-v1": (1_594, 180, 4_245, 489, 492, 0, "cdb7f11a3d4f82aa"),
    "fb237-v1-ind": (1_093, 142, 1_993, 206, 205, 0, "110ad257d9788de3"),
    "fb237-v2": (2_608, 200, 9_739, 1_166, 1_180, 0, "4f477487e6fe082b"),
    "fb237-v2-ind": (1_660, 172, 4_145, 469, 478, 0, "6008146bdf9bc6ad"),
    "wn18rr-v1": (2_746, 9, 5_410, 630, 638, 0, "ab03ed3617e70115"),
    "wn18rr-v1-ind": (922, 8, 1_618, 185, 188, 0, "b7593a5485366b0a"),
    "wn18rr-v2": (6_954, 10, 15_262, 1_838, 1_868, 0, "e36f2604246557b1"),
    "wn18rr-v2-ind": (2_757, 10, 4_011, 411, 441, 0, "43f0cf0fabd8e34c"),
    "nell-v1": (3_103, 14, 4_687, 414, 439, 0, "cd1f3939b3825f10"),
    "nell-v1-ind": (225, 14, 833, 101, 100, 0, "13c71517c6f7babf"),
    "nell-v2": (2_564, 88, 8_219, 922, 968, 0, "ddb5ccb1017b2d9f"),
    "nell-v2-ind": (2_086, 79, 4_586, 459, 476, 0, "d7d03dbc8c33f4f7"),
}
FILES = {"train.txt": b"a\tr\tb\nb\tr\tc\n", "valid.txt": b"a\tr\tc\n", "test.txt": b"c\tr\ta\n"}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_published_counts(benchmark_graph, name):
    graph = benchmark_graph(name)
    stats = graph.stats()
    counts = [stats[key] for key in ("entities", "relations", "train", "valid", "test", "unseen_test")]
    assert (*counts, graph.checksum[:16]) == PUBLISHED[name]
    assert graph.name == name


@pytest.mark.parametrize("name", ["kinship", "umls", "wn18rr", "fb237-v1"])
def test_column_order_is_checked_in_each_file(benchmark_graph, name):
    for path in fetch_benchmark_files(name):
        rows = read_triples(path).to_numpy()
        with pytest.raises(KgelibError, match=r"columns=\[0, 2, 1\]"):
            read_triples(rows[:, [0, 2, 1]])


@pytest.mark.parametrize(("name", "file"), [("fb15k-237", "test.txt"), ("wn11", "test.tsv")])
def test_rows_stay_as_published(benchmark_graph, name, file):
    graph = benchmark_graph(name)
    rows = [line.split() for line in Path(os.environ["KGELIB_DATA"], name, file).read_text().splitlines()]
    assert graph.decode_triples(graph.test).to_numpy().tolist() == [
        row[:3] for row in rows if row[3:] != ["-1"]
    ]
    negatives = graph.decode_triples(graph.negatives.get("test", graph.test[:0]))
    assert negatives.to_numpy().tolist() == [row[:3] for row in rows if row[3:] == ["-1"]]


def test_duplicates_unseen_entities_and_negatives_are_reported(benchmark_graph):
    assert "Duplicate triples kept in train: 2,220." in benchmark_graph("wn11").notes
    assert "Triples kept in test with an entity that training lacks: 210." in benchmark_graph("wn18rr").notes
    assert {k: len(v) for k, v in benchmark_graph("codex-s").negatives.items()} == {
        "valid": 1827,
        "test": 1828,
    }


class FailingHandler(SimpleHTTPRequestHandler):
    """Answers with each of `statuses` once, and then serves files."""

    statuses = None

    def do_GET(self):
        return self.send_error(self.statuses.pop()) if self.statuses else super().do_GET()


@pytest.fixture
def published_directory(tmp_path, monkeypatch):
    """The directory of a benchmark `toy` that a loopback server publishes, and an empty cache."""
    directory = tmp_path / "published" / "toy"
    directory.mkdir(parents=True)
    server = HTTPServer(("127.0.0.1", 0), partial(FailingHandler, directory=directory))
    monkeypatch.setattr(FailingHandler, "statuses", [])
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
    sources = []
    for file, content in FILES.items():
        (directory / file).write_bytes(content)
        url = f"http://127.0.0.1:{server.server_port}/{file}"
        sources.append(BenchmarkFile("toy", file, hashlib.sha256(content).hexdigest(), url))
    monkeypatch.setitem(BENCHMARKS, "toy", sources)
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("KGELIB_DATA", raising=False)
    Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield directory
    server.shutdown()
    server.server_close()


def test_downloads_once(published_directory):
    first = load_graph("toy")
    assert (first.entities, first.test.tolist()) == (["a", "b", "c"], [[2, 0, 0]])
    (published_directory / "train.txt").unlink()
    assert load_graph("TOY").checksum == first.checksum


def test_corrupt_download_is_rejected_and_not_kept(published_directory, tmp_path):
    (published_directory / "test.txt").write_bytes(b"c\tr\tb\n")
    with pytest.raises(KgelibError, match=r"test\.txt.*checksum is wrong.*KGELIB_DATA"):
        load_graph("toy")
    assert sorted(path.name for path in (tmp_path / "cache/toy").iterdir()) == ["train.txt", "valid.txt"]


def test_corrupt_cache_is_fetched_again(published_directory, tmp_path):
    first = load_graph("toy")
    (tmp_path / "cache/toy/train.txt").write_bytes(b"a\tr\tb\n")
    assert load_graph("toy").checksum == first.checksum


def test_failed_download_is_one_line(published_directory):
    (published_directory / "train.txt").unlink()
    with pytest.raises(KgelibError, match=r"\ACannot download .*HTTP 404.*KGELIB_DATA.*toy/train\.txt\.\Z"):
        load_graph("toy")


def test_download_is_retried(published_directory):
    FailingHandler.statuses += [503] * 5
    with pytest.raises(KgelibError, match="HTTP 503 Service Unavailable"):
        load_graph("toy")
    assert len(FailingHandler.statuses) == 2
    assert len(load_graph("toy").train) == 2


def test_local_directory_with_a_benchmark_name(published_directory, monkeypatch):
    monkeypatch.chdir(published_directory.parent)
    checksum = load_graph("toy").checksum
    (published_directory / "train.txt").write_bytes(b"b,r,c\na,r,b\n")
    assert load_graph("toy").checksum == checksum
    (published_directory / "train.txt").write_bytes(b"a,r,b\n")
    with pytest.raises(KgelibError, match=r"'toy' is ambiguous.*'\./toy'"):
        load_graph("toy")
    assert len(load_graph("./toy").train) == len(load_graph(Path("toy")).train) == 1
    (published_directory / "train.txt").unlink()
    assert load_graph("toy").checksum == checksum


def test_data_directory_is_checked_and_nothing_is_downloaded(published_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("KGELIB_DATA", str(published_directory.parent))
    assert len(load_graph("toy").train) == 2
    (published_directory / "test.txt").write_bytes(b"c\tr\tb\n")
    with pytest.raises(KgelibError, match="differs from the published file"):
        load_graph("toy")
    (published_directory / "test.txt").unlink()
    with pytest.raises(KgelibError, match=r"Cannot read .*test\.txt.*KGELIB_DATA"):
        load_graph("toy")
    assert not (tmp_path / "cache").exists()
