"""Generated family trees: a small graph that needs no download and whose patterns are known."""

from dataclasses import replace
from itertools import combinations, count, permutations
from random import Random

import numpy as np
import pyarrow as pa

from kgelib.data.graph import COLUMNS, Graph
from kgelib.data.label_encoding import encode_graph
from kgelib.data.splitting import hold_out_triples

#: The pattern that each relation illustrates. Every relation that is not symmetric is antisymmetric too.
FAMILY_PATTERNS = {
    "spouse_of": "symmetric",
    "sibling_of": "symmetric",
    "older_sibling_of": "antisymmetric",
    "parent_of": "inverse",  # of child_of
    "child_of": "inverse",  # of parent_of
    "grandparent_of": "composed",  # parent_of, then parent_of
    "aunt_or_uncle_of": "composed",  # sibling_of, then parent_of
}
GENERATIONS = 4


def family_graph(families: int = 8, seed: int = 0) -> Graph:
    """Generate family trees of four generations.

    Args:
        families: The number of trees.
        seed: The seed of the trees and of the split.

    Returns:
        A graph with a tenth of its triples each in validation and test.
    """
    random = Random(seed)
    rows = sorted(row for index in range(families) for row in _generate_family(f"family{index}", random))
    graph = encode_graph("family", pa.table(list(zip(*rows, strict=True)), names=COLUMNS))
    train, valid, test = hold_out_triples(graph.train, np.ones(len(rows), dtype=bool), len(rows) // 5, seed)
    return replace(graph, train=train, valid=valid, test=test)


def _generate_family(name: str, random: Random) -> set[tuple[str, str, str]]:
    """Return the triples of one tree, whose labels start with `name`."""
    people = (f"{name}_person{index:02}" for index in count())
    spouses, parents, older = set(), set(), set()
    generation = [next(people)]
    for _ in range(GENERATIONS - 1):
        couples, generation = [(member, next(people)) for member in generation], []
        for couple in couples:
            # Of Random's methods, only `random` keeps its stream between Python versions.
            children = [next(people) for _ in range(2 + int(3 * random.random()))]
            spouses |= set(permutations(couple))
            parents |= {(parent, child) for parent in couple for child in children}
            older |= set(combinations(children, 2))
            generation += children
    siblings = older | {(b, a) for a, b in older}
    pairs: dict[str, set] = {
        "spouse_of": spouses,
        "sibling_of": siblings,
        "older_sibling_of": older,
        "parent_of": parents,
        "child_of": {(b, a) for a, b in parents},
        "grandparent_of": {(a, d) for a, b in parents for c, d in parents if b == c},
        "aunt_or_uncle_of": {(a, d) for a, b in siblings for c, d in parents if b == c},
    }
    return {(head, relation, tail) for relation in pairs for head, tail in pairs[relation]}
