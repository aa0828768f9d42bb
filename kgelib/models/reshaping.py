"""Layouts of an entity and a relation as one square image, and the convolution windows over it."""

from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgelib.errors import KgelibError, create_unknown_name_error

RESHAPINGS = ("stack", "alternate", "chequer")
PADDINGS = ("none", "zero", "circular")


class Interactions(NamedTuple):
    """Counts of ordered cell pairs within a window, over all windows: from both embeddings, and from one."""

    heterogeneous: int
    homogeneous: int


def get_image_side(dim: int) -> int:
    """Return the side of the square that two embeddings of size `dim` fill."""
    side = isqrt(2 * dim)
    if side * side != 2 * dim:
        nearest = max(side // 2, 2)
        sizes = ", ".join(str(2 * half**2) for half in range(nearest - 1, nearest + 3))
        raise KgelibError(
            f"dim={dim} cannot be reshaped: an entity and a relation must together fill a square. "
            f"Sizes that can: {sizes}."
        )
    return side


def list_stripe_widths(side: int) -> list[int]:
    """Return the stripe widths that divide `side` rows equally between the entity and the relation."""
    return [width for width in range(1, side) if side % (2 * width) == 0]


def get_relation_mask(side: int, reshaping: str, stripe: int = 1) -> NDArray[np.bool_]:
    """Return a (`side`, `side`) mask of the relation's cells. `stripe` is the row count for `alternate`."""
    if reshaping not in RESHAPINGS:
        raise create_unknown_name_error("reshaping", reshaping, RESHAPINGS)
    if stripe != 1 and reshaping != "alternate":
        raise KgelibError(f"stripe={stripe} has no effect on the reshaping {reshaping!r}.")
    if side < 2 or side % 2:
        raise KgelibError(f"An image's side must be even, for two embeddings to share it, and not {side}.")
    if stripe not in (widths := list_stripe_widths(side)):
        raise KgelibError(
            f"Stripes of {stripe} do not share {side} rows evenly. Widths that do: {str(widths)[1:-1]}."
        )
    rows, columns = np.indices((side, side))
    region_indices = {"stack": rows // (side // 2), "alternate": rows // stripe, "chequer": rows + columns}
    return region_indices[reshaping] % 2 == 1


def get_output_side(side: int, kernel: int, padding: str) -> int:
    """Return the side of the feature map for an image of `side`, after validating `kernel` and `padding`."""
    if padding not in PADDINGS:
        raise create_unknown_name_error("padding", padding, PADDINGS)
    if not 1 <= kernel <= side:
        raise KgelibError(f"kernel={kernel} does not fit an image of {side} by {side}.")
    return side - kernel + 1 if padding == "none" else side


def get_kernel_taps(side: int, kernel: int, padding: str) -> NDArray[np.bool_]:
    """Return a mask over (output index, kernel index, image index) of what a filter reads along one axis.

    This is a convolution, not a correlation: a higher kernel index reads a lower image index.
    """
    offset = kernel - 1 if padding == "none" else kernel // 2
    indices = np.arange(get_output_side(side, kernel, padding))[:, None] + offset - np.arange(kernel)
    return (indices % side if padding == "circular" else indices)[:, :, None] == np.arange(side)


def count_interactions(relation_mask: NDArray[np.bool_], kernel: int, padding: str = "none") -> Interactions:
    """Count the interactions in the square layout `relation_mask`. Zero padding interacts with nothing."""
    windows = get_kernel_taps(len(relation_mask), kernel, padding).sum(1)
    a, b = (windows @ cells @ windows.T for cells in (~relation_mask, relation_mask))
    return Interactions(int((2 * a * b).sum()), int((a * (a - 1) + b * (b - 1)).sum()))


def get_window_indices(side: int, kernel: int, padding: str) -> NDArray[np.int64]:
    """Return the flat image index under each filter weight at each position, or `side**2` for padding."""
    taps = get_kernel_taps(side, kernel, padding)
    indices, inside = taps.argmax(2), taps.sum(2) > 0
    cells = indices[:, None, :, None] * side + indices[:, None]
    return np.where(inside[:, None, :, None] & inside[:, None], cells, side**2).reshape(-1, kernel**2)
