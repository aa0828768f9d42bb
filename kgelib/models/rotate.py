"""RotatE: relations as rotations in the complex plane."""

from math import pi

import torch
from torch import Tensor

from kgelib.kernels.dropout import apply_dropout
from kgelib.kernels.indexed_scores import EPSILON, MODULI
from kgelib.models.distance import ADVERSARIAL_VALUES, Distance
from kgelib.models.options import ModelOptions, Recipes

#: The relation table holds angles divided by this, so that they change fast enough at the learning rate
#: that suits the entities.
ANGLE_SCALE = 10


class RotatE(Distance):
    """A relation rotates each complex component of the head. The distance is a sum of complex moduli."""

    formula = r"-\textstyle\sum_k | h_k e^{i \theta_k} - t_k |"
    Options = ModelOptions  # type: ignore[assignment]
    recipes = Recipes(fast=ADVERSARIAL_VALUES | {"dim": 128, "negatives": 128})
    has_relation_transform = True
    n3_relation_parts = 0
    metric = MODULI

    @classmethod
    def count_entity_parts(cls) -> int:
        return 2

    @property
    def score_flops(self) -> int:
        return 4 * super().score_flops  # for the square root in each modulus

    def reset_parameters(self, generator: torch.Generator) -> None:
        self.relation.uniform_(-pi / ANGLE_SCALE, pi / ANGLE_SCALE, generator=generator)

    def operators(self, relation_rows: Tensor) -> Tensor:
        angles = relation_rows * ANGLE_SCALE
        return torch.cat([angles.cos(), angles.sin()], -1)

    def tail_query(self, head: Tensor, relation: Tensor) -> Tensor:
        return _rotate_entities(head, relation, 1)

    def head_query(self, relation: Tensor, tail: Tensor) -> Tensor:
        return _rotate_entities(tail, relation, -1)

    def apply_relations(self, anchors: Tensor, relation_ids: Tensor, dropout: float = 0) -> Tensor:
        """Negate the angles of inverse relations, so that every query is a `tail_query`."""
        unique_ids, indices = relation_ids.unique(return_inverse=True)
        signs = torch.where(unique_ids < len(self.relation), 1, -1)[:, None]
        operators = self.operators(self.get_relation_embeddings(unique_ids) * signs)
        return self.tail_query(anchors, apply_dropout(torch.embedding(operators, indices), dropout))

    def compute_moduli(self, vectors: Tensor) -> Tensor:
        return (vectors.unflatten(-1, (2, -1)).square().sum(-2) + EPSILON).sqrt()


def _rotate_entities(entities: Tensor, operators: Tensor, sign: int) -> Tensor:
    """Rotate `entities` (real, imaginary) by `sign` times the angles of `operators` (cosine, sine)."""
    (x, y), (cos, sin) = entities.chunk(2, -1), operators.chunk(2, -1)
    return torch.cat([(x * cos).addcmul(y, sin, value=-sign), (y * cos).addcmul(x, sin, value=sign)], -1)
