"""Evaluation on given triples, among candidates and over pairs, against brute force."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import kgelib

TYPES = {f"e{i:02}": "drug" if i < 12 else "disease" for i in range(30)}


def create_graph(**options):
    rng = np.random.default_rng(0)
    rows = {(f"e{h:02}", "treats", f"e{t:02}") for h, t in rng.integers([0, 12], [12, 30], (70, 2))}
    rows |= {(f"e{h:02}", "near", f"e{t:02}") for h, t in rng.integers(30, size=(150, 2)) if h != t}
    metadata = pd.DataFrame({"id": list(TYPES), "name": list(map(str.upper, TYPES)), "type": TYPES.values()})
    frame = pd.DataFrame(sorted(rows), columns=["head", "relation", "tail"])
    return kgelib.load_graph(frame, holdout=0.4, entity_metadata=metadata, **options)


@pytest.fixture(scope="module")
def model(create_random_model):
    return create_random_model(create_graph())


def list_triples(graph, split):
    return list(
        graph.decode_triples(graph.split(split))[["head", "relation", "tail"]].itertuples(False, None)
    )


def list_known_triples(graph):
    return {*list_triples(graph, split) for split in ("train", "valid", "test")}


def compute_expected_ranks(model, all_scores, triples, candidates):
    """Return the filtered (head rank, tail rank) of each of `triples`, NaN where it is no candidate."""
    graph = model.graph
    known, ranks = list_known_triples(graph) | set(triples), []
    for head, relation, tail in triples:
        for scores, position in (all_scores[1], 0), (all_scores[0], 2):

            def get_score(entity, scores=scores, position=position, triple=(head, relation, tail)):
                h, r, t = (entity, *triple[1:]) if position == 0 else (*triple[:2], entity)
                score = scores[graph.entities.index(h), graph.relations.index(r), graph.entities.index(t)]
                return -np.inf if (h, r, t) in known and (h, r, t) != triple else score

            target = (head, relation, tail)[position]
            rank = 1 + sum(get_score(entity) > get_score(target) for entity in candidates)
            ranks.append(rank if target in candidates else np.nan)
    return np.reshape(ranks, (-1, 2))


@pytest.mark.parametrize("candidates", [None, "disease", ["e01", "E02", *list(TYPES)[20:]]])
def test_ranks_among_candidates_equal_brute_force(model, score_all_triples, candidates):
    labels = {None: list(TYPES), "disease": list(TYPES)[12:]}.get(
        None if candidates is None else str(candidates), ["e01", "e02", *list(TYPES)[20:]]
    )
    expected = compute_expected_ranks(
        model, score_all_triples(model), list_triples(model.graph, "test"), labels
    )
    is_ranked = np.isfinite(expected).any(1)
    table = model.compute_ranks(candidates=candidates)
    np.testing.assert_array_equal(table[["head_rank", "tail_rank"]], expected[is_ranked])
    assert table.index.tolist() == np.flatnonzero(is_ranked).tolist()
    assert table["tail_name"].tolist() == table["tail"].str.upper().tolist()
    metrics, ranks = model.evaluate(candidates=candidates, hits=(2, 7)), expected[np.isfinite(expected)]
    assert metrics["mrr"] == pytest.approx(np.mean(1 / ranks))
    assert (metrics["hits@2"], metrics["hits@7"]) == pytest.approx((np.mean(ranks <= 2), np.mean(ranks <= 7)))
    assert metrics["triples"] == is_ranked.sum() == len(expected) - metrics.get("skipped_not_candidate", 0)
    treats_ranks = expected[model.graph.test[:, 1] == model.graph.relations.index("treats")]
    by_relation = model.evaluate_by_relation(candidates=candidates, hits=5)
    assert by_relation.loc["treats", "mr"] == pytest.approx(np.nanmean(treats_ranks))
    by_category = model.evaluate_by_category(candidates=candidates).xs("tail", level="side")
    assert by_category["triples"].sum() == np.isfinite(expected[:, 1]).sum()


def test_given_triples_filter_each_other_and_exclude_training(model, score_all_triples, tmp_path):
    known = list_known_triples(model.graph)
    new = [triple for tail in list(TYPES)[12:] if (triple := ("e00", "treats", tail)) not in known][:6]
    rows = [list_triples(model.graph, "train")[0], *new, new[0], ("e00", "treats", "absent")]
    expected = compute_expected_ranks(model, score_all_triples(model), new, list(TYPES))
    frame = pd.DataFrame(rows, range(100, 109), ["head", "relation", "tail"])
    table = model.compute_ranks(frame, skip_unknown=True)
    np.testing.assert_array_equal(table[["head_rank", "tail_rank"]], expected)
    assert table.index.tolist() == list(range(101, 107)) and "was trained on: 1." in repr(table)
    # A row that the file marks as false is neither ranked nor filtered.
    false_rows = pd.DataFrame([("e00", "treats", tail, "yes") for tail in TYPES], columns=[*frame, "negated"])
    pd.concat([frame.assign(negated="no"), false_rows]).to_csv(tmp_path / "gold.csv", index=False)
    metrics = model.evaluate(tmp_path / "gold.csv", skip_unknown=True)
    assert metrics == model.evaluate(rows, skip_unknown=True) and metrics["mr"] == expected.mean()
    assert [metrics[f"skipped_{reason}"] for reason in ("unknown", "training", "duplicate")] == [1, 1, 1]
    with pytest.raises(kgelib.KgelibError, match=r"gold\.csv, triple 9: Unknown tail 'absent'"):
        model.evaluate(tmp_path / "gold.csv")


def test_a_split_given_as_triples_has_the_same_metrics(model):
    triples = list_triples(model.graph, "test")
    assert model.evaluate(triples) == model.evaluate(split="test")
    assert model.evaluate_relations(triples) == model.evaluate_relations("test")


def test_only_few_triples_get_an_interval(model, trained_model):
    metrics = model.evaluate()
    assert metrics["mrr_low"] < metrics["mrr"] < metrics["mrr_high"]
    assert "mrr_low" not in model.evaluate(interval=False) | trained_model.evaluate("train")
    assert "hits@10_high" in trained_model.evaluate("train", interval=True)


@pytest.mark.parametrize(
    ("relation", "options", "softmax"),
    [
        ("treats", {}, True),
        ("treats", {"heads": "drug", "tails": list(TYPES)[15:]}, False),
        ("near", {"heads": "drug", "tails": list(TYPES)}, True),
    ],
)
def test_pair_metrics_equal_their_definitions(create_random_model, relation, options, softmax):
    model = create_random_model(create_graph(undirected_relations=["near"]), softmax=softmax)
    known, test = list_known_triples(model.graph), set(list_triples(model.graph, "test"))
    heads = list(TYPES)[:12] if options else {h for h, r, _ in known if r == relation}
    tails = options.get("tails") or {t for _, r, t in known if r == relation}
    links = model.missing_links(relation, 1000, True)
    scores = {(h, t): score for h, t, score in links[["head", "tail", "score"]].values}
    pairs = {pair if pair in scores else pair[::-1] for pair in product(heads, tails) if pair[0] != pair[1]}
    pairs = {tuple(sorted(pair)) if relation == "near" else pair: scores[pair] for pair in pairs}
    positives = np.array([s for (h, t), s in pairs.items() if (h, relation, t) in test])
    negatives = np.array([s for (h, t), s in pairs.items() if (h, relation, t) not in known])
    precisions = [
        (positives >= s).sum() / ((positives >= s).sum() + (negatives >= s).sum()) for s in positives
    ]
    result = model.evaluate_pairs(relation, **options)
    assert (result["positives"], result["negatives"]) == (len(positives), len(negatives))
    assert result["auroc"] == pytest.approx((positives[:, None] > negatives).mean())
    assert result["average_precision"] == pytest.approx(np.mean(precisions))
    assert result["auroc_low"] < result["auroc"] < result["auroc_high"]


def test_a_reversed_undirected_edge_is_the_same_triple(create_random_model):
    model = create_random_model(create_graph(undirected_relations=["near"]))
    edges = [
        next(t for t in list_triples(model.graph, split) if t[1] == "near") for split in ("train", "test")
    ]
    metrics = model.evaluate([*edges, *(edge[::-1] for edge in edges)])
    assert (metrics["triples"], metrics["skipped_training"], metrics["skipped_duplicate"]) == (1, 2, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.evaluate(list_triples(m.graph, "train")), "No triple is left.*Pass 'train'"),
        (lambda m: m.evaluate(m.graph.to_frame().assign(Label=0)), "a column 'Label'"),
        (lambda m: m.evaluate([]), "No true triple"),
        (lambda m: m.evaluate("absent.csv"), "absent.csv"),
        (lambda m: m.evaluate(candidates=[]), "not a candidate"),
        (lambda m: m.evaluate(candidates="diseases"), "'disease'"),
        (lambda m: m.evaluate(hits=(0, 1)), "hits must be positive"),
        (lambda m: m.evaluate_pairs("treats", heads="disease"), "0 positive"),
    ],
)
def test_an_invalid_request_is_an_error(model, call, message):
    with pytest.raises(kgelib.KgelibError, match=message):
        call(model)
