"""The candidates of queries with their features, from a graph, its rules and an embedding's scores."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from kgelib.data.graph import Graph, Ids
from kgelib.data.query_index import QueryIndex
from kgelib.evaluation.baseline import FrequencyBaseline
from kgelib.evaluation.ranking import to_finite_array
from kgelib.models.base import Model
from kgelib.reranking.kernels import columns
from kgelib.reranking.kernels.adjacency import Adjacency, create_adjacency
from kgelib.reranking.kernels.buffers import Candidates, Floats, Rules, Workspace
from kgelib.reranking.kernels.features import compute_features
from kgelib.reranking.kernels.paths import PathBuffer, create_path_buffer, create_trie
from kgelib.reranking.rules import mine_rules
from kgelib.reranking.settings import RerankSettings

#: The columns of each group of features.
FEATURE_GROUPS = {
    "embedding": slice(0, columns.MAX_CONFIDENCE),
    "paths": slice(columns.MAX_CONFIDENCE, columns.EDGE_COUNT),
    "direct_edges": slice(columns.EDGE_COUNT, columns.DEGREE),
    "degrees": slice(columns.DEGREE, columns.FEATURE_COUNT),
}
#: The numbers of candidates by score and by the votes of the rules, with an embedding and without one.
CANDIDATE_COUNTS = {True: (60, 30), False: (25, 65)}
#: A query has one more candidate by score for each two known answers, up to this many.
MAX_EXTRA_CANDIDATES = 500


class FrequencyPrior(FrequencyBaseline):
    """The substitute for an embedding: log frequency in the relation, with ties broken by degree."""

    title = "Path rules"

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        degrees = np.bincount(graph.train[:, ::2].ravel(), minlength=len(graph.entities))
        self.offsets = torch.tensor(0.01 * np.log1p(degrees), dtype=torch.float32)

    def score_counts(self, counts: torch.Tensor) -> torch.Tensor:
        return counts.add_(0.1).log_().add_(self.offsets)


class CandidateGenerator:
    """Computes features from the training triples of `graph`, and from the scores of `embedding` if any.

    If `rules` is None, they are mined from those triples. `index` is their `QueryIndex`, if one exists.
    """

    def __init__(
        self,
        graph: Graph,
        embedding: Model | None,
        settings: RerankSettings,
        rules: Rules | None = None,
        index: QueryIndex | None = None,
    ) -> None:
        self.graph, self.settings, self.has_embedding = graph, settings, embedding is not None
        self.model = embedding or FrequencyPrior(graph)
        self.index = index or QueryIndex(graph, graph.train)
        self.adjacency: Adjacency = create_adjacency(graph, self.index)
        self.rules = rules or mine_rules(self.adjacency, settings)
        self.max_rule_count = int(np.diff(self.rules.starts).max())

    @torch.no_grad()
    def generate_candidates(self, queries: Ids, paths: PathBuffer | None = None) -> tuple[Floats, Candidates]:
        """Return the embedding's scores of all entities for `queries`, and the candidates.

        `paths` receives the paths of the last query.
        """
        scores = self.model.score_answers(*torch.tensor(queries, device=self.model.entity.device).T)
        matrix, budget = to_finite_array(scores.float().contiguous()), self.settings.path_budget
        starts, stops = self.index.get_answer_spans(*queries.T)
        score_count, vote_count = CANDIDATE_COUNTS[self.has_embedding]
        sizes = score_count + np.minimum((stops - starts) // 2, MAX_EXTRA_CANDIDATES)
        capacity = int((sizes + stops - starts + vote_count + 1).sum())
        out = Candidates(
            np.zeros(len(queries) + 1, np.int64),
            np.empty(capacity, np.int32),
            np.empty(capacity, np.bool_),
            np.zeros((capacity, columns.FEATURE_COUNT), np.float32),
            *np.empty((2, len(queries)), np.float32),
        )
        paths = paths or self.create_path_buffer()
        scratch = create_trie(self.max_rule_count), paths, self._create_workspace(score_count + vote_count)
        compute_features(
            self.adjacency, self.rules, np.array(queries), matrix, sizes, vote_count, budget, *scratch, out
        )
        rows = slice(out.offsets[-1])
        values = torch.from_numpy(out.features[rows])
        signed = values[:, : columns.RANK].clone()
        values.add_(1).log_()[:, : columns.RANK] = signed  # faster than a strided logarithm
        return matrix, out._replace(
            entities=out.entities[rows], is_known=out.is_known[rows], features=values.numpy()
        )

    def create_path_buffer(self) -> PathBuffer:
        """Return a buffer for the paths of one query."""
        return create_path_buffer(
            self.settings.rule_length, self.settings.path_budget, len(self.adjacency.inverses)
        )

    def _create_workspace(self, candidate_count: int) -> Workspace:
        entity_count = len(self.graph.entities)
        create_floats: Callable[[int], Any] = partial(np.zeros, dtype=np.float32)
        return Workspace(
            rows=np.full(entity_count, -1, np.int32),
            votes=create_floats(entity_count),
            is_answer=np.zeros(entity_count, np.bool_),
            reached=np.empty(entity_count + 1, np.int32),
            heap=create_floats(candidate_count + MAX_EXTRA_CANDIDATES),
            confidences=create_floats(self.max_rule_count),
            precisions=create_floats(self.max_rule_count),
            first_steps=np.zeros(self.max_rule_count, np.int32),
            path_counts=create_floats(self.max_rule_count),
            affinities=create_floats(2 * len(self.graph.relations)),
            maxima=create_floats(columns.STATISTIC_COUNT),
            answer_counts=create_floats(len(self.adjacency.segment_relations)),
        )


def get_row_queries(offsets: Ids) -> Ids:
    """Return the index of the query of each row, given the queries' row `offsets`."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
