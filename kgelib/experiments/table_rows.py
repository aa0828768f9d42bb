"""The run and checkpoint for each row of the Complex-InversE paper's tables."""

from typing import Any

from kgelib.errors import KgelibError
from kgelib.experiments.catalogue import (
    FULL_EPOCHS,
    create_ablation_run,
    create_baseline_run,
    create_main_run,
)
from kgelib.experiments.hypothesis_tests import TableRow
from kgelib.experiments.published import SUBJECT, get_table_number
from kgelib.models import MODELS

RECIPE_TITLES = {"paper": "the text's recipe", "paper-1n": "the released trainer"}

FULL = TableRow(SUBJECT, create_ablation_run(epochs=FULL_EPOCHS))
NO_DROPOUT = TableRow(f"{SUBJECT} – Dropout", create_ablation_run(dropout=0, epochs=FULL_EPOCHS))
NO_STOPPING = TableRow(f"{SUBJECT} – Early-Stopping", FULL.run, "last")
NO_COMPLEX = TableRow(f"{SUBJECT} – complex vectors", create_ablation_run("simple", epochs=FULL_EPOCHS))
PLAIN = TableRow("SimplE", create_ablation_run("simple", dropout=0, epochs=FULL_EPOCHS), "last")
ONLY_COMPLEX = TableRow("SimplE+complex vectors", NO_DROPOUT.run, "last")
ONLY_DROPOUT = TableRow("SimplE+Dropout", NO_COMPLEX.run, "last")
CONTROL = TableRow("SimplE of equal size", create_ablation_run("simple", epochs=FULL_EPOCHS, dim=400))
#: Table 5. A row without early stopping is a training read at its last checkpoint.
ABLATION = [PLAIN, ONLY_COMPLEX, ONLY_DROPOUT, NO_COMPLEX, NO_DROPOUT, NO_STOPPING, FULL, CONTROL]


def list_complex_inverse_rows(dataset: str) -> list[TableRow]:
    """Return Complex-InversE's rows on `dataset`. The last uses the trainer that its authors released."""
    if get_table_number(dataset) == 3:
        return [TableRow(SUBJECT, create_main_run(dataset))]
    return [
        TableRow(f"{SUBJECT}, {title}", create_main_run(dataset, name))
        for name, title in RECIPE_TITLES.items()
    ]


def list_baseline_rows(dataset: str) -> list[TableRow]:
    """Return the rows of DistMult, ComplEx and SimplE on `dataset`, under the authors' settings."""
    return [
        TableRow(MODELS[name].title, create_baseline_run(name, dataset))
        for name in ("distmult", "complex", "simple")
    ]


def list_sweep_rows(setting: str, values: Any, **overrides: Any) -> list[TableRow]:
    """Return a row for each of `values` of `setting` ("dropout" or "negatives"), which may be CSV text."""
    parse_number: Any = float if setting == "dropout" else int
    fields = str(values).strip("[()], ").split(",") if isinstance(values, str | int | float) else values
    try:
        numbers = [parse_number(str(field)) for field in fields]
    except ValueError:
        numbers = []
    if not numbers:
        raise KgelibError(f"Give the values of {setting} as a list or with commas between, not {values!r}.")
    return [
        TableRow(f"{setting} {number:g}", create_ablation_run(**{setting: number}, **overrides))
        for number in numbers
    ]
