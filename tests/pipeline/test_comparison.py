"""`compare_models`: its runs, their reuse, and Dask workers, which listen on loopback."""

import numpy as np
import pytest

import kgelib
from kgelib.data.family import family_graph
from kgelib.pipeline import comparison
from kgelib.pipeline.code_digest import compute_code_digest
from kgelib.pipeline.training import run_training_job

SETTINGS = {"dim": 8, "epochs": 2, "threads": 1}
PLUGIN = """
from kgelib.models.base import Model
from kgelib.models.options import ModelOptions

SCALE = 2


def scale_query(query):
    return query * SCALE


class Shifted(Model):
    class Options(ModelOptions):
        shift: float = 1

    def __init__(self, config):
        super().__init__(config)

    def tail_query(self, head, relation):
        return scale_query(head * (relation + self.config.options.shift))

    def head_query(self, relation, tail):
        return self.tail_query(tail, relation)
"""


def define_plugin(source=PLUGIN):
    """Return the class in `source` as a notebook defines it: with no file, and not importable."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["Shifted"]


@pytest.fixture(autouse=True)
def unregister_plugin():
    yield
    kgelib.MODELS.pop("Shifted", None)


def test_runs_are_those_of_train(family):
    result = kgelib.compare_models(family, ["distmult", {"model": "cp", "dim": 4}], seeds=[3, 1], **SETTINGS)
    expected = [
        kgelib.train(family, "cp", seed=s, **SETTINGS | {"dim": 4}).record["test"]["mrr"] for s in (3, 1)
    ]
    assert result.summary.index.tolist() == ["distmult", "cp, dim=4"]
    assert result.runs["mrr"][2:].tolist() == pytest.approx(expected)
    assert result.runs["seed"].tolist() == [3, 1, 3, 1]
    assert result.summary.loc["cp, dim=4", "mrr"] == pytest.approx(np.mean(expected))


def test_ranks_are_those_of_the_reranked_model():
    graph = family_graph(families=1)
    settings = SETTINGS | {"rerank": True, "rule_length": 2, "ranker_train_triples": 100}
    model = kgelib.train(graph, "complex", seed=2, **settings)
    assert model.reranker
    for split, sample in ("test", None), ("test", 30), ("valid", None):
        result = kgelib.compare_models(graph, ["complex"], seeds=[2], split=split, sample=sample, **settings)
        expected = model.compute_ranks(split, sample=sample)[["head_rank", "tail_rank"]]
        np.testing.assert_array_equal(result.ranks["complex"][0], expected)


def test_only_new_and_changed_runs_are_trained(family, tmp_path, monkeypatch):
    seeds = []

    def train_or_interrupt(job, runtime):
        seeds.append(job.seed)
        if len(seeds) == 2:
            raise KeyboardInterrupt
        return run_training_job(job, runtime)

    def compare_plugin(source=PLUGIN, **options):
        options = SETTINGS | {"seeds": 2, "directory": tmp_path, "sample": 50} | options
        return kgelib.compare_models(family, [define_plugin(source)], **options).ranks["Shifted"]

    monkeypatch.setattr(comparison, "run_training_job", train_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        compare_plugin()
    np.testing.assert_array_equal(compare_plugin(), compare_plugin(f"\n# moved down\n{PLUGIN}"))
    assert seeds == [0, 1, 1]
    compare_plugin(PLUGIN.replace("relation + self", "relation - self"), seeds=1)
    compare_plugin(epochs=1, seeds=1)
    compare_plugin(split="valid", seeds=1)
    assert seeds[3:] == [0, 0, 0] and {path.suffix for path in tmp_path.iterdir()} == {".json", ".npz"}
    for path in tmp_path.glob("*.npz"):
        path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(kgelib.KgelibError, match="Delete it to repeat the run"):
        compare_plugin()


@pytest.mark.parametrize(
    "change", [("SCALE = 2", "SCALE = 3"), ("query * SCALE", "query / SCALE"), ("(tail, rel", "(-tail, rel")]
)
def test_the_digest_covers_methods_helpers_and_constants(change):
    digests = [
        compute_code_digest(define_plugin(source)) for source in (PLUGIN, PLUGIN, PLUGIN.replace(*change))
    ]
    assert digests[0] == digests[1] != digests[2]


def test_dask_trains_a_plugin_from_a_notebook(family, tmp_path):
    pytest.importorskip("distributed")
    models, options = [{"model": define_plugin(), "shift": 0.5}, "distmult"], SETTINGS | {"seeds": 2}
    distributed = kgelib.compare_models(family, models, workers=1, directory=tmp_path, **options)
    for directory in None, tmp_path:
        local = kgelib.compare_models(family, models, directory=directory, **options)
        np.testing.assert_equal(local.ranks, distributed.ranks)
    assert local.records == distributed.records  # stored runs serve either way of running


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["cp", {"model": "cp", "dimm": 4}], {}, "cp, dimm=4: Unknown setting 'dimm'"),
        (["cp", "rotat"], {}, "Did you mean 'rotate'"),
        (["cp", "cp"], {}, "Two models have the label 'cp'"),
        ([], {}, "models is empty"),
        (["cp"], {"seeds": [1, 1]}, "distinct integers"),
        (["cp"], {"seeds": 2.5}, "distinct integers"),
        (["cp"], {"seed": 1}, "takes seeds"),
        (["cp"], {"split": "tset"}, "Did you mean 'test'"),
        (["cp"], {"sample": 1}, "at least two"),
    ],
)
def test_invalid_input_is_an_error_before_any_training(family, models, options, message, monkeypatch):
    monkeypatch.delattr(comparison, "run_training_job")
    with pytest.raises(kgelib.KgelibError, match=message):
        kgelib.compare_models(family, models, **options)
