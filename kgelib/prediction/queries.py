"""Queries that lack a head, a relation or a tail, and their best answers."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kgelib.data.graph import COLUMNS, Graph, Ids
from kgelib.data.lookup import UNKNOWN_ID, Labels, encode_columns, to_strings
from kgelib.data.query_index import QueryIndex
from kgelib.errors import KgelibError
from kgelib.prediction.labels import decode_columns
from kgelib.prediction.results import PredictionFrame
from kgelib.prediction.scoring import Scorer, Scores, select_top, split_range

HEAD, RELATION, TAIL = range(3)
PAIRS_PER_CHUNK = 16


class QueryBatch:
    """`slots` are the head, relation and tail: None for the target to predict, else a label or a list."""

    def __init__(self, graph: Graph, slots: tuple[Labels, Labels, Labels], keep_unknown: bool) -> None:
        inputs = {column: slot for column, slot in zip(COLUMNS, slots, strict=True) if slot is not None}
        if len(inputs) != 2:
            raise KgelibError("Give two of head, relation and tail, and leave out the one to predict.")
        self.graph, self.target = graph, [slot is None for slot in slots].index(True)
        labels = {column: to_strings(slot) for column, slot in inputs.items()}
        lengths = {len(labels[column]) for column in inputs if pd.api.types.is_list_like(inputs[column])}
        if len(lengths) > 1:
            raise KgelibError(
                f"The lists for {' and '.join(inputs)} differ in length. They are read in pairs."
            )
        self.is_batch, query_count = bool(lengths), max(lengths, default=1)
        self.labels = {
            column: values if len(values) == query_count else values * query_count
            for column, values in labels.items()
        }
        describe_row = "Query {}".format if self.is_batch else None
        self.ids = encode_columns(graph, self.labels, describe_row, keep_unknown)
        self.is_valid = (self.ids != UNKNOWN_ID).all(1)

    def select_relevant_triples(self, triples: Ids) -> Ids:
        """Return the `triples` that have the anchor entity of some query."""
        anchors, column = (self.ids[:, 1], TAIL) if self.target == HEAD else (self.ids[:, 0], HEAD)
        return triples[np.isin(triples[:, column], anchors)]

    def find_answers(
        self, scorer: Scorer, top: int, known_index: QueryIndex | None, candidates: Ids | None
    ) -> tuple[Ids, Ids, Scores, int]:
        """Find each query's `top` answers among `candidates` that are not in `known_index`.

        Returns their query indices, triples and scores, and the number of known answers that were left out.
        """
        valid_indices, known_count = np.flatnonzero(self.is_valid), 0
        parts = [(valid_indices[:0], np.empty((0, 3), np.int64), np.empty(0, np.float32))]
        chunk_size = PAIRS_PER_CHUNK if self.target == RELATION else scorer.chunk_size
        for chunk in split_range(len(valid_indices), chunk_size):
            ids = self.ids[valid_indices[chunk]]
            scores, known = self._score_candidates(scorer, ids, known_index)
            if known is not None:
                is_offered = scores[known] > -np.inf
                if candidates is not None:
                    is_offered &= np.isin(known[1], candidates)
                known_count += int(is_offered.sum())
                scores[known] = -np.inf
            rows, columns, values = select_top(scores if candidates is None else scores[:, candidates], top)
            answers = columns if candidates is None else candidates[columns]
            parts.append((valid_indices[chunk][rows], np.insert(ids[rows], self.target, answers, 1), values))
        query_indices, triples, values = map(np.concatenate, zip(*parts, strict=True))
        return query_indices, triples, values, known_count

    def describe_type_mismatches(self, scorer: Scorer) -> list[str]:
        """Return a note on the queries whose relation does not take the type of their entity, if any."""
        if self.target == RELATION or not scorer.constraints.has_types:
            return []
        queries = self._to_queries(self.ids[self.is_valid])
        if not len(queries := queries[~scorer.constraints.accepts_anchor(queries)]):
            return []
        anchor, relation = queries[0] % (scorer.entity_count, scorer.relation_count)
        entity_type = self.graph.entity_metadata["type"].iat[anchor]
        return [
            f"Queries with no answer because of a type: {len(queries):,}. In training, "
            f"{self.graph.format_label('relation', relation)} has no {COLUMNS[TAIL - self.target]} of type "
            f"{entity_type!r}, the type of {self.graph.format_label('entity', anchor)}."
        ]

    def _to_queries(self, ids: Ids) -> Ids:
        """Return the rows `ids` of a batch of head or tail queries as (anchor, directed relation)."""
        return ids if self.target == TAIL else ids[:, ::-1] + (0, len(self.graph.relations))

    def _score_candidates(
        self, scorer: Scorer, ids: Ids, known_index: QueryIndex | None
    ) -> tuple[Scores, tuple[Ids, Ids] | None]:
        """Return the score matrix of the queries `ids`, and the (row, column) indices of known answers."""
        relation_count = scorer.relation_count
        if self.target != RELATION:
            queries = self._to_queries(ids)
            known = None if known_index is None else known_index.get_answer_pairs(*queries.T)
            return scorer.score_answers(queries), known
        if known_index is None:
            return scorer.score_relations(ids), None
        relations = np.tile(np.arange(relation_count), len(ids))
        indices, tails = known_index.get_answer_pairs(ids[:, 0].repeat(relation_count), relations)
        known_indices = indices[tails == ids[indices // relation_count, 1]]
        return scorer.score_relations(ids), np.divmod(known_indices, relation_count)

    def create_frame(
        self, query_indices: Ids, triples: Ids, values: dict[str, NDArray[Any]]
    ) -> PredictionFrame:
        """Return the answers by label, with an empty one for each query that has an unknown label."""
        columns = decode_columns(self.graph, triples) | values
        if self.is_valid.all():
            return PredictionFrame(
                {"query": query_indices} | columns if self.is_batch else columns, copy=False
            )
        unanswered = pd.DataFrame({"query": np.arange(len(self.ids)), **self.labels})[~self.is_valid]
        frame = pd.concat([pd.DataFrame({"query": query_indices} | columns), unanswered])
        frame = frame.sort_values("query", kind="stable", ignore_index=True)
        return PredictionFrame(frame if self.is_batch else frame.drop(columns="query"))
