# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # InteractE against ConvE
#
# **Does InteractE reach its published results, and does it beat ConvE, the model that it extends?**
#
# This chapter puts our runs beside the paper's Table 2, which compares models on three benchmarks, and its Table 4,
# which divides the results on FB15k-237 by relation category. [The previous chapter](67_interactions.ipynb) defines the
# network. The published values below are from the paper itself (arXiv:1911.00219), and each row names its source.
#
# Where a run uses our recipe and not its authors', "not reproduced" describes that recipe, and does not refute the
# published value.

# %% tags=["parameters"]
dataset = "family"  # for the live runs
epochs = 4
seed = 0
device = "cpu"
records = "book/results"

# %%
from itertools import product

import numpy as np
import pandas as pd
import seaborn as sns
import torch

import kgelib
from kgelib.experiments import published
from kgelib.experiments.catalogue import EXPERIMENTS, list_runs
from kgelib.experiments.reproduction import describe_reproduction
from kgelib.experiments.results import Results
from kgelib.experiments.verdicts import evaluate_claims
from kgelib.recipes.registry import resolve_settings
from kgelib.report import Picture, Prose, Table, canvas, show
from kgelib.training.factory import create_model, create_trainer

results = Results(records)

# %% tags=["answer", "remove-input"]
Prose(
    describe_reproduction(results, "interacte-table-2"),
    describe_reproduction(results, "interacte-table-4") + " Its runs use our recipe.",
)

# %% [markdown]
# ## 1-N training
#
# ConvE and InteractE are costly to evaluate for a *query* (an entity and a relation), but once the network has run,
# scoring one more candidate is a single dot product. *1-N training* therefore scores each query against all $N$
# entities. The target $y_e$ is 1 if entity $e$ answers the query in the training set, and 0 otherwise. *Label smoothing*
# moves the targets away from 0 and 1, which discourages overconfident scores. With $\sigma$ the logistic function and
# $p_e = \sigma(s_e)$ for the score $s_e$, the authors minimize the *binary cross-entropy*
#
# $$
# \begin{aligned}
# \tilde y_e &= 0.9 \, y_e + 1/N \\
# \mathcal L &= -\frac1N \sum_e \big[ \tilde y_e \log p_e \\
# &\qquad + (1 - \tilde y_e) \log (1 - p_e) \big]
# \end{aligned}
# $$
#
# Each relation has a *reciprocal* with its own embedding, so that predicting a head is a query too. With dropout off and
# all queries in one batch, kgelib's first epoch must report this loss.

# %%
family = kgelib.load_graph("family")
triples = np.concatenate([family.train, family.train[:, ::-1] + [0, len(family.relations), 0]])
queries, query_indices = np.unique(triples[:, :2], axis=0, return_inverse=True)
targets = torch.zeros(len(queries), len(family.entities))
targets[query_indices, triples[:, 2]] = 1
targets = 0.9 * targets + 1 / len(family.entities)

overrides = {"dim": 32, "filters": 4, "kernel": 3, "batch_size": len(queries), "mixed_precision": False}
overrides |= {"input_dropout": 0, "channel_dropout": 0, "hidden_dropout": 0}
settings = resolve_settings("paper", "interacte", family.stats(), overrides)
network = create_model("interacte", family, settings).train()
with torch.no_grad():
    probabilities = network.score_answers(*torch.as_tensor(queries).T).sigmoid()
loss = -(targets * probabilities.log() + (1 - targets) * (1 - probabilities).log()).mean()

expected_loss = create_trainer(network, family, settings, compiled=False).train_epoch(
    np.random.default_rng(0)
)
assert np.isclose(loss.item(), expected_loss, rtol=1e-4)

# %% [markdown]
# ## The experiment
#
# The recipe `paper` is the authors' training. It takes up to days on two cores, and starts with one command:
#
# ```sh
# kgelib train fb15k-237 --model interacte --recipe paper
# ```
#
# [The recipe `best`](../manual/models.md#conve-and-interacte) is ours, and learns in far fewer epochs. It keeps the
# authors' embedding size and image, but has a third of InteractE's filters and one permutation. It replaces binary
# cross-entropy by a softmax over all entities, adds a penalty on the embeddings' norms called DURA, and uses a higher
# learning rate that decays. We selected it on InteractE's validation results, and ConvE gets the same training.
#
# The table lists the recorded runs of both networks. A *full run* follows its recipe to the end or to convergence, and a
# *short run* is cut short or scaled down. The last column counts the seeds whose validation MRR had stopped
# improving; the other runs may understate their model. For the other models of Table 2 we reuse the runs of
# [earlier](40_results.ipynb) [chapters](45_quoted.ipynb).

# %%
table_2 = published.read_interacte_results()
catalogue = {
    run.name: run for run in list_runs("interacte") + EXPERIMENTS["table-4"] + EXPERIMENTS["quoted-models"]
}
runs = results.to_frame(catalogue.values())
runs = runs.assign(model=runs["model_title"]).merge(table_2[["model", "dataset"]])
runs["source"] = (
    runs["status"] + ", recipe " + runs["recipe"] + ", " + runs["trained_epochs"].astype(str) + " epochs"
)
networks = runs[runs["model"].isin(["InteractE", "ConvE"])]

grid = networks.groupby(["graph", "model", "source", "loss", "filters", "kernel"], as_index=False).agg(
    seeds=("seed", "size"), converged=("converged", "sum")
)
formats = dict.fromkeys(["filters", "kernel"], ".0f")
Table(
    grid.rename(columns={"source": "run"}),
    "The recorded runs of the two networks.",
    "interacte-runs",
    formats=formats,
)

# %% [markdown]
# ## Table 2
#
# All metrics summarize the filtered ranks of the test triples' heads and tails. MRR is the mean of one over the rank, MR
# is the mean rank (lower is better), and Hits@k is the fraction of ranks that are at most $k$. The paper's InteractE row
# is a mean of five runs, and its other rows are quoted from earlier papers. Ours are means over the recorded seeds. A
# model or graph for which we have no run shows only its published values. We add the values from the README of ConvE's
# own repository.

# %%
metric_titles = {"mrr": "MRR", "mr": "MR", "hits@1": "Hits@1", "hits@3": "Hits@3", "hits@10": "Hits@10"}
for name, paper_rows in table_2.groupby("dataset", sort=False):
    readme_rows = (
        published.read_source_values(published.CONVE, name).reset_index().assign(source=published.CONVE)
    )
    our_rows = (
        runs[runs["dataset"] == name].groupby(["model", "source"], as_index=False)[list(metric_titles)].mean()
    )
    table = pd.concat([paper_rows, readme_rows, our_rows]).set_index("model").loc[paper_rows["model"]]
    table = table[["source", *metric_titles]].rename(columns=metric_titles).reset_index()
    caption = f"Table 2 on {results.get_dataset_title(name)}: published values, and our full and short runs."
    show((Table(table, caption, f"interacte-{name}", formats={"MR": ",.0f"}),))

# %% [markdown]
# The test split is a sample, so each of our metrics has sampling error. The next table gives each network's difference
# from the published value, with the 95% bootstrap interval of that difference.

# %%
rows = []
for row in networks.itertuples():
    result, paper_row = (
        results[catalogue[row.run]],
        table_2.set_index(["model", "dataset"]).loc[row.model, row.dataset],
    )
    cells = {}
    for metric in ("mrr", "hits@1", "hits@10"):
        value, low, high = np.array([result.metrics[metric], *result.intervals[metric]]) - paper_row[metric]
        cells[metric_titles[metric]] = f"{value:+z.3f} ({low:+z.3f} to {high:+z.3f})"
    rows.append({"graph": row.graph, "model": row.model, "run": f"{row.source}, seed {row.seed}"} | cells)
differences = pd.DataFrame(rows).sort_values(["graph", "model", "run"])
Table(differences, "Our value minus that of the paper's Table 2.", "interacte-differences")

# %% [markdown]
# ## Table 4: relation categories
#
# A relation's *category* describes how many entities each side has for one entity on the other side. A side is N if it
# averages 1.5 or more, and 1 otherwise. *Nationality* is N-1, because a country has many citizens and a person usually
# has one nationality. Predicting the N side is the harder task. The paper finds that InteractE gains most on relations
# with an N side, especially N-N.
#
# For each model we take the recorded training with the highest validation MRR, and divide its ranks by side and category.

# %%
compared = runs[runs["model"].isin(["RotatE", "ConvE", "InteractE"])]
validation = compared.groupby(["dataset", "model", "source"])["valid_mrr"].transform("mean")
selected = compared[
    validation == validation.groupby([compared["dataset"], compared["model"]]).transform("max")
]

frames = []
for row in selected[selected["dataset"].isin(["fb15k-237", "wn18rr"])].itertuples():
    ranks = pd.DataFrame(results[catalogue[row.run]].ranks.astype(float), columns=["head", "tail"])
    ranks["category"] = results.get_test_triple_features(row.dataset)["category"]
    ranks = ranks.melt("category", var_name="side", value_name="mr").assign(
        dataset=row.dataset, model=row.model
    )
    frames.append(ranks.assign(mrr=1 / ranks["mr"], **{"hits@10": ranks["mr"] <= 10}))
    assert np.isclose(frames[-1]["mrr"].mean(), row.mrr)
keys, category_metrics = ["dataset", "side", "category", "model"], ["mrr", "mr", "hits@10"]
our_categories = pd.concat(frames).groupby(keys, as_index=False)[category_metrics].mean()
categories = pd.concat(
    [
        published.read_interacte_categories(corrected=True).assign(source="published"),
        our_categories.assign(source="ours"),
    ]
)


def show_categories(name):
    """Show the MRR on the benchmark `name` by side and category, with a column of panels for each source."""
    frame = categories[categories["dataset"] == name]
    sources, model_order = frame["source"].unique(), ["RotatE", "ConvE", "InteractE"]
    figure, panels = canvas(2, len(sources), height=5, sharex=True, sharey=True, squeeze=False)
    figure.set_figwidth(5.5)
    for axes, (side, source) in zip(panels.flat, product(["head", "tail"], sources), strict=True):
        panel = frame[(frame["side"] == side) & (frame["source"] == source)].sort_values("category")
        style = {"hue_order": model_order, "markers": ["o", "s", "^"], "linestyle": "none", "dodge": 0.4}
        sns.pointplot(panel, x="category", y="mrr", hue="model", markersize=5, ax=axes, **style)
        axes.set(title=f"ranking the {side}: {source}", ylabel="test MRR", ylim=(-0.03, 1.03))
        axes.get_legend().remove()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)

    trainings = selected[selected["dataset"] == name].groupby("model")["source"].first()
    caption = f"{results.get_dataset_title(name)} by relation category. Our runs: "
    caption += "; ".join(f"{model} ({source})" for model, source in trainings.items()) + "."
    alt_text = (
        "The test MRR of RotatE, ConvE and InteractE in four relation categories, for heads and for tails."
    )
    numbers = frame.pivot(index=keys[1:], columns="source", values=category_metrics)
    numbers = numbers[list(product(category_metrics, sources))]
    numbers.columns = [f"{metric_titles[metric]}, {source}" for metric, source in numbers]
    counts = pd.Series(results.get_test_triple_features(name)["category"]).value_counts().sort_index()
    note = (
        "Test triples by category: "
        + ", ".join(f"{count:,} {category}" for category, count in counts.items())
        + "."
    )
    note += " Published values are from the InteractE paper's Table 4." * ("published" in sources)
    formats = {f"MR, {source}": ",.0f" for source in sources}
    table = Table(numbers.reset_index(), note, f"categories-{name}", formats=formats)
    show((Picture(figure, caption, f"categories-{name}", alt_text=alt_text), table))


show_categories("fb15k-237")

# %% [markdown]
# The published rows above have 1-N and N-1 exchanged, for the reason given in the next section. The paper has no such
# table for WN18RR, so the following values are only ours.

# %%
show_categories("wn18rr")

# %% [markdown]
# ## Errors in the paper
#
# Four statements or values in the paper conflict with its own tables or with another source. The
# [previous chapter](67_interactions.ipynb) refutes one of its propositions, and the
# [next](69_interacte_ablations.ipynb) lists two inconsistencies in its figures.

# %%
printed = table_2.set_index(["dataset", "model"])
mean_ranks, yago_mrrs = printed.loc["wn18rr", "mr"], printed.loc["yago3-10", "mrr"]
assert mean_ranks["InteractE"] > mean_ranks["ConvE"]
readme_mrr = published.read_source_values(published.CONVE, "yago3-10").loc["ConvE", "mrr"]

table_4 = published.read_interacte_categories().set_index(["side", "model", "category"]).sort_index()
rotate = table_4.loc["tail", "RotatE", "1-N"]
highest_mrr = (
    rotate["hits@10"] + (1 - rotate["hits@10"]) / 11
)  # all hits at rank 1, and all misses at rank 11
assert rotate["mrr"] > highest_mrr
paper_tails = table_4.loc["tail", "InteractE"]["mrr"]
our_tails = our_categories.set_index(keys)["mrr"].loc["fb15k-237", "tail", :, "InteractE"]
assert paper_tails["1-N"] > paper_tails["N-1"] and our_tails["1-N"] < our_tails["N-1"]

errors = {
    "Text on Table 2": "InteractE is said to beat ConvE on every metric, but its mean rank on WN18RR is worse: "
    f"{mean_ranks['InteractE']:,.0f} against {mean_ranks['ConvE']:,.0f}.",
    "Table 2, YAGO3-10": f"The gain of {yago_mrrs['InteractE'] / yago_mrrs['ConvE'] - 1:.0%} in MRR is over a ConvE "
    f"of {yago_mrrs['ConvE']:.2f}. ConvE's README reports {readme_mrr:.2f}, which makes the gain "
    f"{yago_mrrs['InteractE'] / readme_mrr - 1:.0%}.",
    "Table 4, RotatE": f"The row for tails of 1-N relations is impossible: a Hits@10 of {rotate['hits@10']:.3f} limits "
    f"the MRR to {highest_mrr:.3f}, but the table has {rotate['mrr']:.3f}.",
    "Table 4, categories": "1-N and N-1 appear to be exchanged. The tail of a 1-N relation is its harder side, but "
    f"the table gives InteractE an MRR of {paper_tails['1-N']:.3f} there and {paper_tails['N-1']:.3f} for N-1. "
    f"We measure {our_tails['1-N']:.3f} and {our_tails['N-1']:.3f}.",
}
Table(
    pd.DataFrame(errors.items(), columns=["location", "error"]),
    "Errors in the InteractE paper.",
    "interacte-errors",
)

# %% [markdown]
# ## Live runs
#
# We train small versions of both networks with the recipe `softmax`, which learns within a few epochs.

# %% tags=["live", "nbval-ignore-output"]
small = {"dim": 32, "filters": 8, "kernel": 3, "epochs": epochs, "seed": seed, "device": device}
live = [kgelib.train(dataset, name, "softmax", **small, progress=False) for name in ("interacte", "conve")]
metrics = pd.DataFrame([model.evaluate() for model in live], index=[model.module.title for model in live])
if (dataset, epochs) == ("family", 4):
    assert metrics["mrr"].min() > 0.2
metrics = metrics[list(metric_titles)].rename(columns=metric_titles).reset_index(names="model")
Table(metrics, "Filtered test metrics of the short live runs.", "interacte-live", formats={"MR": ",.0f"})

# %% [markdown]
# ## The paper's claims
#
# [The verdict chapter](05_verdict.ipynb) states the rules.

# %%
claims = evaluate_claims(results, "interacte")
Table(
    claims[["claim", "source", "verdict", "evidence"]],
    "The claims about InteractE's results.",
    "verdicts-interacte",
)
