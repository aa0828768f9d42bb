"""Adagrad's update rule, for every numba kernel."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from kgelib.kernels.simd import sqrt

EPSILON = np.float32(1e-10)


@register_jitable(forceinline=True, error_model="numpy")
def compute_adagrad_step(accumulator: Any, gradient: Any, learning_rate: Any) -> tuple[Any, Any]:
    """Return the new accumulator and the step to subtract, for a float32 or a vector `gradient`."""
    accumulator = accumulator + gradient * gradient
    return accumulator, learning_rate * gradient / (sqrt(accumulator) + EPSILON)
