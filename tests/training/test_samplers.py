import numpy as np

import kgelib
from kgelib.recipes.registry import resolve_settings
from kgelib.training.factory import create_model, create_trainer
from kgelib.training.samplers import SharedNegativeSampler, corrupt_triples


def create_graph(triples, entity_count):
    return kgelib.Graph(
        "test", [f"e{i}" for i in range(entity_count)], ["r"], triples, triples[:0], triples[:0]
    )


def test_each_negative_chooses_a_side_independently_and_is_uniform_over_the_other_entities():
    batch = corrupt_triples(np.array([[3, 0, 1]] * 2000), 5, 20, np.random.default_rng(0))
    assert (batch.ids[:, :2] == [3, 1]).all()
    np.testing.assert_allclose(batch.is_tail.sum(1).var(), 20 / 4, rtol=0.1)
    for replaced, side in (1, batch.is_tail), (3, ~batch.is_tail):
        frequencies = np.bincount(batch.ids[:, 2:][side], minlength=5) / side.size
        assert frequencies[replaced] == 0
        np.testing.assert_allclose(np.delete(frequencies, replaced), 1 / 8, atol=0.01)


def test_an_epoch_visits_each_triple_once():
    graph = create_graph(np.arange(10)[:, None] * [1, 0, 0], 10)
    settings = resolve_settings("paper", "hole", graph.stats(), {"dim": 2, "batch_size": 3})
    trainer = create_trainer(create_model("hole", graph, settings), graph, settings)
    batches = list(trainer.generate_batches(np.random.default_rng(0)))
    assert list(map(len, batches)) == [3, 3, 3, 1]
    heads = np.concatenate(batches)[:, 0].tolist()
    assert heads != sorted(heads) == list(range(10))


def test_shared_negatives_estimate_the_sum_over_all_entities_without_bias():
    rng = np.random.default_rng(0)
    graph = create_graph((50 * rng.random((300, 3)) ** 3).astype(int) * [1, 0, 1], 50)
    scores = rng.normal(size=50)
    sampler = SharedNegativeSampler(
        graph, resolve_settings("fast", "complex", graph.stats(), {"negatives": 10})
    )
    samples = (sampler.sample_batch(sampler.examples[:1], rng) for _ in range(4000))
    estimates = [np.exp(scores[sample.candidates] + sample.offsets).sum() for sample in samples]
    np.testing.assert_allclose(np.mean(estimates), np.exp(scores).sum(), rtol=0.02)
