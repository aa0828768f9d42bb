"""The command that trains the book's runs."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from kgelib.cli.common import AsJson, Device, Scheduler, Threads, Workers, print_frame, print_to_stderr
from kgelib.errors import KgelibError
lazy from kgelib.data.loading import load_graph
lazy from kgelib.experiments import catalogue, dataset_statistics, runner, time_estimates
lazy from kgelib.experiments import timings as timing
lazy from kgelib.experiments.results import Results
lazy from kgelib.pipeline.jobs import RuntimeOptions
lazy from kgelib.pipeline.records import write_record


def reproduce(
    chapter: Annotated[str | None, typer.Option(help="Only this chapter's runs.")] = None,
    results: Annotated[Path, typer.Option(help="The directory of run records.")] = Path("book/results"),
    compare: Annotated[
        Path | None,
        typer.Option(help="Retrain the runs recorded in this directory, and report the differences."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what is missing; train nothing.")] = False,
    timings: Annotated[
        bool, typer.Option("--timings", help="Only time Table 1 and Figure 7: a minute on a quiet machine.")
    ] = False,
    device: Device = "cpu",
    threads: Threads = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Train the runs that have no record yet, most important first. It resumes if interrupted."""
    runtime = RuntimeOptions(device, threads, workers=workers, scheduler=scheduler)
    if timings:
        if chapter or compare or dry_run or runtime.on_dask:
            raise KgelibError("--timings goes only with --results, --device, --threads and --json.")
        measured = timing.measure_epoch_times(load_graph(timing.DATASET), runtime)
        write_record(path := timing.get_timings_path(results), measured)
        print_to_stderr(f"Wrote {path}. The CPU was {measured['busy_before']:.0%} busy before.")
        return _print_result(measured, measured["dimensions"] + measured["negatives"], as_json)

    runs = catalogue.list_runs(chapter)
    if compare:
        if not compare.is_dir() or compare.resolve() == results.resolve():
            raise KgelibError(
                "--compare takes a directory of records, and --results another to retrain into."
            )
        if unrecorded := runner.list_missing_runs(runs, compare):
            print_to_stderr(f"Left out: {len(unrecorded)} with no record to compare.")
        runs = [run for run in runs if run not in unrecorded]
    reference = Results(compare.resolve()) if compare else Results(allow_empty=True)
    estimate = time_estimates.estimate_training_time(runner.list_missing_runs(runs, results), reference)
    print_to_stderr(f"To train into {results}: {estimate}.")
    if dry_run:
        planned = [{"run": name, "estimated seconds": s and round(s)} for name, s in estimate.seconds.items()]
        times = {
            name: "unknown" if s is None else time_estimates.format_duration(s)
            for name, s in estimate.seconds.items()
        }
        return _print_result(
            {"missing": planned}, [{"run": run, "roughly": t} for run, t in times.items()], as_json
        )

    for dataset in dict.fromkeys(run.dataset for run in runs):
        path = dataset_statistics.get_statistics_path(results, dataset)
        if not dataset_statistics.has_dataset_statistics(path):
            dataset_statistics.write_dataset_statistics(path, load_graph(dataset))
    trained = []
    for run, record in runner.reproduce(runs, results, runtime):
        print_to_stderr(f"Recorded {run.name}: test MRR {record['test']['mrr']:.4f}.")
        trained.append({"run": run.name} | record["test"])
    if not compare:
        return _print_result({"trained": trained}, trained, as_json)
    differences = time_estimates.compare_test_mrr(
        runs, reference, Results(results.resolve(), allow_empty=True)
    )
    _print_result({"trained": trained, "differences": differences}, differences, as_json)


def _print_result(result: dict[str, Any], rows: list[dict[str, Any]], as_json: bool) -> None:
    """Print `result` as JSON, or else `rows` as a table."""
    if as_json:
        typer.echo(json.dumps(result))
    elif rows:
        print_frame(pd.DataFrame(rows), as_json)
