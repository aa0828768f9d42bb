"""The commands on a reranked model and on the model "paths"."""

from io import StringIO
from pathlib import Path

import pandas as pd
import pytest

import kgelib
from kgelib.data.family import family_graph

RULES = "--rule-length 2 --path-budget 64 --ranker-train-triples 200 --threads 1"


@pytest.mark.parametrize("options", ["--epochs 2 --dim 8", "--model paths"], ids=["reranked", "paths"])
def test_the_commands_accept_a_model_with_path_rules(run_command, options):
    is_paths, frame = "paths" in options, family_graph(families=1).to_frame()
    frame = frame.replace("family0_person", "=", regex=True)  # every label starts a formula
    frame.loc[len(frame)] = ["=12", "grandparent_of", "=00", "train"]  # an error
    withheld = frame.query("head == '=00' and tail == '=12' and relation == 'grandparent_of'")
    frame.drop(withheld.index).to_csv("edges.csv", index=False)
    assert run_command(f"train edges.csv {options} {RULES} --out m --json").json["reranker"]["kept"]

    links = pd.read_csv(StringIO(run_command("links m --top 3 --explain --csv").out.removeprefix("\ufeff")))
    assert links.iloc[0, :3].tolist() == ["'=00", "grandparent_of", "'=12"]
    assert links["evidence"].str.startswith("'=").all() and "(holds for " in links["evidence"][0]
    result = run_command("explain m --head =00 --relation grandparent_of --tail =12 --json")
    assert links["evidence"][0].startswith(f"'{result.json[0]['path']}") and ", paths +" in result.err
    suspects = pd.DataFrame(run_command("audit m --relation grandparent_of --top 3 --json").json)
    assert ["=12", "grandparent_of", "=00"] in suspects.iloc[:, :3].to_numpy().tolist()

    Path("new.csv").write_text("head,relation,tail\nada,parent_of,=00\n")
    run_command("add m new.csv --out extended")
    answer = run_command(
        "predict extended --head ada --relation grandparent_of --top 1 --explain --json"
    ).json[0]
    assert answer["evidence"].startswith("ada -[parent_of]-> =00 ")
    assert answer["tail"] in set(frame.query("head == '=00' and relation == 'parent_of'")["tail"])

    assert run_command("refit m --threads 1 --out final --json").json["data"]["train"] == len(frame) - 1
    assert kgelib.load_model("final").reranker
    frame.drop(withheld.index).replace("=", "other", regex=True).to_csv("other.csv", index=False)
    result = run_command("apply final other.csv --out applied --json", 0 if is_paths else 1)
    if is_paths:
        assert "before_refit" not in result.json
        link = run_command("links applied --top 1 --json").json[0]
        assert (link["head"], link["tail"]) == ("other00", "other12")
    else:
        assert "tied to its entities" in result.err
