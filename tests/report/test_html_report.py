"""The notebook "Your own graph", run as `kgelib report` runs it."""

import base64
import re
import sys
from html import escape, unescape

import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell

import kgelib
from kgelib.data.biomedical import generate_biomedical_tables
from kgelib.data.family import family_graph
from kgelib.report import html_report

QUICK = {"model": "complex", "epochs": 1, "audit_minutes": 0}


@pytest.fixture
def create_report(tmp_path, monkeypatch):
    """Yield a function from the notebook's parameters to the page, then remove the IPython shell."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])

    def create_page(**parameters):
        html_report.write_report(tmp_path / "report.html", QUICK | parameters)
        return (tmp_path / "report.html").read_text("utf-8")

    yield create_page
    InteractiveShell.clear_instance()


def read_table(page, caption):
    """Return the cells of the table that follows `caption` in `page`, as a frame of strings."""
    table = page[page.index(caption) :].partition("</table>")[0]
    rows = (re.findall(r"<t[hd](?: [^>]*)?>(.*?)</t[hd]>", row) for row in table.split("</tr>"))
    header, *body = ([*map(unescape, row)] for row in rows if row)
    return pd.DataFrame(body, columns=header)


def test_the_page_is_self_contained_and_matches_the_saved_model(create_report, family, tmp_path):
    page = create_report(triples="family", epochs=4, top=20, save_to="final")
    assert len(read_table(page, "The largest relations")) == len(family.relations)
    assert not re.search(r"<script|<link|href=", page)
    images = re.findall(r'<img src="data:image/png;base64,([^"]+)" alt="[^"]+"', page)
    assert [base64.b64decode(image)[:4] for image in images] == [b"\x89PNG"] * 2
    links, final = read_table(page, "The most likely missing links"), kgelib.load_model("final")
    percentages = links["probability"].str.removesuffix("%").astype(float)
    assert len(links) == 20 and percentages.is_monotonic_decreasing
    assert 100 * final.probability(links) == pytest.approx(percentages, abs=0.06)
    assert len(final.graph.train) == round(len(family_graph(families=2).triples) * 5 / 6) + 5
    assert "suspicious triples was skipped" in page
    assert {path.name for path in tmp_path.iterdir()} == {"final", "report.html"}


def test_a_report_on_one_relation_predicts_only_that_relation(create_report):
    page = create_report(triples="family", relation="spouse_of", top=3)
    assert list(read_table(page, "The most likely missing links")["relation"]) == ["spouse_of"] * 3


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_graph_with_no_held_out_triples_and_markup_in_its_labels_gets_a_report(create_report):
    frame = pd.DataFrame({"a": ["<b>x</b>", "$a^$", "=1+1"], "b": "<i>$r^$ 東京", "c": "NA"})
    frame.to_csv("<u>.csv", index=False)
    page = create_report(triples="<u>.csv", columns="a,b,c")
    assert not re.search("<[biu]>", page) and escape("<b>x</b>") in page
    assert list(read_table(page, "The numbered points")["role"].str[8:]) == ["<i>$r^$ 東京"] * 2
    assert "cannot be evaluated" in page and "no validation triples" in page
    assert "have no probabilities" in page


@pytest.mark.parametrize("model", [None, "paths"])
def test_a_report_with_path_rules_shows_names_and_evidence(create_report, model):
    edges, nodes, _ = generate_biomedical_tables()
    edges[edges["relation"].isin(["treats", "binds", "associated_with", "resembles"])].to_csv(
        "edges.csv", index=False
    )
    nodes.to_csv("nodes.csv", index=False)
    pd.DataFrame({"id": ["treats"], "name": ["is a therapy for"]}).to_csv("relations.csv", index=False)
    page = create_report(
        triples="edges.csv",
        entity_metadata="nodes.csv",
        relation_metadata="relations.csv",
        undirected_relations="resembles",
        relation="treats",
        model=model,
        epochs=None if model else 1,
        settings={"rule_length": 2, "ranker_train_triples": 300},
        audit_minutes=5 if model else 0,
        save_to="final",
    )
    final, names = kgelib.load_model("final"), nodes.set_index("id")["name"]
    assert final.reranker.settings.rule_length == 2 and final.graph.is_undirected.any()
    assert page.count("<img") == (0 if model else 2)
    expected = {"The most likely missing links": final.missing_links("treats", 10)}
    if model:
        expected["The known triples with the least"] = final.find_suspicious_triples(10, relation="treats")
    for caption, frame in expected.items():
        table = read_table(page, caption)
        assert list(table["head"]) == [f"{names[label]} ({label})" for label in frame["head"]]
        assert set(table["relation"]) == {"is a therapy for (treats)"}
    evidence = read_table(page, "The most predictive path")["evidence"][0]
    assert evidence.startswith(read_table(page, "The most likely missing links")["head"][0] + " -[binds]-> ")


def test_an_unreadable_graph_raises_and_writes_no_page(create_report, tmp_path):
    with pytest.raises(kgelib.KgelibError, match=r"absent\.csv"):
        create_report(triples="absent.csv")
    assert not list(tmp_path.iterdir())
