import errno
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kgelib
from kgelib import KgelibError
from kgelib.data.family import family_graph
from kgelib.prediction import serialization


def train_model(graph, name="complex", **settings):
    return kgelib.train(graph, name, "fast", dim=6, epochs=1, threads=1, **settings)


@pytest.fixture(scope="module")
def graph():
    return family_graph(families=1)


@pytest.fixture(scope="module")
def models(graph):
    return [train_model(graph, seed=seed) for seed in range(4)]


def is_same_model(first, second):
    weights = zip(first.module.parameters(), second.module.parameters(), strict=True)
    return first.graph.checksum == second.graph.checksum and all(torch.equal(*pair) for pair in weights)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    labels=st.lists(
        st.text(min_size=1).filter(lambda s: s == s.strip()), min_size=3, max_size=8, unique=True
    ),
    name=st.sampled_from(["complex", "complex-inverse", "simple", "cp", "distmult", "transe"]),
    reciprocal=st.booleans(),
    seed=st.integers(0, 100),
)
def test_a_saved_model_comes_back_the_same(tmp_path_factory, labels, name, reciprocal, seed):
    rows = np.random.default_rng(seed).integers(0, (len(labels), 2, len(labels)), (8, 3))
    graph = kgelib.Graph("g", labels, labels[:2], rows[:5], rows[5:6], rows[6:], {"test": rows[:1, ::-1] % 2})
    model, directory = (
        train_model(graph, name, reciprocal=reciprocal, seed=seed),
        tmp_path_factory.mktemp("model"),
    )
    model.save(directory)
    loaded = kgelib.load_model(directory)
    assert is_same_model(model, loaded) and loaded.record == model.record and loaded.graph.entities == labels
    np.testing.assert_array_equal(loaded.graph.negatives["test"], graph.negatives["test"])
    pd.testing.assert_frame_equal(loaded.predict(labels, labels[0]), model.predict(labels, labels[0]))


def test_calibrations_are_saved(graph, tmp_path):
    trained = train_model(graph)
    calibrations = {"links": trained.calibrate()}
    trained.save(tmp_path)
    assert kgelib.load_model(tmp_path).calibrations == calibrations


def test_a_moved_model_predicts_in_a_new_process_and_outlives_a_kill(graph, tmp_path):
    graph.to_frame().to_csv(tmp_path / "data.csv", index=False)
    model = train_model(tmp_path / "data.csv")
    model.save(tmp_path / "here")
    (tmp_path / "data.csv").unlink()
    directory = (tmp_path / "here").rename(tmp_path / "there")
    script = """if True:
        import os, pathlib, signal, sys, kgelib
        model = kgelib.load_model(sys.argv[1])
        print(*model.predict("family0_person00", "parent_of", top=1000)["tail"], flush=True)
        model.module.entity.data += 1
        pathlib.Path.write_text = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        model.save(sys.argv[1], overwrite=True)
    """
    process = subprocess.run([sys.executable, "-c", script, directory], capture_output=True, text=True)
    assert process.returncode == -signal.SIGKILL
    expected = list(model.predict("family0_person00", "parent_of", top=1000)["tail"])
    assert process.stdout.split() == expected and len(expected) < len(graph.entities)
    assert is_same_model(kgelib.load_model(directory), model)
    model.save(directory, overwrite=True)
    assert len(list(directory.iterdir())) == 2


@pytest.mark.parametrize("failing_call", [1, 2])
def test_a_full_disk_leaves_the_previous_model(models, tmp_path, monkeypatch, failing_call):
    old, new = models[:2]
    old.save(tmp_path)
    files, calls = set(tmp_path.iterdir()), iter(range(1, 9))

    def fail_fsync(_):
        if next(calls) == failing_call:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(KgelibError, match="No space left"):
        new.save(tmp_path, overwrite=True)
    assert is_same_model(kgelib.load_model(tmp_path), old) and set(tmp_path.iterdir()) == files


def test_a_model_is_overwritten_only_when_asked(models, tmp_path):
    old, new = models[:2]
    old.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(KgelibError, match="already holds a model"):
        new.save(tmp_path)
    with pytest.raises(KgelibError, match="is a file"):
        new.save(tmp_path / "notes.txt", overwrite=True)
    assert is_same_model(kgelib.load_model(tmp_path), old)
    new.save(tmp_path, overwrite=True)
    assert is_same_model(kgelib.load_model(tmp_path), new) and (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("*.json", lambda data: data[:100], "damaged"),
        ("*.json", lambda data: b"[]", "damaged"),
        ("*.json", lambda data: data.replace(b"person01", b"person0x"), "labels and triples"),
        ("*.json", lambda data: json.dumps(json.loads(data) | {"format": 99}).encode(), "Upgrade kgelib"),
        ("*.json", None, "not a saved model"),
        ("*.safetensors", lambda data: data[:-10], "damaged"),
        ("*.safetensors", lambda data: data[:2000] + bytes([data[2000] ^ 1]) + data[2001:], "has changed"),
        ("*.safetensors", None, "missing"),
    ],
)
def test_a_damaged_model_is_one_clear_error(models, tmp_path, pattern, damage, message):
    models[0].save(tmp_path)
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(KgelibError, match=message):
        kgelib.load_model(tmp_path)


def save_concurrently(models, directory, overwrite):
    """Save each model from its own thread, and return the models whose save succeeded."""
    barrier = Barrier(len(models))

    def save_model(model):
        barrier.wait()
        model.save(directory, overwrite)

    with ThreadPoolExecutor(len(models)) as executor:
        errors = [future.exception() for future in [executor.submit(save_model, model) for model in models]]
    assert all("already holds a model" in str(error) for error in errors if error)
    return [model for model, error in zip(models, errors, strict=True) if not error]


@pytest.mark.parametrize(("overwrite", "success_count"), [(True, 4), (False, 1)])
def test_concurrent_saves_leave_one_complete_model(models, tmp_path, overwrite, success_count):
    for trial in range(4):
        directory = tmp_path / str(trial)
        saved_models = save_concurrently(models, directory, overwrite)
        assert len(saved_models) == success_count
        loaded = kgelib.load_model(directory)
        assert any(is_same_model(loaded, model) and loaded.record == model.record for model in saved_models)
        assert len(list(directory.iterdir())) == 2


@pytest.mark.parametrize("step", ["read_tensors", "_compute_crc32"])
def test_a_save_during_a_load_gives_the_new_model(models, tmp_path, monkeypatch, step):
    old, new = models[:2]
    old.save(tmp_path)
    read_file = getattr(serialization, step)

    def save_then_read(path):
        monkeypatch.undo()
        new.save(tmp_path, overwrite=True)
        return read_file(path)

    monkeypatch.setattr(serialization, step, save_then_read)
    assert is_same_model(kgelib.load_model(tmp_path), new)


def test_a_calibration_is_added_only_to_the_model_that_it_was_fitted_for(graph, models, tmp_path):
    model = train_model(graph, seed=9)
    model.save(tmp_path)
    calibrations = {"links": model.calibrate()}
    serialization.save_calibrations(tmp_path, model.record, calibrations)
    assert kgelib.load_model(tmp_path).calibrations == calibrations
    models[0].save(tmp_path, overwrite=True)
    serialization.save_calibrations(tmp_path, model.record, calibrations)
    assert not kgelib.load_model(tmp_path).calibrations
