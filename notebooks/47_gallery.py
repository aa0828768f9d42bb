# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A gallery of models
#
# **What does each of kgelib's models compute, what does it cost, and how well does it do with default settings?**
#
# All models here assign a *score* to a triple (head, relation, tail), and a higher score means a more plausible
# triple. We compare them by *mean reciprocal rank* (MRR): the true head or tail of each test triple is ranked among
# all entities, and one over that rank is averaged. The best possible MRR is 1.

# %% tags=["parameters"]
dataset = "family"  # for the live run
model = "rotate"
epochs = 8
seed = 0
device = "cpu"
records = "book/results"

# %%
import numpy as np
import pandas as pd
import seaborn as sns
import torch

import kgelib
from kgelib.data.family import FAMILY_PATTERNS
from kgelib.experiments.catalogue import Run
from kgelib.experiments.results import Results
from kgelib.recipes.registry import get_default_recipe, resolve_settings
from kgelib.report import Picture, Prose, Table, canvas, show
from kgelib.training.factory import create_meta_model, create_model

results = Results(records)

# The experiment: every model, with its default recipe, on three graphs and under three seeds.
benchmarks, seeds = ["umls", "kinship", "codex-s"], [0, 1, 2]
runs = results.to_frame(
    Run(benchmark, name, get_default_recipe(name), seed=run_seed)
    for benchmark in benchmarks
    for name in kgelib.MODELS
    for run_seed in seeds
)

# %% tags=["answer", "remove-input"]
sentences = []
for graph_title, group in runs.groupby("graph", sort=False):
    means = group.groupby("model_title")["mrr"].mean().sort_values(ascending=False)
    leaders = ", ".join(f"{title} ({mrr:.3f})" for title, mrr in means.head(3).items())
    sentences.append(
        f"On {graph_title}, the highest test MRRs among {len(means)} models are those of {leaders}, and the lowest is "
        f"that of {means.idxmin()} ({means.min():.3f})."
    )
Prose(" ".join(sentences))

# %% [markdown]
# ## Scoring functions
#
# An *embedding* is a learnt vector. Write $h$, $r$ and $t$ for the embeddings of a triple's head, relation and tail.
# Three early models show the main ideas. DistMult multiplies the three embeddings elementwise and sums the result.
# RESCAL gives each relation a full matrix $R$. TransE treats the relation as a translation, and measures a distance.
#
# $$
# \begin{aligned}
# \text{DistMult:} &\quad \textstyle\sum_k h_k r_k t_k \\
# \text{RESCAL:} &\quad h^\top R \, t \\
# \text{TransE:} &\quad -\lVert h + r - t \rVert_1
# \end{aligned}
# $$

# %%
score_functions = {
    "distmult": lambda h, r, t: (h * r * t).sum(1),
    "rescal": lambda h, r, t: torch.einsum("bi,bij,bj->b", h, r.view(-1, 8, 8), t),
    "transe": lambda h, r, t: -(h + r - t).abs().sum(1),
}

family = kgelib.load_graph("family")
heads, relations, tails = torch.as_tensor(family.train[:100]).T
for name, compute_scores in score_functions.items():
    overrides = {"dim": 8, "reciprocal": False, "init": "uniform"}
    module = create_model(
        name, family, resolve_settings(get_default_recipe(name), name, family.stats(), overrides)
    )
    scores = compute_scores(module.entity[heads], module.relation[relations], module.entity[tails])
    torch.testing.assert_close(
        scores, module.eval().score_triples(heads, relations, tails), rtol=1e-4, atol=1e-4
    )

# %% [markdown]
# The table lists every model. In its formulas, $\langle a, b, c \rangle$ is DistMult's sum of elementwise products,
# $\circ$ is the elementwise product, $\star$ is a correlation or convolution, and $g$ is the rectifier
# $\max(0, x)$. [The manual](../manual/models.md) defines the rest of each model, and says where ours differs from its
# paper.

# %%
statistics = results.get_dataset_statistics("codex-s")["data"]
timing = results.get_speed_record("gallery-epochs")
rows = {}
for name, model_class in kgelib.MODELS.items():
    settings = resolve_settings(get_default_recipe(name), name, statistics, {})
    module = create_meta_model(name, statistics["entities"], statistics["relations"], settings)  # shapes only
    rows[name] = {
        "model": model_class.title,
        "score": model_class.formula,
        "parameters": module.count_parameters(),
    }
models = pd.DataFrame(rows).T.infer_objects()
models["seconds per epoch"] = pd.DataFrame(timing["results"]).loc["seconds"]

# RotatE has 128 complex numbers for each entity, and 128 angles for each relation.
assert models.loc["rotate", "parameters"] == statistics["entities"] * 256 + statistics["relations"] * 128
caption = (
    f"Default sizes on CoDEx-S. Epochs were timed on {timing['threads']} cores ({timing['processor']}), "
    f"Python {timing['versions']['python']}."
)
Table(models, caption, "gallery-models", maths=["score"])

# %% [markdown]
# The models fall into five families.
#
# - **Dot-product models**, such as DistMult, ComplEx and RESCAL, combine the head and the relation into a vector and
#   take its dot product with the tail.
# - **Distance models** (TransE, TransH, TransR and RotatE) move the head, and measure its distance from the tail.
# - **Convolutional models** (ConvE, InteractE, ConvKB and CapsE) apply learnt filters to the embeddings.
# - **R-GCN**, a graph neural network, first computes each entity's vector $f_G$ from its neighbours in the graph.
# - **MINERVA** learns a policy $\pi$ for walking the graph, and scores a tail by the most probable path $p$ to it.
#
# ## Relation patterns
#
# [The family graph](35_patterns.ipynb) has relations with four known patterns. A *symmetric* relation holds in both
# directions, and an *antisymmetric* one never does. An *inverse* relation is another relation reversed, and a
# *composed* relation follows from a path of two others.
#
# A scoring function can rule out a pattern. DistMult gives a triple and its reverse the same score, and TransE can
# represent a symmetric relation only by a zero vector. However, most models default to *reciprocal relations*: a
# second embedding of each relation, used when the head is predicted. That removes DistMult's limitation.

# %%
test_patterns = family.decode_triples(family.test)["relation"].map(FAMILY_PATTERNS).to_numpy()
rows = {}
for name, model_class in kgelib.MODELS.items():
    if result := results.get(Run("family", name, get_default_recipe(name))):
        reciprocal_ranks = pd.Series(
            (1 / result.ranks.astype(float)).mean(axis=1)
        )  # the mean of head and tail
        assert np.isclose(reciprocal_ranks.mean(), result.record["test"]["mrr"])
        rows[model_class.title] = reciprocal_ranks.groupby(test_patterns).mean()
patterns = pd.DataFrame(rows).T[["symmetric", "antisymmetric", "inverse", "composed"]]
Table(
    patterns.reset_index(names="model"),
    "Test MRR on the family graph's relations of each pattern, from one full run of each model.",
    "gallery-patterns",
    formats=dict.fromkeys(patterns, ".2f"),
)

# %% [markdown]
# ## Three small benchmarks
#
# UMLS is a graph of medical concepts, Kinship records kinship terms among the Alyawarra people, and CoDEx-S is a
# sample of Wikidata. Each run is the call `kgelib.train(graph, model, seed=seed)`. The defaults of the models were not
# tuned with equal effort, so this compares kgelib's defaults, and not the best that each model can reach. The
# *frequency baseline* learns no embeddings: it ranks entities by how often they are the relation's head or tail.

# %%
assert (runs["status"] == "full run").all()
metric, metric_title = "mrr", "test MRR"

figure, panels = canvas(len(benchmarks), height=8, sharex=True)
figure.set_figwidth(5.5)
for axes, (benchmark, group) in zip(panels, runs.groupby("dataset", sort=False), strict=True):
    sns.scatterplot(group, x="model_title", y=metric, marker="o", alpha=0.6, linewidth=0, s=45, ax=axes)
    baseline = results.get_dataset_statistics(benchmark)["frequency_baseline"][metric]
    axes.axhline(baseline, color="0.3", linestyle="--", marker="")
    axes.set(title=results.get_dataset_title(benchmark), xlabel="", ylabel=metric_title)
panels[-1].tick_params("x", rotation=90, labelsize=11)
picture = Picture(
    figure,
    "Each dot is one seed. The dashed line is the frequency baseline.",
    "gallery",
    alt_text=f"The {metric_title} of every model under each seed, in one panel for each of the three benchmarks.",
)

summary = runs.groupby(["model_title", "graph"], sort=False)[metric].agg(
    lambda x: f"{x.mean():.3f} ± {x.std():.3f}"
)
summary = summary.unstack(sort=False).reset_index(names="model")
show(
    (picture, Table(summary, f"The mean and standard deviation of {metric_title} over the seeds.", "gallery"))
)

# %% [markdown]
# ## A live run
#
# The parameters `model` and `dataset` select any model and any graph. The run uses the model's default
# settings, but is shortened to `epochs` passes through the training triples. *Hits@k* is the fraction of ranks that are at
# most $k$.

# %% tags=["live", "nbval-ignore-output"]
trained = kgelib.train(dataset, model, epochs=epochs, seed=seed, device=device, progress=False)
metrics = trained.evaluate()
if (dataset, model, epochs) == ("family", "rotate", 8):
    assert metrics["mrr"] > 0.7
row = {"model": trained.module.title, "best epoch": trained.record["best_epoch"], "MRR": metrics["mrr"]}
row |= {f"Hits@{k}": metrics[f"hits@{k}"] for k in (1, 3, 10)}
Table(
    pd.DataFrame([row]),
    f"Filtered test metrics of the short live run on {trained.graph.name}.",
    "gallery-live",
)
