"""Runs the chapters that the arguments name with papermill, two at a time, into build/notebooks."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import papermill

OUTPUT_DIRECTORY = Path("build/notebooks")


def run_chapter(name: str) -> None:
    """Execute the notebook `name` in a kernel of its own."""
    print(f"Running {name}", flush=True)
    paths = f"notebooks/{name}.ipynb", OUTPUT_DIRECTORY / f"{name}.ipynb"
    try:
        papermill.execute_notebook(*paths, progress_bar=False, request_save_on_cell_execute=False)
    except papermill.PapermillExecutionError as error:
        sys.exit(f"{name} failed: {error}")


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_chapter, sys.argv[1:]))
