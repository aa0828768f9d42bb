import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kgelib
from kgelib import KgelibError

FORMATS = ["numpy", "parquet", "projector"]
LABELS = [
    "NA",
    "nan",
    "null",
    "None",
    "007",
    "7",
    "7.0",
    "Apple",
    "apple",
    "<b>x</b>",
    "$a^$",
    "=1+1",
    'é,"q',
]


def train_model(reciprocal):
    frame = pd.DataFrame({"head": LABELS, "relation": "r", "tail": LABELS[1:] + LABELS[:1]})
    return kgelib.train(frame, "complex", dim=6, epochs=1, threads=1, reciprocal=reciprocal)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.iterdir()}


def read_export(format, stem):
    if format == "numpy":
        with np.load(f"{stem}.npz", allow_pickle=False) as file:
            return file["labels"].tolist(), file["vectors"]
    if format == "parquet":
        frame = pd.read_parquet(f"{stem}.parquet")
        return list(frame["label"]), np.stack(frame["vector"])
    assert f'tensor_path: "{stem.name}.tsv"' in (stem.parent / "projector_config.pbtxt").read_text()
    labels = Path(f"{stem}_labels.txt").read_text(encoding="utf-8").splitlines()
    return labels, np.loadtxt(f"{stem}.tsv", np.float32, delimiter="\t", ndmin=2)


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_keeps_labels_and_every_bit(tmp_path, format):
    train_model(reciprocal=True).save(tmp_path / "model")
    model = kgelib.load_model(tmp_path / "model")
    files = model.export(tmp_path / "out", format)
    assert set(files) == set((tmp_path / "out").iterdir())
    for name, labels, table in (
        ("entities", sorted(LABELS), model.module.entity),
        ("relations", ["r"], model.module.relation[:1]),
        ("reciprocal_relations", ["r"], model.module.relation[1:]),
    ):
        exported_labels, vectors = read_export(format, tmp_path / "out" / name)
        assert exported_labels == labels
        np.testing.assert_array_equal(vectors, table.detach())
    files[0].unlink()
    with pytest.raises(KgelibError, match="exists already"):
        model.export(tmp_path / "out", format)
    assert not files[0].exists()
    assert model.export(tmp_path / "out", format, overwrite=True) == files


@pytest.mark.parametrize("format", FORMATS)
def test_overwriting_deletes_the_previous_exports_in_every_format(tmp_path, format):
    previous_model = train_model(reciprocal=True)
    for previous_format in FORMATS:
        previous_model.export(tmp_path, previous_format)
    files = train_model(reciprocal=False).export(tmp_path, format, overwrite=True)
    assert set(tmp_path.iterdir()) == set(files)


def test_overwriting_keeps_a_users_files_of_the_same_names(tmp_path):
    for name in (
        "entities.tsv",
        "entities_labels.txt",
        "projector_config.pbtxt",
        "reciprocal_relations.parquet",
    ):
        (tmp_path / name).write_text("user data")
    pd.DataFrame({"label": ["a"], "type": ["b"]}).to_parquet(tmp_path / "entities.parquet")
    np.savez(tmp_path / "reciprocal_relations.npz", ids=np.arange(3))
    user_files = read_files(tmp_path)
    train_model(reciprocal=False).export(tmp_path, "numpy", overwrite=True)
    assert user_files.items() < read_files(tmp_path).items()


def test_a_failed_export_keeps_the_previous_one(tmp_path, monkeypatch):
    train_model(reciprocal=True).export(tmp_path, "numpy")
    previous_files = read_files(tmp_path)

    def fail_on_relations(file, labels, vectors):
        if len(labels) == 1:
            raise OSError(28, os.strerror(28))

    monkeypatch.setattr(np, "savez", fail_on_relations)
    with pytest.raises(KgelibError, match="No space left"):
        train_model(reciprocal=False).export(tmp_path, "numpy", overwrite=True)
    assert read_files(tmp_path) == previous_files
