"""The `kgelib` command. Its modules import torch lazily, so that `kgelib --help` is immediate."""

import os
import sys
from functools import cache
from typing import Any

import typer
from typer.core import TyperGroup
from typer.main import get_command

from kgelib.cli import comparison, evaluation, inference, reproduce, training, tuning
from kgelib.cli.common import add_options, print_to_stderr
from kgelib.errors import KgelibError
lazy from kgelib.training.settings import list_setting_fields

#: The commands that take every setting as an option.
TRAINING_COMMANDS = {
    "train": training.train,
    "update": training.update,
    "tune": tuning.tune,
    "compare": comparison.compare,
    "report": training.report,
}


@cache
def create_training_command(name: str) -> Any:
    """Return the command `name` with an option for every setting. Listing the settings imports torch."""
    declarations = {
        setting: (bool if field.annotation is bool else str, field.description or "")
        for setting, field in list_setting_fields().items()
    }
    if name != "update":
        declarations["entity_vectors"] = str, "A .npz or .parquet file of initial embeddings, by label."
    program = typer.Typer(add_completion=False, rich_markup_mode=None)
    program.command(name)(add_options("settings", **declarations)(TRAINING_COMMANDS[name]))
    return get_command(program)


class CommandGroup(TyperGroup):
    """Adds the settings' options only to a command that is invoked, and reports a closed standard output."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        return name, create_training_command(name) if name in TRAINING_COMMANDS else command, arguments

    def invoke(self, ctx: Any) -> Any:
        if sys.stdout is None:
            raise KgelibError("Standard output is closed.")
        try:
            return super().invoke(ctx)
        except BrokenPipeError as error:  # typer would exit without a message
            raise OSError(error.strerror) from None


app = typer.Typer(
    cls=CommandGroup,
    help="Knowledge graph embeddings on a CPU.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in training.stats, *map(add_options("settings"), TRAINING_COMMANDS.values()):
    app.command()(command)
for derive in training.add, training.apply, training.refit:
    app.command()(derive)
app.command()(evaluation.evaluate)
for name in "predict", "links", "score", "explain", "audit", "similar", "export":
    app.command()(getattr(inference, name))
app.command()(reproduce.reproduce)


def main() -> None:
    """Run the command. Invalid input, an I/O error or exhausted memory prints one line and exits with 1."""
    try:
        app(prog_name="kgelib")
    except (KgelibError, OSError, MemoryError, UnicodeEncodeError, RuntimeError) as error:
        # torch reports a failed allocation as a RuntimeError. Any other RuntimeError is a bug.
        if isinstance(error, RuntimeError) and "memory" not in str(error):
            raise
        prefix = "Out of memory. " if isinstance(error, MemoryError | RuntimeError) else ""
        print_to_stderr(f"Error: {prefix}{' '.join(str(error).splitlines())}".strip())
        if isinstance(error, OSError) and sys.stdout is sys.__stdout__:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python retries the failed write when it exits
        sys.exit(1)
