"""Training from given entity vectors."""

import numpy as np
import pandas as pd
import pytest

import kgelib

#: The learning rate leaves the initial weights as they are.
FROZEN = {"epochs": 1, "learning_rate": 1e-12, "threads": 1}


@pytest.fixture(scope="module")
def vectors(family):
    """Vectors for every second entity and one unknown label, in descending order."""
    labels = ["not in the graph", *family.entities[::2]][::-1]
    return pd.DataFrame(np.random.default_rng(0).normal(1, 0.1, (len(labels), 8)).astype("f4"), labels)


@pytest.mark.parametrize("form", ["frame", "column", "mapping", "npz", "parquet"])
def test_vectors_are_matched_by_label(family, vectors, form, tmp_path):
    np.savez(tmp_path / "v.npz", labels=vectors.index.tolist(), vectors=vectors)
    pd.DataFrame({"label": vectors.index, "vector": list(vectors.values)}).to_parquet(tmp_path / "v.parquet")
    sources = {"frame": vectors, "column": vectors.reset_index(), "mapping": vectors.T.to_dict("list")}
    model = kgelib.train(
        family, "complex", entity_vectors=sources.get(form, tmp_path / f"v.{form}"), **FROZEN
    )
    table = model.module.entity.detach().numpy()
    np.testing.assert_allclose(table[::2], vectors.loc[family.entities[::2]], atol=1e-6)
    assert np.abs(table[1::2] - vectors[:-1].mean().to_numpy()).max() < 0.01 < np.ptp(table[1::2, -1]) * 10
    assert model.record["settings"]["dim"] == 4
    assert model.record["entity_vectors"].items() >= {"matched": len(vectors) - 1, "unused": 1}.items()


def test_transe_epochs_start_from_the_vectors(family, vectors):
    first, second = (
        kgelib.train(family, "transh", entity_vectors=source, transe_epochs=1, **FROZEN).module.entity
        for source in (vectors, -vectors)
    )
    assert first.mean() > 0.1 and second.mean() < -0.1


def test_other_vectors_do_not_resume_a_checkpoint(family, vectors, tmp_path):
    for source in None, vectors, vectors[::-1], vectors * 2:
        kgelib.train(family, "complex", dim=4, entity_vectors=source, checkpoint=tmp_path, **FROZEN)
    assert len(list(tmp_path.glob("*.safetensors"))) == 3


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda frame: frame.iloc[:, :7], "7 columns, and an entity of ComplEx with dim=3 has 6"),
        (lambda frame: frame.reset_index(drop=True), "No label .* first label is '0'"),
        (lambda frame: frame.iloc[[0, 1, 0]], "repeats the label"),
        (lambda frame: frame.where(frame < 1.2), "missing or infinite value for"),
        (lambda frame: frame.assign(note="text"), "numeric vectors"),
        (lambda frame: {"a": [1, 2], "b": [1]}, "one length"),
        (lambda frame: frame[:0], "0 labels"),
        (lambda frame: frame.to_numpy(), "not ndarray"),
        (lambda frame: "vectors.csv", "expected .npz or .parquet"),
        (lambda frame: "absent.npz", "Cannot read entity_vectors from absent.npz"),
    ],
)
def test_invalid_vectors_are_an_error(family, vectors, transform, message):
    with pytest.raises(kgelib.KgelibError, match=message):
        kgelib.train(family, "complex", entity_vectors=transform(vectors), **FROZEN)


def test_a_models_embeddings_are_a_copy_that_starts_another(family, vectors):
    model = kgelib.train(family, "complex", entity_vectors=vectors, **FROZEN)
    embeddings = model.get_embeddings()
    np.testing.assert_allclose(embeddings.loc[vectors.index[:-1]], vectors[:-1], atol=1e-6)
    second = kgelib.train(family, "distmult", entity_vectors=embeddings, **FROZEN)
    np.testing.assert_allclose(second.get_embeddings(), embeddings, atol=1e-6)
    embeddings.iloc[:] = 0
    assert model.module.entity.all()
