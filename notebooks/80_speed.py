# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Speed on a CPU
#
# **How fast is kgelib beside other libraries, and how good is ComplEx with its default settings?**
#
# We compare kgelib with two *peer* libraries for knowledge graph embeddings, PyKEEN 1.11.1 and TorchKGE 0.17.7. A
# *job* is one task on one graph, such as a training epoch, and its *ratio* is the faster peer's time divided by
# kgelib's time. No other system was timed: LibKGE, OpenKE, DGL-KE, GraphVite, Marius, PyTorch-BigGraph and AmpliGraph
# are absent, and several of them are designed for speed. Nothing here was timed on a GPU.

# %% tags=["parameters"]
records = "book/results"

# %%
from time import perf_counter

import numpy as np
import pandas as pd
import seaborn as sns
import torch

import kgelib
from kgelib.experiments import published
from kgelib.experiments.catalogue import EXPERIMENTS
from kgelib.experiments.results import Results
from kgelib.experiments.speed import (
    MINIMUM_RATIO,
    PEERS,
    list_missed_ratios,
    read_speed_ratios,
    read_speed_records,
    tabulate_seconds,
)
from kgelib.report import Picture, Prose, Table, canvas, log_scale, show

results = Results(records)
ratios = read_speed_ratios(results).set_index("job")
jobs = ratios[~ratios["command"]]  # a job counts once, and not again for its command-line form
defaults = results.to_frame(EXPERIMENTS["fast"])
defaults["frequency baseline"] = [
    results.get_dataset_statistics(name)["frequency_baseline"]["mrr"] for name in defaults["dataset"]
]

# %% tags=["answer", "remove-input"]
missed = jobs.index[~jobs["target_met"]]
Prose(
    f"Over {len(jobs)} jobs, kgelib's median ratio is {jobs['ratio'].median():.1f}, and its worst is "
    f"{jobs['ratio'].min():.1f} ({jobs['ratio'].idxmin()}). {len(missed)} jobs miss their target ratio"
    f"{': ' if len(missed) else ''}{', '.join(missed)}. The peer's time is scaled up from part of the job in "
    f"{jobs['scaled'].sum()} cases; over the other {(~jobs['scaled']).sum()}, the median ratio is "
    f"{jobs.loc[~jobs['scaled'], 'ratio'].median():.1f}.",
    "With its default settings, ComplEx beats a baseline that ranks entities by frequency on "
    f"{(defaults['mrr'] > defaults['frequency baseline']).sum()} of {len(defaults)} benchmarks, and takes at most "
    f"{defaults['call_seconds'].max():.0f} s. The captions below name the machine behind each time.",
)

# %% [markdown]
# ## Where the time is saved
#
# A faster implementation must compute the same result with less work. Consider ranking the true tail $t$ of a triple
# among all entities $e$. ComplEx's score is linear in the tail, so it is a dot product with a *query vector*
# $\mathbf q$ that depends only on the head and the relation. The rank is then a count, which needs no sorting:
#
# $$
# \begin{aligned}
# \mathbf q &= \mathbf h \circ \mathbf r \\
# s_e &= \operatorname{Re}(\mathbf q \cdot \bar{\mathbf e}) \\
# \operatorname{rank}(t) &= 1 + \lvert \{ e : s_e > s_t \} \rvert
# \end{aligned}
# $$
#
# Here $\circ$ is the elementwise product, and the bar is the complex conjugate. The first function below evaluates
# the score for every pair of a triple and an entity, and sorts. The second uses one matrix product, and counts.


# %%
def rank_by_sorting(entities, relations, triples):
    """Return the raw rank of the tail of each of `triples`, by scoring every candidate triple and sorting."""
    ranks = []
    for head, relation, tail in triples:
        scores = (entities[head] * relations[relation] * entities.conj()).sum(1).real
        ranks.append(1 + scores.argsort(descending=True).tolist().index(tail))
    return torch.tensor(ranks)


def rank_by_counting(entities, relations, triples):
    """Return the same ranks from one matrix product."""
    heads, relation_ids, tails = torch.as_tensor(triples).T
    scores = ((entities[heads] * relations[relation_ids]) @ entities.conj().T).real
    return 1 + (scores > scores.gather(1, tails[:, None])).sum(1)


# %% [markdown]
# We train a small model live, and check that both functions give kgelib's mean reciprocal rank (MRR), which is the
# mean of one over each rank. The times come from a single call on the machine that built this page.

# %% tags=["live", "nbval-ignore-output"]
trained = kgelib.train("family", "complex", epochs=10, progress=False)
tables = [
    torch.complex(*table.detach().chunk(2, 1)) for table in (trained.module.entity, trained.module.relation)
]
expected_mrr = trained.evaluate(filtered=False, side="tail")["mrr"]
rows = []
for rank_tails in (rank_by_sorting, rank_by_counting):
    start = perf_counter()
    mrr = (1 / rank_tails(*tables, trained.graph.test)).mean().item()
    rows.append({"function": rank_tails.__name__, "raw tail MRR": mrr, "ms": 1000 * (perf_counter() - start)})
    assert abs(mrr - expected_mrr) < 1e-3
Table(pd.DataFrame(rows), "Two implementations of the same ranking.", "speed-live", formats={"ms": ".1f"})

# %% [markdown]
# kgelib applies such changes to every job, in *kernels*: loops that are compiled to machine code. A *sampled* epoch
# contrasts each training triple with a few corrupted triples, called *negatives*. A *1-N* epoch scores each query
# against all entities. *bfloat16* is a 16-bit floating-point format that some processors multiply faster than float32.
#
# | job | where the time is saved |
# | --- | --- |
# | sampled epochs | A negative costs one dot product. The embedding table is processed in slices that fit in the cache. Dropout masks come from a hash, and the L2 decay of unused rows is deferred. |
# | epochs with shared negatives | A batch shares its negatives, so they cost three matrix products, in bfloat16 where it is available. With AVX2 alone, the first product uses 16-bit integers, and the other two only a sample of the softmax. |
# | 1-N epochs | Matrix products use bfloat16 where it is available. The loss and the Adam update are fused over blocks of entities. |
# | ConvE and InteractE | The convolution is a matrix product that includes its batch normalization. ReLU and channel dropout take one pass, and in float32 the linear layer skips the zeros that they produce. Bands of the feature maps stay in the cache through the linear layer and Adam. |
# | distance models, RESCAL, ConvKB, R-GCN | Kernels compare rows and sum messages in place, in the forward and the backward pass, with no tensor for every pair or edge. |
# | test ranks | Each distinct query is scored once, by the processor's fastest float32 matrix product. Higher scores are counted and never sorted. |
#
# ## How the jobs are timed
#
# `make speed` runs the libraries one after another, each in its own process, on an otherwise idle machine. Where a
# job is timed in several rounds, each library keeps its fastest. kgelib's kernels are compiled beforehand.
#
# The peers run their own training and ranking code. Where a whole job would take them too long, they run part of it,
# and the time is *scaled* up in proportion. The tables mark those jobs. Scaled times can differ by a factor of two
# between measurements, and by a factor of three on the largest generated graph, so those ratios are approximate.
#
# Every caption names the processor and the Python version. All processors are AMD's: znver2 and znver3 have the AVX2
# vector instructions, and znver5 also has AVX-512 and bfloat16. Without those two kgelib is slower, and its results
# differ only through rounding and that sampling.


# %%
def describe_machines(*cases):
    """Return the core count, processor and Python version on which `cases` were timed."""
    machines = (
        f"{record['threads']} cores ({record['processor']}), Python {record['versions']['python']}"
        for record in map(results.get_speed_record, cases)
    )
    return " and ".join(dict.fromkeys(machines))


def tabulate_times(frame, caption, name):
    """Return `frame` as a table whose floating-point columns are rounded to three significant digits."""
    rounded = frame.select_dtypes(float).map(lambda value: float(f"{value:.3g}"))
    frame = frame.assign(**rounded).rename(columns={"seconds": "kgelib"})
    if "scaled" in frame:
        frame["scaled"] = frame["scaled"].map({True: "yes", False: "no"})
    return Table(frame, caption, name, formats=dict.fromkeys(["kgelib", *rounded], ",g"))


def get_seconds(case):
    """Return the seconds of each implementation in `case`."""
    return pd.DataFrame(results.get_speed_record(case)["results"]).loc["seconds"].astype(float)


# %% [markdown]
# ## The main jobs
#
# - An entity has 800 parameters. The peers lack Complex-InversE, so they run ComplEx at 400 complex dimensions,
#   without dropout or an L2 penalty. The query uses kgelib's default ComplEx, and one of the same size in PyKEEN.
# - TransE has 50 dimensions. kgelib's TransE epoch uses one thread, and the peers use two.
# - kgelib runs each job in full, except that its ConvE epochs are also scaled from some batches.

# %%
main_titles = {
    "epoch-fb15k": "epoch, 10 negatives, FB15k",
    "epoch-wn18": "epoch, 1 negative, WN18",
    "epoch-kinship": "epoch, 1 negative, Kinship",
    "one-to-all-codex-s": "1-N epoch, CoDEx-S",
    "conve-fb15k-237": "ConvE epoch, FB15k-237",
    "conve-codex-s": "ConvE epoch, CoDEx-S",
    "transe-epoch": "TransE epoch, FB15k",
    "ranking-fb15k": "test ranks, FB15k",
    "ranking-kinship": "test ranks, Kinship",
    "transe-ranking": "TransE test ranks, FB15k",
    "query-fb15k": "one top-10 query, FB15k",
}
time_columns = ["seconds", *PEERS, "ratio", "scaled"]
main = ratios.loc[list(main_titles), time_columns]
main["kgelib's peak GB"] = [
    results.get_speed_record(case)["results"]["kgelib"]["peak_gb"] for case in main.index
]
main = main.rename(index=main_titles).reset_index()
assert np.allclose(main["ratio"], main[PEERS].min(axis=1) / main["seconds"])

by_peer = main.melt(["job", "seconds"], PEERS, "peer", "peer_seconds").eval("ratio = peer_seconds / seconds")
figure, axes = canvas(height=4.2)
figure.set_figwidth(5.5)
sns.scatterplot(by_peer, x="ratio", y="job", hue="peer", style="peer", s=70, ax=axes)
axes.axvline(1, color="black", marker="")
log_scale(axes, "x")
axes.set(xlabel="the peer's time divided by kgelib's", ylabel="")
sns.move_legend(axes, "lower center", bbox_to_anchor=(0.5, 1), ncols=2, title=None)
picture = Picture(
    figure,
    "Each main job, against each peer that was timed on it.",
    "speed",
    alt_text=f"A dot plot of {len(main)} jobs on a logarithmic axis. Against the faster peer, the median ratio is "
    f"{main['ratio'].median():.0f} and the smallest is {main['ratio'].min():.1f}.",
)
show((picture, tabulate_times(main, f"Seconds on {describe_machines(*main_titles)}.", "speed")))

# %%
epoch, ranking = get_seconds("epoch-fb15k"), get_seconds("ranking-fb15k")
Prose(
    "kgelib's sampled epochs include the Complex-InversE paper's L2 penalty. With its own default penalty, PyKEEN's "
    f"FB15k epoch takes {epoch['PyKEEN with L2']:,.0f} s, which is {epoch['PyKEEN with L2'] / epoch['kgelib']:.0f} "
    f"times kgelib's time. Ranking FB15k takes {ranking['kgelib'] / ranking['torch.mm']:.0%} of the "
    f"{ranking['torch.mm']:.1f} s that torch.mm alone needs to compute one row of scores for each side of each triple.",
    f"From the shell, kgelib --help takes {get_seconds('start-help')['kgelib']:.2f} s, and the whole of kgelib train "
    f"umls --model complex --epochs 1 takes {get_seconds('start-training')['kgelib']:.2f} s with compiled kernels, on "
    f"{describe_machines('start-help', 'start-training')}.",
)

# %% [markdown]
# ## Other models
#
# For the other models that the peers implement, kgelib's epochs are also scaled from some batches. A 1-N epoch, which
# TorchKGE lacks, uses batches of 128 queries with Adam. A sampled epoch uses 100 batches with Adagrad and 10
# negatives, and is timed for the five models that TorchKGE has. On Kinship such a batch has fewer than a hundred
# triples, so the fixed cost of automatic differentiation dominates kgelib's time. TorchKGE's HolE needs about 15 GB of
# memory on FB15k-237.
#
# An entity has 200 parameters in HolE, QuatE and CrossE, 128 in RotatE, 32 in ConvKB (with 8 filters) and 64 in the
# other models. R-GCN has one layer with two bases. PyKEEN's RotatE takes the L2 norm of the complex differences, where
# RotatE's paper and kgelib sum their moduli. Both peers lack D4-Gumbel, CapsE and MINERVA. The largest ratios reflect
# one slow code path of a peer, which is why this chapter reports the median and the worst ratio.

# %%
names = (
    jobs.index.to_series()
    .str.extract(r"(?P<model>\w+)-(?P<task>epoch|sampled|ranking)-(?P<graph>.+)")
    .dropna()
)
task_titles = {"epoch": "1-N epoch", "sampled": "sampled epoch", "ranking": "test ranks"}
other = jobs.loc[names.index, time_columns]
other.insert(0, "model", [kgelib.MODELS[name].title for name in names["model"]])
other.insert(1, "job", names["task"].map(task_titles) + ", " + names["graph"].map(results.get_dataset_title))
tabulate_times(other, f"Seconds at equal model sizes, on {describe_machines(*names.index)}.", "model-speed")

# %% [markdown]
# Neither peer has InteractE, so we compare kgelib with the same network written in torch's standard layers. *Autocast*
# is torch's automatic use of bfloat16. All of these times are scaled from some batches, and they do not count towards
# the median.

# %%
interacte_titles = {
    "interacte-fb15k-237": "FB15k-237",
    "interacte-wn18rr": "WN18RR",
    "interacte-float32-fb15k-237": "FB15k-237, float32",
}
interacte = pd.DataFrame({case: get_seconds(case) for case in interacte_titles}).T[
    ["kgelib", "torch", "torch, autocast"]
]
interacte["ratio to torch"] = interacte["torch"] / interacte["kgelib"]
interacte["machine"] = interacte.index.map(describe_machines)
tabulate_times(
    interacte.rename(index=interacte_titles).reset_index(names="graph"),
    "Seconds for a 1-N epoch of InteractE at its authors' sizes. The autocast column also uses fused Adam.",
    "interacte-speed",
)

# %% [markdown]
# ## Every feature, on generated graphs
#
# These jobs use two generated graphs for which nothing was tuned. Each has ten triples per entity, and some entities
# with very many triples. The model is ComplEx at 64 complex dimensions.
#
# - There is an epoch for each [training regime](../manual/training.md#regimes), scaled from some batches. `sampled`
#   has 10 negatives and `1-x` has 100. `1-n` and `1-x` use batches of 32. `pairwise` trains TransE, and `reinforce`
#   trains MINERVA.
# - A call ranks 500 triples, predicts for 200 queries, or finds the 100 best missing links of one relation, and it
#   builds its indexes again each time. PyKEEN is charged only for as many links as kgelib scores.
# - kgelib's split includes a report on leakage, and its save waits for the disk and writes a checksum. The peers do
#   neither.
# - A command also reads its graph or model, and prints its result. `kgelib train` also splits, validates, tests and
#   saves. A peer is charged for those of these steps that it implements. Start-up time is excluded.
# - The *hardware limit* is the time that the job's matrix products need, or that its memory traffic needs if that is
#   longer. Data that stays in the cache can beat it. It excludes parsing, sorting and waiting for a disk, so jobs that
#   consist of those reach only a small fraction of it.
# - A quick job is repeated for a fifth of a second, and its median time is taken.

# %%
regimes = ["sampled", "1-n", "1-x", "shared", "pairwise", "reinforce"]
feature_titles = {"load": "load a TSV file", "split": "split"} | {name: f"epoch, {name}" for name in regimes}
feature_titles |= {"ranking": "rank", "predict": "predict", "top-k": "missing links", "explain": "explain"}
feature_titles |= {"save": "save a model", "open": "load a model", "export": "export"}

for case in ("features-small", "features-large"):
    record = results.get_speed_record(case)
    seconds = tabulate_seconds(case, record["results"]).join(ratios[["ratio", "scaled"]])
    features = seconds.loc[[f"{case}/{job}" for job in feature_titles]]
    commands = seconds.reindex(features.index + "/command").set_axis(features.index)
    features["% of limit"] = 100 * features["limit"] / features["kgelib"]
    features["job"] = commands["job"] = list(feature_titles.values())
    caption = f"Seconds for {record['what']}, on {describe_machines(case)}."
    call_table = tabulate_times(features[["job", "kgelib", *time_columns[1:], "% of limit"]], caption, case)
    commands = commands.dropna(subset="kgelib")[["job", "kgelib", "ratio", "scaled"]]
    show(
        (call_table, tabulate_times(commands, "The same jobs through the command line.", f"{case}-commands"))
    )

rates = pd.Series(results.get_speed_record("features-large")["results"]["limit"]["rates"]) / 1e9
Prose(
    f"The limits come from the same machine, where a large matrix product performs {rates['float32']:,.0f} billion "
    f"operations per second in float32 and {rates['mixed']:,.0f} billion in mixed precision, and a large copy reads "
    f"and writes {rates['bytes']:,.0f} GB per second."
)

# %% [markdown]
# ## Missed targets
#
# `make speed` holds every job to a minimum ratio against each peer, and some jobs to a higher one. It also has targets
# against some other reference implementations. The table lists every ratio that is below its target.

# %%
rows = [*list_missed_ratios(case, record["results"]) for case, record in read_speed_records(results).items()]
targets = pd.DataFrame(rows, columns=["job", "against", "ratio", "target"])
caption = f"Ratios below their targets. The minimum target against a peer is {MINIMUM_RATIO}."
tabulate_times(targets.sort_values("job", kind="stable"), caption, "missed-targets")

# %% [markdown]
# ## Default settings
#
# `kgelib.train(graph, "complex")` trains ComplEx under [the recipe `fast`](../manual/training.md#recipes). It reads only
# a graph's size and density, but it was fitted on the validation splits of these benchmarks, so a new graph may need
# [tuning](../manual/tuning.md). The seconds cover the whole call, including validation and the test ranks. With no
# model named, `train` adds a [reranker](../manual/reranking.md). No time or metric in this chapter includes it.
#
# The last three columns are test MRRs for comparison. The *frequency baseline* ranks entities by how often they are
# the relation's head or tail. The published values are the Complex-InversE paper's for its own model, and the LibKGE
# project's for a ComplEx that it tuned on each graph.

# %%
assert (defaults["status"] == "full run").all()
for row in defaults.itertuples():
    if row.dataset in ("fb15k", "wn18", "fb15k-237", "wn18rr"):
        paper_mrrs = published.read_main_table(row.dataset)["mrr"]
        defaults.loc[row.Index, "Complex-InversE, published"] = paper_mrrs["Complex-InversE"]
    tuned_mrrs = published.read_source_values(published.TUNED, row.dataset)["mrr"]
    defaults.loc[row.Index, "tuned ComplEx, published"] = tuned_mrrs.get("ComplEx", np.nan)

default_records = [results[run].record for run in EXPERIMENTS["fast"] if results.get(run)]
machines = pd.json_normalize(default_records).assign(graph=defaults["graph"])
machines = machines.groupby(["threads", "processor", "versions.python"])["graph"].agg(", ".join)
caption = "Full runs of ComplEx with its default settings, with filtered test metrics. " + " ".join(
    f"Timed on {threads} threads ({processor}), Python {python}: {graphs}."
    for (threads, processor, python), graphs in machines.items()
)
table = defaults.rename(columns={"call_seconds": "seconds", "mrr": "MRR", "hits@10": "Hits@10"})
columns = ["graph", "seconds", "MRR", "Hits@10", "frequency baseline", "Complex-InversE, published"]
Table(table[[*columns, "tuned ComplEx, published"]], caption, "defaults", formats={"seconds": ".0f"})

# %% [markdown]
# ## A large graph
#
# The last job runs the whole workflow on ten million triples, and on a tenth of them, to show how time and memory grow.

# %%
record = results.get_speed_record("large-graph")
titles = {"load": "load and split", "epoch": "one epoch", "seconds": "total", "peak_gb": "peak GB"}
large = pd.DataFrame(record["results"]).T[list(titles)].rename(columns=titles).reset_index(names="graph")
tabulate_times(large, f"Seconds to {record['what']}, on {describe_machines('large-graph')}.", "large-graph")
