"""The InteractE paper's four propositions on heterogeneous interactions, checked on every small case."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations

import pandas as pd

from kgelib.models.reshaping import count_interactions, get_relation_mask, list_stripe_widths

STATEMENTS = {
    1: "alternate ≥ stack, once the image is large enough for the kernel",
    2: "thinner stripes ≥ wider stripes",
    3: "chequer ≥ any other reshaping",
    4: "circular padding ≥ zero padding",
}
#: A reshaping, its stripe and its padding.
Layout = tuple[str, int, str]


@cache
def count_heterogeneous_interactions(
    side: int, kernel: int, reshaping: str, stripe: int = 1, padding: str = "none"
) -> int:
    """Return how many pairs of an entity and a relation component share a window of size `kernel`."""
    return count_interactions(get_relation_mask(side, reshaping, stripe), kernel, padding).heterogeneous


def _list_comparisons(side: int, kernel: int) -> Iterator[tuple[int, Layout, Layout]]:
    """Yield a proposition's number, the layout that it says has no fewer interactions, and the other."""
    striped = [("alternate", width, "none") for width in list_stripe_widths(side)]
    stack, chequer = ("stack", 1, "none"), ("chequer", 1, "none")
    # The paper's bound on the side, times 3k.
    if 3 * kernel * side >= (kernel * (5 * kernel - 3) if kernel % 2 else (5 * kernel + 2) * (kernel - 1)):
        yield 1, striped[0], stack
    yield from ((2, thin, wide) for thin, wide in combinations(striped, 2))
    # The widest stripes are the stack.
    yield from ((3, chequer, other) for other in striped)
    yield from (
        (4, (name, width, "circular"), (name, width, "zero")) for name, width, _ in [chequer, *striped]
    )


def check_propositions(largest_side: int) -> pd.DataFrame:
    """Return a row for each comparison, at every even side up to `largest_side` and every kernel from 2."""
    rows = [
        (
            number,
            side,
            kernel,
            more[1],
            fewer[1],
            count_heterogeneous_interactions(side, kernel, *more),
            count_heterogeneous_interactions(side, kernel, *fewer),
        )
        for side in range(2, largest_side + 1, 2)
        for kernel in range(2, side + 1)
        for number, more, fewer in _list_comparisons(side, kernel)
    ]
    columns = ["proposition", "side", "kernel", "stripe", "other stripe", "count", "other count"]
    frame = pd.DataFrame(rows, columns=columns)
    return frame.assign(fails=frame["count"] < frame["other count"])
