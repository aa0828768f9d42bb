import copy
import pickle
import re
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch

import kgelib
from kgelib import KgelibError
from kgelib.data.frames import PlainFrame
from kgelib.data.graph import COLUMNS

MODEL_VARIANTS = [("complex", True), ("complex-inverse", False), ("transe", False), ("transe", True)]


def list_triples(frame):
    return list(frame[list(COLUMNS)].itertuples(index=False, name=None))


@pytest.mark.parametrize(("name", "reciprocal"), MODEL_VARIANTS)
@pytest.mark.parametrize("target", range(3))
@pytest.mark.parametrize("include_known", [False, True])
def test_answers_are_the_top_of_a_full_sort(
    create_random_model, score_all_triples, small_graph, name, reciprocal, target, include_known
):
    model = create_random_model(small_graph, name, reciprocal)
    as_tail, as_head = score_all_triples(model)
    scores = [as_head, (as_head + as_tail) / 2, as_tail][target].copy()
    entities = np.arange(len(scores))
    scores[entities, :, entities] = -np.inf
    if not include_known:
        scores[tuple(small_graph.triples.T)] = -np.inf
    ids = small_graph.test[:20]
    answers = model.predict(
        **small_graph.decode_triples(ids).drop(columns=COLUMNS[target]), top=4, include_known=include_known
    )
    labels = small_graph.relations if target == 1 else small_graph.entities
    for query, triple in enumerate(ids):
        query_scores = scores[tuple(slice(None) if slot == target else triple[slot] for slot in range(3))]
        order, query_answers = np.argsort(-query_scores)[:4], answers[answers["query"] == query]
        assert list(query_answers[COLUMNS[target]]) == [labels[i] for i in order]
        np.testing.assert_allclose(query_answers["score"], query_scores[order], atol=1e-4)


def test_one_query_equals_its_rows_in_a_batch(trained_model):
    heads = trained_model.graph.entities[:3]
    batch = trained_model.predict(heads, "parent_of")
    alone = trained_model.predict(heads[1], "parent_of")
    assert list(alone.columns) == [*COLUMNS, "score"]
    assert list_triples(alone) == list_triples(batch[batch["query"] == 1])
    assert trained_model.predict([], "parent_of").empty


def test_held_out_triples_are_never_offered_as_new(trained_model):
    graph = trained_model.graph
    known_triples = set(list_triples(graph.to_frame()))
    held_out = graph.decode_triples(graph.test[:30])
    for target in COLUMNS:
        assert not known_triples & set(list_triples(trained_model.predict(**held_out.drop(columns=target))))
    assert not known_triples & set(list_triples(trained_model.missing_links(top=2000)))
    answers = trained_model.predict(**held_out.drop(columns="tail"), top=30, include_known=True)
    assert len(set(list_triples(held_out)) & set(list_triples(answers))) > 20


def test_a_large_graph_filters_without_indexing_every_triple(create_random_model):
    rows = np.random.default_rng(0).integers(0, (1200, 2, 1200), (1_000_000, 3))
    labels = [f"e{i}" for i in range(1200)]
    model = create_random_model(kgelib.Graph("large", labels, ["r", "s"], rows[10:], rows[:5], rows[5:10]))
    queries = [("e3", "r", None), (None, "s", "e4"), (labels[:50], None, labels[50:100])]
    scanned = [model.predict(*query, top=1200) for query in queries]
    assert "known" not in vars(model)
    assert model.known
    for query, answers in zip(queries, scanned, strict=True):
        pd.testing.assert_frame_equal(model.predict(*query, top=1200), answers)


def test_candidates_restrict_the_answers(trained_model):
    person, *others = trained_model.graph.entities[:30]
    unrestricted = trained_model.predict(person, "parent_of", top=1000)
    answers = trained_model.predict(person, "parent_of", top=1000, candidates=others[::-1] + others)
    assert list_triples(answers) == list_triples(unrestricted[unrestricted["tail"].isin(others)])
    relations = trained_model.predict(person, None, others[0], candidates="sibling_of")
    assert list(relations["relation"]) == ["sibling_of"]
    assert trained_model.predict(person, "parent_of", candidates=[]).empty


def test_a_triple_has_one_score_alone_in_a_batch_and_from_a_file(trained_model, score_all_triples, tmp_path):
    frame = trained_model.graph.decode_triples(trained_model.graph.train[:2500]).set_axis(range(2500, 0, -1))
    before = frame.copy()
    frame.to_csv(tmp_path / "rows.csv", index=False)
    scores = trained_model.score(frame)
    np.testing.assert_array_equal(trained_model.score(tmp_path / "rows.csv"), scores)
    np.testing.assert_allclose(trained_model.score([tuple(frame.iloc[2400])]), scores[[2400]], rtol=1e-6)
    pd.testing.assert_frame_equal(frame, before)
    assert len(trained_model.score(frame[:0])) == 0


def test_an_unknown_label_names_its_row_or_keeps_it_aligned(trained_model):
    frame = trained_model.graph.decode_triples(trained_model.graph.test[:3])
    expected = trained_model.score(frame)
    correct_label = frame.loc[1, "tail"]
    frame.loc[1, "tail"] = correct_label.replace("person", "persn")
    with pytest.raises(KgelibError, match=f"Row 1: Unknown tail .* Did you mean '{correct_label}'"):
        trained_model.score(frame)
    np.testing.assert_allclose(
        trained_model.score(frame, keep_unknown=True), expected * [1, np.nan, 1], rtol=1e-6
    )
    with pytest.raises(KgelibError, match="Query 1: Unknown tail"):
        trained_model.predict(None, frame["relation"], frame["tail"])
    answers = trained_model.predict(None, frame["relation"], frame["tail"], top=1, keep_unknown=True)
    assert list(answers["tail"]) == list(frame["tail"])
    assert list(answers["score"].isna()) == list(answers["head"].isna()) == [False, True, False]


@pytest.mark.parametrize("label", ["http://x.org/thimg_4321", "HTTP://X.ORG/THING_4321", "thing_4321"])
def test_the_nearest_label_is_found_among_many(create_random_model, label):
    labels = [f"http://x.org/thing_{i}" for i in range(20_000)]
    rows = np.array([[0, 0, 1]])
    model = create_random_model(kgelib.Graph("many", labels, ["r"], rows, rows[:0], rows[:0]))
    with pytest.raises(KgelibError, match=r"Did you mean 'http://x.org/thing_4321'"):
        model.predict(label, "r")


def test_numbers_are_labels_and_not_indices(create_random_model):
    frame = pd.DataFrame({"head": [38534, 7, 554535], "relation": [1, 1, 2], "tail": [7, 554535, 38534]})
    model = create_random_model(frame)
    np.testing.assert_array_equal(model.score(frame), model.score(frame.astype(str)))
    assert set(model.predict(head=7, relation=np.int64(1))["tail"]) == {"38534"}
    assert set(model.similar(7)["entity"]) == {"38534", "554535"}
    with pytest.raises(KgelibError, match="Unknown head '0'"):
        model.predict(head=0, relation=1)


def test_similar_entities_are_nearest_by_cosine_whatever_all_share(create_random_model, small_graph):
    model = create_random_model(small_graph)
    centered = model.module.entity.detach() - model.module.entity.detach().mean(0)
    cosines = torch.cosine_similarity(centered, centered[3:4]).numpy()
    model.module.entity.data += 2
    order = np.argsort(-cosines)[1:6]
    answers = model.similar(small_graph.entities[3], 5)
    assert list(answers["entity"]) == [small_graph.entities[i] for i in order]
    np.testing.assert_allclose(answers["similarity"], cosines[order], atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_score_that_is_not_finite_is_an_error(create_random_model, small_graph, value):
    model = create_random_model(small_graph)
    model.module.entity.data[5, 0] = value
    a, b = small_graph.entities[0], small_graph.entities[5]
    for call in (
        lambda: model.predict(a, "parent_of"),
        lambda: model.predict(a, None, b),
        lambda: model.score([(a, "parent_of", b)]),
        lambda: model.similar(a),
        model.missing_links,
    ):
        with pytest.raises(KgelibError, match="NaN or infinite"):
            call()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"head": "a"}, "Give two"),
        ({"head": "a", "relation": "r", "tail": "b"}, "Give two"),
        ({"head": ["a", "b"], "relation": ["r"]}, "differ in length"),
        ({"head": "a", "relation": "r", "top": 0}, "top must"),
        ({"head": "a", "relation": "r", "top": 2.5}, "top must"),
        ({"head": "", "relation": "parent_of"}, "Unknown head ''"),
        ({"head": "family0_person00", "relation": "parent"}, "Did you mean 'parent_of'"),
    ],
)
def test_a_bad_query_raises_a_clear_error(trained_model, query, message):
    with pytest.raises(KgelibError, match=message):
        trained_model.predict(**query)


def test_labels_stay_text_in_a_notebook(create_random_model, special_labels):
    rows = [
        (head, relation, tail)
        for head, tail in permutations(special_labels, 2)
        for relation in ("<b>x</b>", "$r$")
    ]
    graph = kgelib.load_graph(pd.DataFrame(rows[::3], columns=COLUMNS), holdout=0.5)
    model = create_random_model(replace(graph, name="<b>x</b>"))
    for value in (
        model,
        model.predict("7", "$r$", top=20, include_known=True).head(20),
        model.predict(["7", "<b>x</b>?"], "$r$", probability=True, keep_unknown=True),
        model.missing_links("<b>x</b>", 5),
        model.similar("7", 20),
        model.explain("<b>x</b>", "$r$", "7"),
        model.evaluate_by_relation(),
    ):
        html = value._repr_html_()
        assert "&lt;b&gt;x" in html and "<b>" not in html
        assert re.search(r"<(table|div) [^>]*mathjax_ignore", html)
    assert isinstance(model.reliability(), PlainFrame) and isinstance(
        model.evaluate_by_category(), PlainFrame
    )


@pytest.mark.parametrize("include_known", [False, True])
def test_no_self_link_is_offered_for_a_relation_without_one_in_training(trained_model, include_known):
    people, options = trained_model.graph.entities[:60], {"top": 1000, "include_known": include_known}
    for answers in (
        trained_model.predict(people, "sibling_of", **options),
        trained_model.predict(None, "spouse_of", people, **options),
        trained_model.predict(people, "sibling_of", candidates=people, probability=True, **options),
        trained_model.predict(people, None, [*people[:-1], people[0]], **options),
        trained_model.missing_links("sibling_of", heads=people[:9], tails=people[:9], **options),
    ):
        assert len(answers) and not (answers["head"] == answers["tail"]).any()


def test_a_self_link_is_offered_for_a_relation_with_one_in_training(create_random_model):
    rows = [("a", "likes", "a", "train"), ("a", "knows", "b", "train"), ("b", "knows", "b", "test")]
    model = create_random_model(pd.DataFrame(rows, columns=[*COLUMNS, "split"]))
    assert "b" in set(model.predict("b", "likes")["tail"])
    assert list(model.predict("b", None, "b", include_known=True)["relation"]) == ["likes"]
    assert ("b", "likes", "b") in list_triples(model.missing_links())


def test_evaluation_still_ranks_against_the_querys_own_entity(
    create_random_model, score_all_triples, small_graph
):
    model = create_random_model(small_graph)
    tail_scores, _ = score_all_triples(model)
    ranks = [
        (tail_scores[head, relation] >= tail_scores[head, relation, tail]).sum()
        for head, relation, tail in small_graph.test
    ]
    assert model.evaluate(filtered=False, side="tail")["mr"] == pytest.approx(np.mean(ranks))


def test_a_result_shows_how_many_known_answers_were_left_out(trained_model):
    head, frame = "family0_person00", trained_model.graph.to_frame()
    known_tails = frame.query("head == @head and relation == 'grandparent_of'")["tail"].tolist()
    answers = trained_model.predict(head, "grandparent_of")
    assert answers.attrs["known_count"] == len(known_tails) > 2
    for text in str(answers), answers._repr_html_():
        assert f"Known answers left out: {len(known_tails)}." in text
    assert (
        trained_model.predict(head, "grandparent_of", candidates=[head, *known_tails[:2]]).attrs[
            "known_count"
        ]
        == 2
    )
    assert trained_model.predict(head, None, known_tails[0]).attrs["known_count"] == 1
    assert "left out" not in str(trained_model.predict(head, "grandparent_of", include_known=True))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_model_is_copied_after_every_method_has_run(trained_model, duplicate):
    triple = list_triples(trained_model.graph.decode_triples(trained_model.graph.test))[0]

    def call_methods(model):
        frames = model.explain(*triple), model.predict(*triple[:2], probability=True), model.missing_links()
        return [frame.to_dict() for frame in (*frames, model.similar(triple[0]))], model.evaluate()

    expected = call_methods(trained_model)
    model_copy = duplicate(trained_model)
    assert model_copy.calibrations == trained_model.calibrations
    assert call_methods(model_copy) == expected


def test_negated_rows_are_scored_in_order(trained_model):
    frame = trained_model.graph.to_frame().iloc[:3, :3]
    scores = trained_model.score(frame.assign(negated=[True, False, True]))
    np.testing.assert_array_equal(scores, trained_model.score(frame))
