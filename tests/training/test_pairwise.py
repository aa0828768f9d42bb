"""Algorithm 1 and MapReduce, against the same steps written out with autograd and dictionaries."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

import kgelib
from kgelib import KgelibError
from kgelib.data.graph import Graph
from kgelib.kernels import margin, row_merge
from kgelib.kernels.simd import create_aligned_zeros
from kgelib.recipes.registry import resolve_settings
from kgelib.training import mapreduce
from kgelib.training.factory import create_model, create_trainer
from kgelib.training.mapreduce import MapOutput, Round
from kgelib.training.samplers import compute_tail_probabilities

SGD_STRATEGIES = ["random", "average", "mini-loss"]
FORMULAS = [("transe", 1), ("transe", 2), ("distmult", 1), ("cp", 1), ("complex-inverse", 1)]


@pytest.fixture(scope="module")
def tiny():
    triples = np.unique(np.random.default_rng(0).integers([30, 3, 30], size=(60, 3)), axis=0)
    return Graph("tiny", [f"e{i}" for i in range(30)], ["p", "q", "r"], triples, triples[:0], triples[:0])


def build_trainer(graph, name="transe", **overrides):
    settings = resolve_settings("margin", name, graph.stats(), {"dim": 19, "margin": 0.3} | overrides)
    model = create_model(name, graph, settings)
    return create_trainer(model, graph, settings)


def train_weights(graph, name="transe", **settings):
    module = kgelib.train(graph, name, **{"epochs": 3} | settings).module
    return torch.cat([table.detach().flatten() for table in module.parameters()])


def decode_examples(examples, entities):
    """Pairs of a true triple and its corruption."""
    for h, r, t, negative in examples.tolist():
        for_tail, other = divmod(negative, margin.FOR_TAIL)
        yield (h, r - entities, t), (h, r - entities, other) if for_tail else (other, r - entities, t)


def map_with_autograd(model, pairs, settings):
    """By (table, row): the rows that change, or their gradients; their mean loss; and the total loss."""
    model, rate = deepcopy(model), settings.learning_rate
    tables, losses = [model.entity, model.relation], defaultdict(list)
    total = 0
    for true, false in pairs:
        scores = model.score_triples(*torch.tensor([true, false]).T)
        loss = (settings.margin - scores[0] + scores[1]).relu()
        loss.backward()
        total += loss.item()
        negative = false[0] if false[0] != true[0] else false[2]
        for key in (0, true[0]), (1, true[1]), (0, true[2]), (0, negative):
            losses[key].append(loss.item())
        if settings.strategy != "bgd":
            for table in tables:
                table.data -= rate * table.grad
                table.grad = None
    source = [table.grad if settings.strategy == "bgd" else table.data for table in tables]
    return {
        key: (source[key[0]][key[1]], np.mean(values)) for key, values in losses.items() if any(values)
    }, total


def run_reference_epoch(trainer, rng):
    """One round, from the model's weights. Only the order of the triples and their corruptions are shared."""
    model, settings = deepcopy(trainer.model), trainer.settings
    rng.permutation(1)
    task = Round(None, 1, 0, 0, int(rng.integers(2**62)), 0, len(trainer.examples))
    by_key, total = defaultdict(list), 0
    for shard in trainer.shards:
        pairs = decode_examples(
            mapreduce.sample_round_examples(shard, trainer.table, task), trainer.entity_count
        )
        outputs, loss = map_with_autograd(model, pairs, settings)
        total += loss
        for key, value in outputs.items():
            by_key[key].append(value)
    tables = [model.entity.data, model.relation.data]
    for (table, row), values in by_key.items():
        rows = torch.stack([vector for vector, _ in values])
        if settings.strategy == "bgd":
            gradient = rows.sum(0)
            scale = (settings.accumulator + gradient**2).sqrt() if settings.optimizer == "adagrad" else 1
            tables[table][row] -= settings.learning_rate * gradient / scale
        elif settings.strategy == "average":
            tables[table][row] = rows.mean(0)
        else:
            tables[table][row] = min(values, key=lambda value: value[1])[0]
    tables[0] /= tables[0].norm(dim=1, keepdim=True)
    return model, total / len(trainer.examples), by_key


@pytest.mark.parametrize(
    ("name", "norm", "overrides"),
    [(*formula, {}) for formula in FORMULAS]
    + [(*formula, {"strategy": "bgd", "shards": 3, "optimizer": "sgd"}) for formula in FORMULAS]
    + [("transe", 1, {"strategy": strategy, "shards": 3}) for strategy in ("average", "mini-loss")]
    + [("cp", 1, {"strategy": "average", "shards": 3})]
    + [("transe", 2, {"strategy": "bgd", "shards": 2, "learning_rate": 0.01, "accumulator": 0.1})],
)
def test_an_epoch_takes_the_literal_steps(tiny, name, norm, overrides):
    trainer = build_trainer(tiny, name, norm=norm, margin=0.3 if name == "transe" else 0.02, **overrides)
    start = trainer.model.entity.detach().clone()
    expected, expected_loss, by_key = run_reference_epoch(trainer, np.random.default_rng(1))
    loss = trainer.train_epoch(np.random.default_rng(1))
    trainer.sync_weights()
    assert (expected.entity - start).abs().mean() > 1e-4
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    torch.testing.assert_close(trainer.model.state_dict(), expected.state_dict(), atol=2e-6, rtol=0)
    if overrides:
        writers = np.bincount([len(values) for (table, _), values in by_key.items() if table == 0])
        assert trainer.writers[0, 1 : len(writers)].tolist() == writers[1:].tolist()


def test_random_keeps_one_workers_row_and_favours_none():
    keys, out = np.arange(3000, dtype=np.uint32), create_aligned_zeros(3001, 1, 16)
    priorities = (row_merge.generate_random_priorities(keys, 7, shard) for shard in range(3))
    outputs = [
        MapOutput(keys, create_aligned_zeros(3000, 1, 16) + i + 1, values, 0, 0)
        for i, values in enumerate(priorities)
    ]
    assert mapreduce.reduce_keys("random", outputs, 0, 3001, out).tolist() == [3] * 3000 + [0]
    assert (out == out[..., :1]).all()
    np.testing.assert_allclose(np.bincount(out[:, 0, 0].astype(int)), [1, 1000, 1000, 1000], rtol=0.1)


def test_map_returns_only_what_it_changed_and_leaves_its_input_alone(family):
    trainer = build_trainer(family, strategy="average", shards=50)
    table = trainer.table.copy()
    table.flags.writeable = False
    outputs = mapreduce.map_shard(trainer.shards[0], table, Round("average", 1, 0.3, 0.01, 5, 0, 10**6))
    assert 0 < len(outputs.keys) < len(table) / 2
    assert (outputs.rows != table[outputs.keys]).any(axis=(1, 2)).all()


@pytest.mark.parametrize("count", [1, 3, 7, 100])
def test_shards_are_balanced_in_every_range_and_lose_nothing(count):
    shards = mapreduce.split_into_shards(np.arange(150).reshape(50, 3), count, np.ones(1))
    for start, stop in (0, 50), (4, 5), (11, 37):
        parts = [shard.get_triples(start, stop) for shard in shards]
        assert np.ptp([len(part) for part in parts]) <= 1
        assert sorted(np.concatenate(parts)[:, 0] // 3) == list(range(start, stop))


def test_corruptions_are_uniform_and_follow_the_relations_tail_probability():
    triples, probabilities = np.array([[2, 0, 4], [1, 1, 1]], np.uint32), np.array([0.5, 0.9])
    samples = [
        list(decode_examples(margin.sample_examples(triples, 5, probabilities, seed, 0), 5))
        for seed in range(8000)
    ]
    assert np.mean([pairs[0][0] == (2, 0, 4) for pairs in samples]) == pytest.approx(0.5, abs=0.02)
    for (h, r, t), probability in zip(triples.tolist(), probabilities, strict=True):
        false = [dict(pairs)[h, r, t] for pairs in samples]
        expected = {(h, r, e): probability / 4 for e in range(5) if e != t}
        expected |= {(e, r, t): (1 - probability) / 4 for e in range(5) if e != h}
        assert {x: false.count(x) / len(false) for x in set(false)} == pytest.approx(expected, abs=0.015)


def test_bernoulli_replaces_the_head_with_probability_tails_per_head_over_the_sum(tiny):
    # Relation 0 has 4 tails for each head and 1 head for each tail; relation 1 is its mirror.
    triples = np.array([(0, 0, t) for t in range(1, 5)] + [(h, 1, 0) for h in range(1, 5)])
    assert compute_tail_probabilities(replace(tiny, train=triples), "bernoulli")[:2].tolist() == [
        1 / 5,
        4 / 5,
    ]


@pytest.mark.parametrize("strategy", SGD_STRATEGIES)
def test_one_shard_is_algorithm_1(family, strategy):
    assert torch.equal(train_weights(family, strategy=strategy), train_weights(family))


@pytest.mark.parametrize(("name", "norm"), [("transe", 1), ("transe", 2), ("complex-inverse", 1)])
@pytest.mark.parametrize("syncs", [1, 3])
def test_bgd_does_not_depend_on_the_shards(family, name, norm, syncs):
    common = {"strategy": "bgd", "optimizer": "sgd", "norm": norm, "epochs": 1, "syncs": syncs}
    one = train_weights(family, name, **common)
    assert not torch.allclose(one, train_weights(family, name, **common, learning_rate=1e-9), atol=1e-3)
    for shards in 2, 7:
        torch.testing.assert_close(
            train_weights(family, name, shards=shards, **common), one, atol=1e-6, rtol=0
        )


@pytest.mark.parametrize("strategy", [*SGD_STRATEGIES, "bgd"])
def test_threads_do_not_change_the_result(family, strategy, monkeypatch):
    expected = train_weights(family, strategy=strategy, shards=4, syncs=2, threads=1)
    monkeypatch.setattr("kgelib.training.trainers.pairwise.REDUCE_BYTES", 1)
    assert torch.equal(train_weights(family, strategy=strategy, shards=4, syncs=2, threads=3), expected)


@pytest.mark.parametrize("name", ["transe", "complex"])
@pytest.mark.parametrize("strategy", [None, *SGD_STRATEGIES, "bgd"])
def test_every_strategy_learns(small_family, name, strategy):
    overrides = {"strategy": strategy, "shards": 4} if strategy else {}
    rate = {"learning_rate": 0.1} if name == "complex" else {}
    trained = kgelib.train(small_family, name, "margin", epochs=200, progress=False, **overrides | rate)
    assert trained.record["test"]["hits@10"] > 0.5  # chance is 0.08


def test_more_shards_and_rounds_than_triples(tiny):
    assert train_weights(tiny, strategy="average", shards=70, syncs=99, epochs=1).isfinite().all()


def test_a_resumed_run_equals_an_uninterrupted_run(family, tmp_path):
    common = {"strategy": "bgd", "shards": 3, "final_rate": 1}
    kgelib.train(family, "transe", epochs=2, checkpoint=tmp_path, **common)
    resumed, uninterrupted = (
        kgelib.train(family, "transe", epochs=4, checkpoint=c, **common) for c in (tmp_path, None)
    )
    assert torch.equal(resumed.module.entity, uninterrupted.module.entity)
    assert resumed.record["writers"] == uninterrupted.record["writers"]


def test_training_stops_at_the_first_small_relative_change(family):
    record = kgelib.train(family, "transe", tolerance=0.02, progress=False).record
    losses = np.array([entry["loss"] for entry in record["history"]])
    changes = abs(np.diff(losses)) / losses[:-1]
    assert record["stopped_by"] == "tolerance"
    assert changes[-1] <= 0.02 < changes[:-1].min()


def test_divergence_is_an_error(family):
    with pytest.raises(KgelibError, match="diverged"):
        kgelib.train(family, "distmult", strategy="mini-loss", shards=2, learning_rate=1e6, epochs=5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shards": 2}, "need a strategy"),
        ({"strategy": "mean"}, "'average'"),
        ({"strategy": "average", "optimizer": "adagrad"}, "takes the optimizer"),
        ({"margin": None}, "needs a margin"),
        ({"dropout": 0.1}, "no effect"),
        ({"reciprocal": True}, "no effect"),
        ({"model": "complex", "norm": 2}, "no effect on complex"),
        ({"recipe": "paper", "strategy": "bgd"}, "no effect"),
        ({"recipe": "paper", "optimizer": "sgd"}, "takes the optimizer"),
        ({"compiled": False}, "only compiled"),
        ({"workers": 2}, "set strategy and shards"),
        ({"strategy": "bgd", "workers": 0}, "from 1"),
        ({"strategy": "bgd", "workers": 2, "scheduler": "tcp://127.0.0.1:0"}, "either"),
    ],
)
def test_bad_settings_are_named(family, settings, message):
    with pytest.raises(KgelibError, match=message):
        kgelib.train(family, **{"model": "transe", "epochs": 1} | settings)
