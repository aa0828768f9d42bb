# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The Complex-InversE score
#
# **What does Complex-InversE compute, and does our implementation learn?**
#
# Complex-InversE is the model SimplE with complex numbers in its vectors. This chapter writes its score and the
# standard evaluation in a few lines of torch, asserts that kgelib computes the same values, and trains the model
# on a small graph, where it ranks most held-out answers first.

# %% tags=["parameters"]
dataset = "family"
model = "complex-inverse"  # any name in kgelib.MODELS
epochs = 100
seed = 0
device = "cpu"

# %%
from functools import cache

import pandas as pd
import seaborn as sns
import torch

import kgelib
from kgelib.evaluation.ranking import sample_triples
from kgelib.experiments.hypothesis_tests import METRIC_TITLES
from kgelib.experiments.on_demand import BILINEAR_MODELS
from kgelib.report import Picture, Prose, Table, canvas

graph = kgelib.load_graph(dataset)

# %% [markdown]
# ## From DistMult to ComplEx
#
# An *embedding model* represents each entity and each relation by vectors of $d$ learned numbers, its *embeddings*.
# A *score function* $\psi$ combines the embeddings of a triple into one number, which should be high if the triple
# is true. The models in this chapter build it from the three-way product
# $\langle a, b, c \rangle = \sum_k a_k b_k c_k$.
#
# The simplest, DistMult, scores a head $s$, a relation $r$ and a tail $o$ as $\langle w_r, e_s, e_o \rangle$.
# Multiplication commutes, so it gives "Ann is a parent of Bob" and "Bob is a parent of Ann" the same score. ComplEx
# removes that symmetry. Its vectors are complex, and it takes the complex conjugate $\bar e_o$ of the tail's vector
# and the real part of the product. The equation numbers are the paper's.
#
# $$\psi(s, r, o) = \operatorname{Re} \langle w_r, e_s, \bar e_o \rangle \tag{1}$$
#
# $$\psi = \operatorname{Re} \sum_{k=1}^{d} w_{rk} \, e_{sk} \, \bar e_{ok} \tag{2}$$
#
# Writing each vector as $x = x' + i x''$ turns this into four products of real vectors. The last two change sign
# when $s$ and $o$ are exchanged.
#
# $$
# \begin{aligned}
# \psi = {} & \langle w'_r, e'_s, e'_o \rangle \cr
# {} + {} & \langle w'_r, e''_s, e''_o \rangle \cr
# {} + {} & \langle w''_r, e'_s, e''_o \rangle \cr
# {} - {} & \langle w''_r, e''_s, e'_o \rangle
# \end{aligned} \tag{3}
# $$
#
# ## From SimplE to Complex-InversE
#
# SimplE removes the symmetry in another way. Each entity $i$ has two real vectors: $h_i$ for when it is a head, and
# $t_i$ for when it is a tail. Each relation has a vector $v_r$, and a vector $v_{r^{-1}}$ for its inverse, the same
# relation read from tail to head. The score of $(i, r, j)$ is the mean of both readings. Complex-InversE makes all
# four vectors complex, and scores each reading as ComplEx does:
#
# $$
# \begin{aligned}
# \psi = {} & \tfrac12 \operatorname{Re} \langle h_i, v_r, \bar t_j \rangle \cr
# {} + {} & \tfrac12 \operatorname{Re} \langle h_j, v_{r^{-1}}, \bar t_i \rangle
# \end{aligned} \tag{4}
# $$
#
# $$
# \begin{aligned}
# \psi = {} & \tfrac12 \operatorname{Re} \textstyle\sum_k h_{ik} \, v_{rk} \, \bar t_{jk} \cr
# {} + {} & \tfrac12 \operatorname{Re} \textstyle\sum_k h_{jk} \, v_{r^{-1} k} \, \bar t_{ik}
# \end{aligned} \tag{5}
# $$
#
# kgelib stores one row of $4d$ real numbers for each entity, $(h', h'', t', t'')$, and one for each relation,
# $(v'_r, v''_r, v'_{r^{-1}}, v''_{r^{-1}})$. Equation 4 is then:


# %%
def split_complex_vectors(rows):
    """Return the two complex vectors that each row of 4d real numbers holds."""
    parts = rows.chunk(4, dim=-1)
    return torch.complex(parts[0], parts[1]), torch.complex(parts[2], parts[3])


def compute_score(head, relation, tail):
    """Return equation 4 for rows of the entity and relation tables, broadcast against each other."""
    (h_i, t_i), (v, v_inverse), (h_j, t_j) = map(split_complex_vectors, (head, relation, tail))
    return (h_i * v * t_j.conj() + h_j * v_inverse * t_i.conj()).sum(-1).real / 2


# %% [markdown]
# Expanding both halves as in equation 3 gives eight real products:
#
# $$
# \begin{aligned}
# 2 \psi = {} & \langle h'_i, v'_r, t'_j \rangle \cr
# {} + {} & \langle h'_i, v''_r, t''_j \rangle \cr
# {} + {} & \langle h''_i, v'_r, t''_j \rangle \cr
# {} - {} & \langle h''_i, v''_r, t'_j \rangle \cr
# {} + {} & \langle h'_j, v'_{r^{-1}}, t'_i \rangle \cr
# {} + {} & \langle h'_j, v''_{r^{-1}}, t''_i \rangle \cr
# {} + {} & \langle h''_j, v'_{r^{-1}}, t''_i \rangle \cr
# {} - {} & \langle h''_j, v''_{r^{-1}}, t'_i \rangle
# \end{aligned} \tag{6}
# $$
#
# kgelib defines the model by this list of terms, and derives its scores and its compiled training loop from it.
# Each row holds a coefficient, then which of the four parts of the head, of the relation and of the tail to multiply.

# %%
kgelib.MODELS["complex-inverse"].terms.rows

# %% [markdown]
# ## Training on a small graph
#
# Training adjusts the embeddings so that training triples score higher than randomly altered ones.
# [The next chapter](25_training.ipynb) implements it step by step; here we call `kgelib.train`. A *recipe* is a named
# collection of training settings, and an *epoch* is one pass through the training triples.
#
# We use the paper's recipe with shorter vectors and fewer batches. It was designed for *bilinear* models, whose
# score is linear in the head's embedding and in the tail's. If the parameter `model` names any other kind, such as
# RotatE, that model takes its own default recipe.

# %% tags=["live"]
settings = {"recipe": "paper", "dim": 64, "batches": 10, "negatives": 10, "validate_every": 5}


@cache
def train_model(name):
    """Train the model `name` on `graph`, under a recipe that suits it."""
    overrides = settings if name in BILINEAR_MODELS else {}
    return kgelib.train(graph, name, epochs=epochs, seed=seed, device=device, progress=False, **overrides)


complex_inverse = train_model("complex-inverse")
entity_table = complex_inverse.module.entity.detach().cpu()
relation_table = complex_inverse.module.relation.detach().cpu()

# %% [markdown]
# On the trained embeddings, `compute_score` must agree with kgelib's eight terms.

# %%
test_triples = sample_triples(graph.test, 500)
heads, relations, tails = test_triples.T
torch.testing.assert_close(
    compute_score(entity_table[heads], relation_table[relations], entity_table[tails]),
    torch.tensor(complex_inverse.score(graph.decode_triples(test_triples))),
    atol=1e-4,
    rtol=1e-4,
)

# %% [markdown]
# ## Filtered ranking
#
# Each test triple gives two queries, one with its head hidden and one with its tail hidden. We score every entity as
# the answer, and the *rank* of the hidden entity is its position among them, 1 being the best. A query may have
# other correct answers, and a model should not be penalized for preferring them. The *filtered* rank therefore
# ignores every candidate that forms a triple of any split. Candidates that tie with the hidden entity count half.
#
# Two summaries of the $n$ ranks are standard, and higher is better for both. The *mean reciprocal rank* (MRR) and
# *Hits@$k$*, the fraction of ranks that are at most $k$, are
#
# $$
# \begin{aligned}
# \text{MRR} & = \frac1n \sum_{q=1}^{n} \frac{1}{\text{rank}_q} \cr
# \text{Hits@}k & = \frac1n \sum_{q=1}^{n} [\text{rank}_q \le k]
# \end{aligned}
# $$


# %%
def compute_filtered_rank(triple, hidden_column):
    """Return the filtered rank of the head (`hidden_column` 0) or the tail (2) of a triple of ids."""
    rows = [entity_table[triple[0]], relation_table[triple[1]], entity_table[triple[2]]]
    rows[hidden_column] = entity_table  # every entity is a candidate
    scores = compute_score(*rows)
    target_score = scores[triple[hidden_column]].item()

    query_columns = [1, 2 - hidden_column]
    matches_query = (graph.triples[:, query_columns] == triple[query_columns]).all(axis=1)
    scores[graph.triples[matches_query, hidden_column]] = -torch.inf  # all correct answers
    return 1 + (scores > target_score).sum() + (scores == target_score).sum() / 2


ranks = torch.stack([compute_filtered_rank(triple, column) for triple in test_triples for column in (0, 2)])
metrics = {"mrr": (1 / ranks).mean()} | {f"hits@{k}": (ranks <= k).float().mean() for k in (1, 3, 10)}

expected = complex_inverse.evaluate("test", sample=500)
for name, value in metrics.items():
    assert abs(value - expected[name]) < 0.002, name  # rounding may reorder two nearly equal scores

# %% [markdown]
# Every metric in this book is filtered, and averaged over head and tail queries, unless it says otherwise.
#
# ## Does it learn?
#
# The *loss* is the quantity that training minimizes. Every few epochs kgelib also computes the MRR of the validation
# split. It returns the *checkpoint*, or saved copy of the embeddings, at which that MRR was highest.

# %% tags=["live", "nbval-ignore-output"]
trained = train_model(model)
test_metrics = trained.evaluate("test")
if (dataset, model, epochs) == ("family", "complex-inverse", 100):
    assert test_metrics["mrr"] > 0.75
    assert test_metrics["hits@1"] > 0.5

row = {"model": trained.module.title, "best epoch": trained.record["best_epoch"]}
row |= {title: test_metrics[metric] for metric, title in METRIC_TITLES.items()}
Table(pd.DataFrame([row]), f"Test metrics of the live run on {graph.name}.", "live-metrics")

# %%
history = pd.DataFrame(trained.record["history"])
best_check = history[history["epoch"] == trained.record["best_epoch"]]

figure, (upper, lower) = canvas(2, height=4, sharex=True)
figure.set_figwidth(5)
sns.lineplot(history, x="epoch", y="loss", marker="", ax=upper).set(ylabel="mean training loss")
sns.lineplot(history, x="epoch", y="valid_mrr", marker="o", ax=lower).set(ylabel="validation MRR")
lower.plot("epoch", "valid_mrr", "ko", data=best_check, markersize=12, fillstyle="none")
Picture(
    figure,
    f"{trained.module.title} on {graph.name}. The ring marks the checkpoint that is returned.",
    "learning-curve",
    alt_text="Two line charts against the epoch: the training loss above, and the validation MRR below.",
)

# %% tags=["remove-input", "nbval-ignore-output"]
Prose(
    f"Trained on {graph.name}, {trained.module.title} ranks the hidden entity first in "
    f"{test_metrics['hits@1']:.0%} of the test queries, among {len(graph.entities):,} entities."
)

# %% [markdown]
# ## Figures 2 and 3: real and complex embeddings
#
# The paper illustrates the two kinds of table. We plot the first rows and coordinates of trained ones. At the same
# dimension $d$, Complex-InversE stores twice as many real numbers as SimplE, which matters when
# [the two are compared](50_ablation.ipynb).


# %%
def plot_embeddings(trained_model, part_titles):
    """Return a figure with the first 6 rows and 12 coordinates of each part of both embedding tables."""
    tables = trained_model.module.entity, trained_model.module.relation
    parts = [*table.detach().cpu()[:6].split(settings["dim"], dim=1) for table in tables]
    labels = [graph.entities] * (len(parts) // 2) + [graph.relations] * (len(parts) // 2)
    limit = max(part[:, :12].abs().max().item() for part in parts)

    figure, panels = canvas(len(parts) // 2, 2, height=0.7 * len(parts) + 0.9, sharex=True, sharey="row")
    figure.set_figwidth(5)
    for axes, part, title, row_labels in zip(panels.flat, parts, part_titles, labels, strict=True):
        image = axes.imshow(part[:, :12].numpy(), "PuOr", vmin=-limit, vmax=limit, aspect="auto")
        axes.set_title(title, parse_math=True)
        axes.set_yticks(range(len(part)), [label[-20:] for label in row_labels[:6]])
        axes.grid(visible=False)
    figure.supxlabel("coordinate", size="medium")
    figure.colorbar(image, ax=panels, label="value", aspect=40)
    return figure


# %% tags=["live"]
vector_titles = ["$h$", "$t$", "$v_r$", "$v_{r^{-1}}$"]
Picture(
    plot_embeddings(train_model("simple"), vector_titles),
    "Figure 2. SimplE's real vectors.",
    "figure-2",
    alt_text="Four heat maps: the head and tail vectors of six entities, and the forward and inverse vectors "
    "of six relations.",
)

# %%
Picture(
    plot_embeddings(complex_inverse, [f"{part} {title}" for title in vector_titles for part in ("Re", "Im")]),
    "Figure 3. Complex-InversE's complex vectors.",
    "figure-3",
    alt_text="Eight heat maps: the real and the imaginary part of each of the four vectors in Figure 2.",
)
