"""Training runs on a CUDA device, against the CPU."""

import numpy as np
import pandas as pd
import pytest
import torch

import kgelib
from kgelib.data.query_index import QueryIndex
from kgelib.evaluation.ranking import compute_rank_counts
from kgelib.recipes.registry import resolve_settings
from kgelib.training.factory import create_model, create_trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
NETWORK = {"filters": 8, "kernel": 3, "epochs": 5, "recipe": "softmax"}
SMALL = {
    "conve": NETWORK,
    "interacte": NETWORK,
    "capse": {"dim": 16, "epochs": 4},
    "minerva": {"dim": 16, "epochs": 2, "beam": 5, "path_length": 2},
}
#: From an empty accumulator, Adagrad would turn rounding in a tiny gradient into a full step.
SHARED = {"accumulator": 1e-4, "negatives": 50, "mixed_precision": False, "batch_size": 1700}
REGIMES = {
    "sampled": ("paper", {"dropout": 0, "batches": 5, "lazy_l2": False}),
    "1-n": ("paper-1n", {"dropout": 0, "batch_size": 1000, "mixed_precision": False}),
    "1-x": ("paper-1n", {"dropout": 0, "regime": "1-x", "negatives": 20, "mixed_precision": False}),
    "shared": ("fast", SHARED | {"filter_negatives": True, "dura": 0.02, "relation_prediction": 1}),
}


@pytest.mark.parametrize("regime", REGIMES)
def test_a_regime_takes_the_steps_that_it_takes_on_the_cpu(family, regime):
    recipe, overrides = REGIMES[regime]
    settings = resolve_settings(
        recipe, "complex-inverse", family.stats(), overrides | {"dim": 20, "init": "uniform"}
    )
    models = [create_model("complex-inverse", family, settings).to(device) for device in ("cuda", "cpu")]
    cuda_result, cpu_result = (
        create_trainer(model, family, settings, model.entity.is_cuda).train_epoch(np.random.default_rng(0))
        for model in models
    )
    assert cuda_result == pytest.approx(cpu_result, rel=1e-5)
    torch.testing.assert_close(models[0].entity.cpu(), models[1].entity, atol=1e-4, rtol=0)


def test_ranks_and_ties_are_the_cpus(family):
    model = create_model("complex", family, resolve_settings("fast", "complex", family.stats(), {"dim": 4}))
    with torch.no_grad():
        for table in model.parameters():
            table.random_(-2, 3)  # integers sum alike in any order, and tie often
    known = QueryIndex(family, family.triples)
    cpu_result = compute_rank_counts(model, family.test, known)
    assert cpu_result.get_tie_counts().any()
    np.testing.assert_equal(
        compute_rank_counts(model.cuda(), family.test, known, chunk_size=50).counts, cpu_result.counts
    )


@pytest.mark.parametrize("name", kgelib.MODELS)
def test_a_model_learns_and_answers_as_its_saved_copy_does_on_the_cpu(family, name, tmp_path):
    settings = {"recipe": "fast", "dim": 32, "epochs": 10, "validate_every": 10} | SMALL.get(name, {})
    trained = kgelib.train(family, name, device="cuda", threads=1, **settings)
    assert trained.record["test"]["mrr"] > 0.3  # chance is under 0.03
    assert trained.record["processor"] == torch.cuda.get_device_name()
    trained.save(tmp_path / "model")
    loaded = kgelib.load_model(tmp_path / "model")
    assert loaded.evaluate()["mrr"] == pytest.approx(trained.record["test"]["mrr"], abs=0.005)
    head, relation, tail = family.decode_triples(family.test[:1]).iloc[0]
    for call in (
        lambda model: model.predict(head, relation, top=3)["score"],
        lambda model: model.predict(head=head, tail=tail, top=3)["score"],
        lambda model: model.missing_links(relation, top=3)["score"],
        lambda model: model.score([(head, relation, tail)]),
    ):
        np.testing.assert_allclose(call(trained), call(loaded), rtol=1e-3, atol=1e-3)
    updated = kgelib.update(
        trained, pd.DataFrame([{"head": "new", "relation": relation, "tail": tail}]), epochs=1, device="cuda"
    )
    assert updated.record["test"]["mrr"] > 0.2


def test_every_other_call_works_on_a_model_that_is_still_on_the_device(family, tmp_path):
    trained = kgelib.train(family, "complex", dim=32, epochs=5, device="cuda", threads=1)
    trained.save(tmp_path / "model")
    loaded = kgelib.load_model(tmp_path / "model")
    triple = family.decode_triples(family.test[:1]).iloc[0]
    for call in (
        lambda model: model.similar(triple["head"]),
        lambda model: model.explain(*triple),
        lambda model: model.predict(*triple.iloc[:2], top=1, probability=True),
        lambda model: pd.DataFrame(model.probability([tuple(triple)])),
        lambda model: pd.DataFrame([model.evaluate_relations(), model.evaluate_classification()]),
    ):
        pd.testing.assert_frame_equal(call(trained), call(loaded), rtol=0.01)
    exports = trained.export(tmp_path / "there"), loaded.export(tmp_path / "here")
    assert all(
        cuda_result.read_bytes() == cpu_result.read_bytes()
        for cuda_result, cpu_result in zip(*exports, strict=True)
    )


@pytest.mark.parametrize("recipe", ["paper", "paper-1n", "fast"])
def test_a_run_resumes_exactly(family, recipe, tmp_path):
    options = {"dim": 20, "final_rate": 1, "validate_every": 2, "device": "cuda"}
    uninterrupted = kgelib.train(family, "complex-inverse", recipe, epochs=4, **options)
    kgelib.train(family, "complex-inverse", recipe, epochs=2, checkpoint=tmp_path, **options)
    resumed = kgelib.train(family, "complex-inverse", recipe, epochs=4, checkpoint=tmp_path, **options)
    assert resumed.record["compiled"] == (recipe == "paper")
    torch.testing.assert_close(resumed.module.state_dict(), uninterrupted.module.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_divergence_is_an_error(family, recipe):
    with pytest.raises(kgelib.KgelibError, match="diverged"):
        kgelib.train(family, "complex-inverse", recipe, dim=20, epochs=3, learning_rate=1e30, device="cuda")


def test_the_pairwise_regime_names_a_recipe_that_runs_on_cuda(family):
    with pytest.raises(kgelib.KgelibError, match="'fast' runs anywhere"):
        kgelib.train(family, "transe", device="cuda")
