"""Undirected relations. A graph stores both directions of each of their edges, in the same split.

Training, filtering and path search therefore need no special case for them.
"""

from dataclasses import replace

import numpy as np

from kgelib.data.graph import SPLITS, Graph, Ids
from kgelib.data.lookup import Labels, encode_columns, to_strings


def orient_triples(graph: Graph, triples: Ids) -> Ids:
    """Return `triples` with the lower entity id as the head wherever the relation is undirected."""
    if not graph.undirected_relations:
        return triples
    is_reversed = graph.is_undirected[triples[:, 1]] & (triples[:, 0] > triples[:, 2])
    return np.where(is_reversed[:, None], triples[:, ::-1], triples)


def add_reverse_triples(graph: Graph, triples: Ids) -> Ids:
    """Return `triples`, then the reverse of each that has an undirected relation and is not a self-link."""
    if not graph.undirected_relations:
        return triples
    is_reversible = graph.is_undirected[triples[:, 1]] & (triples[:, 0] != triples[:, 2])
    return np.concatenate([triples, triples[is_reversible, ::-1]])


def declare_undirected(graph: Graph, relations: Labels) -> Graph:
    """Return `graph` with `relations` undirected. An edge that is in two splits stays in the earlier one."""
    relation_ids = encode_columns(graph, {"relation": to_strings(relations)})[:, 0]
    labels = {*graph.undirected_relations, *(graph.relations[relation] for relation in relation_ids)}
    graph = replace(graph, undirected_relations=tuple(sorted(labels)))
    splits, earlier_keys = {}, np.empty(0, np.int64)
    notes = [f"Undirected relations, stored in both directions: {', '.join(map(repr, sorted(labels)))}."]
    for split in SPLITS:
        triples = graph.split(split)
        is_undirected = graph.is_undirected[triples[:, 1]]
        edges = orient_triples(graph, triples[is_undirected])
        keys, indices = np.unique(graph.pack_triples(edges), return_index=True)
        is_leaked = np.isin(keys, earlier_keys)
        if is_leaked.any():
            notes.append(
                f"Undirected edges dropped from {split}, as an earlier split has them: {is_leaked.sum():,}."
            )
        edges = add_reverse_triples(graph, edges[indices[~is_leaked]])
        splits[split] = np.concatenate([triples[~is_undirected], edges])
        earlier_keys = np.concatenate([earlier_keys, keys])
    return replace(graph, **splits, notes=(*graph.notes, *notes))  # type: ignore[arg-type]
