# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The dropout rate
#
# **Which dropout rate is best?**

# %% tags=["parameters"]
dataset = "fb15k"
rates = [0, 0.1, 0.2, 0.3, 0.4, 0.5]
model = "complex-inverse"  # any bilinear model
epochs = 500
seed = 0
device = "cpu"
records = "book/results"

# %%
import numpy as np
import pandas as pd
import seaborn as sns

from kgelib.experiments.catalogue import EXPERIMENTS, create_ablation_run
from kgelib.experiments.hypothesis_tests import METRIC_TITLES
from kgelib.experiments.on_demand import SmallScaleResults, check_bilinear_model
from kgelib.experiments.reproduction import describe_reproduction
from kgelib.experiments.results import Results
from kgelib.experiments.sweeps import load_sweep, tabulate_sweep
from kgelib.experiments.table_rows import list_sweep_rows
from kgelib.experiments.verdicts import evaluate_claims
from kgelib.report import Picture, Prose, Table, canvas, show

check_bilinear_model(model)
recorded = Results(records)

# %% tags=["answer", "remove-input"]
Prose(describe_reproduction(recorded, "figure-6"))

# %% [markdown]
# ## What the rate controls
#
# [Dropout](25_training.ipynb) sets each parameter to zero with probability $p$, the *dropout rate*, and divides the
# others by $1 - p$. Each term of the score is a product of three parameters, so it survives a step with probability
# $(1 - p)^3$. Its expected value is unchanged, but its variance, relative to its square, is
#
# $$
# \frac{1}{(1 - p)^3} - 1
# $$
#
# This noise is what counters overfitting. It grows quickly with $p$, so a high rate also slows learning. A simulation
# confirms the formula.

# %%
p = np.array([0.1, 0.2, 0.3, 0.4, 0.5])
masks = (np.random.default_rng(0).random((3, 200_000, len(p))) >= p) / (1 - p)
terms = masks.prod(axis=0)
assert np.allclose(terms.mean(axis=0), 1, atol=0.02)
assert np.allclose(terms.var(axis=0), (1 - p) ** -3 - 1, rtol=0.03)
Table(
    pd.DataFrame({"dropout": p, "terms that survive": (1 - p) ** 3, "relative variance": (1 - p) ** -3 - 1}),
    "The noise that dropout adds to a product of three parameters.",
    "dropout-noise",
    formats={"dropout": "g", "terms that survive": ".0%", "relative variance": ".2f"},
)

# %% [markdown]
# ## The experiment
#
# The paper's Figure 6 varies the rate on FB15k, with 10 negatives. Its text gives conclusions but no values: 0.2 is
# best for MRR and Hits@1, and 0.3 is best for Hits@3 and Hits@10. It selects the rate on the test split, which makes
# the selected test result optimistic. We add the rate 0, and report the validation MRR on which a choice should rest.
#
# Every rate has a short run of 500 epochs. The paper trains for 1,500, and each such full run that has a record is
# shown beside the short one. With any other parameters, the next cell trains the missing runs into `build/runs`:
#
# ```sh
# papermill notebooks/55_dropout.ipynb build/dropout.ipynb \
#     -p dataset umls -p rates 0,0.25,0.5 -p epochs 100
# ```

# %%
fixed_settings = {"dataset": dataset, "model": model, "seed": seed}
runs = [row.run for row in list_sweep_rows("dropout", rates, negatives=10, epochs=epochs, **fixed_settings)]
frame = load_sweep(runs, EXPERIMENTS["figure-6-full"], records, device)  # one row per run and metric

# %% [markdown]
# ## Figure 6


# %%
def show_sweep(sweep, name):
    """Show each test metric in `sweep` against the dropout rate, as a figure and as a table."""
    sweep = sweep.assign(length=sweep["epochs"].map("{:,} epochs".format)).sort_values(["epochs", "dropout"])
    figure, panels = canvas(2, 2, height=4.8, sharex=True)
    figure.set_figwidth(5.2)
    for axes, title in zip(panels.flat, METRIC_TITLES.values(), strict=True):
        points = sweep[sweep["metric"] == title]
        sns.lineplot(
            points, x="dropout", y="value", hue="length", style="length", markers=True, ms=7, ax=axes
        )
        axes.vlines("dropout", "low", "high", data=points, color="0.2", linewidth=1, label="")
        axes.set(ylabel=f"test {title}", xticks=points["dropout"].unique())
        axes.get_legend().remove()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    caption = (
        f"{sweep['model_title'].iloc[0]} on {sweep['graph'].iloc[0]} ({'; '.join(sweep['label'].unique())})."
    )
    alt_text = (
        "Test MRR, Hits@1, Hits@3 and Hits@10 against the dropout rate, with a line for each run length."
    )

    table = sweep.pivot_table("value", ["epochs", "dropout", "valid_mrr", "converged"], "metric", sort=False)
    table = table.reset_index(["valid_mrr", "converged"]).rename(columns={"valid_mrr": "validation MRR"})
    table["converged"] = np.where(table["converged"], "yes", "no")
    picture = Picture(figure, f"{caption} Vertical bars are 95% intervals.", name, alt_text=alt_text)
    show((picture, Table(table.reset_index(), caption, name, formats={"dropout": "g"})))


show_sweep(frame, f"figure-6-{frame['graph'].iloc[0].lower()}")

# %% tags=["hide-cell"]
intervals = frame[["epochs", "dropout", "metric", "value", "low", "high"]]
Table(intervals, "The 95% interval of each test metric.", "figure-6-intervals", formats={"dropout": "g"})

# %% [markdown]
# A run has not *converged* if its validation MRR was still improving when it ended. Such a run understates what its
# rate can reach, and since higher rates learn more slowly, short runs favour lower rates. We therefore select a rate
# separately for each run length.

# %%
sentences = []
for length, trials in frame.drop_duplicates("run").groupby("epochs"):
    best = trials.loc[trials["valid_mrr"].idxmax()]
    sentences.append(
        f"Among the {len(trials)} runs of {length:,} epochs on {best['graph']}, validation selects dropout "
        f"{best['dropout']:g}, whose test MRR is {best['mrr']:.3f}. "
        f"{trials['converged'].sum()} of those runs had converged."
    )
Prose(*sentences)

# %% [markdown]
# ## The same experiment, live
#
# `SmallScaleResults` trains a small version of each run now, on the `family` graph.

# %% tags=["live", "nbval-ignore-output"]
live_runs = [create_ablation_run(dropout=rate) for rate in (0, 0.2, 0.5)]
live_frame = tabulate_sweep(SmallScaleResults(seed=seed, device=device), live_runs)
live_mrr = live_frame.groupby("dropout")["mrr"].first()
assert live_mrr[0.2] > max(0.7, live_mrr[0.5])
show_sweep(live_frame, "dropout-live")

# %% [markdown]
# ## Verdicts
#
# These concern the recorded runs on FB15k, whatever this chapter's parameters are, and follow
# [the rules of the verdict chapter](05_verdict.ipynb).

# %%
claims = evaluate_claims(recorded, "dropout")
Table(claims[["claim", "source", "verdict", "evidence"]], "The claims about Figure 6.", "verdicts-dropout")
