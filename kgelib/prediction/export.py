"""Embeddings with their labels, names and types, in the formats of other tools."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgelib.data.graph import Graph
from kgelib.errors import KgelibError, create_unknown_name_error
from kgelib.files import lock_path, write_atomically
from kgelib.models.base import Model

FORMATS = ("numpy", "parquet", "projector")
_TABLES = ("entities", "relations", "reciprocal_relations")
_PROJECTOR_CONFIG = "projector_config.pbtxt"
_PROJECTOR_ENTRY = (
    'embeddings {{ tensor_name: "{0}" tensor_path: "{0}.tsv" metadata_path: "{0}_labels.txt" }}'
)
_MAX_CHARACTERS = 1 << 29
_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})


def export(model: Model, graph: Graph, directory: Path, format: str, overwrite: bool) -> list[Path]:
    """Write the embeddings to `directory` and list the files. `overwrite` deletes earlier exports there."""
    if format not in FORMATS:
        raise create_unknown_name_error("format", format, FORMATS)
    tables = dict(zip(_TABLES, (model.table(), *model.relation.split(len(graph.relations))), strict=False))
    writers: dict[str, Callable[[Path], object]] = {}
    for name, table in tables.items():
        kind = "entity" if name == "entities" else "relation"
        columns = {"label": graph.get_index(kind).tolist()}
        columns |= {
            str(field): cells.astype("str").fillna("").tolist()
            for field, cells in graph.get_metadata(kind).items()
        }
        vectors = table.detach().cpu().numpy()
        if format == "numpy":
            writers[f"{name}.npz"] = partial(_write_numpy, columns, vectors)
        elif format == "parquet":
            column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            arrow_table = pa.table(columns | {"vector": column})
            writers[f"{name}.parquet"] = partial(pq.write_table, arrow_table)
        else:
            writers[f"{name}.tsv"] = partial(np.savetxt, X=vectors, fmt="%.9g", delimiter="\t")
            # The projector expects a header if and only if there are several columns.
            rows = [tuple(columns)] * (len(columns) > 1) + list(zip(*columns.values(), strict=True))
            lines = ["\t".join(cell.translate(_ESCAPES) for cell in row) for row in rows]
            writers[f"{name}_labels.txt"] = partial(_write_lines, lines)
    if format == "projector":
        writers[_PROJECTOR_CONFIG] = partial(_write_lines, list(map(_PROJECTOR_ENTRY.format, tables)))
    paths = [directory / name for name in writers]
    with lock_path(directory / "export"):
        if not overwrite and (existing_path := next(filter(Path.exists, paths), None)):
            raise KgelibError(f"{existing_path} exists already. Choose another directory, or set overwrite.")
        stale_paths = _find_exported_files(directory) - set(paths) if overwrite else set()
        with ExitStack() as stack:  # no file is replaced until all are written
            for path in paths:
                writers[path.name](stack.enter_context(write_atomically(path, is_locked=True)))
        for path in stale_paths:
            path.unlink(missing_ok=True)
    return paths


def _find_exported_files(directory: Path) -> set[Path]:
    """Identify the files that `export` wrote by their content: a user's file may have the same name."""
    paths = set()
    for name in _TABLES:
        with suppress(OSError, BadZipFile), ZipFile(path := directory / f"{name}.npz") as archive:
            if _is_export(name.removesuffix("s.npy") for name in archive.namelist()):
                paths.add(path)
        with suppress(OSError, ValueError):
            if _is_export(pq.read_schema(path := directory / f"{name}.parquet").names):
                paths.add(path)
        with suppress(OSError, ValueError):
            if _PROJECTOR_ENTRY.format(name) in (path := directory / _PROJECTOR_CONFIG).read_text():
                paths |= {path, directory / f"{name}.tsv", directory / f"{name}_labels.txt"}
    return paths


def _is_export(columns: Iterable[str]) -> bool:
    return [column for column in columns if column not in ("name", "type")] == ["label", "vector"]


def _write_numpy(columns: dict[str, list[str]], vectors: np.ndarray, path: Path) -> None:
    if any(len(cells) * max(map(len, cells)) > _MAX_CHARACTERS for cells in columns.values()):
        raise KgelibError("NumPy pads all labels to the longest, which would take over 2 GB. Use parquet.")
    with path.open("wb") as file:
        arrays: dict[str, Any] = {f"{field}s": np.array(cells) for field, cells in columns.items()}
        np.savez(file, **arrays, vectors=vectors)


def _write_lines(lines: list[str], path: Path) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")
