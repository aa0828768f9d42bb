import pytest

from kgelib import KgelibError
from kgelib.experiments import catalogue, published
from kgelib.experiments.reproduction import ITEMS, compare_with_published, describe_reproduction
from kgelib.experiments.results import Results


@pytest.mark.parametrize(
    ("mrr", "agreement", "verdict"),
    [
        (0.775, "within tolerance", "reproduced"),
        (0.8, "better", "not reproduced"),
        (0.75, "worse", "not reproduced"),
    ],
)
def test_a_value_is_reproduced_within_the_tolerance_in_either_direction(results, mrr, agreement, verdict):
    results.add_runs(catalogue.create_main_run("fb15k"), mrr)
    frame = compare_with_published(results, "table-3").set_index("metric")
    assert list(frame.index) == ["mrr", "hits@1", "hits@3", "hits@10"]
    assert tuple(frame.loc["mrr", ["published", "agreement", "verdict"]]) == (0.77, agreement, verdict)


def test_the_sentence_covers_every_metric_and_both_directions(results):
    results.add_runs(catalogue.create_main_run("fb15k"), 0.775)
    sentence = describe_reproduction(results, "table-3")
    assert sentence.startswith("Table 3 is mostly not reproduced")
    assert "in 1 of 4 cases, and better in 2" in sentence
    assert "worse in 1 (such as FB15k under the text's recipe: Hits@1 0.550 against 0.714)" in sentence


def test_a_short_run_gets_no_verdict_and_a_lower_mean_rank_is_better(results):
    results.add_runs(catalogue.create_network_run("interacte", "wn18rr"), 0.75)
    frame = compare_with_published(results, "interacte-table-2").set_index("metric")
    assert frame["verdict"].isna().all()
    assert tuple(frame.loc["mr", ["published", "ours", "agreement"]]) == (5202, 1.5, "better")
    assert "neither reproduced nor refuted" in describe_reproduction(results, "interacte-table-2")


def test_categories_are_compared_under_the_usual_convention(results):
    results.add_runs(catalogue.create_network_run("interacte", "fb15k-237"), 0.75)
    frame = compare_with_published(results, "interacte-table-4").set_index(["row", "metric"])
    assert tuple(frame.loc[("InteractE on the tails of N-1 relations", "mrr"), ["published", "ours"]]) == (
        0.777,
        0.5,
    )


def test_every_item_has_a_sentence_with_and_without_records(results):
    recorded = Results()
    for item in ITEMS:
        assert " has no " in describe_reproduction(results, item)
        assert " has no " not in describe_reproduction(recorded, item)
    with pytest.raises(KgelibError, match="table-5"):
        describe_reproduction(results, "table-9")


def test_interactes_published_values_are_complete_and_name_their_source():
    frames = [published.read_interacte_results(), published.read_interacte_categories()]
    frames += map(published.read_interacte_figure, (4, 5))
    assert [len(frame) for frame in frames] == [23, 24, 28, 15]
    assert all(frame["source"].str.startswith("InteractE paper, ").all() for frame in frames)
