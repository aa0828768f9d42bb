"""A fitted reranker, and the model that scores queries with it."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus, softsign

from kgelib.data.graph import Graph, Ids
from kgelib.data.query_index import QueryIndex
from kgelib.evaluation.ranking import get_query_chunk_size
from kgelib.kernels.threads import open_thread_pool
from kgelib.models.base import Model, ModelConfig
from kgelib.reranking.candidates import CandidateGenerator, get_row_queries
from kgelib.reranking.kernels.adjacency import create_adjacency
from kgelib.reranking.kernels.buffers import Candidates, Floats, Rules
from kgelib.reranking.ranker import Ranker, compute_logsumexp
from kgelib.reranking.rules import mine_rules
from kgelib.reranking.settings import RerankSettings

#: Each ranker is fitted without the validation queries of one fold.
FOLD_COUNT = 4
#: The cost of a path, and of a query's ranker, in multiplications of a matmul.
PATH_FLOPS, RANKER_FLOPS = 8000, 20_000_000
MIN_LOG_PROBABILITY = -20
ROWS_PER_CHUNK, MIN_QUERIES_PER_THREAD = 4096, 16


def get_folds(queries: Ids) -> Ids:
    """Return the fold of each query, by a hash of its anchor and relation."""
    return (queries[:, 0] * 2654435761 + queries[:, 1] * 40503 >> 13) % FOLD_COUNT


@dataclass(frozen=True)
class Reranker:
    """The rules and the rankers, one for each fold. It refers to relations by id, and to no entity."""

    settings: RerankSettings
    rules: Rules
    rankers: nn.ModuleList

    @torch.no_grad()
    def compute_logits(self, features: Floats, row_queries: Ids, held_out: bool = False) -> Tensor:
        """Return the rankers' mean logit for each row of `features`, whose query is in `row_queries`.

        With `held_out`, each row is scored only by the ranker that was not fitted on its query.
        """
        logits, relations = torch.zeros(len(features)), torch.tensor(row_queries[:, 1])
        for start in range(0, len(features), ROWS_PER_CHUNK):
            rows = slice(start, start + ROWS_PER_CHUNK)
            inputs, folds = (torch.from_numpy(features[rows]), relations[rows]), get_folds(row_queries[rows])
            for fold, ranker in enumerate(self.rankers):
                if held_out:
                    logits[rows][folds == fold] = ranker(*(values[folds == fold] for values in inputs))
                else:
                    logits[rows] += ranker(*inputs) / FOLD_COUNT
        return logits

    def get_tensors(self) -> dict[str, Tensor]:
        """Return all that `from_tensors` needs besides the settings."""
        return self.rankers.state_dict() | {
            f"rules/{name}": torch.from_numpy(x) for name, x in self.rules._asdict().items()
        }

    @classmethod
    def from_tensors(cls, settings: RerankSettings, tensors: dict[str, Tensor], relation_count: int) -> Self:
        """Rebuild a reranker from `tensors`, or raise ValueError if a kernel cannot safely read its rules."""
        starts, parents, steps = (tensors.pop(f"rules/{name}").int().numpy() for name in Rules._fields[:3])
        rules = Rules(
            starts,
            parents,
            steps,
            tensors.pop("rules/counts").float().numpy(),
        )
        sizes = np.diff(starts)
        shapes = len(sizes), starts[0], starts[-1], steps.shape, rules.counts.shape
        if (
            shapes != (2 * relation_count, 0, len(parents), parents.shape, (len(parents), 5))
            or sizes.min() < 1
        ):
            raise ValueError("its rules are inconsistent in size")
        nodes = np.arange(len(parents)) - np.repeat(starts[:-1], sizes)
        if ((parents < 0) | (parents >= np.maximum(nodes, 1))).any():
            raise ValueError("its rules are inconsistent in order")
        rankers = nn.ModuleList(Ranker(2 * relation_count, settings.ranker_width) for _ in range(FOLD_COUNT))
        rankers.load_state_dict(tensors)
        return cls(settings, rules, rankers)

    def transfer_to_graph(self, relations: list[str], graph: Graph) -> Self:
        """Return this reranker, whose ids denote `relations`, with the ids and the rules of `graph`."""
        indices = torch.from_numpy(pd.Index(relations).get_indexer(graph.relation_index))
        rankers = deepcopy(self.rankers)
        for ranker in rankers:
            biases = ranker.get_parameter("relation_biases").detach().unflatten(0, (2, -1))[:, indices]
            ranker.relation_biases = nn.Parameter((biases * (indices >= 0)[:, None]).flatten(0, 1))
        adjacency = create_adjacency(graph, QueryIndex(graph, graph.train))
        return replace(self, rules=mine_rules(adjacency, self.settings), rankers=rankers)


class RerankedModel(Model):
    """Scores answers by `reranker`, with the features of `generator`. `held_out` is as in `compute_logits`.

    An entity that is no candidate keeps the embedding's log-probability. A candidate's score is about
    log(p + q): p is its softmax probability among the unknown candidates, and q bounds the others'.
    """

    title = "Reranked"

    def __init__(self, generator: CandidateGenerator, reranker: Reranker, held_out: bool = False) -> None:
        graph = generator.graph
        super().__init__(ModelConfig(len(graph.entities), len(graph.relations), dim=0, reciprocal=True))
        self.generator, self.reranker, self.held_out = generator, reranker, held_out

    @property
    def query_flops(self) -> int:
        settings, model = self.reranker.settings, self.generator.model
        path_count = min(settings.path_budget * (settings.rule_length - 1), len(self.generator.graph.train))
        return model.query_flops + PATH_FLOPS * path_count + RANKER_FLOPS

    @property
    def score_flops(self) -> int:
        return self.generator.model.score_flops + 64

    def score_candidates(self, queries: Ids, candidates: Candidates) -> Tensor:
        """Return the score of each of the `candidates` of `queries`."""
        indices = torch.from_numpy(get_row_queries(candidates.offsets))
        logits = self.reranker.compute_logits(candidates.features, queries[indices.numpy()], self.held_out)
        is_unknown = torch.from_numpy(~candidates.is_known)
        normalizers = compute_logsumexp(logits[is_unknown], indices[is_unknown], len(queries))
        normalizers[normalizers < -1e3] = 0  # every entity is a known answer
        floors = torch.from_numpy(candidates.thresholds - candidates.log_normalizers)[indices]
        floors.nan_to_num_(neginf=MIN_LOG_PROBABILITY)  # every entity is a candidate
        gaps = logits - normalizers[indices] - floors
        # The last term keeps the order of candidates whose softplus is too small for float32.
        return floors + softplus(gaps) + 0.05 * (1 + softsign(gaps))

    def _score_queries(self, queries: Ids) -> Tensor:
        scores, candidates = self.generator.generate_candidates(queries)
        scores -= candidates.log_normalizers[:, None]
        rows = get_row_queries(candidates.offsets)
        scores[rows, candidates.entities] = self.score_candidates(queries, candidates).numpy()
        return torch.from_numpy(scores)

    def score_answers(self, anchor_ids: Tensor, relation_ids: Tensor) -> Tensor:
        queries = torch.stack([anchor_ids, relation_ids], 1).numpy()
        job_count = min(torch.get_num_threads(), len(queries) // MIN_QUERIES_PER_THREAD)
        if job_count < 2:
            return self._score_queries(queries)
        with open_thread_pool() as run_jobs:
            return torch.cat(
                run_jobs([partial(self._score_queries, part) for part in np.array_split(queries, job_count)])
            )

    def score_directed(self, anchor_ids: Tensor, relation_ids: Tensor, answer_ids: Tensor) -> Tensor:
        entity_count, scores = self.config.entity_count, torch.empty(len(anchor_ids))
        keys, order = (relation_ids * entity_count + anchor_ids).sort()
        keys, indices, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
        offsets, chunk_size = [0, *counts.cumsum(0).tolist()], get_query_chunk_size(entity_count)

        def score_chunk(start: int) -> None:
            chunk = keys[start : start + chunk_size]
            rows = slice(offsets[start], offsets[start + len(chunk)])
            matrix = self._score_queries(
                torch.stack([chunk % entity_count, chunk // entity_count], 1).numpy()
            )
            scores[order[rows]] = matrix[indices[rows] - start, answer_ids[order[rows]]]

        with open_thread_pool() as run_jobs:
            run_jobs([partial(score_chunk, start) for start in range(0, len(keys), chunk_size)])
        return scores

    def score_relations(self, heads: Tensor, tails: Tensor) -> Tensor:
        """Return the embedding's scores, as the ranker compares entities. Without one, score each triple."""
        if not self.generator.has_embedding:
            return super().score_relations(heads, tails)
        device = self.generator.model.entity.device
        return self.generator.model.score_relations(heads.to(device), tails.to(device)).cpu()
