"""TransR: translations after a linear map for each relation."""

import torch
from torch import Tensor

from kgelib.kernels.indexed_scores import multiply_indexed_matrices
from kgelib.models.base import ModelConfig
from kgelib.models.distance import ADVERSARIAL_VALUES
from kgelib.models.options import Recipes
from kgelib.models.projection import ProjectedTranslation


class TransR(ProjectedTranslation):
    """A relation's parts are a translation, then the rows of a matrix that is initially the identity."""

    formula = r"-\Vert M h + r - M t \Vert"
    recipes = Recipes(
        ADVERSARIAL_VALUES | {"dim": 64, "negatives": 64, "transe_epochs": 100}, epoch_scale=0.5
    )

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, relation_parts=1 + config.dim)

    @property
    def query_flops(self) -> int:
        return self.config.dim**2

    def _get_matrices(self, operators: Tensor) -> Tensor:
        return operators[..., self.config.dim :].unflatten(-1, (self.config.dim, self.config.dim))

    def reset_parameters(self, generator: torch.Generator) -> None:
        self._get_matrices(self.relation).copy_(torch.eye(self.config.dim))

    def project_pairs(self, entities: Tensor, operators: Tensor) -> Tensor:
        return torch.einsum("...ij,...j->...i", self._get_matrices(operators), entities)

    def project_all(self, entities: Tensor, operators: Tensor) -> Tensor:
        return entities @ self._get_matrices(operators).mT

    def project_indexed(self, entities: Tensor, operators: Tensor, indices: Tensor) -> Tensor:
        return multiply_indexed_matrices(entities, self._get_matrices(operators), indices, self.compiled)
