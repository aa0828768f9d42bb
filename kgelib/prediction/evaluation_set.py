"""The triples on which a model is evaluated: a split of its graph, or triples that the user gives."""

import re
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kgelib.data.graph import SPLITS, Graph, Ids
from kgelib.data.lookup import UNKNOWN_ID, Labels
from kgelib.data.reading import read_triples
from kgelib.data.undirected import add_reverse_triples, orient_triples
from kgelib.errors import KgelibError, create_unknown_name_error
from kgelib.evaluation import summaries
from kgelib.evaluation.metrics import Metrics
from kgelib.evaluation.ranking import RankCounts, Selection, sample_triples
from kgelib.prediction.labels import Triples, encode_candidates, encode_triples

#: The keys under which results count what was left out, and their descriptions.
SKIP_REASONS = {
    "skipped_unknown": "triples with an unknown label",
    "skipped_training": "triples that the model was trained on",
    "skipped_duplicate": "repeated triples",
    "skipped_not_candidate": "triples whose answer is not a candidate",
    "unknown_candidates": "unknown candidates",
}
#: Matches the reader's note on an ignored column whose name suggests that some rows are negatives.
_IGNORED_CLASS_COLUMN = re.compile(
    r"ignored: .*?'(label|y|class|truth|(is.?)?(true|positive))'", re.IGNORECASE
)


@dataclass(frozen=True)
class EvaluationSet:
    """The true `triples` to evaluate, each with its entry of `index`, and the targets to rank in them."""

    #: The model's graph. Triples that the user gave are added to it, so that they filter each other.
    graph: Graph
    triples: Ids
    index: pd.Index
    #: The number of triples, before any sampling, with an entity that training lacks.
    unseen_count: int
    selection: Selection = field(default_factory=Selection)
    #: The nonzero counts, by key of `SKIP_REASONS`.
    skipped: dict[str, int] = field(default_factory=dict)

    def skip_triples(self, is_skipped: NDArray[np.bool_], reason: str) -> Self:
        """Return the set without the triples that `is_skipped` marks. Raise if none is left."""
        if not is_skipped.any():
            return self
        skipped = self.skipped | {reason: self.skipped.get(reason, 0) + int(is_skipped.sum())}
        remaining = replace(
            self, triples=self.triples[~is_skipped], index=self.index[~is_skipped], skipped=skipped
        )
        if is_skipped.all():
            hint = " Pass 'train' to rank the training split." * (reason == "skipped_training")
            raise KgelibError(f"No triple is left to evaluate. {' '.join(remaining.create_notes())}{hint}")
        return remaining

    def encode_candidates(
        self, label_sets: list[Labels], skip_unknown: bool
    ) -> tuple[Self, list[Ids | None]]:
        """Return the set with its count of unknown candidates, and the entity ids of each of `label_sets`."""
        id_sets, unknown = encode_candidates(self.graph, "entity", label_sets, skip_unknown)
        counts = {"unknown_candidates": len(unknown)} if unknown else {}
        return replace(self, skipped=self.skipped | counts), id_sets

    def select_targets(
        self,
        side: str = "both",
        candidates: Labels = None,
        sample: int | None = None,
        skip_unknown: bool = False,
    ) -> Self:
        """Return at most `sample` of the triples that have a target on `side` among `candidates`."""
        if sample is not None and (not isinstance(sample, Integral) or sample < 1):
            raise KgelibError(f"sample must be at least 1, not {sample!r}.")
        subset, (ids,) = self.encode_candidates([candidates], skip_unknown)
        is_candidate = None if ids is None else np.isin(np.arange(len(self.graph.entities)), ids)
        selection = Selection(side, is_candidate)
        subset = subset.skip_triples(~selection.select_targets(self.triples).any(1), "skipped_not_candidate")
        rows = sample_triples(np.arange(len(subset.triples)), sample)
        return replace(subset, triples=subset.triples[rows], index=subset.index[rows], selection=selection)

    def summarize_ranks(
        self, counts: RankCounts, filtered: bool, ties: str, metrics: Metrics, interval: bool | None
    ) -> dict[str, float]:
        """Return the result of `TrainedModel.evaluate` for the `counts` of these triples."""
        ranks = counts.compute_ranks(filtered, ties)
        rows, columns = np.nonzero(~np.isnan(ranks))
        values = {name: metric(ranks[rows, columns]) for name, metric in metrics.items() if name != "mr"}
        edges = summaries.number_edges(self.graph, self.triples)[rows]
        summary = summaries.summarize_ranks(counts, filtered, ties, metrics) | {"unseen": self.unseen_count}
        return summary | self.skipped | summaries.summarize_intervals(values, edges, interval)

    def create_notes(self) -> list[str]:
        """Return a sentence for each entry of `skipped`."""
        return [f"Skipped {SKIP_REASONS[reason]}: {count:,}." for reason, count in self.skipped.items()]


def create_evaluation_set(graph: Graph, source: Triples, skip_unknown: bool) -> EvaluationSet:
    """Return the split of `graph` that `source` names, or else the triples in `source`.

    Given triples are skipped if they are marked as false, repeated or in training, and with `skip_unknown` if
    they have an unknown label.

    Raises:
        KgelibError: If `source` is unreadable or has an unknown label, or no triple is left.
    """
    if isinstance(source, str) and source in SPLITS:
        if not len(triples := graph.split(source)):
            raise KgelibError(f"The graph has no {source} triples to rank.")
        return EvaluationSet(graph, triples, pd.RangeIndex(len(triples)), int(graph.unseen(source).sum()))
    if isinstance(source, str) and source == Path(source).stem and not Path(source).expanduser().exists():
        raise create_unknown_name_error("split", source, SPLITS)
    if not isinstance(source, list):
        source = _read_true_triples(source)
    if not len(source):
        raise KgelibError("No true triple was given to evaluate.")
    index = source.index if isinstance(source, pd.DataFrame) else pd.RangeIndex(len(source))
    subset = EvaluationSet(graph, encode_triples(graph, source, skip_unknown), index, 0)
    subset = subset.skip_triples((subset.triples == UNKNOWN_ID).any(1), "skipped_unknown")
    is_training = pd.Index(graph.pack_triples(subset.triples)).isin(graph.pack_triples(graph.train))
    subset = subset.skip_triples(is_training, "skipped_training")
    keys = graph.pack_triples(orient_triples(graph, subset.triples))
    subset = subset.skip_triples(pd.Index(keys).duplicated(), "skipped_duplicate")
    held_out = np.concatenate([graph.valid, graph.test, add_reverse_triples(graph, subset.triples)])
    graph = replace(graph, valid=held_out, test=subset.triples)
    return replace(subset, graph=graph, unseen_count=int(graph.unseen("test").sum()))


def _read_true_triples(source: pd.DataFrame | str | Path) -> pd.DataFrame:
    """Return the rows of `source` that are not marked as false, with the name of any file in `attrs`."""
    attributes: dict[Any, Any] = source.attrs if isinstance(source, pd.DataFrame) else {"file": source}
    frame = read_triples(source)
    frame.attrs["file"] = attributes.get("file")
    notes = "\n".join([*attributes.get("notes", ()), *frame.attrs["notes"]])
    if match := _IGNORED_CLASS_COLUMN.search(notes):
        raise KgelibError(
            f"The triples have a column {match[1]!r}, but every row would count as true. "
            "Keep only the true rows, and drop that column."
        )
    return frame
