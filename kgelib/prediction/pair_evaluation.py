"""AUROC and average precision of one relation over a grid of heads and tails."""

import numpy as np

from kgelib.data.graph import Ids
from kgelib.data.undirected import add_reverse_triples
from kgelib.errors import KgelibError
from kgelib.evaluation.metrics import compute_pair_metrics
from kgelib.evaluation.summaries import summarize_intervals
from kgelib.prediction.evaluation_set import EvaluationSet
from kgelib.prediction.link_scores import LinkScorer, combine_queries
from kgelib.prediction.scoring import Scores

#: A pair takes about 10 bytes.
MAX_PAIR_COUNT = 300_000_000
_NEGATIVE, _POSITIVE, _EXCLUDED = range(3)


def evaluate_pairs(
    links: LinkScorer,
    subset: EvaluationSet,
    relation: int,
    heads: Ids | None,
    tails: Ids | None,
    interval: bool | None,
) -> dict[str, float]:
    """Return the result of `TrainedModel.evaluate_pairs`. `heads` and `tails` are ascending ids, or None."""
    graph = subset.graph
    known = graph.triples[graph.triples[:, 1] == relation]
    heads = np.unique(known[:, 0]) if heads is None else heads
    tails = np.unique(known[:, 2]) if tails is None else tails
    if len(heads) * len(tails) > MAX_PAIR_COUNT:
        raise KgelibError(
            f"{len(heads):,} heads and {len(tails):,} tails make over {MAX_PAIR_COUNT:,} pairs. "
            "Choose fewer heads or tails."
        )
    classes = np.full((len(heads), len(tails)), _NEGATIVE, np.int8)

    def set_class(triples: Ids, value: int) -> None:
        inside = triples[np.isin(triples[:, 0], heads) & np.isin(triples[:, 2], tails)]
        classes[np.searchsorted(heads, inside[:, 0]), np.searchsorted(tails, inside[:, 2])] = value

    shared, shared_rows, shared_columns = np.intersect1d(heads, tails, return_indices=True)
    if not (known[:, 0] == known[:, 2]).any():
        classes[shared_rows, shared_columns] = _EXCLUDED
    set_class(known, _EXCLUDED)
    set_class(add_reverse_triples(graph, subset.triples[subset.triples[:, 1] == relation]), _POSITIVE)
    if graph.is_undirected[relation]:
        for position in range(1, len(shared)):  # a pair that occurs in both orders counts once
            classes[shared_rows[position], shared_columns[:position]] = _EXCLUDED
    is_positive, is_negative = classes == _POSITIVE, classes == _NEGATIVE
    positive_count, negative_count = int(is_positive.sum()), int(is_negative.sum())
    if not positive_count or not negative_count:
        raise KgelibError(
            f"Among {len(heads):,} heads and {len(tails):,} tails, {graph.relations[relation]!r} has "
            f"{positive_count:,} positive and {negative_count:,} negative pairs to evaluate. It needs both."
        )
    scores = _score_grid(links, relation, heads, tails)
    terms = compute_pair_metrics(scores[is_positive], scores[is_negative])
    result = {name: float(values.mean()) for name, values in terms.items()}
    result |= {"positives": positive_count, "negatives": negative_count}
    result |= {"positive_rate": positive_count / (positive_count + negative_count), **subset.skipped}
    return result | summarize_intervals({"auroc": terms["auroc"]}, np.arange(positive_count), interval)


def _score_grid(links: LinkScorer, relation: int, heads: Ids, tails: Ids) -> Scores:
    """Return the link scores of `relation`, with shape (heads, tails)."""
    scores = np.empty((len(heads), len(tails)), np.float32)
    for rows, matrix in links.scan_queries(combine_queries(heads, np.array([relation]))):
        scores[rows] = matrix[:, tails]
    if links.is_directional:
        inverse = np.array([relation + links.scorer.relation_count])
        for columns, matrix in links.scan_queries(combine_queries(tails, inverse)):
            scores[:, columns] = (scores[:, columns] + matrix[:, heads].T) / 2
    return scores
