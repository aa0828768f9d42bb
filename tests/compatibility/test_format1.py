"""Models and checkpoints that kgelib 0.1.0 wrote. The files in `format1` must never be regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

import kgelib
from kgelib.training import loop

FIXTURES = Path(__file__).parent / "format1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


@pytest.fixture(scope="module")
def graph():
    return kgelib.load_model(FIXTURES / "complex").graph


@pytest.fixture(scope="module")
def triples(graph):
    return graph.decode_triples(graph.test[:12])


@pytest.mark.parametrize("name", ["complex", "interacte", "rgcn", "minerva", "transe"])
def test_a_released_model_gives_its_recorded_predictions(name, triples):
    model, expected = kgelib.load_model(FIXTURES / name), EXPECTED[name]
    np.testing.assert_allclose(model.score(triples), expected["scores"], rtol=1e-4, atol=1e-4)
    query = triples["head"][0], triples["relation"][0]
    tails = model.predict(*query, top=len(model.graph.entities), include_known=True)
    tail_scores = dict(zip(tails["tail"], tails["score"], strict=True))
    # The head is not a candidate for a relation that has no self-link.
    assert set(expected["tail_scores"]) - set(tail_scores) <= {query[0]}
    expected_scores = {tail: expected["tail_scores"][tail] for tail in tail_scores}
    assert tail_scores == pytest.approx(expected_scores, rel=1e-4, abs=1e-4)
    assert model.evaluate()["mrr"] == pytest.approx(expected["test_mrr"], abs=0.002)


def test_a_released_model_loads_its_calibrations_and_gives_correlated_probabilities(triples):
    model = kgelib.load_model(FIXTURES / "complex")
    saved_calibrations = json.loads((FIXTURES / "complex/model.json").read_text())["calibrations"]
    for kind in "links", "answers":
        assert saved_calibrations[kind].items() <= vars(model.calibrations[kind]).items()
    # The released curves counted self-links, so they are refitted on first use and the values move.
    probabilities = model.probability(triples)
    assert ((probabilities > 0) & (probabilities < 1)).all()
    assert spearmanr(probabilities, EXPECTED["complex"]["probabilities"]).statistic > 0.7


@pytest.mark.parametrize("name", EXPECTED["checkpoints"])
def test_a_released_checkpoint_resumes(name, graph, triples, tmp_path, monkeypatch):
    expected, trained_epochs, run_epoch = EXPECTED["checkpoints"][name], [], loop.run_epoch

    def record_epoch(trainer, epoch, seed):
        trained_epochs.append(epoch)
        return run_epoch(trainer, epoch, seed)

    monkeypatch.setattr(loop, "run_epoch", record_epoch)
    checkpoint = shutil.copytree(FIXTURES / "checkpoint", tmp_path / "checkpoint")
    model = kgelib.train(
        graph, name, expected["recipe"], threads=1, epochs=8, checkpoint=checkpoint, **expected["settings"]
    )
    assert trained_epochs == [5, 6, 7, 8]
    losses = [entry["loss"] for entry in model.record["history"]]
    np.testing.assert_allclose(losses, expected["losses"], rtol=1e-3)
    np.testing.assert_allclose(model.score(triples), expected["scores"], rtol=0.01, atol=0.01)


@pytest.mark.parametrize("name", EXPECTED["checkpoints"])
def test_a_released_checkpoint_that_is_zeroed_after_4_kb_is_an_error(name, graph, tmp_path):
    for path in (FIXTURES / "checkpoint").iterdir():
        data = path.read_bytes()
        (tmp_path / path.name).write_bytes(data[:4096].ljust(len(data), b"\0"))
    saved = EXPECTED["checkpoints"][name]
    with pytest.raises(kgelib.KgelibError, match="damaged"):
        kgelib.train(graph, name, saved["recipe"], epochs=8, checkpoint=tmp_path, **saved["settings"])
