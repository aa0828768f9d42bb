"""Probabilities from link scores, by counting the held-out triples among the candidates that score alike.

False candidates are counted by importance sampling. A uniform sample would miss the few with high scores,
which decide the probabilities of the top predictions.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import log
from numbers import Integral

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from kgelib.data.frames import PlainFrame
from kgelib.data.graph import Graph, Ids, sort_unique
from kgelib.data.query_index import QueryIndex
from kgelib.errors import KgelibError
from kgelib.evaluation.ranking import sample_triples
from kgelib.prediction.labels import encode_label_set
from kgelib.prediction.link_scores import LinkScorer

Floats = NDArray[np.floating]
MIN_TRIPLE_COUNT = 20
MAX_STEP_COUNT = 40
#: A calibration scans as many queries as this many multiplications allow, within `QUERY_COUNT_RANGE`.
CALIBRATION_FLOPS, QUERY_COUNT_RANGE = 1e12, (4000, 200_000)
#: A query is sampled in proportion to its number of training answers plus this.
QUERY_WEIGHT_OFFSET = 0.25
#: The fraction of a query's samples that is spread uniformly over its answers.
UNIFORM_FRACTION = 0.1
#: Sampling noise, or a graph that lacks fewer triples than assumed, can give a refit odds above 1.
MAX_REFIT_PROBABILITY = 0.95
PROBABILITY_BINS = (0, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 1)


@dataclass(frozen=True)
class ScoreHistogram:
    """The link scores of held-out triples, and the estimated number of false candidates nearest to each."""

    #: In ascending order.
    scores: Floats
    negative_counts: Floats
    #: For each held-out triple, the number of false candidates that one sample like it would represent.
    sampling_weights: Floats
    relations: list[str]


@dataclass(frozen=True)
class Calibration:
    """A non-decreasing, piecewise linear function from link scores to log odds. Saved with a model.

    Attributes:
        scores: The link scores of the knots, in ascending order.
        log_odds: The log odds at those knots.
        negative_share: The fraction of all candidates that is assumed to be false.
        assumption: What the probabilities assume, in words.
        missing: The number of true triples that training is assumed to lack.
        relations: The labels of the relations that it applies to. None marks a calibration that was fitted
            with self-links among the candidates, which `TrainedModel.calibrate` replaces.
    """

    scores: list[float]
    log_odds: list[float]
    negative_share: float
    assumption: str
    missing: int
    relations: list[str] | None = None

    def __call__(self, link_scores: Floats) -> Floats:
        """Return the probability for each of `link_scores`."""
        return 1 / (1 + np.exp(-np.interp(link_scores, self.scores, self.log_odds)))

    def select_relations(self, graph: Graph) -> NDArray[np.bool_]:
        """Return, for each relation of `graph`, whether the calibration applies to it."""
        return graph.relation_index.isin(self.relations or [])

    def assume_missing(self, missing: int) -> Calibration:
        """Return the calibration for the assumption that training lacks `missing` true triples."""
        if not isinstance(missing, Integral) or missing < 1:
            raise KgelibError(f"missing is a number of triples from 1, not {missing!r}.")
        log_ratio = log(missing / self.missing)
        odds = missing / self.missing * (1 / self.negative_share - 1)
        return replace(
            self,
            log_odds=[value + log_ratio for value in self.log_odds],
            negative_share=1 / (1 + odds),
            assumption=f"training lacks {missing:,} true triples like the held-out ones",
            missing=int(missing),
        )

    def exclude_held_out(self) -> Calibration:
        """Return the calibration for a model that has also been trained on the held-out triples.

        The `missing` triples then lie among the candidates that the fit counted as false. The fitted odds,
        missing triples per such candidate, are therefore the probability itself.
        """
        probabilities = np.minimum(np.exp(self.log_odds), MAX_REFIT_PROBABILITY)
        return replace(self, log_odds=np.log(probabilities / (1 - probabilities)).tolist())

    def create_notes(self, relations: Iterable[str]) -> list[str]:
        """Return the assumption and, if some of `relations` are not calibrated, the reason, as sentences."""
        labels = [repr(label) for label in sorted(set(relations) - set(self.relations or ()))]
        listed = ", ".join(labels[:5]) + f" and {len(labels) - 5:,} more" * (len(labels) > 5)
        reason = f"There is no probability for a relation with no validation triple: {listed}."
        return [str(self), reason] if labels else [str(self)]

    def __repr__(self) -> str:
        rate = f"1 in {1 / (1 - self.negative_share):,.0f} of the triples outside training"
        return f"Probabilities assume that {self.assumption}: {rate}."


def calibrate_links(links: LinkScorer, known_index: QueryIndex, outdated: Calibration | None) -> Calibration:
    """Fit a calibration on the validation split.

    It keeps the `missing` of `outdated`, or else assumes the number of held-out triples of its relations.
    """
    relations = links.graph.valid[:, 1]
    held_out_count = len(relations) + int(np.isin(links.graph.test[:, 1], relations).sum())
    histogram = compute_histogram(links, known_index, "valid")
    return fit_calibration(histogram, outdated.missing if outdated else held_out_count)


def fit_calibration(histogram: ScoreHistogram, missing: int) -> Calibration:
    """Fit an isotonic regression to `histogram`, whose held-out triples represent `missing` true triples."""
    triple_count = len(histogram.scores)
    step_count = min(triple_count // (MIN_TRIPLE_COUNT // 2), MAX_STEP_COUNT)

    def compute_odds(indices: Ids) -> float:
        """Return the held-out triples per false candidate in the histogram's bins `indices`."""
        # Half a sample is added, so that a step with no sampled negative does not claim certainty.
        prior_count = np.median(histogram.sampling_weights[indices]) / 2
        return len(indices) / float(histogram.negative_counts[indices].sum() + prior_count)

    steps: list[Ids] = []
    for indices in np.array_split(np.arange(triple_count), step_count):
        while steps and compute_odds(steps[-1]) >= compute_odds(indices):
            indices = np.concatenate([steps.pop(), indices])
        steps.append(indices)
    negative_count = float(histogram.negative_counts.sum())
    return Calibration(
        scores=[float(np.median(histogram.scores[indices])) for indices in steps],
        log_odds=[log(compute_odds(indices)) for indices in steps],
        negative_share=max(negative_count, 0.5) / (max(negative_count, 0.5) + triple_count),
        assumption="",
        missing=triple_count,
        relations=histogram.relations,
    ).assume_missing(missing)


def compute_reliability(calibration: Calibration, links: LinkScorer, known_index: QueryIndex) -> pd.DataFrame:
    """Return the result of `TrainedModel.reliability`, which compares `calibration` with the test split."""
    histogram = compute_histogram(links, known_index, "test", calibration.relations)
    true_weight = calibration.missing / len(histogram.scores)
    stated, counts = calibration(histogram.scores), true_weight + histogram.negative_counts
    frame = PlainFrame({"candidates": counts, "stated": stated * counts, "observed": true_weight})
    sums = frame.groupby(pd.cut(pd.Series(stated, name="probability"), PROBABILITY_BINS), observed=True).sum()
    return sums.div(sums["candidates"], axis=0).assign(candidates=sums["candidates"].round().astype(int))


def compute_histogram(
    links: LinkScorer, known_index: QueryIndex, split: str, labels: list[str] | None = None
) -> ScoreHistogram:
    """Compare the triples of `split` with the candidates that are not in `known_index`.

    Both are limited to the relations `labels`: by default, those that the split has.
    """
    graph, scorer = links.graph, links.scorer
    triples = graph.split(split)
    relations = encode_label_set(graph, "relation", labels) if labels else sort_unique(triples[:, 1])
    triples = triples[scorer.constraints.is_candidate(triples) & np.isin(triples[:, 1], relations)]
    if len(triples) < MIN_TRIPLE_COUNT:
        raise KgelibError(
            f"Probabilities need {MIN_TRIPLE_COUNT} {split} triples, and the graph has {len(triples)}."
        )
    query_budget = int(np.clip(CALIBRATION_FLOPS / scorer.query_flops, *QUERY_COUNT_RANGE))
    sampler = NegativeSampler(
        links, relations, query_budget // 4, np.random.default_rng(list(split.encode()))
    )
    triples = sample_triples(triples, query_budget // 8)
    true_scores = links.score_links(triples)
    order = np.argsort(true_scores)
    triples, true_scores = triples[order], true_scores[order]

    parts = zip(*sampler.sample_negatives(known_index), strict=True)
    negatives, directed_scores, answer_probabilities = map(np.concatenate, parts)
    edges = (true_scores[:-1] + true_scores[1:]) / 2
    bins = np.searchsorted(edges, links.score_links(negatives, directed_scores), side="right")
    weights = 1 / (sampler.compute_triple_rates(negatives) * answer_probabilities)
    counts = np.bincount(bins, weights, len(triples)).astype(float)
    # The total is known, so the lowest bin, where the samples are sparsest, takes the remainder.
    total = scorer.constraints.count_candidates(relations) - np.isin(graph.triples[:, 1], relations).sum()
    counts[0] = max(total - counts[1:].sum(), 0)
    sampling_weights = 1 / np.minimum(sampler.compute_triple_rates(triples), 1)
    return ScoreHistogram(true_scores, counts, sampling_weights, [graph.relations[i] for i in relations])


class NegativeSampler:
    """Samples about `query_count` queries of `relations`, then unknown answers by softmax probability."""

    def __init__(self, links: LinkScorer, relations: Ids, query_count: int, rng: np.random.Generator) -> None:
        self.links, self.rng = links, rng
        self.directed_relations = np.concatenate([relations, relations + links.scorer.relation_count])
        self.training_queries = links.get_training_queries(relations)
        self.all_query_count = len(self.directed_relations) * links.scorer.entity_count
        answer_count = links.count_training_answers(self.training_queries).sum()
        entities = np.arange(links.scorer.entity_count)
        typed_count = links.scorer.constraints.count_anchors(self.directed_relations, entities).sum()
        self.rate = query_count / (answer_count + QUERY_WEIGHT_OFFSET * typed_count)
        #: Normalizing a sample's other directed score takes a query of its own, so fewer are affordable.
        self.samples_per_query = 2 if links.normalize else 8

    def _compute_query_rates(self, queries: Ids) -> Floats:
        """Return the expected number of times that each query is sampled."""
        return self.rate * (self.links.count_training_answers(queries) + QUERY_WEIGHT_OFFSET)

    def compute_triple_rates(self, directed_triples: Ids) -> Floats:
        """Return the expected number of each triple's two queries that are scanned."""
        both = directed_triples, self.links.reverse_triples(directed_triples)
        return np.minimum([self._compute_query_rates(rows) for rows in both], 1).sum(0)

    def _sample_queries(self) -> Ids:
        """Return distinct queries, each included with a probability of its rate, or 1 if that is higher."""
        sample_size = round(min(self.rate * QUERY_WEIGHT_OFFSET, 1) * self.all_query_count)
        keys = np.sort(self.rng.choice(self.all_query_count, sample_size, replace=False))
        relation_indices, anchors = np.divmod(keys, self.links.scorer.entity_count)
        uniform = np.stack([anchors, self.directed_relations[relation_indices]], axis=1)
        uniform = uniform[self.links.scorer.constraints.accepts_anchor(uniform)]
        answered = self.training_queries
        answered = answered[self.rng.random(len(answered)) < self._compute_query_rates(answered)]
        answered = answered[np.argsort(answered[:, 1], kind="stable")]
        return np.concatenate([answered, uniform[self.links.count_training_answers(uniform) == 0]])

    def sample_negatives(self, known_index: QueryIndex) -> Iterator[tuple[Ids, Floats, Floats]]:
        """Yield directed triples, their directed scores, and their probabilities given the query."""
        queries, entity_count = self._sample_queries(), self.links.scorer.entity_count
        sample_counts = self.samples_per_query * np.maximum(self._compute_query_rates(queries), 1)
        for rows, scores in self.links.scan_queries(queries):
            scores[known_index.get_answer_pairs(*queries[rows].T)] = -np.inf
            # A query whose answers are all known has a softmax of NaN.
            probabilities = (
                torch.from_numpy(scores).softmax(1).nan_to_num_().add_(UNIFORM_FRACTION / entity_count)
            )
            probabilities.mul_(torch.tensor(sample_counts[rows, None], dtype=torch.float32)).clamp_(max=1)
            # Systematic sampling: points one apart on the cumulative sum select each answer at most once.
            cumulative = probabilities.view(-1).cumsum(0, dtype=torch.float64).numpy()
            indices = np.searchsorted(cumulative, np.arange(self.rng.random(), cumulative[-1]))
            indices = indices[scores.ravel()[indices] > -np.inf]
            row_indices, answers = np.divmod(indices, entity_count)
            negatives = np.column_stack([queries[rows][row_indices], answers])
            yield negatives, scores.ravel()[indices], probabilities.numpy().ravel()[indices]
