"""The chapters' papermill parameters, tested by running each chapter's source in this process."""

from pathlib import Path

import jupytext
import pytest

import kgelib
from kgelib import KgelibError
from kgelib.experiments import paths
from kgelib.experiments.on_demand import BILINEAR_MODELS

NOTEBOOK_DIRECTORY = Path(__file__).parents[2] / "notebooks"
#: About ten times the MRR of a random ranking of the 514 entities of `family`.
MIN_LEARNED_MRR = 0.13


def run_chapter(name, *, stop_at_tag=None, **parameters):
    """Run the chapter `name` with `parameters` injected as papermill does, and return its variables.

    The first cell that has the tag `stop_at_tag`, and all cells after it, are skipped.
    """
    namespace = {}
    for cell in jupytext.read(NOTEBOOK_DIRECTORY / f"{name}.py").cells:
        tags = cell.metadata.get("tags", [])
        if stop_at_tag in tags:
            break
        if cell.cell_type == "code":
            exec(cell.source, namespace)
        if "parameters" in tags:
            assert parameters.keys() <= namespace.keys()
            namespace |= parameters
    return namespace


@pytest.fixture(autouse=True)
def build_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "BUILD_DIRECTORY", tmp_path / "build")
    return paths.BUILD_DIRECTORY


@pytest.fixture
def graph_file(tmp_path, family):
    path = tmp_path / "relatives.csv"
    family.to_frame().to_csv(path, index=False)
    return str(path)


def test_model_chapter_trains_another_model_on_another_graph(graph_file):
    record = run_chapter("20_model", dataset=graph_file, model="simple", epochs=20)["trained"].record
    assert (record["model"], record["recipe"], len(record["history"])) == ("simple", "paper", 20)
    assert "relatives" in record["dataset"]
    assert record["test"]["mrr"] > MIN_LEARNED_MRR


def test_model_chapter_gives_a_distance_model_its_default_recipe():
    record = run_chapter("20_model", model="rotate", epochs=4)["trained"].record
    assert (record["model"], record["recipe"]) == ("rotate", "fast")
    assert record["test"]["mrr"] > MIN_LEARNED_MRR


@pytest.mark.parametrize(
    ("chapter", "parameters"),
    [
        ("25_training", {"model": "rotate"}),
        ("35_patterns", {"models": "simple,rotate"}),
        ("55_dropout", {"model": "transe"}),
        ("60_negatives", {"model": "conve"}),
    ],
)
def test_chapter_about_the_paper_recipe_rejects_an_unsuited_model(chapter, parameters):
    with pytest.raises(KgelibError, match=r"does not suit.*complex-inverse, simple"):
        run_chapter(chapter, **parameters)


@pytest.mark.parametrize("model", BILINEAR_MODELS)
def test_every_accepted_model_learns_under_the_paper_recipe(model, small_family):
    settings = {"dim": 32, "batches": 10, "negatives": 10, "epochs": 40, "validate_every": 40}
    trained = kgelib.train(small_family, model, "paper", threads=1, progress=False, **settings)
    assert trained.record["test"]["mrr"] > 0.2  # chance is under 0.05


@pytest.mark.parametrize(
    ("chapter", "parameters", "setting", "expected"),
    [
        ("55_dropout", {"rates": "0,0.25,0.5"}, "dropout", {0, 0.25, 0.5}),
        ("60_negatives", {"negatives": "[2, 3]", "model": "simple"}, "negatives", {2, 3}),
    ],
)
def test_sweep_chapter_trains_other_values_on_another_graph(
    chapter, parameters, setting, expected, graph_file, build_directory
):
    record_paths = set(paths.RESULTS_DIRECTORY.glob("*"))
    frame = run_chapter(chapter, stop_at_tag="live", dataset=graph_file, epochs=2, **parameters)["frame"]

    assert set(frame[setting]) == expected
    assert set(frame["model"]) == {parameters.get("model", "complex-inverse")}
    assert set(frame["label"]) == {"short run: 2 of 1,500 epochs"}
    assert len(list(build_directory.glob("runs/*/record.json"))) == len(expected)
    assert len(list(build_directory.glob("figures/figure-*-relatives.csv.pdf"))) == 1
    assert set(paths.RESULTS_DIRECTORY.glob("*")) == record_paths


@pytest.mark.parametrize("rates", ["", "0.1;0.2", [], ["a"]])
def test_dropout_chapter_rejects_malformed_rates(rates):
    with pytest.raises(KgelibError, match="values of dropout"):
        run_chapter("55_dropout", rates=rates)
