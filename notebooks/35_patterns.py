# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Relation patterns
#
# **Which patterns can each model learn, and how much of a benchmark do those patterns give away?**

# %% tags=["parameters"]
models = ["distmult", "cp", "simple", "complex", "complex-inverse"]  # bilinear models
epochs = 100
seed = 0
device = "cpu"
records = "book/results"

# %%
import numpy as np
import pandas as pd
import seaborn as sns

import kgelib
from kgelib.data.family import FAMILY_PATTERNS
from kgelib.data.patterns import given_away
from kgelib.experiments.dataset_statistics import PAPER_GRAPHS
from kgelib.experiments.on_demand import check_bilinear_model
from kgelib.experiments.results import Results
from kgelib.experiments.table_rows import list_complex_inverse_rows
from kgelib.experiments.verdicts import evaluate_claims
from kgelib.report import Picture, Prose, Table, canvas

if isinstance(models, str):  # papermill's -p passes a list as text
    models = models.replace(",", " ").split()
for name in models:
    check_bilinear_model(name)

graph, results = kgelib.load_graph("family"), Results(records)
leakage = pd.DataFrame(
    {title: results.get_dataset_statistics(name)["leakage"] for name, title in PAPER_GRAPHS.items()}
).T

# %% tags=["answer", "remove-input"]
Prose(
    "Complex numbers are not needed to tell a triple from its reverse: SimplE does so with real vectors, and of "
    "the paper's bilinear baselines only DistMult cannot. Of the test triples, an inverse relation in training gives away "
    + ", ".join(f"{fraction:.0%} in {title}" for title, fraction in leakage["inverse"].items())
    + "."
)

# %% [markdown]
# ## Four patterns
#
# A *pattern* is a logical rule that a relation obeys. A model that represents the rule can infer held-out triples
# from training ones. Below, $r(a, b)$ means that the triple $(a, r, b)$ is true, and the examples are relations of
# the `family` graph.
#
# | pattern | rule | relations |
# | --- | --- | --- |
# | symmetric | $r(a, b) \Rightarrow r(b, a)$ | `spouse_of`, `sibling_of` |
# | antisymmetric | $r(a, b) \Rightarrow \neg r(b, a)$ | `older_sibling_of` |
# | inverse | $r(a, b) \Leftrightarrow s(b, a)$ | `parent_of`, `child_of` |
# | composed | $r(a, b) \wedge s(b, c) \Rightarrow u(a, c)$ | `grandparent_of`, `aunt_or_uncle_of` |
#
# The inverse and composed relations are antisymmetric too, and the paper's case for complex vectors is that they
# capture antisymmetry. [The score functions](20_model.ipynb) suggest what to expect:
#
# - DistMult gives a triple and its reverse the same score, so it can only guess the direction.
# - CP (canonical polyadic decomposition) scores $\langle h_i, v_r, t_j \rangle$, with separate head and tail vectors
#   for each entity. It can represent direction, but what it learns about an entity as a head says nothing about that
#   entity as a tail.
# - SimplE connects the two roles through the inverse relation, and ComplEx through the conjugate. Complex-InversE
#   does both.
#
# ## The experiment
#
# We train every model with the same settings, and measure its MRR on each pattern. The MRR on training triples shows
# what a model can represent, and the MRR on test triples shows what it infers.

# %% tags=["live"]
settings = {"dim": 64, "batches": 10, "negatives": 10, "dropout": 0.2, "l2": 0.03}
settings |= {"epochs": epochs, "validate_every": 5}
trained_models = {
    kgelib.MODELS[name].title: kgelib.train(
        graph, name, "paper", seed=seed, device=device, progress=False, **settings
    )
    for name in models
}

by_relation = pd.concat(
    pd.DataFrame(trained.evaluate_by_relation(split)).reset_index().assign(model=title, split=split)
    for title, trained in trained_models.items()
    for split in ("train", "test")
)
by_relation["pattern"] = by_relation["relation"].map(FAMILY_PATTERNS)
by_pattern = (
    by_relation.groupby(["split", "model", "pattern"], sort=False)
    .apply(lambda rows: np.average(rows["mrr"], weights=rows["triples"]))
    .reset_index(name="MRR")
)

# %%
pattern_order = ["symmetric", "antisymmetric", "inverse", "composed"]
figure, panels = canvas(2, height=5, sharex=True)
figure.set_figwidth(5)
for axes, (split, rows) in zip(panels, by_pattern.groupby("split", sort=False), strict=True):
    sns.barplot(rows, x="pattern", y="MRR", hue="model", order=pattern_order, ax=axes)
    axes.set(ylabel=f"{split} MRR", ylim=(0, 1), xlabel=None)
    axes.get_legend().remove()
figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
Picture(
    figure,
    "What each model fits (above) and what it infers (below). The bars are in the order of the legend.",
    "patterns",
    alt_text="Bar charts of each model's MRR on four relation patterns, for training and for test triples.",
)

# %% [markdown]
# A direct test of antisymmetry is whether a true triple scores higher than its false reverse. We count equal scores
# as half, so a model that cannot represent direction gets exactly 50%.

# %% tags=["nbval-ignore-output"]
test_triples = graph.decode_triples(graph.test)
directed = test_triples[test_triples["relation"].map(FAMILY_PATTERNS) != "symmetric"]


def compute_direction_accuracy(trained):
    """Return the fraction of the `directed` triples that `trained` scores above their reverse."""
    forward = trained.score(directed)
    reverse = trained.score(directed.assign(head=directed["tail"], tail=directed["head"]))
    return np.where(np.isclose(forward, reverse, atol=1e-4), 0.5, forward > reverse).mean()


accuracy = pd.Series(trained_models).map(compute_direction_accuracy)
if "DistMult" in accuracy:
    assert accuracy["DistMult"] == 0.5
if "SimplE" in accuracy and epochs >= 100:
    assert accuracy["SimplE"] > 0.85

mrr = by_pattern.pivot_table("MRR", ["split", "model"], "pattern", sort=False)[pattern_order]
cells = mrr.loc["train"].map("{:.2f} / ".format) + mrr.loc["test"].map("{:.2f}".format)
Table(
    cells.assign(direction=accuracy).reset_index(),
    "MRR on training / test triples, and how often an antisymmetric test triple scores above its reverse.",
    "patterns",
    formats={"direction": ".0%"},
)

# %% tags=["remove-input", "nbval-ignore-output"]
leaders = (f"{name}, {values.idxmax()} ({values.max():.2f})" for name, values in mrr.loc["test"].items())
Prose(f"The best test MRR for each pattern, in this single run: {'; '.join(leaders)}.")

# %% [markdown]
# ## Leakage in the benchmarks
#
# Patterns can make a benchmark easy. Two relations *match* if they share at least 80% of their entity pairs, either
# in the same order (*duplicates*) or reversed (*inverses*). A symmetric relation matches its own reverse. A test
# triple has *leaked* if a training triple links the same two entities by a matching relation, because a table lookup
# then answers it without any embedding. On `family` the matches are known, so the definition is one join.

# %%
reverse_of = {"parent_of": "child_of", "child_of": "parent_of"}
reverse_of |= {"spouse_of": "spouse_of", "sibling_of": "sibling_of"}
training = graph.decode_triples(graph.train)
implied = {(tail, reverse_of.get(relation), head) for head, relation, tail in training.to_numpy()}
is_leaked = [tuple(triple) in implied for triple in test_triples.to_numpy()]

assert is_leaked == given_away(graph)["any"].tolist()
Prose(f"{np.mean(is_leaked):.0%} of the test triples of {graph.name} have leaked.")

# %% [markdown]
# kgelib finds the matching relations from the data. These are its results on the benchmarks, and Complex-InversE's
# MRR on the leaked triples and on the others.

# %%
Table(
    leakage.reset_index(names="graph"),
    "The fraction of test triples that have leaked, by the kind of matching relation.",
    "leakage",
    formats=dict.fromkeys(leakage.columns, ".1%"),
)

# %%
rows = []
for name, title in PAPER_GRAPHS.items():
    result = results[list_complex_inverse_rows(name)[-1].run]
    reciprocal_ranks = pd.Series((1 / result.ranks).mean(axis=1))  # of each triple's head and tail query
    is_leaked = results.get_test_triple_features(name)["given_away"]
    rows.append(
        (title, result.label, reciprocal_ranks[is_leaked].mean(), reciprocal_ranks[~is_leaked].mean())
    )
Table(
    pd.DataFrame(rows, columns=["graph", "status", "leaked", "not leaked"]),
    "Complex-InversE's test MRR by leakage. FB15k-237 and WN18RR use the authors' released trainer.",
    "mrr-by-leakage",
)

# %% [markdown]
# The high MRR on FB15k and WN18 thus mostly measures whether a model has learned inverse and symmetric relations.
#
# ## Verdict
#
# The verdict follows [the rules of the verdict chapter](05_verdict.ipynb).

# %%
claims = evaluate_claims(results, "patterns")
Table(
    claims[["claim", "source", "verdict", "evidence"]], "The claim about antisymmetry.", "verdicts-patterns"
)
