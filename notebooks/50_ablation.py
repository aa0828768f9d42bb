# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The ablation
#
# **Do complex vectors, dropout and early stopping each improve the model?**

# %% tags=["parameters"]
dataset = "family"  # for the live runs
epochs = 100
seed = 0
device = "cpu"
records = "book/results"

# %%
from statistics import NormalDist

import numpy as np
import pandas as pd

from kgelib.evaluation.statistics import run_paired_test
from kgelib.experiments import published
from kgelib.experiments.catalogue import EXPERIMENTS, create_ablation_run
from kgelib.experiments.hypothesis_tests import METRIC_TITLES
from kgelib.experiments.on_demand import SmallScaleResults
from kgelib.experiments.reproduction import describe_reproduction
from kgelib.experiments.results import Results
from kgelib.experiments.verdicts import evaluate_claims
from kgelib.report import Picture, Prose, Table, canvas

results = Results(records)
claims = evaluate_claims(results, "ablation")

# %% tags=["answer", "remove-input"]
Prose(
    describe_reproduction(results, "table-5"),
    " ".join(f"“{row.claim.rstrip('.')}”: {row.verdict}." for row in claims.itertuples()),
)

# %% [markdown]
# ## The experiment
#
# An *ablation* removes the components of a method one at a time, to see what each contributes. Complex-InversE adds
# three to SimplE: [complex vectors](20_model.ipynb), [dropout and early stopping](25_training.ipynb). The paper's
# Table 5 adds the first two to SimplE separately, and removes each of the three from the full model. In a row's name,
# "+" means added and "–" means removed.
#
# Early stopping only selects a checkpoint, so the seven rows need four trainings, each read at its best checkpoint
# (with early stopping) or at its last (without). All are on FB15k, for 1,500 epochs with 10 negatives.
#
# Complex vectors also double the number of parameters, so a gain could come from size alone. Our last row is the
# *control* that the paper lacks: SimplE with dropout and early stopping, at twice the dimension.

# %%
variants = {  # name: (model, dropout, checkpoint)
    "SimplE": ("simple", 0, "last"),
    "SimplE+complex vectors": ("complex-inverse", 0, "last"),
    "SimplE+Dropout": ("simple", 0.2, "last"),
    "Complex-InversE – complex vectors": ("simple", 0.2, "best"),
    "Complex-InversE – Dropout": ("complex-inverse", 0, "best"),
    "Complex-InversE – Early-Stopping": ("complex-inverse", 0.2, "last"),
    "Complex-InversE": ("complex-inverse", 0.2, "best"),
}
runs = {
    name: (create_ablation_run(model, dropout, negatives=10, epochs=1500), checkpoint)
    for name, (model, dropout, checkpoint) in variants.items()
}
runs["SimplE of equal size"] = create_ablation_run("simple", 0.2, negatives=10, epochs=1500, dim=400), "best"


def create_metric_frame(named_results):
    """Return one row for each result in `named_results` and each metric, with its 95% interval."""
    return pd.DataFrame(
        [
            (name, result.label, title, result.metrics[metric], *result.intervals[metric])
            for name, result in named_results.items()
            for metric, title in METRIC_TITLES.items()
        ],
        columns=["model", "source", "metric", "value", "low", "high"],
    )


variant_results = {name: results.get(run, checkpoint) for name, (run, checkpoint) in runs.items()}
frame = create_metric_frame(variant_results)

for name, (run, checkpoint) in runs.items():  # the stored ranks must give the MRR that the run recorded
    recorded = results[run].record["test" if checkpoint == "best" else "test_last"]
    assert np.isclose(variant_results[name].metrics["mrr"], recorded["mrr"])

# %% [markdown]
# ## Table 5

# %%
printed = published.read_source_values(f"{published.PAPER}, Table 5", "fb15k").rename(columns=METRIC_TITLES)
measured = frame.pivot_table("value", ["model", "source"], "metric", sort=False).reset_index("source")
measured["MRR difference"] = measured["MRR"] - printed["MRR"]
table_5 = pd.concat([printed.assign(source="published"), measured]).loc[list(runs), measured.columns]
Table(
    table_5.reset_index(),
    "Table 5. The ablation on FB15k. The difference is our MRR minus the published one.",
    "table-5",
    formats={"MRR difference": "+z.3f"},
)

# %%
metric = "MRR"  # or "Hits@1", "Hits@3", "Hits@10"
points = frame[frame["metric"] == metric]

figure, axes = canvas(height=3.6)
figure.set_figwidth(5)
errors = points["value"] - points["low"], points["high"] - points["value"]
axes.errorbar(points["value"], points["model"], xerr=errors, fmt="o", capsize=3, label="our run")
axes.plot(printed[metric], printed.index, "s", color="C1", label="published")
axes.set(xlabel=f"test {metric}")
axes.invert_yaxis()
figure.legend(loc="outside upper right", ncols=2)
Picture(
    figure,
    f"Table 5's {metric}. The bars are 95% intervals.",
    "table-5",
    alt_text=f"A dot plot of our test {metric} and the published one for each variant of the ablation.",
)

# %% tags=["hide-cell"]
published_values = frame.join(printed.stack().rename("published"), on=["model", "metric"])["published"]
frame["difference"] = frame["value"] - published_values
caption = "Our values, their 95% intervals, and their differences from the published ones."
Table(frame, caption, "table-5-intervals", formats={"difference": "+z.3f"})

# %% [markdown]
# The published table disagrees with the paper's text in one respect. The text says that removing any component makes
# the model worse, but the row without complex vectors has higher Hits@3 and Hits@10 than the full model.
#
# ## Is a difference more than chance?
#
# Two models are tested on the same triples, and a triple that is hard for one is usually hard for the other. A *paired
# test* removes that shared variation. It takes the difference $\delta_i$ between the two models' reciprocal ranks on
# each of the $n$ test triples, and compares their mean $\bar\delta$ with its standard error:
#
# $$
# z = \frac{\bar\delta}{s_\delta / \sqrt n}
# $$
#
# where $s_\delta$ is their standard deviation. The *p-value* is the probability of a $z$ at least this far from zero if
# the two models were equally good. We apply the test to each component, where it is added to SimplE and where it is
# removed from the full model.

# %%
comparisons = [  # component, the variant with it, the variant without it
    ("complex vectors", "SimplE+complex vectors", "SimplE"),
    ("complex vectors", "Complex-InversE", "Complex-InversE – complex vectors"),
    ("complex vectors, equal size", "Complex-InversE", "SimplE of equal size"),
    ("dropout", "SimplE+Dropout", "SimplE"),
    ("dropout", "Complex-InversE", "Complex-InversE – Dropout"),
    ("early stopping", "Complex-InversE", "Complex-InversE – Early-Stopping"),
]
rows = []
for component, first, second in comparisons:
    first_ranks, second_ranks = (variant_results[name].ranks.astype(float) for name in (first, second))
    deltas = (1 / first_ranks - 1 / second_ranks).mean(axis=1)
    z = deltas.mean() / (deltas.std(ddof=1) / np.sqrt(len(deltas)))
    p_value = 2 * NormalDist().cdf(-abs(z))
    assert np.allclose([deltas.mean(), p_value], run_paired_test(first_ranks, second_ranks))
    rows.append((component, first, second, deltas.mean(), "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"))
Table(
    pd.DataFrame(rows, columns=["component", "with", "without", "MRR gain", "p-value"]),
    "What each component adds to the test MRR on FB15k.",
    "ablation-gains",
    formats={"MRR gain": "+z.4f"},
)

# %% [markdown]
# ## Seed noise
#
# The paired test accounts for the choice of test triples, but not for the randomness of training. The *seed* fixes a
# run's random numbers: its initial parameters, batches, negatives and dropout masks. Runs that differ only in their
# seed give slightly different results, and a gain of that size is no evidence for a component.

# %%
seed_runs = [run for run in EXPERIMENTS["seed-noise"] if results.get(run)]
by_seed = create_metric_frame({f"seed {run.seed}": results[run] for run in seed_runs})
values = by_seed.pivot_table("value", "model", "metric", sort=False)
spread = values.agg([np.ptp, "std"]).set_axis(["range", "standard deviation"])
Table(
    pd.concat([values, spread]).reset_index(names="run"),
    f"Complex-InversE on FB15k under {len(values)} seeds ({by_seed['source'][0]}).",
    "seed-noise",
    formats=dict.fromkeys(values.columns, ".4f"),
)

# %% tags=["hide-cell"]
Table(by_seed.rename(columns={"model": "run"}), "The 95% interval of each value.", "seed-noise-intervals")

# %% [markdown]
# ## The same ablation, live
#
# `SmallScaleResults` trains a small version of each run now, on `dataset`.

# %% tags=["live", "nbval-ignore-output"]
live = SmallScaleResults(dataset, epochs, seed, device)
live_frame = create_metric_frame(
    {name: live.get(run, checkpoint) for name, (run, checkpoint) in runs.items()}
)
live_table = live_frame.pivot_table("value", ["model", "source"], "metric", sort=False).reset_index("source")
if (dataset, epochs) == ("family", 100):
    assert live_table.loc["Complex-InversE", "MRR"] > 0.75
Table(live_table.reset_index(), f"The ablation on {live.graph.name}.", "ablation-live")

# %% [markdown]
# ## Verdicts
#
# For their claims to hold, complex vectors and dropout must each raise the MRR twice: when added to SimplE, and in the
# full model. The verdicts follow [the rules of the verdict chapter](05_verdict.ipynb).

# %%
caption = "The claims about the ablation. Where the source is this book, the paper does not ask the question."
Table(claims[["claim", "source", "verdict", "evidence"]], caption, "verdicts-ablation")
