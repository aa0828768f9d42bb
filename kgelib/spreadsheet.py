"""CSV that is safe to open in a spreadsheet."""

import re
from contextlib import suppress
from io import BytesIO
from numbers import Number
from typing import Any

lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from pyarrow.csv import WriteOptions, write_csv

#: An apostrophe goes before a formula at the start of a cell. A spreadsheet that splits on another
#: separator than the comma ignores our quotes, so a cell may also start after any such separator.
_SEPARATORS, _FORMULA, _ESCAPED = ";|\t\r\n", r'(^|[;|\t\r\n])([ "]*[=+\-@])', r"\1'\2"


def format_escaped_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV, without its index, with an apostrophe before any text that starts a formula."""
    table = pa.table([_escape_column(column) for _, column in frame.items()], [*map(_escape_cell, frame)])
    # Arrow quotes all text or none, and raises if a cell contains a comma, a quote or a line break.
    with suppress(pa.ArrowInvalid):
        text = _format_table(table, "none")
        if not any(separator in text for separator in ";|\t"):
            return text
    return _format_table(table, "needed")


def _format_table(table: pa.Table, quoting: str) -> str:
    file = BytesIO()
    write_csv(table, file, WriteOptions(quoting_style=quoting, quoting_header=quoting))
    return file.getvalue().decode()


def _escape_column(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        return pa.array(column.to_numpy(), from_pandas=True)
    if isinstance(column.dtype, pd.StringDtype):
        cells = pa.table({"cells": column.array})[0].combine_chunks()
        text = cells.buffers()[-1].to_pybytes()
        # An anchored pattern is much faster, and is enough where no cell contains a separator.
        anchor = "" if any(byte in text for byte in _SEPARATORS.encode()) else "^"
        return pc.replace_substring_regex(cells, anchor + _FORMULA, _ESCAPED)
    return pa.array([*map(_escape_cell, column.to_numpy(object, na_value=""))], pa.string())


def _escape_cell(cell: Any) -> str:
    return str(cell) if isinstance(cell, Number) else re.sub(_FORMULA, _ESCAPED, str(cell))
