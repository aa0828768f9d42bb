import pytest

from kgelib.experiments import paths


@pytest.fixture(autouse=True)
def build(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "BUILD_DIRECTORY", tmp_path / "build")
    return paths.BUILD_DIRECTORY
