import json

import pytest
from typer.testing import CliRunner

from kgelib import KgelibError
from kgelib.cli import app
from kgelib.experiments import catalogue, dataset_statistics, time_estimates, timings
from kgelib.experiments.catalogue import create_ablation_run
from kgelib.experiments.results import Results
from kgelib.experiments.runner import get_record_path
from kgelib.pipeline.records import read_record, write_record

SHORT, LONG, WIDE = (
    create_ablation_run(dataset="family", epochs=epochs, dim=dim, batches=4)
    for epochs, dim in ((2, 16), (5, 16), (2, 32))
)


@pytest.fixture
def reproduce(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run_command(runs, *arguments):
        monkeypatch.setattr(catalogue, "list_runs", lambda chapter=None: runs)
        result = CliRunner().invoke(app, ["reproduce", "--json", *arguments], catch_exceptions=False)
        return json.loads(result.stdout), result.stderr

    return run_command


def test_a_dry_run_lists_what_is_missing_and_writes_nothing(reproduce, tmp_path):
    output, stderr = reproduce([SHORT, WIDE], "--dry-run")
    assert [row["run"] for row in output["missing"]] == [SHORT.name, WIDE.name]
    assert "2 runs" in stderr
    assert not list(tmp_path.iterdir())


def test_it_records_the_dataset_statistics_and_only_the_missing_runs(reproduce, tmp_path):
    reproduce([SHORT])
    assert [row["run"] for row in reproduce([SHORT, WIDE])[0]["trained"]] == [WIDE.name]
    assert Results(tmp_path / "book/results").get_dataset_statistics("family")["data"]["relations"] == 7


def test_it_rewrites_statistics_that_lack_the_categories(reproduce, tmp_path, monkeypatch):
    monkeypatch.setitem(dataset_statistics.PAPER_GRAPHS, "family", "Family")
    reproduce([SHORT], "--results", ".")
    path, features = (
        dataset_statistics.get_statistics_path(tmp_path, "family"),
        Results(tmp_path).get_test_triple_features("family"),
    )
    write_record(path, read_record(path), {name: features[name] for name in features.keys() - {"category"}})
    reproduce([SHORT], "--results", ".")
    assert Results(tmp_path).get_test_triple_features("family").keys() == features.keys()


def test_retraining_estimates_its_time_and_reports_the_differences(reproduce, tmp_path):
    reproduce([SHORT], "--results", "old")
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "old").rglob("*")}
    report, stderr = reproduce([SHORT, WIDE], "--results", "new", "--compare", "old")
    assert stderr.index("1 run, roughly") < stderr.index("Recorded")
    assert "Left out: 1" in stderr
    [row] = report["differences"]
    assert (row["run"], row["difference"], row["within interval"]) == (SHORT.name, 0, True)
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "old").rglob("*")} == before
    with pytest.raises(KgelibError, match="another"):
        reproduce([SHORT], "--results", "old", "--compare", "old")


def test_an_estimate_scales_a_record_and_counts_a_shared_start_once(reproduce, tmp_path):
    reproduce([SHORT], "--results", ".")
    record = read_record(path := get_record_path(tmp_path, SHORT))
    write_record(path, record | {"history": [entry | {"seconds": 60} for entry in record["history"]]})
    estimate = time_estimates.estimate_training_time(
        [SHORT, LONG, WIDE, create_ablation_run()], Results(tmp_path)
    )
    assert list(estimate.seconds.values()) == pytest.approx([120, 180, 240, None])
    assert "9 min" in str(estimate)
    assert "besides 1" in str(estimate)


def test_an_estimate_expects_patience_to_stop_a_run_where_it_stopped_another(reproduce, tmp_path):
    reproduce([SHORT], "--results", ".")
    record = read_record(path := get_record_path(tmp_path, SHORT))
    history = [entry | {"seconds": 60} for entry in record["history"]]
    write_record(path, record | {"history": history, "stopped_by": "patience"})
    runs = [
        create_ablation_run(dataset="family", epochs=9, dim=16, dropout=0, **overrides)
        for overrides in ({"patience": 1}, {})
    ]
    assert [
        time_estimates.estimate_training_time([run], Results(tmp_path)).total for run in runs
    ] == pytest.approx([120, 540])


def test_timings_are_recorded_for_each_setting(reproduce, monkeypatch, tmp_path):
    monkeypatch.setattr(timings, "DATASET", "family")
    monkeypatch.setattr(timings, "DIMENSIONS", (16, 32))
    monkeypatch.setattr(timings, "NEGATIVES", (5,))
    measured, _ = reproduce([], "--timings", "--results", ".", "--threads", "1")
    assert len(measured["dimensions"]) == 2 * len(timings.MODELS)
    assert Results(tmp_path).get_epoch_seconds(create_ablation_run(dataset="family", negatives=5)) > 0
    assert Results(tmp_path).get_epoch_seconds(create_ablation_run(negatives=5)) is None


def test_growth_is_the_exponent():
    rows = [{"model": "m", "dim": dim, "seconds": 3 * dim**2} for dim in (2, 4, 16)]
    assert timings.fit_growth_exponent({"dimensions": rows}, "m") == pytest.approx(2)
