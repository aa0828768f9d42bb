from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import kgelib
from kgelib.data.graph import COLUMNS, SPLITS

TINY = {"epochs": 1, "threads": 1}


def get_triples(graph, split):
    return set(graph.decode_triples(graph.split(split)).itertuples(index=False, name=None))


@pytest.fixture(scope="module")
def late_triples(family):
    frame = family.to_frame()
    return frame[frame["head"].str.startswith("family7") | (frame["relation"] == "spouse_of")]


@pytest.fixture(scope="module")
def model(family, late_triples):
    """A model trained without the last family and without the relation spouse_of."""
    return kgelib.train(family.to_frame().drop(late_triples.index), "complex", dim=32, epochs=21, threads=1)


def test_update_learns_new_entities_and_relations_and_retains_the_old(model, late_triples):
    original_weights = model.module.entity.clone()
    updated = kgelib.update(model, late_triples[late_triples["split"] == "train"], threads=1)
    assert torch.equal(model.module.entity, original_weights)
    assert updated.graph.entities[: len(model.graph.entities)] == model.graph.entities
    assert updated.evaluate()["mrr"] > model.evaluate()["mrr"] - 0.03
    unseen = late_triples[(late_triples["split"] == "test") & late_triples["head"].str.startswith("family7")]
    hits = [row.tail in set(updated.predict(row.head, row.relation)["tail"]) for row in unseen.itertuples()]
    assert np.mean(hits) > 0.8


def test_update_starts_from_the_old_weights(model, late_triples):
    updated = kgelib.update(model, late_triples, learning_rate=1e-9, **TINY)
    known = model.graph.to_frame()
    assert updated.score(known) == pytest.approx(model.score(known), abs=1e-4)


def test_update_assigns_new_triples_by_their_split_column(model, family):
    graph = kgelib.update(model, family.to_frame(), **TINY).graph
    assert all(get_triples(graph, split) == get_triples(family, split) for split in SPLITS)


@pytest.mark.parametrize("split", [None, *SPLITS])
def test_update_leaves_known_triples_in_their_splits(model, split):
    frame = model.graph.to_frame()[list(COLUMNS)]
    frame.loc[len(frame)] = ["a", "knows", "b"]
    graph = kgelib.update(model, frame.assign(split=split) if split else frame, **TINY).graph
    for name in SPLITS:
        added = {("a", "knows", "b")} if name == (split or "train") else set()
        assert get_triples(graph, name) == get_triples(model.graph, name) | added
    assert len(graph.triples) == len(frame)


def test_a_new_triple_under_two_splits_is_held_out(model):
    frame = pd.DataFrame({"head": "a", "relation": "knows", "tail": "b", "split": ["train", "test", "test"]})
    graph = kgelib.update(model, frame, **TINY).graph
    assert (len(graph.train), len(graph.test)) == (len(model.graph.train), len(model.graph.test) + 1)


def test_train_on_held_out_moves_triples_to_training(model):
    frame = model.graph.to_frame()
    rows = pd.concat([frame[frame["split"] == split][:2] for split in ("train", "test", "test")])
    graph = kgelib.update(model, rows, train_on_held_out=True, **TINY).graph
    assert (len(graph.train), len(graph.test)) == (len(model.graph.train) + 2, len(model.graph.test) - 2)
    assert not get_triples(graph, "train") & get_triples(graph, "test")


def test_update_takes_the_reader_options_and_reports_the_additions(model, tmp_path, capsys):
    (path := tmp_path / "new.txt").write_text("to|note|from|kind\nRené|x|Zoë|knows\n", encoding="latin-1")
    options = {"columns": ["from", "kind", "to"], "delimiter": "|", "encoding": "latin-1"}
    graph = kgelib.update(model, path, progress=True, **options, **TINY).graph
    assert get_triples(graph, "train") - get_triples(model.graph, "train") == {("Zoë", "knows", "René")}
    assert "+1 train, +0 valid, +0 test" in capsys.readouterr().err


def test_update_cannot_change_the_structure(model, late_triples, family):
    with pytest.raises(kgelib.KgelibError, match="cannot change dim"):
        kgelib.update(model, late_triples, dim=3)
    tucker = kgelib.train(family, "tucker", dim=4, relation_dim=2, **TINY)
    with pytest.raises(kgelib.KgelibError, match="cannot change relation_dim from 2"):
        kgelib.update(tucker, late_triples, relation_dim=3)


def test_refit_trains_on_every_triple_and_saves_its_calibration(model, tmp_path):
    model.refit(threads=1).save(tmp_path)
    refitted = kgelib.load_model(tmp_path)
    assert sorted(refitted.graph.train.tolist()) == sorted(model.graph.triples.tolist())
    assert len(refitted.graph.triples) == len(refitted.graph.train)
    assert len(refitted.record["history"]) == model.record["best_epoch"]
    assert refitted.record["test"] is None
    assert refitted.record["before_refit"]["test"] == model.record["test"]
    assert refitted.calibrate() == model.calibrate().exclude_held_out()
    assert refitted.missing_links(top=50, probability=True)["probability"].is_monotonic_decreasing
    assert kgelib.refit(refitted) is refitted


def test_probabilities_after_refit_match_the_true_fraction(family):
    """The graph lacks as many true triples as it holds out: the test split of `family`."""
    graph = replace(family, valid=family.valid[::2], test=family.valid[1::2])
    refitted = kgelib.refit(kgelib.train(graph, "complex", dim=32, epochs=20, threads=1), threads=1)
    links = refitted.missing_links(top=len(family.test), probability=True)
    is_true = pd.MultiIndex.from_frame(links[list(COLUMNS)]).isin(get_triples(family, "test"))
    stated, observed = links["probability"].mean(), is_true.mean()
    assert observed > 0.5
    assert stated == pytest.approx(observed, abs=0.12)


def test_refit_of_an_updated_model_starts_from_its_weights(model, late_triples):
    updated = kgelib.update(model, late_triples, learning_rate=1e-9, **TINY)
    assert torch.allclose(kgelib.refit(updated, threads=1).module.entity, updated.module.entity, atol=1e-5)


def test_update_trains_on_a_new_row_with_an_empty_split(model, tmp_path):
    frame = model.graph.to_frame()
    frame.loc[len(frame)] = ["a", "knows", "b", None]
    frame.to_csv(tmp_path / "all.csv", index=False)
    for source in frame, tmp_path / "all.csv":
        graph = kgelib.update(model, source, **TINY).graph
        assert get_triples(graph, "train") == get_triples(model.graph, "train") | {("a", "knows", "b")}
