"""Names and types of entities and relations: reading them from a table or a file, and aligning them by id."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kgelib.data import formats
from kgelib.data.columns import SAMPLE_ROW_COUNT, normalize_name
from kgelib.data.delimited import RowBlock, split_text
from kgelib.data.frames import PlainFrame
from kgelib.data.graph import Graph, Ids
from kgelib.data.streams import BatchCollector, InputFile
from kgelib.data.tables import ReadContext, check_rows, convert_to_frame, convert_to_labels
from kgelib.errors import KgelibError

Kind = Literal["entity", "relation"]
#: Column names and string columns, in which an empty cell is null or the empty string.
NamedColumns = list[tuple[str, pa.Array]]
_PREFIX = "(entity|node|relation|edge|display|preferred|pref|rdfs?|primary)?"
# The patterns of a field are in order of preference.
_FIELD_NAMES = {
    "name": [f"{_PREFIX}name", f"{_PREFIX}label|title|metaedge", "symbol", ".+name"],
    "type": [f"{_PREFIX}type", f"{_PREFIX}(kind|category|class)|metanode", ".+type"],
}
_ID_NAME = re.compile(r".*(id|identifier|index|iri|uri|curie|code|abbreviation)|entity|node|relation|key")
_SHEET_NAMES = {"entity": ("entities", "nodes"), "relation": ("relations",)}


def add_metadata(graph: Graph, entity_source: Any, relation_source: Any, context: ReadContext) -> Graph:
    """Return `graph` with its metadata updated from `context.names`, then from the sources not None."""
    sources: dict[Kind, Any] = {"entity": entity_source, "relation": relation_source}
    fields: dict[str, Any] = {}
    context = replace(context, notes=[])
    for kind, source in sources.items():
        if source is None and not context.names:
            continue
        labels = pa.array(graph.entities if kind == "entity" else graph.relations, pa.large_string())
        metadata = graph.get_metadata(kind)
        if context.names:
            names = pd.Series({label: name for label, (_, name) in context.names.items()}, dtype="str")
            if (names := names.reindex(graph.get_index(kind))).notna().any():
                metadata = _merge_metadata(metadata, {"name": names.array})
        if source is not None:
            location = str(source) if isinstance(source, str | Path) else f"`{kind}_metadata`"
            columns = _read_columns(source, kind, location, context)
            metadata = _merge_metadata(metadata, _align_columns(columns, labels, kind, location, context))
        if counts := [f"{metadata[field].count():,} have a {field}" for field in metadata]:
            context.notes.append(f"Of {len(labels):,} {kind} ids, {' and '.join(counts)}.")
        if "type" in metadata and len(type_counts := metadata["type"].value_counts()):
            listing = ", ".join(f"{name!r} {count:,}" for name, count in type_counts.iloc[:20].items())
            context.notes.append(f"Entities by type: {listing}{', ...' * (len(type_counts) > 20)}.")
        fields[f"{kind}_metadata"] = metadata
    return graph.replace_metadata(fields, context.notes) if fields else graph


def _merge_metadata(metadata: pd.DataFrame, updates: dict[str, Any]) -> pd.DataFrame:
    """Return `metadata` with each value replaced that is not missing in the columns `updates`."""
    for field in updates.keys() & set(metadata):
        updates[field] = pd.Series(updates[field]).astype("str").fillna(metadata[field].astype("str"))
    return PlainFrame({field: metadata[field] for field in metadata} | updates, copy=False)


def _read_columns(source: Any, kind: Kind, location: str, context: ReadContext) -> NamedColumns:
    """Return the columns of `source`. Their names are empty if it has no header."""
    if isinstance(source, str | Path):
        file = InputFile(Path(source).expanduser())
        formats.check_format_supported(file)
        with file.open_binary() as stream:
            if file.logical_path.suffix in formats.WORKBOOKS:
                sheets = formats.read_sheets(BytesIO(stream.read()), file)
                sheets = [sheet for sheet in sheets if sheet.name.lower() in _SHEET_NAMES[kind]] or sheets
                if len(sheets) != 1:
                    raise KgelibError(
                        f"{file}: {len(sheets)} sheets could hold the metadata. "
                        f"Name one {_SHEET_NAMES[kind][0]!r}."
                    )
                return _convert_rows([formats.convert_sheet(sheets[0])], file)
            if (source := formats.read_frame_file(stream, file, context)) is None:
                text = TextIOWrapper(stream, context.encoding, "surrogateescape")
                return _convert_rows(split_text(text, location, ReadContext(), cell_count=2), file)
    elif isinstance(source, Mapping) and not any(map(pd.api.types.is_list_like, source.values())):
        source = pd.Series(source, dtype=object)
    if isinstance(source, pd.Series):
        field = "type" if "type" in _find_fields([str(source.name)]) else "name"
        source = pd.DataFrame({"id": source.index, field: source.array})
    frame = convert_to_frame(source, f"{kind} metadata")
    has_header = not isinstance(frame.columns, pd.RangeIndex)
    if has_header and (frame.index.name or not any(map(_is_id_name, frame.columns))):
        frame = frame.reset_index(allow_duplicates=True)
    try:
        return [(str(name) * has_header, convert_to_labels(cells)) for name, cells in frame.items()]
    except (TypeError, UnicodeError) as error:
        raise KgelibError(f"{location} has cells that are not UTF-8 text or numbers ({error}).") from error


def _convert_rows(blocks: Iterable[RowBlock], file: InputFile) -> NamedColumns:
    """Return the columns of the rows in `blocks`, without the header and the lines above it."""
    header, header_line, batches = None, 0, BatchCollector(file)
    for rows, lines in blocks:
        if header is None:
            sample = [[(cell or "").strip() for cell in row] for row in rows[:SAMPLE_ROW_COUNT].to_pylist()]
            sample_indices = [index for index, row in enumerate(sample) if sum(map(bool, row)) > 1]
            if not sample_indices:
                break
            # A title of several cells may precede the header, but so may data that ends in a field's name.
            start = next(
                (i for i in sample_indices[:3] if _is_header(sample[i], i == sample_indices[0])), None
            )
            header = [""] * max(map(len, sample)) if start is None else sample[start]
            header_line = lines[sample_indices[0]] - 1 if start is None else lines[start]
        if lines[0] <= header_line:
            rows, lines = rows.filter(lines > header_line), lines[lines > header_line]
        starts, lengths, cells = rows.offsets.to_numpy()[:-1], np.diff(rows.offsets), rows.values
        if (lengths > len(header)).any():
            extra = pc.binary_join(pc.list_slice(rows, len(header)), pa.scalar("", cells.type))
            check_rows(
                pc.not_equal(pc.utf8_trim_whitespace(extra).fill_null(""), ""),
                lambda row: f"{file}, line {lines[row]}",  # noqa: B023
                "a cell too many. Does a name contain the delimiter?",
            )
        columns = [cells.take(pa.array(starts + i, mask=lengths <= i)) for i in range(len(header))]
        batches.append_batch(pa.record_batch(columns, header))
    if header is None or not batches.row_count:
        raise KgelibError(f"{file} has no rows of an id and a name or type.")
    table = pa.Table.from_batches(batches.batches)
    return [
        (name, pc.utf8_trim_whitespace(column.combine_chunks()))
        for name, column in zip(header, table.columns, strict=True)
    ]


def _is_id_name(name: object) -> bool:
    return bool(_ID_NAME.fullmatch(normalize_name(str(name))))


def _is_header(row: list[str], is_first: bool) -> bool:
    """Return whether `row` names a field and, unless it `is_first`, another field or the id."""
    name_count = len(_find_fields(row)) + any(map(_is_id_name, row))
    return name_count > 1 or (is_first and name_count > 0 and not any(map(str.isdigit, row[0])))


def _find_fields(header: list[str]) -> dict[str, int]:
    """Map name and type, where `header` has them, to their column indices."""
    names = ["type" if name == ":LABEL" else normalize_name(name) for name in header]  # as Neo4j exports it
    matches = [
        (field, index)
        for field, patterns in _FIELD_NAMES.items()
        for pattern in patterns
        for index, name in enumerate(names)
        if re.fullmatch(pattern, name)
    ]
    return dict(reversed(matches))


def _align_columns(
    columns: NamedColumns, labels: pa.Array, kind: Kind, location: str, context: ReadContext
) -> dict[str, Any]:
    """Return the name and type in `columns` of each of `labels`, as pandas arrays."""
    header = [name for name, _ in columns]
    if any(header):
        fields = _find_fields(header)
        id_indices = [index for index, name in enumerate(header) if _is_id_name(name)]
    else:
        filled = [
            index for index, (_, cells) in enumerate(columns) if pc.max(pc.binary_length(cells)).as_py()
        ]
        id_indices, fields = filled[:1], dict(zip(_FIELD_NAMES, filled[1:], strict=False))
        context.notes.append(f"{location} has no header: its columns are read as id, {', '.join(fields)}.")

    # The graph's labels may be in any of several id columns, or in another, such as the names.
    for indices in id_indices, range(len(columns)):
        matches = {
            index: pc.index_in(columns[index][1], labels).fill_null(-1).to_numpy() for index in indices
        }
        id_index = max(matches, key=lambda index: (matches[index] >= 0).sum(), default=None)
        if id_index is not None and (matches[id_index] >= 0).any():
            break
    else:
        raise KgelibError(
            f"{location}: no column holds the graph's {kind} ids, such as {labels[0].as_py()!r}."
        )
    ids = matches[id_index]
    fields = {f: i for f, i in fields.items() if i != id_index and (f == "name" or kind == "entity")}
    if not fields:
        expected = "name or type" if kind == "entity" else "name"
        raise KgelibError(f"{location} needs a column called {expected}. Its columns are {header[:20]}.")
    if unused := [name for i, name in enumerate(header) if name and i not in (id_index, *fields.values())]:
        context.notes.append(f"Columns of {location} ignored: {', '.join(map(repr, unused[:20]))}.")
    if unmatched_count := ((ids < 0) & _is_filled(columns[id_index][1])).sum():
        context.notes.append(f"Rows of {location} whose id is in no triple: {unmatched_count:,}.")
    aligned = {}
    for field in sorted(fields):
        values = columns[fields[field]][1]
        rows = _find_value_rows(values, ids, labels, f"{location} gives two {field}s")
        if field == "type":
            aligned[field] = (
                values.dictionary_encode().take(rows).to_pandas().array.remove_unused_categories()
            )
        else:
            aligned[field] = pd.array(values.take(rows), "str")
    return aligned


def _find_value_rows(values: pa.Array, ids: Ids, labels: pa.Array, conflict_message: str) -> pa.Array:
    """Return the row of a non-empty value for each of `labels`, or null. `ids` indexes `labels` by row."""
    rows = np.flatnonzero((ids >= 0) & _is_filled(values))
    label_rows = np.full(len(labels), -1)
    label_rows[ids[rows]] = rows
    if (label_rows >= 0).sum() < len(rows):
        other_rows = label_rows[ids[rows]]
        is_conflict = pc.not_equal(values.take(rows), values.take(other_rows))
        if (index := pc.index(is_conflict, True).as_py()) >= 0:
            first, second = values.take([rows[index], other_rows[index]]).to_pylist()
            label = labels[ids[rows[index]]].as_py()
            raise KgelibError(f"{conflict_message} for {label!r}: {first!r} and {second!r}. Keep one.")
    return pa.array(label_rows, mask=label_rows < 0)


def _is_filled(cells: pa.Array) -> NDArray[np.bool_]:
    return pc.binary_length(cells).fill_null(0).to_numpy() > 0
