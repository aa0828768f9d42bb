import numpy as np

from kgelib.experiments.dataset_statistics import group_by_frequency


def test_frequency_groups_keep_equal_counts_together():
    counts = np.array([9, 1, 1, 1, 1, 5, 6, 7])
    assert [sorted(counts[mask]) for mask in group_by_frequency(counts)] == [[1, 1, 1, 1], [5, 6, 7, 9]]
    assert [mask.sum() for mask in group_by_frequency(np.arange(100))] == [5, 20, 25, 50]
