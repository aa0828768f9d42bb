"""The commands evaluate and compare, and the option --entity-vectors."""

import pandas as pd
import pytest

import kgelib


def test_evaluate_takes_a_file_candidates_and_hits(run_command, model):
    triples = model.graph.decode_triples(model.graph.test[:20])
    triples.to_csv("gold.csv", sep=";", index=False)
    candidates = triples["tail"][:5].tolist()
    line = "evaluate MODEL --triples gold.csv " + " ".join(f"--candidate '{label}'" for label in candidates)
    expected = model.evaluate(triples, candidates=candidates, hits=(2, 4))
    assert run_command(f"{line} --hits 2 --hits 4 --json").json == expected
    assert f"(95% interval {expected['mrr_low']:.4f} to" in run_command(line).out
    result = run_command(f"{line} --ranks --json")
    expected_ranks = model.compute_ranks(triples, candidates=candidates)["tail_rank"].tolist()
    assert pd.DataFrame(result.json)["tail_rank"].tolist() == pytest.approx(expected_ranks, nan_ok=True)
    assert "not a candidate" in result.err
    pairs = run_command("evaluate MODEL --task pairs --relation child_of --json").json
    assert pairs == model.evaluate_pairs("child_of") and pairs["auroc"] > 0.8


def test_compare_stores_its_runs_and_prints_each_format(run_command, family):
    line = "compare family --model cp --model distmult,dim=4 --seeds 2 --dim 8 --epochs 1 --threads 1"
    summary = run_command(f"{line} --json").json["summary"]
    models = ["cp", {"model": "distmult", "dim": 4}]
    expected = kgelib.compare_models(family, models, seeds=2, dim=8, epochs=1, directory="family-comparison")
    assert summary == expected.summary.reset_index().to_dict("records")
    assert run_command(f"{line} --latex").out == expected.to_latex()


def test_train_starts_from_exported_vectors(run_command, model):
    run_command("export MODEL vectors")
    line = "train family --model complex --entity-vectors vectors/entities.npz --epochs 1 --threads 1 --json"
    record = run_command(line).json
    assert (record["entity_vectors"]["matched"], record["settings"]["dim"]) == (len(model.graph.entities), 16)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate MODEL --task pairs", "needs --relation"),
        ("evaluate MODEL --task pairs --relation child_of --raw", "--task pairs takes no --raw"),
        ("evaluate MODEL --head x", "--task entity takes no --head"),
        ("evaluate MODEL --ranks --by-relation", "One of"),
        ("evaluate MODEL --triples absent.csv --split test", "neither --split"),
        ("compare family --model cp,distmult", "Repeat --model"),
    ],
)
def test_options_that_do_not_fit_are_an_error(run_command, line, message):
    assert message in run_command(line, 1).err
