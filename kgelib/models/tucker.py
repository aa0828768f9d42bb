"""TuckER: the Tucker decomposition of the tensor of triples."""

import torch
from torch import Tensor, nn

from kgelib.models.base import Model, ModelConfig
from kgelib.models.options import Count, ModelOptions, Recipes


class TuckER(Model):
    """The head, the relation and the tail are contracted with a core tensor that all relations share."""

    formula = r"\mathcal{W} \times_1 h \times_2 r \times_3 t"
    recipes = Recipes(fast={"dim": 64, "relation_dim": 32, "dropout": 0.2, "n3": 0.01, "init": "normal"})
    has_relation_query = True

    class Options(ModelOptions):
        relation_dim: Count | None = None
        """The size of a TuckER relation embedding. None means `dim`."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        relation_dim = self.config.options.relation_dim or config.dim
        self.relation = nn.Parameter(torch.empty(len(self.relation), relation_dim))
        self.core = nn.Parameter(torch.empty(config.dim, relation_dim, config.dim).uniform_(-1, 1))

    @property
    def query_flops(self) -> int:
        return self.core.numel()

    def tail_query(self, head: Tensor, relation: Tensor) -> Tensor:
        return torch.einsum("...i,...j,ijk->...k", head, relation, self.core)

    def head_query(self, relation: Tensor, tail: Tensor) -> Tensor:
        return torch.einsum("...j,...k,ijk->...i", relation, tail, self.core)

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return torch.einsum("...i,ijk,...k->...j", head, self.core, tail)
