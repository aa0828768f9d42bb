# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The datasets
#
# **Are our four benchmarks the ones that the Complex-InversE paper used?**

# %% tags=["parameters"]
dataset = "family"  # the graph to inspect: a benchmark's name, a file or a directory

# %%
import numpy as np
import pandas as pd

import kgelib
from kgelib.data import patterns
from kgelib.experiments.dataset_statistics import PAPER_GRAPHS
from kgelib.experiments.paths import RESULTS_DIRECTORY
from kgelib.experiments.results import Results
from kgelib.report import Prose, Table

statistics = {name: Results().get_dataset_statistics(name) for name in PAPER_GRAPHS}
sizes = pd.DataFrame({name: statistics[name]["data"] for name in PAPER_GRAPHS}).T.infer_objects()
published = pd.read_csv(RESULTS_DIRECTORY / "published-datasets.csv", index_col="dataset")
counts = sizes[["entities", "relations", "train", "valid", "test"]]
is_equal = counts == published.loc[counts.index, counts.columns]

# %% tags=["answer", "remove-input"]
Prose(
    f"{'Yes' if is_equal.all(axis=None) else 'No'}: {is_equal.sum().sum()} of the {is_equal.size} counts "
    "in the paper's Table 2 equal those of the files that we train on."
)

# %% [markdown]
# ## Knowledge graphs and link prediction
#
# A *knowledge graph* stores facts as *triples* $(h, r, t)$: the *head* entity $h$ is linked to the *tail* entity
# $t$ by the *relation* $r$, as in (Paris, capital of, France). Real graphs are incomplete, and *link prediction* is
# the task of finding the missing triples. A model receives a *query*, $(h, r, ?)$ or $(?, r, t)$, and ranks every
# entity as a candidate answer.
#
# A *benchmark* is a graph whose triples are divided into three *splits*. A model learns from the *training* split.
# The *validation* split is used to choose settings and to decide when to stop. The *test* split is used only to
# report the result.
#
# ## Table 2: the four benchmarks
#
# FB15k is a sample of Freebase, a database of general facts. WN18 is a sample of WordNet, whose entities are word
# senses. In both, many test triples are merely training triples reversed, under the inverse relation. FB15k-237 and
# WN18RR are subsets from which such relations were removed, so they are much harder.
#
# `kgelib reproduce` reads the published files, verifies their checksums and records the statistics below. This
# chapter therefore needs no download.

# %%
table_2 = counts.assign(published=np.where(is_equal.all(axis=1), "the same", "different"))
Table(
    table_2.rename(index=PAPER_GRAPHS).reset_index(names="graph"),
    "Table 2. The entities, relations and triples of each benchmark, counted from its files.",
    "table-2",
)

# %% [markdown]
# ## Relation categories
#
# Some queries have several correct answers. A relation is *1-N* (one-to-many) if a head has at least 1.5 tails on
# average, *N-1* if a tail has at least 1.5 heads, *N-N* if both hold, and *1-1* if neither does. Most test triples
# belong to a relation with a "many" side, which is why evaluation
# [filters out the other correct answers](20_model.ipynb) before it ranks the held-out one.

# %%
categories = pd.DataFrame({name: statistics[name]["categories"] for name in PAPER_GRAPHS}).T
fractions = categories.div(sizes["test"], axis=0).assign(**{"with an unseen entity": sizes["unseen_test"]})
Table(
    fractions.rename(index=PAPER_GRAPHS).reset_index(names="graph"),
    "The fraction of test triples in each relation category, and the number with an unseen entity.",
    "test-splits",
    formats=dict.fromkeys(categories.columns, ".1%"),
)

# %% [markdown]
# An *unseen* entity occurs in no training triple, so a model learns nothing about it. As in the paper, such triples
# stay in the test split and are ranked like the others.
#
# ## The same statistics on a small graph
#
# The live runs in this book use `family`, a set of generated family trees that trains in about a second and whose
# regularities are known by construction. Set the parameter `dataset` to inspect any other graph.

# %%
graph = kgelib.load_graph(dataset)
graph

# %% [markdown]
# The categories take a few lines of pandas. We also measure how *symmetric* each relation is: the fraction of its
# triples $(h, r, t)$ for which $(t, r, h)$ is in the graph too. The assertions compare both with kgelib's own
# functions, which computed the benchmarks' statistics.

# %%
triples = graph.to_frame()[["head", "relation", "tail"]].drop_duplicates()
reversed_triples = triples.rename(columns={"head": "tail", "tail": "head"})
groups = triples.groupby("relation")
relations = pd.DataFrame(
    {
        "triples": groups.size(),
        "tails per head": groups.size() / groups["head"].nunique(),
        "heads per tail": groups.size() / groups["tail"].nunique(),
        "symmetric": triples.merge(reversed_triples).groupby("relation").size() / groups.size(),
    }
).fillna(0)
sides = (relations[["heads per tail", "tails per head"]] >= 1.5).map({True: "N", False: "1"}.get)
relations["category"] = sides["heads per tail"] + "-" + sides["tails per head"]

assert relations["category"].eq(patterns.relation_categories(graph)["category"]).all()
assert np.allclose(relations["symmetric"], patterns.symmetry(graph)[relations.index])

largest = relations.nlargest(12, "triples")
Table(
    largest.reset_index(),
    f"The relations of {graph.name}, largest first ({len(largest)} of {len(relations):,}).",
    "relations",
    formats={"tails per head": ".1f", "heads per tail": ".1f", "symmetric": ".0%"},
)
