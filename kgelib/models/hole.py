"""HolE: holographic embeddings."""

from torch import Tensor
from torch.fft import irfft, rfft

from kgelib.models.base import Model
from kgelib.models.options import Recipes


class HolE(Model):
    """The dot product of the relation and the circular correlation of the head and the tail."""

    formula = r"r \cdot (h \star t)"
    recipes = Recipes(fast={"init": "normal"})
    has_relation_query = True

    def tail_query(self, head: Tensor, relation: Tensor) -> Tensor:
        return irfft(rfft(head) * rfft(relation), self.config.dim)

    def head_query(self, relation: Tensor, tail: Tensor) -> Tensor:
        return irfft(rfft(relation).conj() * rfft(tail), self.config.dim)

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return self.head_query(head, tail)
