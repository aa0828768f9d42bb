"""Paths between two entities, and how often such paths imply a relation."""

from collections.abc import Iterable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from kgelib.data.frames import PlainFrame
from kgelib.data.graph import Graph, Ids, sort_unique
from kgelib.data.query_index import QueryIndex, add_inverse_triples
from kgelib.data.undirected import add_reverse_triples
from kgelib.reranking.attribution import compute_contributions, count_rule, find_fired_rules
from kgelib.reranking.model import RerankedModel

#: A pattern with more walks than this is measured from a random sample of its starting entities.
MAX_WALK_COUNT = 20_000
MAX_PATTERN_COUNT, SCREENING_WALK_COUNT, SHORTLIST_SIZE = 1000, 300, 50
#: Patterns are ranked as if this many more pairs lacked the relation, so 2 of 2 does not beat 90 of 100.
SMOOTHING_COUNT = 5
#: A rule's confidence is multiplied by this for each step, so that the shorter of two similar rules is first.
STEP_DISCOUNT = 0.95
#: This many rules of a query are counted, beyond those that are asked for.
RULE_SHORTLIST_SIZE = 8
#: The directed relations of a path: see `kgelib.data.query_index`.
Pattern = tuple[int, ...]
VARIABLES = "xyzuvwpqr"


class Support(NamedTuple):
    """How many distinct pairs a pattern joins, and for how many of them the relation holds."""

    holds: int
    pairs: int
    sampled: bool


EXPLANATION_COLUMNS = ["path", "pattern", "paths", "confidence", *Support._fields]


def format_path(graph: Graph, entities: Iterable[int], pattern: Pattern) -> tuple[str, str]:
    """Return the path of `pattern` through `entities`, and the same with variables: `x -[parent_of]-> y`."""
    arrows = []
    for step in pattern:
        label = graph.format_label("relation", relation := step % len(graph.relations))
        arrow = "-[{}]-" if graph.is_undirected[relation] else "-[{}]->" if step == relation else "<-[{}]-"
        arrows.append(f" {arrow.format(label)} ")
    labels = [graph.format_label("entity", entity) for entity in entities]
    path, variables = (
        "".join(map(str.__add__, ["", *arrows], nodes, strict=False)) for nodes in (labels, VARIABLES)
    )
    return path, variables


class RuleExplainer:
    """Lists the rules that fire for a triple in the head query or the tail query of `model`."""

    def __init__(self, model: RerankedModel) -> None:
        self.model, self.graph = model, model.generator.graph
        self._count_rule = cache(partial(count_rule, model.generator))

    def explain(self, head: int, relation: int, tail: int, top: int) -> PlainFrame:
        """Return the `top` rules that join `head` to `tail`, each with one path."""
        generator, inverses = self.model.generator, self.model.generator.adjacency.inverses
        rows = []
        for anchor, directed, answer in add_inverse_triples(
            np.array([[head, relation, tail]]), len(self.graph.relations)
        ).tolist():
            rules = find_fired_rules(generator, anchor, directed, answer)
            rules.sort(key=lambda rule: -rule.precision * STEP_DISCOUNT ** len(rule.pattern))
            for pattern, entities, path_count, _ in rules[: top + RULE_SHORTLIST_SIZE]:
                support = Support(*self._count_rule(directed, pattern))
                priority = support.holds / (support.pairs + SMOOTHING_COUNT) * STEP_DISCOUNT ** len(pattern)
                if directed != relation:
                    pattern, entities = tuple(inverses[list(pattern[::-1])].tolist()), entities[::-1]
                if support.holds:
                    texts = format_path(self.graph, entities, pattern)
                    rows.append((priority, *texts, path_count, support.holds / support.pairs, *support))
        best_rows: dict[str, tuple] = {}
        for row in sorted(rows, reverse=True):
            best_rows.setdefault(row[2], row[1:])
        return PlainFrame(list(best_rows.values())[:top], columns=EXPLANATION_COLUMNS)

    def compute_contributions(self, head: int, relation: int, tail: int) -> dict[str, float]:
        """Return the terms of the triple's score: their means over the queries that `Scorer` averages."""
        triples = add_reverse_triples(self.graph, np.array([[head, relation, tail]]))
        rows = add_inverse_triples(triples, len(self.graph.relations))
        terms = pd.DataFrame([compute_contributions(self.model, row[:2], row[2]) for row in rows]).mean()
        return {str(name): float(value) for name, value in terms.items()}


class PathExplainer:
    """Finds and counts the paths of `graph` in `training_index`, the index of its training triples."""

    def __init__(self, graph: Graph, training_index: QueryIndex) -> None:
        self.graph, self.edges, self.relation_count = graph, training_index, len(graph.relations)
        self._anchors, self._directed_relations = training_index.get_queries().T.copy()
        self._get_first_edges, self._get_support = cache(self._sample_first_edges), cache(self._count_support)

    def explain(self, head: int, relation: int, tail: int, top: int) -> PlainFrame:
        """Return the `top` patterns that join `head` to `tail` and imply `relation`, each with one path."""
        paths = self._find_paths(head, tail)
        paths.pop((relation,), None)

        def rank_patterns(patterns: Iterable[Pattern], walk_limit: int) -> list[tuple[Pattern, Support]]:
            supports = [(pattern, self._get_support(pattern, relation, walk_limit)) for pattern in patterns]
            return sorted(supports, key=lambda item: -item[1].holds / (item[1].pairs + SMOOTHING_COUNT))

        # Thousands of patterns may join two hubs: a small sample selects those that are counted in full.
        shortlist, shortlist_size = list(paths), top + SHORTLIST_SIZE
        if len(paths) > shortlist_size:
            shortlist = [
                pattern for pattern, _ in rank_patterns(paths, SCREENING_WALK_COUNT)[:shortlist_size]
            ]
        rows = []
        for pattern, support in rank_patterns(shortlist, MAX_WALK_COUNT)[:top]:
            if support.holds:
                texts = format_path(self.graph, (head, *paths[pattern][:1], tail), pattern)
                rows.append((*texts, max(len(paths[pattern]), 1), support.holds / support.pairs, *support))
        return PlainFrame(rows, columns=EXPLANATION_COLUMNS)

    def _find_paths(self, head: int, tail: int) -> dict[Pattern, Ids]:
        """Return the middle entities of each pattern that joins `head` to `tail`."""
        # The inverse of an undirected relation would repeat its paths.
        steps = np.flatnonzero(np.r_[np.ones(self.relation_count, bool), ~self.graph.is_undirected])
        inverse_steps = (steps + self.relation_count) % (2 * self.relation_count)
        first_indices, successors = self.edges.get_answer_pairs(np.full(len(steps), head), steps)
        second_indices, predecessors = self.edges.get_answer_pairs(np.full(len(steps), tail), inverse_steps)
        first_steps, second_steps = steps[first_indices], steps[second_indices]
        paths = pd.merge(
            pd.DataFrame({"first": first_steps, "middle": successors})[~np.isin(successors, (head, tail))],
            pd.DataFrame({"second": second_steps, "middle": predecessors}),
        )
        middles = paths["middle"].to_numpy()
        groups: dict = paths.groupby(["first", "second"]).indices
        direct = {(step,): middles[:0] for step in first_steps[successors == tail]}
        most_frequent = sorted(groups, key=lambda pattern: -len(groups[pattern]))[:MAX_PATTERN_COUNT]
        return direct | {pattern: middles[groups[pattern]] for pattern in most_frequent}

    def _sample_first_edges(self, step: int) -> tuple[Ids, Ids]:
        """Return the starts and ends of at most `MAX_WALK_COUNT + 1` edges of `step`, in random order."""
        anchors = self._anchors[self._directed_relations == step]
        starts = np.random.default_rng(0).permutation(anchors)[: MAX_WALK_COUNT + 1]
        return self._extend_walks(starts, starts, step, MAX_WALK_COUNT)

    def _extend_walks(self, starts: Ids, ends: Ids, step: int, walk_limit: int) -> tuple[Ids, Ids]:
        """Extend the walks from `starts` to `ends` by `step`, and return at most `walk_limit + 1`."""
        steps = np.full(len(ends), step)
        span_starts, span_ends = self.edges.get_answer_spans(ends, steps)
        required_count = np.searchsorted(np.cumsum(span_ends - span_starts), walk_limit + 1) + 1
        indices, ends = self.edges.get_answer_pairs(ends[:required_count], steps[:required_count])
        return starts[indices[: walk_limit + 1]], ends[: walk_limit + 1].copy()

    def _count_support(self, pattern: Pattern, relation: int, walk_limit: int) -> Support:
        """Count the pairs that about `walk_limit` walks of `pattern` join, and those with `relation`."""
        starts, ends = (ids[: walk_limit + 1] for ids in self._get_first_edges(pattern[0]))
        is_sampled = len(starts) > walk_limit
        if len(pattern) == 2:
            starts, ends = self._extend_walks(starts, ends, pattern[1], walk_limit)
        entity_count, anchors = len(self.graph.entities), sort_unique(starts)
        pairs = sort_unique((starts * entity_count + ends)[starts != ends])
        indices, answers = self.edges.get_answer_pairs(anchors, np.full(len(anchors), relation))
        true_pairs = np.intersect1d(pairs, anchors[indices] * entity_count + answers, assume_unique=True)
        return Support(len(true_pairs), len(pairs), is_sampled or len(starts) > walk_limit)
