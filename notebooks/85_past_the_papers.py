# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Past the papers
#
# **How close can a CPU come to the graph neural networks that now lead the benchmarks?**
#
# An embedding scores a triple from three vectors. A graph network also reads the paths that join the two entities, and
# is trained on GPUs. Paths can be counted instead. This chapter *reranks* an embedding: it takes the embedding's best
# answers to a query, describes each by the paths that reach it, and lets a small network order them again. That is what
# `kgelib.train(graph)` does. The metric is the filtered *mean reciprocal rank* (MRR) on the test split.

# %% tags=["parameters"]
records = "book/results"

# %%
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from IPython.display import display

import kgelib
from kgelib.experiments import catalogue, published
from kgelib.experiments.catalogue import Run, create_reranked_run
from kgelib.experiments.results import Results
from kgelib.report import Picture, Prose, Table, canvas, log_scale

results = Results(records)
quoted = published.read_path_method_results()


def describe_machines(run_records):
    """Return the thread counts and processors of `run_records`."""
    machines = sorted({(record["threads"], record["processor"]) for record in run_records})
    return " and ".join(f"{count} thread{'s' * (count > 1)} ({processor})" for count, processor in machines)


# The experiments: the default call, its ablations, the recipe `best`, and the reranker alone on graphs of new entities.
default_runs = catalogue.EXPERIMENTS["reranked-default"]
changes = {
    "the default call": {},
    "no validation triples": {"ranker_valid_triples": 0},
    "no direct edges": {"omit_features": "direct_edges"},
    "no paths": {"omit_features": "paths"},
    "no degrees": {"omit_features": "degrees"},
    "no embedding features": {"omit_features": "embedding"},
}
ablations = pd.concat(
    results.to_frame(create_reranked_run(dataset, **change) for dataset in catalogue.HARD_GRAPHS).assign(
        ranker=name
    )
    for name, change in changes.items()
)
best = results.to_frame(catalogue.EXPERIMENTS["reranked-best"])
inductive = results.to_frame(catalogue.EXPERIMENTS["inductive"])

# %% tags=["answer", "remove-input"]
mrrs = ablations.pivot(index="dataset", columns="ranker", values="mrr")
paragraphs = []
for row in ablations.query("ranker == 'the default call'").itertuples():
    leader = quoted[quoted["dataset"] == row.dataset].nlargest(1, "mrr").iloc[0]
    best_mrr = best.loc[best["dataset"] == row.dataset, "mrr"].mean()
    paragraphs.append(
        f"On {row.graph}, the default call reranks a small embedding from {row.last_mrr:.3f} to {row.mrr:.3f}. The "
        f"recipe best reaches {best_mrr:.3f}, which is {'above' if best_mrr > leader['mrr'] else 'below'} the best "
        f"published {leader['mrr']:.3f} ({leader['model']}). Our ranker is fitted on validation triples, which "
        f"published methods use only for selection. Without them the default call "
        f"reaches {mrrs.loc[row.dataset, 'no validation triples']:.3f}, and without the features of direct edges "
        f"{mrrs.loc[row.dataset, 'no direct edges']:.3f}."
    )
means = quoted[quoted["dataset"].isin(inductive["dataset"])].groupby("model")["mrr"].mean()
paragraphs.append(
    f"On {inductive['dataset'].nunique()} graphs of new entities, the reranker alone has a mean MRR of "
    f"{inductive['inductive_mrr'].mean():.3f}, against the published {means.max():.3f} of {means.idxmax()}."
)
Prose(*paragraphs)

# %% [markdown]
# ## Rules
#
# A *path* leads from a query's known entity, the *anchor*, along edges in either direction, and visits no entity twice.
# Its *pattern* is its sequence of relations. A *rule* says that a pattern predicts a relation $r$, with
#
# $$\text{confidence} = \frac{\text{paths to an answer}}{\text{paths}}$$
#
# over the anchors that have an answer of $r$. The numerator is the rule's *support*. For a pattern of two steps, both counts
# are joins. The cell checks them against the library, on four generated families without a fifth of their triples.

# %% tags=["live"]
family = kgelib.load_graph("family").to_frame()
is_stranger = family["head"].str.match("family[4-7]")
edges = family[~is_stranger].query("split == 'train'").drop(columns="split")
parents = edges.query("relation == 'parent_of'")
grandparents = edges.query("relation == 'grandparent_of'")

paths = parents.merge(parents, left_on="tail", right_on="head", suffixes=("", "_2"))[["head", "tail_2"]]
paths.columns = ["head", "tail"]
support = len(paths.merge(grandparents))
totals = [paths[anchor].isin(grandparents[anchor]).sum() for anchor in ("head", "tail")]

model = kgelib.train(
    edges.assign(split="train"), "paths", rule_length=2, ranker_train_triples=300, progress=False
)
head, tail = paths.merge(grandparents).iloc[0][["head", "tail"]]
rules = model.explain(head, "grandparent_of", tail, top=50).set_index("pattern")
rule = rules.loc["x -[parent_of]-> y -[parent_of]-> z"]
assert (rule["holds"], rule["pairs"]) == (support, min(totals))  # `explain` shows the more confident side
print(f"Support: {support} of {totals[0]} paths from the heads, and of {totals[1]} from the tails.")

# %% [markdown]
# kgelib counts every pattern of up to five steps in this way, from the heads and from the tails of each relation. At an
# entity with many edges it follows a weighted sample, so the time for one query is bounded.
#
# ## The ranker
#
# The *candidates* of a query are the embedding's top 60 answers and the rules' top 30. Each has four groups of features:
#
# | group | examples |
# | --- | --- |
# | embedding | its log-probability and its rank |
# | paths | the highest and the summed confidence of the rules that reach it; how often entities that share an edge with the anchor have it as an answer |
# | direct edges | whether another relation already links it to the anchor, and the confidence of that relation |
# | degrees | how many edges it has, overall and in this relation |
#
# The ranker $f$ is a perceptron with two hidden layers. For a true answer $a$ and false candidates $c$, it minimizes
#
# $$-\log \frac{e^{f(a)}}{e^{f(a)} + \sum_c e^{f(c)}}$$
#
# It must learn from answers that neither the embedding nor the paths have seen, so it is fitted on validation triples
# and on training triples that are hidden in turn. Four rankers each leave out a quarter of the validation queries, and
# their mean orders the candidates.

# %% tags=["live"]
anchor, relation = model.graph.entities.index(head), model.graph.relations.index("grandparent_of")
reranked = model.get_evaluated_model()
_, candidates = reranked.generator.generate_candidates(np.array([[anchor, relation]]))


def compute_logits(ranker, features):
    standardized = (features - ranker.means) * ranker.scales
    hidden = (standardized @ ranker.weights[0].T + ranker.biases[0] + ranker.relation_biases[relation]).relu()
    hidden = (hidden @ ranker.weights[1].T + ranker.biases[1]).relu()
    return hidden @ ranker.weights[2][0] + standardized @ ranker.linear


logits = sum(compute_logits(ranker, torch.tensor(candidates.features)) for ranker in model.reranker.rankers)
expected = [
    model.graph.entities[entity] for entity in candidates.entities[logits.argsort(descending=True)[:3]]
]
assert set(model.predict(head, "grandparent_of", top=3, include_known=True)["tail"]) == set(expected)

# %% [markdown]
# ## The default call
#
# To leave time for reranking, the default call trains ComplEx under [the recipe `compact`](../manual/reranking.md),
# which on all but small graphs has half the dimensions of `fast` and fewer negatives. Every setting follows from a graph's size, density
# and number of relations. Both recipes and the ranker were chosen on the validation splits of FB15k-237 and WN18RR, among others.

# %%
defaults = results.to_frame(default_runs)
assert (defaults["status"] == "full run").all()
bare = results.to_frame(catalogue.DEFAULT_CALLS.values()).set_index("dataset")
table = pd.DataFrame(
    {
        "graph": defaults["graph"],
        "fast": defaults["dataset"].map(bare["mrr"]),
        "compact": defaults["last_mrr"],
        "reranked": defaults["mrr"],
        "reranker kept": [
            results[run].record["reranker"]["kept"] for run in default_runs if results.get(run)
        ],
    }
)
caption = "Test MRR in full runs with one seed: ComplEx alone under two recipes, and the default call."
if missing := [results.get_dataset_title(run.dataset) for run in default_runs if not results.get(run)]:
    caption += f" It has no record on {', '.join(missing)}."
Table(table, caption, "reranked-defaults")

# %% [markdown]
# ## The recipe `best`
#
# `kgelib.train(graph, recipe="best", rerank=True)` trains a larger embedding, counts rules from more queries, and fits a
# wider ranker on more triples. The table gives each graph's mean over the recorded seeds, and their range.

# %%
assert (best["status"] == "full run").all()
best_records = [results[run].record for run in catalogue.EXPERIMENTS["reranked-best"] if results.get(run)]
best["minutes"] = best["call_seconds"] / 60
table = best.groupby(["dataset", "graph"], sort=False).agg(
    seeds=("mrr", "size"),
    embedding=("last_mrr", "mean"),
    reranked=("mrr", "mean"),
    range=("mrr", np.ptp),
    minutes=("minutes", "max"),
)
table = table.join(quoted.groupby("dataset")["mrr"].max().rename("best published"))
missing = [run.dataset for run in catalogue.EXPERIMENTS["reranked-best"] if not results.get(run)]
note = f" There is no record on {', '.join(map(results.get_dataset_title, missing))}." if missing else ""
Table(
    table.droplevel("dataset").reset_index(),
    f"Test MRR in full runs, and the longest call's minutes on {describe_machines(best_records)}. The ranker is "
    f"fitted on validation triples.{note}",
    "reranked-best",
    formats={"minutes": ".0f"},
)

# %% [markdown]
# ## Accuracy against time
#
# The figure shows ComplEx alone under `fast` and `best`, and each reranked run that has a record. CPU time is the whole
# call's, times its threads. The runs come from different processors: Zen 5 has bfloat16, which makes it several times
# as fast as the others. The reranked runs ran beside other jobs. The published methods were not timed here.

# %%
runs = [
    run
    for dataset in catalogue.HARD_GRAPHS
    for run in (
        Run(dataset, "complex", "fast"),
        Run(dataset, "complex", "best"),
        create_reranked_run(dataset),
        create_reranked_run(dataset, "best"),
    )
    if results.get(run)
]
timed = results.to_frame(runs).assign(
    processor=[results[run].record["processor"] for run in runs],
    threads=[results[run].record["threads"] for run in runs],
)
timed["CPU minutes"] = timed["call_seconds"] * timed["threads"] / 60
timed["run"] = timed["recipe"] + np.where(timed["rerank"], ", reranked", "")

figure, all_axes = canvas(2, height=6.4, sharex=True)
figure.set_figwidth(5.5)
for axes, (dataset, group) in zip(all_axes, timed.groupby("dataset"), strict=True):
    sns.scatterplot(
        group, x="CPU minutes", y="mrr", hue="run", style="run", s=70, legend=axes is all_axes[0], ax=axes
    )
    for row in quoted[quoted["dataset"] == dataset].itertuples():
        axes.axhline(row.mrr, color="0.6", linewidth=0.8, marker="", zorder=0)
        axes.annotate(
            row.model,
            (1, row.mrr),
            xycoords=("axes fraction", "data"),
            ha="right",
            va="top" if row.model in ("NBFNet", "AnyBURL") else "bottom",
            size=8,
        )
    axes.set(title=group["graph"].iloc[0], ylabel="test MRR", xlim=(0.5, 200))
    axes.grid(False, axis="y")
    log_scale(axes, "x")
figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
all_axes[0].get_legend().remove()
display(
    Picture(
        figure,
        "Full runs. Each line is a published value.",
        "mrr-against-time",
        alt_text="Test MRR against CPU minutes on FB15k-237 and WN18RR, with lines for five published methods.",
    ),
    Table(
        timed[["graph", "run", "mrr", "CPU minutes", "processor"]].rename(columns={"mrr": "MRR"}),
        "The runs in the figure.",
        "mrr-against-time-runs",
        formats={"CPU minutes": ".1f"},
    ),
)

# %%
table = quoted[quoted["dataset"].isin(catalogue.HARD_GRAPHS)].replace(catalogue.HARD_GRAPHS)
table = table.pivot_table("mrr", ["model", "source"], "dataset", sort=False).reset_index()
Table(
    table,
    "Published test MRR. The first three are graph networks, and the others learn rules.",
    "path-methods",
)

# %% [markdown]
# ## What each part adds
#
# Each row fits the ranker again on the same embedding, with one change. Without validation triples, a second embedding
# is trained on nine tenths or more of the training triples, and the rest take their role. A ranker without a group of features
# still gets its candidates from the embedding and the rules.
#
# FB15k-237 was built so that no validation or test triple joins two entities that a training triple links. A ranker
# that is fitted on validation triples learns to reject such pairs, as the graph networks do (Betz et al.,
# arXiv:2412.05114). That gain belongs to the benchmark, and a real graph need not have it.

# %%
table = ablations.pivot_table("mrr", "ranker", "graph", sort=False)
table.loc["none: the embedding alone"] = ablations.groupby("graph")["last_mrr"].first()
Table(table.reset_index(), "Test MRR in full runs with one seed.", "reranking-ablations")

# %% [markdown]
# ## New entities
#
# Rules name relations and no entity, so the reranker alone, the model `"paths"`, applies to a graph that it has never
# seen. The *inductive* splits of Teru et al. (2020) test that. A model is fitted on one graph, and is then given the
# training triples of a second graph with other entities. It ranks that graph's validation and test triples among all
# of its entities. `apply_to_graph` takes no gradient step, but it counts the rules on both graphs, which the graph
# networks do not do.

# %%
inductive["seconds"] = inductive["call_seconds"] + inductive["inductive_seconds"]
measured = inductive.groupby(["dataset", "graph"], sort=False).agg(
    paths=("inductive_mrr", "mean"), range=("inductive_mrr", np.ptp), seconds=("seconds", "max")
)
table = quoted.pivot_table("mrr", "dataset", "model")[["NBFNet", "KnowFormer"]].join(measured, how="right")
table = table.droplevel("dataset")
table.loc["mean"] = table.mean()
machines = describe_machines(r.record for r in map(results.get, catalogue.EXPERIMENTS["inductive"]) if r)
caption = (
    "Test MRR on the second graph: published in the KnowFormer paper, and the mean of our full runs with "
    f"{inductive['seed'].nunique()} seeds, with their range and longest time on {machines}."
)
Table(table.reset_index(), caption, "inductive", formats={"seconds": ".0f"})

# %% [markdown]
# The same works live. The model above has seen four families. Here it ranks the test triples of four others.

# %% tags=["live", "nbval-ignore-output"]
mrr = model.apply_to_graph(family[is_stranger]).evaluate()["mrr"]
assert mrr > 0.9
Prose(f"The test MRR on the new families is {mrr:.2f}.")
