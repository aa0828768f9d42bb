"""QuatE: relations as unit quaternions."""

from torch import Tensor

from kgelib.kernels.terms import Terms
from kgelib.models.trilinear import BlockIsometry

#: The signs in the products of 1, i, j and k. The product of units a and b is ± unit a ^ b.
_HAMILTON_SIGNS = ((1, 1, 1, 1), (1, -1, 1, -1), (1, -1, -1, 1), (1, 1, -1, -1))


class QuatE(BlockIsometry):
    """The Hamilton product of the head and the normalized relation, dotted with the tail."""

    formula = r"(h \otimes r / |r|) \cdot t"
    terms = Terms(tuple((_HAMILTON_SIGNS[a][b], a, b, a ^ b) for a in range(4) for b in range(4)))
    has_relation_transform = True

    def operators(self, relation_rows: Tensor) -> Tensor:
        moduli = self.compute_moduli(relation_rows).unsqueeze(-2)
        return (self.split_parts(relation_rows) / moduli).flatten(-2)
