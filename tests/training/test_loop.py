"""Complete runs: seeds, interruption, early stopping and edge cases."""

import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import kgelib
from kgelib.evaluation.baseline import evaluate_frequency_baseline
from kgelib.recipes.registry import resolve_settings
from kgelib.training import loop
from kgelib.training.history import History

TRILINEAR = ["complex-inverse", "simple", "cp", "distmult", "complex"]
#: Each has dropout or sampled negatives, and a decaying learning rate.
RUNS = {
    "paper": {"batches": 7, "final_rate": 0.1},
    "paper-1n": {"batch_size": 500, "final_rate": 0.1},
    "fast": {"negatives": 50, "batch_size": 500, "final_rate": 0.1},
}


def train(graph, recipe="paper", **options):
    options = {"dim": 20, "epochs": 4, "validate_every": 1, "threads": 1} | RUNS[recipe] | options
    return kgelib.train(graph, "complex-inverse", recipe, **options)


def assert_same(first, second):
    torch.testing.assert_close(first.module.state_dict(), second.module.state_dict(), atol=0, rtol=0)
    histories = ([{**entry, "seconds": 0} for entry in model.record["history"]] for model in (first, second))
    assert next(histories) == next(histories)


def run_in_new_process(code, **environment):
    prelude = "import kgelib, os, sys\nfrom kgelib.training import loop\n"
    return subprocess.run([sys.executable, "-c", prelude + code], env=os.environ | environment, check=False)


def format_training_code(recipe, **options):
    options = {"dim": 20, "epochs": 4, "validate_every": 1} | RUNS[recipe] | options
    return f"kgelib.train('family', 'complex-inverse', {recipe!r}, **{options!r})"


@pytest.fixture
def default_sigint_handler():
    """A background job inherits an ignored SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_a_seed_gives_the_same_weights_in_any_process(family, tmp_path):
    code = "\n".join(f"{format_training_code(recipe)}.save({str(tmp_path / recipe)!r})" for recipe in RUNS)
    assert run_in_new_process(code, PYTHONHASHSEED="12345").returncode == 0
    for recipe in RUNS:
        assert_same(kgelib.load_model(tmp_path / recipe), train(family, recipe))
    assert not torch.equal(train(family, seed=1).module.entity, train(family).module.entity)


def test_training_leaves_the_callers_random_state_and_threads_alone(family):
    before = torch.get_rng_state(), torch.get_num_threads()
    train(family, "paper-1n", threads=3, epochs=1)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("recipe", RUNS)
@pytest.mark.usefixtures("default_sigint_handler")
def test_ctrl_c_loses_nothing_and_changes_nothing(family, tmp_path, monkeypatch, recipe, compiled):
    expected = train(family, recipe, compiled=compiled)
    trained_epochs, run_epoch = [], loop.run_epoch

    def interrupt_epoch(trainer, number, seed):
        trained_epochs.append(number)
        if number == 2:
            signal.raise_signal(signal.SIGINT)
        return run_epoch(trainer, number, seed)

    monkeypatch.setattr(loop, "run_epoch", interrupt_epoch)
    with pytest.raises(KeyboardInterrupt):
        train(family, recipe, compiled=compiled, checkpoint=tmp_path)
    assert_same(train(family, recipe, compiled=compiled, checkpoint=tmp_path), expected)
    assert trained_epochs == [1, 2, 3, 4]


def test_a_run_killed_while_it_saves_resumes_from_the_checkpoint_before(family, tmp_path, monkeypatch):
    killed = run_in_new_process(
        "loop.CHECKPOINT_SECONDS, saves = 0, []\n"
        "os.fsync = lambda f: saves.append(f) or len(saves) == 3 and (os.truncate(f, 99), os._exit(9))\n"
        + format_training_code("paper", checkpoint=str(tmp_path))
    )
    assert killed.returncode == 9
    expected, trained_epochs, run_epoch = train(family), [], loop.run_epoch
    monkeypatch.setattr(
        loop, "run_epoch", lambda trainer, n, seed: trained_epochs.append(n) or run_epoch(trainer, n, seed)
    )
    assert_same(train(family, checkpoint=tmp_path), expected)
    assert trained_epochs == [3, 4]
    assert len(list(tmp_path.iterdir())) == 1


def test_a_full_disk_is_an_error_that_keeps_the_last_checkpoint(family, tmp_path, monkeypatch):
    def fail_fsync(file):
        raise OSError(28, "No space left on device")

    train(family, final_rate=1, epochs=2, checkpoint=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(kgelib.KgelibError, match="No space left"):
        train(family, final_rate=1, checkpoint=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_longer_run_goes_on_from_a_shorter_one_but_not_the_reverse(family, tmp_path):
    options = {"final_rate": 1, "validate_every": 2}
    train(family, epochs=3, checkpoint=tmp_path, **options)
    assert_same(train(family, epochs=5, checkpoint=tmp_path, **options), train(family, epochs=5, **options))
    with pytest.raises(kgelib.KgelibError, match="is at epoch 5"):
        train(family, epochs=4, checkpoint=tmp_path, **options)
    # Other settings are another run, with a checkpoint of its own.
    assert_same(train(family, l2=0.5, checkpoint=tmp_path), train(family, l2=0.5))


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_early_stopping_returns_the_best_model(family, recipe):
    model = train(family, recipe, epochs=200, patience=2, final_rate=1, learning_rate=1)
    record = model.record
    mrrs = [entry["valid_mrr"] for entry in record["history"]]
    assert record["stopped_by"] == "patience"
    assert record["best_epoch"] == np.argmax(mrrs) + 1 == len(mrrs) - 2
    assert model.evaluate("valid")["mrr"] == max(mrrs) > mrrs[-1]
    assert model.evaluate("test")["mrr"] == pytest.approx(record["test"]["mrr"])


@pytest.mark.parametrize(
    ("mrrs", "limits", "reason"),
    [
        ([0.1, 0.2, 0.2005, 0.2009], {"patience": 2, "min_gain": 0.001}, "patience"),
        ([0.1, 0.2, 0.2005, 0.2011], {"patience": 2, "min_gain": 0.001}, None),
        ([0.2, 0.1], {"patience": 2}, None),
        ([0.1, 0.2], {"max_minutes": 1}, "time"),
        ([0.1, 0.2], {"epochs": 2}, "epochs"),
    ],
)
def test_why_a_run_stops(family, mrrs, limits, reason):
    history = History([{"epoch": i + 1, "seconds": 30, "valid_mrr": mrr} for i, mrr in enumerate(mrrs)])
    assert history.get_stop_reason(resolve_settings("paper", "simple", family.stats(), limits)) == reason


@pytest.mark.parametrize("recipe", RUNS)
@pytest.mark.parametrize("name", TRILINEAR)
def test_an_odd_dimension_and_a_last_batch_of_one_run(name, recipe):
    chain = pd.DataFrame({"head": list("abcde"), "relation": "r", "tail": list("bcdef"), "split": "train"})
    size = 4 if recipe == "paper" else 9
    model = kgelib.train(chain, name, recipe, dim=17, batch_size=size, epochs=2)
    assert np.isfinite(model.score(chain)).all()
    assert model.record["test"] is None


@pytest.mark.parametrize("name", TRILINEAR)
def test_every_trilinear_model_learns_on_default_settings(small_family, name):
    assert kgelib.train(small_family, name).record["test"]["mrr"] > 0.6


def test_the_default_learns_a_relations_usual_answers_from_one_triple_an_entity(benchmark_graph):
    benchmark = benchmark_graph("fb15k-237")
    keep_mask = np.random.default_rng(0).random(len(benchmark.train)) < 0.03
    graph = kgelib.load_graph(benchmark.decode_triples(benchmark.train[keep_mask]))
    mrr = kgelib.train(graph, "complex", epochs=3).evaluate("valid")["mrr"]
    assert mrr > 0.7 * evaluate_frequency_baseline(graph, graph.valid)["mrr"]  # init="normal" reaches 0.4


@pytest.mark.parametrize("name", ["simple", "complex-inverse"])
def test_a_triple_and_its_false_reverse_are_both_fitted(name):
    pairs = pd.DataFrame({"head": ["a", "b"], "relation": "r", "tail": ["b", "a"]})
    # Only replacing both entities gives the reverse, so this takes the loss that sees every pair.
    model = kgelib.train(pairs[:1], name, "paper-1n", epochs=150, label_smoothing=0, dropout=0)
    true, false = model.score(pairs)
    assert true > 3 and true > false + 3


@pytest.mark.parametrize("compiled", [True, False])
def test_sampled_negatives_train_the_reciprocal_relations_too(small_family, compiled):
    options = {"dropout": 0, "epochs": 30, "validate_every": 30, "negatives": 5, "learning_rate": 0.3}
    model = train(small_family, reciprocal=True, compiled=compiled, threads=1, **options)
    assert min(model.evaluate(side=side)["mrr"] for side in ("head", "tail")) > 0.3  # chance is under 0.05


def test_reciprocal_relations_memorise_both_sides_and_no_label_is_reserved():
    rng = np.random.default_rng(0)
    rows = [(f"e{h}", r, f"e{t}") for r in ("p", "p_inverse", "q") for h, t in enumerate(rng.permutation(30))]
    graph = kgelib.load_graph(pd.DataFrame(rows, columns=["head", "relation", "tail"]), holdout=0)
    model = kgelib.train(graph, "complex", epochs=60)
    assert graph.relations == ["p", "p_inverse", "q"]
    assert min(model.evaluate("train", side=side)["mrr"] for side in ("head", "tail")) > 0.99


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("recipe", RUNS)
def test_diverged_training_stops_and_says_why(family, recipe, compiled):
    with pytest.raises(kgelib.KgelibError, match=r"diverged.*learning_rate"):
        train(family, recipe, learning_rate=1e30, compiled=compiled)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"model": "complx"}, "Did you mean 'complex'"),
        ({"recipe": "papre"}, "Did you mean 'paper'"),
        ({"dropout": 1}, "dropout=1: .* less than 1"),
        ({"learning_rate": float("nan")}, "learning_rate=nan"),
        ({"l2": 0.1}, "l2=0.1 has no effect"),
        ({"loss": "bce"}, "takes the loss 'softmax'"),
        ({"seed": -1}, "seed"),
        ({"device": "gpu"}, "device 'gpu'"),
        ({"threads": 0}, "threads"),
        ({"dim": 10**8}, r"needs about [\d,.]+ GB of memory"),
        ({"dim": 10**20}, "dim"),
    ],
)
def test_a_bad_request_gets_a_clear_error(family, options, message):
    with pytest.raises(kgelib.KgelibError, match=message):
        kgelib.train(family, **options)


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="already without AVX-512")
def test_the_kernels_give_the_same_weights_without_avx512(family, tmp_path):
    exact = {"paper": {}, "paper-1n": {"mixed_precision": False}}
    exact["fast"] = {"mixed_precision": False, "accumulator": 1e-4}
    code = "\n".join(f"{format_training_code(r, **exact[r])}.save({str(tmp_path / r)!r})" for r in RUNS)
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "ATEN_CPU_CAPABILITY": "avx2"}
    assert run_in_new_process(code, **environment).returncode == 0
    for recipe, options in exact.items():
        generic, native = kgelib.load_model(tmp_path / recipe), train(family, recipe, **options)
        torch.testing.assert_close(generic.module.entity, native.module.entity, atol=1e-4, rtol=0)
