"""The command that evaluates a saved model."""

from inspect import signature
from pathlib import Path
from typing import Annotated, Any

import typer

import kgelib
from kgelib.cli import common
from kgelib.errors import KgelibError, create_unknown_name_error
lazy from kgelib.data.reading import read_triples

#: The method of `TrainedModel` for each value of --task, and for each flag that selects a table.
TASKS = {
    "entity": "evaluate",
    "relation": "evaluate_relations",
    "classification": "evaluate_classification",
    "pairs": "evaluate_pairs",
}
TABLES = {
    "--by-relation": "evaluate_by_relation",
    "--by-category": "evaluate_by_category",
    "--ranks": "compute_ranks",
}
#: The option for each keyword whose name differs from it.
FLAGS = {"filtered": "raw", "candidates": "candidate", "heads": "head", "tails": "tail"}
EntityFilter = Annotated[list[str] | None, typer.Option(help="For pairs: an entity or a type. Repeat it.")]


@common.add_options("reading", **common.FILE_OPTIONS)
def evaluate(
    directory: common.ModelDirectory,
    split: Annotated[str | None, typer.Option(help="train, valid or test, which is the default.")] = None,
    triples: Annotated[Path | None, typer.Option(help="A file of true triples, instead of a split.")] = None,
    task: Annotated[str, typer.Option(help="entity, relation, classification or pairs.")] = "entity",
    candidate: Annotated[
        list[str] | None, typer.Option(help="Rank among this entity or type. Repeat it.")
    ] = None,
    hits: common.Hits = None,
    filtered: Annotated[bool, typer.Option("--filtered/--raw", help="Leave out other true answers.")] = True,
    side: Annotated[str, typer.Option(help="both, head or tail.")] = "both",
    ties: Annotated[str, typer.Option(help="A tie's rank: mean, best or worst.")] = "mean",
    sample: common.Sample = None,
    relation: Annotated[str | None, typer.Option(help="For pairs: the relation.")] = None,
    head: EntityFilter = None,
    tail: EntityFilter = None,
    skip_unknown: Annotated[
        bool, typer.Option("--skip-unknown", help="Skip and count unknown labels.")
    ] = False,
    interval: Annotated[
        bool | None, typer.Option(help="Add 95% intervals; by default for few triples.")
    ] = None,
    by_relation: Annotated[bool, typer.Option("--by-relation", help="A row for each relation.")] = False,
    by_category: Annotated[bool, typer.Option("--by-category", help="Rows for 1-1, 1-N, N-1, N-N.")] = False,
    ranks: Annotated[bool, typer.Option("--ranks", help="A row for each triple, with its ranks.")] = False,
    as_json: common.AsJson = False,
    as_csv: common.AsCsv = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Rank heads and tails, or relations: MRR, MR and Hits@k. Or classify triples, or order pairs: AUROC."""
    if task not in TASKS:
        raise create_unknown_name_error("task", task, TASKS)
    tables = [flag for flag, is_set in zip(TABLES, (by_relation, by_category, ranks), strict=True) if is_set]
    if len(tables) > 1 or (tables and task != "entity") or (as_csv and not tables):
        raise KgelibError(f"One of {', '.join(TABLES)} may go with --task entity, and --csv needs one.")
    if (triples and (split or task == "classification")) or (reading and not triples):
        raise KgelibError(
            "--triples goes with neither --split nor --task classification. File options need it."
        )
    if task == "pairs" and relation is None:
        raise KgelibError("--task pairs needs --relation.")
    keywords: dict[str, Any] = {"candidates": candidate, "hits": hits, "sample": sample, "interval": interval}
    keywords |= {"relation": relation, "heads": head, "tails": tail, "skip_unknown": skip_unknown or None}
    keywords |= {"filtered": None if filtered else False}
    keywords |= {"side": None if side == "both" else side, "ties": None if ties == "mean" else ties}
    keywords = {name: value for name, value in keywords.items() if value is not None}
    method = getattr(kgelib.load_model(directory), TABLES[tables[0]] if tables else TASKS[task])
    for name in sorted(keywords.keys() - signature(method).parameters.keys()):
        mode = tables[0] if tables else f"--task {task}"
        raise KgelibError(f"{mode} takes no --{FLAGS.get(name, name).replace('_', '-')}.")
    source: Any = split or "test"
    if triples:
        source = read_triples(triples, **common.parse_reader_options(reading))
        source.attrs["file"] = triples
        for note in source.attrs["notes"]:
            common.print_to_stderr(note)
    result = method(split=source, **keywords)
    if not tables:
        return common.print_values(result if as_json else _format_intervals(result), as_json)
    common.print_frame(result if ranks else result.reset_index(), as_json, as_csv)


def _format_intervals(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` with each interval moved to the line of its metric."""
    values = dict(values)
    for name in [name for name in values if f"{name}_low" in values]:
        low, high = values.pop(f"{name}_low"), values.pop(f"{name}_high")
        values[name] = f"{values[name]:.4f}  (95% interval {low:.4f} to {high:.4f})"
    return values
