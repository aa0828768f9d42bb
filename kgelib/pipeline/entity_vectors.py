"""Given entity vectors as a model's initial weights, matched to the graph by label."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from kgelib.data.graph import Graph, Ids
from kgelib.errors import KgelibError
from kgelib.models.base import Model
from kgelib.prediction.labels import to_strings

#: A frame indexed by label, a mapping from label to vector, or the path of a .npz or .parquet file.
VectorSource = pd.DataFrame | Mapping[Any, Any] | str | Path


@dataclass(frozen=True, eq=False)
class EntityVectors:
    """The rows of `vectors` are the initial embeddings of the entities `ids`, which ascend."""

    ids: Ids
    vectors: NDArray[np.float32]
    #: The number of given vectors whose label is not in the graph.
    unused_count: int

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of `ids` and `vectors`."""
        digest = hashlib.sha256(self.ids.data)
        digest.update(self.vectors.data)
        return digest.hexdigest()

    def get_summary(self) -> dict[str, Any]:
        """Return the value of the key `entity_vectors` in a run's record."""
        return {"matched": len(self.ids), "unused": self.unused_count, "checksum": self.checksum}

    def infer_dim(self, model_class: type[Model]) -> int:
        """Return the `dim` at which the embeddings of `model_class` have the width of the vectors."""
        return max(self.vectors.shape[1] // model_class.count_entity_parts(), 1)

    @torch.no_grad()
    def initialize_entities(self, model: Model) -> None:
        """Copy the vectors into `model`, and center the random embeddings of other entities on their mean."""
        width, table_width = self.vectors.shape[1], model.entity.shape[1]
        embedding_width = min(model.count_entity_parts() * model.config.dim, table_width)  # without a bias
        if width not in (embedding_width, table_width):
            raise KgelibError(
                f"entity_vectors has {width} columns, and an entity of {model.title} with "
                f"dim={model.config.dim} has {embedding_width}. Change dim, or the width of the vectors."
            )
        table, vectors = model.entity[:, :width], torch.from_numpy(self.vectors)
        table.add_(vectors.mean(0) - table.mean(0))
        table[self.ids] = vectors


def match_entity_vectors(graph: Graph, source: VectorSource) -> EntityVectors:
    """Return the vectors in `source` whose labels are entities of `graph`.

    Raises:
        KgelibError: If `source` is unreadable, repeats a label, has no label of `graph`, or has vectors that
            are not finite numbers of one length.
    """
    labels, rows = _read_vectors(source)
    try:
        with np.errstate(over="ignore"):
            vectors = np.asarray(rows, np.float32)
    except (TypeError, ValueError) as error:
        raise KgelibError(f"entity_vectors must hold numeric vectors of one length: {error}") from None
    if vectors.ndim != 2 or len(vectors) != len(labels) or not vectors.size:
        raise KgelibError(f"entity_vectors has {len(labels):,} labels, and vectors of shape {vectors.shape}.")
    index = pd.Index(to_strings(labels), dtype="str")
    if not index.is_unique:
        raise KgelibError(f"entity_vectors repeats the label {index[index.duplicated()][0]!r}.")
    row_indices = index.get_indexer(graph.entity_index)
    ids = np.flatnonzero(row_indices >= 0)
    if not len(ids):
        raise KgelibError(
            f"No label of entity_vectors is an entity of the graph. Its first label is {index[0]!r}, "
            f"and the graph's is {graph.entities[0]!r}."
        )
    vectors = np.ascontiguousarray(vectors[row_indices[ids]])
    if not (is_finite := np.isfinite(vectors).all(1)).all():
        label = graph.entities[ids[is_finite.argmin()]]
        raise KgelibError(f"entity_vectors has a missing or infinite value for {label!r}.")
    return EntityVectors(ids, vectors, len(index) - len(ids))


def _read_vectors(source: VectorSource) -> tuple[Any, Any]:
    """Return the labels in `source`, and their vectors as an array or a list of rows."""
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        try:
            if path.suffix == ".npz":
                with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                    return arrays["labels"].astype(str).tolist(), arrays["vectors"]
            if path.suffix != ".parquet":
                raise ValueError("expected .npz or .parquet, as `export` writes")
            source = pd.read_parquet(path)
        except (OSError, ValueError, KeyError, BadZipFile) as error:
            raise KgelibError(f"Cannot read entity_vectors from {path}: {error}.") from None
    if isinstance(source, Mapping):
        return list(source), list(source.values())
    if not isinstance(source, pd.DataFrame):
        raise KgelibError(
            "entity_vectors must be a DataFrame indexed by label, a mapping from label to vector, or a file, "
            f"not {type(source).__name__}."
        )
    if "label" in source:
        source = source.set_index("label")
    elif source.shape[1] and pd.api.types.is_string_dtype(source.iloc[:, 0]):
        source = source.set_index(source.columns[0])
    return source.index.tolist(), source["vector"].tolist() if "vector" in source else source.to_numpy()
