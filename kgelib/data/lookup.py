"""Finding the ids of the labels and names that users give, and the error for an unknown one."""

import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgelib.data.graph import Graph, Ids
from kgelib.errors import KgelibError

#: One label or name, or several. A number is converted to its digits.
Labels = Any
UNKNOWN_ID, AMBIGUOUS_ID = -1, -2
SUGGESTION_SHORTLIST_SIZE = 200
MAX_LISTED_COUNT = 40
#: Arrow hashes the graph's labels for each lookup, which pays up to this many for each label looked up.
MAX_HASHED_LABEL_RATIO = 10
_WORD = re.compile(r"[A-Z]?[a-z]{4,}")


def to_strings(labels: Labels) -> list[str]:
    """Return one label or several as a list of stripped strings."""
    return [str(label).strip() for label in (labels if pd.api.types.is_list_like(labels) else [labels])]


def encode_columns(
    graph: Graph,
    columns: Mapping[str, Sequence[str] | pd.Series],
    describe_row: Callable[[int], str] | None = None,
    keep_unknown: bool = False,
) -> Ids:
    """Return a column of ids for each of `columns`: relation ids for "relation", else entity ids.

    A cell is a label or, failing that, a name. An unknown one is `UNKNOWN_ID` with `keep_unknown`.

    Raises:
        KgelibError: For an unknown cell or an ambiguous name. The message starts with `describe_row(row)`.
    """
    ids = np.stack([_find_ids(graph, kind, cells) for kind, cells in columns.items()], axis=1)
    if not (is_invalid := ids == AMBIGUOUS_ID if keep_unknown else ids < 0).any():
        return ids
    row, column = np.argwhere(is_invalid)[0]
    kind = list(columns)[column]
    describe_cell = _describe_ambiguous_name if ids[row, column] == AMBIGUOUS_ID else describe_unknown_label
    message = describe_cell(graph, kind, list(columns[kind])[row])
    raise KgelibError(f"{describe_row(row)}: {message}" if describe_row else message)


def find_label_ids(index: pd.Index, labels: Sequence[str] | pd.Series) -> Ids:
    """Return the position in `index` of each of `labels`, or `UNKNOWN_ID`."""
    if len(labels) == 1:  # a single query should not pay for building an index
        return np.array([index.get_loc(label) if label in index else UNKNOWN_ID for label in labels])
    if len(index) > MAX_HASHED_LABEL_RATIO * len(labels):  # pandas builds its hash table slowly, but once
        return index.get_indexer(pd.Index(labels))
    ids = pc.index_in(pa.array(labels, pa.large_string()), pa.array(index.array))
    return np.array(ids.fill_null(UNKNOWN_ID), np.int64)


def _find_ids(graph: Graph, kind: str, cells: Sequence[str] | pd.Series) -> Ids:
    """Return the id of the label or name in each of `cells`, or `UNKNOWN_ID` or `AMBIGUOUS_ID`."""
    ids, metadata = find_label_ids(graph.get_index(kind), cells), graph.get_metadata(kind)
    if len(rows := np.flatnonzero(ids == UNKNOWN_ID)) and "name" in metadata:
        requested = pd.Series(cells, dtype="str").iloc[rows]
        is_match = pc.is_in(pa.array(metadata["name"].array), pa.array(requested.unique()))
        matches = metadata["name"][np.asarray(is_match)]
        name_ids = pd.Series(np.where(matches.duplicated(keep=False), AMBIGUOUS_ID, matches.index), matches)
        ids[rows] = name_ids[~name_ids.index.duplicated()].reindex(requested, fill_value=UNKNOWN_ID)
    return ids


def _describe_ambiguous_name(graph: Graph, kind: str, name: str) -> str:
    """Return the message that lists the labels which share `name`, with their types."""
    metadata = graph.get_metadata(kind)
    matches = metadata[metadata["name"] == name].reindex(columns=["type"])["type"]
    listing = [
        repr(label) + f" ({entity_type})" * pd.notna(entity_type)
        for label, entity_type in matches.set_axis(graph.get_index(kind)[matches.index])
        .iloc[:MAX_LISTED_COUNT]
        .items()
    ]
    return (
        f"The {kind} name {name!r} is ambiguous. Pass one of its {len(matches):,} ids: {', '.join(listing)}."
    )


def describe_unknown_label(graph: Graph, kind: str, label: str, types: Sequence[str] = ()) -> str:
    """Return the message for an unknown `label`, with the nearest labels, names and `types`.

    Identifiers that differ in a digit or a letter code denote unrelated things. A suggestion for a label
    with a digit may therefore differ from it only in case, in its namespace or in the spelling of a word.
    """
    index, metadata = graph.get_index(kind), graph.get_metadata(kind)
    names = pd.Index(metadata["name"].dropna()) if "name" in metadata else index[:0]
    known = index.append([names, pd.Index(list(types), dtype="str")])
    lowercase_known, text = pc.utf8_lower(pa.array(known)), label.lower().encode(errors="replace").decode()
    message = f"Unknown {kind} {label!r}."
    for matcher, pattern in (pc.equal, text), *((pc.ends_with, separator + text) for separator in "/#:"):
        if len(matches := known[np.asarray(matcher(lowercase_known, pattern))].unique()):
            return f"{message} Did you mean {' or '.join(map(repr, matches[:3]))}?"
    # Edit distances take minutes on a million labels, so a shortlist is chosen by common prefix and suffix.
    similarity = -abs(np.asarray(pc.utf8_length(lowercase_known)) - len(text)) / 2
    for matcher, get_affix in (pc.starts_with, lambda n: text[:n]), (pc.ends_with, lambda n: text[-n:]):
        for length in range(1, min(len(text), 100) + 1):
            if not (is_match := np.asarray(matcher(lowercase_known, get_affix(length)))).any():
                break
            similarity += is_match
    shortlist = list(known[np.argsort(-similarity, kind="stable")[:SUGGESTION_SHORTLIST_SIZE]].unique())
    if re.search(r"\d", label):
        shortlist = [other for other in shortlist if _WORD.sub("", other) == _WORD.sub("", label)]
    if nearest := get_close_matches(label, shortlist, n=3):
        return f"{message} Did you mean {' or '.join(map(repr, nearest))}?"
    if len(index) <= MAX_LISTED_COUNT:
        message += f" The graph has {', '.join(map(repr, index))}."
    else:
        message += " It is in no triple of the graph."
    return message + f" The types are {', '.join(map(repr, types[:MAX_LISTED_COUNT]))}." * bool(types)
