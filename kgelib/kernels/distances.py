"""L1 and L2 distances from every query to every candidate."""

from typing import Any

import numpy as np

from kgelib.kernels.simd import Array, absolute, kernel, load, sqrt, void_intrinsic, zero_like

#: Candidates that are compared at once, one in each lane of a vector.
TILE = 64


@void_intrinsic
def _store_at_address(builder: Any, address: Any, value: Any) -> None:
    """Store the vector `value` at the integer `address`, which need not be aligned."""
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=4)


@kernel
def compute_negative_distances(queries: Array, candidates: Array, norm: int, tile: Array, out: Array) -> None:
    """Write minus the L1 or L2 distances to `out` (queries, candidates), for at least `TILE` candidates.

    `tile` is scratch, a vector for each dimension. The order of summation is fixed, so equal rows tie.
    """
    candidate_count, dim = candidates.shape
    floats = tile.view(np.float32).reshape(dim, TILE)
    for tile_start in range(0, candidate_count, TILE):
        start = min(tile_start, candidate_count - TILE)
        for lane in range(TILE):
            for d in range(dim):
                floats[d, lane] = candidates[start + lane, d]
        for i in range(0, len(queries), 2):
            j = min(i + 1, len(queries) - 1)
            first, second = zero_like(tile), zero_like(tile)
            if norm == 1:
                for d in range(dim):
                    first += absolute(load(tile, d) - queries[i, d])
                    second += absolute(load(tile, d) - queries[j, d])
            else:
                for d in range(dim):
                    a, b = load(tile, d) - queries[i, d], load(tile, d) - queries[j, d]
                    first += a * a
                    second += b * b
                first, second = sqrt(first), sqrt(second)
            _store_at_address(out[i, start:].ctypes.data, 0.0 - first)
            _store_at_address(out[j, start:].ctypes.data, 0.0 - second)
