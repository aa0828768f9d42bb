import pytest

from kgelib import KgelibError
from kgelib.experiments import on_demand, paths
from kgelib.experiments.catalogue import create_ablation_run


def test_a_run_outside_the_catalogue_is_trained_once_into_the_build_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "BUILD_DIRECTORY", tmp_path / "build")
    run = create_ablation_run(dataset="family", epochs=2, dim=16, batches=4)
    metrics = on_demand.get_results_for_runs([run], tmp_path / "records")[run].metrics
    monkeypatch.setattr(on_demand, "run_training_job", None)
    assert on_demand.get_results_for_runs([run], tmp_path / "records")[run].metrics == metrics
    assert [path.name for path in tmp_path.iterdir()] == ["build"]


def test_a_run_of_the_catalogue_is_never_trained(tmp_path):
    with pytest.raises(KgelibError, match="no run records"):
        on_demand.get_results_for_runs([create_ablation_run()], tmp_path)


def test_a_distance_model_is_rejected_for_the_papers_recipe():
    on_demand.check_bilinear_model("simple")
    with pytest.raises(KgelibError, match="model='rotate'"):
        on_demand.check_bilinear_model("rotate")
