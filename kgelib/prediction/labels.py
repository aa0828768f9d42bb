"""Conversion between the labels, names, types and triples that users give and ids."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kgelib.data.graph import COLUMNS, Graph, Ids
from kgelib.data.lookup import (
    UNKNOWN_ID,
    Labels,
    describe_unknown_label,
    encode_columns,
    find_label_ids,
    to_strings,
)
from kgelib.data.reading import read_triples
from kgelib.errors import KgelibError

Triples = pd.DataFrame | list | str | Path


def decode_columns(graph: Graph, triples: Ids) -> dict[str, Any]:
    """Return the head, relation and tail labels of `triples`, and any names, as columns for a DataFrame."""
    return {**graph.decode_ids(*item) for item in zip(COLUMNS, triples.T, strict=True)}


def encode_label_set(graph: Graph, kind: str, labels: Labels, skipped: list[str] | None = None) -> Ids:
    """Return the distinct ids of `labels`, in ascending order. `kind` is as in `encode_columns`.

    Each of `labels` is a label, or else an entity type that stands for all its entities, or else a name.

    Raises:
        KgelibError: For an ambiguous name or an unknown label. If `skipped` is a list, unknown labels are
            appended to it instead, unless all are unknown.
    """
    strings, metadata = to_strings(labels), graph.get_metadata(kind)
    types = list(metadata["type"].cat.categories) if "type" in metadata else []
    member_ids = np.empty(0, np.int64)
    if selected := sorted(set(strings).intersection(types)):
        is_type = find_label_ids(graph.entity_index, selected) == UNKNOWN_ID
        selected_types = set(np.array(selected, object)[is_type])
        member_ids = np.flatnonzero(metadata["type"].isin(selected_types))
        strings = [string for string in strings if string not in selected_types]
    ids = encode_columns(graph, {kind: strings}, keep_unknown=True)[:, 0]
    distinct_ids = np.union1d(member_ids, ids[ids != UNKNOWN_ID])
    if unknown := list(dict.fromkeys(strings[index] for index in np.flatnonzero(ids == UNKNOWN_ID))):
        if skipped is None or not len(distinct_ids):
            count = f" {len(unknown):,} of the labels given are unknown." * (len(unknown) > 1)
            raise KgelibError(describe_unknown_label(graph, kind, unknown[0], types) + count)
        skipped += unknown
    return distinct_ids


def encode_candidates(
    graph: Graph, kind: str, label_sets: list[Labels], skip_unknown: bool
) -> tuple[list[Ids | None], list[str]]:
    """Return `encode_label_set` of each of `label_sets` that is not None, and the distinct skipped labels."""
    skipped: list[str] = []
    id_sets = [
        None if labels is None else encode_label_set(graph, kind, labels, skipped if skip_unknown else None)
        for labels in label_sets
    ]
    return id_sets, list(dict.fromkeys(skipped))


def describe_skipped_labels(skipped: list[str]) -> list[str]:
    """Return a note that counts the `skipped` labels of `encode_label_set`, or no note if there is none."""
    examples = ", ".join(map(repr, skipped[:5])) + ", ..." * (len(skipped) > 5)
    return [f"Unknown candidates skipped: {len(skipped):,} ({examples})."] * bool(skipped)


def encode_label(graph: Graph, kind: str, label: str | int) -> int:
    """Return the id of `label`. `kind` is as in `encode_columns`."""
    return int(encode_columns(graph, {kind: [str(label).strip()]})[0, 0])


def resolve_names(graph: Graph, frame: pd.DataFrame) -> pd.DataFrame:
    """Return the triples in `frame`, given by label or name, with both. An unknown label stays as it is."""
    ids = encode_columns(graph, {column: frame[column] for column in COLUMNS}, keep_unknown=True)
    resolved = graph.decode_triples(ids).set_index(frame.index)
    for column, column_ids in zip(COLUMNS, ids.T, strict=True):
        resolved.loc[column_ids == UNKNOWN_ID, resolved.columns.str.startswith(column)] = None
    return resolved.fillna({column: frame[column] for column in COLUMNS})


def encode_triples(graph: Graph, triples: Triples, keep_unknown: bool = False) -> Ids:
    """Return a row of ids for each row of `triples`, which is a frame, a list or a file."""
    if isinstance(triples, list):
        if not all(isinstance(row, list | tuple) and len(row) == 3 for row in triples):
            raise KgelibError("A list of triples holds rows of three labels: [(head, relation, tail), ...].")
        triples = pd.DataFrame(triples, columns=COLUMNS, dtype=object)
    frame = read_triples(triples, keep_false=True)
    file = triples.attrs.get("file") if isinstance(triples, pd.DataFrame) else triples

    def describe_row(row: int) -> str:
        return f"{file}, triple {row + 1}" if isinstance(file, str | Path) else f"Row {frame.index[row]}"

    return encode_columns(graph, {column: frame[column] for column in COLUMNS}, describe_row, keep_unknown)
