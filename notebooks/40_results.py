# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Results on the benchmarks
#
# **Do the published results reproduce, and does Complex-InversE beat its baselines?**

# %% tags=["parameters"]
dataset = "family"  # for the live runs
epochs = 100
seed = 0
device = "cpu"
records = "book/results"

# %%
import numpy as np
import pandas as pd
import seaborn as sns

import kgelib
from kgelib.experiments import published
from kgelib.experiments.catalogue import EXPERIMENTS, create_baseline_run, create_main_run
from kgelib.experiments.dataset_statistics import PAPER_GRAPHS
from kgelib.experiments.hypothesis_tests import METRIC_TITLES, TOLERANCE
from kgelib.experiments.on_demand import SmallScaleResults
from kgelib.experiments.reproduction import describe_reproduction
from kgelib.experiments.results import Results
from kgelib.experiments.verdicts import evaluate_claims
from kgelib.report import COLOURS, Picture, Prose, Table, canvas, show

results, metrics = Results(records), list(METRIC_TITLES)

# %% tags=["answer", "remove-input"]
main_runs = results.to_frame(EXPERIMENTS["table-3"] + EXPERIMENTS["table-4"])
main_runs = main_runs.drop_duplicates(["dataset", "model"], keep="last").set_index(["dataset", "model_title"])
published_values = pd.concat({name: published.read_main_table(name) for name in PAPER_GRAPHS})
leads_measured, leads_published = (
    values.drop("Complex-InversE", level=1).rsub(values.xs("Complex-InversE", level=1), level=0) > 0
    for values in (main_runs[metrics], published_values.loc[main_runs.index])
)
Prose(
    describe_reproduction(results, "table-3"),
    describe_reproduction(results, "table-4"),
    f"Figure 5 shows Complex-InversE ahead of DistMult, ComplEx and SimplE in {leads_published.sum().sum()} of "
    f"{leads_published.size} comparisons by benchmark and metric; our runs confirm "
    f"{(leads_published & leads_measured).sum().sum()} of those leads and find "
    f"{(~leads_published & leads_measured).sum().sum()} others.",
)

# %% [markdown] tags=["answer"]
# Those comparisons give Complex-InversE more parameters than its baselines. On FB15k-237,
# [equal size and training](66_equal_training.ipynb) reverse its lead.
#
# ## The experiment
#
# A *baseline* is an earlier model against which a new one is compared. The paper copies its baselines' values from
# other papers; we call every value that is copied from a source *published*. We train Complex-InversE, and retrain
# its three closest baselines with the settings in its authors' code. A *full run* follows its recipe to the end or
# until the validation MRR stops improving. A *short run* is cut short or scaled down. The tables' other models have
# [short runs](45_quoted.ipynb), except TransE, and no verdict rests on them.
#
# For FB15k-237 and WN18RR the authors released a trainer that differs from their text, so Complex-InversE is run under
# [both recipes](25_training.ipynb): `paper` is the text's, and `paper-1n` is the released trainer. That trainer
# includes DistMult and ComplEx, so they use it on those two graphs. SimplE always uses the text's recipe.

# %%
recipes = {
    "fb15k": ["paper"],
    "wn18": ["paper"],
    "fb15k-237": ["paper", "paper-1n"],
    "wn18rr": ["paper", "paper-1n"],
}
baselines = ["distmult", "complex", "simple"]

runs = [create_main_run(name, recipe) for name in recipes for recipe in recipes[name]]
runs += [create_baseline_run(model, name) for name in recipes for model in baselines]
runs += EXPERIMENTS["quoted-models"]

# MINERVA's published values are for tail queries only, so we read its run in the same way.
run_results = {run.name: results.get(run, "tails" if run.model == "minerva" else "best") for run in runs}
frame = results.to_frame(runs).set_index("run")
frame[metrics] = [[run_results[name].metrics[metric] for metric in metrics] for name in frame.index]
frame["source"] = [run_results[name].label for name in frame.index]
frame.loc[(frame["model"] == "complex-inverse"), "source"] += ", " + frame["recipe"]

# %% [markdown]
# Each row of `frame` is one run with seed 0, tested at the checkpoint with the best validation MRR.
#
# ## How precise is a test metric?
#
# The test split is a sample, and another sample would give a slightly different MRR. The *bootstrap* estimates how
# different. It samples $n$ of the $n$ test triples with replacement, recomputes the metric, and repeats that 1,000
# times. The middle 95% of the values is the *95% interval*. Each run's record stores the rank of every test query, so
# this needs no model.

# %%
result = results[create_main_run("wn18rr")]
triple_mrr = (1 / result.ranks.astype(float)).mean(axis=1)  # of a triple's head and tail query
rng, n = np.random.default_rng(0), len(triple_mrr)
resampled_mrr = [triple_mrr[rng.integers(n, size=n)].mean() for _ in range(1000)]
low, high = np.quantile(resampled_mrr, [0.025, 0.975])

assert np.isclose(triple_mrr.mean(), result.record["test"]["mrr"])
assert np.allclose([low, high], result.intervals["mrr"])
Prose(
    f"On WN18RR the text's recipe has a test MRR of {triple_mrr.mean():.3f}, in the interval {low:.3f}–{high:.3f}."
)

# %% [markdown]
# ## Table 3: FB15k and WN18
#
# Each published row is followed by our run of that model. The difference is our MRR minus the published one. Every
# metric's interval and difference is listed after Table 4.


# %%
def create_main_table(name):
    """Return the published rows of the benchmark `name`, each followed by our runs of that model."""
    printed = published.read_main_table(name).assign(source="published")
    measured = frame[frame["dataset"] == name].set_index("model_title")
    expected_mrr = published.read_main_table(name, corrected=True)["mrr"]
    measured["MRR difference"] = measured["mrr"] - measured.index.map(expected_mrr)

    table = pd.concat([printed, measured]).loc[printed.index, ["source", *metrics, "MRR difference"]]
    number = published.get_table_number(name)
    return Table(
        table.rename(columns=METRIC_TITLES).reset_index(names="model"),
        f"Table {number}, {PAPER_GRAPHS[name]}. Filtered test metrics.",
        f"table-{number}-{name}",
        formats={"MRR difference": "+z.3f"},
    )


create_main_table("fb15k")

# %%
create_main_table("wn18")

# %% [markdown]
# ## Table 4: FB15k-237 and WN18RR

# %%
create_main_table("fb15k-237")

# %%
create_main_table("wn18rr")

# %% [markdown]
# D4-Gumbel's row for WN18RR is shown as published, but it cannot be right, because Hits@1 never exceeds MRR. Its last
# value is the MRR, and the other three belong one column to the right. All differences use the corrected row.
#
# ### Intervals

# %% tags=["hide-output"]
corrected = pd.concat({name: published.read_main_table(name, corrected=True) for name in recipes})
intervals = pd.DataFrame(
    [(name, metric, *run_results[name].intervals[metric]) for name in frame.index for metric in metrics],
    columns=["run", "metric", "low", "high"],
).join(frame[["dataset", "model_title", "source"]], on="run")
intervals = intervals.join(frame[metrics].stack().rename("value"), on=["run", "metric"])
intervals = intervals.join(corrected.stack().rename("published"), on=["dataset", "model_title", "metric"])
intervals["difference"] = intervals["value"] - intervals["published"]

[minerva] = (run for run in runs if run.model == "minerva")
assert intervals["value"].between(intervals["low"], intervals["high"]).all()
assert corrected.loc[("wn18rr", "D4-Gumbel")].tolist() == [0.486, 0.442, 0.505, 0.557]
assert np.isclose(frame.loc[minerva.name, "mrr"], (1 / results[minerva].ranks[:, 1]).mean())

intervals = intervals.assign(model=intervals["model_title"], metric=intervals["metric"].map(METRIC_TITLES))
show(
    tuple(
        Table(
            rows[["model", "source", "metric", "value", "low", "high", "difference"]],
            f"{PAPER_GRAPHS[name]}: our values, their 95% intervals, and their differences from the published ones.",
            f"intervals-{name}",
            formats={"difference": "+z.3f"},
        )
        for name, rows in intervals.groupby("dataset", sort=False)
    )
)

# %% [markdown]
# ### The models in Table 4 differ in size
#
# All four bilinear models have the same dimension, but [not the same number of parameters](30_complexity.ipynb).
# [A later chapter](66_equal_training.ipynb) gives them equal size, one training recipe and the same amount of tuning.
# This table puts its results on FB15k-237 beside those above.

# %%
bilinear = frame[(frame["dataset"] == "fb15k-237") & frame["model"].isin([*baselines, "complex-inverse"])]
bilinear = bilinear.drop_duplicates("model", keep="last").set_index("model")  # paper-1n for Complex-InversE
trials = results.to_frame(EXPERIMENTS["equal-training"]).query("dataset == 'fb15k-237' and seed == 0")
equal_size = trials.loc[trials.groupby("model")["valid_mrr"].idxmax()].set_index("model").loc[bilinear.index]

vector_counts = bilinear.index.map(lambda name: kgelib.MODELS[name].count_entity_parts())
sizes = pd.DataFrame(
    {
        "model": bilinear["model_title"],
        "size in Table 4": bilinear["dim"] * vector_counts,
        "MRR in Table 4": bilinear["mrr"],
        "equal size": equal_size["dim"] * vector_counts,
        "MRR at equal size": equal_size["mrr"],
    }
).set_index("model")
assert sizes["equal size"].nunique() == 1

margins = sizes.loc["Complex-InversE"] - sizes.drop("Complex-InversE").max()
assert margins["MRR in Table 4"] > 0 > margins["MRR at equal size"]
caption = "Parameters per entity, and the test MRR of our runs on FB15k-237."
conclusion = Prose(
    f"In Table 4's setting, Complex-InversE leads the best of these baselines by {margins['MRR in Table 4']:.3f}, "
    f"with {sizes.loc['Complex-InversE', 'size in Table 4']:,} parameters per entity against at most "
    f"{sizes['size in Table 4'].drop('Complex-InversE').max():,}. Equal size and training reverse that: it trails "
    f"{sizes['MRR at equal size'].idxmax()} by {-margins['MRR at equal size']:.3f}."
)
show((Table(sizes.reset_index(), caption, "table-4-sizes"), conclusion))

# %% [markdown]
# ### What it takes to reach the published MRR
#
# Where the released trainer falls short, we change one thing at a time: its dropout, its dimension, or the whole recipe
# to the text's. A change counts only if its *validation* MRR comes within the tolerance of the published value,
# because choosing on the test split would overstate the result. The changes of dropout and dimension are ours, not the
# paper's.

# %%
for name in "fb15k-237", "wn18rr":
    variants = [run for run in EXPERIMENTS["table-4-changes"] if run.dataset == name]
    trials = results.to_frame([create_main_run(name, "paper-1n"), *variants, create_main_run(name, "paper")])
    changed = trials[["recipe", "dropout", "dim"]]
    trials["change"] = [
        ", ".join(f"{key} {value}" for key, value in row[row != changed.iloc[0]].items()) or "none"
        for _, row in changed.iterrows()
    ]

    published_mrr = corrected.loc[(name, "Complex-InversE"), "mrr"]
    sufficient = trials[trials["valid_mrr"] >= published_mrr - TOLERANCE]
    descriptions = [f"{row.change} (test MRR {row.mrr:.3f})" for row in sufficient.itertuples()]
    columns = {"change": "change", "label": "status", "valid_mrr": "validation MRR", "mrr": "test MRR"}
    caption = f"The released trainer on {PAPER_GRAPHS[name]}, where the published MRR is {published_mrr:.3f}."
    conclusion = Prose(
        f"On {PAPER_GRAPHS[name]} the released trainer's test MRR differs from the published one by "
        f"{trials['mrr'][0] - published_mrr:+.3f}. Of the {len(trials) - 1} changes, validation puts "
        f"{len(sufficient)} within {TOLERANCE} of it: {'; '.join(descriptions) or 'none'}."
    )
    show((Table(trials[list(columns)].rename(columns=columns), caption, f"changes-{name}"), conclusion))

# %% [markdown]
# ## Figure 5: the lead over each baseline
#
# Figure 5 shows Complex-InversE's value minus each baseline's. The paper describes these only as percentages; we take
# differences in percentage points. Blue is a lead for Complex-InversE, and orange is a lead for the baseline.


# %%
def compute_leads(values):
    """Return Complex-InversE's lead in percentage points, from `values` indexed by benchmark and model."""
    subject, others = values.xs("Complex-InversE", level=1), values.drop("Complex-InversE", level=1)
    return 100 * others.rsub(subject, level=0).rename(columns=METRIC_TITLES)


assert np.isclose(compute_leads(corrected).loc[("fb15k", "SimplE"), "MRR"], 77.0 - 72.7)


def plot_leads(values, name, caption):
    """Return Figure 5 and its table for the metrics in `values`."""
    leads = compute_leads(values)
    groups = [(title, leads.loc[key]) for key, title in PAPER_GRAPHS.items()]

    figure, panels = canvas(4, height=9.5, height_ratios=[len(rows) for _, rows in groups])
    figure.set_figwidth(4.6)
    colormap = sns.blend_palette([COLOURS[1], "white", COLOURS[0]], as_cmap=True)
    for axes, letter, (title, rows) in zip(panels, "abcd", groups, strict=True):
        sns.heatmap(rows, vmin=-20, vmax=20, cmap=colormap, annot=True, fmt="+z.1f", cbar=False, ax=axes)
        axes.set(title=f"({letter}) {title}", ylabel=None)
        axes.tick_params(rotation=0)
        axes.grid(visible=False)
    label = "Complex-InversE's lead, in percentage points"
    figure.colorbar(axes.collections[0], ax=panels, location="bottom", extend="both", label=label, pad=0.02)

    alt_text = (
        "Four heat maps, one for each benchmark, of Complex-InversE's lead over each baseline in each metric."
    )
    table = leads.rename(index=PAPER_GRAPHS, level=0).reset_index(names=["graph", "model"])
    formats = dict.fromkeys(leads.columns, "+z.1f")
    return Picture(figure, caption, name, alt_text=alt_text), Table(table, caption, name, formats=formats)


picture, table = plot_leads(corrected, "figure-5-published", "Figure 5, from the published values.")
picture

# %% tags=["hide-cell"]
table

# %% [markdown]
# The same figure from our runs uses the released trainer in panels (c) and (d). As in the paper, MINERVA is evaluated
# on tail queries only, and the other models on both sides.

# %%
measured = frame.drop_duplicates(["dataset", "model"], keep="last")  # paper-1n where there are two recipes
measured = measured.set_index(["dataset", "model_title"]).loc[corrected.index]
labels = [
    (name, f"{title} †" if status == "short run" else title)
    for (name, title), status in measured["status"].items()
]
picture, table = plot_leads(
    measured[metrics].set_axis(pd.MultiIndex.from_tuples(labels)),
    "figure-5-ours",
    "Figure 5, from our runs. † marks a short run; the others are full runs.",
)
picture

# %% tags=["hide-cell"]
table

# %% [markdown]
# ## Our own question: tuned baselines
#
# The paper compares its model with baselines as earlier papers reported them. It makes no claim about *tuned* ones,
# whose settings were searched systematically, so this question is the book's own. The LibKGE project has published
# such results for the same models.

# %%
rows = []
for name, title in PAPER_GRAPHS.items():
    quoted, tuned = corrected.loc[name, "mrr"], published.read_source_values(published.TUNED, name)["mrr"]
    row = {"graph": title, "Complex-InversE, published": quoted["Complex-InversE"]}
    row["Complex-InversE, ours"] = measured.loc[(name, "Complex-InversE"), "mrr"]
    for baseline in "DistMult", "ComplEx":
        row |= {f"{baseline}, quoted": quoted[baseline], f"{baseline}, tuned": tuned[baseline]}
    rows.append(row)
comparison = pd.DataFrame(rows)

is_beaten = comparison["ComplEx, tuned"] > comparison.filter(like="Complex-InversE").max(axis=1)
caption = "Test MRR. The baselines' values are published: as the paper quotes them, and as LibKGE tuned them."
conclusion = Prose(
    f"Tuned ComplEx has a higher MRR than Complex-InversE, published or ours, on {is_beaten.sum()} of the "
    f"{len(comparison)} benchmarks."
)
show((Table(comparison, caption, "tuned-baselines"), conclusion))

# %% [markdown]
# ## The same comparison, live
#
# `SmallScaleResults` answers a request for a recorded run by training a small version of it now, on `dataset`. As in
# Table 3, only Complex-InversE has dropout. [The ablation](50_ablation.ipynb) separates dropout from the model.

# %% tags=["live", "nbval-ignore-output"]
live = SmallScaleResults(dataset, epochs, seed, device)
live_frame = live.to_frame(
    [*(create_baseline_run(model, "wn18") for model in baselines), create_main_run("wn18")]
)
if (dataset, epochs) == ("family", 100):
    assert live_frame["mrr"].iloc[-1] > 0.75
Table(
    live_frame[["model_title", "parameters", *metrics]].rename(
        columns=METRIC_TITLES | {"model_title": "model"}
    ),
    f"Test metrics of the four models on {live.graph.name} ({live_frame['label'][0]}).",
    "results-live",
)

# %% [markdown]
# ## Verdicts
#
# The verdicts follow [the rules of the verdict chapter](05_verdict.ipynb).

# %%
claims = evaluate_claims(results, "results")
columns, is_book_question = ["claim", "source", "verdict", "evidence"], claims["own_question"]
show(
    (
        Table(claims.loc[~is_book_question, columns], "The paper's claims.", "verdicts-results"),
        Table(claims.loc[is_book_question, columns], "The book's own questions.", "questions-results"),
    )
)
