"""The base class of models whose score is a negative distance."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from kgelib.kernels.distances import TILE, compute_negative_distances
from kgelib.kernels.indexed_scores import MODULI, score_indexed_rows, score_paired_rows
from kgelib.kernels.simd import as_vectors, create_aligned_zeros
from kgelib.models.base import Model
from kgelib.models.options import ModelOptions, Values

#: Values for the recipe `fast` that select RotatE's self-adversarial loss.
ADVERSARIAL_VALUES: Values = {
    "reciprocal": False,
    "init": "normal",
    "n3": 0,
    "loss": "adversarial",
    "margin": 6,
    "temperature": 1,
    "filter_negatives": True,
    "learning_rate": 0.04,
}


class Distance(Model):
    """A model that compares a query with candidates by a distance."""

    has_dot_product_score = False

    class Options(ModelOptions):
        adjustable = ("norm",)
        norm: Annotated[int, Field(ge=1, le=2)] = 1
        """The norm of a translation model's distance: 1 for L1, 2 for L2."""

    @property
    def metric(self) -> int:
        """`L1`, `L2` or `MODULI` of `kgelib.kernels.indexed_scores`."""
        return self.config.options.norm

    def compare(self, queries: Tensor, candidates: Tensor) -> Tensor:
        if self.metric != MODULI and not self.compiled:
            # Computed through a matmul, small distances would lose most of their precision.
            return -torch.cdist(queries, candidates, self.metric, "donot_use_mm_for_euclid_dist")
        if self.metric == MODULI or torch.is_grad_enabled() or len(candidates) < TILE:
            ids = torch.arange(len(candidates), device=queries.device).expand(len(queries), -1)
            return self.compare_indexed(queries, candidates, ids)
        scores = torch.empty(len(queries), len(candidates))
        tile = as_vectors(create_aligned_zeros(queries.shape[1], TILE))
        arrays = (tensor.detach().contiguous().numpy() for tensor in (queries, candidates))
        compute_negative_distances(*arrays, self.metric, tile, scores.numpy())
        return scores

    def compare_indexed(self, queries: Tensor, candidates: Tensor, ids: Tensor) -> Tensor:
        """Score `candidates[ids[i]]` for each `queries[i]`, giving the shape of `ids`."""
        return score_indexed_rows(queries, candidates, ids, self.metric, self.compiled)

    def match(self, queries: Tensor, candidates: Tensor) -> Tensor:
        if self.compiled and queries.dim() == 2 and queries.shape == candidates.shape:
            return self.compare_indexed(queries, candidates, torch.arange(len(queries))[:, None])[:, 0]
        return score_paired_rows(queries, candidates, self.metric)
