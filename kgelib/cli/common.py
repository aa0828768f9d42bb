"""Options and output formats that the commands share."""

import json
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from kgelib.errors import KgelibError
from kgelib.spreadsheet import format_escaped_csv
lazy from kgelib.data.graph import Graph
lazy from kgelib.data.loading import load_graph

Command = Callable[..., None]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print the result as CSV that is safe in a spreadsheet.")]
Source = Annotated[
    str,
    typer.Argument(metavar="GRAPH", help="A benchmark's name, 'family', a file or a directory of splits."),
]
ModelDirectory = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model's directory.")]
Hits = Annotated[list[int] | None, typer.Option(help="A k for Hits@k. Repeat it for more.")]
Sample = Annotated[int | None, typer.Option(help="Rank at most this many triples.")]
Device = Annotated[str, typer.Option(help="A torch device, such as cpu or cuda.")]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads; all cores by default.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Run on this many local Dask processes.")]
Scheduler = Annotated[str | None, typer.Option(help="Run on the Dask cluster at this address.")]
ModelName = Annotated[
    str | None, typer.Option(help="A model, such as complex or paths; by default ComplEx with path rules.")
]


def add_options(group: str, **declarations: tuple[Any, str]) -> Callable[[Command], Command]:
    """Add an option for each (type, help) in `declarations`, passed to the command in the dict `group`."""

    def create_parameter(name: str, value_type: Any, help_text: str) -> Parameter:
        flag = name.replace("_", "-")
        flags = f"--{flag}/--no-{flag}" if value_type is bool else f"--{flag}"
        option = typer.Option(flags, help=help_text, metavar=None if value_type is bool else "VALUE")
        annotation = Annotated[value_type | None, option]
        return Parameter(f"{group}_{name}", Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            values = {name: arguments.pop(f"{group}_{name}") for name in declarations}
            command(**arguments, **{group: {name: v for name, v in values.items() if v is not None}})

        parameters = [p for p in signature(command).parameters.values() if p.name != group]
        parameters += [create_parameter(name, *details) for name, details in declarations.items()]
        run_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {p.name: p.annotation for p in parameters}
        return run_command

    return decorate_command


FILE_OPTIONS = {
    "columns": (str, "The head, relation and tail columns, by name or position from 0: a,b,c."),
    "delimiter": (str, "The character between cells."),
    "encoding": (str, "The file's encoding, if not UTF-8."),
}
METADATA_OPTIONS = {
    "entity_metadata": (str, "A file with the columns id, name and type."),
    "relation_metadata": (str, "A file with the columns id and name."),
}
UNDIRECTED_OPTIONS = {
    "undirected_relations": (list[str], "A relation that holds in both directions. Repeat it for more.")
}
graph_options = add_options(
    "reading",
    **FILE_OPTIONS,
    **METADATA_OPTIONS,
    **UNDIRECTED_OPTIONS,
    holdout=(float, "The fraction of triples to hold out for validation and test."),
    holdout_relations=(list[str], "Hold out only this relation. Repeat it for more."),
)


def parse_reader_options(reading: dict[str, Any]) -> dict[str, Any]:
    """Return the options `reading` with `columns` split into the list that `load_graph` takes."""
    if "columns" not in reading:
        return reading
    names = [name.strip() for name in reading["columns"].split(",")]
    return reading | {"columns": list(map(int, names)) if all(map(str.isdecimal, names)) else names}


def parse_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with the string "none" replaced by None."""
    return {name: None if value == "none" else value for name, value in settings.items()}


def open_graph(source: str, reading: dict[str, Any]) -> Graph:
    """Load `source` with the options `reading`, and print the load report."""
    graph = load_graph(source, **parse_reader_options(reading))
    for note in graph.notes:
        print_to_stderr(note)
    return graph


def create_default_name(graph: Graph, suffix: str) -> str:
    """Return the default name of an output: that of `graph` without file extensions, then `suffix`."""
    return f"{graph.name.lstrip('.').partition('.')[0]}-{suffix}"


def print_to_stderr(message: str) -> None:
    typer.echo(message, err=True)


def print_values(values: dict[str, Any], as_json: bool) -> None:
    """Print `values` as JSON, or as one aligned line for each key."""
    if as_json:
        return typer.echo(json.dumps(values))
    width = max(map(len, values))
    for name, value in values.items():
        typer.echo(f"{name:{width}}  {f'{value:.4f}' if isinstance(value, float) else value}")


def print_frame(frame: pd.DataFrame, as_json: bool, as_csv: bool = False) -> None:
    """Print `frame` without its index as JSON, CSV or an aligned table, and its notes to standard error."""
    notes, frame.attrs = frame.attrs.get("notes", ()), {}  # pandas would copy them in every operation
    if as_json and as_csv:
        raise KgelibError("Choose one of --json and --csv.")
    if as_json:
        typer.echo(frame.to_json(orient="records", double_precision=15))
    elif as_csv:
        # Bytes are UTF-8 in any locale, and the byte-order mark identifies the encoding to a spreadsheet.
        typer.echo(format_escaped_csv(frame).encode("utf-8-sig"), nl=False)
    elif len(frame):
        typer.echo(frame.map(_escape_unprintable).to_string(index=False, float_format="%.4f"))
    else:
        print_to_stderr("Nothing was found.")
    for note in notes:
        print_to_stderr(note.replace("include_known=True", "--include-known"))


def _escape_unprintable(value: Any) -> Any:
    """Return `value`, as its repr if it has control characters that a terminal would interpret."""
    return repr(value) if isinstance(value, str) and not value.isprintable() else value
