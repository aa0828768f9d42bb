# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Rare entities and relations
#
# **Do dropout and early stopping help where training data is scarce, and do they help most there?**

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
from kgelib.evaluation.statistics import run_paired_test
from kgelib.experiments.catalogue import create_ablation_run, create_main_run
from kgelib.experiments.dataset_statistics import compute_test_triple_features, group_by_frequency
from kgelib.experiments.on_demand import SmallScaleResults
from kgelib.experiments.results import Results
from kgelib.experiments.verdicts import evaluate_claims
from kgelib.report import Picture, Prose, Table, canvas, log_scale

results = Results(records)

# %% tags=["answer", "remove-input"]
ranks_with = results.get(create_ablation_run(dropout=0.2, epochs=1500), "best").ranks
ranks_without = results.get(create_ablation_run(dropout=0, epochs=1500), "last").ranks
triple_gains, clauses = (1 / ranks_with - 1 / ranks_without).mean(axis=1), []
for kind in "entity", "relation":
    is_rare = group_by_frequency(results.get_test_triple_features("fb15k")[kind])[0]
    clauses.append(
        f"{triple_gains[is_rare].mean():+.3f} on triples with a rare {kind}, against "
        f"{triple_gains[~is_rare].mean():+.3f} on the others"
    )
    assert 0 < triple_gains[is_rare].mean() < triple_gains[~is_rare].mean()
Prose(f"They help less there than elsewhere: on FB15k they change the MRR by {', and by '.join(clauses)}.")

# %% [markdown]
# The paper introduces dropout and early stopping to keep the model from overfitting entities and relations that have
# few training triples, but it reports only averages over the test split. It does not claim that the gain is *larger* on
# rare entities or relations. That question is the book's own: we ask it because a larger gain would support the paper's
# explanation.
#
# ## Grouping test triples by frequency
#
# The *frequency* of an entity or a relation is the number of training triples in which it occurs. We give each test
# triple two frequencies: that of its rarer entity, and that of its relation. For each, we sort the test triples and cut
# them after 5%, 25% and 50%, keeping equal frequencies together. *Rare* means the first of these groups.


# %%
def assign_frequency_groups(frequencies):
    """Return each test triple's group, from 0 for the rarest 5% to 3 for the more frequent half."""
    return np.searchsorted(np.quantile(frequencies, [0.05, 0.25, 0.5], method="lower"), frequencies)


graph = kgelib.load_graph(dataset)
entity_counts = np.bincount(graph.train[:, [0, 2]].ravel(), minlength=len(graph.entities))
relation_counts = np.bincount(graph.train[:, 1], minlength=len(graph.relations))
heads, relations, tails = graph.test.T
frequencies = {
    "entity": np.minimum(entity_counts[heads], entity_counts[tails]),
    "relation": relation_counts[relations],
}

expected = compute_test_triple_features(graph)
for kind, values in frequencies.items():
    assert np.array_equal(values, expected[kind])
    assert np.array_equal(assign_frequency_groups(values) == 0, group_by_frequency(values)[0])

# %% [markdown]
# The benchmarks' frequencies are recorded by the same function, in the same order as each run's test ranks. We can
# therefore build a frame with one row for each test triple and each kind of frequency.


# %%
def create_triple_frame(source, run, checkpoint="best"):
    """Return each test triple's frequency, group and mean reciprocal rank under `run`, for both kinds."""
    features, result = source.get_test_triple_features(run.dataset), source.get(run, checkpoint)
    return pd.concat(
        pd.DataFrame(
            {
                "by": kind,
                "graph": source.get_dataset_title(run.dataset),
                "status": result.label,
                "frequency": features[kind],
                "group": assign_frequency_groups(features[kind]),
                "mrr": (1 / result.ranks.astype(float)).mean(axis=1),
            }
        )
        for kind in ("entity", "relation")
    )


def format_range(values):
    """Return the smallest and the largest of `values` as text."""
    return f"{values.min():,}–{values.max():,}"


# %% [markdown]
# ## MRR by frequency
#
# These are Complex-InversE's runs in [Tables 3 and 4](40_results.ipynb), with the released trainer for Table 4.

# %%
recipes = {"fb15k": "paper", "wn18": "paper", "fb15k-237": "paper-1n", "wn18rr": "paper-1n"}
triples = pd.concat(create_triple_frame(results, create_main_run(*pair)) for pair in recipes.items())
groups = (
    triples.sort_values(["by", "group"], kind="stable")
    .groupby(["by", "graph", "status", "group"], sort=False)
    .agg(
        frequency=("frequency", format_range),
        median=("frequency", "median"),
        triples=("mrr", "size"),
        MRR=("mrr", "mean"),
    )
    .reset_index()
)
groups["median"] = groups["median"].clip(lower=1)  # a logarithmic axis cannot show an unseen entity's 0

figure, panels = canvas(2, height=5.4, sharey=True)
figure.set_figwidth(5)
for axes, (kind, rows) in zip(panels, groups.groupby("by"), strict=True):
    sns.lineplot(
        rows, x="median", y="MRR", hue="graph", style="graph", markers=True, ms=7, dashes=False, ax=axes
    )
    subject = "rarer entity" if kind == "entity" else "relation"
    axes.set(xlabel=f"training triples of the {subject}", ylabel="test MRR", ylim=(0, 1.03))
    log_scale(axes, "x")
    axes.get_legend().remove()
figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, columnspacing=1)
Picture(
    figure,
    "Complex-InversE on each group of test triples, plotted at the group's median frequency.",
    "mrr-by-frequency",
    alt_text="Test MRR against the frequency of the rarer entity (above) and of the relation (below), with a "
    "line for each benchmark.",
)

# %% tags=["hide-cell"]
table = groups.sort_values(["by", "graph", "group"]).drop(columns=["group", "median"])
Table(table, "The frequencies, size and test MRR of each group.", "mrr-by-frequency")

# %% [markdown]
# These curves do not isolate the effect of frequency, because the groups also differ in their kinds of relation and in
# their [leakage](35_patterns.ipynb). Comparing two models on the same group removes those differences.
#
# ## The gain by frequency
#
# We take two rows of [the ablation](50_ablation.ipynb): the full model, and the same model with neither dropout nor
# early stopping. The p-value is from that chapter's paired test.

# %%
with_both = create_ablation_run(dropout=0.2, epochs=1500), "best"
with_neither = create_ablation_run(dropout=0, epochs=1500), "last"


def create_gain_table(source, name):
    """Return the MRR that dropout and early stopping add in each frequency group, for the runs in `source`."""
    baseline = create_triple_frame(source, *with_neither)
    first_ranks, second_ranks = source.get(*with_both).ranks, source.get(*with_neither).ranks
    rows = []
    for (kind, _), group in baseline.groupby(["by", "group"]):
        gain, p_value = run_paired_test(first_ranks[group.index], second_ranks[group.index])
        p_text = "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"
        rows.append((kind, format_range(group["frequency"]), len(group), group["mrr"].mean(), gain, p_text))
    return Table(
        pd.DataFrame(rows, columns=["by", "frequency", "triples", "MRR without", "gain", "p-value"]),
        f"What dropout and early stopping add on {baseline['graph'].iloc[0]} ({baseline['status'].iloc[0]}).",
        name,
        formats={"gain": "+z.4f"},
    )


create_gain_table(results, "gain-by-frequency")

# %% [markdown]
# ## The same comparison, live
#
# `SmallScaleResults` trains a small version of both runs now, on `dataset`.

# %% tags=["live", "nbval-ignore-output"]
live = SmallScaleResults(dataset, epochs, seed, device)
if (dataset, epochs) == ("family", 100):
    assert live.get(*with_both).metrics["mrr"] > 0.75
create_gain_table(live, "gain-by-frequency-live")

# %% [markdown]
# ## Verdicts
#
# The verdicts follow [the rules of the verdict chapter](05_verdict.ipynb). Where the source is this book, the statement
# is our own hypothesis, and its failure refutes nothing that the paper says.

# %%
claims = evaluate_claims(results, "rare")
Table(claims[["claim", "source", "verdict", "evidence"]], "Rare entities and relations.", "verdicts-rare")
