from dataclasses import replace

import numpy as np
import pytest

from kgelib.experiments.results import Results

TRIPLE_COUNT = 4000


class SyntheticResults(Results):
    """Records held in memory, whose metrics a test chooses."""

    def __init__(self):
        super().__init__()
        self.stored, self.timings = {}, None

    def add_runs(self, run, *mrrs, curve=(0.5, 0.6, 0.7, 0.7, 0.7), last=None, final_rate=1, **fields):
        """Record `run` under one seed for each of `mrrs`. The first triples rank 1 and the others 2."""
        for seed, mrr in enumerate(mrrs):
            values = {"best": mrr, "last": last or mrr}
            positions = np.arange(TRIPLE_COUNT).repeat(2).reshape(-1, 2)
            ranks = {k: 2.0 - (positions < round((2 * v - 1) * TRIPLE_COUNT)) for k, v in values.items()}
            record = {
                "history": [{"epoch": epoch, "valid_mrr": value} for epoch, value in enumerate(curve, 1)],
                "settings": {"max_minutes": 15, "dim": 200, "negatives": 25, "final_rate": final_rate},
                "stopped_by": "epochs",
                "test": {"mrr": mrr},
                "test_last": {"mrr": values["last"]},
            }
            record |= {
                key: value[seed] if isinstance(value, list) else value for key, value in fields.items()
            }
            self.stored[replace(run, seed=seed).name] = record, ranks
        self._cache.clear()
        return self

    def _load_run(self, run):
        return self.stored.get(run.name)

    def get_test_triple_features(self, dataset):
        indices = np.arange(TRIPLE_COUNT)
        categories = np.array(["1-1", "1-N", "N-1", "N-N"])[indices * 4 // TRIPLE_COUNT]
        return {
            "entity": indices,
            "relation": indices,
            "antisymmetric": indices < 100,
            "category": categories,
        }


@pytest.fixture
def results():
    return SyntheticResults()
