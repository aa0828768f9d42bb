"""TransH: translations on hyperplanes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from kgelib.kernels.transh import score_on_hyperplanes
from kgelib.models.base import ModelConfig
from kgelib.models.distance import ADVERSARIAL_VALUES
from kgelib.models.options import Recipes
from kgelib.models.projection import ProjectedTranslation


class TransH(ProjectedTranslation):
    """A relation's parts are a translation and the normal of the hyperplane onto which it is projected."""

    formula = r"-\Vert (I - n n^\top)(h + r - t) \Vert"
    recipes = Recipes(fast=ADVERSARIAL_VALUES | {"dim": 128, "negatives": 64}, epoch_scale=0.5)
    has_relation_transform = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, relation_parts=2)

    def reset_parameters(self, generator: torch.Generator) -> None:
        self.relation[:, self.config.dim :].normal_(0, self.config.dim**-0.5, generator=generator)

    def operators(self, relation_rows: Tensor) -> Tensor:
        translation, normal = relation_rows.chunk(2, -1)
        normal = normalize(normal, dim=-1)
        return torch.cat([_project_onto_hyperplane(translation, normal), normal], -1)

    def project_pairs(self, entities: Tensor, operators: Tensor) -> Tensor:
        return _project_onto_hyperplane(entities, operators[..., self.config.dim :])

    def project_all(self, entities: Tensor, operators: Tensor) -> Tensor:
        return _BatchedProjection.apply(entities, operators[:, self.config.dim :])

    def score_corruptions(self, table: Tensor, operators: Tensor, ids: Tensor, is_tail: Tensor) -> Tensor:
        if not self.compiled:
            return super().score_corruptions(table, operators, ids, is_tail)
        heads, tails = ids[:, :1].where(is_tail, ids[:, 1:]), ids[:, 1:].where(is_tail, ids[:, 1:2])
        return score_on_hyperplanes(table, operators, heads, tails, self.metric)


def _project_onto_hyperplane(vectors: Tensor, normal: Tensor) -> Tensor:
    """Subtract from `vectors` their component along the unit vector `normal`."""
    return vectors.addcmul((vectors * normal).sum(-1, keepdim=True), normal, value=-1)


class _BatchedProjection(torch.autograd.Function):
    """Projects onto every hyperplane. Autograd would allocate three more tensors of the output's size."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, normals: Tensor) -> Tensor:
        components = (normals[:, None] @ vectors.mT)[:, 0]
        context.save_for_backward(vectors, normals, components)
        return vectors.addcmul(components[..., None], normals[:, None], value=-1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (vectors, normals, components), (gradient,) = context.saved_tensors, gradients
        gradient_components = (normals[:, None] @ gradient.mT)[:, 0]
        normal_gradient = -(components[:, None] @ gradient + gradient_components[:, None] @ vectors)[:, 0]
        if vectors.shape != gradient.shape:
            return gradient.sum(0) - gradient_components.T @ normals, normal_gradient
        return gradient.addcmul(gradient_components[..., None], normals[:, None], value=-1), normal_gradient
