from itertools import product

import pandas as pd
import pytest

from kgelib.prediction import explanation


def count_patterns_by_brute_force(graph, head, relation, tail):
    """Map each pattern to its paths from `head` to `tail`, its pairs with `relation`, and all its pairs."""
    steps = {}
    for h, r, t in graph.decode_triples(graph.train).itertuples(index=False):
        steps.setdefault(f"-[{r}]->", set()).add((h, t))
        steps.setdefault(f"<-[{r}]-", set()).add((t, h))
    true = steps[f"-[{relation}]->"]
    walks = {f"x {step} y": list(pairs) for step, pairs in steps.items() if pairs is not true}
    for first, second in product(steps, steps):
        joined = [(a, d) for a, b in steps[first] for c, d in steps[second] if b == c and a != d]
        walks[f"x {first} y {second} z"] = joined
    return {
        pattern: (pairs.count((head, tail)), len(set(pairs) & true), len(set(pairs)))
        for pattern, pairs in walks.items()
        if (head, tail) in pairs and set(pairs) & true
    }


@pytest.mark.parametrize("row", range(0, 30, 6))
def test_patterns_and_their_counts_equal_brute_force(create_random_model, small_graph, row):
    triple = tuple(small_graph.decode_triples(small_graph.test).iloc[row])
    patterns = create_random_model(small_graph).explain(*triple, top=1000)
    assert {
        r.pattern: (r.paths, r.holds, r.pairs) for r in patterns.itertuples()
    } == count_patterns_by_brute_force(small_graph, *triple)
    assert list(patterns["confidence"]) == list(patterns["holds"] / patterns["pairs"])
    assert len(patterns) and not patterns["sampled"].any()


def test_a_hub_is_sampled_and_says_so(create_random_model, monkeypatch):
    people = [f"p{i}" for i in range(900)]
    rows = [(person, "born_in", f"town{i % 9}") for i, person in enumerate(people)]
    rows += [(f"town{i}", "in", "land") for i in range(9)]
    rows += [(person, "citizen_of", "land") for i, person in enumerate(people) if i % 4]
    frame = pd.DataFrame(rows, columns=["head", "relation", "tail"]).assign(split="train")
    monkeypatch.setattr(explanation, "MAX_WALK_COUNT", 300)
    model = create_random_model(frame)
    (row,) = model.explain("p0", "citizen_of", "land").itertuples()
    assert row.path == "p0 -[born_in]-> town0 -[in]-> land"
    assert row.sampled and row.pairs <= 301
    assert row.confidence == pytest.approx(0.75, abs=0.07)
    assert model.explain("p0", "citizen_of", "town5").empty
