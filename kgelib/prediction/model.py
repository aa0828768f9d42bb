"""A trained model, queried by label."""

from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import kgelib
from kgelib.data.frames import PlainFrame
from kgelib.data.graph import COLUMNS, Ids
from kgelib.data.lookup import UNKNOWN_ID, Labels
from kgelib.data.query_index import QueryIndex
from kgelib.errors import KgelibError, create_unknown_name_error
from kgelib.models.base import Model
from kgelib.prediction import serialization
from kgelib.prediction.calibration import Calibration, calibrate_links, compute_reliability
from kgelib.prediction.evaluation import EvaluationMixin
from kgelib.prediction.evidence import EvidenceMixin
from kgelib.prediction.export import export
from kgelib.prediction.labels import (
    Triples,
    decode_columns,
    describe_skipped_labels,
    encode_candidates,
    encode_label,
    encode_label_set,
    encode_triples,
)
from kgelib.prediction.link_search import LinkSearch
from kgelib.prediction.queries import QueryBatch
from kgelib.prediction.results import PredictionFrame
from kgelib.prediction.scoring import Scores, compute_similarities, select_top, validate_top

CALIBRATION_KINDS = ("links", "answers")
#: From this many triples on, `predict` indexes only those that its queries need.
LARGE_GRAPH_TRIPLE_COUNT = 1_000_000


class TrainedModel(EvaluationMixin, EvidenceMixin):
    """A trained model with its graph, as `kgelib.train` and `kgelib.load_model` return it.

    Methods raise `KgelibError` for an unknown label or option, and if the model gives a NaN or infinite
    score. A number given as a label is converted to its digits. If the graph has names, a name is accepted
    for a label, and each column of labels in a result is followed by one of names, such as `head_name`.

    Attributes:
        module: The torch model of the embedding.
        reranker: The rules and rankers, or None for an embedding alone.
        graph: The graph that it was trained on.
        record: The run's settings, history and test metrics.
        calibrations: The fitted `Calibration`, under the key "links".
    """

    def score(self, triples: Triples, *, keep_unknown: bool = False) -> NDArray[np.float32]:
        """Score triples. With reciprocal relations, a score is the mean of both directions.

        Args:
            triples: A DataFrame, a list of (head, relation, tail), or a file.
            keep_unknown: Give NaN to a row with an unknown label, instead of raising.

        Returns:
            One score for each row, in order. Higher is more plausible.
        """
        return self._map_triples(self._links.scorer.score_triples, triples, keep_unknown)

    def probability(self, triples: Triples, *, keep_unknown: bool = False) -> NDArray[np.float32]:
        """Estimate the probability that triples are true, under the assumption that `calibrate` states.

        Args:
            triples: A DataFrame, a list of (head, relation, tail), or a file.
            keep_unknown: Give NaN to a row with an unknown label, instead of raising.

        Returns:
            One probability for each row, in order. It is NaN for a relation that has no validation triple,
            and so is not in `calibrate().relations`.

        Raises:
            KgelibError: If the model cannot be calibrated.
        """
        return self._map_triples(
            lambda ids: self._compute_probabilities(ids, self._links.score_links(ids)), triples, keep_unknown
        )

    def _map_triples(self, function: Callable[[Ids], Scores], triples: Triples, keep_unknown: bool) -> Scores:
        """Apply `function` to the ids of `triples`, and give NaN to the rows with an unknown label."""
        ids = encode_triples(self.graph, triples, keep_unknown)
        values, is_valid = np.full(len(ids), np.nan, np.float32), (ids != UNKNOWN_ID).all(1)
        values[is_valid] = function(ids[is_valid])
        return values

    def _compute_probabilities(self, triples: Ids, link_scores: Scores) -> Scores:
        """Return the probabilities for the `link_scores` of `triples`: NaN for an uncalibrated relation."""
        calibration = self.calibrate()
        is_calibrated = calibration.select_relations(self.graph)[triples[:, 1]]
        return np.where(is_calibrated, calibration(link_scores), np.nan).astype(np.float32)

    def predict(
        self,
        head: Labels = None,
        relation: Labels = None,
        tail: Labels = None,
        top: int = 10,
        include_known: bool = False,
        *,
        candidates: Labels = None,
        probability: bool = False,
        explain: bool = False,
        keep_unknown: bool = False,
        skip_unknown: bool = False,
    ) -> pd.DataFrame:
        """Predict the one of `head`, `relation` and `tail` that is left out.

        A relation is offered only the pairs of entity types that it joins in training, and a link from an
        entity to itself only if it has one there.

        Args:
            head: A label, or a list of labels for several queries.
            relation: A label or a list. Two lists are read in pairs.
            tail: A label or a list.
            top: The number of answers for each query.
            include_known: Offer the graph's own triples too, the held-out ones included.
            candidates: Offer only these labels, or the entities of these types.
            probability: Add the column `probability`. The answers are the same, but `score` becomes the link
                score of `missing_links`, from which the probability follows, and they are ordered by it.
            explain: Add the column `evidence`: the most predictive path, as `explain` finds it.
            keep_unknown: Give a query with an unknown label one row with no answer, instead of raising.
            skip_unknown: Leave out unknown `candidates` and list them in `attrs["skipped"]`.

        Returns:
            The columns head, relation, tail and score, best first. For lists, a column `query` numbers the
            queries from 0. `attrs["known_count"]` counts the known answers that were left out, and
            `attrs["notes"]` holds the sentences that are displayed below the rows.
        """
        validate_top(top)
        graph, batch = self.graph, QueryBatch(self.graph, (head, relation, tail), keep_unknown)
        (candidate_ids,), skipped = encode_candidates(
            graph, COLUMNS[batch.target], [candidates], skip_unknown
        )
        known_index = None if include_known else self._get_known_index(batch)
        query_indices, triples, scores, known_count = batch.find_answers(
            self._links.scorer, top, known_index, candidate_ids
        )
        values = {"score": scores}
        if probability:
            scores = self._links.score_links(triples)
            order = np.lexsort((-scores, query_indices))
            triples, scores = triples[order], scores[order]
            values = {"score": scores, "probability": self._compute_probabilities(triples, scores)}
        if explain:
            values["evidence"] = self._describe_evidence(triples)
        frame = batch.create_frame(query_indices, triples, values)
        notes = describe_skipped_labels(skipped) + batch.describe_type_mismatches(self._links.scorer)
        if known_count:
            notes.insert(0, f"Known answers left out: {known_count:,}. include_known=True lists them.")
        if probability:
            notes += self.calibrate().create_notes(frame["relation"][frame["score"].notna()])
        frame.attrs = {"known_count": known_count, "skipped": skipped, "notes": notes}
        return frame

    def _get_known_index(self, batch: QueryBatch) -> QueryIndex:
        """Return an index of the known answers of `batch`. Indexing millions of triples takes seconds."""
        if "known" in vars(self) or len(self.graph.triples) < LARGE_GRAPH_TRIPLE_COUNT:
            return self.known
        return QueryIndex(self.graph, batch.select_relevant_triples(self.graph.triples))

    def missing_links(
        self,
        relation: Labels = None,
        top: int = 100,
        include_known: bool = False,
        *,
        heads: Labels = None,
        tails: Labels = None,
        probability: bool = False,
        explain: bool = False,
        skip_unknown: bool = False,
    ) -> pd.DataFrame:
        """Find the most likely triples that the graph lacks, by link scores, which compare across queries.

        Types and self-links are restricted as in `predict`. An undirected edge is listed once.

        Args:
            relation: A label or a list. By default all relations, or with `probability` the calibrated ones.
            top: The number of triples.
            include_known: Offer the graph's own triples too, the held-out ones included.
            heads: Search only these entities or types as heads. By default every entity is a candidate.
            tails: Search only these entities or types as tails.
            probability: Add the column `probability`.
            explain: Add the column `evidence`, as in `predict`.
            skip_unknown: Leave out unknown `heads` and `tails` and list them in `attrs["skipped"]`.

        Returns:
            The columns head, relation, tail and score, best first. `attrs["exact"]` says whether they are
            certain to be those of an exhaustive search, `attrs["searched"]` counts the triples that were
            scored or ruled out, and `attrs["notes"]` holds the sentences that are displayed below the rows.

        Raises:
            KgelibError: If the named `heads` and `tails` would take more than a few minutes to search.
        """
        validate_top(top)
        graph = self.graph
        (head_ids, tail_ids), skipped = encode_candidates(graph, "entity", [heads, tails], skip_unknown)
        relation_ids = encode_label_set(graph, "relation", graph.relations if relation is None else relation)
        notes = self.calibrate().create_notes(graph.relation_index[relation_ids]) if probability else []
        notes += describe_skipped_labels(skipped)
        if probability and relation is None:
            relation_ids = np.flatnonzero(self.calibrate().select_relations(graph))
            notes += ["Those relations were not searched."] * (len(relation_ids) < len(graph.relations))
        search = LinkSearch(
            self._links, None if include_known else self.known, relation_ids, head_ids, tail_ids, top
        )
        search.find_top_links()
        values = {"score": search.scores}
        if probability:
            values["probability"] = self._compute_probabilities(search.triples, search.scores)
        if explain:
            values["evidence"] = self._describe_evidence(search.triples)
        if not search.is_exact:
            notes.append("The search was approximate: an exhaustive one may find other triples.")
        frame = PredictionFrame(decode_columns(graph, search.triples) | values)
        frame.attrs = {
            "searched": search.searched_count,
            "exact": search.is_exact,
            "skipped": skipped,
            "notes": notes,
        }
        return frame

    def similar(self, entity: str | int, top: int = 10) -> pd.DataFrame:
        """Find the entities whose embeddings, less the mean embedding, have the highest cosine with one's.

        Args:
            entity: An entity's label.
            top: The number of entities.

        Returns:
            The columns entity and similarity, most similar first.
        """
        validate_top(top)
        similarities = compute_similarities(self._get_embedding(), encode_label(self.graph, "entity", entity))
        _, ids, values = select_top(similarities[None], top)
        return PlainFrame(self.graph.decode_ids("entity", ids) | {"similarity": values})

    def _get_embedding(self) -> Model:
        if not self.has_embedding:
            raise KgelibError('The model "paths" has no embedding.')
        return self.module

    def get_embeddings(self) -> pd.DataFrame:
        """Return a copy of the entity embeddings, indexed by label, as `entity_vectors` of `train` takes."""
        vectors = self._get_embedding().embeddings.detach().cpu().numpy()
        return PlainFrame(vectors, self.graph.entity_index.rename("entity"), copy=True)

    def calibrate(self, kind: str = "links", missing: int | None = None) -> Calibration:
        """Return the function from link scores to probabilities. It is fitted on first use, and saved.

        Args:
            kind: "links" or "answers". One calibration serves both, so that a triple has one probability.
            missing: From now on, assume that training lacks this many true triples. By default that is the
                number of held-out triples of the calibrated relations.

        Returns:
            The calibration, which prints as its assumption.

        Raises:
            KgelibError: If none is stored and the graph has fewer than 20 validation triples.
        """
        if kind not in CALIBRATION_KINDS:
            raise create_unknown_name_error("kind of probability", kind, CALIBRATION_KINDS)
        calibration = self.calibrations.get("links")
        if calibration is None or calibration.relations is None:
            calibration = calibrate_links(self._get_evaluated_links("valid"), self.known, calibration)
        self.calibrations = {"links": calibration if missing is None else calibration.assume_missing(missing)}
        return self.calibrations["links"]

    def reliability(self, kind: str = "links") -> pd.DataFrame:
        """Check the probabilities on the test split.

        Args:
            kind: As in `calibrate`.

        Returns:
            For each bin of probability: the estimated number of `candidates`, their mean probability
            (`stated`), and the fraction of them that is true (`observed`).

        Raises:
            KgelibError: If the graph has fewer than 20 test triples.
        """
        return compute_reliability(self.calibrate(kind), self._get_evaluated_links("test"), self.known)

    def refit(self, **options: Any) -> TrainedModel:
        """Return a new model trained on the held-out triples too. `options` are those of `kgelib.refit`."""
        return kgelib.refit(self, **options)

    def add_triples(self, triples: Any, **options: Any) -> TrainedModel:
        """Return a new model that knows `triples`, with no gradient step: see `kgelib.add_triples`."""
        return kgelib.add_triples(self, triples, **options)

    def apply_to_graph(self, graph: Any, **options: Any) -> TrainedModel:
        """Return this "paths" model for a graph of other entities: see `kgelib.apply_to_graph`."""
        return kgelib.apply_to_graph(self, graph, **options)

    def export(self, folder: str | Path, format: str = "numpy", overwrite: bool = False) -> list[Path]:
        """Write the embeddings with their labels.

        Args:
            folder: The output directory, which is created if needed.
            format: "numpy", "parquet" or "projector".
            overwrite: Replace an earlier export there, instead of raising.

        Returns:
            The paths of the files.
        """
        return export(self._get_embedding(), self.graph, Path(folder).expanduser(), format, overwrite)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Save the weights, labels, triples, calibration and record: all that `load_model` needs.

        Args:
            folder: The output directory, which is created if needed.
            overwrite: Replace a model that is saved there, instead of raising.
        """
        parts = self.module, self.graph, self.record, self.calibrations, self.reranker
        serialization.write_model(Path(folder).expanduser(), *parts, overwrite)

    def __repr__(self) -> str:
        metrics = self.record.get("before_refit", self.record)["test"]
        suffix = " before refit" * ("before_refit" in self.record)
        summary = f", test MRR {metrics['mrr']:.3f}{suffix}" if metrics else ""
        title = self.module.title + " with path rules" * bool(self.reranker and self.has_embedding)
        return f"TrainedModel({title} on {self.graph.name!r}{summary})"

    def _repr_html_(self) -> str:
        record = self.record
        columns = {
            "recipe": record["recipe"],
            "parameters": f"{record['parameters']:,}",
            "best epoch": f"{record['best_epoch']} of {len(record['history'])}",
        }
        if record["test"]:
            columns["test triples ranked"] = f"{record['ranked']['test']:,} of {len(self.graph.test):,}"
            columns |= {name: f"{value:.3f}" for name, value in record["test"].items()}
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{escape(repr(self))}</strong></p>'
            f"{pd.DataFrame([columns]).to_html(index=False, border=0)}</div>"
        )


def load_model(folder: str | Path) -> TrainedModel:
    """Open a saved model. The files hold only numbers and text, so this runs no code.

    Args:
        folder: The directory that `TrainedModel.save` wrote.

    Returns:
        The model, on the CPU.

    Raises:
        KgelibError: If the directory holds no model, a damaged one, or one from a later kgelib.
    """
    return TrainedModel(*serialization.read_model(Path(folder).expanduser()))
