"""A saved model: a directory with the manifest `model.json` and the one safetensors file that it names."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from secrets import token_hex
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from kgelib.data.graph import SPLITS, Graph
from kgelib.errors import KgelibError, check_format
from kgelib.files import lock_path, write_atomically
from kgelib.models.base import Model
from kgelib.prediction.calibration import Calibration
from kgelib.reranking.candidates import FrequencyPrior
from kgelib.reranking.model import Reranker
from kgelib.tensorfile import read_tensors, write_tensors
from kgelib.training.factory import create_uninitialized_model
from kgelib.training.settings import Settings, parse_settings

#: Format 2 added metadata, undirected relations and the reranker.
FORMAT = 2
MANIFEST = "model.json"
WEIGHTS = "weights-????????.safetensors"
RERANKER_PREFIX = "reranker/"
_GRAPH_FIELDS = ("name", "notes", "entities", "relations", "undirected_relations")
_METADATA_FIELDS = ("entity_metadata", "relation_metadata")
Calibrations = dict[str, Calibration]
Record = dict[str, Any]


def check_destination(directory: Path, overwrite: bool) -> None:
    """Raise a KgelibError if `directory` is a file, or holds a model and `overwrite` is false."""
    if directory.exists() and not directory.is_dir():
        raise KgelibError(f"{directory} is a file. A model is saved as a directory.")
    if (directory / MANIFEST).exists() and not overwrite:
        raise KgelibError(f"{directory} already holds a model. Choose another directory, or set overwrite.")


def write_model(
    directory: Path,
    model: Model,
    graph: Graph,
    record: Record,
    calibrations: Calibrations,
    reranker: Reranker | None,
    overwrite: bool,
) -> None:
    """Save a model in `directory`, which holds the old model or the new one at every moment."""
    check_destination(directory, overwrite)
    weights_path = directory / WEIGHTS.replace("????????", token_hex(4))
    triples = {f"triples/{split}": graph.split(split) for split in SPLITS}
    triples |= {f"negatives/{split}": rows for split, rows in graph.negatives.items()}
    tensors = {name: torch.tensor(rows, dtype=torch.int32) for name, rows in triples.items()}
    for name in _METADATA_FIELDS:
        if not (metadata := getattr(graph, name)).empty:
            tensors[name] = _serialize_frame(metadata)
    if reranker:
        tensors |= {RERANKER_PREFIX + name: value for name, value in reranker.get_tensors().items()}
    with lock_path(directory / "model"):
        check_destination(directory, overwrite)  # another writer may have held the lock
        write_tensors(weights_path, model.state_dict() | tensors, {"format": FORMAT}, is_locked=True)
        manifest = {
            "format": FORMAT,
            "weights": weights_path.name,
            "crc32": _compute_crc32(weights_path),
            "record": record,
            "calibrations": {},
            "graph": {key: getattr(graph, key) for key in _GRAPH_FIELDS},
        }
        try:
            _write_manifest(directory, manifest, calibrations)
        except OSError:
            weights_path.unlink()
            raise
        for stale_path in {*directory.glob(WEIGHTS), *directory.glob(f".{WEIGHTS}.*")} - {weights_path}:
            stale_path.unlink()


def save_calibrations(directory: Path, record: Record, calibrations: Calibrations) -> None:
    """Add `calibrations` to the model in `directory`, unless the model of `record` has been replaced."""
    with lock_path(directory / "model"):
        manifest = json.loads((directory / MANIFEST).read_bytes())
        if json.dumps(manifest["record"]) == json.dumps(record):
            _write_manifest(directory, manifest, calibrations)


def _write_manifest(directory: Path, manifest: dict[str, Any], calibrations: Calibrations) -> None:
    manifest["calibrations"] |= {kind: asdict(calibration) for kind, calibration in calibrations.items()}
    with write_atomically(directory / MANIFEST, is_locked=True) as temporary_path:
        temporary_path.write_text(json.dumps(manifest))


def _serialize_frame(frame: pd.DataFrame) -> torch.Tensor:
    """Return the bytes of `frame` as an Arrow IPC stream, which loads without parsing."""
    table, sink = pa.table({column: frame[column] for column in frame}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return torch.frombuffer(bytearray(sink.getvalue()), dtype=torch.uint8)


def _deserialize_frame(tensor: torch.Tensor) -> pd.DataFrame:
    """Return the frame that `_serialize_frame` wrote to `tensor`."""
    table = pa.ipc.open_stream(pa.py_buffer(tensor.numpy())).read_all()
    table.validate(full=True)  # Arrow reads offsets without bounds checks
    return table.to_pandas(ignore_metadata=True)


def _compute_crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def create_module(graph: Graph, record: Record) -> Model:
    """Return the torch model that `record` describes, for `graph`, with uninitialized weights."""
    if isinstance(settings := parse_settings(record["settings"], record["model"]), Settings):
        return create_uninitialized_model(record["model"], graph, settings, record["seed"])
    return FrequencyPrior(graph)


def read_model(directory: Path) -> tuple[Model, Graph, Record, Calibrations, Reranker | None]:
    """Read what `write_model` wrote. It takes no lock, since `directory` may be read-only."""
    if not (directory / MANIFEST).is_file():
        raise KgelibError(f"{directory} is not a saved model: it has no {MANIFEST}.")
    try:
        manifest, tensors = _read_files(directory)
        calibrations = {kind: Calibration(**fields) for kind, fields in manifest["calibrations"].items()}

        def pop_triples(prefix: str) -> dict[str, Any]:
            names = [name for name in tensors if name.startswith(prefix)]
            return {name.removeprefix(prefix): tensors.pop(name).numpy().astype(np.int64) for name in names}

        labels, record = manifest["graph"], manifest["record"]
        labels["notes"] = tuple(labels["notes"])
        labels |= {
            name: _deserialize_frame(tensors.pop(name)) for name in _METADATA_FIELDS if name in tensors
        }
        graph = Graph(**labels, **pop_triples("triples/"), negatives=pop_triples("negatives/"))
        if graph.checksum != record["data"]["checksum"]:
            raise ValueError("its labels and triples are not those that it was trained on")
        model, reranker = create_module(graph, record), None
        if names := [name for name in tensors if name.startswith(RERANKER_PREFIX)]:
            parts = {name.removeprefix(RERANKER_PREFIX): tensors.pop(name) for name in names}
            reranker = Reranker.from_tensors(
                parse_settings(record["settings"], record["model"]), parts, len(graph.relations)
            )
        model.load_state_dict(tensors)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise KgelibError(f"The model in {directory} is damaged: {' '.join(str(error).split())}") from None
    return model.eval(), graph, record, calibrations, reranker


def _read_files(directory: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """Return the manifest and its verified tensors. Retry if a concurrent save deletes the weights file."""
    while True:
        manifest_bytes = (directory / MANIFEST).read_bytes()
        manifest = json.loads(manifest_bytes)
        check_format(manifest["format"], FORMAT, directory)
        weights_path = directory / Path(manifest["weights"]).name
        try:
            tensors, _ = read_tensors(weights_path)
            if _compute_crc32(weights_path) != manifest["crc32"]:
                raise ValueError(f"{weights_path.name} has changed since it was saved")
            return manifest, tensors
        except KgelibError, OSError, RuntimeError:
            if (directory / MANIFEST).read_bytes() == manifest_bytes:
                raise
