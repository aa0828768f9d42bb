"""RESCAL: a bilinear form for each relation."""

import torch
from torch import Tensor

from kgelib.kernels.dropout import apply_dropout
from kgelib.kernels.indexed_scores import multiply_indexed_matrices
from kgelib.models.base import Model, ModelConfig
from kgelib.models.options import Recipes


class RESCAL(Model):
    """A relation is a flattened `dim` × `dim` matrix, with a row for each component of the head."""

    formula = r"h^\top R \, t"
    recipes = Recipes(fast={"dim": 64, "dropout": 0.3, "n3": 0.01})
    has_relation_query = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, relation_parts=config.dim)

    @property
    def query_flops(self) -> int:
        return self.config.dim**2

    def _as_matrices(self, relation: Tensor) -> Tensor:
        return relation.unflatten(-1, (self.config.dim, self.config.dim))

    def tail_query(self, head: Tensor, relation: Tensor) -> Tensor:
        return torch.einsum("...i,...ij->...j", head, self._as_matrices(relation))

    def head_query(self, relation: Tensor, tail: Tensor) -> Tensor:
        return torch.einsum("...ij,...j->...i", self._as_matrices(relation), tail)

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return (head[:, :, None] * tail[:, None]).flatten(1)

    def apply_relations(self, anchors: Tensor, relation_ids: Tensor, dropout: float = 0) -> Tensor:
        """Share each relation's matrix and dropout mask among its queries, to avoid a copy per query."""
        unique_ids, indices = relation_ids.unique(return_inverse=True)
        matrices = self._as_matrices(apply_dropout(self.get_relation_embeddings(unique_ids), dropout))
        if not self.config.reciprocal:
            matrices = torch.where(unique_ids[:, None, None] < len(self.relation), matrices, matrices.mT)
        return multiply_indexed_matrices(anchors, matrices.mT, indices, self.compiled)
