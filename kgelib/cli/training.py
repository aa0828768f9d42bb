"""The commands that read a graph: stats, report, and those that save a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from operator import methodcaller
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from filelock import FileLock, Timeout

import kgelib
from kgelib.cli import common
from kgelib.cli.common import AsJson, Device, Source, Threads, print_to_stderr, print_values
from kgelib.errors import KgelibError
lazy from kgelib.pipeline.jobs import RuntimeOptions, TrainingJob
lazy from kgelib.pipeline.training import run_training_job
lazy from kgelib.prediction.serialization import MANIFEST, check_destination
lazy from kgelib.training.checkpoints import delete_checkpoints

Output = Annotated[Path | None, typer.Option(help="The new model's directory; GRAPH-MODEL by default.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")]


@common.graph_options
def stats(source: Source, as_json: AsJson = False, *, reading: dict[str, Any]) -> None:
    """Count a graph's entities, relations and triples."""
    print_values(common.open_graph(source, reading).stats(), as_json)


@common.graph_options
def train(
    source: Source,
    model: common.ModelName = None,
    recipe: Annotated[str | None, typer.Option(help="Named settings, such as fast, best or paper.")] = None,
    out: Output = None,
    overwrite: Overwrite = False,
    seed: int = 0,
    device: Device = "cpu",
    threads: Threads = None,
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    """Train a model and save it. Repeating an interrupted command resumes it.

    Any setting overrides the recipe's; the value 'none' switches one off.
    """
    graph = common.open_graph(source, reading)
    job = TrainingJob.from_recipe(graph, model, recipe, seed, common.parse_settings(settings))
    with reserve_directory(out, common.create_default_name(graph, job.model), overwrite) as directory:
        runtime = RuntimeOptions(device, threads, checkpoint=directory, workers=workers, scheduler=scheduler)
        trained, _ = run_training_job(job, runtime)
        trained.save(directory, overwrite)
        delete_checkpoints(directory, job.fingerprint)
    _print_summary(trained, directory, as_json)


@common.add_options("reading", **common.FILE_OPTIONS, **common.METADATA_OPTIONS)
def update(
    model_directory: common.ModelDirectory,
    triples: Annotated[str, typer.Argument(help="A file of triples, with an optional split column.")],
    out: Output = None,
    overwrite: Overwrite = False,
    train_on_held_out: Annotated[bool, typer.Option(help="Train on held-out triples of the file.")] = False,
    seed: int = 0,
    device: Device = "cpu",
    threads: Threads = None,
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    """Continue training a saved model with more triples, and save the result as a new model."""
    keywords = common.parse_reader_options(reading) | common.parse_settings(settings)
    keywords |= {"train_on_held_out": train_on_held_out, "seed": seed, "device": device, "threads": threads}
    derive = partial(kgelib.update, triples=triples, progress=True, **keywords)
    _save_derived_model(derive, model_directory, "updated", out, overwrite, as_json)


@common.add_options(
    "reading", **common.FILE_OPTIONS, entity_metadata=common.METADATA_OPTIONS["entity_metadata"]
)
def add(
    model_directory: common.ModelDirectory,
    triples: Annotated[str, typer.Argument(help="A file of triples, which may have new entities.")],
    out: Output = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Add triples to a saved model without training, and save the result as a new model."""
    derive = methodcaller("add_triples", triples, **common.parse_reader_options(reading))
    _save_derived_model(derive, model_directory, "extended", out, overwrite, as_json)


@common.graph_options
def apply(
    model_directory: common.ModelDirectory,
    source: Source,
    out: Output = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Apply a saved "paths" model to a graph of other entities, and save the result as a new model."""
    derive = methodcaller("apply_to_graph", common.open_graph(source, reading))
    _save_derived_model(derive, model_directory, "applied", out, overwrite, as_json)


def refit(
    model_directory: common.ModelDirectory,
    out: Output = None,
    overwrite: Overwrite = False,
    device: Device = "cpu",
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Train a saved model again with its held-out triples too, and save the result as a new model."""
    derive = methodcaller("refit", device=device, threads=threads)
    _save_derived_model(derive, model_directory, "refitted", out, overwrite, as_json)


def _save_derived_model(
    derive: Callable[[kgelib.TrainedModel], kgelib.TrainedModel],
    source: Path,
    suffix: str,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Save what `derive` makes of the model in `source`, in `out` or else under its name with `suffix`."""
    model = kgelib.load_model(source)
    with reserve_directory(out, f"{source.resolve().name}-{suffix}", overwrite) as directory:
        derived = derive(model)
        derived.save(directory, overwrite)
    _print_summary(derived, directory, as_json)


@contextmanager
def reserve_directory(requested: Path | None, stem: str, overwrite: bool) -> Iterator[Path]:
    """Lock and yield `requested`, or else the first free directory of `stem`, `stem-2`, and so on."""
    numbered = (Path(stem if number == 1 else f"{stem}-{number}") for number in count(1))
    for directory in [requested.expanduser()] if requested else numbered:
        if requested:
            check_destination(directory, overwrite)
        elif directory.is_file() or ((directory / MANIFEST).exists() and not overwrite):
            continue
        is_new, lock_file = not directory.exists(), directory / ".training.lock"
        try:
            lock = FileLock(lock_file, blocking=False).acquire()
        except Timeout:
            continue
        with lock:
            try:
                # Another process may have saved its model between the check above and the lock.
                if overwrite or not (directory / MANIFEST).exists():
                    yield directory
                    return
            finally:
                with suppress(OSError):
                    lock_file.unlink()
                    if is_new:
                        directory.rmdir()  # succeeds only if nothing was written
    raise KgelibError(f"Another command is training a model in {requested}. Choose another --out.")


def _print_summary(model: kgelib.TrainedModel, directory: Path, as_json: bool) -> None:
    """Print the test metrics of `model`, which is saved in `directory`, or its full record as JSON."""
    print_to_stderr(f"Saved the model in {directory}.")
    record = model.record
    summary = {key: record[key] for key in ("model", "recipe", "best_epoch", "stopped_by")}
    summary["reranked"] = model.reranker is not None
    if record["test"]:
        summary["test triples ranked"] = f"{record['ranked']['test']:,} of {len(model.graph.test):,}"
        summary |= {f"test {name}": value for name, value in record["test"].items()}
    print_values(record | {"folder": str(directory)} if as_json else summary, as_json)


@common.add_options(
    "parameters",
    **common.FILE_OPTIONS,
    **common.METADATA_OPTIONS,
    **common.UNDIRECTED_OPTIONS,
    relation=(str, "Evaluate and predict only this relation."),
    model=(str, "A model, such as complex or paths; by default ComplEx with path rules."),
    recipe=(str, "Named settings, such as fast or best."),
    top=(int, "The number of missing links, and of suspicious triples, to list; 10 by default."),
    audit_minutes=(float, "Skip the suspicious triples if they would take longer; 5 by default."),
    save_to=(str, "A new directory for the final model."),
    seed=(int, "The seed of the split and of training; 0 by default."),
    device=(str, "A torch device, such as cpu or cuda."),
)
def report(
    source: Source,
    output: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    *,
    parameters: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    """Train and evaluate a model, and write an HTML page of missing links and suspicious triples."""
    output = output.expanduser()
    if output.exists() and not (overwrite and output.is_file()):
        raise KgelibError(f"{output} exists already. Choose another --output, or --overwrite a file.")
    if "save_to" in parameters:
        check_destination(Path(parameters["save_to"]).expanduser(), overwrite=False)
    try:
        from kgelib.report.html_report import write_report
    except ModuleNotFoundError as error:
        raise KgelibError(f"The report needs {error.name}: install the extra kgelib[book].") from None
    print_to_stderr(f"Training on {source} twice: to evaluate, then on all its triples to predict.")
    write_report(output, {"triples": source, "settings": common.parse_settings(settings)} | parameters)
    print_values({"report": str(output)}, as_json)
