"""Ranking metrics of a set of triples: overall, by relation and by relation category.

A rank of NaN belongs to a target that was not selected. Every triple has at least one other rank.
"""

import numpy as np
import pandas as pd

from kgelib.data.frames import PlainFrame
from kgelib.data.graph import Graph, Ids
from kgelib.data.patterns import CATEGORIES, relation_categories
from kgelib.data.undirected import orient_triples
from kgelib.evaluation.metrics import METRICS, Metrics, Ranks, compute_metrics
from kgelib.evaluation.ranking import SIDES, RankCounts
from kgelib.evaluation.statistics import compute_bounded_interval

#: With fewer observations than this, metrics come with their confidence intervals by default.
SMALL_SAMPLE_SIZE = 1000


def number_edges(graph: Graph, triples: Ids) -> Ids:
    """Return an index for each of `triples`, equal for both directions of an undirected edge."""
    return np.unique(graph.pack_triples(orient_triples(graph, triples)), return_inverse=True)[1]


def summarize_ranks(
    counts: RankCounts, filtered: bool, ties: str, metrics: Metrics = METRICS
) -> dict[str, float]:
    """Return `metrics`, the fraction of ranks that a tie affects, and the number of triples."""
    ranks = counts.compute_ranks(filtered, ties)
    is_tied = counts.get_tie_counts(filtered)[~np.isnan(ranks)] > 0
    return compute_metrics(ranks, metrics) | {"tied_share": float(is_tied.mean()), "triples": len(ranks)}


def summarize_intervals(
    values: dict[str, np.ndarray], observations: Ids, interval: bool | None
) -> dict[str, float]:
    """Return `NAME_low` and `NAME_high` for the mean of each of `values`, which lie in [0, 1].

    Values with the same entry in `observations` are dependent. An `interval` of None selects small samples.
    """
    if not (observations.max() + 1 < SMALL_SAMPLE_SIZE if interval is None else interval):
        return {}
    bounds = compute_bounded_interval(np.stack(list(values.values())), observations)
    return {
        f"{name}_{end}": bound
        for name, pair in zip(values, bounds.tolist(), strict=True)
        for end, bound in zip(("low", "high"), pair, strict=True)
    }


def summarize_by_relation(graph: Graph, triples: Ids, ranks: Ranks, metrics: Metrics) -> pd.DataFrame:
    """Return `metrics` and the number of triples, indexed by relation, after any relation names."""
    rows, columns = np.nonzero(~np.isnan(ranks))
    values = pd.DataFrame({name: metric(ranks[rows, columns]) for name, metric in metrics.items()})
    means = values.groupby(triples[rows, 1]).mean()
    relation_ids = means.index.to_numpy()
    table = PlainFrame(graph.decode_ids("relation", relation_ids) | dict(means.reset_index(drop=True)))
    return table.assign(triples=np.bincount(triples[:, 1])[relation_ids]).set_index("relation").sort_index()


def summarize_by_category(graph: Graph, triples: Ids, ranks: Ranks, metrics: Metrics) -> pd.DataFrame:
    """Return `metrics` and the number of triples, indexed by relation category and side."""
    categories = relation_categories(graph)["category"].to_numpy()[triples[:, 1]]
    rows = {}
    for category in CATEGORIES:
        for side, columns in SIDES.items():
            selected_ranks = ranks[categories == category, columns]
            if triple_count := int(np.isfinite(selected_ranks).any(1).sum()):
                rows[category, side] = compute_metrics(selected_ranks, metrics) | {"triples": triple_count}
    return PlainFrame.from_dict(rows, orient="index").rename_axis(["category", "side"])
