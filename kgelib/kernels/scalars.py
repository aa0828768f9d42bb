"""Arithmetic on scalars, in a form that LLVM can vectorize inside a plain loop.

NumPy has no bfloat16, so such arrays arrive as int16: `to_f32` and `from_f32` handle both dtypes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from kgelib.kernels.caching import compile_cached

F32 = np.float32
# Sums may be reordered, but NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
loop_kernel = compile_cached(**_OPTIONS)
# Unlike njit, register_jitable compiles no wrapper for Python callers.
inline: Callable[..., Any] = register_jitable(forceinline=True, **_OPTIONS)


def to_f32(stored: Any) -> Any:
    """Return the float32 or bfloat16 array element `stored` as a float32."""


def from_f32(value: Any, array: Any) -> Any:
    """Return the float32 `value` as an element of `array`, rounded if that holds bfloat16."""


@overload(to_f32, jit_options={"forceinline": True}, strict=False)
def _overload_to_f32(stored: Any) -> Any:
    if stored == types.float32:
        return lambda stored: stored
    return lambda stored: np.int32(np.int32(stored) << 16).view(np.float32)


@overload(from_f32, jit_options={"forceinline": True}, strict=False)
def _overload_from_f32(value: Any, array: Any) -> Any:
    if array.dtype == types.float32:
        return lambda value, array: value
    return lambda value, array: np.int16(np.int32(F32(value).view(np.int32) + 0x8000) >> 16)


@inline
def exp(x: Any) -> Any:
    """Return exp(x) for x <= 0, with relative error under 2e-6. x is clamped at -60 to avoid denormals."""
    power = (F32(-60) if x < F32(-60) else x) * F32(1.442695041)
    exponent = np.rint(power)
    y = (power - exponent) * F32(0.693147181)
    series = F32(1 / 6) + y * (F32(1 / 24) + y * (F32(1 / 120) + y * F32(1 / 720)))
    mantissa = F32(1) + y * (F32(1) + y * (F32(0.5) + y * series))
    return mantissa * np.int32((np.int32(exponent) + 127) << 23).view(F32)


@inline
def log1p(x: Any) -> Any:
    """Return log(1 + x) for 0 <= x <= 1, with relative error under 1e-6."""
    z = x / (F32(2) + x)
    y = z * z
    series = F32(2 / 5) + y * (F32(2 / 7) + y * (F32(2 / 9) + y * F32(2 / 11)))
    return z * (F32(2) + y * (F32(2 / 3) + y * series))
