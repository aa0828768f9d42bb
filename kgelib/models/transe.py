"""TransE: relations as translations."""

from torch import Tensor

from kgelib.models.distance import Distance
from kgelib.models.options import Recipes


class TransE(Distance):
    """For a true triple, head + relation ≈ tail."""

    formula = r"-\Vert h + r - t \Vert"
    recipes = Recipes(default="margin")
    has_relation_query = has_fused_kernels = True

    def tail_query(self, head: Tensor, relation: Tensor) -> Tensor:
        return head + relation

    def head_query(self, relation: Tensor, tail: Tensor) -> Tensor:
        return tail - relation

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return tail - head
