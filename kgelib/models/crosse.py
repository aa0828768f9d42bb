"""CrossE, in which a relation gates the head before they are combined."""

import torch
from torch import Tensor, nn

from kgelib.models.base import Model, ModelConfig
from kgelib.models.options import Recipes


class CrossE(Model):
    """A relation's parts are its interaction vector and its embedding. Scores omit the final sigmoid."""

    formula = r"\tanh(c \circ h + c \circ h \circ r + b) \cdot t"
    recipes = Recipes(fast={"dropout": 0.4, "n3": 0.01})
    requires_reciprocal = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, relation_parts=2)
        self.bias = nn.Parameter(torch.zeros(config.dim))

    def tail_query(self, head: Tensor, relation: Tensor) -> Tensor:
        interaction, embedding = relation.chunk(2, -1)
        gated = interaction * head
        return torch.tanh(gated + gated * embedding + self.bias)
