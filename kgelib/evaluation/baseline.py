"""A baseline that ranks entities by how often they answer the relation in training."""

import numpy as np
import torch
from torch import Tensor

from kgelib.data.graph import Graph, Ids
from kgelib.data.query_index import QueryIndex, add_inverse_triples
from kgelib.evaluation.metrics import compute_metrics
from kgelib.evaluation.ranking import compute_rank_counts
from kgelib.models.base import Model, ModelConfig


class FrequencyBaseline(Model):
    """Scores an entity by the number of training triples in which it is the relation's tail, or its head."""

    title = "Frequency baseline"

    def __init__(self, graph: Graph) -> None:
        super().__init__(ModelConfig(len(graph.entities), len(graph.relations), dim=0))
        _, relations, answers = add_inverse_triples(graph.train, len(graph.relations)).T
        order = np.argsort(relations)
        boundaries = np.searchsorted(relations[order], range(1, 2 * len(graph.relations)))
        self.answers = np.split(answers[order], boundaries)

    def score_answers(self, anchor_ids: Tensor, relation_ids: Tensor) -> Tensor:
        relations, indices = relation_ids.unique(return_inverse=True)
        counts = [
            np.bincount(self.answers[r], minlength=self.config.entity_count) for r in relations.tolist()
        ]
        return self.score_counts(torch.from_numpy(np.array(counts, dtype=np.float32))).index_select(
            0, indices
        )

    def score_counts(self, counts: Tensor) -> Tensor:
        """Return the scores for `counts`, which has a row of entities for each relation."""
        return counts


def evaluate_frequency_baseline(graph: Graph, triples: Ids | None = None) -> dict[str, float]:
    """Return the baseline's filtered metrics on `triples` (default: the test split)."""
    triples = graph.test if triples is None else triples
    counts = compute_rank_counts(FrequencyBaseline(graph), triples, QueryIndex(graph, graph.triples))
    return compute_metrics(counts.compute_ranks())
