# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A training step, and early stopping
#
# **What do corruption, dropout and early stopping do to a run?**
#
# Corruption supplies the false triples that the loss needs. Dropout hides a new random fraction of the parameters
# at each step, and the step leaves those unchanged. Early stopping changes no step: it only selects a checkpoint,
# so it matters only where the validation MRR declines. This chapter implements all three and asserts that kgelib
# does the same. [The ablation](50_ablation.ipynb) measures what the last two contribute.

# %% tags=["parameters"]
dataset = "family"
model = "complex-inverse"  # for the live run; any bilinear model
epochs = 100
seed = 0
device = "cpu"
records = "book/results"

# %%
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from torch.nn.functional import softplus

import kgelib
from kgelib.experiments.catalogue import EXPERIMENTS, create_main_run
from kgelib.experiments.on_demand import check_bilinear_model
from kgelib.experiments.results import Results
from kgelib.recipes.registry import resolve_settings
from kgelib.report import COLOURS, Picture, Prose, Table, canvas, log_scale, show
from kgelib.training.factory import create_model, create_trainer
from kgelib.training.samplers import corrupt_triples

check_bilinear_model(model)
graph, results = kgelib.load_graph(dataset), Results(records)

# %% [markdown]
# ## Figure 1: the stages of a step
#
# Each epoch shuffles the training triples and divides them into *batches*. A *step* processes one batch and updates
# the *parameters*, which are all the numbers in the entity and relation tables.

# %% tags=["hide-input"]
stages = {
    "1. Read\na batch of true triples": (0.22, 0.86),
    "2. Corrupt\neach into negatives": (0.78, 0.86),
    "3. Look up\ntheir complex vectors": (0.78, 0.5),
    "4. Drop out\nparameters at random": (0.78, 0.14),
    "5. Score\nthem by equation 6": (0.22, 0.14),
    "6. Update\nby Adagrad on equation 7": (0.22, 0.5),
}


def plot_flow_chart(positions, edges, height):
    """Return a figure with a box for each text in `positions`, and an arrow for each index pair in `edges`."""
    figure, axes = canvas(height=height)
    figure.set_figwidth(5)
    axes.set_axis_off()
    style = {"boxstyle": "round,pad=0.5", "facecolor": f"{COLOURS[0]}22", "edgecolor": COLOURS[0]}
    boxes = [axes.text(*xy, text, ha="center", va="center", bbox=style) for text, xy in positions.items()]
    for start, end in ((boxes[i], boxes[j]) for i, j in edges):
        arrow = {"arrowstyle": "-|>", "color": "0.25"}
        arrow |= {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
        axes.annotate("", (0.5, 0.5), (0.5, 0.5), end, start, arrowprops=arrow)
    return figure


Picture(
    plot_flow_chart(stages, pairwise([0, 1, 2, 3, 4, 5, 0]), height=2.8),
    "Figure 1. One training step.",
    "figure-1",
    alt_text="A cycle of six stages: read a batch, corrupt it, look up vectors, apply dropout, score, update.",
)

# %% [markdown]
# ## Figure 4: corruption
#
# A graph contains only true triples, or *positives*. A model that saw nothing else could give every triple a high
# score, so training also needs false ones, or *negatives*. *Corruption* makes a negative from a positive: it selects
# the head or the tail with equal probability, and replaces it with any other entity. The result is not checked
# against the graph, so a negative is occasionally true.


# %%
def sample_negatives(positives, negative_count, rng):
    """Return corruptions of each row of `positives`, with shape (len(positives), negative_count, 3)."""
    negatives = positives[:, None].repeat(negative_count, axis=1)
    is_tail = rng.integers(2, size=negatives.shape[:2], dtype=bool)
    original = np.where(is_tail, negatives[..., 2], negatives[..., 0])
    replacement = rng.integers(len(graph.entities) - 1, size=original.shape, dtype=np.uint32)
    replacement += replacement >= original  # skip the original entity
    negatives[is_tail, 2] = replacement[is_tail]
    negatives[~is_tail, 0] = replacement[~is_tail]
    return negatives


positive = graph.train[:1]
[negatives] = sample_negatives(positive, 50, np.random.default_rng(seed))

# kgelib's sampler returns the head, the tail and then the replacements, and which side each replaces.
[entity_ids], _, [is_tail] = corrupt_triples(positive, len(graph.entities), 50, np.random.default_rng(seed))
assert np.array_equal(np.where(is_tail, negatives[:, 2], negatives[:, 0]), entity_ids[2:])

# %% tags=["hide-input"]
examples = graph.decode_triples(np.vstack([positive, negatives[~is_tail][:2], negatives[is_tail][:2]]))
examples = examples.assign(replaced=["nothing", "head", "head", "tail", "tail"], label=[1, -1, -1, -1, -1])
titles = ["POSITIVE", "NEW HEAD 1", "NEW HEAD 2", "NEW TAIL 1", "NEW TAIL 2"]
texts = [
    "\n".join([title, *(label[-20:] for label in triple)])
    for title, triple in zip(titles, examples[["head", "relation", "tail"]].to_numpy(), strict=True)
]
positions = [(0.5, 0.5), (0.2, 0.87), (0.8, 0.87), (0.2, 0.13), (0.8, 0.13)]
picture = Picture(
    plot_flow_chart(dict(zip(texts, positions, strict=True)), [(0, i) for i in range(1, 5)], height=3.6),
    "Figure 4. A training triple, and the first two negatives of each kind that were sampled from it.",
    "figure-4",
    alt_text="A true triple with arrows to four copies of it: two with another head, and two with another tail.",
)
show((picture, Table(examples, "The same triples, with their labels.", "figure-4", formats={"label": "+"})))

# %% [markdown]
# ## Algorithm 1: dropout
#
# A model *overfits* when it memorizes the training triples in a way that does not carry over to new ones. *Dropout*
# counters this by preventing the score from relying on any single parameter. At each step, every real number in the
# two tables is set to zero with probability $p$, and the others are divided by $1 - p$, which preserves the expected
# value. Evaluation uses the tables unmasked. The paper's Algorithm 1 speaks of dropping half, but its experiments use
# $p = 0.2$.


# %%
def sample_dropout_mask(table, probability):
    """Return a mask shaped like `table`: 0 with `probability`, and otherwise 1 / (1 - probability)."""
    return torch.empty_like(table).bernoulli_(1 - probability) / (1 - probability)


# %% [markdown]
# ## The loss
#
# Positives have the label $l = +1$ and negatives $l = -1$. The *logistic loss* of a triple is small when its score
# $\psi$ has the sign of its label and is far from zero. An *L2 penalty* with weight $\lambda$ discourages large
# parameters $\theta$. For the labelled triples $B$ of one step,
#
# $$
# \begin{aligned}
# L = {} & \sum_{B} \log \left( 1 + e^{-l \, \psi(h, r, t)} \right) \cr
# & + \lambda \lVert \theta \rVert_2^2
# \end{aligned} \tag{7}
# $$
#
# The authors' code adds three details. It clips scores to $\pm 20$. It computes the penalty on the masked tables. And
# $\lambda$ is the setting `l2` divided by twice the number of batches in an epoch.


# %%
def compute_loss(entity_table, relation_table, positives, negatives, penalty_weight):
    """Return equation 7 for `positives` and `negatives`, with the score of equation 4."""
    heads, relations, tails = torch.tensor(np.vstack([positives, *negatives])).T
    labels = torch.where(torch.arange(len(heads)) < len(positives), 1, -1)

    rows = torch.stack([entity_table[heads], relation_table[relations], entity_table[tails]])
    real, imaginary = rows.unflatten(-1, (2, 2, -1)).unbind(-2)
    (h_i, t_i), (v, v_inverse), (h_j, t_j) = torch.complex(real, imaginary).transpose(1, 2)
    scores = (h_i * v * t_j.conj() + h_j * v_inverse * t_i.conj()).sum(-1).real / 2

    penalty = entity_table.square().sum() + relation_table.square().sum()
    return softplus(-labels * scores.clamp(-20, 20)).sum() + penalty_weight * penalty


# %% [markdown]
# ## One Adagrad step
#
# Gradient descent moves each parameter against its gradient $g = \partial L / \partial \theta$. *Adagrad* scales
# that move separately for each parameter, by an *accumulator* $G$ of its past squared gradients. Parameters of
# frequent entities therefore slow down, while those of rare entities keep learning. With the *learning rate* $\eta$,
# and $G$ starting at 0.1,
#
# $$
# \begin{aligned}
# G & \leftarrow G + g^2 \cr
# \theta & \leftarrow \theta - \eta \, g / \sqrt{G}
# \end{aligned}
# $$


# %%
def run_training_step(tables, accumulators, positives, settings, rng):
    """Update the entity and relation `tables` and their `accumulators` in place, and return the masks."""
    negatives = sample_negatives(positives, settings.negatives, rng)
    masks = [sample_dropout_mask(table, settings.dropout) for table in tables]
    masked_tables = [table * mask for table, mask in zip(tables, masks, strict=True)]
    loss = compute_loss(*masked_tables, positives, negatives, settings.l2 / (2 * settings.batches))
    gradients = torch.autograd.grad(loss, tables)
    with torch.no_grad():
        for table, accumulator, gradient in zip(tables, accumulators, gradients, strict=True):
            accumulator += gradient**2
            table -= settings.learning_rate * gradient / accumulator.sqrt()
    return masks


# %% [markdown]
# That is the whole method. To test it, we give kgelib a graph of one batch, so that an epoch is one step, and start
# both implementations from the same parameters and random seeds. kgelib has a reference implementation in torch and
# a faster compiled one. The compiled one has its own random number generator for dropout, so it is compared without
# dropout.

# %% tags=["live"]
one_batch = replace(graph, train=graph.train[:256])

for compiled, dropout in (True, 0), (False, 0.2):
    overrides = {"dim": 64, "batches": 1, "negatives": 10, "dropout": dropout}
    settings = resolve_settings("paper", "complex-inverse", graph.stats(), overrides)
    module = create_model("complex-inverse", one_batch, settings, seed)
    tables = [table.detach().clone().requires_grad_() for table in (module.entity, module.relation)]
    accumulators = [torch.full_like(table, settings.accumulator) for table in tables]

    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    run_training_step(tables, accumulators, rng.permutation(one_batch.train), settings, rng)

    torch.manual_seed(seed)
    trainer = create_trainer(module, one_batch, settings, compiled)
    trainer.train_epoch(np.random.default_rng(seed))
    trainer.sync_weights()

    torch.testing.assert_close(tables, [module.entity, module.relation], atol=1e-4, rtol=0)

# %% [markdown]
# Three more steps show what dropout does. Each samples a new mask. A dropped parameter affects neither the scores nor
# the penalty, so its gradient is zero and it does not change.

# %% tags=["live", "nbval-ignore-output"]
figure, panels = canvas(3, height=3.6, sharex=True)
figure.set_figwidth(5)
rows = []
for step, axes in enumerate(panels, 1):
    previous_table = tables[0].detach().clone()
    entity_mask, _ = run_training_step(tables, accumulators, one_batch.train, settings, rng)
    is_dropped, is_changed = (entity_mask == 0).numpy(), (tables[0] != previous_table).numpy()
    rows.append((step, is_dropped.mean(), is_changed[is_dropped].mean(), is_changed[~is_dropped].mean()))
    axes.imshow(is_dropped[:10, :48], "Greys", aspect="auto")
    axes.set(title=f"step {step}", ylabel="entity")
    axes.grid(visible=False)
axes.set(xlabel="column of the entity table")

changes = pd.DataFrame(rows, columns=["step", "dropped", "changed if dropped", "changed if not dropped"])
assert (changes["changed if dropped"] == 0).all()
assert changes["dropped"].between(0.15, 0.25).all()
picture = Picture(
    figure,
    "Algorithm 1. Part of the entity table in three steps. Dropped parameters are black.",
    "algorithm-1",
    alt_text="Three grids in which a different, scattered fifth of the cells is black.",
)
caption = "The fraction of entity parameters that each step dropped, and that it changed."
show((picture, Table(changes, caption, "algorithm-1", formats=dict.fromkeys(changes.columns[1:], ".1%"))))

# %% [markdown]
# ## The paper's settings
#
# The recipe `paper` is the method above, with the values in the paper's text and the details in its authors' code.
# The text's "batch size" of 100 is the number of batches in an epoch, and its "iterations" are epochs.
#
# For FB15k-237 and WN18RR the authors released a different trainer, which is the recipe `paper-1n`. It samples no
# negatives. It scores each query against all entities (*1-N scoring*), minimizes the binary cross-entropy (`bce`) of
# those scores with the optimizer Adam, and learns a separate *reciprocal* relation for head queries.

# %%
columns = {
    "paper, Freebase": ("paper", "fb15k"),
    "paper, WordNet": ("paper", "wn18"),
    "paper-1n": ("paper-1n", "wn18rr"),
}
recipes = {}
for title, (recipe, name) in columns.items():
    resolved = resolve_settings(recipe, "complex-inverse", results.get_dataset_statistics(name)["data"], {})
    recipes[title] = pd.Series(resolved.model_dump(exclude_defaults=True)).map(str)
Table(
    pd.DataFrame(recipes).reset_index(names="setting"),
    "Complex-InversE's recipes. The settings are keywords of kgelib.train.",
    "recipes",
)

# %% [markdown]
# kgelib departs from the authors' code in four ways. It shuffles the triples in each epoch. It computes in 32-bit
# rather than 64-bit floating point. It defers the L2 decay of a row until a batch next uses that row (`lazy_l2`). And
# it ranks unclipped scores and counts ties as half, where that code ranks clipped scores and counts ties as wins.
#
# ## Algorithm 2: early stopping
#
# When a model starts to overfit, its validation MRR falls although its loss still improves. *Early stopping* saves a
# checkpoint every few epochs, and tests the one that validated best. That is what the authors' code and kgelib do.
# The paper's Algorithm 2 says something else: it accepts every checkpoint that beats *the previous one*. A small
# recovery during a decline then replaces the peak.


# %%
def select_checkpoints(curve):
    """Return, for each rule and each epoch of the validation MRR `curve`, the epoch of the checkpoint held."""
    previous = curve.shift(fill_value=0)
    is_accepted = {
        "best (kgelib)": curve > previous.cummax(),
        "Algorithm 2": curve > previous,
        "last (no early stopping)": curve.notna(),
    }
    epoch = curve.index.to_series()
    return pd.DataFrame({rule: epoch.where(mask).ffill().astype(int) for rule, mask in is_accepted.items()})


example = pd.Series({10: 0.3, 20: 0.6, 30: 0.4, 40: 0.5, 50: 0.2})
assert select_checkpoints(example).iloc[-1].tolist() == [20, 40, 50]


def compare_stopping_rules(record, title, name):
    """Show the validation curve in the run `record`, and the checkpoint that each rule selects."""
    curve = pd.DataFrame(record["history"]).set_index("epoch")["valid_mrr"].dropna()
    selected = select_checkpoints(curve)
    assert selected["best (kgelib)"].iloc[-1] == record["best_epoch"]

    rules = selected.iloc[-1].rename_axis("rule").reset_index(name="epoch")
    rules["validation MRR"] = rules["epoch"].map(curve)
    is_worse = selected.map(curve.get).lt(curve.cummax(), axis=0)
    rules["validations with a better checkpoint lost"] = [f"{n} of {len(curve)}" for n in is_worse.sum()]

    figure, axes = canvas()
    figure.set_figwidth(5)
    axes.plot(curve, color="0.5", marker=".")
    sns.scatterplot(rules, x="epoch", y="validation MRR", hue="rule", style="rule", s=110, zorder=3, ax=axes)
    caption = f"The checkpoint that each rule selects for {title}."
    alt_text = f"Validation MRR against the epoch for {title}, with a marker for each stopping rule."
    table = Table(rules, "The selected checkpoints.", name, formats={"validation MRR": ".4f"})
    show((Picture(figure, caption, name, alt_text=alt_text), table))
    return rules.set_index("rule")


# %% [markdown]
# The rules disagree on the paper's own experiment on WN18, whose validation MRR peaks and then fluctuates.

# %%
rules = compare_stopping_rules(
    results[create_main_run("wn18")].record, "Complex-InversE on WN18", "algorithm-2-wn18"
)
assert rules.loc["Algorithm 2", "validation MRR"] < rules.loc["best (kgelib)", "validation MRR"]

# %%
runs = EXPERIMENTS["table-3"] + EXPERIMENTS["table-4"]
history = results.to_history_frame(runs).dropna(subset="valid_mrr")
mrr_lost = pd.Series(
    curve.max() - curve[select_checkpoints(curve)["Algorithm 2"].iloc[-1]]
    for _, curve in history.set_index("epoch").groupby("run")["valid_mrr"]
)
Prose(
    f"Algorithm 2 selects a worse checkpoint than the best in {(mrr_lost > 0).sum()} of the {len(runs)} main runs "
    f"of Tables 3 and 4. It loses at most {mrr_lost.max():.4f} of validation MRR."
)

# %% [markdown]
# ## Early stopping on the benchmarks
#
# These are Complex-InversE's validation curves under both recipes. A run has *converged* if its validation MRR had
# stopped improving when it ended, by [the rule of the verdict chapter](05_verdict.ipynb).

# %%
frame = results.to_frame(runs).query("model == 'complex-inverse'")
curves = history.merge(frame[["run", "graph", "recipe", "best_epoch"]])

figure, panels = canvas(2, 2, height=4.6)
figure.set_figwidth(5.5)
palette = dict(zip(["paper", "paper-1n"], COLOURS, strict=False))
for axes, (title, points) in zip(panels.flat, curves.groupby("graph", sort=False), strict=True):
    sns.lineplot(points, x="epoch", y="valid_mrr", hue="recipe", palette=palette, marker="", ax=axes)
    axes.plot(
        "epoch", "valid_mrr", "ko", data=points.query("epoch == best_epoch"), fillstyle="none", ms=9, label=""
    )
    axes.set(title=title, ylabel="validation MRR")
    axes.legend(loc="lower right")
    if points["recipe"].nunique() > 1:  # the two recipes differ widely in length
        log_scale(axes, "x")
        axes.set_xticks([1, 10, 100, 1000])
Picture(
    figure,
    "Complex-InversE's recorded runs. A ring marks the checkpoint that is tested.",
    "validation-curves",
    alt_text="Validation MRR against the epoch on each of the four benchmarks, with one line for each recipe.",
)

# %%
summary = frame[["graph", "recipe", "status"]].assign(
    **{
        "best epoch": frame["best_epoch"].map("{:,} of ".format) + frame["trained_epochs"].map("{:,}".format),
        "test MRR, best": frame["mrr"],
        "test MRR, last": frame["last_mrr"],
        "converged": np.where(frame["converged"], "yes", "no"),
    }
)
Table(summary, "Test MRR with early stopping (best checkpoint) and without it (last).", "early-stopping")

# %% [markdown]
# ## A live run
#
# A high learning rate makes the curve level off early and then fluctuate, so the rules often disagree here too.
# Whether they do depends on the seed and on rounding.

# %% tags=["live", "nbval-ignore-output"]
live_settings = {"dim": 64, "batches": 10, "negatives": 25, "dropout": 0, "l2": 1, "learning_rate": 1}
live_settings |= {"epochs": epochs, "validate_every": 5}
trained = kgelib.train(graph, model, "paper", seed=seed, device=device, progress=False, **live_settings)
if (dataset, model, epochs) == ("family", "complex-inverse", 100):
    assert trained.record["test"]["mrr"] > 0.8
rules = compare_stopping_rules(trained.record, f"{trained.module.title} on {graph.name}", "algorithm-2")
