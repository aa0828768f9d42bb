"""A trilinear formula as a table of terms, which kernels are compiled for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from kgelib.kernels.simd import Array, Vector, shuffle_lanes

HEAD, RELATION, TAIL = range(3)


@dataclass(frozen=True)
class Terms:
    """A trilinear score: the sum of `c * <h[a], r[b], t[k]>` over `rows`.

    Args:
        rows: Tuples `(c, a, b, k)` of a coefficient and the head's, relation's and tail's part indices.
        is_complex: Whether consecutive parts are the real and imaginary parts of complex numbers.
    """

    rows: tuple[tuple[float, int, int, int], ...]
    is_complex: bool = False

    def count_parts(self, slot: int) -> int:
        """Return the number of parts of the embedding in `slot`. Heads and tails share one table."""
        slots = (RELATION,) if slot == RELATION else (HEAD, TAIL)
        return 1 + max(parts[s] for _, *parts in self.rows for s in slots)

    def get_derivative(self, slot: int) -> list[list[tuple[float, int, int]]]:
        """For each part of `slot`, list what multiplies it: (c, part, part) of the other two slots."""
        first, second = (s for s in (HEAD, RELATION, TAIL) if s != slot)
        return [
            [(c, parts[first], parts[second]) for c, *parts in self.rows if parts[slot] == part]
            for part in range(self.count_parts(slot))
        ]

    def get_padded_derivatives(self, parts: int) -> Array:
        """Return every slot's derivative with shape (slots, terms, `parts`, 3), padded with zero terms."""
        slots = [self.get_derivative(slot) for slot in (HEAD, RELATION, TAIL)]
        term_count = max(len(products) for slot in slots for products in slot)
        table = np.zeros((len(slots), term_count, parts, 3), np.float32)
        for slot, derivative in zip(table, slots, strict=True):
            for part, products in enumerate(derivative):
                slot[: len(products), part] = np.reshape(products, (-1, 3))
        return table

    @cached_property
    def arrays(self) -> tuple[Array, Array]:
        """The coefficients (terms,) and the part indices (terms, 3), for kernels that loop over the terms."""
        table = np.array(self.rows)
        return table[:, 0].astype(np.float32), table[:, 1:].astype(np.uint32)

    @cached_property
    def _numba_type_(self) -> _TermsType:
        return _TermsType(Terms(self.rows))


class _TermsType(types.Dummy):
    """A numba type that includes the terms, so that each model gets its own unrolled, cached machine code."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        super().__init__(repr(terms))


register_model(_TermsType)(models.OpaqueModel)
unbox(_TermsType)(lambda numba_type, value, call: NativeValue(call.context.get_dummy_value()))


def _define_query(slot: int) -> Any:
    """Return an intrinsic that computes the score's derivative by `slot` from the other two slots."""

    @intrinsic
    def compute_query(_: Any, table: Any, first: Any, second: Any) -> Any:
        lanes = (second if slot == HEAD else first).width // table.terms.count_parts(HEAD)
        part_type = Vector(lanes).llvm
        result = Vector(lanes * table.terms.count_parts(slot))

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def get_part(vector: Any, index: int) -> Any:
                return shuffle_lanes(builder, vector, vector, range(index * lanes, (index + 1) * lanes))

            sums = []
            for products in table.terms.get_derivative(slot):
                value = ir.Constant(part_type, [-0.0] * lanes)
                for c, a, b in products:
                    scaled = builder.fmul(get_part(values[1], a), part_type([float(c)] * lanes))
                    product = builder.fmul(scaled, get_part(values[2], b), flags=("contract",))
                    value = builder.fadd(value, product, flags=("contract",))
                sums.append(value)
            while len(sums) > 1:
                pairs = zip(sums[::2], sums[1::2], strict=True)
                sums = [shuffle_lanes(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
            return sums[0]

        return result(table, first, second), codegen

    return compute_query


head_query, relation_query, tail_query = map(_define_query, (HEAD, RELATION, TAIL))
