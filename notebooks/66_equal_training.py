# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Equal training
#
# **Does the architecture still matter when every model has the same size, the same recipe and the same tuning?**
#
# The Complex-InversE paper compares its model with results quoted from older papers, each of which used its own model
# size and its own *recipe*: the loss, the regularization, the optimizer and their settings. Such a comparison cannot
# separate the effect of the scoring function from the effect of the training. This chapter separates them. Its
# experiments are our own, and have no published counterpart. The metric is the filtered *mean reciprocal rank* (MRR).

# %% tags=["parameters"]
records = "book/results"

# %%
import numpy as np
import pandas as pd
import seaborn as sns

import kgelib
from kgelib.evaluation.statistics import compute_paired_interval
from kgelib.experiments import catalogue, published
from kgelib.experiments.catalogue import Run
from kgelib.experiments.hypothesis_tests import ClaimTester, TableRow
from kgelib.experiments.results import Results
from kgelib.report import COLOURS, Picture, Prose, Table, canvas, log_scale, show

results = Results(records)
tester = ClaimTester(results)

# The experiment: five models under the recipe `fast`, each with four weights of the N3 penalty.
model_names = ["cp", "simple", "distmult", "complex", "complex-inverse"]
n3_weights = {"fb15k-237": [0.01, 0.02, 0.04, 0.08], "wn18rr": [0.02, 0.04, 0.08, 0.16]}
grid = [
    Run(dataset, name, "fast", {} if n3 == 0.04 else {"n3": n3})  # 0.04 is the recipe's default
    for dataset, weights in n3_weights.items()
    for name in model_names
    for n3 in weights
]
trials = results.to_frame(grid).assign(run=grid)
tuned = trials.loc[trials.groupby(["graph", "model"], sort=False)["valid_mrr"].idxmax()]

reference = tuned.query("model == 'complex-inverse'").set_index("graph")["run"]
others = tuned.query("model != 'complex-inverse'").copy()
standings = {"holds": "behind", "does not hold": "ahead", "no effect": "equivalent", "unclear": "unclear"}
others["standing"] = [
    standings[
        tester.compare(
            TableRow("Complex-InversE", reference[row.graph]), TableRow(row.model, row.run)
        ).outcome
    ]
    for row in others.itertuples()
]
step_runs = catalogue.create_cumulative_ablation_runs()
steps = results.to_frame(step_runs.values()).assign(change=list(step_runs))

# %% tags=["answer", "remove-input"]
spread = np.ptp(tuned.query("dataset == 'fb15k-237'")["mrr"])
first_mrr, last_mrr = steps["mrr"].iloc[[0, -1]]
paragraphs = [
    f"On FB15k-237 the architecture matters {'less' if spread < abs(last_mrr - first_mrr) else 'more'} than "
    f"the training. Five architectures that are trained alike lie within {spread:.3f} of each other in test MRR, while "
    f"replacing the paper's recipe by ours takes Complex-InversE from {first_mrr:.3f} to {last_mrr:.3f}."
]
standing_titles = {"ahead": "Ahead of", "behind": "Behind", "equivalent": "Equivalent to"}
for graph, group in tuned.groupby("graph", sort=False):
    titles = others[others["graph"] == graph].groupby("standing")["model_title"].agg(", ".join)
    standings = (
        f"{standing_titles.get(standing, 'Undecided against')} Complex-InversE: {names}."
        for standing, names in titles.items()
    )
    paragraphs.append(
        f"On {graph} the five reach a test MRR of {group['mrr'].min():.3f} to {group['mrr'].max():.3f}. "
        + " ".join(standings)
    )
baselines = others.query("dataset == 'fb15k-237' and model != 'cp'")
paragraphs.append(
    "In the paper's comparison on FB15k-237, Complex-InversE leads DistMult, ComplEx and SimplE, but has more "
    f"parameters than they do. At equal size it leads {(baselines['standing'] == 'behind').sum() or 'none'} of them, "
    f"and trails {(baselines['standing'] == 'ahead').sum() or 'none'}."
)
Prose(*paragraphs)

# %% [markdown]
# ## Equal sizes
#
# Equal dimensions do not give equal sizes. A model of dimension $d$ stores $p \, d$ parameters for each entity, where
# $p$ counts its *parts*. Separate vectors for the head and tail roles double $p$, and so do complex numbers. At the
# paper's $d = 200$, Complex-InversE therefore has four times the parameters of DistMult, and twice those of ComplEx or
# SimplE. Its lead over those three in [the paper's comparison](40_results.ipynb) is a lead over smaller models.
#
# [The recipe `fast`](../manual/training.md#recipes) fixes $p \, d$ instead. With $E$ entities, and $R$ relations that
# each have a second embedding for the reverse direction, a model has
#
# $$(E + 2R) \, p \, d$$
#
# parameters. Only CP is slightly smaller, because its relations have one part where its entities have two.

# %%
part_counts = {"cp": 2, "simple": 2, "distmult": 1, "complex": 2, "complex-inverse": 4}
for row in trials.itertuples():
    data, parts = results.get_dataset_statistics(row.dataset)["data"], part_counts[row.model]
    relation_parts = 1 if row.model == "cp" else parts
    assert row.parameters == (data["entities"] * parts + 2 * data["relations"] * relation_parts) * row.dim
assert (trials["model"].map(part_counts) * trials["dim"]).nunique() == 1

# %% [markdown]
# ## Equal tuning
#
# The recipe regularizes with the *N3 penalty*, which adds to the loss of each triple the cubed magnitudes of its
# embeddings' components, times a weight $\lambda$:
#
# $$\lambda \sum_k \left( |h_k|^3 + |r_k|^3 + |t_k|^3 \right)$$
#
# Each model tries the same four values of $\lambda$, and validation MRR selects one. The values span a wide range
# because one weight does not constrain all models equally: SimplE and Complex-InversE halve their scores, and so need
# larger embeddings. The other settings of the recipe were fitted with ComplEx, which may favour that model.

# %%
assert (trials["status"] == "full run").all()
validation = trials.pivot_table("valid_mrr", ["graph", "model_title"], "n3", sort=False).add_prefix("N3 ")
Table(
    validation.reset_index(names=["graph", "model"]),
    "The validation MRR of every trial. A dash is a weight that is not tried on that graph.",
    "equal-training-trials",
)

# %% [markdown]
# ## Comparing two models
#
# A test split is a sample of triples, so a measured difference has sampling error. Both models rank the same triples,
# which lets us subtract their reciprocal ranks triple by triple. The *paired bootstrap* resamples those differences
# with replacement, and the middle 95% of the resampled means is the confidence interval.


# %%
def bootstrap_difference(ranks, baseline_ranks, resample_count=2000):
    """Return the 95% interval of the MRR of `ranks` minus that of `baseline_ranks`, both (triple_count, 2)."""
    differences = (1 / ranks - 1 / baseline_ranks).mean(axis=1)
    rng = np.random.default_rng(0)
    means = [rng.choice(differences, len(differences)).mean() for _ in range(resample_count)]
    return np.quantile(means, [0.025, 0.975])


pair = [results[run].ranks for run in (others["run"].iloc[-1], reference.iloc[-1])]
assert np.allclose(bootstrap_difference(*pair), compute_paired_interval(*pair), atol=5e-4)

# %% [markdown]
# Training also depends on its random seed. We measure this *seed noise* as the standard deviation of ComplEx's test MRR
# over three seeds on the same graph. [The verdict chapter's rules](05_verdict.ipynb) combine both kinds of error to
# decide whether a model is ahead of Complex-InversE, behind it, or equivalent to it.


# %%
def compare_runs(run, baseline):
    """Return the test MRR of `run` minus that of `baseline`, with its paired interval."""
    low, high = compute_paired_interval(results[run].ranks, results[baseline].ranks)
    difference = results[run].metrics["mrr"] - results[baseline].metrics["mrr"]
    return {
        "difference": difference,
        "low": low,
        "high": high,
        "95% interval": f"{low:+z.3f} to {high:+z.3f}",
    }


gaps = others.join(
    pd.DataFrame([compare_runs(row.run, reference[row.graph]) for row in others.itertuples()], others.index)
)
seed_runs = [Run(dataset, "complex", "fast", seed=seed) for dataset in n3_weights for seed in (0, 1, 2)]
seed_noise = results.to_frame(seed_runs).groupby("graph")["mrr"].std()

figure, panels = canvas(2, height=4, sharex=True)
figure.set_figwidth(5.5)
for axes, (graph, group) in zip(panels, gaps.groupby("graph", sort=False), strict=True):
    axes.axvspan(-seed_noise[graph], seed_noise[graph], color="0.85")
    axes.axvline(0, color="0.3", linewidth=1, marker="")
    sns.scatterplot(group, x="difference", y="model_title", color=COLOURS[0], zorder=3, ax=axes)
    axes.hlines(group["model_title"], group["low"], group["high"], COLOURS[0])
    axes.set(title=graph, xlabel="test MRR minus Complex-InversE's", ylabel="", ylim=(len(group) - 0.5, -0.5))
picture = Picture(
    figure,
    "Bars are paired 95% intervals. The grey band is one standard deviation of seed noise: "
    + " and ".join(f"{deviation:.4f} on {graph}" for graph, deviation in seed_noise.items())
    + ".",
    "equal-training",
    alt_text="The difference in test MRR from Complex-InversE, with its interval, for four models on two graphs.",
)
table = tuned[["graph", "model_title", "parameters", "mrr"]].join(
    gaps[["difference", "95% interval", "standing"]]
)
table = table.rename(columns={"model_title": "model", "mrr": "test MRR"})
caption = "Each model's selected trial, and its difference from Complex-InversE."
show((picture, Table(table, caption, "equal-training", formats={"difference": "+z.3f"})))

# %% [markdown]
# ## One model, from recipe to recipe
#
# We now keep the model fixed, and change the training from the recipe in the paper's text to `fast`, one change at a
# time. Each step keeps the earlier changes, so the value of a change depends on those before it.
#
# The first change is the broadest. It replaces the logistic loss by a *softmax* loss, in which the true answer competes
# with a set of negatives that the whole batch shares. It also removes the score clipping, the L2 penalty and the
# initial value of Adagrad's accumulator, and it runs far fewer epochs. Where a run has not converged, a difference shows
# what those epochs achieve, and not where training would end.
#
# The minutes come from the records, which were made on one thread of a shared machine, so they are reliable only to
# about a factor of two. The steps without dropout use faster kernels.

# %%
history = results.to_history_frame(step_runs.values())
history["minutes"] = history.groupby("run")["seconds"].cumsum() / 60
steps["step"] = [f"{index}: {change}" for index, change in enumerate(steps["change"])]
steps["minutes"] = steps["run"].map(history.groupby("run")["minutes"].max())

figure, axes = canvas(height=6.4)
figure.set_figwidth(5.5)
curves = history.dropna(subset="valid_mrr").merge(steps[["run", "step"]])
lines = {"palette": "tab10", "markers": True, "dashes": False, "markersize": 6, "markeredgewidth": 0}
sns.lineplot(curves, x="minutes", y="valid_mrr", hue="step", style="step", ax=axes, **lines)
log_scale(axes, "x")
axes.set(xlabel="minutes of training", ylabel="validation MRR")
sns.move_legend(axes, "upper center", bbox_to_anchor=(0.47, -0.13), title=None)
picture = Picture(
    figure,
    "Complex-InversE on FB15k-237, after each change to its recipe.",
    "ladder",
    alt_text=f"Validation MRR against training time for {len(steps)} recipes. The paper's recipe reaches "
    f"{steps['valid_mrr'].iloc[0]:.2f}, and the last recipe reaches {steps['valid_mrr'].iloc[-1]:.2f}.",
)

ordered = list(step_runs.values())
changes = pd.DataFrame(map(compare_runs, ordered[1:], ordered[:-1], strict=True), index=steps.index[1:])
table = steps[["step", "label", "minutes", "mrr"]].join(changes[["difference", "95% interval"]])
table["converged"] = steps["converged"].map({True: "yes", False: "no"})
table = table.rename(columns={"label": "run", "mrr": "test MRR"})
caption = "Each difference is from the previous step, with its paired interval."
show((picture, Table(table, caption, "ladder", formats={"minutes": ".1f", "difference": "+z.3f"})))

# %% [markdown]
# ## With more computation
#
# [The recipe `best`](../manual/training.md#recipes) extends `fast` with other penalties and with more epochs,
# parameters or negatives, all selected on validation data. FB15k also has a short run, for processors that lack the
# faster 16-bit arithmetic called bfloat16. The minutes cover the whole call. The runs on two threads had two idle cores
# without bfloat16, and those on one thread had bfloat16 on a shared machine.

# %%
best_grid = catalogue.EXPERIMENTS["best"]
best = results.to_frame(best_grid).assign(threads=[results[run].record["threads"] for run in best_grid])
table = best.eval("minutes = call_seconds / 60")[
    ["graph", "label", "trained_epochs", "threads", "minutes", "mrr"]
]
table = table.rename(columns={"label": "run", "trained_epochs": "epochs", "mrr": "test MRR"})
Table(table, "ComplEx under the recipe best.", "best-runs", formats={"minutes": ".0f", "test MRR": ".4f"})

# %%
rows = []
for row in best.query("status == 'full run'").itertuples():
    fast_mrr = results[Run(row.dataset, "complex", "fast")].metrics["mrr"]
    tuned_model, tuned_mrr = published.find_best_baseline(
        published.read_source_values(published.TUNED, row.dataset)
    )
    top_model, top_mrr = published.find_best_baseline(published.read_published_values(row.dataset))
    quoted = f"{tuned_mrr:.3f} ({tuned_model})", f"{top_mrr:.3f} ({top_model})"
    rows.append([row.graph, fast_mrr, row.mrr, row.mrr - fast_mrr, *quoted])
Table(
    pd.DataFrame(rows, columns=["graph", "fast", "best", "gain", "tuned by LibKGE", "highest quoted"]),
    "ComplEx's test MRR in full runs of our two recipes. The last two columns are published: the best model that the "
    "LibKGE project tuned, and the highest value of any embedding that this book quotes.",
    "best-recipe",
    formats={"fast": ".4f", "best": ".4f", "gain": "+z.3f"},
)

# %% [markdown]
# ## Live runs
#
# The same five models train at an equal size on the small family graph. With so few test triples and epochs, their
# order here is not reliable.

# %% tags=["live", "nbval-ignore-output"]
small = {"epochs": 4, "validate_every": 4, "batch_size": 400, "compiled": False, "threads": 1}
family, rows = kgelib.load_graph("family"), []
for name in model_names:
    dim = 64 // part_counts[name]
    trained = kgelib.train(family, name, "fast", dim=dim, **small, progress=False)
    assert trained.module.entity.shape == (len(family.entities), 64)
    rows.append((trained.module.title, dim, trained.record["parameters"], trained.record["test"]["mrr"]))
live = pd.DataFrame(rows, columns=["model", "dim", "parameters", "test MRR"])
assert live["test MRR"].min() > 0.4
Table(live, "Short live runs with 64 parameters for each entity.", "equal-training-live")
