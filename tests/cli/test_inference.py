import csv
import io
from pathlib import Path

import pandas as pd
import pytest

import kgelib
from kgelib.cli import inference

PERSON, CHILD = "family0_person00", "family0_person02"


def test_evaluate_prints_the_metrics(run_command, model):
    assert run_command("evaluate MODEL --json").json == model.evaluate()
    assert len(run_command("evaluate MODEL --by-relation --json").json) == len(model.graph.relations)
    actual = pd.DataFrame(run_command("evaluate MODEL --by-category --json").json)
    pd.testing.assert_frame_equal(actual, pd.DataFrame(model.evaluate_by_category().reset_index()))


@pytest.mark.parametrize(
    ("line", "call"),
    [
        (f"predict MODEL --head {PERSON} --relation child_of", lambda m: m.predict(PERSON, "child_of")),
        (
            f"predict MODEL --tail {PERSON} --relation child_of --top 3 --include-known --probability",
            lambda m: m.predict(None, "child_of", PERSON, 3, True, probability=True),
        ),
        (
            f"predict MODEL --head {PERSON} --tail {CHILD} --candidate spouse_of --probability",
            lambda m: m.predict(PERSON, None, CHILD, candidates="spouse_of", probability=True),
        ),
        (
            "links MODEL --relation child_of --relation spouse_of --top 5 --probability",
            lambda m: m.missing_links(["child_of", "spouse_of"], 5, probability=True),
        ),
        (
            f"explain MODEL --head {PERSON} --relation parent_of --tail {CHILD}",
            lambda m: m.explain(PERSON, "parent_of", CHILD),
        ),
        (f"similar MODEL {PERSON}", lambda m: m.similar(PERSON)),
    ],
)
def test_a_command_prints_what_the_method_returns(run_command, model, line, call):
    expected, output = pd.DataFrame(call(model)), run_command(line)
    assert expected.iloc[0, 0] in output.out
    assert ("Probabilities assume" in output.err) == ("--probability" in line)
    from_csv = pd.read_csv(io.StringIO(run_command(f"{line} --csv").out))
    for actual in pd.DataFrame(run_command(f"{line} --json").json), from_csv:
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_predict_reports_the_known_answers_that_it_left_out(run_command, family):
    line = f"predict MODEL --head {PERSON} --relation parent_of"
    child_count = len(family.to_frame().query("head == @PERSON and relation == 'parent_of'"))
    assert f"left out: {child_count}. --include-known" in run_command(line).err
    assert not run_command(f"{line} --include-known").err


def test_a_calibration_is_fitted_once_for_all_commands(run_command, model, monkeypatch):
    kgelib.TrainedModel(model.module, model.graph, model.record).save("copy")
    links = run_command("links copy --probability --json").json
    monkeypatch.setattr("kgelib.prediction.model.calibrate_links", lambda *_: pytest.fail("refitted"))
    assert run_command("links copy --probability --json").json == links
    run_command(f"predict copy --head {PERSON} --relation child_of --probability")


def test_probabilities_need_no_writable_directory(run_command, model, monkeypatch):
    def deny_write(*_):
        raise PermissionError

    kgelib.TrainedModel(model.module, model.graph, model.record).save("copy")
    monkeypatch.setattr(inference, "save_calibrations", deny_write)
    assert run_command("links copy --probability --json").json[0]["probability"] > 0


def test_score_gives_the_reason_for_an_empty_probability(run_command, family):
    graph = kgelib.load_graph(family, holdout_relations="sibling_of")
    kgelib.train(graph, "complex", epochs=1, dim=4, threads=1).save("partial")
    Path("rows.csv").write_text(f"{PERSON},parent_of,{CHILD}\n")
    output = run_command("score partial rows.csv --probability --json")
    assert output.json[0]["probability"] is None
    assert "no validation triple: 'parent_of'" in output.err


def test_predict_reads_a_file_of_queries(run_command, model):
    Path("q.tsv").write_text(f"{PERSON}\tparent_of\t?\nnobody\tchild_of\t?\n")
    assert "Query 1: Unknown head 'nobody'" in run_command("predict MODEL --queries q.tsv", 1).err
    rows = run_command("predict MODEL --queries q.tsv --top 1 --keep-unknown --json").json
    assert [row["tail"] for row in rows] == [model.predict(PERSON, "parent_of")["tail"][0], None]


@pytest.mark.parametrize("target", range(3))
def test_any_column_of_a_long_file_of_queries_can_be_the_target(run_command, family, target):
    queries = family.decode_triples(family.test)
    queries.iloc[:, target] = "?"
    queries.to_csv("q.tsv", sep="\t", header=False, index=False)
    assert len(run_command("predict MODEL --queries q.tsv --top 1 --json").json) == len(queries)


def test_score_keeps_its_rows(run_command, model):
    rows = [(PERSON, "parent_of", CHILD), (PERSON, "parent_of", "nobody"), (CHILD, "child_of", PERSON)]
    Path("rows.csv").write_text("".join(f"{','.join(row)}\n" for row in rows))
    assert "rows.csv, triple 2: Unknown tail 'nobody'" in run_command("score MODEL rows.csv", 1).err
    first, middle, last = run_command("score MODEL rows.csv --keep-unknown --probability --json").json
    assert middle["score"] is None and middle["probability"] is None
    assert [first["score"], last["score"]] == pytest.approx(model.score(rows[::2]))


def test_labels_stay_text_in_a_spreadsheet_and_a_terminal(run_command):
    labels = ["=1+1", "@SUM(A1)", "+1", "-2+3", "é, x", "red\x1b[31m"]
    frame = pd.DataFrame({"head": labels, "relation": "r", "tail": "t"})
    kgelib.train(frame, "complex", epochs=1, dim=4, threads=1).save("m")
    line = "predict m --relation r --tail t --include-known"
    cells = {row[0] for row in csv.reader(io.StringIO(run_command(f"{line} --csv").out))}
    assert cells >= {"'=1+1", "'@SUM(A1)", "'+1", "'-2+3", "é, x"}
    assert {row["head"] for row in run_command(f"{line} --json").json} == set(labels)
    assert r"red\x1b[31m" in run_command(line).out


def test_export_replaces_files_only_with_overwrite(run_command):
    line = "export MODEL out --format parquet"
    entities_path, *_ = run_command(f"{line} --json").json["files"]
    assert PERSON in set(pd.read_parquet(entities_path)["label"])
    assert "overwrite" in run_command(line, 1).err
    assert entities_path in run_command(f"{line} --overwrite").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate absent", "not a saved model"),
        ("evaluate MODEL --split tset", "Did you mean 'test'"),
        (f"predict MODEL --head {PERSON}", "Give two"),
        (f"predict MODEL --head {PERSON} --relation child_of --top 0", "top must"),
        ("predict MODEL --head a --queries q.csv", "either --queries"),
        ("links MODEL --relation parent", "Did you mean 'parent_of'"),
        ("score MODEL absent.csv", "absent.csv"),
        (f"explain MODEL --head {PERSON} --relation child_of --tail x", "Unknown tail"),
        ("similar MODEL FAMILY0_PERSON00", f"Did you mean '{PERSON}'"),
        ("export MODEL out --format npy", "Did you mean 'numpy'"),
    ],
)
def test_invalid_input_prints_one_line(run_command, line, message):
    output = run_command(line, 1)
    last_line = output.err.splitlines()[-1]
    assert last_line.startswith("Error: ") and message in last_line and not output.out
