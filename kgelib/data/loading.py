"""Loading any source as a `Graph`, with a report of what was read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from kgelib.data.columns import Columns
from kgelib.data.graph import SPLITS, Graph, sort_unique
from kgelib.data.label_encoding import encode_graph
from kgelib.data.metadata import add_metadata
from kgelib.data.patterns import PATTERNS, leakage
from kgelib.data.reading import get_builtin_name, read_source
from kgelib.data.splitting import split_graph
from kgelib.data.tables import ReadContext, check_rows
from kgelib.data.undirected import declare_undirected
from kgelib.errors import KgelibError

#: The options of `load_graph` that `train` and `tune` pass on to it.
READER_OPTIONS = (
    *("columns", "delimiter", "encoding"),
    *("entity_metadata", "relation_metadata", "undirected_relations"),
)


def load_graph(
    source: Any,
    *,
    columns: Columns | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    entity_metadata: Any = None,
    relation_metadata: Any = None,
    undirected_relations: str | Sequence[str] | None = None,
    holdout: float | None = None,
    holdout_relations: str | Sequence[str] | None = None,
    seed: int = 0,
) -> Graph:
    """Load a graph, and split it unless it has splits. `holdout` or `holdout_relations` forces a new split.

    Args:
        source: A benchmark's name, `"family"`, the path of a file, directory or archive, a `Graph`, a pandas,
            polars or Arrow table, an array, a list of tuples, a networkx graph, or a dict of them by split.
        columns: The head, relation and tail columns (or the head and tail of an edge list), as names or
            indices from 0. By default they follow from the header.
        delimiter: The character between the cells of a text file. By default it follows from the first rows.
        encoding: The encoding of a text file.
        entity_metadata: A file or table with the columns id, name and type, of which the name or the type may
            be absent, or a dict from id to name. An RDF source gives names through `rdfs:label`.
        relation_metadata: The same for relations, with the columns id and name.
        undirected_relations: Relations for which a triple implies its reverse. Both are stored, in one split.
        holdout: The fraction of triples for validation and test together. The default is 0.2, and at most
            40,000 triples.
        holdout_relations: Hold out triples of these relations only.
        seed: The seed of the split.

    Returns:
        The graph. Its `notes` report what was read, dropped, duplicated or leaked.

    Raises:
        KgelibError: If the source is unreadable, malformed or ambiguous, or an option is invalid.
    """
    context = ReadContext(columns, delimiter, encoding)
    graph, has_splits = (source, True) if isinstance(source, Graph) else _read_graph(source, context)
    needs_split = not has_splits or holdout is not None or holdout_relations is not None
    if has_splits and needs_split:  # under its old name, its results would pass for the source split's
        graph = replace(graph, name=f"{graph.name}-resplit", notes=(), negatives={})
    graph = add_metadata(graph, entity_metadata, relation_metadata, context)
    if undirected_relations is not None and len(undirected_relations):
        graph = declare_undirected(graph, undirected_relations)
    if needs_split:
        graph, notes = split_graph(graph, holdout, holdout_relations, seed), []
    elif isinstance(source, Graph):
        return graph
    else:
        notes = list(_describe_splits(graph))
    if get_builtin_name(graph.name) in (None, "family") or not get_builtin_name(source):
        notes += [*_describe_similar_labels(graph), *_describe_leakage(graph)]
    return replace(graph, notes=(*graph.notes, *notes)) if notes else graph


def _read_graph(source: Any, context: ReadContext) -> tuple[Graph, bool]:
    """Return the graph in `source`, and whether the source has splits."""
    table = read_source(source.dropna(how="all") if isinstance(source, pd.DataFrame) else source, context)
    is_path, has_splits = isinstance(source, str | Path), "split" in table.column_names
    name = get_builtin_name(source) or (Path(source).expanduser().resolve().name if is_path else "frame")
    if "truth" in table.column_names and not has_splits:
        row_count, table = len(table), table.filter(table["truth"])
        context.notes.append(f"Negated rows left out: {row_count - len(table):,}.")
    counts = {"": len(table)}
    if has_splits:
        message = "the split is empty."
        check_rows(table["split"].is_null(), lambda row: f"{name}, triple {row + 1}", message)
        splits = table["split"].filter(table["truth"]) if "truth" in table.column_names else table["split"]
        counts = dict(zip(SPLITS, np.bincount(splits.to_numpy(), minlength=3), strict=True))
    if not counts["train" if has_splits else ""]:
        raise KgelibError(f"{source if is_path else 'The source'} holds no training triples.")
    summary = ", ".join(f"{count:,} {split}".strip() for split, count in counts.items() if count)
    return encode_graph(name, table, [f"Triples read: {summary}.", *context.notes]), has_splits


def _describe_similar_labels(graph: Graph) -> Iterator[str]:
    """Yield a note on the labels of `graph` that differ only in their Unicode normalization."""
    for labels in graph.entities, graph.relations:
        if "".join(labels).isascii():
            continue
        first_labels: dict[str, str] = {}
        pairs = ((first_labels.setdefault(normalize("NFKC", label), label), label) for label in labels)
        if similar := [pair for pair in pairs if pair[0] != pair[1]]:
            yield f"Labels that look alike but are kept apart: {len(similar):,}, such as {similar[0]!a}."


def _describe_splits(graph: Graph) -> Iterator[str]:
    """Yield notes on duplicates, overlaps, unseen entities and false triples in the splits of `graph`."""
    keys = {split: sort_unique(graph.pack_triples(graph.split(split))) for split in SPLITS}
    for index, split in enumerate(SPLITS):
        if not len(keys[split]):
            yield f"The {split} split is empty."
        counts = {f"Duplicate triples kept in {split}": len(graph.split(split)) - len(keys[split])}
        for earlier in SPLITS[:index]:
            overlap = np.intersect1d(keys[earlier], keys[split], assume_unique=True)
            counts[f"Triples in both {earlier} and {split}, kept"] = len(overlap)
        if index:
            counts[f"Triples kept in {split} with an entity that training lacks"] = int(
                graph.unseen(split).sum()
            )
        counts[f"False triples given with {split}"] = len(graph.negatives.get(split, ()))
        yield from (f"{description}: {count:,}." for description, count in counts.items() if count)


def _describe_leakage(graph: Graph) -> Iterator[str]:
    """Yield a note on the fraction of test triples that a matching relation in training reveals."""
    if len(graph.test) and (fractions := leakage(graph))["any"]:
        details = ", ".join(f"{name} {fractions[name]:.1%}" for name in PATTERNS if fractions[name])
        total = fractions["any"]
        yield f"Matching relations in training give away {total:.1%} of the test triples ({details})."
