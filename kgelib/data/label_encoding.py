"""Encoding labels as ids. Run records hold checksums of the result, so the order of ids must not change."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kgelib.data.graph import SPLITS, Graph

_LARGE_LABEL_COUNT = 1 << 22


def encode_graph(name: str, table: pa.Table, notes: Sequence[str] = ()) -> Graph:
    """Return the graph of a `table` of labels. Rows keep their order, and ids follow code point order."""
    triples = np.empty((len(table), 3), dtype=np.int64)
    entities, entity_ids = _encode_labels(pa.chunked_array(table["head"].chunks + table["tail"].chunks))
    triples[:, 0], triples[:, 2] = np.split(entity_ids, 2)
    relations, triples[:, 1] = _encode_labels(table["relation"])
    if "split" not in table.column_names:
        return Graph(name, entities, relations, triples, triples[:0], triples[:0], notes=tuple(notes))
    masks = {split: table["split"].to_numpy() == index for index, split in enumerate(SPLITS)}
    truth = table["truth"].to_numpy() if "truth" in table.column_names else np.True_
    train, valid, test = (triples.compress(mask & truth, axis=0) for mask in masks.values())
    negatives = {split: triples[mask & ~truth] for split, mask in masks.items() if (mask & ~truth).any()}
    return Graph(name, entities, relations, train, valid, test, negatives, tuple(notes))


def _encode_labels(labels: pa.ChunkedArray) -> tuple[list[str], NDArray[np.int32]]:
    """Return the distinct `labels` in sorted order, and the index of each label in that list."""
    is_large = len(labels) > _LARGE_LABEL_COUNT and labels.nbytes < 2**31
    if is_large and len(labels[: 1 << 17].unique()) > 0.9 * len(labels[: 1 << 17]):
        # Once the hash table exceeds the CPU cache, Arrow's grouping is faster than its dictionary encoding.
        table = pa.table({"label": labels.cast(pa.string()), "row": np.arange(len(labels), dtype=np.int32)})
        groups = table.group_by("label", use_threads=False).aggregate([("row", "list")])
        distinct, indices = groups["label"], np.empty(len(labels), dtype=np.int32)
        sizes, rows = pc.list_value_length(groups["row_list"]), pc.list_flatten(groups["row_list"])
        indices[rows.to_numpy()] = np.arange(len(groups), dtype=np.int32).repeat(sizes.to_numpy())
    else:
        encoded = labels.dictionary_encode().combine_chunks()
        distinct, indices = encoded.dictionary, encoded.indices.to_numpy()
    order = pc.sort_indices(distinct)  # by UTF-8 bytes, which is by code point
    ids = np.empty(len(order), dtype=np.int32)
    ids[order.to_numpy()] = np.arange(len(order))
    return distinct.take(order).to_pylist(), ids[indices]
