"""Range checks for ids. Kernels index without bounds checks, so a bad id would corrupt memory."""

from kgelib.errors import KgelibError
from kgelib.kernels.simd import Array, kernel

OUT_OF_RANGE = "An id is out of range: it must be from 0 to the number of entities or relations, exclusive."


@kernel
def check_ids(ids: Array, count: int, minimum: int = 0) -> None:
    """Raise a KgelibError unless `minimum <= id < count` for all `ids`, which may have any shape."""
    lowest, highest = minimum, -1
    for value in ids.flat:
        lowest, highest = min(lowest, int(value)), max(highest, int(value))
    if lowest < minimum or highest >= count:
        raise KgelibError(OUT_OF_RANGE)
