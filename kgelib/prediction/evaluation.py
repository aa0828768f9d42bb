"""The evaluation methods of a trained model."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from kgelib.data.lookup import Labels
from kgelib.data.query_index import QueryIndex
from kgelib.errors import KgelibError
from kgelib.evaluation import summaries, tasks
from kgelib.evaluation.metrics import DEFAULT_HITS, create_metrics
from kgelib.evaluation.ranking import RankCounts, compute_rank_counts
from kgelib.prediction import pair_evaluation
from kgelib.prediction.evaluation_set import EvaluationSet, create_evaluation_set
from kgelib.prediction.labels import Triples, decode_columns, encode_label
from kgelib.prediction.results import PredictionFrame
from kgelib.prediction.state import ModelState


class EvaluationMixin(ModelState):
    """The base class of `TrainedModel` that holds its evaluation methods."""

    def evaluate(
        self,
        split: Triples = "test",
        *,
        candidates: Labels = None,
        hits: int | Iterable[int] = DEFAULT_HITS,
        filtered: bool = True,
        side: str = "both",
        ties: str = "mean",
        sample: int | None = None,
        skip_unknown: bool = False,
        interval: bool | None = None,
    ) -> dict[str, float]:
        """Rank the head and the tail of each triple. The defaults are the standard protocol.

        Args:
            split: "train", "valid" or "test", or true triples as a DataFrame, a list or a file. Given triples
                that are repeated or in training are skipped and counted.
            candidates: Rank among these labels, names or entity types only. A head or a tail is ranked only
                if it is a candidate itself.
            hits: The values of k for Hits@k.
            filtered: Whether to leave out a query's other true answers, in the graph and among given triples.
            side: "both", "head" or "tail".
            ties: The rank of a tied answer: "mean", "best" or "worst".
            sample: Rank at most this many triples, the same ones on every call.
            skip_unknown: Skip and count triples and candidates with an unknown label, instead of raising.
            interval: Whether to add 95% confidence intervals. By default they are added under 1,000 triples.

        Returns:
            MRR, MR and Hits@k; `tied_share`, the fraction of ranks with a tie; the number of `triples`
            ranked; and `unseen`, the number of the split's triples with an entity that training lacks. Then
            a count for each reason that anything was skipped, and intervals, such as `mrr_low`, `mrr_high`.

        Raises:
            KgelibError: If no triple is left to rank.
        """
        metrics = create_metrics(hits)
        subset, counts = self._rank_entities(split, side, candidates, sample, skip_unknown)
        return subset.summarize_ranks(counts, filtered, ties, metrics, interval)

    def compute_ranks(
        self,
        split: Triples = "test",
        *,
        candidates: Labels = None,
        filtered: bool = True,
        side: str = "both",
        ties: str = "mean",
        sample: int | None = None,
        skip_unknown: bool = False,
    ) -> pd.DataFrame:
        """Return the ranks behind `evaluate`, which has the same arguments.

        Returns:
            The columns head, relation, tail, head_rank and tail_rank, with NaN for a side that is not ranked.
            A row has the index of its triple in the input. `attrs["notes"]` counts what was skipped.
        """
        subset, counts = self._rank_entities(split, side, candidates, sample, skip_unknown)
        ranks = dict(zip(("head_rank", "tail_rank"), counts.compute_ranks(filtered, ties).T, strict=True))
        table = pd.DataFrame(decode_columns(self.graph, subset.triples) | ranks, subset.index)
        return _add_notes(table, subset)

    def evaluate_by_relation(
        self,
        split: Triples = "test",
        *,
        candidates: Labels = None,
        hits: int | Iterable[int] = DEFAULT_HITS,
        filtered: bool = True,
        side: str = "both",
        ties: str = "mean",
        sample: int | None = None,
        skip_unknown: bool = False,
    ) -> pd.DataFrame:
        """Return the metrics of `evaluate`, which has the same arguments, with a row for each relation."""
        metrics = create_metrics(hits)
        subset, counts = self._rank_entities(split, side, candidates, sample, skip_unknown)
        ranks = counts.compute_ranks(filtered, ties)
        return _add_notes(summaries.summarize_by_relation(self.graph, subset.triples, ranks, metrics), subset)

    def evaluate_by_category(
        self,
        split: Triples = "test",
        *,
        candidates: Labels = None,
        hits: int | Iterable[int] = DEFAULT_HITS,
        filtered: bool = True,
        ties: str = "mean",
        sample: int | None = None,
        skip_unknown: bool = False,
    ) -> pd.DataFrame:
        """Return the metrics of `evaluate` by side and relation category: 1-1, 1-N, N-1 and N-N."""
        metrics = create_metrics(hits)
        subset, counts = self._rank_entities(split, "both", candidates, sample, skip_unknown)
        ranks = counts.compute_ranks(filtered, ties)
        return _add_notes(summaries.summarize_by_category(self.graph, subset.triples, ranks, metrics), subset)

    def evaluate_pairs(
        self,
        relation: str | int,
        split: Triples = "test",
        *,
        heads: Labels = None,
        tails: Labels = None,
        skip_unknown: bool = False,
        interval: bool | None = None,
    ) -> dict[str, float]:
        """Order all pairs of a head and a tail by link score, and measure how high the true pairs are.

        The positives are the pairs in `split`. Other pairs that the graph links by `relation` are excluded,
        and so is an entity with itself unless the relation has such a triple. The rest are the negatives.

        Args:
            relation: A relation's label or name.
            split: A split or true triples, as in `evaluate`.
            heads: Labels, names or entity types. By default, every head of `relation` in a known triple.
            tails: Likewise for the tails.
            skip_unknown: As in `evaluate`.
            interval: Whether to add `auroc_low` and `auroc_high`. By default, under 1,000 positives.

        Returns:
            `auroc`, `average_precision`, the numbers of `positives` and `negatives`, and `positive_rate`,
            which is the average precision of a constant score.

        Raises:
            KgelibError: If there is no positive, no negative, or over 300 million pairs.
        """
        relation_id = encode_label(self.graph, "relation", relation)
        subset = self._create_evaluation_set(split, skip_unknown)
        subset, (head_ids, tail_ids) = subset.encode_candidates([heads, tails], skip_unknown)
        links = self._get_evaluated_links(split)
        return pair_evaluation.evaluate_pairs(links, subset, relation_id, head_ids, tail_ids, interval)

    def evaluate_relations(
        self,
        split: Triples = "test",
        *,
        hits: int | Iterable[int] = DEFAULT_HITS,
        filtered: bool = True,
        ties: str = "mean",
        sample: int | None = None,
        skip_unknown: bool = False,
    ) -> dict[str, float]:
        """Return the metrics of `evaluate` for the rank of each triple's relation among all relations."""
        metrics = create_metrics(hits)
        subset = self._create_evaluation_set(split, skip_unknown).select_targets(sample=sample)
        model = self.get_evaluated_model(split)
        counts = tasks.compute_relation_rank_counts(model, subset.graph, subset.triples)
        return summaries.summarize_ranks(counts, filtered, ties, metrics) | subset.skipped

    def evaluate_classification(self, split: str = "test") -> dict[str, Any]:
        """Classify triples as true or false, by a threshold for each relation from the validation split.

        Args:
            split: "train", "valid" or "test".

        Returns:
            `accuracy`; `accuracy_seen`, on entities that training has; the numbers of `true` and `false`
            triples; and whether the `negatives` were "given" by the graph or "generated".
        """
        return tasks.evaluate_classification(self.get_evaluated_model("valid"), self.graph, split)

    def _create_evaluation_set(self, split: Triples, skip_unknown: bool) -> EvaluationSet:
        """Return `create_evaluation_set` for this graph, with a hint if a refit has emptied the split."""
        is_held_out = isinstance(split, str) and split in ("valid", "test")
        if "before_refit" in self.record and is_held_out and not len(self.graph.split(str(split))):
            hint = 'Its test metrics are in record["before_refit"].'
            raise KgelibError(f"The graph has no {split} triples to rank. {hint}")
        return create_evaluation_set(self.graph, split, skip_unknown)

    def _rank_entities(
        self, split: Triples, side: str, candidates: Labels, sample: int | None, skip_unknown: bool
    ) -> tuple[EvaluationSet, RankCounts]:
        """Return the triples that the arguments of `evaluate` select, and their rank counts."""
        subset = self._create_evaluation_set(split, skip_unknown)
        subset = subset.select_targets(side, candidates, sample, skip_unknown)
        known = self.known if subset.graph is self.graph else QueryIndex(self.graph, subset.graph.triples)
        model = self.get_evaluated_model(split)
        return subset, compute_rank_counts(model, subset.triples, known, None, subset.selection)


def _add_notes(table: pd.DataFrame, subset: EvaluationSet) -> pd.DataFrame:
    """Return `table` as a frame that displays what `subset` has skipped."""
    frame = PredictionFrame(table)
    frame.attrs["notes"] = subset.create_notes()
    return frame
