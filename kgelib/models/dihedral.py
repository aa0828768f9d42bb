"""D4-Gumbel: relations as elements of the dihedral group of order 8."""

import torch
from torch import Tensor
from torch.nn.functional import embedding, gumbel_softmax

from kgelib.kernels.terms import Terms
from kgelib.models.base import ModelConfig
from kgelib.models.trilinear import BlockIsometry

_QUARTER_TURNS = ((1, 0), (0, 1), (-1, 0), (0, -1))
#: The symmetries of a square as 2 × 2 matrices in row-major order: four rotations, then four reflections.
SYMMETRIES = [(c, -s, s, c) for c, s in _QUARTER_TURNS] + [(c, s, s, -c) for c, s in _QUARTER_TURNS]
#: The relation table holds logits divided by this, so that they outgrow the Gumbel noise at the learning
#: rate that suits the entities.
LOGIT_SCALE = 10
TEMPERATURE = 0.5


class Dihedral(BlockIsometry):
    """Each 2 × 2 block of a relation is one of a square's eight symmetries, and has a logit for each."""

    title = "D4-Gumbel"
    formula = r"\textstyle\sum_k h_k^\top R_k \, t_k,\ R_k \in D_4"
    terms = Terms(tuple((1, a, 2 * a + b, b) for a in range(2) for b in range(2)))
    has_relation_transform = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, relation_parts=len(SYMMETRIES))
        self.symmetries = torch.nn.Buffer(torch.tensor(SYMMETRIES, dtype=torch.float32), persistent=False)

    def operators(self, relation_rows: Tensor) -> Tensor:
        """Return a Gumbel-softmax mixture of the symmetries in training, and otherwise the most probable."""
        logits = self.split_parts(relation_rows)
        if not self.training:
            return embedding(logits.argmax(-2), self.symmetries).mT.flatten(-2)
        return (self.symmetries.T @ gumbel_softmax(LOGIT_SCALE * logits, TEMPERATURE, dim=-2)).flatten(-2)
