"""A reranked model through the public interface."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import kgelib
from kgelib import Graph, KgelibError
from kgelib.data.graph import COLUMNS
from kgelib.reranking.model import Reranker, get_folds

#: A weak embedding, which leaves the reranker much to add.
QUICK = {"epochs": 4, "dim": 16, "threads": 1}
RULES = {"rule_length": 2, "path_budget": 256, "ranker_train_triples": 0}


def select_families(family, numbers):
    frame = family.to_frame()
    return frame[frame["head"].str.startswith(tuple(f"family{number}_" for number in numbers))]


@pytest.fixture(scope="module")
def graph(family):
    return kgelib.load_graph(select_families(family, range(4)))


@pytest.fixture(scope="module")
def model(graph):
    return kgelib.train(graph, **QUICK, **RULES)


@pytest.fixture(scope="module")
def paths(graph):
    return kgelib.train(graph, "paths", threads=1, **RULES | {"ranker_train_triples": 300})


def score_test_queries(model, triples):
    return model.get_evaluated_model().score_answers(*torch.tensor(triples[:, :2]).T).numpy()


def test_only_the_default_call_reranks(graph, model):
    bare = kgelib.train(graph, "complex", **QUICK)
    assert bare.reranker is None
    assert "reranker" not in bare.record
    assert kgelib.train(graph, rerank=False, **QUICK).reranker is None
    assert model.record["settings"]["rerank"]
    assert torch.equal(model.module.entity, bare.module.entity)
    assert model.record["test"]["mrr"] > max(bare.record["test"]["mrr"] + 0.05, 0.9)
    assert model.evaluate()["mrr"] == pytest.approx(model.record["test"]["mrr"])
    assert "with path rules" in repr(model)


def test_ranks_equal_those_of_a_literal_ranker(graph, model):
    generator, known = model.get_evaluated_model().generator, set(map(tuple, graph.triples.tolist()))
    weights = [
        {k: v.numpy().astype(float) for k, v in r.state_dict().items()} for r in model.reranker.rankers
    ]
    triples = np.concatenate([graph.test[:10], graph.test[10:60] // (1, 1, 2)])  # most of these are false
    triples = np.unique([row for row in triples.tolist() if row not in graph.train.tolist()], axis=0)
    known, expected = known | set(map(tuple, triples.tolist())), []
    for head, relation, tail in triples.tolist():
        scores, candidates = generator.generate_candidates(np.array([[head, relation]]))
        logits = 0
        for w in weights:
            x = (candidates.features - w["means"]) * w["scales"]
            hidden = np.maximum(x @ w["weights.0"].T + w["biases.0"] + w["relation_biases"][relation], 0)
            logits += (
                np.maximum(hidden @ w["weights.1"].T + w["biases.1"], 0) @ w["weights.2"][0] + x @ w["linear"]
            )
        keys = {entity: (0, score) for entity, score in enumerate(scores[0])}
        keys |= {entity: (1, logit) for entity, logit in zip(candidates.entities, logits, strict=True)}
        expected.append(
            1 + sum(key > keys[tail] and (head, relation, e) not in known for e, key in keys.items())
        )
    assert min(expected) == 1
    assert max(expected) > 100
    np.testing.assert_allclose(
        model.compute_ranks(graph.decode_triples(triples))["tail_rank"], expected, atol=0.5
    )


def test_test_triples_change_no_evaluated_score(graph, model):
    extra = np.random.default_rng(0).integers(0, 5, (30, 3))
    expected = score_test_queries(model, graph.test)
    for test in graph.test[:0], np.concatenate([graph.test, extra]):
        other = kgelib.train(replace(graph, test=test), **QUICK, **RULES)
        np.testing.assert_array_equal(score_test_queries(other, graph.test), expected)


def test_validation_queries_are_scored_by_a_ranker_that_was_not_fitted_on_them(graph, model):
    def score_fold(trained):
        queries = graph.valid[get_folds(graph.valid) == 0, :2]
        return trained.get_evaluated_model("valid").score_answers(*torch.tensor(queries).T)

    altered = pickle.loads(pickle.dumps(model))
    for ranker in altered.reranker.rankers[1:]:
        ranker.linear.data += 1
    assert torch.equal(score_fold(altered), score_fold(model))
    assert not np.array_equal(
        score_test_queries(altered, graph.valid), score_test_queries(model, graph.valid)
    )


def test_the_reranker_is_dropped_where_it_does_not_beat_the_embedding(graph, monkeypatch):
    monkeypatch.setattr("kgelib.reranking.ranker.EPOCH_COUNT", 0)
    model = kgelib.train(graph, omit_features="embedding", **QUICK, **RULES)
    summary = model.record["reranker"]
    assert summary["valid_mrr"] < summary["embedding_valid_mrr"]
    assert (summary["kept"], model.reranker) == (False, None)


@pytest.mark.parametrize("name", ["model", "paths"])
def test_predictions_scores_probabilities_and_explanations_agree(graph, name, request):
    model = request.getfixturevalue(name)
    for head, relation, tail in graph.decode_triples(graph.test[:5]).itertuples(index=False):
        tails = model.predict(head, relation, top=10**6, include_known=True).set_index("tail")["score"]
        heads = model.predict(None, relation, tail, top=10**6, include_known=True).set_index("head")["score"]
        for answer in tail, tails.index[-1]:
            score = model.score([(head, relation, answer)])[0]
            contributions = model.explain(head, relation, answer).attrs["contributions"]
            assert sum(contributions.values()) == pytest.approx(score, abs=1e-3)
            assert name == "model" or contributions["embedding"] == 0
        assert model.score([(head, relation, tail)])[0] == pytest.approx(
            (tails[tail] + heads[head]) / 2, abs=1e-4
        )
    links = model.missing_links(top=5, probability=True, explain=True)
    np.testing.assert_allclose(model.probability(links[list(COLUMNS)]), links["probability"], rtol=1e-3)
    for link in links.itertuples():
        assert link.evidence.startswith(
            "".join(model.explain(link.head, link.relation, link.tail, 1)["path"])
        )


def test_predictions_follow_held_out_triples(graph, model):
    held_out = graph.decode_triples(graph.test)
    inverses = held_out[held_out["relation"] == "parent_of"].head(5)
    paths = {*model.explain(row.tail, "child_of", row.head, 50)["path"] for row in inverses.itertuples()}
    assert {f"{row.tail} <-[parent_of]- {row.head}" for row in inverses.itertuples()} <= paths


@pytest.mark.parametrize("name", ["model", "paths"])
def test_a_saved_model_gives_the_same_scores(graph, name, request, tmp_path):
    model, triples = request.getfixturevalue(name), graph.decode_triples(graph.test)
    model.save(tmp_path)
    loaded = kgelib.load_model(tmp_path)
    np.testing.assert_array_equal(loaded.score(triples), model.score(triples))
    assert loaded.record == json.loads(json.dumps(model.record))


@pytest.mark.parametrize(("name", "value"), [("parents", 10**6), ("parents", -1), ("starts", 10**6)])
def test_rules_that_a_kernel_would_misread_are_refused(graph, model, name, value):
    tensors = {key: tensor.clone() for key, tensor in model.reranker.get_tensors().items()}
    tensors[f"rules/{name}"][-1] = value
    with pytest.raises(ValueError, match="rules are inconsistent"):
        Reranker.from_tensors(model.reranker.settings, tensors, len(graph.relations))


def test_a_resumed_run_and_more_threads_give_the_same_reranker(graph, model, tmp_path):
    kgelib.train(graph, "complex", checkpoint=tmp_path, **QUICK)
    resumed = kgelib.train(graph, checkpoint=tmp_path, **QUICK | {"threads": 2}, **RULES)
    assert len(list(tmp_path.glob("*.safetensors"))) == 1
    np.testing.assert_allclose(
        score_test_queries(resumed, graph.test), score_test_queries(model, graph.test), atol=1e-3
    )


@pytest.mark.parametrize("name", ["model", "paths"])
def test_added_entities_are_predicted_with_no_training(family, name, request, tmp_path):
    model, frame = request.getfixturevalue(name), select_families(family, [5])
    extended = model.add_triples(frame)
    new_triples = frame[frame["split"] == "test"][list(COLUMNS)]
    assert extended.evaluate(new_triples)["mrr"] > 0.8
    assert torch.equal(extended.module.entity[: len(model.graph.entities)], model.module.entity)
    extended.save(tmp_path)
    np.testing.assert_array_equal(kgelib.load_model(tmp_path).score(new_triples), extended.score(new_triples))
    with pytest.raises(KgelibError, match="'likes' is new"):
        model.add_triples(frame.assign(relation="likes"))


def test_a_new_entity_gets_an_embedding_from_its_neighbors(graph):
    frame = graph.to_frame()
    is_new = (frame[["head", "tail"]] == "family0_person12").any(axis=1)
    bare = kgelib.train(frame[~is_new], "complex", epochs=20, dim=32, threads=1)
    extended = bare.add_triples(frame[is_new])
    assert extended.similar("family0_person12", 3)["entity"].str.startswith("family0_").all()


def test_the_paths_model_applies_to_a_graph_with_other_entities_and_relation_ids(family, model, paths):
    frame = select_families(family, [6, 7]).query("relation != 'child_of'")
    frame = pd.concat([frame, frame[:3].assign(relation="admires", split="train")])
    assert paths.apply_to_graph(frame).evaluate()["mrr"] > 0.8
    with pytest.raises(KgelibError, match="none of the model's relations"):
        paths.apply_to_graph(frame.assign(relation="likes"))
    with pytest.raises(KgelibError, match="tied to its entities"):
        model.apply_to_graph(frame)
    with pytest.raises(KgelibError, match="no embedding"):
        paths.similar("family0_person00")


@pytest.mark.parametrize("name", ["model", "paths"])
def test_update_and_refit_keep_a_reranker(family, name, request):
    model, frame = request.getfixturevalue(name), select_families(family, [5])
    refitted = model.refit(threads=1)
    assert refitted.calibrations
    for source in model, refitted:
        updated = kgelib.update(source, frame.query("split == 'train'"), threads=1)
        assert updated.reranker
        assert updated.evaluate(frame.query("split == 'test'")[list(COLUMNS)])["mrr"] > 0.8


def test_the_ranker_can_be_fitted_without_validation_triples(graph):
    settings = QUICK | RULES | {"ranker_valid_triples": 0, "validate_every": 100}
    first, second = (
        kgelib.train(replace(graph, valid=valid), **settings) for valid in (graph.valid, graph.valid[:0])
    )
    assert first.record["test"]["mrr"] > 0.85
    np.testing.assert_array_equal(
        score_test_queries(first, graph.test), score_test_queries(second, graph.test)
    )


def test_tuning_selects_by_the_reranked_validation_mrr(graph):
    result = kgelib.tune(graph, trials=1, **QUICK, **RULES)
    model = kgelib.train(replace(graph, test=graph.test[:0]), threads=1, **result.settings)
    assert model.reranker
    assert result.valid_mrr == pytest.approx(model.evaluate("valid")["mrr"])


def test_planted_errors_are_the_most_suspicious(graph, paths):
    errors = pd.DataFrame(
        [(f"family{i}_person00", "parent_of", f"family{(i + 1) % 4}_person12") for i in range(4)],
        columns=COLUMNS,
    )
    suspects = paths.add_triples(errors).find_suspicious_triples(top=4)
    assert len(suspects.merge(errors)) == 4
    assert suspects["support"].is_monotonic_increasing
    assert set(paths.find_suspicious_triples(5, relation="child_of")["relation"]) == {"child_of"}


@pytest.mark.parametrize(
    ("entity_count", "relation_count", "triple_count"), [(2, 1, 3), (40, 3, 100), (200, 1000, 2000)]
)
def test_graphs_of_any_shape_train_and_predict(entity_count, relation_count, triple_count):
    triples = np.random.default_rng(0).integers(
        0, (entity_count, relation_count, entity_count), (triple_count, 3)
    )
    labels = [list(map(str, range(count))) for count in (entity_count, relation_count)]
    graph = Graph("random", *labels, triples[triple_count // 10 :], triples[: triple_count // 10], [])
    for name, settings in (None, QUICK), ("paths", {}):
        model = kgelib.train(graph, name, **settings, **RULES | {"ranker_train_triples": triple_count // 10})
        assert np.isfinite(model.predict("0", "0", include_known=True)["score"]).all()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("complex", {"rule_length": 3}, "no effect without rerank=True"),
        ("paths", {"epochs": 3}, "setting for paths"),
        ("paths", {"rerank": False}, "needs rerank=True"),
        (None, {"rule_length": 9}, "rule_length=9"),
    ],
)
def test_invalid_settings_are_refused(graph, name, settings, message):
    with pytest.raises(KgelibError, match=message):
        kgelib.train(graph, name, **settings)
