"""Queries, searches and saved models of a graph with names, types and undirected relations."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import kgelib
from kgelib import KgelibError
from kgelib.data.biomedical import generate_biomedical_tables
from kgelib.data.constraints import LinkConstraints
from kgelib.data.graph import COLUMNS
from kgelib.prediction.calibration import compute_histogram

EDGES, ALL_NODES, WITHHELD = generate_biomedical_tables()
NODES = ALL_NODES.iloc[:74].copy()  # two pathways
NODES.loc[NODES["id"] == "G0003", "name"] = "kidney"  # the name of A0000 too
NODES.loc[NODES["id"] == "G0004", ["name", "type"]] = None
UNDIRECTED = ["resembles", "interacts_with"]
MODEL_VARIANTS = [("complex", True, True), ("complex", False, False), ("transe", True, False)]


@pytest.fixture(scope="module")
def graph():
    edges = EDGES[EDGES["head"].isin(NODES["id"])]
    options = {"relation_metadata": {"treats": "is a therapy for"}, "undirected_relations": UNDIRECTED}
    return kgelib.load_graph(edges, entity_metadata=NODES, **options)


@pytest.fixture(scope="module")
def model(graph):
    return kgelib.train(graph, "complex", epochs=3, dim=8, threads=1)


@pytest.fixture(scope="module")
def candidates(graph):
    """The triples of labels that the manual's rule permits, by brute force."""
    types = dict(NODES.dropna()[["id", "type"]].to_numpy())
    training = graph.decode_triples(graph.train)[list(COLUMNS)].to_numpy()
    signatures = {(types.get(h), r, types.get(t)) for h, r, t in training}
    return {
        (h, r, t)
        for h, t, (head_type, r, tail_type) in product(graph.entities, graph.entities, signatures)
        if h != t and types.get(h) in (head_type, None) and types.get(t) in (tail_type, None)
    }


def list_triples(frame):
    return list(frame[list(COLUMNS)].itertuples(index=False, name=None))


@pytest.mark.parametrize("target", COLUMNS)
def test_predict_offers_exactly_the_types_that_a_relation_takes(model, graph, candidates, target):
    slots = [column for column in COLUMNS if column != target]
    queries = pd.DataFrame(product(*(graph.get_index(slot) for slot in slots)), columns=slots)
    if target == "relation":
        queries = queries[queries["head"].isin(["C0020", "G0004"])]
        candidates = {triple for triple in candidates if triple[0] in set(queries["head"])}
    answers = model.predict(**queries.to_dict("list"), top=100, include_known=True)
    assert set(list_triples(answers)) == candidates


def test_the_number_of_candidates_equals_a_brute_force_count(model, graph, candidates):
    relation_ids = graph.relation_index.get_indexer(["treats", "resembles"])
    expected_count = sum(triple[1] in ("treats", "resembles") for triple in candidates)
    assert LinkConstraints(graph).count_candidates(relation_ids) == expected_count
    histogram = compute_histogram(model._links, model.known, "valid", ["treats", "resembles"])
    unknown_count = expected_count - np.isin(graph.triples[:, 1], relation_ids).sum()
    assert histogram.negative_counts.sum() == pytest.approx(unknown_count, rel=0.1)


@pytest.mark.parametrize("variant", MODEL_VARIANTS)
def test_missing_links_lists_each_new_permitted_edge_once(create_random_model, graph, candidates, variant):
    model = create_random_model(graph, *variant)
    unknown = candidates - set(list_triples(graph.to_frame()))
    expected = {(h, r, t) for h, r, t in unknown if r not in UNDIRECTED or h < t}
    links = model.missing_links(top=10_000)
    assert sorted(list_triples(links)) == sorted(expected)
    assert list_triples(model.missing_links(top=20)) == list_triples(links[:20])


@pytest.mark.parametrize("variant", MODEL_VARIANTS)
def test_an_undirected_edge_has_one_score_and_one_probability(create_random_model, graph, variant):
    model = create_random_model(graph, *variant)
    links = model.missing_links("resembles", 20, heads="C0070", probability=True)
    reverse = links.rename(columns={"head": "tail", "tail": "head"})[list(COLUMNS)]
    assert set(links["head"]) == {"C0070"}
    assert model.score(reverse) == pytest.approx(model.score(links), abs=1e-5)
    assert model.probability(reverse) == pytest.approx(links["probability"], abs=1e-4)


def test_a_query_of_the_wrong_type_says_why_it_has_no_answer(model):
    answers = model.predict(head="A0000", relation="binds", probability=True)
    assert len(answers) == 0
    assert "binds has no head of type 'Anatomy', the type of kidney (A0000)" in repr(answers)


def test_names_and_ids_give_the_same_answers(model):
    by_id = model.predict(["C0020", "C0021"], "treats")
    by_name = model.predict(["alorenex", "C0021"], "is a therapy for")
    pd.testing.assert_frame_equal(by_name, by_id)
    names = dict(NODES[["id", "name"]].to_numpy())
    assert list(by_id)[1:7] == ["head", "head_name", "relation", "relation_name", "tail", "tail_name"]
    assert by_id["head_name"].tolist() == [names[label] for label in by_id["head"]]
    assert model.score([("alorenex", "treats", "renal edema")]) == model.score([("C0020", "treats", "D0013")])
    similar = model.similar("alorenex", top=100).dropna()
    assert similar["entity_name"].tolist() == [names[label] for label in similar["entity"]]


@pytest.mark.parametrize("keep_unknown", [False, True])
def test_an_ambiguous_name_lists_its_ids(model, keep_unknown):
    with pytest.raises(KgelibError, match=r"ambiguous.*'A0000' \(Anatomy\), 'G0003' \(Gene\)"):
        model.predict("kidney", "expresses", keep_unknown=keep_unknown)


def test_candidates_accept_a_type(model):
    answers = model.predict("G0004", "interacts_with", top=100, include_known=True, candidates="Gene")
    assert set(answers["tail"]) == set(NODES["id"][NODES["type"] == "Gene"])
    with pytest.raises(KgelibError, match="Did you mean 'Gene'"):
        model.predict("G0004", "interacts_with", candidates="gene")


def test_unknown_candidates_can_be_skipped_and_counted(model):
    candidates = ["C0020", "C9020", "alirenex", "aspirin", "C9020"]
    with pytest.raises(KgelibError, match=r"Unknown head 'C9020'\. It is in no triple.* 2 of the labels"):
        model.predict(None, "treats", "D0013", candidates=candidates)
    options = {"include_known": True, "skip_unknown": True}
    for frame in (
        model.predict(None, "treats", "D0013", candidates=candidates, **options),
        model.missing_links("treats", heads=candidates, **options),
    ):
        assert set(frame["head"]) == {"C0020", "C0019"}
        assert frame.attrs["skipped"] == ["C9020", "aspirin"]
        assert "Unknown candidates skipped: 2 " in repr(frame)
    with pytest.raises(KgelibError, match="Unknown entity 'aspirin'"):
        model.missing_links("treats", heads="aspirin", skip_unknown=True)


def test_paths_show_names_and_no_direction_for_an_undirected_step(model, graph):
    head, _, tail = list_triples(graph.decode_triples(graph.train).query("relation == 'treats'"))[0]
    paths = model.explain(head, "treats", tail, top=20)
    assert paths["pattern"].is_unique
    assert "x -[resembles]- y -[is a therapy for (treats)]-> z" in set(paths["pattern"])
    assert paths["path"].str.startswith(f"{NODES.set_index('id')['name'][head]} ({head}) -[").all()


def test_every_export_has_names_and_types(model, graph, tmp_path):
    expected = NODES.set_index("id").loc[graph.entities].fillna("").reset_index().to_numpy().tolist()
    model.export(tmp_path, "numpy")
    with np.load(tmp_path / "entities.npz") as arrays:
        assert np.stack([arrays[key] for key in ("labels", "names", "types")], 1).tolist() == expected
    model.export(tmp_path, "parquet", overwrite=True)
    assert pd.read_parquet(tmp_path / "entities.parquet").iloc[:, :3].to_numpy().tolist() == expected
    model.export(tmp_path, "projector", overwrite=True)
    rows = [line.split("\t") for line in (tmp_path / "entities_labels.txt").read_text().splitlines()]
    assert rows == [["label", "name", "type"], *expected]
    assert not [*tmp_path.glob("*.npz"), *tmp_path.glob("*.parquet")]


def test_metadata_survives_saving_and_refitting(model, graph, tmp_path):
    model.save(tmp_path)
    for other in kgelib.load_model(tmp_path).graph, model.refit(threads=1).graph:
        pd.testing.assert_frame_equal(other.entity_metadata, graph.entity_metadata)
        pd.testing.assert_frame_equal(other.relation_metadata, graph.relation_metadata)
        assert set(other.undirected_relations) == set(UNDIRECTED)


def test_an_update_keeps_metadata_and_adds_both_directions(model, graph):
    rows = [("C0020", "resembles", "N1"), ("N2", "binds", "G0001")]
    metadata = pd.DataFrame({"id": ["N1"], "name": ["newol"], "type": ["Compound"]})
    updated = kgelib.update(model, rows, entity_metadata=metadata, epochs=1, threads=1).graph
    assert set(list_triples(updated.to_frame())) - set(list_triples(graph.to_frame())) == {
        *rows,
        rows[0][::-1],
    }
    expected = [
        *graph.entity_metadata.astype(object).fillna("").to_numpy().tolist(),
        ["", ""],
        ["newol", "Compound"],
    ]
    assert updated.entities[-2:] == ["N2", "N1"]
    assert updated.entity_metadata.astype(object).fillna("").to_numpy().tolist() == expected
