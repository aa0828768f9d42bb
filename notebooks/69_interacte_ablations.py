# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # InteractE's ablations
#
# **Which of InteractE's changes to ConvE improve its predictions?**
#
# An *ablation* changes one component of a model, holds the rest fixed, and measures the effect. InteractE has
# [three components](67_interactions.ipynb): the reshaping of the embeddings into an image, the padding of the
# convolution, and the number of permutations. The paper's Figure 4 finds that chequer beats alternate, that alternate
# beats stack, and that circular padding beats zero padding, which is the order of their interaction counts. Its Figure 5
# finds little or no gain from more than two permutations.
#
# We compare values with the paper's on WN18RR. A claim is tested there if all its settings have records, and otherwise
# on the smaller graph CoDEx-S.

# %% tags=["parameters"]
records = "book/results"

# %%
from itertools import product, zip_longest
from statistics import NormalDist

import numpy as np
import pandas as pd
import seaborn as sns

import kgelib
from kgelib.evaluation.statistics import run_paired_test
from kgelib.experiments import published
from kgelib.experiments.catalogue import create_codex_ablation_runs, list_runs
from kgelib.experiments.reproduction import describe_reproduction
from kgelib.experiments.results import Results
from kgelib.experiments.verdicts import evaluate_claims
from kgelib.report import Picture, Prose, Table, canvas, show

results = Results(records)

# %% tags=["answer", "remove-input"]
Prose(
    describe_reproduction(results, "interacte-figure-4"),
    describe_reproduction(results, "interacte-figure-5"),
)

# %% [markdown]
# ## The experiment
#
# The effects in question are small, and one run of each setting cannot distinguish them from chance. One
# experiment therefore uses a smaller graph, CoDEx-S, and a smaller network, and trains every setting under three seeds.
# Those left two against three permutations unclear, so the catalogue has six seeds for both, of which we use all that
# are recorded.
# The network's image is 12 × 12 and it has 16 filters of 5 × 5, where the paper has 20 × 20 and 96 of 9 × 9. A result at this size
# may not hold at the paper's. Our runs on WN18RR, where the published effect is largest, use the paper's image and
# [our recipe `best`](68_interacte.ipynb). All are short runs.
#
# The baseline has chequer reshaping, circular padding and one permutation. On CoDEx-S it uses
# [1-N training](68_interacte.ipynb) with binary cross-entropy, and [visits](../manual/training.md#regimes) a query more
# often the more answers it has. We also try the authors' other regime, *1-x*, which contrasts each triple with 1,000
# sampled negatives. A 1-x example has one true answer where a 1-N example has all answers of its query, and the two get
# about equally many steps, so that comparison shows what equal steps achieve.

# %%
reshapings, paddings = ["stack", "alternate", "chequer"], ["zero", "circular"]
ablations = {
    "reshaping, padding": {
        f"{r}, {p}": {"reshaping": r, "padding": p} for r, p in product(reshapings, paddings)
    },
    "permutations": {str(count): {"permutations": count} for count in range(1, 6)},
    "regime": {"1-N": {}, "1-x": {"regime": "1-x", "negatives": 1000, "visits": 0, "epochs": 15}},
}

runs = results.to_frame(list_runs("interacte_ablations"))
assert (runs["status"] == "short run").all()
grid = (
    runs.query("regime == '1-n'")
    .groupby(["graph", "dim", "filters", "kernel", "loss", "epochs"], as_index=False)
    .size()
)
Table(grid.rename(columns={"size": "runs"}), "The recorded 1-N runs.", "interacte-ablation-runs")

# %% [markdown]
# ## Testing a difference
#
# The metric is the *mean reciprocal rank* (MRR). Two settings are evaluated on the same $n$ test triples, so we take
# the difference $d_i$ of their reciprocal ranks on each triple. A *paired z-test* divides the mean difference by its
# standard error, where $s_d$ is the standard deviation of the $d_i$:
#
# $$z = \frac{\bar d}{s_d / \sqrt n}$$
#
# The *p-value* is the probability of a $|z|$ at least this large if the two models were equally good.

# %%
chequer_ranks, stack_ranks = (
    results[create_codex_ablation_runs(reshaping=name)[0]].ranks.astype(float)
    for name in ("chequer", "stack")
)
differences = (1 / chequer_ranks - 1 / stack_ranks).mean(
    axis=1
)  # one value per triple, over its head and tail
z = differences.mean() / (differences.std(ddof=1) / np.sqrt(len(differences)))
p_value = 2 * NormalDist().cdf(-abs(z))
assert np.allclose((differences.mean(), p_value), run_paired_test(chequer_ranks, stack_ranks))
Prose(
    f"On CoDEx-S with seed 0, chequer minus stack is {differences.mean():+.4f} in test MRR, with p = {p_value:.2f}."
)

# %% [markdown]
# This test covers only the sampling of test triples. Training with another seed gives another model, so the verdicts
# below also require a difference to exceed the variation between seeds.
#
# ## Figure 4: reshaping and padding
#
# The paper's figures report validation MRR, and so do ours here. The published values are measured from the plots of
# Figures 4 and 5 in the paper itself (arXiv:1911.00219), which prints no numbers for them; those of Figure 5 may be
# offset by about 0.005. In the labels, *alt 3* is the
# alternate reshaping with stripes of 3 rows. The panels of a figure cover equally wide ranges of MRR, so their slopes
# can be compared.


# %%
def combine_with_published(our_runs, figure_number):
    """Return the published points of Figure `figure_number` and `our_runs` in one frame."""
    frame = pd.concat(
        [
            published.read_interacte_figure(figure_number).assign(source="published"),
            our_runs.assign(source="ours"),
        ]
    )
    frame["graph"] = frame["dataset"].map(results.get_dataset_title)
    frame["layout"] = frame["reshaping"].mask(
        frame["reshaping"] == "alternate", "alt " + frame["stripe"].astype(str)
    )
    return frame.reset_index(drop=True)


def show_beside_published(frame, x, order, caption, name):
    """Show the validation MRR of `frame` against `x`, with published panels on the left and ours on the right."""
    graphs = [
        sorted(
            set(frame.loc[frame["source"] == source, "graph"]), key=lambda title: (title != "WN18RR", title)
        )
        for source in ("published", "ours")
    ]
    span = 1.2 * frame.groupby(["source", "graph"])["valid_mrr"].agg(np.ptp).max()
    plotted_paddings = [padding for padding in paddings if padding in set(frame["padding"])]
    panel_graphs = list(zip_longest(*graphs))
    figure, panels = canvas(len(panel_graphs), 2, height=0.5 + 2.5 * len(panel_graphs), squeeze=False)
    figure.set_figwidth(5.5)
    for row, titles in zip(panels, panel_graphs, strict=True):
        for axes, source, title in zip(row, ("published", "ours"), titles, strict=True):
            if title is None:
                axes.set_axis_off()
                continue
            panel = frame[(frame["source"] == source) & (frame["graph"] == title)]
            style = {
                "hue": "padding",
                "hue_order": plotted_paddings,
                "markers": ["o", "s"],
                "linewidth": 1.5,
                "dodge": 0.15 if len(plotted_paddings) > 1 else False,
                "err_kws": {"marker": ""},
            }
            present = [value for value in order if value in set(panel[x])]
            sns.pointplot(panel, x=x, y="valid_mrr", order=present, errorbar=("pi", 100), ax=axes, **style)
            axes.set(title=f"{title}: {source}", ylabel="validation MRR" if source == "published" else "")
            middle = (panel["valid_mrr"].min() + panel["valid_mrr"].max()) / 2
            axes.set_ylim(middle - span / 2, middle + span / 2)
            axes.tick_params("x", rotation=45 if x == "layout" else 0)
            axes.get_legend().remove()
    handles, _ = panels[0, 0].get_legend_handles_labels()
    figure.legend(
        handles, [f"{padding} padding" for padding in plotted_paddings], loc="outside upper center", ncols=2
    )
    alt_text = f"Validation MRR against {x}: the paper's curves on the left, and those of our short runs on the right."
    numbers = frame.assign(column=frame["graph"] + ", " + frame["source"]).pivot_table(
        "valid_mrr", [x, "padding"], "column"
    )
    numbers = numbers.reindex(order, level=x).reset_index()
    show(
        (
            Picture(figure, caption, name, alt_text=alt_text),
            Table(numbers, "Validation MRR; ours is the mean over seeds.", name),
        )
    )


figure_4 = combine_with_published(runs.query("regime == '1-n' and permutations == 1"), 4)
layout_order = ["stack", *(f"alt {stripe}" for stripe in range(9, 0, -1)), "chequer"]
caption = "The paper's Figure 4 beside our short runs. A vertical bar spans the seeds."
show_beside_published(figure_4, "layout", layout_order, caption, "interacte-figure-4")

# %% [markdown]
# ## Figure 5: permutations
#
# Each additional permutation gives the network another image of the same two embeddings, in which different components
# are neighbours. It also enlarges the linear layer by the same amount as the first image did.

# %%
figure_5 = combine_with_published(
    runs.query("regime == '1-n' and reshaping == 'chequer' and padding == 'circular'"), 5
)
caption = "The paper's Figure 5 beside our short runs. A vertical bar spans the seeds."
show_beside_published(figure_5, "permutations", [1, 2, 3, 4, 5], caption, "interacte-figure-5")

# %% [markdown]
# ## Inconsistencies in the paper's figures

# %%
paper_4, paper_5 = (
    frame.query("source == 'published' and dataset == 'fb15k-237'") for frame in (figure_4, figure_5)
)
paper_4 = paper_4.pivot(index="layout", columns="padding", values="valid_mrr")
zero, circular = paper_4.loc["alt 1", ["zero", "circular"]]
in_figure_4, in_figure_5 = (
    paper_4.loc["chequer", "circular"],
    paper_5.set_index("permutations")["valid_mrr"][1],
)
assert circular < zero and in_figure_5 - in_figure_4 > 0.005
Prose(
    "The paper says that circular padding is consistently better than zero padding. In its Figure 4, on FB15k-237 with "
    f"stripes of one row, circular padding is worse: {circular:.3f} against {zero:.3f}.",
    "Chequer reshaping with circular padding and one permutation occurs in both figures. On FB15k-237 it has an MRR of "
    f"{in_figure_4:.3f} in Figure 4, but {in_figure_5:.3f} in Figure 5.",
)

# %% [markdown]
# ## Test results for each seed
#
# The next figure shows every run on CoDEx-S, so that the differences between settings can be compared with the spread
# between seeds. A run is *converged* if its validation MRR had stopped improving by its end.

# %%
by_setting = pd.concat(
    results.to_frame(create_codex_ablation_runs(**changes)).assign(ablation=ablation, setting=setting)
    for ablation, settings in ablations.items()
    for setting, changes in settings.items()
).reset_index(drop=True)

figure, panels = canvas(
    3, height=5, sharex=True, height_ratios=[len(settings) for settings in ablations.values()]
)
figure.set_figwidth(5.5)
for axes, (ablation, group) in zip(panels, by_setting.groupby("ablation", sort=False), strict=True):
    sns.stripplot(group, x="mrr", y="setting", jitter=False, alpha=0.7, size=6, ax=axes)
    axes.set(title=ablation, xlabel="test MRR", ylabel="")
picture = Picture(
    figure,
    "Short runs on CoDEx-S. Each dot is one seed.",
    "interacte-ablations",
    alt_text="Dot plots of the test MRR under each seed, by reshaping and padding, by permutations and by regime.",
)
summary = by_setting.groupby(["ablation", "setting"], sort=False, as_index=False).agg(
    mean=("mrr", "mean"),
    lowest=("mrr", "min"),
    highest=("mrr", "max"),
    converged=("converged", lambda flags: f"{flags.sum()} of {len(flags)}"),
)
show((picture, Table(summary, "Test MRR over the seeds.", "interacte-ablations")))

# %% [markdown]
# ## Live runs
#
# We repeat the ablation of the reshaping on the small family graph, with one seed. The reshaping changes only the
# arrangement of the image, so the three networks have equally many parameters.

# %% tags=["live", "nbval-ignore-output"]
small = {"dim": 32, "filters": 8, "kernel": 3, "epochs": 3, "validate_every": 3, "progress": False}
live_records = [
    kgelib.train("family", "interacte", "softmax", reshaping=name, **small).record for name in reshapings
]
live = pd.json_normalize(live_records).assign(reshaping=reshapings).rename(columns={"test.mrr": "test MRR"})
assert live["parameters"].nunique() == 1 and live["test MRR"].min() > 0.1
Table(live[["reshaping", "parameters", "test MRR"]], "Short live runs.", "interacte-ablations-live")

# %% [markdown]
# ## The paper's claims
#
# [The verdict chapter](05_verdict.ipynb) states the rules.

# %%
claims = evaluate_claims(results, "interacte_ablations")
Table(
    claims[["claim", "source", "verdict", "evidence"]],
    "The claims about ablations.",
    "verdicts-interacte_ablations",
)
