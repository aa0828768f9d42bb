"""The command that compares models over seeds."""

from pathlib import Path
from typing import Annotated, Any

import typer

import kgelib
from kgelib.cli import common
from kgelib.errors import KgelibError


@common.graph_options
def compare(
    source: common.Source,
    model: Annotated[list[str], typer.Option(help="A model, such as complex or complex,dim=64. Repeat it.")],
    recipe: Annotated[str | None, typer.Option(help="Named settings for all models.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="The number of seeds, from 0.")] = 5,
    out: Annotated[
        Path | None, typer.Option(help="The runs' directory; GRAPH-comparison by default.")
    ] = None,
    split: Annotated[str, typer.Option(help="test or valid.")] = "test",
    sample: common.Sample = None,
    hits: common.Hits = None,
    device: common.Device = "cpu",
    threads: common.Threads = None,
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
    latex: Annotated[bool, typer.Option("--latex", help="Print the means as a LaTeX table.")] = False,
    as_json: common.AsJson = False,
    *,
    reading: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    """Train models over several seeds, and print means, intervals and paired tests. Repeating it resumes."""
    if latex and as_json:
        raise KgelibError("Choose one of --json and --latex.")
    models, graph = [_parse_model(text) for text in model], common.open_graph(source, reading)
    directory = out or Path(common.create_default_name(graph, "comparison"))
    common.print_to_stderr(f"The runs are stored in {directory}.")
    keywords = common.parse_settings(settings)
    keywords |= {"hits": hits} if hits else {}
    keywords |= {"recipe": recipe, "seeds": seeds, "directory": directory, "split": split, "sample": sample}
    keywords |= {"device": device, "threads": threads, "workers": workers, "scheduler": scheduler}
    result = kgelib.compare_models(graph, models, **keywords)
    if as_json:
        tables = {
            "summary": result.summary.reset_index(),
            "tests": result.run_paired_tests(),
            "runs": result.runs,
        }
        return common.print_values(
            {name: table.to_dict("records") for name, table in tables.items()}, as_json
        )
    typer.echo(result.to_latex().rstrip() if latex else repr(result))


def _parse_model(text: str) -> dict[str, Any]:
    """Return the keywords of `train` that `text`, of the form NAME,SETTING=VALUE,..., stands for."""
    name, *assignments = (part.strip() for part in text.split(","))
    if not all("=" in assignment for assignment in assignments):
        raise KgelibError(f"--model {text!r} must have the form NAME,SETTING=VALUE. Repeat --model for more.")
    pairs = (assignment.split("=", 1) for assignment in assignments)
    return {"model": name} | common.parse_settings({key.replace("-", "_"): value for key, value in pairs})
