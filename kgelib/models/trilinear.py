"""Models whose score is a sum of trilinear products, each defined by its table of terms."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from kgelib.kernels.terms import HEAD, RELATION, TAIL, Terms
from kgelib.models.base import Model, ModelConfig
from kgelib.models.options import Recipes, Values, is_freebase

TermRows = tuple[tuple[float, int, int, int], ...]
_RECIPES = Recipes(names=(*Recipes.names, "best", "compact"))


class SumOfTerms(Model):
    """A model whose `terms` multiply parts of the head, the relation's operator and the tail."""

    terms: ClassVar[Terms]
    has_relation_query = True

    def __init__(self, config: ModelConfig, relation_parts: int | None = None) -> None:
        super().__init__(config, relation_parts or self.terms.count_parts(RELATION))

    @classmethod
    def count_entity_parts(cls) -> int:
        return cls.terms.count_parts(HEAD)

    def _compute_query(self, slot: int, first: Tensor, second: Tensor) -> Tensor:
        """Return the score's derivative by `slot`, given the other two slots as `first` and `second`."""
        left, right = first.split(self.config.dim, -1), second.split(self.config.dim, -1)
        zeros = first.new_zeros(np.broadcast_shapes(left[0].shape, right[0].shape))
        parts = []
        for products in self.terms.get_derivative(slot):
            part = zeros
            for coefficient, left_part, right_part in products:
                part = torch.addcmul(part, left[left_part], right[right_part], value=coefficient)
            parts.append(part)
        return torch.cat(parts, -1)

    def tail_query(self, head: Tensor, relation: Tensor) -> Tensor:
        return self._compute_query(TAIL, head, relation)

    def head_query(self, relation: Tensor, tail: Tensor) -> Tensor:
        return self._compute_query(HEAD, relation, tail)

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return self._compute_query(RELATION, head, tail)


class BlockIsometry(SumOfTerms):
    """A model whose operators rotate or reflect each block of the head: one component from every part."""

    n3_relation_parts = 0  # every operator has the same norm

    def split_parts(self, vectors: Tensor) -> Tensor:
        """Return a view of `vectors` with shape (..., part_count, dim)."""
        return vectors.unflatten(-1, (-1, self.config.dim))

    def compute_moduli(self, vectors: Tensor) -> Tensor:
        # The lower bound keeps the gradient finite at zero.
        return self.split_parts(vectors).square().sum(-2).clamp(min=1e-24).sqrt()


class Trilinear(SumOfTerms):
    """A model that is fully defined by the class attribute `terms`, so that compiled kernels can train it."""

    has_fused_kernels = True
    recipes = _RECIPES

    def compute_moduli(self, vectors: Tensor) -> Tensor:
        if not self.terms.is_complex:
            return vectors.abs()
        return torch.complex(*vectors.unflatten(-1, (-1, 2, self.config.dim)).unbind(-2)).abs()


def expand_hermitian_product(c: float, h: int, r: int, t: int) -> TermRows:
    """Return the terms of `c * Re <h, r, conj(t)>`, where each imaginary part follows its real part."""
    return (c, h, r, t), (c, h, r + 1, t + 1), (c, h + 1, r, t + 1), (-c, h + 1, r + 1, t)


def swap_head_and_tail(rows: TermRows) -> TermRows:
    """Return the terms `rows` with the head and the tail exchanged."""
    return tuple((c, t, r, h) for c, h, r, t in rows)


def _customize_complex(recipe: str, values: Values, statistics: Values, overrides: Values) -> Values:
    """Return the values of the Complex-InversE authors' ComplEx baseline for the recipe `paper`."""
    if recipe != "paper":
        return values
    return values | ({"l2": 0.01} if is_freebase(statistics) else {"dim": 150})


def _customize_simple(recipe: str, values: Values, statistics: Values, overrides: Values) -> Values:
    """Return the values of the Complex-InversE authors' SimplE baseline for the recipe `paper`."""
    return values | {"epochs": 500} if recipe == "paper" and is_freebase(statistics) else values


def _customize_complex_inverse(recipe: str, values: Values, statistics: Values, overrides: Values) -> Values:
    """Return the values in the text of the Complex-InversE paper for the recipe `paper`."""
    if recipe != "paper":
        return values
    return values | {"dropout": 0.2, "epochs": 1500, "negatives": 25 if is_freebase(statistics) else 1}


class DistMult(Trilinear):
    """The sum of the elementwise product of the head, the relation and the tail."""

    formula = r"\langle h, r, t \rangle"
    terms = Terms(((1, 0, 0, 0),))
    recipes = replace(_RECIPES, customize=_customize_complex)


class ComplEx(Trilinear):
    """DistMult over complex numbers, with the tail conjugated."""

    formula = r"\mathrm{Re} \langle h, r, \bar t \rangle"
    terms = Terms(expand_hermitian_product(1, 0, 0, 0), is_complex=True)
    recipes = DistMult.recipes


class CP(Trilinear):
    """Canonical polyadic decomposition: an entity has one part as a head and another as a tail."""

    formula = r"\langle h_1, r, t_2 \rangle"
    terms = Terms(((1, 0, 0, 1),))
    # Validation prefers half of ComplEx's N3 weight, and a few times that weight prevents learning.
    recipes = replace(_RECIPES, best_n3_scale=0.5, customize=_customize_simple)


class SimplE(Trilinear):
    """CP, averaged with the inverse relation's score for the reversed triple."""

    formula = r"\tfrac12 (\langle h_1, r_1, t_2 \rangle + \langle t_1, r_2, h_2 \rangle)"
    terms = Terms(((0.5, 0, 0, 1), *swap_head_and_tail(((0.5, 0, 1, 1),))))
    recipes = CP.recipes


class ComplexInversE(Trilinear):
    """SimplE over complex numbers: the eight terms of equation 6 in its paper."""

    title = "Complex-InversE"
    formula = (
        r"\tfrac12 \mathrm{Re} (\langle h_1, r_1, \bar t_2 \rangle + \langle t_1, r_2, \bar h_2 \rangle)"
    )
    terms = Terms(
        expand_hermitian_product(0.5, 0, 0, 2) + swap_head_and_tail(expand_hermitian_product(0.5, 0, 2, 2)),
        is_complex=True,
    )
    recipes = replace(CP.recipes, customize=_customize_complex_inverse)
