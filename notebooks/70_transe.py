# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # TransE on one thread
#
# **Does the single-thread algorithm, which is the baseline for MapReduce training, reach TransE's published results?**
#
# This chapter and the next two follow *Parallel Knowledge Embedding with MapReduce on a Multi-core Processor*
# (arXiv:1509.01183). That paper's method and experiment sections consist of headings only. It therefore has no
# results to reproduce, and much of the method below is our interpretation. We first check the baseline against
# values that other sources publish for TransE.

# %% tags=["parameters"]
dataset = "family"  # for the live run
epochs = 200
seed = 0
records = "book/results"

# %%
from dataclasses import replace

import numpy as np
import pandas as pd
import seaborn as sns
import torch

import kgelib
from kgelib.experiments.catalogue import EXPERIMENTS, create_transe_run
from kgelib.experiments.paths import RESULTS_DIRECTORY
from kgelib.experiments.results import Results
from kgelib.recipes.registry import resolve_settings
from kgelib.report import COLOURS, Picture, Prose, Table, canvas, show
from kgelib.training.factory import create_model

results = Results(records)
runs = results.to_frame(EXPERIMENTS["transe-anchors"]).rename(columns={"classification_accuracy": "accuracy"})
metric_titles = {"mr": "mean rank", "hits@10": "Hits@10", "accuracy": "accuracy"}

# Pair each published value with our runs on its graph that have its kind of corruption or its dimension.
setting_columns = ["graph", "dataset", "dim", "margin", "final_rate", "corruption"]
measured = runs.melt(setting_columns, list(metric_titles), "metric", "full run")
by_dimension = np.where(measured["dim"] >= 100, "KB2E", "TransE")
measured["variant"] = measured["corruption"].where(measured["metric"] == "accuracy", by_dimension)
published = pd.read_csv(RESULTS_DIRECTORY / "published-transe.csv").rename(columns={"value": "published"})
comparison = published.merge(measured, on=["dataset", "variant", "metric"])
gain = (comparison["full run"] - comparison["published"]) * np.where(comparison["metric"] == "mr", -1, 1)
comparison = comparison.assign(reached=gain >= 0, metric=comparison["metric"].map(metric_titles))

# %% tags=["answer", "remove-input"]
reached = comparison.groupby(["graph", "metric", "published"], sort=False)["reached"].any()
assert len(reached) == len(published)
missed = "; ".join(f"{metric} {value:g} on {graph}" for graph, metric, value in reached.index[~reached])
original = comparison[comparison["final_rate"] == 1]
Prose(
    f"With the original TransE paper's settings, our runs match or beat {original['reached'].sum()} of its "
    f"{len(original)} values. With settings of our own as well, at least one run matches or beats {reached.sum()} of "
    f"the {len(reached)} values from all sources." + (f" No run reaches {missed}." if missed else "")
)

# %% [markdown]
# ## Relations as translations
#
# TransE gives every entity and every relation one vector. If the triple $(h, r, t)$ is true, the head's vector plus
# the relation's vector should be close to the tail's vector. The remaining distance, in the L1 or the L2 norm, is the
# triple's *energy*. kgelib's score is the negative energy.
#
# $$d(h, r, t) = \lVert \mathbf h + \mathbf r - \mathbf t \rVert \tag{1}$$
#
# A graph lists only true triples, so training creates false ones. A *corruption* $(h', r, t')$ replaces either the
# head or the tail by another entity:
#
# $$
# \begin{aligned}
# &h' \ne h,\ t' = t \quad \text{or} \cr
# &h' = h,\ t' \ne t
# \end{aligned} \tag{2}
# $$
#
# The *margin loss* is zero once a true triple's energy is below its corruption's by at least the *margin* $\gamma$.
# With $[x]_+ = \max(0, x)$, and the sum taken over the true triples and their corruptions,
#
# $$
# \begin{aligned}
# \mathcal L = \sum \big[ \gamma &+ d(h, r, t) \cr
# &- d(h', r, t') \big]_+
# \end{aligned} \tag{3}
# $$
#
# *Stochastic gradient descent* (SGD) takes one triple and one corruption at a time, and moves their vectors against
# the gradient of that one term. The *learning rate* scales the step.


# %%
def take_transe_step(entities, relations, triple, corruption, margin, learning_rate):
    """Return the entity and relation tables after one SGD step on `triple` against `corruption`."""
    entities, relations = (table.detach().requires_grad_() for table in (entities, relations))

    def compute_energy(head, relation, tail):
        return (entities[head] + relations[relation] - entities[tail]).abs().sum()

    (margin + compute_energy(*triple) - compute_energy(*corruption)).relu().backward()
    return entities - learning_rate * entities.grad, relations - learning_rate * relations.grad


# %% [markdown]
# On a graph with one training triple, an epoch of kgelib's compiled trainer is a single step, after which it scales
# every entity to unit length. It samples the corruption itself, so its result must equal ours for exactly one of the
# possible corruptions.

# %%
capitals = {"Paris": "France", "Rome": "Italy", "Lima": "Peru"}
triples = pd.DataFrame({"head": list(capitals), "relation": "capital of", "tail": list(capitals.values())})
toy_graph = kgelib.load_graph(triples, holdout=0)
one_triple = replace(toy_graph, train=toy_graph.train[:1])

step = {"margin": 10, "learning_rate": 0.1}
before = create_model(
    "transe", one_triple, resolve_settings("margin", "transe", one_triple.stats(), {}), seed=0
)
after = kgelib.train(one_triple, "transe", epochs=1, final_rate=1, seed=0, progress=False, **step).module

h, r, t = one_triple.train[0]
entity_ids = range(len(toy_graph.entities))
corruptions = [(e, r, t) for e in entity_ids if e != h] + [(h, r, e) for e in entity_ids if e != t]
match_count = 0
for corruption in corruptions:
    entities, relations = take_transe_step(before.entity, before.relation, (h, r, t), corruption, **step)
    entities = entities / entities.norm(dim=1, keepdim=True)
    match_count += torch.allclose(
        torch.cat([entities, relations]), torch.cat([after.entity, after.relation]), atol=1e-6
    )
assert match_count == 1

# %% [markdown]
# A model with two dimensions can be plotted directly. After training, the one vector for *capital of* leads from each
# city to a point near its country.

# %% tags=["live", "nbval-ignore-output"]
planar = {"dim": 2, "norm": 2, "margin": 0.5, "unit_entities": False, "epochs": 1000}
toy = kgelib.train(toy_graph, "transe", progress=False, **planar)
assert toy.evaluate("train")["hits@1"] == 1

points, translation = toy.module.entity.detach().numpy(), toy.module.relation.detach().numpy()[0]
arrow = {"arrowstyle": "-|>", "color": COLOURS[0], "shrinkA": 0, "shrinkB": 0}
figure, (left, right) = canvas(columns=2, height=3.6, width_ratios=(2, 3))
for y, (city, country) in zip((0.8, 0.5, 0.2), capitals.items(), strict=True):
    left.annotate("", (0.7, y), (0.25, y), arrowprops=arrow)
    left.text(0.22, y, city, ha="right", va="center", size=12)
    left.text(0.73, y, country, va="center", size=12)
    left.text(0.47, y + 0.03, "capital of", ha="center", color=COLOURS[0], size=11)
left.set_axis_off()
left.set_title("(a) triples")
right.scatter(*points.T, color="black", zorder=3)
for label, point in zip(toy_graph.entities, points, strict=True):
    right.annotate(label, point, (6, -12), textcoords="offset points", size=12)
for head in toy_graph.train[:, 0]:
    right.annotate("", points[head] + translation, points[head], arrowprops=arrow)
right.set(title="(b) learnt embeddings", aspect="equal", adjustable="datalim")
right.margins(0.2)
Picture(
    figure,
    "The paper's Figure 1, drawn from a trained model. Each arrow in (b) is the relation's vector, added to a head.",
    "translation",
    alt_text="Three triples that link cities to countries, and their embeddings joined by three parallel arrows.",
)

# %% [markdown]
# ## Algorithm 1
#
# The paper's Algorithm 1 repeats the step over the training set. An *epoch* is one pass through all triples. The
# listing cannot be run as printed, so we interpret it as follows.
#
# | the paper's listing | our interpretation |
# | --- | --- |
# | initializes the entities again in every epoch | initializes them once, and scales them to unit length between epochs |
# | leaves the update blank | takes one corruption and one SGD step for each triple, in a new random order |
# | never increments its epoch counter | stops after `epochs`, or when the relative change of the loss is at most `tolerance` |
# | has a constant learning rate | `final_rate=1` keeps it constant; the recipe `margin` lowers it to zero |
#
# Corruptions are sampled again in every epoch, so the loss is noisy, and two consecutive epochs can have nearly the
# same loss by chance. The table shows where the stopping rule would have ended a recorded FB15k run at a constant
# learning rate. The recorded runs do not use the rule.

# %%
history = results.to_history_frame([create_transe_run("fb15k", final_rate=1, epochs=1000)])
loss = history.set_index("epoch")["loss"]
stopping = pd.DataFrame({"tolerance": [1e-2, 1e-3, 1e-4]})
stopping["stops at epoch"] = [
    loss.index[loss.pct_change().abs() <= limit].min() for limit in stopping["tolerance"]
]
stopping["loss at that epoch"] = stopping["stops at epoch"].map(loss)
stopping["final loss"] = loss.iloc[-1]
Table(
    stopping,
    f"The stopping rule of Algorithm 1, applied to a run of {len(loss):,} epochs on FB15k.",
    "transe-stopping",
    formats={"tolerance": "g", "loss at that epoch": ".4f", "final loss": ".4f"},
)

# %% [markdown]
# ## The three tasks
#
# The paper names three evaluation tasks. In the first two, a *filtered rank* is the position of the true answer
# among all candidates, after the other true answers are removed. *Hits@k* is the fraction of ranks that are at most
# $k$, and a lower *mean rank* is better.
#
# | task | question | measure |
# | --- | --- | --- |
# | entity inference | Which head, or which tail, completes the triple? | filtered rank among all entities |
# | relation prediction | Which relation links two entities? | filtered rank among all relations |
# | triple classification | Is the triple true? | accuracy, with an energy threshold for each relation chosen on validation data |
#
# The benchmarks WN11 and FB13 include false triples for classification. On other graphs, each true triple gets one
# corruption that occurs in no split, and whose new entity occurs on that side of the relation elsewhere.
#
# ## The experiment
#
# The runs at a constant learning rate use the settings of the original TransE paper, except that they take a step
# for each triple where it used minibatches. The others use the recipe `margin`, whose settings come from short trials
# on validation data. *Uniform* corruption replaces the head or the tail with equal probability. *Bernoulli*
# corruption prefers the side on which a replacement is less likely to give a true triple.

# %%
grid = runs[["graph", "dim", "margin", "learning_rate", "final_rate", "corruption", "epochs"]]
assert (runs["status"] == "full run").all()
formats = dict.fromkeys(["margin", "learning_rate", "final_rate"], "g")
Table(grid, "The recorded runs, as keywords of kgelib.train.", "transe-settings", formats=formats)

# %% [markdown]
# ## Comparison with published results
#
# The published ranks are from *Translating Embeddings for Modeling Multi-relational Data*, the Hits@10 at dimension
# 100 is from the README of the KB2E toolkit, and the accuracies are from *Knowledge Graph Embedding by Translating on
# Hyperplanes*.

# %%
table = comparison.assign(
    settings=[
        f"dim {row.dim}, margin {row.margin:g}, {'constant' if row.final_rate == 1 else 'falling'} rate, {row.corruption}"
        for row in comparison.itertuples()
    ],
    reached=comparison["reached"].map({True: "yes", False: "no"}),
)
Table(
    table[["graph", "metric", "settings", "published", "full run", "reached"]],
    "Filtered test results of TransE on one thread.",
    "transe-anchors",
    formats={"published": ".3g", "full run": ".3g"},
)

# %% [markdown]
# ## A live run
#
# The same algorithm trains on a small graph in about a second. Validation uses the *mean reciprocal rank* (MRR), the
# mean of one over each filtered rank, and kgelib keeps the checkpoint at which it is highest.

# %% tags=["live", "nbval-ignore-output"]
trained = kgelib.train(dataset, "transe", epochs=epochs, validate_every=10, seed=seed, progress=False)
live_results = {
    "entity Hits@10": trained.evaluate()["hits@10"],
    "relation Hits@1": trained.evaluate_relations()["hits@1"],
    "accuracy": trained.evaluate_classification()["accuracy"],
}
if (dataset, epochs) == ("family", 200):
    assert live_results["entity Hits@10"] > 0.5

history = pd.DataFrame(trained.record["history"])
figure, (left, right) = canvas(columns=2)
figure.set_figwidth(5.5)
sns.lineplot(history, x="epoch", y="loss", marker="", ax=left).set(ylabel="mean training loss")
sns.lineplot(history, x="epoch", y="valid_mrr", marker="o", ax=right).set(ylabel="validation MRR")
best = history[history["epoch"] == trained.record["best_epoch"]]
right.scatter(best["epoch"], best["valid_mrr"], 130, marker="o", facecolors="none", edgecolors="black")
curves = Picture(
    figure,
    f"TransE on {trained.graph.name}. The ring marks the checkpoint that is kept.",
    "transe-curve",
    alt_text="The training loss and the validation MRR of the live run, each against the epoch.",
)
show((curves, Table(pd.DataFrame([live_results]), "Test results of the live run.", "transe-live")))
