# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Pitfalls of evaluation
#
# **How much can the MRR of one trained model change, when only the rules of ranking change?**
#
# A model is evaluated on *queries*: a test triple with its head or its tail hidden. The model scores every entity as
# a candidate, and the *mean reciprocal rank* (MRR) is the mean of one over the rank of the hidden entity. This
# definition leaves four choices open, and papers do not all make them alike.

# %% tags=["parameters"]
dataset = "family"  # for the live runs
epochs = 3
silenced = [0.9, 0.99, 0.999, 0.9999, 1]  # the fractions of ReLU units that are forced to zero
seed = 0
device = "cpu"
records = "book/results"

# %%
from ast import literal_eval
from copy import deepcopy

import numpy as np
import pandas as pd
import seaborn as sns
import torch

import kgelib
from kgelib.evaluation.ranking import sample_triples
from kgelib.experiments.catalogue import Run
from kgelib.experiments.results import Results
from kgelib.report import Picture, Prose, Table, canvas, show

silenced = np.atleast_1d(literal_eval(str(silenced))).tolist()  # papermill passes "0.9,1" as text
results = Results(records)

# The recorded experiment: ComplEx with its default settings on four benchmarks. The frame has one row per test triple.
frames = []
for benchmark in ["fb15k", "wn18", "fb15k-237", "wn18rr"]:
    result = results[Run(benchmark, "complex", "fast")]
    assert result.label == "full run"
    frame = pd.DataFrame(1 / result.ranks.astype(float), columns=["heads", "tails"]).eval(
        "both = (heads + tails) / 2"
    )
    assert np.isclose(frame["both"].mean(), result.record["test"]["mrr"])
    is_unseen = (
        results.get_test_triple_features(benchmark)["entity"] == 0
    )  # training triples of the rarer entity
    frames.append(frame.assign(graph=results.get_dataset_title(benchmark), unseen=is_unseen))
reciprocal_ranks = pd.concat(frames)
sides = reciprocal_ranks.groupby("graph", sort=False)[["heads", "tails", "both"]].mean()
by_unseen = reciprocal_ranks.groupby(["graph", "unseen"])["both"].mean().unstack()

# %% tags=["answer", "remove-input"]
tail_gain, drop_gain = sides["tails"] - sides["both"], by_unseen[False] - sides["both"]
Prose(
    f"Ranking only tails adds up to {tail_gain.max():.3f} to ComplEx's MRR ({tail_gain.idxmax()}), "
    f"and dropping test triples with unseen entities adds up to {drop_gain.max():.3f} ({drop_gain.idxmax()}). Counting "
    "ties as wins gives a perfect MRR to a model that scores all triples alike, and raw ranks penalize a model for "
    "knowing other true answers. Two results are comparable only if all four rules are the same."
)

# %% [markdown]
# ## The definition of a rank
#
# Let $B$ be the number of candidates that score higher than the true answer, and $T$ the number of other candidates
# that have exactly its score. Then
#
# $$\operatorname{rank} = 1 + B + \lambda T$$
#
# The *tie rule* chooses $\lambda$. The rule `best` has $\lambda = 0$, and counts ties as wins. The rule `worst` has
# $\lambda = 1$. kgelib's default, `mean`, has $\lambda = 1/2$, which is the expected rank if ties are broken at random.
#
# A query may have several true answers. A *raw* rank counts the other true answers as candidates. A *filtered* rank
# removes every answer that occurs in the training, validation or test split.

# %%
tie_weights = {"best": 0, "mean": 0.5, "worst": 1}
sample_size = 500  # at most this many test triples are ranked


def list_queries(triples, graph):
    """Return the tail and head queries of `triples`. A head query has relation id `relation + relation_count`."""
    inverses = triples[:, ::-1] + [0, len(graph.relations), 0]
    return pd.DataFrame(np.concatenate([triples, inverses]), columns=["entity", "relation", "answer"])


@torch.no_grad()
def compute_mrrs(module, graph, filtered=True):
    """Return the test MRR of `module` under each tie rule, and the fraction of answers that tie."""
    queries = list_queries(sample_triples(graph.test, sample_size), graph)
    entities, relations, answers = torch.tensor(queries.to_numpy().T, device=device)
    scores = module.score_answers(entities, relations).cpu()
    rows, answers = torch.arange(len(queries)), answers.cpu()
    answer_scores = scores[rows, answers, None]

    scores[rows, answers] = -torch.inf  # an answer does not compete with itself
    if filtered:
        known = queries[["entity", "relation"]].reset_index().merge(list_queries(graph.triples, graph))
        scores[torch.tensor(known["index"].to_numpy()), torch.tensor(known["answer"].to_numpy())] = -torch.inf

    higher, tied = (scores > answer_scores).sum(1), (scores == answer_scores).sum(1)
    mrrs = {rule: (1 / (1 + higher + weight * tied)).mean().item() for rule, weight in tie_weights.items()}
    return {"tied": (tied > 0).float().mean().item()} | mrrs


# %% [markdown]
# We train four small models, and check this function against kgelib's evaluation under every rule.

# %% tags=["live", "nbval-ignore-output"]
common = {"epochs": epochs, "validate_every": epochs, "seed": seed, "device": device, "progress": False}
overrides = {"convkb": {}, "capse": {}, "complex": {}, "minerva": {"epochs": 1, "path_length": 1}}
graph = kgelib.load_graph(dataset)
trained = {name: kgelib.train(graph, name, **common | changes) for name, changes in overrides.items()}

rows = {}
for model in trained.values():
    expected = {rule: model.evaluate(ties=rule, sample=sample_size)["mrr"] for rule in tie_weights}
    expected["raw"] = model.evaluate(filtered=False, sample=sample_size)["mrr"]
    row = compute_mrrs(model.module, graph) | {
        "raw": compute_mrrs(model.module, graph, filtered=False)["mean"]
    }
    assert all(abs(row[rule] - mrr) < 1e-3 for rule, mrr in expected.items())
    rows[model.module.title] = row
rules = pd.DataFrame(rows).T
caption = (
    f"Short live runs on {graph.name}: the fraction of answers that tie, the filtered test MRR under each tie rule, "
    "and the raw MRR under the rule mean."
)
filtering = Prose(
    f"Filtering changes ComplEx's MRR from {rules.loc['ComplEx', 'raw']:.3f} to {rules.loc['ComplEx', 'mean']:.3f}."
)
show((Table(rules.reset_index(names="model"), caption, "ranking-rules", formats={"tied": ".0%"}), filtering))

# %% [markdown]
# ## Raw against filtered ranks
#
# The last column shows why papers report filtered ranks. The better a model has learnt its training triples, the more
# of them it ranks above a test answer, so a raw rank penalizes it for answers that are correct.
#
# ## Ties
#
# MINERVA answers a query by walking the graph. The one above may take only one step, so all entities that it cannot
# reach tie, and the tie rule changes its MRR.
#
# Our ConvKB and CapsE almost never tie, but their authors' models did. Both use ReLU units, which output zero for any
# negative input. *A Re-evaluation of Knowledge Graph Completion Methods* (Sun et al., 2020) found that most units of
# those models were zero, so that many candidates had the same score, and that the evaluation code ranked the true
# answer first among them. With ties broken at random, ConvKB's published MRR of 0.396 on FB15k-237 fell to 0.243, and
# CapsE's 0.523 fell to 0.032.
#
# We can cause the same effect in our models, by lowering the bias of each filter until the filter outputs zero on a
# given fraction of its inputs.


# %% tags=["live", "nbval-ignore-output"]
@torch.no_grad()
def silence_units(module, fraction):
    """Return a copy of `module` whose filters output zero on `fraction` of random triples."""
    module, generator = deepcopy(module), torch.Generator().manual_seed(0)
    counts = len(graph.entities), len(graph.relations), len(graph.entities)
    heads, relations, tails = (
        torch.randint(count, (2000,), generator=generator).to(device) for count in counts
    )
    inputs = module.compute_feature_maps(module.compute_queries(heads, relations), module.entity[tails])
    inputs = inputs.transpose(0, 1).flatten(1)  # one row of ReLU inputs for each filter
    # The sample may lack a filter's largest input, so silencing all units needs a safety factor.
    threshold = inputs.quantile(fraction, dim=1) if fraction < 1 else 1000 * inputs.abs().amax(1)
    module.bias -= threshold.clamp(min=0)[:, None]
    return module


rows = []
for module in (trained["convkb"].module, trained["capse"].module):
    variants = {"as trained": module} | {
        f"{100 * value:g}%": silence_units(module, value) for value in silenced
    }
    rows += [
        {"model": module.title, "silenced": name} | compute_mrrs(copy, graph)
        for name, copy in variants.items()
    ]
ties = pd.DataFrame(rows)

constant = ties[ties["silenced"] == "100%"]
assert (constant[["tied", "best"]] == 1).all(axis=None)
if dataset == "family":
    assert (constant["mean"] < 2.5 / len(graph.entities)).all()  # the MRR of the middle rank

figure, panels = canvas(2, height=5.2, sharex=True)
figure.set_figwidth(5.5)
tidy = ties.melt(["model", "silenced"], list(tie_weights), "tie rule", "test MRR")
for axes, (title, group) in zip(panels, tidy.groupby("model", sort=False), strict=True):
    lines = {
        "hue": "tie rule",
        "style": "tie rule",
        "markers": True,
        "markersize": 8,
        "legend": axes is panels[0],
    }
    sns.lineplot(group, x="silenced", y="test MRR", sort=False, ax=axes, **lines)
    axes.set(title=title, xlabel="fraction of units silenced", ylim=(-0.04, 1.04))
picture = Picture(
    figure,
    "The same trained models, with a growing fraction of their ReLU units held at zero.",
    "ties",
    alt_text="As more units are silenced, the MRR rises to 1 under the rule best, "
    "and falls to nearly 0 under the rules mean and worst.",
)
show(
    (
        picture,
        Table(
            ties,
            "The fraction of tied answers, and the test MRR by tie rule.",
            "ties",
            formats={"tied": ".0%"},
        ),
    )
)

# %% [markdown]
# A model that gives every triple the same score knows nothing, yet it is perfect if ties count as wins.
#
# ## One side against both
#
# Most papers rank both the head and the tail of each test triple. MINERVA's paper ranks only the tail, and Table 4 of
# the Complex-InversE paper prints that result beside the others. Many relations of FB15k-237 lead from many entities
# to few, such as from people to their nationality, so its tails are much easier to predict than its heads.

# %%
Table(sides.reset_index(), "The test MRR of ComplEx's full runs, by the side that is ranked.", "sides")

# %% [markdown]
# ## Unseen entities
#
# Some test triples contain an *unseen* entity, which occurs in no training triple, so that its embedding holds no
# information about it. Some libraries drop those triples from the test split. kgelib ranks them, and reports how many
# there are.

# %%
unseen = reciprocal_ranks.groupby("graph", sort=False)["unseen"].agg(triples="sum", fraction="mean")
unseen["MRR on them"] = by_unseen[True]
unseen["MRR if kept"] = sides["both"]
unseen["MRR if dropped"] = by_unseen[False]
caption = "Test triples with an unseen entity, and their effect on ComplEx's MRR."
Table(unseen.reset_index(), caption, "unseen", formats={"fraction": ".1%"})
