"""Dot products of rows that are rounded to int16, which AVX2 multiplies about twice as fast as float32.

Each row is scaled to the Euclidean norm `QUANTIZED_NORM`, so no partial sum of a dot product overflows int32.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from kgelib.kernels.scalars import F32, loop_kernel
from kgelib.kernels.simd import (
    I16,
    I32,
    Array,
    as_vectors,
    create_aligned_zeros,
    elementwise_intrinsic,
    kernel,
    load,
    shuffle_lanes,
    store,
    zero_like,
)

QUANTIZED_NORM = 32_000
#: A panel is this many candidates, interleaved so that one vector holds two entries of each.
PANEL_SIZE = 16
#: The queries whose sums stay in registers, and those that stay in the second-level cache.
TILE_SIZE, BLOCK_SIZE = 6, 96


class QuantizedRows(NamedTuple):
    """Row `i` is about `scales[i]` times the int16 values in `pairs`, which holds two in each float32."""

    pairs: Array
    scales: Array


@loop_kernel
def _round_rows(rows: Array, out: Array, scales: Array) -> None:
    for i in range(len(rows)):
        squared_norm = F32(0)
        for d in range(rows.shape[1]):
            squared_norm += rows[i, d] * rows[i, d]
        scales[i] = np.sqrt(squared_norm + F32(1e-30)) / F32(QUANTIZED_NORM)
        factor = F32(1) / scales[i]
        for d in range(rows.shape[1]):
            out[i, d] = np.int32(np.rint(rows[i, d] * factor))


def quantize_rows(rows: Array, multiple: int) -> QuantizedRows:
    """Round the float32 `rows`, and append rows of zeros up to a `multiple`. A non-finite row stays so."""
    row_count, width = rows.shape
    values = np.empty((row_count + -row_count % multiple, width + width % 2), np.int16)
    values[row_count:] = values[:, width:] = 0
    scales = np.zeros(len(values), F32)
    _round_rows(rows, values, scales)
    return QuantizedRows(values.view(F32), scales)


def quantize_candidates(candidates: Array) -> QuantizedRows:
    """Round `candidates`, in panels: `pairs` has shape (panels, width / 2), and both arrays hold vectors."""
    pairs, scales = quantize_rows(candidates, PANEL_SIZE)
    panels = create_aligned_zeros(len(pairs) // PANEL_SIZE, pairs.shape[1], PANEL_SIZE)
    panels[:] = pairs.reshape(len(panels), PANEL_SIZE, -1).mT
    return QuantizedRows(as_vectors(panels), as_vectors(scales.reshape(-1, PANEL_SIZE)))


@elementwise_intrinsic
def _add_pair_products(builder: Any, sums: Any, pairs: Any, pair: Any) -> Any:
    """Add to each int32 lane of `sums` the dot product of the int16 `pair` with that lane of `pairs`."""
    lane_count = sums.type.count
    singleton = builder.insert_element(sums.type(ir.Undefined), pair, I32(0))
    left, right = (
        builder.sext(
            builder.bitcast(x, ir.VectorType(I16, 2 * lane_count)), ir.VectorType(I32, 2 * lane_count)
        )
        for x in (pairs, shuffle_lanes(builder, singleton, singleton, [0] * lane_count))
    )
    products = builder.mul(left, right)
    even, odd = (shuffle_lanes(builder, products, products, range(i, 2 * lane_count, 2)) for i in (0, 1))
    total = builder.add(builder.bitcast(sums, even.type), builder.add(even, odd))
    return builder.bitcast(total, sums.type)


@elementwise_intrinsic
def _convert_to_float(builder: Any, sums: Any) -> Any:
    return builder.sitofp(builder.bitcast(sums, ir.VectorType(I32, sums.type.count)), sums.type)


@kernel
def _multiply_panels(queries: QuantizedRows, candidates: QuantizedRows, out: Array) -> None:
    (pairs, scales), (panels, panel_scales) = queries, candidates
    panel_count, pair_count = panels.shape
    for block in range(0, len(out), BLOCK_SIZE):
        for panel in range(panel_count):
            for row in range(block, min(block + BLOCK_SIZE, len(out)), TILE_SIZE):
                a = b = c = d = e = f = zero_like(panels)
                for k in range(pair_count):
                    vector = load(panels, panel * pair_count + k)
                    a = _add_pair_products(a, vector, pairs[row, k])
                    b = _add_pair_products(b, vector, pairs[row + 1, k])
                    c = _add_pair_products(c, vector, pairs[row + 2, k])
                    d = _add_pair_products(d, vector, pairs[row + 3, k])
                    e = _add_pair_products(e, vector, pairs[row + 4, k])
                    f = _add_pair_products(f, vector, pairs[row + 5, k])
                for i, sums in enumerate((a, b, c, d, e, f), row):
                    if i < len(out):
                        products = _convert_to_float(sums) * scales[i] * load(panel_scales, panel)
                        store(out, i * panel_count + panel, products)


def multiply_quantized(queries: Array, candidates: QuantizedRows, out: Array) -> None:
    """Set `out` to about `queries @ candidates.T`. It has a column for each lane of each panel."""
    quantized, (panel_count, pair_count) = quantize_rows(queries, TILE_SIZE), candidates.pairs.shape
    assert quantized.pairs.shape[1] == pair_count and out.flags.c_contiguous
    _multiply_panels(quantized, candidates, as_vectors(out.reshape(len(queries), panel_count, PANEL_SIZE)))
