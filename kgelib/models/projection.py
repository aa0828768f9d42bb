"""The base class of TransH and TransR, which project entities into a space for each relation."""

import torch
from torch import Tensor

from kgelib.kernels.distances import TILE
from kgelib.kernels.dropout import apply_dropout
from kgelib.models.base import compute_unique_operators
from kgelib.models.corruptions import score_corrupted_side
from kgelib.models.distance import Distance

#: `score_all` projects the candidates for as many relations at a time as give about this many elements.
ELEMENTS_PER_CHUNK = 2**22


class ProjectedTranslation(Distance):
    """The first `dim` components of an operator are its translation, and the rest are its projection."""

    starts_from_transe = True
    n3_relation_parts = 1

    def estimate_activation_count(self, query_count: int, candidate_count: int) -> int:
        return candidate_count * (min(query_count, len(self.relation)) * self.config.dim + 2 * query_count)

    def project_pairs(self, entities: Tensor, operators: Tensor) -> Tensor:
        """Project each of `entities` by the corresponding one of `operators`."""
        raise NotImplementedError

    def project_all(self, entities: Tensor, operators: Tensor) -> Tensor:
        """Project `entities`, shared or per operator, giving shape (operator_count, entity_count, dim)."""
        raise NotImplementedError

    def project_indexed(self, entities: Tensor, operators: Tensor, indices: Tensor) -> Tensor:
        """Project each `entities[i]` by `operators[indices[i]]`."""
        return self.project_pairs(entities, torch.embedding(operators, indices))

    def tail_query(self, head: Tensor, relation: Tensor) -> Tensor:
        return self.project_pairs(head, relation) + relation[..., : self.config.dim]

    def head_query(self, relation: Tensor, tail: Tensor) -> Tensor:
        return self.project_pairs(tail, relation) - relation[..., : self.config.dim]

    def apply_relations(self, anchors: Tensor, relation_ids: Tensor, dropout: float = 0) -> Tensor:
        operators, indices = compute_unique_operators(self, relation_ids)
        signs = torch.where(relation_ids < len(self.relation), 1.0, -1.0)[:, None]
        translations = apply_dropout(torch.embedding(operators[:, : self.config.dim], indices), dropout)
        return self.project_indexed(anchors, operators, indices).addcmul(translations, signs)

    def score_pairs(self, queries: Tensor, relation_ids: Tensor, candidates: Tensor) -> Tensor:
        operators, indices = compute_unique_operators(self, relation_ids)
        return self.match(queries, self.project_indexed(candidates, operators, indices))

    def score_corruptions(self, table: Tensor, operators: Tensor, ids: Tensor, is_tail: Tensor) -> Tensor:
        projected = self.project_all(torch.embedding(table, ids), operators).flatten(0, 1)
        indices = torch.arange(len(projected), device=ids.device).view_as(ids)
        anchors, signs = torch.embedding(projected, indices[:, :2]), projected.new_tensor([[1], [-1]])
        queries = anchors.addcmul(operators[:, None, : self.config.dim], signs)
        return score_corrupted_side(self, queries, projected, indices[:, 1:], is_tail)

    def score_all(self, queries: Tensor, relation_ids: Tensor, candidates: Tensor) -> Tensor:
        """Project `candidates` once for each distinct relation, and compare that relation's queries."""
        operators, indices = compute_unique_operators(self, relation_ids)
        scores, candidate_count = queries.new_empty(len(queries), len(candidates)), len(candidates)
        size = max(ELEMENTS_PER_CHUNK // max(candidates.numel(), 1), 1)
        if not torch.is_grad_enabled() and candidate_count >= 16 * TILE:
            size = 1
        for start in range(0, len(operators), size):
            rows = torch.nonzero((indices >= start) & (indices < start + size))[:, 0]
            projected = self.project_all(candidates, operators[start : start + size]).flatten(0, 1)
            if size == 1:
                scores[rows] = self.compare(queries[rows], projected)
            else:
                offsets = (indices[rows, None] - start) * candidate_count
                ids = offsets + torch.arange(candidate_count, device=rows.device)
                scores[rows] = self.compare_indexed(queries[rows], projected, ids)
        return scores
