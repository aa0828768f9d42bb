"""Prints the summary of `make reproduce`. The arguments are the notebooks that papermill has run."""

import sys
from pathlib import Path

import nbformat

from kgelib.experiments import catalogue, time_estimates
from kgelib.experiments.results import Results

live = []
for path in map(Path, sys.argv[1:]):
    cells = [cell for cell in nbformat.read(path, 4).cells if "live" in cell.metadata.get("tags", [])]
    if cells:
        live.append(f"{path.stem} ({sum(cell.metadata.papermill.duration for cell in cells):.0f} s)")

print(f"\nThe book: {Path('build/book/index.html').resolve()}")
print("Its tables (LaTeX, CSV) and figures (PDF): build/tables, build/figures")
print(f"Trained live, at small scale: {', '.join(live) or 'nothing'}.")

results, runs = Results(), catalogue.list_runs()
recorded = [run for run in runs if results.get(run)]
print(f"Read from book/results, not trained: {len(recorded)} of the {len(runs)} runs at full scale.")
if missing_count := len(runs) - len(recorded):
    print(f"Without a record, and left out of the book: {missing_count}. `kgelib reproduce` trains them.")
estimate = time_estimates.estimate_training_time(recorded, results)
print(f"`make reproduce RETRAIN=1` would train again: {estimate}.")
