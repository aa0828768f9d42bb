# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # TransE by MapReduce
#
# **When the triples are divided among workers, which way of merging their results retains one thread's quality?**
#
# *MapReduce* is a pattern for parallel computing. The *map* step processes each part of the data independently, and
# emits pairs of a key and a value. The *reduce* step merges all values that have the same key. The paper of
# [the previous chapter](70_transe.ipynb) applies this pattern to TransE, and names four strategies for merging.
# Three train each part by stochastic gradient descent (SGD) and merge the vectors: `random`, `average` and `mini-loss`.
# The fourth, batch gradient descent (`bgd`), sums the parts' gradients. A part is called a *shard*.

# %% tags=["parameters"]
dataset = "family"  # for the live runs
model = "transe"  # or a trilinear model, such as "distmult"
shards = 4
epochs = 200
seed = 0
records = "book/results"

# %%
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import seaborn as sns
import torch

import kgelib
from kgelib.evaluation import tasks
from kgelib.experiments.catalogue import list_runs
from kgelib.experiments.results import Results
from kgelib.experiments.verdicts import evaluate_claims
from kgelib.kernels.margin import FOR_TAIL
from kgelib.kernels.simd import create_aligned_zeros
from kgelib.report import COLOURS, Picture, Prose, Table, canvas, log_scale, show
from kgelib.training import mapreduce

results = Results(records)
strategies = ["random", "average", "mini-loss", "bgd"]


def describe_changes(run):
    """Return the settings of `run` other than its strategy and shards, such as "syncs 10"."""
    return ", ".join(
        f"{key} {value}" for key, value in run.overrides.items() if key not in ("strategy", "shards")
    )


catalogue = {run.name: run for run in list_runs("mapreduce")}
runs = results.to_frame(catalogue.values()).fillna({"strategy": "one thread"})
runs["changes"] = runs["run"].map(catalogue).map(describe_changes)
default_runs = runs[runs["changes"] == ""]
claims = evaluate_claims(results, "mapreduce")

# %% tags=["answer", "remove-input"]
means = default_runs.query("dataset == 'fb15k'").groupby(["shards", "strategy"])["entity_hits@10"].mean()
listed = {count: ", ".join(f"{name} {means[count, name]:.3f}" for name in strategies) for count in (4, 16)}
Prose(
    f"On FB15k, one thread has an entity Hits@10 of {means[1, 'one thread']:.3f}. With one merge per epoch, "
    f"the strategy that does best on 16 shards is {means[16].idxmax()}. On 4 shards the results are {listed[4]}; on 16 "
    f"they are {listed[16]}.",
    " ".join(f"“{row.claim.removesuffix('.')}”: {row.verdict}." for row in claims.itertuples()),
)

# %% [markdown]
# ## One round
#
# The training triples are divided into *shards* of equal size. In a *round*, every shard starts from the same
# embedding table, trains a copy of it, and returns the rows that it changed. The *key* of a row is its entity or
# relation, and a key that several shards return is in *conflict*.

# %% tags=["hide-input"]
figure, axes = canvas(height=3.8)


def draw_box(x, y, text, colour, sources=()):
    """Draw `text` in a box at (x, y), with an arrow from each of the boxes `sources`, and return the box."""
    frame = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": colour}
    box = axes.text(x, y, text, ha="center", va="center", size=12, bbox=frame)
    for source in sources:
        arrow = {
            "arrowstyle": "->",
            "color": "0.2",
            "patchA": source.get_bbox_patch(),
            "patchB": box.get_bbox_patch(),
        }
        axes.annotate("", (0.5, 0.5), (0.5, 0.5), box, source, arrowprops=arrow)
    return box


start = draw_box(0.5, 0.93, "the round's embeddings", COLOURS[0])
workers = [
    draw_box(
        0.17 + 0.33 * index,
        0.64,
        f"MAP: train on shard {index + 1}\nchanged keys: {keys}",
        COLOURS[1],
        [start],
    )
    for index, keys in enumerate(["a, b, r", "b, c, r", "d, r"])
]
merge = draw_box(0.5, 0.31, "REDUCE: one row for each key", COLOURS[2], workers)
draw_box(0.5, 0.06, "the next round's embeddings", COLOURS[0], [merge])
axes.set_axis_off()
Picture(
    figure,
    "One round on three shards. The keys b and r conflict; a, c and d do not.",
    "mapreduce",
    alt_text="A flow chart: the embeddings go to three map tasks, whose changed rows go to one reduce step.",
)

# %% [markdown]
# The paper names its four strategies but describes none, so these definitions are ours. Let $x$ be a key's vector at
# the start of the round, and let $s$ range over the $n$ shards that changed the key.
#
# | `strategy` | map, on shard $s$ | reduce |
# | --- | --- | --- |
# | `random` | [Algorithm 1](70_transe.ipynb)'s SGD steps give a vector $x_s$ | one $x_s$, chosen at random |
# | `average` | the same | the mean $\frac1n \sum_s x_s$ |
# | `mini-loss` | the same, and the mean loss $\ell_s$ of the key's triples | the $x_s$ with the least $\ell_s$ |
# | `bgd` | the sum $g_s$ of the gradients, all taken at $x$ | the sum $g = \sum_s g_s$, then one update |
#
# The first three use *stochastic gradient descent* (SGD), which updates the vectors after every triple. The last is
# *batch gradient descent*, which updates them once per round. With the L1 norm, the gradient of the energy
# $\lVert \mathbf h + \mathbf r - \mathbf t \rVert$ is $\operatorname{sign}(\mathbf h + \mathbf r - \mathbf t)$ with
# respect to $\mathbf h$ and $\mathbf r$, and its negative with respect to $\mathbf t$.

# %%
margin, learning_rate = 1.0, 0.01


def map_shard(table, examples, strategy):
    """Return {key: (vector, mean loss)} for the keys that `examples` change. For bgd, vector is minus the gradient."""
    rows, descent = table.copy(), np.zeros_like(table)
    losses, use_counts = defaultdict(float), Counter()
    for head, relation, tail, replacement, replaces_tail in examples:
        true = [head, relation, tail]
        false = [head, relation, replacement] if replaces_tail else [replacement, relation, tail]
        true_error, false_error = (rows[h] + rows[r] - rows[t] for h, r, t in (true, false))
        loss = margin + abs(true_error).sum() - abs(false_error).sum()
        use_counts.update([*true, replacement])
        if loss > 0:
            gradients = np.sign(
                [true_error, true_error, -true_error, -false_error, -false_error, false_error]
            )
            if strategy == "bgd":
                np.subtract.at(descent, true + false, gradients)
            else:
                np.subtract.at(rows, true + false, learning_rate * gradients)
            for key in [*true, replacement]:
                losses[key] += loss
    output = descent if strategy == "bgd" else rows
    return {key: (output[key], losses[key] / use_counts[key]) for key in losses}


rng = np.random.default_rng(0)
reducers = {
    "random": lambda vectors, losses: vectors[rng.integers(len(vectors))],
    "average": lambda vectors, losses: np.mean(vectors, axis=0),
    "mini-loss": lambda vectors, losses: vectors[np.argmin(losses)],
    "bgd": lambda vectors, losses: np.sum(vectors, axis=0),
}

# %% [markdown]
# We run one round on four shards with these functions and with kgelib's compiled ones, from the same table and the
# same corruptions, and compare every merged row. The two implementations of `random` draw different random numbers,
# so for that strategy we check that each result is one of the shards' vectors.

# %%
family = kgelib.load_graph("family")
key_count = len(family.entities) + len(family.relations)  # relations follow entities in one table
table = create_aligned_zeros(key_count, 1, 16)
table[:] = rng.normal(0, 0.25, table.shape)
family_shards = mapreduce.split_into_shards(family.train[:400], 4, np.full(len(family.relations), 0.5))

for strategy, reduce_values in reducers.items():
    task = mapreduce.Round(strategy, 1, margin, learning_rate, 0, 0, 400)  # L1 norm, seed 0, triples 0 to 400
    expected = create_aligned_zeros(*table.shape)
    outputs = [mapreduce.map_shard(shard, table, task) for shard in family_shards]
    writer_counts = mapreduce.reduce_keys(strategy, outputs, 0, key_count, expected)

    values_by_key = defaultdict(list)
    for shard in family_shards:
        sampled = mapreduce.sample_round_examples(
            shard, table, task
        ).tolist()  # the last id also holds the flag FOR_TAIL
        examples = [(*triple, last % FOR_TAIL, last >= FOR_TAIL) for *triple, last in sampled]
        for key, value in map_shard(table[:, 0], examples, strategy).items():
            values_by_key[key].append(value)

    assert sorted(values_by_key) == np.flatnonzero(writer_counts).tolist() and writer_counts.max() == 4
    for key, values in values_by_key.items():
        vectors, losses = zip(*values, strict=True)
        merged = reduce_values(vectors, losses)
        if strategy == "random":
            assert all(
                any(np.allclose(row, x, atol=1e-5) for x in vectors) for row in (merged, expected[key, 0])
            )
        else:
            assert np.allclose(merged, expected[key, 0], atol=1e-5)

# %% [markdown]
# An epoch is one round, unless the setting `syncs` asks for more. The three SGD strategies use the same settings as
# one thread. `bgd` applies $g$ with *Adagrad*, which divides each component's step by the root of the sum of its past
# squared gradients. It needs that, because a key's summed gradient grows with the key's number of triples. Where `bgd`
# beats one thread, the cause may therefore be Adagrad. Rows marked `optimizer sgd` use the plain update.
#
# ## The experiment
#
# Every run is TransE under the recipe `margin`. The *default* runs cross the four strategies with the numbers of
# shards, and the others change one or two further settings. All results below are means over the recorded seeds.

# %%
assert (runs["status"] == "full run").all()


def join_unique(values):
    """Return the distinct `values` in one string, in ascending order."""
    return ", ".join(map(str, sorted(set(values))))


grid = runs.replace({"changes": {"": "default"}}).groupby(["graph", "changes"], sort=False)
grid = grid.agg(
    strategies=("strategy", join_unique),
    shards=("shards", join_unique),
    seeds=("seed", join_unique),
    runs=("run", "size"),
)
Table(grid.reset_index(), "The recorded runs. Not every combination has every seed.", "mapreduce-grid")


# %%
def plot_by_shards(frame, panel_columns, caption, name, hue="strategy"):
    """Show the mean of each of `panel_columns` ({title: column}) against shards, as a figure and as a table."""
    tidy = frame.rename(columns={column: title for title, column in panel_columns.items()})
    tidy = tidy.melt([hue, "shards"], tidy.columns.intersection(panel_columns), "measure").dropna()
    titles = [title for title in panel_columns if title in set(tidy["measure"])]
    figure, panels = canvas(len(titles), height=0.6 + 2.1 * len(titles), sharex=True)
    figure.set_figwidth(5.5)
    order = strategies if hue == "strategy" else list(tidy[hue].unique())
    for axes, title in zip(panels, titles, strict=True):
        panel = tidy[tidy["measure"] == title]
        lines = {
            "hue": hue,
            "hue_order": order,
            "style": hue,
            "style_order": order,
            "markers": True,
            "dashes": False,
        }
        lines |= {"markersize": 7, "err_style": "bars", "err_kws": {"fmt": "none"}}
        sns.lineplot(
            panel[panel[hue].isin(order)], x="shards", y="value", errorbar=("pi", 100), ax=axes, **lines
        )
        if len(baseline := panel.loc[panel[hue] == "one thread", "value"]):
            axes.axhline(baseline.mean(), color="black", linestyle="--", marker="", label="one thread")
        axes.get_legend().remove()
        log_scale(axes, "x")
        axes.set(title=title, ylabel="", xticks=sorted(tidy["shards"].unique()))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    alt_text = f"Line charts with one line per {hue}, against the number of shards: {'; '.join(titles)}."
    numbers = tidy.pivot_table("value", ["measure", hue], "shards").loc[titles].reset_index()
    show(
        (
            Picture(figure, caption, name, alt_text=alt_text),
            Table(numbers, "The plotted means, by shards.", name),
        )
    )


# %% [markdown]
# ## How often keys conflict
#
# Each record counts how many keys were changed by exactly 0, 1, 2, ... shards, summed over its rounds. The conflict
# rate is the fraction of the changed keys that two or more shards changed.

# %%
conflicts = default_runs.query("strategy == 'average'").copy()
for kind in ("entities", "relations"):
    histograms = [results[catalogue[name]].record["writers"][kind] for name in conflicts["run"]]
    conflicts[kind] = [sum(counts[2:]) / sum(counts[1:]) for counts in histograms]
assert (conflicts.query("shards == 1")[["entities", "relations"]] == 0).all(axis=None)
panel_columns = {"conflict rate of entities": "entities", "conflict rate of relations": "relations"}
plot_by_shards(
    conflicts, panel_columns, "Conflict rates over a run of the strategy average.", "conflicts", "graph"
)

# %% [markdown]
# Where $n$ shards change a key, `random` and `mini-loss` discard the work of $n - 1$ of them, and `average` keeps
# $1/n$ of each shard's step. `bgd` discards nothing, and its round does not depend on the number of shards. Its line in
# the next figures varies only through rounding, and where its points average different sets of seeds.
#
# ## Quality against the number of shards
#
# The measures are those of [the three tasks](70_transe.ipynb). Relation prediction appears twice, by the raw score and
# by a *centred* score that the next section explains. Where a setting has several seeds, a vertical bar spans them.

# %%
task_columns = {
    "entity Hits@10": "entity_hits@10",
    "relation Hits@1": "relation_hits@1",
    "centred relation Hits@1": "relation_centered_hits@1",
    "accuracy": "classification_accuracy",
}
for name in ("fb15k", "nell-995"):
    caption = f"Test results on {results.get_dataset_title(name)}."
    plot_by_shards(default_runs[default_runs["dataset"] == name], task_columns, caption, f"shards-{name}")

# %% [markdown]
# The test split of NELL-995 contains entities that occur in no training triple, so the model has learnt nothing about
# them. The next figure omits their triples.

# %%
nell = default_runs.query("dataset == 'nell-995'")
seen_columns = {title: column.replace("_hits", "_seen_hits") for title, column in task_columns.items()}
seen_columns["accuracy"] += "_seen"
test_count = results.get_dataset_statistics("nell-995")["data"]["test"]
caption = (
    f"NELL-995, on the {nell['seen_triples'].max():,.0f} of {test_count:,} test triples with known entities."
)
plot_by_shards(nell, seen_columns, caption, "shards-nell-995-seen")

# %% [markdown]
# WN11 and FB13 are benchmarks for triple classification, and include their own false triples.

# %%
accuracies = default_runs.pivot(
    index=["strategy", "shards", "seed"], columns="graph", values="classification_accuracy"
)
panel_columns = {f"accuracy on {title}": title for title in ("WN11", "FB13")}
plot_by_shards(
    accuracies.reset_index(), panel_columns, "Triple classification on WN11 and FB13.", "shards-accuracy"
)

# %% [markdown]
# Runs that differ only in their random seed give different results, which we call *seed noise*. A difference between
# two strategies that is smaller than these ranges may be due to chance.

# %%
by_task = runs.rename(columns={column: title for title, column in task_columns.items()})
task_titles = [title for title in task_columns if title in by_task]
single = by_task.query("strategy == 'one thread'").groupby("graph", sort=False)
noise = (single[task_titles].max() - single[task_titles].min()).assign(seeds=single.size())
Table(noise.reset_index(), "The range of one thread's test results over the seeds.", "mapreduce-seed-noise")

# %% [markdown]
# ## Closing the gap
#
# Two remedies could bring an SGD strategy closer to one thread. A higher learning rate compensates for the shorter
# steps of `average`, and more rounds per epoch (`syncs`) give the shards less time to diverge. The rows with
# `optimizer sgd` are plain batch gradient descent, at one thread's learning rate.

# %%
titles = {"valid_mrr": "validation MRR", "mr": "entity mean rank", "mrr": "entity MRR"}
training = (runs["strategy"] + ", " + runs["changes"]).str.removesuffix(", ").rename("training")
for name in ("fb15k", "nell-995"):
    selected = by_task[
        (runs["dataset"] == name) & ((runs["shards"] == 4) | (runs["strategy"] == "one thread"))
    ]
    summary = selected.groupby(training)[[*titles, *task_titles]].mean().rename(columns=titles).reset_index()
    caption = f"{results.get_dataset_title(name)} on 4 shards: validation MRR, and test results."
    show((Table(summary, caption, f"shards-4-{name}", formats={"entity mean rank": ",.0f"}),))

# %%
selected = runs[
    runs["dataset"].isin(["wn11", "fb13"]) & (runs["shards"].isin([4, 16]) | (training == "one thread"))
]
summary = selected.groupby(["shards", training, "graph"])["classification_accuracy"].agg(
    lambda values: f"{values.mean():.3f} ({len(values)})"
)
caption = "Mean test accuracy, with the number of seeds in parentheses."
Table(summary.unstack().reset_index(), caption, "shards-accuracy-syncs")

# %% [markdown]
# ## Why sharding seems to improve relation prediction
#
# By the raw score, some sharded runs on FB15k predict relations much better than one thread does. This is an artefact
# of the loss. Training corrupts only entities, so each term of the margin loss compares two triples of the *same*
# relation. Adding a constant to all scores of one relation leaves the loss unchanged, and so nothing makes the scores of
# different relations comparable.
#
# SGD makes a relation's vector overshoot the mean of $\mathbf t - \mathbf h$, and it does so more for frequent
# relations. Their true triples get larger distances, so rare relations with short vectors are ranked above them.
# Averaging over shards takes shorter steps and overshoots less. The FB15k table of the previous section confirms this: a higher learning rate
# removes the advantage that `average` has by the raw score.
#
# The *centred* score removes the offset. It subtracts from each relation's score the mean score $\mu_r$ of that
# relation's training triples. We chose it on validation data, and the verdicts on relation prediction use it.
#
# $$\tilde s(h, r, t) = s(h, r, t) - \mu_r$$

# %% tags=["live", "nbval-ignore-output"]
common = {"model": model, "recipe": "margin", "epochs": epochs, "seed": seed, "progress": False}
one_thread = kgelib.train(dataset, **common)
graph = one_thread.graph

train_scores = pd.Series(one_thread.score(graph.decode_triples(graph.train)))
offsets = train_scores.groupby(graph.train[:, 1]).mean().reindex(range(len(graph.relations)), fill_value=0)
assert np.allclose(offsets, tasks.compute_mean_relation_scores(one_thread.module, graph), atol=1e-3)

raw_hits = one_thread.evaluate_relations()["hits@1"]
centred_ranks = tasks.compute_relation_rank_counts(
    one_thread.module, graph, graph.test, offsets.to_numpy()
).compute_ranks()
Prose(
    f"In a live run on {graph.name}, the relations' mean scores range from {offsets.min():.2f} to {offsets.max():.2f}. "
    f"Centring changes relation Hits@1 from {raw_hits:.3f} to {(centred_ranks <= 1).mean():.3f}."
)

# %% [markdown]
# ## Loss against time
#
# Each shard measures the loss on its own copy of the table while it trains that copy, before the merge. The time axis
# multiplies the epoch by the seconds that one epoch took on an otherwise idle machine, on two threads for the
# strategies and on one for the baseline.

# %%
selected = default_runs.query("dataset == 'fb15k' and (shards == 4 or strategy == 'one thread')")
history = results.to_history_frame(selected["run"].map(catalogue)).merge(selected[["run", "strategy"]])
history = history.groupby(["strategy", "epoch"], as_index=False)["loss"].mean()
timing = results.get_speed_record("transe-threads")
timed_names = {name: f"{name}, 4 shards" for name in strategies} | {"one thread": "Algorithm 1"}
epoch_seconds = {name: timing["results"][timed_name]["seconds"] for name, timed_name in timed_names.items()}
history["seconds"] = history["epoch"] * history["strategy"].map(epoch_seconds)

figure, panels = canvas(columns=2, height=3.6, sharey=True)
figure.set_figwidth(5.5)
palette = dict(zip(timed_names, [*COLOURS[:4], "black"], strict=True))
for axes, x in zip(panels, ("epoch", "seconds"), strict=True):
    lines = {
        "hue": "strategy",
        "hue_order": list(palette),
        "style": "strategy",
        "palette": palette,
        "marker": "",
    }
    sns.lineplot(history, x=x, y="loss", ax=axes, **lines)
    axes.get_legend().remove()
    log_scale(axes, "x")
    log_scale(axes, "y")
panels[0].set(ylabel="mean training loss")
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
picture = Picture(
    figure,
    f"FB15k on 4 shards. Epochs were timed on {timing['processor']}, Python {timing['versions']['python']}.",
    "mapreduce-loss",
    alt_text="The training loss of the four strategies and of one thread, falling against epochs and against seconds.",
)
numbers = history.pivot(index="strategy", columns="epoch", values="loss")[[10, 100, history["epoch"].max()]]
numbers = numbers.add_prefix("loss at epoch ").assign(**{"seconds per epoch": pd.Series(epoch_seconds)})
table = Table(
    numbers.reset_index(), "Points of those curves.", "mapreduce-loss", formats=dict.fromkeys(numbers, ".4f")
)
show((picture, table))

# %% [markdown]
# ## Live runs
#
# We repeat the comparison on a small graph. On one shard no key can conflict, so an SGD strategy must give exactly the
# weights of Algorithm 1.

# %% tags=["live", "nbval-ignore-output"]
one_shard = kgelib.train(graph, strategy="average", shards=1, **common)
assert torch.equal(one_thread.module.entity, one_shard.module.entity)

live = {"one thread": one_thread} | {
    name: kgelib.train(graph, strategy=name, shards=shards, **common) for name in strategies
}
metric_titles = {"mrr": "MRR", "hits@1": "Hits@1", "hits@3": "Hits@3", "hits@10": "Hits@10"}
metrics = pd.DataFrame([trained.evaluate() for trained in live.values()], index=list(live))
metrics = metrics[list(metric_titles)].rename(columns=metric_titles).reset_index(names="training")
Table(metrics, f"Filtered test metrics of the live runs, on {shards} shards.", "mapreduce-live")

# %% [markdown]
# ## The paper's claims about quality
#
# The paper claims results that are comparable to one thread's, and gives no threshold. Each line of evidence states
# ours, and compares means over seeds. Where a claim covers several strategies or settings, the validation data of its
# own task selects one. [The verdict chapter](05_verdict.ipynb) states the rules.

# %%
Table(claims[["claim", "source", "verdict", "evidence"]], "The claims about quality.", "verdicts-mapreduce")
