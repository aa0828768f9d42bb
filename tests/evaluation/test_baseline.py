from collections import Counter

import numpy as np
import pytest

from kgelib.evaluation.baseline import evaluate_frequency_baseline


def test_the_baseline_equals_counting_by_hand(family):
    known, ranks = set(map(tuple, family.triples.tolist())), []
    for end in 0, 2:
        counts = Counter((row[1], row[end]) for row in family.train.tolist())
        for row in family.test[:40].tolist():
            candidates = [
                e for e in range(len(family.entities)) if (*row[:end], e, *row[end + 1 :]) not in known
            ]
            gaps = np.array([counts[row[1], e] - counts[row[1], row[end]] for e in candidates])
            ranks.append(1 + (gaps > 0).sum() + (gaps == 0).sum() / 2)
    metrics = evaluate_frequency_baseline(family, family.test[:40])
    assert metrics["mr"] == pytest.approx(np.mean(ranks))
    assert metrics["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))
