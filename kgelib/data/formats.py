"""Reading one file as a table of labels, with the library that its suffix selects."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO, TextIOWrapper
from itertools import batched
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq
lazy import pyoxigraph as rdf
lazy import python_calamine as calamine

from kgelib.data.columns import SAMPLE_ROW_COUNT, SPLIT_NAMES, is_header
from kgelib.data.delimited import RowBlock, read_row_blocks, split_text
from kgelib.data.graph import COLUMNS
from kgelib.data.streams import BatchCollector, InputFile
from kgelib.data.tables import ReadContext, concatenate_splits, convert_to_labels, create_table, read_frame
from kgelib.errors import KgelibError

_RDF_SYNTAXES = {".nt": "N_TRIPLES", ".nq": "N_QUADS", ".ttl": "TURTLE", ".trig": "TRIG", ".n3": "N3"}
_RDF_SYNTAXES |= {".rdf": "RDF_XML", ".owl": "RDF_XML", ".jsonld": "JSON_LD"}
_PARQUET, _FEATHER, _JSON_LINES = (".parquet", ".pq"), (".feather", ".arrow", ".ipc"), (".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".txt", ".tsv", ".csv", ".npy", *_RDF_SYNTAXES, *_PARQUET, *_FEATHER, *_JSON_LINES, *WORKBOOKS)
_UNSUPPORTED_FORMATS = {
    **{f".{name.lower()}": name for name in ["GraphML", "GEXF", "GML", "DOT", "JSON", "XML", "YAML", "OBO"]},
    **{f".{name.lower()}": name for name in ["HDT", "NPZ", "ORC", "Avro", "SQLite", "PDF", "HTML", "XLSB"]},
    **{f".{name.lower()}": name for name in ["7z", "RAR", "LZ4", "SQL", "Cypher", "DuckDB", "TriX", "DOCX"]},
    **{".nl": "Prolog", ".pl": "Prolog", ".pkl": "pickle", ".pickle": "pickle", ".pt": "PyTorch"},
    **{".h5": "HDF5", ".db": "database", ".net": "Pajek", ".mtx": "Matrix Market", ".zip": "nested zip"},
    **{".gv": "DOT", ".yml": "YAML", ".adjlist": "adjacency list", ".mat": "MATLAB", ".owx": "OWL/XML"},
}
_BASE_IRI = "relative:"  # resolves relative IRIs during parsing, and is removed again
_RDFS_LABEL = "http://www.w3.org/2000/01/rdf-schema#label"


def read_file(file: InputFile, context: ReadContext) -> pa.Table:
    """Return the table of labels in `file`. A file with an unknown suffix is read as delimited text."""
    suffix, location = file.logical_path.suffix, str(file)
    check_format_supported(file)
    with file.open_binary() as stream:
        if suffix in _RDF_SYNTAXES:
            tables = _read_rdf(_decode_text(stream, context), file, context)
            return pa.concat_tables(BatchCollector(file).collect_batches(tables))
        if suffix in WORKBOOKS:
            return _read_workbook(BytesIO(stream.read()), file, context)
        if (frame := read_frame_file(stream, file, context)) is None:
            text = TextIOWrapper(stream, context.encoding, "surrogateescape")
            return read_row_blocks(split_text(text, location, context), file, context)
    return read_frame(frame, location, context)


def check_format_supported(file: InputFile) -> None:
    """Raise if the suffix of `file` is that of a known format which has no reader."""
    if (suffix := file.logical_path.suffix) in _UNSUPPORTED_FORMATS:
        raise KgelibError(
            f"{file}: cannot read the {_UNSUPPORTED_FORMATS[suffix]} format ({suffix}). Convert it to one of "
            f"{', '.join(SUFFIXES)}, or pass a DataFrame or a networkx graph."
        )


def read_frame_file(stream: IO[bytes], file: InputFile, context: ReadContext) -> pd.DataFrame | None:
    """Return the Parquet, Feather, NumPy or JSON Lines `file` in `stream`, or None for another suffix."""
    suffix = file.logical_path.suffix
    if suffix in (*_PARQUET, *_FEATHER):
        return _read_arrow_file(pa.BufferReader(stream.read()), file)
    if suffix == ".npy":
        return pd.DataFrame(np.load(BytesIO(stream.read()), allow_pickle=False))
    if suffix in _JSON_LINES:
        return pd.read_json(_decode_text(stream, context), lines=True, dtype=False, precise_float=True)
    return None


def _decode_text(stream: IO[bytes], context: ReadContext) -> TextIOWrapper:
    return TextIOWrapper(stream, "utf-8-sig" if context.encoding == "utf-8" else context.encoding)


def _read_arrow_file(buffer: pa.BufferReader, file: InputFile) -> pd.DataFrame:
    """Decode the Parquet or Feather `file` in `buffer` one batch at a time."""
    if file.logical_path.suffix in _PARQUET:
        batches = pq.ParquetFile(buffer).iter_batches(4096)
    else:
        reader = pa.ipc.open_file(buffer)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    table = pa.Table.from_batches(BatchCollector(file).collect_batches(batches))
    return table.to_pandas(integer_object_nulls=True).reset_index(drop=True)


def read_sheets(stream: BytesIO, file: InputFile) -> list[Any]:
    """Return the non-empty sheets of the workbook `file` in `stream`."""
    if zipfile.is_zipfile(stream):
        file.check_expansion(sum(info.file_size for info in zipfile.ZipFile(stream).infolist()))
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(BytesIO(stream.getvalue()))
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names]
    except calamine.CalamineError as error:
        raise KgelibError(f"Cannot read {file} as a workbook: {error}.") from error
    return [sheet for sheet in sheets if sheet.height]


def convert_sheet(sheet: Any) -> RowBlock:
    """Return the cells of `sheet` as rows of strings."""
    rows = sheet.to_python(skip_empty_area=False)
    cells = convert_to_labels(pd.Series([*row for row in rows], dtype=object))
    offsets = np.arange(len(rows) + 1)
    return pa.ListArray.from_arrays(offsets * len(rows[0]), cells), offsets[1:]


def _read_workbook(stream: BytesIO, file: InputFile, context: ReadContext) -> pa.Table:
    """Return the table of the sheets in `stream` that are named after splits, or of the sheet of triples."""
    sheets = read_sheets(stream, file)

    def has_header(sheet: Any) -> bool:
        rows = [[*map(str, row)] for row in sheet.to_python(nrows=SAMPLE_ROW_COUNT)]
        return any(is_header(row, rows, context.columns) for row in rows)

    selected = (
        [sheet for sheet in sheets if sheet.name.lower() in ("triples", "edges")]
        or [sheet for sheet in sheets if sheet.name.lower() in SPLIT_NAMES]
        or [*filter(has_header, sheets)]
        or sheets
    )
    by_split = {SPLIT_NAMES.get(sheet.name.lower(), 0): sheet for sheet in selected}
    if not selected or len(by_split) < len(selected):
        names = [sheet.name for sheet in selected]
        raise KgelibError(f"{file}: {len(names)} sheets could hold the triples: {names}. Name one 'triples'.")
    if ignored := [sheet.name for sheet in sheets if sheet not in selected]:
        context.notes.append(f"Sheets of {file} ignored: {ignored}.")
    tables = {}
    for split, sheet in by_split.items():
        sheet_context = replace(context, is_held_out=context.is_held_out or split > 0)
        tables[split, True] = read_row_blocks([convert_sheet(sheet)], file, sheet_context)
    return concatenate_splits(tables) if len(tables) > 1 else tables.popitem()[1]


def _read_rdf(text: IO[str], file: InputFile, context: ReadContext) -> Iterator[pa.Table]:
    """Yield tables of the statements in `text` that link two resources. The parser fetches nothing.

    Each `rdfs:label` goes to `context.names`: English before no language, and that before the others.
    """
    syntax = _RDF_SYNTAXES[file.logical_path.suffix]
    blank_labels: dict[str, str] = {}

    def get_label(node: Any) -> str:
        if isinstance(node, rdf.NamedNode):
            return node.value.removeprefix(_BASE_IRI)
        # The parser names anonymous nodes at random, which would change the ids from run to run.
        if syntax not in ("N_TRIPLES", "N_QUADS") and re.fullmatch("[0-9a-f]{24,32}", node.value):
            stem = file.logical_path.name.split(".")[0]
            return blank_labels.setdefault(node.value, f"_:{stem}.{len(blank_labels)}")
        return f"_:{node.value}"

    def store_name(label: str, literal: Any) -> None:
        language_rank = {"en": 0, "": 1}.get((literal.language or "").split("-")[0].lower(), 2)
        if name := literal.value.strip():
            context.names[label] = min(context.names.get(label, (3, "")), (language_rank, name))

    source = text.read() if syntax == "RDF_XML" else text
    if isinstance(source, str) and re.search(r"<!ENTITY[^>&]*&[^>&]*&|<Ontology\s+xmlns", source):
        raise KgelibError(
            f"{file}: cannot read OWL/XML or nested XML entities. Save it as RDF/XML or Turtle."
        )
    quads = rdf.parse(source, getattr(rdf.RdfFormat, syntax), base_iri=_BASE_IRI, lenient=True)
    triple_count = literal_count = invalid_count = 0
    for block in batched(quads, 10_000, strict=False):
        links = [quad for quad in block if isinstance(quad.object, rdf.NamedNode | rdf.BlankNode)]
        rows = [
            (get_label(quad.subject), get_label(quad.predicate), get_label(quad.object)) for quad in links
        ]
        for quad in block if len(links) < len(block) else ():
            if isinstance(quad.object, rdf.Literal) and quad.predicate.value == _RDFS_LABEL:
                store_name(get_label(quad.subject) or "<>", quad.object)
        # The empty IRI <> denotes the document itself.
        cells = {
            role: pa.array([row[i] or "<>" for row in rows], pa.string()) for i, role in enumerate(COLUMNS)
        }
        yield create_table(cells, lambda row: f"{file}, triple {triple_count + row + 1}")  # noqa: B023
        is_invalid = [pc.match_substring_regex(column, r'[\x00-\x20"{}|^`\\]') for column in cells.values()]
        invalid_count += int(np.any(is_invalid, axis=0).sum())
        triple_count, literal_count = triple_count + len(links), literal_count + len(block) - len(links)
    if literal_count:
        context.notes.append(f"Triples of {file} left out because they end in a literal: {literal_count:,}.")
    if invalid_count:
        context.notes.append(f"Triples of {file} with an invalid IRI, kept as written: {invalid_count:,}.")
