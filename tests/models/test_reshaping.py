from itertools import permutations, product

import numpy as np
import pytest

from kgelib.experiments.propositions import check_propositions
from kgelib.models.reshaping import (
    PADDINGS,
    RESHAPINGS,
    count_interactions,
    get_relation_mask,
)


def count_by_brute_force(cells, kernel, padding):
    image = cells.astype(int) + 1
    if padding != "none":
        image = np.pad(
            image, ((kernel - 1) // 2, kernel // 2), "wrap" if padding == "circular" else "constant"
        )
    windows = np.lib.stride_tricks.sliding_window_view(image, (kernel, kernel)).reshape(-1, kernel**2)
    same = [a == b for window in windows for a, b in permutations(window, 2) if a and b]
    return same.count(False), same.count(True)


def test_the_papers_example():
    assert count_interactions(np.arange(9).reshape(3, 3) % 2 == 1, 3) == (40, 32)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("kernel", [1, 2, 3, 4, 6])
def test_counts_are_those_of_listing_every_pair(kernel, padding):
    layouts = [get_relation_mask(6, name) for name in RESHAPINGS] + [
        np.random.default_rng(0).random((6, 6)) < 0.4
    ]
    for cells in layouts:
        assert count_interactions(cells, kernel, padding) == count_by_brute_force(cells, kernel, padding)


def count_interactions_by_formula(side, reshaping, kernel, padding):
    positions, boundaries = (side, 2) if padding == "circular" else (side - kernel + 1, 1)
    return {
        "stack": boundaries * positions * kernel**2 * (kernel**3 - kernel) // 3,
        "alternate": positions**2 * 2 * kernel**2 * (kernel**2 // 4),
        "chequer": positions**2 * 2 * (kernel**4 // 4),
    }[reshaping]


def test_closed_forms_equal_the_counts():
    for side, name, padding in product(range(2, 22, 2), RESHAPINGS, ("none", "circular")):
        for kernel in range(1, side // 2 + 2 if name == "stack" else side + 1):
            counted = count_interactions(get_relation_mask(side, name), kernel, padding).heterogeneous
            assert count_interactions_by_formula(side, name, kernel, padding) == counted


def test_known_counts_at_the_papers_size():
    def count_heterogeneous(kernel, *layout):
        return count_interactions(get_relation_mask(20, *layout), kernel).heterogeneous

    assert [count_heterogeneous(3, name) for name in RESHAPINGS] == [1296, 11664, 12960]
    assert [count_heterogeneous(9, name) for name in RESHAPINGS] == [233280, 466560, 472320]
    assert [count_heterogeneous(10, "alternate", stripe) for stripe in (2, 5)] == [591800, 605000]


def test_only_the_second_proposition_has_counterexamples():
    failed = check_propositions(20).query("fails")
    assert set(failed["proposition"]) == {2}
    assert [20, 10, 2, 5] in failed[["side", "kernel", "stripe", "other stripe"]].to_numpy().tolist()
