"""A generated biomedical graph with names and types. Its compounds, genes and treatments are fictional."""

from collections.abc import Sequence
from itertools import combinations, product
from random import Random
from typing import NamedTuple

import pandas as pd

from kgelib.data.frames import PlainFrame
from kgelib.data.graph import COLUMNS

#: Each organ has the adjective of its diseases, and the suffix of the compounds that act on its pathway.
_ORGANS = {
    "kidney": ("renal", "renex"),
    "liver": ("hepatic", "hepal"),
    "lung": ("pulmonary", "pulmin"),
    "heart": ("cardiac", "cordil"),
    "stomach": ("gastric", "gastol"),
    "skin": ("cutaneous", "dermin"),
    "brain": ("cerebral", "neurix"),
    "retina": ("retinal", "optan"),
    "pancreas": ("pancreatic", "pancrel"),
    "spleen": ("splenic", "lienol"),
}
_CONDITIONS = ("fibrosis", "atrophy", "edema", "ischemia", "dysplasia", "sclerosis")
_COMPOUND_PREFIXES = tuple(map("".join, product(("al", "bex", "cor", "dov", "fen"), "aeio")))
GENES_PER_PATHWAY = 10
#: The fraction of the true `treats` triples that the edges lack.
WITHHELD_FRACTION = 0.15


class BiomedicalTables(NamedTuple):
    """The `edges` (head, relation, tail), the `nodes` (id, name, type), and the `withheld` true edges."""

    edges: pd.DataFrame
    nodes: pd.DataFrame
    withheld: pd.DataFrame


def generate_biomedical_tables(seed: int = 0) -> BiomedicalTables:
    """Generate compounds, diseases, genes and organs, in one pathway for each organ.

    A compound `binds` two genes of a pathway, a disease is `associated_with` three, and the compound `treats`
    the disease if they share one. Two compounds that share a gene may have an edge `resembles`, and two genes
    of a pathway `interacts_with`: both are undirected, and listed once. A disease `affects` its organ.

    Args:
        seed: The seed of the edges.

    Returns:
        The edges, the nodes, and the `treats` triples that are true but withheld from the edges.
    """
    nodes: list[tuple[str, ...]] = []
    withheld: list[tuple[str, ...]] = []
    random, edges = Random(seed), []

    def add_nodes(entity_type: str, names: Sequence[str]) -> list[str]:
        ids = [f"{entity_type[0]}{len(nodes) + offset:04}" for offset in range(len(names))]
        nodes.extend((label, name, entity_type) for label, name in zip(ids, names, strict=True))
        return ids

    def sample_genes(genes: list[str], count: int) -> set[str]:
        # Of Random's methods, only `random` keeps its stream between Python versions.
        return set(sorted(genes, key=lambda _: random.random())[:count])

    for organ_name, (adjective, suffix) in _ORGANS.items():
        (organ,) = add_nodes("Anatomy", [organ_name])
        genes = add_nodes("Gene", [f"{suffix[:3].upper()}X{i + 1}" for i in range(GENES_PER_PATHWAY)])
        diseases = add_nodes("Disease", [f"{adjective} {condition}" for condition in _CONDITIONS])
        compounds = add_nodes("Compound", [prefix + suffix for prefix in _COMPOUND_PREFIXES])
        causes = {disease: sample_genes(genes, 3) for disease in diseases}
        targets = {compound: sample_genes(genes, 2) for compound in compounds}
        edges += [(organ, "expresses", gene) for gene in genes]
        edges += [(a, "interacts_with", b) for a, b in combinations(genes, 2) if random.random() < 0.3]
        edges += [(disease, "affects", organ) for disease in diseases]
        edges += [(disease, "associated_with", gene) for disease in diseases for gene in causes[disease]]
        edges += [(compound, "binds", gene) for compound in compounds for gene in targets[compound]]
        similar = [(a, "resembles", b) for a, b in combinations(compounds, 2) if targets[a] & targets[b]]
        edges += [edge for edge in similar if random.random() < 0.7]
        for compound, disease in product(compounds, diseases):
            if targets[compound] & causes[disease]:
                (withheld if random.random() < WITHHELD_FRACTION else edges).append(
                    (compound, "treats", disease)
                )
    return BiomedicalTables(
        PlainFrame(sorted(edges), columns=COLUMNS),
        PlainFrame(nodes, columns=["id", "name", "type"]),
        PlainFrame(withheld, columns=COLUMNS),
    )
