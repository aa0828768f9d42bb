import sys
from pathlib import Path

import pytest

import kgelib
from kgelib.cli import training

TINY = "--no-rerank --epochs 1 --dim 4 --threads 1"


def test_stats(run_command, family):
    assert run_command("stats family --json").json.items() >= family.stats().items()
    assert str(len(family.train)) in run_command("stats family").out


def test_train_overwrites_a_model_only_on_request(run_command, family):
    family.to_frame().iloc[:, :3].to_csv("my.csv", index=False)
    directory = run_command(f"train my.csv {TINY} --json").json["folder"]
    assert kgelib.load_model(directory).record["settings"]["dim"] == 4
    assert run_command(f"train my.csv {TINY} --json").json["folder"] == f"{directory}-2"
    line = f"train my.csv --model complex --epochs 1 --dim 6 --out {directory}"
    assert "already holds a model" in run_command(line, 1).err
    assert "test mrr" in run_command(f"{line} --overwrite").out
    assert kgelib.load_model(directory).record["settings"]["dim"] == 6
    assert len(list(Path(directory).iterdir())) == 2


def test_a_tilde_in_an_output_is_the_home_directory(run_command, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    run_command(f"train family {TINY} --out=~/model")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    monkeypatch.delattr(training, "run_training_job")
    assert "already holds a model" in run_command(f"train family {TINY} --out=~/model", 1).err
    assert "already holds a model" in run_command("report family --save-to=~/model", 1).err
    assert "exists already" in run_command("report family --output=~/model", 1).err


def test_the_options_of_each_model_are_options_of_the_command(run_command):
    assert "--relation-dim" in run_command("train --help").out
    record = run_command(f"train family --model tucker --relation-dim 3 {TINY} --json").json
    assert record["settings"]["relation_dim"] == 3


@pytest.mark.parametrize("flags", ["", "--overwrite"])
def test_simultaneous_commands_train_in_different_directories(run_command, monkeypatch, flags):
    run_training_job = training.run_training_job

    def train_after_other_commands(*arguments):
        monkeypatch.setattr(training, "run_training_job", run_training_job)
        assert "Another command" in run_command(f"train family {TINY} --out family-complex {flags}", 1).err
        run_command(f"train family {TINY} --seed 2 {flags}")
        return run_training_job(*arguments)

    monkeypatch.setattr(training, "run_training_job", train_after_other_commands)
    run_command(f"train family {TINY} --seed 1 {flags}")
    assert [kgelib.load_model(name).record["seed"] for name in ("family-complex", "family-complex-2")] == [
        1,
        2,
    ]


def test_after_a_failed_save_the_same_command_resumes_without_training(run_command, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(kgelib.TrainedModel, "save", raise_disk_full)
        assert "No space left" in run_command(f"train family {TINY}", 1).err
    monkeypatch.setattr("kgelib.training.loop.run_epoch", lambda *arguments: pytest.fail("trained again"))
    assert run_command(f"train family {TINY} --json").json["folder"] == "family-complex"


def test_update_takes_the_reader_options_and_keeps_held_out_triples(run_command, model):
    frame = model.graph.to_frame().iloc[:, :3]
    frame.loc[len(frame)] = ["Zoë", "knows", "René"]
    frame.iloc[:, ::-1].to_csv("all.txt", sep="|", encoding="latin-1", header=False, index=False)
    line = "update MODEL all.txt --columns 2,1,0 --delimiter '|' --encoding latin-1 --epochs 1 --json"
    result = run_command(line)
    graph = kgelib.load_model(result.json["folder"]).graph
    assert "+1 train, +0 valid, +0 test" in result.err
    assert graph.decode_triples(graph.train[-1:]).to_numpy().tolist() == [["Zoë", "knows", "René"]]
    assert graph.valid.tolist() == model.graph.valid.tolist()
    assert run_command(f"{line} --train-on-held-out").json["data"]["train"] == len(frame)


def test_report_passes_metadata_and_settings_to_the_notebook(run_command, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "kgelib.report.html_report.write_report", lambda path, parameters: calls.append(parameters)
    )
    run_command("report my.csv --entity-metadata n.csv --undirected-relations r --epochs 3 --patience none")
    expected = {"triples": "my.csv", "entity_metadata": "n.csv", "undirected_relations": ["r"]}
    assert calls == [expected | {"settings": {"epochs": "3", "patience": None}}]


def test_report_names_the_missing_extra(run_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "jupytext", None)
    monkeypatch.delitem(sys.modules, "kgelib.report.html_report", raising=False)
    assert "needs jupytext: install the extra kgelib[book]" in run_command("report family", 1).err
