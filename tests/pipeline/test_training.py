import json
import sys
from functools import partial

import numpy as np
import pytest

import kgelib
from kgelib.models.trilinear import DistMult
from kgelib.pipeline import provenance

TINY = {"model": "complex", "epochs": 1, "dim": 4, "threads": 1}


@pytest.mark.parametrize("function", [kgelib.train, partial(kgelib.tune, trials=1)], ids=["train", "tune"])
@pytest.mark.parametrize(
    ("progress", "is_terminal", "expected"),
    [(None, True, True), (None, False, False), (True, False, True), (False, True, False)],
)
def test_the_load_report_appears_with_the_progress_bar(
    function, progress, is_terminal, expected, family, tmp_path, monkeypatch, capsys
):
    family.to_frame().iloc[[0, *range(200)], :3].to_csv(path := tmp_path / "edges.csv", index=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    function(path, progress=progress, **TINY)
    stderr = capsys.readouterr().err
    assert bool(stderr) == expected
    assert all((note in stderr) == expected for note in kgelib.load_graph(path).notes)


def test_train_accepts_a_model_class(family):
    assert kgelib.train(family, **TINY | {"model": DistMult}).record["model"] == "distmult"


def test_the_seed_is_validated_and_recorded_as_an_integer(family):
    assert json.loads(json.dumps(kgelib.train(family, seed=np.int64(3), **TINY).record))["seed"] == 3
    with pytest.raises(kgelib.KgelibError, match="seed must be an integer"):
        kgelib.train(family, seed=-1)


def test_a_resumed_run_records_every_commit(family, tmp_path, monkeypatch):
    for epochs, commit in enumerate(["first", "second"], 1):
        monkeypatch.setattr(provenance, "read_commit", lambda root, commit=commit: commit)
        record = kgelib.train(family, checkpoint=tmp_path, final_rate=1, **TINY | {"epochs": epochs}).record
    assert (record["commit"], record["commits"]) == ("second", ["first", "second"])


def test_train_takes_the_options_that_a_reader_error_suggests(family):
    table = family.to_frame()[["head", "tail", "relation"]].to_numpy()
    assert kgelib.train(table, columns=[0, 2, 1], **TINY).graph.relations == family.relations
