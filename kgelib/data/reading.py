"""Reading any source of triples as a table of labels."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from kgelib.data.benchmarks import BENCHMARKS, fetch_benchmark_files
from kgelib.data.columns import SPLIT_NAMES, Columns
from kgelib.data.directories import find_split_files, list_directory, read_files
from kgelib.data.family import family_graph
from kgelib.data.formats import read_file
from kgelib.data.frames import PlainFrame
from kgelib.data.graph import COLUMNS, SPLITS, Graph
from kgelib.data.streams import ARCHIVE_SUFFIX, InputFile, open_archive
from kgelib.data.tables import ReadContext, concatenate_splits, convert_to_frame, read_frame
from kgelib.errors import KgelibError, create_unknown_name_error


def read_triples(
    source: Any,
    *,
    columns: Columns | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    keep_split: bool = False,
    keep_false: bool = False,
) -> pd.DataFrame:
    """Read the triples of a source as strings, in order and with duplicates.

    Args:
        source: Anything that `load_graph` accepts.
        columns: The head, relation and tail columns, as for `load_graph`.
        delimiter: The character between the cells of a text file.
        encoding: The encoding of a text file.
        keep_split: Add a `split` column of train, valid and test, if the source has splits. A row
            with an empty split gets train.
        keep_false: Keep the rows that the source marks as false.

    Returns:
        A frame with the columns head, relation and tail, and the index of a source DataFrame.
        `attrs["notes"]` holds the load report.

    Raises:
        KgelibError: If the source is unreadable, malformed or ambiguous.
    """
    context = ReadContext(columns, delimiter, encoding)
    table = read_source(source, context)
    frame = PlainFrame({role: pd.array(table[role], dtype="str") for role in COLUMNS}, copy=False)
    if isinstance(source, pd.DataFrame):
        frame.index = source.index[len(source) - len(frame) :]  # the first row may have been a header
    if keep_split and "split" in table.column_names:
        frame["split"] = pd.Index(SPLITS).array.take(table["split"].fill_null(0).to_numpy())
    if "truth" in table.column_names and not keep_false:
        frame = frame[table["truth"].to_numpy()]
        if false_count := len(table) - len(frame):
            context.notes.append(f"False triples left out: {false_count:,}.")
    frame.attrs["notes"] = tuple(context.notes)
    return frame


def read_labels(path: Path) -> list[str]:
    """Return the non-empty lines of the UTF-8 or UTF-16 file `path`, without CSV quotes and empty cells."""
    with InputFile(path.expanduser()).open_binary() as stream:
        content = stream.read()
        text = content.decode("utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig")
    lines = (line.strip().strip(",;") for line in text.splitlines())
    labels = [line[1:-1].replace('""', '"') if re.fullmatch('".+"', line) else line for line in lines if line]
    if not labels:
        raise KgelibError(f"{path} holds no labels.")
    return labels


def get_builtin_name(source: object) -> str | None:
    """Return `source` in lower case if it is the name of a benchmark or of the family graph."""
    return source.lower() if isinstance(source, str) and source.lower() in (*BENCHMARKS, "family") else None


def read_source(source: Any, context: ReadContext) -> pa.Table:
    """Return the table of labels in `source`, and append the load report to `context.notes`."""
    if get_builtin_name(source):
        return _read_builtin(source, context)
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        if not source or (not path.exists() and str(source) == path.stem):
            raise create_unknown_name_error("benchmark or file", str(source), [*BENCHMARKS, "family"])
        return _read_path(path, context)
    if isinstance(source, Graph):
        return read_frame(source.to_frame(), source.name, ReadContext())
    if isinstance(source, Mapping) and source and source.keys() <= SPLIT_NAMES.keys():
        return concatenate_splits({(SPLIT_NAMES[s], True): read_source(source[s], context) for s in source})
    type_name = "DataFrame" if isinstance(source, pd.DataFrame) else type(source).__name__
    return read_frame(convert_to_frame(source), f"the {type_name}", context)


def _read_path(path: Path, context: ReadContext) -> pa.Table:
    if path.is_dir():
        return read_files(list_directory(path), str(path), context)
    if ARCHIVE_SUFFIX.search(path.name):
        with open_archive(InputFile(path)) as files:
            return read_files(files, str(path), context)
    return read_file(InputFile(path), context)


def _read_builtin(source: str, context: ReadContext) -> pa.Table:
    """Read the built-in graph named `source`, unless a local directory of that name has other splits."""
    name, directory, context = source.lower(), Path(source), ReadContext(notes=context.notes)
    is_local = directory.is_dir() and find_split_files(list_directory(directory))
    ambiguity = KgelibError(
        f"{source!r} is ambiguous: it names both a built-in graph and a local directory of splits. "
        f"Pass './{source}' for the directory. For the built-in graph, rename the directory."
    )
    try:
        if name == "family":
            table = read_source(family_graph(), context)
        elif len(paths := fetch_benchmark_files(name)) == 1:
            table = _read_path(paths[0], context)
        else:
            table = read_files([InputFile(path) for path in paths], name, context)
        if not is_local or _sort_true_rows(_read_path(directory, ReadContext())) == _sort_true_rows(table):
            return table
    except KgelibError as error:
        if is_local:
            raise ambiguity from error
        raise
    raise ambiguity


def _sort_true_rows(table: pa.Table) -> pa.Table:
    if "truth" in table.column_names:
        table = table.filter(table["truth"]).drop_columns("truth")
    return table.sort_by([(name, "ascending") for name in table.column_names])
