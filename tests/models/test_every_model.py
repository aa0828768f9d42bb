"""What users do with a model, for every built-in model."""

import numpy as np
import pandas as pd
import pytest
import torch

import kgelib
from kgelib.recipes.registry import resolve_settings
from kgelib.training import loop

AUTOGRAD_MODELS = ["hole", "rescal", "tucker", "quate", "dihedral", "crosse", "transh", "transr", "rotate"]
AUTOGRAD_MODELS += ["convkb", "capse", "rgcn"]
_NETWORK = {"filters": 8, "kernel": 3, "epochs": 4, "recipe": "softmax"}
SHORT_RUNS = {
    "paper": {"batches": 10, "valid_sample": 5, "test_sample": 1},
    "paper-1n": {"batch_size": 500, "valid_sample": 5, "test_sample": 1},
}
#: Where the small run below needs other settings.
SMALL = {
    "conve": _NETWORK,
    "interacte": _NETWORK,
    "capse": {"dim": 16, "epochs": 4},
    "minerva": {"dim": 16, "epochs": 2, "beam": 5, "path_length": 2},
}


@pytest.mark.parametrize("name", kgelib.MODELS)
def test_it_learns_and_is_the_same_after_saving(small_family, name, tmp_path):
    settings = {"recipe": "fast", "dim": 32, "epochs": 10, "batch_size": 100} | SMALL.get(name, {})
    trained = kgelib.train(small_family, name, validate_every=10, threads=1, **settings)
    assert trained.record["test"]["mrr"] > 0.3  # chance is under 0.05
    trained.save(tmp_path / "model")
    loaded = kgelib.load_model(tmp_path / "model")
    assert loaded.evaluate()["mrr"] == trained.record["test"]["mrr"]
    head, relation, tail = small_family.entities[0], small_family.relations[0], small_family.entities[1]
    for query in {"head": head, "relation": relation}, {"head": head, "tail": tail}:
        pd.testing.assert_frame_equal(loaded.predict(**query), trained.predict(**query))
    assert np.isfinite(loaded.missing_links(relation, top=3)["score"]).sum() == 3
    assert 0 < loaded.predict(head, relation, top=1, probability=True)["probability"][0] < 1


@pytest.mark.parametrize("name", [*AUTOGRAD_MODELS, "minerva"])
def test_it_resumes_exactly(small_family, name, tmp_path, monkeypatch):
    options = {"dim": 6, "final_rate": 1, "validate_every": 2, "batch_size": 400, "threads": 1}
    options |= {"valid_sample": 20, "test_sample": 1}
    if kgelib.MODELS[name].starts_from_transe:
        options["transe_epochs"] = 2
    uninterrupted = kgelib.train(small_family, name, epochs=4, **options)
    kgelib.train(small_family, name, epochs=2, checkpoint=tmp_path, **options)
    trained, epoch = [], loop.run_epoch
    monkeypatch.setattr(
        loop, "run_epoch", lambda trainer, n, seed: trained.append(n) or epoch(trainer, n, seed)
    )
    resumed = kgelib.train(small_family, name, epochs=4, checkpoint=tmp_path, **options)
    assert trained == [*range(1, 1 + (resumed.record["settings"]["transe_epochs"] or 0)), 3, 4]
    torch.testing.assert_close(resumed.module.state_dict(), uninterrupted.module.state_dict(), atol=0, rtol=0)


def test_rescal_raises_where_a_batch_of_its_matrices_cannot_fit(family, monkeypatch):
    # 1,000 matrices of 200 x 200 floats are 160 MB, and so is their gradient. The model is under 3 MB.
    monkeypatch.setattr("kgelib.training.memory.get_available_bytes", lambda: 300e6)
    with pytest.raises(kgelib.KgelibError, match="GB of memory"):
        kgelib.train(family, "rescal", "paper", batch_size=1000, epochs=1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("capse", {"routing": 3, "negatives": 300, "batch_size": 1000}),
        ("minerva", {"rollouts": 1000}),
        ("rgcn", {"layers": 1000}),
    ],
)
def test_a_step_that_cannot_fit_raises(family, name, options, monkeypatch):
    monkeypatch.setattr("kgelib.training.memory.get_available_bytes", lambda: 300e6)
    with pytest.raises(kgelib.KgelibError, match="GB of memory"):
        kgelib.train(family, name, epochs=1, **options)


@pytest.mark.parametrize("recipe", ["paper", "paper-1n"])
@pytest.mark.parametrize("name", AUTOGRAD_MODELS)
def test_the_other_regimes_lower_its_loss_or_raise(family, name, recipe):
    if (name, recipe) == ("crosse", "paper"):
        with pytest.raises(kgelib.KgelibError, match="crosse needs reciprocal relations"):
            kgelib.train(family, name, recipe)
        return
    options = resolve_settings("fast", name, family.stats(), {}).options.model_dump()
    history = kgelib.train(
        family, name, recipe, dim=8, epochs=2, threads=1, **options | SHORT_RUNS[recipe]
    ).record["history"]
    assert history[1]["loss"] < history[0]["loss"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("minerva", {"recipe": "paper"}, "recipe for minerva"),
        ("minerva", {"rollouts": 1}, "needs at least 2"),
        ("minerva", {"reciprocal": False}, "needs reciprocal relations"),
        ("rgcn", {"recipe": "paper"}, "rgcn needs layers"),
        ("rgcn", {"block": 4, "bases": 2}, "either bases or block"),
        ("rgcn", {"block": 5}, "multiple of block"),
        ("rotate", {"norm": 2}, "norm=2 has no effect on rotate"),
        ("rotate", {"margin": None}, "needs a margin"),
        ("rotate", {"transe_epochs": 1}, "holds no translations"),
        ("complex", {"temperature": 1}, "no effect on the loss 'softmax'"),
        ("convkb", {"kernel": 3}, "kernel=3 has no effect on convkb"),
    ],
)
def test_unsupported_settings_raise(family, name, options, message):
    with pytest.raises(kgelib.KgelibError, match=message):
        kgelib.train(family, name, **options)


@pytest.mark.parametrize("name", ["transr", "convkb", "rgcn", "minerva"])
def test_it_takes_new_entities_and_relations(small_family, name):
    first = kgelib.train(small_family, name, dim=8, epochs=1, valid_sample=5, test_sample=1, threads=1)
    new_triples = pd.DataFrame({"head": ["new"], "relation": ["knows"], "tail": [small_family.entities[0]]})
    updated = kgelib.update(first, new_triples, epochs=1, learning_rate=1e-9, threads=1)
    torch.testing.assert_close(updated.module.entity[:-1], first.module.entity)
    assert len(updated.predict("new", "knows", top=3)) == 3


def test_a_start_from_transe_takes_its_embeddings(family):
    options = {"dim": 8, "seed": 3, "threads": 1}
    transe = kgelib.train(family, "transe", epochs=5, **options).module
    later = kgelib.train(family, "transr", transe_epochs=5, epochs=1, learning_rate=1e-12, **options).module
    queries = torch.arange(4), torch.tensor([0, 1, 8, 9])
    torch.testing.assert_close(later.score_answers(*queries), transe.score_answers(*queries))
