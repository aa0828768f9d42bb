from pathlib import Path

import jupytext
import pandas as pd
import pytest

from kgelib.report import Table

DIRECTORY = Path(__file__).parents[2] / "notebooks"
NAMES = sorted({path.stem for path in DIRECTORY.glob("[0-9]*")})


def read_cells(name, suffix):
    return jupytext.read(DIRECTORY / f"{name}.{suffix}").cells


@pytest.mark.parametrize("name", NAMES)
def test_the_pair_agrees(name):
    script, notebook = (
        [(cell.cell_type, cell.source, cell.metadata.get("tags", [])) for cell in read_cells(name, suffix)]
        for suffix in ("py", "ipynb")
    )
    assert script == notebook, f"run: make notebooks CHAPTER={name}"


@pytest.mark.parametrize("name", NAMES)
def test_the_notebook_ran_in_order_and_takes_parameters(name):
    """nbval compares nothing in a cell that never ran."""
    code = [cell for cell in read_cells(name, "ipynb") if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in code) == 1
    assert not [output for cell in code for output in cell.outputs if output.get("name") == "stderr"]


def test_the_tables_export_only_symbols_that_pdflatex_knows():
    outputs = [*cell.get("outputs", []) for name in NAMES for cell in read_cells(name, "ipynb")]
    tables = [
        output["data"] for output in outputs if "<table " in output.get("data", {}).get("text/html", "")
    ]
    symbols = "".join({*table["text/plain"] for table in tables})
    assert "≥" in symbols
    latex = Table(pd.DataFrame({"symbols": [symbols]})).to_latex()
    assert {symbol for symbol in latex if not symbol.isascii()} <= set("±×–†•…")
