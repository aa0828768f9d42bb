"""Rows of cells, from delimited text or a worksheet, as a table of labels. Text is read in blocks."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import StringIO
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgelib.data import columns as layout
from kgelib.data.columns import SAMPLE_ROW_COUNT
from kgelib.data.graph import COLUMNS, Ids
from kgelib.data.streams import BatchCollector, InputFile
from kgelib.data.tables import ReadContext, check_rows, create_table
from kgelib.errors import KgelibError

#: Rows as lists of cells, and the line number at which each row starts.
RowBlock = tuple[pa.ListArray, Ids]
BLOCK_SIZE = 1 << 22  # characters, and also the limit on the length of a line
_DELIMITERS = "\t,;|"
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_ALL_QUOTED = re.compile(r'"[^"\t]*"(?:\t"[^"\t]*")*')
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
# These would otherwise pass for rows of two or three cells.
_OTHER_SYNTAXES = {"Prolog": r"\w+\(.*,.*\)\.$", "JSON": r'\{"|\[\s*[\[{]', "XML": r"<\?xml "}
_OTHER_SYNTAXES["tuples"] = r"[(\[][^()\[\]\n]*,.*,[^()\[\]\n]*[)\]],?$"


@dataclass(frozen=True)
class _Layout:
    """The column index of each role, the columns that may be non-empty (None for any), and the header."""

    roles: dict[str, int]
    allowed_columns: list[int] | None
    header: list[str] | None = None
    header_line: int = 0


def split_text(file: TextIO, location: str, context: ReadContext, cell_count: int = 3) -> Iterator[RowBlock]:
    """Yield the rows of the delimited text in `file`, about BLOCK_SIZE characters at a time.

    Unless `context` gives the delimiter, it is the one that yields most rows of `cell_count` cells or more.
    """
    line, delimiter = 1, context.delimiter
    while text := _read_block(file, location, line):
        delimiter = delimiter or _find_delimiter(text, location, cell_count)
        text = text.removesuffix("\n")
        if '"' in text and delimiter != "\t":
            rows, lines, line = _split_quoted_rows(text, file, delimiter, location, line)
            yield rows, lines
            continue
        if '"' in text:
            rows = pa.array(
                [_split_tsv_row(row) if '"' in row else row.split("\t") for row in text.split("\n")]
            )
        else:
            rows = pc.split_pattern(pa.array([text]), "\n").flatten()
            if delimiter == " ":
                rows = pc.replace_substring_regex(pc.utf8_trim(rows, " "), " +", " ")
            rows = pc.split_pattern(rows, delimiter)
        yield rows, np.arange(line, line := line + len(rows))


def read_row_blocks(blocks: Iterable[RowBlock], file: InputFile, context: ReadContext) -> pa.Table:
    """Return the table of the rows in `blocks`, which come from `file`."""
    location, plan, tables, row_count = str(file), None, BatchCollector(file), 0
    for rows, lines in blocks:
        cells, offsets = rows.flatten(), rows.offsets.to_numpy()
        if _get_min_byte(cells, np.int8) <= ord(" "):  # as int8, non-ASCII bytes are negative
            cells = pc.utf8_trim_whitespace(cells)
            rows = pa.ListArray.from_arrays(offsets, cells)
        empty_indices = np.flatnonzero(pc.binary_length(cells).to_numpy() == 0)
        cell_counts = np.diff(offsets - np.searchsorted(empty_indices, offsets))
        if not cell_counts.any():
            continue
        if plan is None:
            indices = np.flatnonzero(cell_counts)[:SAMPLE_ROW_COUNT]
            plan = _find_layout(rows.take(indices).to_pylist(), lines[indices].tolist(), location, context)
        keep = (cell_counts > 0) & (lines > plan.header_line)
        rows = rows if keep.all() else rows.filter(keep)
        tables.append_batch(_select_cells(rows, cell_counts[keep], lines[keep], plan, location))
        row_count += len(rows)
    table = pa.concat_tables(tables.collect_batches())
    assert plan is not None
    if skipped_count := row_count - len(table):
        context.notes.append(f"Rows of {file} that repeat the header or hold no triple: {skipped_count:,}.")
    if plan.header is None and not context.columns and not context.is_held_out and len(table) > 1:
        layout.check_default_header(table, location)
    context.check_layout(table, plan.header, plan.roles, location)
    return table


def _get_min_byte(cells: pa.Array, dtype: type) -> int:
    """Return the smallest byte of `cells` as `dtype`, which rules out whitespace faster than a search."""
    return int(np.frombuffer(cells.buffers()[2] or b"", dtype).min(initial=127))


def _read_block(file: TextIO, location: str, line: int) -> str:
    """Return the next whole lines of `file`, the first of which has the number `line`."""
    text = file.read(BLOCK_SIZE)
    text += (remainder := file.readline(BLOCK_SIZE))
    if len(remainder) == BLOCK_SIZE:
        line += text.count("\n", 0, BLOCK_SIZE)
        raise KgelibError(
            f"{location}, line {line}: the line is over the limit of {BLOCK_SIZE:,} characters."
        )
    if (not text.isascii() or "\0" in text) and (undecoded := _UNDECODED.search(text)):
        line += text.count("\n", 0, undecoded.start())
        raise KgelibError(
            f"{location}, line {line}: this is not {file.encoding} text. For text, pass the `encoding` "
            "option, such as cp1252 or utf-16. A binary format needs a supported suffix."
        )
    return text.removeprefix("\ufeff")


def _find_delimiter(text: str, location: str, cell_count: int) -> str:
    """Return the delimiter that splits most initial lines of `text` into `cell_count` cells, or else two."""
    lines = list(islice(filter(str.strip, StringIO(text[: 1 << 16])), SAMPLE_ROW_COUNT))
    if 2 * sum("\t" in line for line in lines) > len(lines):
        return "\t"
    for syntax, pattern in _OTHER_SYNTAXES.items():
        if re.match(pattern, text.lstrip()[:1000], re.MULTILINE):
            raise KgelibError(
                f"{location}: cannot read {syntax} as delimited text. Convert it, or pass `delimiter`."
            )
    scores = {}
    for delimiter in _DELIMITERS:
        widths = [len(next(csv.reader([line], delimiter=delimiter))) for line in lines]
        scores[delimiter] = (sum(width >= cell_count for width in widths), sum(width > 1 for width in widths))
    best = [delimiter for delimiter in _DELIMITERS if scores[delimiter] == max(scores.values())]
    if len(best) > 1 and best[0] != "\t" and scores[best[0]][1]:
        raise KgelibError(
            f"{location}: {best[0]!r} or {best[1]!r} could separate the cells. Pass `delimiter`."
        )
    is_space_separated = 2 * scores[best[0]][1] < len(lines) and all(
        " " in line.strip() for line in lines[-2:]
    )
    return " " if is_space_separated else best[0]


def _split_quoted_rows(
    text: str, file: TextIO, delimiter: str, location: str, line: int
) -> tuple[pa.ListArray, Ids, int]:
    """Return the rows of CSV `text`, their lines and the next line. The last cell may continue in `file`."""
    block = [row + "\n" for row in text.split("\n")]
    reader = csv.reader(chain(block, file), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, lines = [], []
    try:
        while reader.line_num < len(block):
            lines.append(line + reader.line_num)
            rows.append(tuple(next(reader)))
    except csv.Error as error:
        raise KgelibError(
            f'{location}, line {lines[-1]}: a quoted cell must end with its quote, and a " inside it '
            f'is written "" ({error}).'
        ) from error
    return pa.array(rows, pa.list_(pa.string())), np.array(lines), line + reader.line_num


def _split_tsv_row(row: str) -> list[str]:
    """Split `row` at tabs. Quotes are removed if they enclose every text cell, or a quote or comma."""
    if _ALL_QUOTED.fullmatch(row):  # the common case, for speed
        return row[1:-1].split('"\t"')
    cells = [(cell, _QUOTED.fullmatch(cell)) for cell in map(str.strip, row.split("\t"))]
    is_all_quoted = all(match or not re.search(r"[^\d.eE+-]", cell) for cell, match in cells)
    return [
        match[1].replace('""', '"') if match and (is_all_quoted or re.search('[",]', match[1])) else cell
        for cell, match in cells
    ]


def _find_layout(rows: list[list[str]], lines: list[int], location: str, context: ReadContext) -> _Layout:
    """Find the header and the roles from the first non-empty `rows`, which start at `lines`."""
    filled = [[index for index, cell in enumerate(row) if cell] for row in rows]
    start = max(range(len(rows)), key=lambda row: min(len(filled[row]), 3))  # the first row after any title
    for index, row in enumerate(rows):
        if not layout.is_header(row, rows[index + 1 :] if index <= start else rows, context.columns):
            continue
        if index > start and not context.columns:
            raise KgelibError(
                f"{location}, line {lines[index]}: a header follows line {lines[start]}, "
                "which could be a triple. Remove one of them."
            )
        if index:
            context.notes.append(f"Skipped the lines of {location} above its header on line {lines[index]}.")
        data_rows = [other for other in rows[index + 1 :] if other != row]
        roles = layout.assign_roles(row, data_rows, context.columns, f"{location}, line {lines[index]}")
        context.report_roles(row, roles, location)
        return _Layout(roles, list(range(filled[index][-1] + 1)), row, lines[index])
    if start and not context.columns:
        raise KgelibError(
            f"{location}, line {lines[0]}: not a triple. If it is a title, remove it or add a header."
        )
    if (
        context.is_held_out
        and len(filled[0]) == 4
        and rows[0][filled[0][3]] in ("1", "-1")
        and not context.columns
    ):
        return _Layout(dict(zip([*COLUMNS, "truth"], filled[0], strict=True)), filled[0])
    roles = layout.assign_roles(None, rows, context.columns, f"{location}, line {lines[0]}")
    context.report_roles(None, roles, location)
    return _Layout(roles, None if context.columns else filled[0])


def _select_cells(rows: pa.ListArray, cell_counts: Ids, lines: Ids, plan: _Layout, location: str) -> pa.Table:
    """Return the table of `rows`, which have `cell_counts` non-empty cells and start at `lines`."""

    def describe_row(row: int) -> str:
        return f"{location}, line {lines[row]}"

    indices = {*plan.roles.values(), *(plan.allowed_columns or ())}
    message = f"fewer than {max(indices) + 1} cells. Fix or remove the row, or pass `delimiter`."
    check_rows(np.diff(rows.offsets) <= max(indices), describe_row, message)
    columns = {index: pc.list_element(rows, index) for index in indices}
    if plan.allowed_columns:
        expected = sum(pc.binary_length(columns[index]).to_numpy() > 0 for index in plan.allowed_columns)
        check_rows(
            cell_counts > expected, describe_row, "a cell too many. Does a label contain the delimiter?"
        )
    cells = {role: columns[index] for role, index in plan.roles.items()}
    roles = [role for role in COLUMNS if role in cells]
    if plan.header:  # concatenated files repeat the header, and graph exports have rows for nodes
        is_header = [pc.equal(cells[role], plan.header[plan.roles[role]]) for role in roles]
        is_empty = [pc.equal(cells[role], "") for role in roles]
        if not (keep := ~(np.all(is_header, axis=0) | np.all(is_empty, axis=0))).all():
            cells, lines = {role: column.filter(keep) for role, column in cells.items()}, lines[keep]
    for role in roles:
        if _get_min_byte(cells[role], np.uint8) <= ord("\n"):
            check_rows(
                pc.match_substring(cells[role], "\n"), describe_row, f"the {role} spans several lines."
            )
    return create_table(cells, describe_row)
