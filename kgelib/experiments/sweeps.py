"""The runs of a sweep over one setting, as a tidy frame."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from kgelib.experiments.catalogue import Run
from kgelib.experiments.hypothesis_tests import METRIC_TITLES
from kgelib.experiments.on_demand import get_results_for_runs
from kgelib.experiments.results import Results


def tabulate_sweep(results: Results, runs: Sequence[Run]) -> pd.DataFrame:
    """Return one row for each test metric of each of `runs` that `results` has.

    The columns are those of `Results.to_frame`, then `curve` (validation MRR by epoch), `metric` (a title
    such as "Hits@1"), its `value`, and the `low` and `high` end of its 95% interval.
    """
    values = [
        (run.name, result.curve, title, result.metrics[metric], *result.intervals[metric])
        for run in runs
        if (result := results.get(run))
        for metric, title in METRIC_TITLES.items()
    ]
    columns = ["run", "curve", "metric", "value", "low", "high"]
    return results.to_frame(runs).merge(pd.DataFrame(values, columns=columns))


def load_sweep(
    runs: Sequence[Run], full_runs: Sequence[Run], directory: str | Path, device: str = "cpu"
) -> pd.DataFrame:
    """Return the frame of `tabulate_sweep` for a sweep and for the full runs that are comparable with it.

    Args:
        runs: The sweep. Runs that are not in the catalogue are trained into build/runs.
        full_runs: Added if they have a record, and the dataset, model and seed of the first of `runs`.
        directory: The directory of records.
        device: The device that trains the missing runs.
    """
    key = runs[0].dataset, runs[0].model, runs[0].seed
    recorded = Results(directory, allow_empty=True)
    comparable = [run for run in full_runs if (run.dataset, run.model, run.seed) == key and recorded.get(run)]
    all_runs = [*runs, *(run for run in comparable if run not in runs)]
    return tabulate_sweep(get_results_for_runs(all_runs, directory, device), all_runs)
