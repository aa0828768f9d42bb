"""The table of labels that every reader returns, and its construction from in-memory objects.

A table has the string columns `head`, `relation` and `tail`. It may also have `split`, an index into
`SPLITS` or null, and `truth`, which is false for a triple known to be false.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike
lazy import networkx as nx  # type: ignore[import-untyped]

from kgelib.data import columns as layout
from kgelib.data.columns import SAMPLE_ROW_COUNT, SPLIT_NAMES, Columns
from kgelib.data.graph import COLUMNS
from kgelib.errors import KgelibError

MAX_LABEL_BYTES = 10_000
DEFAULT_RELATION = "related_to"
_MAY_HOLD_FLOATS = ("floating", "mixed", "mixed-integer", "mixed-integer-float", "categorical")


@dataclass(frozen=True)
class ReadContext:
    """The user's reading options, and the list to which readers append the load report."""

    columns: Columns | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    notes: list[str] = field(default_factory=list)
    #: A validation or test file may mark false triples, and is too small to show its column order.
    is_held_out: bool = False
    #: For each resource with an `rdfs:label`: the rank of the label's language, and its text.
    names: dict[str, tuple[int, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (columns := self.columns) is not None and not (
            isinstance(columns, list | tuple | range)
            and (all(isinstance(c, str) for c in columns) or all(type(c) is int and c >= 0 for c in columns))
            and len(set(columns)) == len(columns) in (2, 3)
        ):
            raise KgelibError(
                f"`columns` takes three different names or indices (two for an edge list), not {columns!r}."
            )
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise KgelibError(f"`delimiter` takes one character, such as ';', not {self.delimiter!r}.")

    def report_roles(self, header: Sequence[str] | None, roles: Mapping[str, int], location: str) -> None:
        """Add notes on the columns of `header` that have no role, and on a missing relation column."""
        if unused := [
            name for index, name in enumerate(header or ()) if name and index not in roles.values()
        ]:
            self.notes.append(f"Columns of {location} ignored: {', '.join(map(repr, unused[:20]))}.")
        if "relation" not in roles:
            self.notes.append(f"No relation column in {location}: every edge is {DEFAULT_RELATION!r}.")

    def check_layout(
        self, table: pa.Table, header: Sequence[str] | None, roles: dict[str, int], location: str
    ) -> None:
        """Raise if the labels of `table` contradict the `header` or the `roles` that were inferred for it."""
        is_strict = not self.columns and not self.is_held_out
        if header is None:
            labels = table.select([role for role in COLUMNS if role in roles])
            self.notes.extend(layout.check_unknown_header(labels, location, is_strict))
        if is_strict and not layout.is_order_known(header, roles):
            if (
                header
                and not (name := header[roles["relation"]]).isdigit()
                and name in table["relation"].unique().to_pylist()
            ):
                raise KgelibError(
                    f"{location}: the column names {header} appear to be a triple. Read the table with "
                    "header=None, or pass columns=[0, 1, 2]."
                )
            layout.check_column_order(table, location)


def create_table(cells: Mapping[str, pa.Array], describe_row: Callable[[int], str]) -> pa.Table:
    """Validate the string arrays in `cells`, keyed by role; `describe_row` locates errors."""
    table = {}
    for role in COLUMNS:
        column = cells[role] if role in cells else pa.repeat(DEFAULT_RELATION, len(cells["head"]))
        lengths = np.asarray(pc.binary_length(column))  # NaN where a cell is missing
        check_rows(~(lengths > 0), describe_row, f"the {role} is empty.")
        check_rows(lengths > MAX_LABEL_BYTES, describe_row, f"the {role} is over the limit of 10,000 bytes.")
        table[role] = column.cast(pa.large_string())
    if "split" in cells:
        indices = pc.index_in(pc.utf8_lower(cells["split"]), pa.array(SPLIT_NAMES))
        is_unknown = pc.and_(pc.is_null(indices), pc.not_equal(cells["split"].fill_null(""), ""))
        check_rows(is_unknown, describe_row, "the split is none of train, valid and test.")
        table["split"] = pa.array(SPLIT_NAMES.values(), pa.int8()).take(indices)
    if "negated" in cells:
        is_negated = pc.is_in(pc.utf8_lower(cells["negated"]), pa.array(["not", "true", "yes", "1"]))
        table["truth"] = pc.invert(is_negated)
    if "truth" in cells:
        is_valid = pc.is_in(cells["truth"], pa.array(["1", "-1"]))
        check_rows(pc.invert(is_valid), describe_row, "it ends in neither 1 nor -1.")
        table["truth"] = pc.equal(cells["truth"], "1")
    return pa.table(table)


def concatenate_splits(tables: Mapping[tuple[int, bool], pa.Table]) -> pa.Table:
    """Concatenate `tables`, keyed by (split index, truth). A training table alone is left unsplit."""
    if tables.keys() == {(0, True)}:
        return tables[0, True]
    parts = []
    for (split, is_true), table in tables.items():
        truth = (
            table["truth"] if "truth" in table.column_names and is_true else pa.repeat(is_true, len(table))
        )
        splits = pa.repeat(pa.scalar(split, pa.int8()), len(table))
        parts.append(table.select(COLUMNS).append_column("split", splits).append_column("truth", truth))
    return pa.concat_tables(parts)


def check_rows(is_invalid: ArrayLike, describe_row: Callable[[int], str], message: str) -> None:
    """Raise `message` for the first row where `is_invalid` is true, prefixed with `describe_row(row)`."""
    if (mask := np.asarray(is_invalid)).any():
        raise KgelibError(f"{describe_row(int(mask.argmax()))}: {message}")


def convert_to_frame(source: Any, content: str = "triples") -> pd.DataFrame:
    """Return the rows of an in-memory `source` as a DataFrame. Errors say that it should hold `content`."""
    try:
        if isinstance(source, pd.DataFrame):
            return source
        if hasattr(source, "__arrow_c_stream__"):
            return pa.table(source).to_pandas(integer_object_nulls=True)
        if hasattr(source, "is_multigraph"):
            has_text_keys = source.is_multigraph() and all(isinstance(edge[2], str) for edge in source.edges)
            return nx.to_pandas_edgelist(
                source.to_directed(as_view=True),
                "head",
                "tail",
                edge_key="edge_key" if has_text_keys else None,
            )
        if hasattr(source, "__array__"):
            return pd.DataFrame(np.asarray(source))
        if isinstance(source, Mapping | list | tuple | Set | Iterator):
            rows = source if isinstance(source, Mapping) else list(source)
            if len({len(row) for row in rows if isinstance(row, list | tuple)}) > 1:
                raise ValueError("its rows differ in length.")
            return pd.DataFrame(rows or dict.fromkeys(COLUMNS, ()), dtype=object)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise KgelibError(
            f"Cannot read {content} from an object of type {type(source).__name__}: {error}"
        ) from error
    raise KgelibError(
        f"Cannot read {content} from an object of type {type(source).__name__}. Pass a path, a DataFrame, "
        "an array, a list of tuples, an Arrow-compatible table or a networkx graph."
    )


def read_frame(frame: pd.DataFrame, location: str, context: ReadContext) -> pa.Table:
    """Return the table of `frame`, without its first row if that is the header of unnamed columns."""
    header: list[str] | None = [str(name) for name in frame.columns]
    sample: Any = [] if header == [*COLUMNS] else frame.iloc[:SAMPLE_ROW_COUNT].to_numpy(object, na_value="")
    rows = [[str(cell).strip() for cell in row] for row in sample]
    if len(rows) > 1 and isinstance(frame.columns, pd.RangeIndex):
        if layout.is_header(rows[0], rows, context.columns):
            header, rows, frame = rows[0], rows[1:], frame.iloc[1:]
        elif all(rows[0]):
            header = None
    roles = layout.assign_roles(header or None, rows or [[]], context.columns, location)
    context.report_roles(header, roles, location)
    try:
        cells = {role: convert_to_labels(frame.iloc[:, index]) for role, index in roles.items()}
    except (TypeError, UnicodeError) as error:
        raise KgelibError(f"{location} has cells that are not UTF-8 text or numbers ({error}).") from error
    table = create_table(cells, lambda row: f"{location}, row {frame.index[row]}")
    context.check_layout(table, header, roles, location)
    return table


def convert_to_labels(column: pd.Series) -> pa.Array:
    """Return the cells of `column` as trimmed strings, with each integral float written as an integer."""
    if pd.api.types.infer_dtype(column) not in _MAY_HOLD_FLOATS:
        return pc.utf8_trim_whitespace(pa.array(column.astype("string[pyarrow]")))
    codes, values = pd.factorize(column)
    cells = pd.Series([_convert_integral_float(value) for value in values], dtype=object)
    return pc.utf8_trim_whitespace(pa.array(cells.astype("string[pyarrow]"))).take(
        pa.array(codes, mask=codes < 0)
    )


def _convert_integral_float(value: object) -> object:
    if not isinstance(value, float | np.floating) or not value.is_integer():
        return value
    if abs(float(value)) > 2**53:
        raise KgelibError(f"The label {value} is a float too large to be an exact id. Read it as text.")
    return int(value)
