# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # InteractE's interactions
#
# **Do InteractE's reshaping and padding combine more components of an entity and a relation, as its paper proves?**
#
# *InteractE: Improving Convolution-based Knowledge Graph Embeddings by Increasing Feature Interactions*
# (arXiv:1911.00219) extends ConvE, a model that arranges the embeddings of a head entity and a relation as an image
# and applies a convolutional network to it. InteractE makes three changes: it permutes the components of each
# embedding, it interleaves the two embeddings in the image, and it wraps the convolution around the image's edges.
# The paper motivates these changes with four propositions, which this chapter checks by counting.
# [The next chapter](68_interacte.ipynb) examines its experimental results.

# %% tags=["parameters"]
side = 20  # the image side in the table of counts
kernels = [3, 9]  # the kernel sides in that table
largest_side = 32  # the propositions are checked on every image up to this side

# %%
from ast import literal_eval
from itertools import pairwise, product

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from torch.nn.functional import pad

import kgelib
from kgelib.experiments import propositions
from kgelib.models.reshaping import get_relation_mask, list_stripe_widths
from kgelib.recipes.registry import resolve_settings
from kgelib.report import COLOURS, Picture, Prose, Table, canvas
from kgelib.training.factory import create_model

kernels = np.atleast_1d(literal_eval(str(kernels))).tolist()  # papermill passes "3,9" as text
cases = propositions.check_propositions(largest_side)

# %% tags=["answer", "remove-input"]
sentences = []
for number, group in cases.groupby("proposition"):
    failures = group[group["fails"]]
    outcome = f"holds in all {len(group):,} cases"
    if len(failures):
        first = failures.iloc[0]
        outcome = (
            f"is false in {len(failures):,} of {len(group):,} cases, first for an image of side {first['side']} "
            f"and a kernel of side {first['kernel']}"
        )
    sentences.append(f"Proposition {number} ({propositions.STATEMENTS[number]}) {outcome}.")
Prose(" ".join(sentences))

# %% [markdown]
# ## The network
#
# Let $\mathcal P$ permute the components of the head embedding $\mathbf h$ and of the relation embedding
# $\mathbf r$, and let the *reshaping* $\phi$ arrange both in one square image. A *filter* $w$ is a small square of
# weights (its *kernel*) that slides over the image and produces one weighted sum at each position. Those sums form
# a *feature map*. With $\operatorname{ReLU}(x) = \max(0, x)$, a weight matrix $W$ and a bias $b_t$ for each entity,
# the score of a tail $t$ is
#
# $$
# \begin{aligned}
# I &= \phi(\mathcal P(\mathbf h, \mathbf r)) \\
# \mathbf f &= \operatorname{vec} \operatorname{ReLU}(I \star w) \\
# s(h, r, t) &= \operatorname{ReLU}(\mathbf f\, W + \mathbf b) \cdot \mathbf t + b_t
# \end{aligned}
# $$
#
# Batch normalization and dropout follow the reshaping, the convolution and $W$. A model with several permutations
# has one image for each, and applies the same filters to all of them.

# %% tags=["hide-input"]
graph = kgelib.load_graph("family")
sizes = resolve_settings("paper", "interacte", graph.stats(), {}).model_dump()
dim, image_count, filter_count = sizes["dim"], sizes["permutations"], sizes["filters"]
image_side = round((2 * dim) ** 0.5)
steps = [
    f"1. Look up an entity and a relation, of {dim} components each",
    f"2. Permute and reshape them into {image_count} chequered images of {image_side} × {image_side}",
    f"3. Convolve circularly with {filter_count} filters of {sizes['kernel']} × {sizes['kernel']}, then apply ReLU",
    f"4. Flatten the feature maps into {image_count * filter_count * image_side**2:,} values",
    f"5. Project linearly to {dim} components, then apply ReLU",
    "6. Score every entity by a dot product, plus its bias",
]
figure, axes = canvas(height=3.8)
frame_style = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": COLOURS[0]}
boxes = [
    axes.text(0.5, y, step, ha="center", va="center", size=12, bbox=frame_style)
    for y, step in zip(np.linspace(0.94, 0.06, len(steps)), steps, strict=True)
]
for source, target in pairwise(boxes):
    axes.annotate(
        "", (0.5, 1.3), (0.5, -0.3), target, source, arrowprops={"arrowstyle": "->", "color": "0.2"}
    )
axes.set_axis_off()
Picture(
    figure,
    "InteractE's forward pass, with the sizes of its authors' WN18RR model.",
    "interacte",
    alt_text="A flow chart of six steps: look up, permute and reshape, convolve, flatten, project and score.",
)

# %% [markdown]
# ## Reshaping
#
# A reshaping assigns each cell of the image to the entity or to the relation. ConvE *stacks* the entity above the
# relation, so a filter sees both only where it crosses the boundary between them. The *alternate* reshaping
# interleaves them in horizontal stripes, and InteractE's *chequer* reshaping interleaves them cell by cell.


# %%
def create_relation_mask(side, reshaping, stripe=1):
    """Return a side × side mask that is true in the cells that hold the relation's components."""
    rows, columns = torch.meshgrid(torch.arange(side), torch.arange(side), indexing="ij")
    band = {"stack": rows // (side // 2), "alternate": rows // stripe, "chequer": rows + columns}[reshaping]
    return band % 2 == 1


def reshape_embeddings(entity, relation, mask):
    """Return the image that holds `relation` where `mask` is true and `entity` elsewhere."""
    image = torch.empty(mask.shape)
    image[~mask], image[mask] = entity, relation
    return image


layouts = {
    "stack": ("stack", 1),
    "alternate, stripes of 2": ("alternate", 2),
    "alternate, stripes of 1": ("alternate", 1),
    "chequer": ("chequer", 1),
}
figure, panels = canvas(2, 2, height=5.6)
for axes, (title, layout) in zip(panels.flat, layouts.items(), strict=True):
    mask = create_relation_mask(8, *layout).numpy()
    assert (mask == get_relation_mask(8, *layout)).all()
    letters, colours = np.where(mask, "r", "e"), [COLOURS[5], COLOURS[1]]
    sns.heatmap(mask, annot=letters, fmt="", cmap=colours, cbar=False, square=True, linewidths=1, ax=axes)
    axes.set(title=title, xticks=[], yticks=[])
Picture(
    figure,
    "The cells of an 8 × 8 image that come from the entity (e) and from the relation (r).",
    "reshapings",
    alt_text="Four grids: entity above relation, stripes of two rows, stripes of one row, and a chequerboard.",
)

# %% [markdown]
# ## Circular convolution
#
# *Padding* decides what a filter reads near the edge of the image. ConvE uses none, so its filter stays inside the
# image. With *zero padding* the filter may overhang the edge, where it reads zeros. With *circular padding* it reads
# the opposite edge instead. For an image $I$ of side $n$ and a kernel of side $k$, with $i$ and $j$ running from
# $-\lfloor k/2 \rfloor$ to $\lfloor k/2 \rfloor$ and the indices of $I$ taken modulo $n$,
#
# $$[I \star w]_{p,q} = \sum_{i,j} I_{p-i,\,q-j}\; w_{i,j}$$
#
# `torch.roll` shifts an image cyclically, so the formula is a weighted sum of shifted copies of the image.


# %%
def convolve_circularly(image, filters):
    """Return the feature maps (side, side, filter_count) of `image` under `filters` (filter_count, k, k)."""
    half = filters.shape[-1] // 2
    offsets = product(range(-half, half + 1), repeat=2)
    return sum(image.roll((i, j), (0, 1))[..., None] * filters[:, i + half, j + half] for i, j in offsets)


# %% [markdown]
# These three functions are enough to compute the scores of kgelib's InteractE. The model below is untrained, so its
# batch normalization is still the identity, and evaluation mode turns its dropout off.

# %%
small = {"dim": 32, "filters": 4, "kernel": 3, "permutations": 1}
network = create_model(
    "interacte", graph, resolve_settings("paper", "interacte", graph.stats(), small)
).eval()
head, relation, _ = torch.as_tensor(graph.train[:1]).T

with torch.no_grad():
    entities, biases = network.entity[:, :-1], network.entity[:, -1]
    chequer = create_relation_mask(8, "chequer")
    # The model's fixed random permutations, as indices into the head followed by the relation.
    head_order, relation_order = network.layout[0][~chequer], network.layout[0][chequer] - small["dim"]

    image = reshape_embeddings(
        entities[head, head_order], network.relation[relation, relation_order], chequer
    )
    features = convolve_circularly(image, network.filters).relu().flatten()
    scores = entities @ (features @ network.linear + network.linear_bias).relu() + biases
    torch.testing.assert_close(scores, network.score_answers(head, relation)[0], rtol=1e-4, atol=1e-6)

# %% [markdown]
# A *window* is the set of cells that a filter reads at one position. The next function lists all windows of an
# image under each padding, and the figure shows the first of them.


# %%
def extract_windows(image, kernel, padding):
    """Return the windows of `image`, with shape (window_count, kernel * kernel)."""
    widths = [0] * 4 if padding == "none" else [(kernel - 1) // 2, kernel // 2] * 2
    padded = pad(image[None], widths, "circular" if padding == "circular" else "constant")[0]
    return padded.unfold(0, kernel, 1).unfold(1, kernel, 1).reshape(-1, kernel * kernel)


paddings = ["none", "zero", "circular"]
cell_numbers = torch.arange(1, 65).view(8, 8)
figure, panels = canvas(columns=3, height=2.7)
for axes, padding in zip(panels, paddings, strict=True):
    is_read = torch.isin(cell_numbers, extract_windows(cell_numbers, 3, padding)[0]).numpy()
    dots, colours = np.where(is_read, "•", ""), ["0.88", COLOURS[2]]
    sns.heatmap(is_read, annot=dots, fmt="", cmap=colours, cbar=False, square=True, linewidths=1, ax=axes)
    axes.set(xticks=[], yticks=[])
    axes.set_title(f"padding: {padding}", size=13)
Picture(
    figure,
    "The cells that a 3 × 3 filter reads at its first position.",
    "paddings",
    alt_text="Without padding the filter reads nine cells in the corner, with zero padding four, "
    "and with circular padding nine that are spread over all four corners.",
)

# %% [markdown]
# ## Counting interactions
#
# An *interaction* is an ordered pair of cells in one window. It is *heterogeneous* if one cell belongs to the entity
# and the other to the relation, so a window with $a$ entity cells and $b$ relation cells has $2ab$ heterogeneous
# interactions. The paper's thesis is that a model with more of them is more expressive.
#
# Let $m$ be the number of filter positions along each axis, which is $n-k+1$ without padding and $n$ with circular
# padding. Summing $2ab$ over all windows gives closed forms. That of the stack holds for $k \le n/2+1$, and doubles
# under circular padding, which creates a second boundary between the embeddings.
#
# | reshaping | heterogeneous interactions |
# | --- | --- |
# | stack | $m\,k^2(k^3-k)/3$ |
# | alternate | $2m^2k^2\lfloor k^2/4 \rfloor$ |
# | chequer | $2m^2\lfloor k^4/4 \rfloor$ |


# %%
def count_interactions(side, kernel, reshaping, stripe=1, padding="none"):
    """Return the number of heterogeneous interactions, summed over all windows."""
    mask = create_relation_mask(side, reshaping, stripe)
    a, b = (extract_windows(cells.long(), kernel, padding).sum(1) for cells in (~mask, mask))
    return int((2 * a * b).sum())


n, k = 20, 9
m = n - k + 1
assert count_interactions(n, k, "stack") == m * k**2 * (k**3 - k) // 3
assert count_interactions(n, k, "alternate") == 2 * m**2 * k**2 * (k**2 // 4)
assert count_interactions(n, k, "chequer") == 2 * m**2 * (k**4 // 4)

reshapings = ["stack", "alternate", "chequer"]
rows = []
for kernel, padding in product(kernels, paddings):
    expected = [
        propositions.count_heterogeneous_interactions(side, kernel, name, 1, padding) for name in reshapings
    ]
    assert [count_interactions(side, kernel, name, 1, padding) for name in reshapings] == expected
    rows.append([kernel, padding, *expected])
counts = pd.DataFrame(rows, columns=["kernel", "padding", *reshapings])
Table(counts, f"Heterogeneous interactions in a {side} × {side} image.", "interactions")

# %% [markdown]
# ## The four propositions
#
# Each proposition compares two counts, so it can be checked exhaustively on small images. `cases` has one row for
# each comparison, at every even image side and every kernel side from 2 that fits.
#
# The first proposition applies from $n \ge 5k/3-1$ for an odd kernel, and from $n \ge (5k+2)(k-1)/(3k)$ for an even
# one. The first three concern images without padding. The third is checked against stripes of every width, of which
# the stack is the widest. It also holds for any other layout, because $2ab$ is largest when $a$ and $b$ are as close
# as possible, as they are in every window of a chequerboard.

# %%
summary = cases.groupby("proposition", as_index=False)["fails"].agg(cases="size", counterexamples="sum")
summary.insert(1, "statement", summary["proposition"].map(propositions.STATEMENTS))
Table(summary, f"The propositions on every image up to {largest_side} × {largest_side}.", "propositions")

# %% [markdown]
# The second proposition is an error in the paper. A window has $a = b$ whenever it covers whole pairs of stripes,
# however wide they are. Ten consecutive rows always hold five rows of each embedding under stripes of 5, but often
# six and four under stripes of 2.

# %%
stripes = pd.DataFrame({"stripe": list_stripe_widths(20)})
stripes["interactions"] = [count_interactions(20, 10, "alternate", width) for width in stripes["stripe"]]
assert count_interactions(20, 10, "alternate", 2) < count_interactions(20, 10, "alternate", 5)
Table(
    stripes,
    "Heterogeneous interactions by stripe width, for a 20 × 20 image and a 10 × 10 kernel.",
    "stripes",
)

# %% [markdown]
# These results are counts, and say nothing about accuracy. [The ablation chapter](69_interacte_ablations.ipynb)
# trains each variant to test whether more interactions give better predictions.
