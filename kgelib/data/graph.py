"""A knowledge graph: labels, and the triples of each split as ids."""

import hashlib
import json
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from kgelib.data.frames import PlainFrame
from kgelib.errors import KgelibError, create_unknown_name_error

Ids = NDArray[np.int64]
SPLITS = ("train", "valid", "test")
COLUMNS = ("head", "relation", "tail")
_DTYPES = {"name": "str", "type": "category"}


def sort_unique(keys: Ids) -> Ids:
    """Return the distinct `keys` in ascending order; several times faster than `np.unique` on millions."""
    keys = np.sort(keys)
    first = np.ones(len(keys), dtype=bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return keys if first.all() else keys[first]


def divide_with_remainder(keys: Ids, divisor: int) -> tuple[Ids, Ids]:
    """Return `np.divmod(keys, divisor)` by floor division, which NumPy vectorizes."""
    quotients = keys // divisor
    return quotients, keys - quotients * divisor


def _validate_metadata(metadata: pd.DataFrame, name: str, label_count: int) -> pd.DataFrame:
    """Return `metadata`, the field `name` of a graph, with its dtypes and a row for each label."""
    if not isinstance(metadata, pd.DataFrame) or len(metadata) > label_count or set(metadata) - {*_DTYPES}:
        raise KgelibError(
            f"Graph: `{name}` must be a DataFrame of the columns name and type, with a row for each id. "
            "Pass any other table to load_graph."
        )
    if metadata.columns.empty:
        return metadata
    metadata = metadata.astype({column: _DTYPES[str(column)] for column in metadata})
    return PlainFrame(metadata.reset_index(drop=True).reindex(pd.RangeIndex(label_count)))


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A knowledge graph, with each split an integer array of rows (head id, relation id, tail id).

    Args:
        name: The name that run records show.
        entities: The distinct entity labels, in id order.
        relations: The distinct relation labels, in id order.
        train: The training triples, of shape (triple_count, 3).
        valid: The validation triples; may be empty.
        test: The test triples; may be empty.
        negatives: Triples known to be false, by split.
        notes: The load report, as sentences.
        entity_metadata: The optional columns `name` and `type`, with a row for each entity in id order.
            Rows that are absent at the end are added, with missing values.
        relation_metadata: The optional column `name`, with a row for each relation in id order.
        undirected_relations: The labels of the relations whose every edge is stored in both directions, in
            the same split. The option of `load_graph` adds the reverse triples; this constructor does not.

    Raises:
        KgelibError: If a label is repeated or not a string, an array has a wrong shape, dtype or id, or
            metadata has other columns or too many rows.
    """

    name: str
    entities: list[str]
    relations: list[str]
    train: Ids
    valid: Ids
    test: Ids
    negatives: dict[str, Ids] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    entity_metadata: pd.DataFrame = field(default_factory=PlainFrame)
    relation_metadata: pd.DataFrame = field(default_factory=PlainFrame)
    undirected_relations: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in "entities", "relations":
            labels = getattr(self, name)
            labels = labels if isinstance(labels, list) else list(labels)
            if not all(issubclass(label_type, str) for label_type in set(map(type, labels))):
                raise KgelibError(f"Graph: the labels in `{name}` must be strings.")
            is_sorted = all(map(operator.lt, labels, labels[1:], strict=False))  # faster than a set
            if not is_sorted and len(set(labels)) < len(labels):
                raise KgelibError(
                    f"Graph: `{name}` repeats the label {Counter(labels).most_common(1)[0][0]!r}."
                )
            object.__setattr__(self, name, labels)
        for name in SPLITS:
            object.__setattr__(self, name, self._validate_triples(getattr(self, name), name))
        if unknown := self.negatives.keys() - SPLITS:
            raise create_unknown_name_error("split of `negatives`", unknown.pop(), SPLITS)
        negatives = {
            s: self._validate_triples(rows, f"negatives[{s!r}]") for s, rows in self.negatives.items()
        }
        object.__setattr__(self, "negatives", negatives)
        self._validate_metadata_fields()
        object.__setattr__(self, "undirected_relations", tuple(self.undirected_relations))
        if unknown := set(self.undirected_relations).difference(self.relations):
            raise create_unknown_name_error("undirected relation", unknown.pop(), self.relations)

    def _validate_triples(self, rows: ArrayLike, name: str) -> Ids:
        """Return the `rows` of the field `name` as contiguous int64, which kernels index without checks."""
        try:
            triples = np.asarray(rows)
        except ValueError as error:
            raise KgelibError(f"Graph: the rows of `{name}` differ in length.") from error
        if triples.shape[:1] == (0,):
            return np.empty((0, 3), dtype=np.int64)
        if triples.shape[1:] != (3,) or triples.dtype.kind not in "iu":
            raise KgelibError(
                f"Graph: `{name}` must be integers of shape (n, 3), not {triples.dtype} {triples.shape}."
            )
        triples = np.ascontiguousarray(triples, dtype=np.int64)
        limits = len(self.entities), len(self.relations), len(self.entities)
        # As unsigned integers, negative ids exceed every limit.
        for role, ids, limit in zip(COLUMNS, triples.view(np.uint64).T, limits, strict=True):
            if ids.max() >= limit:
                row = int((ids >= limit).argmax())
                raise KgelibError(
                    f"Graph: row {row} of `{name}` is {triples[row].tolist()}, "
                    f"but a {role} id must be from 0 to {limit - 1}."
                )
        return triples

    def replace_metadata(self, fields: Mapping[str, pd.DataFrame], notes: Sequence[str]) -> Graph:
        """Return a copy with the metadata `fields` and more `notes`, without validating the triples again."""
        graph = copy(self)
        vars(graph).update(fields, notes=(*self.notes, *notes))
        graph._validate_metadata_fields()
        return graph

    def _validate_metadata_fields(self) -> None:
        for name, labels in ("entity_metadata", self.entities), ("relation_metadata", self.relations):
            object.__setattr__(self, name, _validate_metadata(getattr(self, name), name, len(labels)))

    def split(self, name: str) -> Ids:
        """Return the triples of the split `name`: train, valid or test."""
        if name not in SPLITS:
            raise create_unknown_name_error("split", name, SPLITS)
        return getattr(self, name)

    @cached_property
    def triples(self) -> Ids:
        """The true triples of all splits."""
        is_unsplit = not len(self.valid) and not len(self.test)
        return self.train if is_unsplit else np.concatenate([self.train, self.valid, self.test])

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of the labels and the splits, whatever files they came from. Metadata is not included."""
        sizes = [len(self.split(name)) for name in SPLITS]
        digest = hashlib.sha256(json.dumps([self.entities, self.relations, sizes]).encode())
        for name in SPLITS:
            digest.update(self.split(name).astype("<i8", order="C", copy=False).ravel().data)
        return digest.hexdigest()

    def unseen(self, split: str) -> NDArray[np.bool_]:
        """Return a mask of the triples in `split` with an entity that no training triple has."""
        seen = np.zeros(len(self.entities), dtype=bool)
        seen[self.train[:, ::2]] = True
        triples = self.split(split)
        return ~(seen[triples[:, 0]] & seen[triples[:, 2]])

    def pack_triples(self, triples: Ids) -> Ids:
        """Return one integer key for each row of `triples`, ordered by head, then tail, then relation."""
        entity_count, relation_count = len(self.entities), len(self.relations)
        if entity_count**2 * relation_count >= 2**62:
            raise KgelibError(
                f"{entity_count:,} entities and {relation_count:,} relations are over the limit: "
                "entities² × relations must stay under 2⁶²."
            )
        return (triples[:, 0] * entity_count + triples[:, 2]) * relation_count + triples[:, 1]

    def stats(self) -> dict[str, Any]:
        """Return the name, and the counts of labels, triples and held-out triples with unseen entities."""
        return {
            "name": self.name,
            "entities": len(self.entities),
            "relations": len(self.relations),
            **{name: len(self.split(name)) for name in SPLITS},
            "unseen_valid": int(self.unseen("valid").sum()),
            "unseen_test": int(self.unseen("test").sum()),
        }

    def to_frame(self) -> pd.DataFrame:
        """Return all true triples by label, with the columns of `decode_triples` and split."""
        frame = self.decode_triples(self.triples)
        frame["split"] = np.repeat(SPLITS, [len(self.split(name)) for name in SPLITS])
        return frame

    def decode_triples(self, triples: Ids) -> pd.DataFrame:
        """Return `triples`, rows of ids, as the columns of `decode_ids` for head, relation and tail."""
        return PlainFrame({**self.decode_ids(*item) for item in zip(COLUMNS, triples.T, strict=True)})

    def decode_ids(self, column: str, ids: Ids) -> dict[str, Any]:
        """Return the labels of `ids` under the key `column`, and any names under `{column}_name`.

        Here and in the next three methods, "relation" selects relations and any other word entities.
        """
        columns, metadata = {column: self.get_index(column).array.take(ids)}, self.get_metadata(column)
        if "name" in metadata:
            columns[f"{column}_name"] = metadata["name"].array.take(ids)
        return columns

    def format_label(self, kind: str, label_id: int) -> str:
        """Return the label with the id `label_id` as text: `name (label)`, or the label if it has no name."""
        label = (self.relations if kind == "relation" else self.entities)[label_id]
        metadata = self.get_metadata(kind)
        name = metadata["name"].iat[label_id] if "name" in metadata else None
        return f"{name} ({label})" if isinstance(name, str) and name != label else label

    def get_index(self, kind: str) -> pd.Index:
        """Return `relation_index` or `entity_index`."""
        return self.relation_index if kind == "relation" else self.entity_index

    def get_metadata(self, kind: str) -> pd.DataFrame:
        """Return `relation_metadata` or `entity_metadata`."""
        return self.relation_metadata if kind == "relation" else self.entity_metadata

    @cached_property
    def is_undirected(self) -> NDArray[np.bool_]:
        """For each relation, whether it is in `undirected_relations`."""
        return self.relation_index.isin(self.undirected_relations)

    @cached_property
    def entity_index(self) -> pd.Index:
        return pd.Index(self.entities, dtype="str")

    @cached_property
    def relation_index(self) -> pd.Index:
        return pd.Index(self.relations, dtype="str")

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(self.split(name)):,} {name}" for name in SPLITS)
        return (
            f"Graph({self.name!r}: {len(self.entities):,} entities, "
            f"{len(self.relations):,} relations; triples: {sizes})"
        )

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        sample = self.decode_triples(self.train[:5]).to_html(index=False, border=0)
        # The classes keep MathJax from typesetting labels that hold a dollar sign.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{escape(repr(self))}</strong></p>'
            f"<ul>{notes}</ul>{sample}</div>"
        )
