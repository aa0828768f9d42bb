"""The command that searches for better settings."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import kgelib
from kgelib.cli import common


@common.graph_options
def tune(
    source: common.Source,
    model: common.ModelName = None,
    recipe: Annotated[str | None, typer.Option(help="The named settings to search around.")] = None,
    minutes: Annotated[float, typer.Option(help="The time budget of this call.")] = 10,
    trials: Annotated[int | None, typer.Option(help="Stop once the study holds this many trials.")] = None,
    study: Annotated[Path | None, typer.Option(help="The trials' file; GRAPH-study.db by default.")] = None,
    seed: int = 0,
    device: common.Device = "cpu",
    threads: common.Threads = None,
    as_json: common.AsJson = False,
    *,
    reading: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    """Search for the settings with the best validation MRR. Repeating the command resumes the search.

    A setting that is given stays fixed.
    """
    graph = common.open_graph(source, reading)
    study = study or Path(common.create_default_name(graph, "study.db"))
    common.print_to_stderr(f"Searching for up to {minutes:g} minutes, with the trials stored in {study}.")
    keywords = common.parse_settings(settings)
    keywords |= {"minutes": minutes, "trials": trials, "study": study}
    result = kgelib.tune(graph, model, recipe, seed=seed, device=device, threads=threads, **keywords)
    command = shlex.join(["kgelib", "train", source, *_format_flags(reading | result.settings)])
    if as_json:
        rows = result.trials.astype(object).where(result.trials.notna(), None).to_dict("records")
        best = {"settings": result.settings, "valid_mrr": result.valid_mrr, "command": command}
        return common.print_values(best | {"trials": rows}, as_json)
    common.print_frame(result.trials.rename_axis("trial").reset_index(), as_json)
    typer.echo(f"\nThe best validation MRR is {result.valid_mrr:.4f}. To train that model:\n{command}")


def _format_flags(values: dict[str, Any]) -> Iterator[str]:
    """Yield the command-line options that set `values`."""
    for name, value in values.items():
        flag = name.replace("_", "-")
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, bool):
                yield f"--{flag}" if item else f"--no-{flag}"
            else:
                yield f"--{flag}={'none' if item is None else item}"
