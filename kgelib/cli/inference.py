"""The commands that start from a saved model."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import kgelib
from kgelib.cli.common import (
    FILE_OPTIONS,
    AsCsv,
    AsJson,
    ModelDirectory,
    add_options,
    parse_reader_options,
    print_frame,
    print_to_stderr,
)
from kgelib.errors import KgelibError
lazy from kgelib.data.graph import COLUMNS
lazy from kgelib.data.reading import read_labels, read_triples
lazy from kgelib.prediction.labels import resolve_names
lazy from kgelib.prediction.serialization import save_calibrations

IncludeKnown = Annotated[bool, typer.Option("--include-known", help="Offer known triples too.")]
Probability = Annotated[bool, typer.Option("--probability", help="Add calibrated probabilities.")]
Explain = Annotated[bool, typer.Option("--explain", help="Add the most predictive path of each triple.")]
KeepUnknown = Annotated[bool, typer.Option("--keep-unknown", help="Give an unknown label an empty row.")]
SkipUnknown = Annotated[bool, typer.Option("--skip-unknown", help="Skip and count unknown candidates.")]
LabelFilter = Annotated[list[str] | None, typer.Option(help="Search only this one. Repeat it for more.")]
EntityFilter = Annotated[
    list[str] | None, typer.Option(help="Only this id, name or type. Repeat it for more.")
]
EntityFile = Annotated[Path | None, typer.Option(help="A file of more such ids or names, one on each line.")]


@contextmanager
def _open_model(directory: Path) -> Iterator[kgelib.TrainedModel]:
    """Yield the model in `directory`. A calibration that it fits is stored there, if that is writable."""
    model = kgelib.load_model(directory)
    stored_calibrations = dict(model.calibrations)
    yield model
    if model.calibrations != stored_calibrations:
        with suppress(KgelibError, OSError):
            save_calibrations(directory.expanduser(), model.record, model.calibrations)


@add_options("reading", **FILE_OPTIONS)
def predict(
    directory: ModelDirectory,
    head: str | None = None,
    relation: str | None = None,
    tail: str | None = None,
    queries: Annotated[Path | None, typer.Option(help="A file of triples with ? in one column.")] = None,
    candidate: EntityFilter = None,
    candidate_file: EntityFile = None,
    top: int = 10,
    include_known: IncludeKnown = False,
    probability: Probability = False,
    explain: Explain = False,
    keep_unknown: KeepUnknown = False,
    skip_unknown: SkipUnknown = False,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    *,
    reading: dict[str, Any],
) -> None:
    """List the most plausible triples for the head, relation or tail that is left out."""
    slots = [head, relation, tail]
    if queries:
        if slots != [None] * 3:
            raise KgelibError("Give either --queries, or two of --head, --relation and --tail.")
        slots = _read_queries(queries, reading)
    flags = {
        "probability": probability,
        "explain": explain,
        "keep_unknown": keep_unknown,
        "skip_unknown": skip_unknown,
    }
    candidate = _collect_labels(candidate, candidate_file)
    with _open_model(directory) as model:
        frame = model.predict(slots[0], slots[1], slots[2], top, include_known, candidates=candidate, **flags)
    print_frame(frame, as_json, as_csv)


def _collect_labels(labels: list[str] | None, path: Path | None) -> list[str] | None:
    """Return `labels` and those in the file `path`, or None if neither is given."""
    return labels if path is None else [*(labels or ()), *read_labels(path)]


def _read_queries(path: Path, reading: dict[str, Any]) -> list[Any]:
    """Return the head, relation and tail columns of the file `path`, with None for the column of `?`."""
    frame = read_triples(path, keep_false=True, **parse_reader_options(reading))
    slots = [None if (frame[column] == "?").all() else frame[column].tolist() for column in COLUMNS]
    if slots.count(None) != 1:
        raise KgelibError(f"{path}: one column, the one to predict, must hold ? in every row.")
    return slots


def links(
    directory: ModelDirectory,
    relation: LabelFilter = None,
    head: EntityFilter = None,
    head_file: EntityFile = None,
    tail: EntityFilter = None,
    tail_file: EntityFile = None,
    top: int = 100,
    include_known: IncludeKnown = False,
    probability: Probability = False,
    explain: Explain = False,
    skip_unknown: SkipUnknown = False,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """List the most likely missing links of the whole graph."""
    heads, tails = _collect_labels(head, head_file), _collect_labels(tail, tail_file)
    flags = {"probability": probability, "explain": explain, "skip_unknown": skip_unknown}
    with _open_model(directory) as model:
        frame = model.missing_links(relation, top, include_known, heads=heads, tails=tails, **flags)
    print_to_stderr(f"Triples searched: {frame.attrs['searched']:,}.")
    print_frame(frame, as_json, as_csv)


@add_options("reading", **FILE_OPTIONS)
def score(
    directory: ModelDirectory,
    triples: Path,
    probability: Probability = False,
    keep_unknown: KeepUnknown = False,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score each row of a file of triples. Higher is more plausible."""
    frame = read_triples(triples, keep_false=True, **parse_reader_options(reading))
    frame.attrs["file"] = triples
    with _open_model(directory) as model:
        scores = model.score(frame, keep_unknown=keep_unknown)
        scored = resolve_names(model.graph, frame).assign(score=scores)
        if probability:
            scored["probability"] = model.probability(frame, keep_unknown=keep_unknown)
            scored.attrs["notes"] = model.calibrate().create_notes(scored.dropna(subset="score")["relation"])
    print_frame(scored, as_json, as_csv)


def explain(
    directory: ModelDirectory,
    head: Annotated[str, typer.Option()],
    relation: Annotated[str, typer.Option()],
    tail: Annotated[str, typer.Option()],
    top: int = 5,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """List the paths that support a triple, with how often each pattern implies its relation."""
    print_frame(kgelib.load_model(directory).explain(head, relation, tail, top), as_json, as_csv)


def audit(
    directory: ModelDirectory,
    relation: LabelFilter = None,
    top: int = 100,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """List the known triples that the rest of the graph supports least."""
    print_frame(kgelib.load_model(directory).find_suspicious_triples(top, relation=relation), as_json, as_csv)


def similar(
    directory: ModelDirectory, entity: str, top: int = 10, as_json: AsJson = False, as_csv: AsCsv = False
) -> None:
    """List the entities whose embeddings are most similar to an entity's."""
    print_frame(kgelib.load_model(directory).similar(entity, top), as_json, as_csv)


def export(
    directory: ModelDirectory,
    output_directory: Annotated[Path, typer.Argument(help="The output directory.")],
    format: Annotated[str, typer.Option(help="numpy, parquet or projector.")] = "numpy",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace exported files there.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write the embeddings with their labels."""
    files = [str(path) for path in kgelib.load_model(directory).export(output_directory, format, overwrite)]
    typer.echo(json.dumps({"files": files}) if as_json else "\n".join(files))
