# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The quoted baselines
#
# **Can the baselines of Tables 3 and 4 reach the values that the paper quotes for them?**

# %% tags=["parameters"]
records = "book/results"

# %%
import pandas as pd
import seaborn as sns

import kgelib
from kgelib.experiments import published
from kgelib.experiments.catalogue import EXPERIMENTS, create_baseline_run
from kgelib.experiments.dataset_statistics import PAPER_GRAPHS
from kgelib.experiments.results import Results
from kgelib.experiments.time_estimates import format_duration
from kgelib.report import Picture, Prose, Table, canvas

results = Results(records)
runs = EXPERIMENTS["quoted-models"] + [
    create_baseline_run(model, name) for name in PAPER_GRAPHS for model in ("distmult", "complex", "simple")
]
runs_by_name = {run.name: run for run in runs}
published_mrr = pd.concat(
    {name: published.read_main_table(name, corrected=True)["mrr"] for name in PAPER_GRAPHS}
)
frame = results.to_frame(runs).join(published_mrr.rename("published"), on=["dataset", "model_title"])

# MINERVA's published value is for tail queries only, so we read its run in the same way.
for index, name in frame.query("model == 'minerva'")["run"].items():
    tails_only = results.get(runs_by_name[name], "tails")
    frame.loc[index, ["mrr", "label"]] = tails_only.metrics["mrr"], tails_only.label

frame["difference"] = frame["mrr"] - frame["published"]
frame["title"] = frame["model_title"] + " on " + frame["graph"]
margin = 0.05  # a run is near a published MRR if it is at most this far below it

# %% tags=["answer", "remove-input"]
far_below = frame[frame["difference"] < -margin]
Prose(
    f"Of the {len(frame)} published baseline MRRs, our runs exceed {(frame['difference'] > 0).sum()}, fall short of "
    f"{frame['difference'].between(-margin, 0).sum()} by at most {margin}, and fall short of {len(far_below)} by more: "
    + ("; ".join(f"{row.title} ({row.difference:+.3f})" for row in far_below.itertuples()) or "none")
    + "."
)

# %% [markdown] tags=["answer"]
# Most of these runs are short and use a recipe of ours, so they neither reproduce nor refute a published value.

# %% [markdown]
# ## The experiment
#
# The Complex-InversE paper does not train most of its baselines: it copies their values from earlier papers. We train
# every one of them, and [the gallery](47_gallery.ipynb) describes each model. DistMult, ComplEx and SimplE use the
# settings in the Complex-InversE authors' code, and TransE uses [its own recipe](70_transe.ipynb).
#
# The other models have *short runs* under a recipe of ours, which take minutes where their authors took hours. We
# tried a few settings for each on the validation split. Our recipe uses training methods that are newer than those
# papers, so a higher MRR may show only that training has improved, and a lower one only that the run was short. No
# verdict rests on these runs. The table lists the keywords that `kgelib.train` needs to repeat each.

# %% tags=["hide-output"]
quoted = frame[frame["experiments"].map(lambda names: "quoted-models" in names)]
overrides = [
    ", ".join(f"{key}={value}" for key, value in runs_by_name[name].overrides.items())
    for name in quoted["run"]
]
Table(
    pd.DataFrame({"run": quoted["title"], "recipe": quoted["recipe"], "overrides": overrides}),
    "Each run's recipe, and the settings that it overrides.",
    "quoted-settings",
)

# %% [markdown]
# ## Our MRR against the published one

# %%
columns = {
    "graph": "graph",
    "model_title": "model",
    "label": "status",
    "published": "published",
    "mrr": "ours",
}
by_graph = frame.set_index("dataset").loc[list(PAPER_GRAPHS)]
Table(
    by_graph[[*columns, "difference"]].rename(columns=columns),
    "Filtered test MRR. The difference is our value minus the published one.",
    "quoted-models",
    formats={"difference": "+z.3f"},
)

# %% [markdown]
# Three rows need care. R-GCN's published values in Table 3 are those of an *ensemble*, which combines its scores with
# DistMult's, whereas ours are of R-GCN alone. MINERVA is evaluated on tail queries only, as its authors evaluate it,
# and those are [the easier side](48_pitfalls.ipynb). D4-Gumbel's published MRR on WN18RR is
# [corrected for a misprint](40_results.ipynb).
#
# ## Would longer training close the gaps?
#
# We plot the validation curve of each run that ends further than `margin` below its published MRR. We also plot R-GCN
# and MINERVA, whose published runs are far larger than ours.

# %%
selected = frame[frame["model"].isin(["rgcn", "minerva"]) | (frame["difference"] < -margin)]
history = results.to_history_frame(runs_by_name[name] for name in selected["run"])

row_count = (len(selected) + 1) // 2
figure, panels = canvas(row_count, 2, height=2.1 * row_count)
figure.set_figwidth(5.2)
for axes, run in zip(panels.flat, selected.itertuples(), strict=False):
    curve = history[history["run"] == run.run].dropna(subset="valid_mrr")
    sns.lineplot(curve, x="epoch", y="valid_mrr", marker="o", ax=axes)
    axes.plot(run.best_epoch, run.valid_mrr, "ko", markersize=11, fillstyle="none")
    if run.model != "minerva":  # validation ranks both sides, and MINERVA's published value does not
        axes.axhline(run.published, color="0.3", linestyle="--", marker="")
    axes.set(title=run.title, ylabel="validation MRR")
    axes.margins(0.1)
    axes.locator_params("x", integer=True, nbins=5)
for axes in panels.flat[len(selected) :]:
    axes.remove()
Picture(
    figure,
    "Validation MRR over head and tail queries. A ring marks the tested checkpoint, and a dashed line the "
    "published test MRR.",
    "quoted-curves",
    alt_text="Validation MRR against the epoch, with one panel for each selected run.",
)

# %% [markdown]
# The next table estimates the cost of a full run. For R-GCN and MINERVA, `make speed` timed training at their authors'
# size on two idle cores. For any other short run, we multiply its fastest epoch by the 1,000 epochs that the
# Complex-InversE authors allow a baseline.


# %%
def describe_full_run(run):
    """Return the estimated duration of a full run of the row `run`, and what the estimate rests on."""
    if timing := results.get_speed_record(f"full-{run.model}-{run.dataset}"):
        return f"{format_duration(timing['results']['kgelib']['seconds'])}: {timing['what']}"
    if run.status == "full run":
        return "this is a full run"
    epoch_seconds = history.loc[history["run"] == run.run, "seconds"].min()
    threads = results[runs_by_name[run.run]].record["threads"]
    return f"{format_duration(1000 * epoch_seconds)}: 1,000 epochs at this run's speed (threads: {threads})"


costs = selected[["title", "trained_epochs", "valid_mrr"]].set_axis(
    ["run", "epochs", "validation MRR"], axis=1
)
costs["a full run"] = list(map(describe_full_run, selected.itertuples()))
Table(costs, "The plotted runs, and the estimated duration of a full run.", "full-runs")

# %% [markdown]
# ## A level curve does not prove convergence
#
# Our short recipes lower the learning rate towards zero over the course of a run. The last epochs therefore change
# little, and the curve levels off whether or not a longer run would do better. A live run shows this: we train HolE on
# `family` for two lengths, each with its own complete schedule.

# %% tags=["live", "nbval-ignore-output"]
rows = []
for epoch_count in 6, 16:
    settings = {"dim": 64, "epochs": epoch_count, "validate_every": 1}
    trained = kgelib.train("family", "hole", "fast", progress=False, **settings)
    curve = pd.DataFrame(trained.record["history"])["valid_mrr"]
    rows.append((epoch_count, curve.diff().max(), curve.diff().iloc[-1], curve.iloc[-1]))

lengths = pd.DataFrame(
    rows, columns=["epochs", "largest gain in an epoch", "gain in the last epoch", "final value"]
)
assert (lengths["gain in the last epoch"] < lengths["largest gain in an epoch"] / 5).all()
assert lengths["final value"][1] > lengths["final value"][0] + 0.005
Table(lengths, "Validation MRR of HolE on family. Both curves level off, at different values.", "quoted-live")
