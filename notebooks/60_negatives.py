# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The number of negatives
#
# **What do more negatives gain, and what do they cost?**

# %% tags=["parameters"]
dataset = "fb15k"
negatives = [1, 5, 10, 15, 20, 25]
model = "complex-inverse"  # any bilinear model
epochs = 500
seed = 0
device = "cpu"
records = "book/results"

# %%
import numpy as np
import pandas as pd
import seaborn as sns

from kgelib.experiments.catalogue import EXPERIMENTS, create_ablation_run, create_main_run
from kgelib.experiments.on_demand import SmallScaleResults, check_bilinear_model
from kgelib.experiments.reproduction import describe_reproduction
from kgelib.experiments.results import NEAR_BEST, Results
from kgelib.experiments.sweeps import load_sweep, tabulate_sweep
from kgelib.experiments.table_rows import list_sweep_rows
from kgelib.experiments.verdicts import evaluate_claims
from kgelib.report import Picture, Prose, Table, canvas, show

check_bilinear_model(model)
recorded = Results(records)

# %% tags=["answer", "remove-input"]
Prose(describe_reproduction(recorded, "figure-7"))

# %% [markdown]
# ## Measuring the time to converge
#
# Training contrasts each true triple with a number of [negatives](25_training.ipynb). Most random negatives are soon
# easy to reject and teach the model little. More negatives make it likelier that some are hard, but each one must be
# scored, so an epoch takes longer. The paper's Figure 7 weighs the MRR against the training time to convergence.
#
# The paper does not define convergence. We say that a run converges at the first epoch $t^*$ whose validation MRR $m_t$
# is within a small tolerance $\varepsilon$ of its best:
#
# $$
# t^* = \min \{ t : m_t \ge \max_u m_u - \varepsilon \}
# $$


# %%
def find_convergence_epoch(curve, tolerance=NEAR_BEST):
    """Return the first epoch of `curve`, a validation MRR by epoch, that is within `tolerance` of the best."""
    return min(epoch for epoch, mrr in curve.items() if mrr >= max(curve.values()) - tolerance)


for run in EXPERIMENTS["figure-7"]:
    assert find_convergence_epoch(recorded[run].curve) == recorded[run].converged_at

# %% [markdown]
# The time to converge is $t^*$ times the duration of an epoch. Recorded runs share their machine with other work, so we
# do not use their own durations. `kgelib reproduce --timings` measures an epoch of each setting on an idle machine.
#
# ## The experiment
#
# The paper finds that more negatives raise the MRR on FB15k and lengthen training, but its text gives no values. It
# settles on 20 negatives in section 4.8, although section 4.4 says that its main results use 25, and its Figure 6 and
# its code use 10. Like the dropout rate, this choice is made on the test split.
#
# Every count has a short run of 500 epochs. The paper trains for 1,500, and each such full run that has a record is
# shown beside the short one; the run of [Table 3](40_results.ipynb) is the one with 25 negatives. As in
# [the previous chapter](55_dropout.ipynb), other parameters train the missing runs into `build/runs`.

# %%
fixed_settings = {"dataset": dataset, "model": model, "seed": seed}
runs = [
    row.run for row in list_sweep_rows("negatives", negatives, dropout=0.2, epochs=epochs, **fixed_settings)
]
full_runs = [*EXPERIMENTS["figure-7-full"], create_main_run("fb15k")]
timed_epochs = pd.DataFrame(recorded.timings["negatives"]).assign(
    graph=recorded.get_dataset_title(recorded.timings["dataset"])
)


def add_costs(sweep):
    """Return the MRR rows of `sweep`, one for each run, with the run's cost to converge."""
    sweep = sweep.query("metric == 'MRR'").merge(timed_epochs, how="left", on=["graph", "model", "negatives"])
    sweep["epochs to converge"] = sweep["curve"].map(find_convergence_epoch)
    sweep["minutes to converge"] = sweep["epochs to converge"] * sweep["seconds"] / 60
    return sweep


frame = add_costs(load_sweep(runs, full_runs, records, device))

# %% [markdown]
# ## Figure 7


# %%
def show_sweep(sweep, name):
    """Show the test MRR and the cost in `sweep` against the number of negatives, as a figure and as tables."""
    sweep = sweep.assign(length=sweep["epochs"].map("{:,} epochs".format)).sort_values(
        ["epochs", "negatives"]
    )
    cost = "minutes to converge" if sweep["seconds"].notna().all() else "epochs to converge"

    figure, (upper, lower) = canvas(2, height=4.8, sharex=True)
    figure.set_figwidth(5)
    style = {"x": "negatives", "hue": "length", "style": "length", "markers": True, "ms": 7}
    sns.lineplot(sweep, y="mrr", ax=upper, **style).set(ylabel="test MRR")
    upper.vlines("negatives", "low", "high", data=sweep, color="0.2", linewidth=1, label="")
    upper.legend(title=None, loc="lower right")
    sns.lineplot(sweep, y=cost, legend=False, ax=lower, **style)
    lower.set(xticks=sweep["negatives"].unique(), ylim=(0, 1.1 * sweep[cost].max()))
    caption = (
        f"{sweep['model_title'].iloc[0]} on {sweep['graph'].iloc[0]} ({'; '.join(sweep['label'].unique())})."
    )
    alt_text = f"Test MRR (above) and {cost} (below) against the number of negatives, with a line for each run length."

    titles = {"mrr": "test MRR", "valid_mrr": "validation MRR", "seconds": "seconds per epoch"}
    table = sweep.assign(converged=np.where(sweep["converged"], "yes", "no")).rename(columns=titles)
    quality = table[["epochs", "negatives", "validation MRR", "test MRR", "low", "high", "converged"]]
    costs = table[["epochs", "negatives", "epochs to converge", "seconds per epoch", "minutes to converge"]]
    formats = {"seconds per epoch": ".2f", "minutes to converge": ".1f"}
    note = f"The cost of coming within {NEAR_BEST} of the best validation MRR."
    show(
        (
            Picture(figure, f"{caption} Vertical bars are 95% intervals.", name, alt_text=alt_text),
            Table(quality, f"{caption} Low and high bound the test MRR's 95% interval.", name),
            Table(costs.dropna(axis=1, how="all"), note, f"{name}-cost", formats=formats),
        )
    )


show_sweep(frame, f"figure-7-{frame['graph'].iloc[0].lower()}")

# %% [markdown]
# Only the markers are measurements: the lines merely connect them.
#
# A run that had not converged was still improving when it ended, so its MRR and its time are both lower bounds. Whether
# a gain is worth its time is the reader's choice, and gets no verdict.

# %%
sentences = [
    f"Among the runs of {best.epochs:,} epochs on {best.graph}, validation selects {best.negatives} negatives, "
    f"whose test MRR is {best.mrr:.3f}."
    for best in frame.loc[frame.groupby("epochs")["valid_mrr"].idxmax()].itertuples()
]
Prose(
    " ".join(sentences) + f" {frame['converged'].sum()} of the {len(frame)} runs had converged.",
    f"Epochs of {recorded.get_dataset_title(recorded.timings['dataset'])} were timed on a {recorded.timings['processor']} "
    f"processor with {recorded.timings['threads']} threads.",
)

# %% [markdown]
# ## The same experiment, live
#
# `SmallScaleResults` trains a small version of each run now, on the `family` graph. These epochs are not timed, so the
# cost is given in epochs.

# %% tags=["live", "nbval-ignore-output"]
live_runs = [create_ablation_run(negatives=count) for count in (1, 10, 25)]
live_frame = add_costs(tabulate_sweep(SmallScaleResults(seed=seed, device=device), live_runs))
live_mrr = live_frame.set_index("negatives")["mrr"]
assert live_mrr[10] > max(0.7, live_mrr[1])
show_sweep(live_frame, "negatives-live")

# %% [markdown]
# ## Verdicts
#
# These concern the recorded runs on FB15k, whatever this chapter's parameters are, and follow
# [the rules of the verdict chapter](05_verdict.ipynb). For more negatives to raise the MRR, the largest count must beat
# the smallest, and no increase between them may lower it.

# %%
claims = evaluate_claims(recorded, "negatives")
Table(claims[["claim", "source", "verdict", "evidence"]], "The claims about Figure 7.", "verdicts-negatives")
