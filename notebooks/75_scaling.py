# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # How MapReduce scales
#
# **How much faster do more workers make an epoch, and what limits the gain?**
#
# [The previous chapter](72_mapreduce.ipynb) measured the quality of MapReduce training, and this one measures its
# speed. A *worker* is a thread or a process that runs map tasks, and the *driver* is the process that holds the
# embedding table and merges the workers' results. The *speed-up* is the baseline's time divided by the new time.

# %% tags=["parameters"]
triples = 1_000_000_000  # the graph of the projection
entities = 10_000_000
memory_gb = 64  # the driver's memory in the projection
records = "book/results"

# %%
import numpy as np
import pandas as pd
import seaborn as sns

import kgelib
from kgelib.experiments.results import Results
from kgelib.experiments.verdicts import evaluate_claims
from kgelib.report import COLOURS, Picture, Prose, Table, canvas, log_scale, show

results = Results(records)
cases = ["transe-epoch", "transe-ranking", "transe-threads", "transe-dask", "transe-dask-sparse"]
speed_records = {case: results.get_speed_record(case) for case in cases}
timings = pd.concat({case: pd.DataFrame(record["results"]).T for case, record in speed_records.items()})

# %% tags=["answer", "remove-input"]
threads, dense, sparse = (timings.loc[case, "seconds"] for case in cases[2:])
Prose(
    f"On FB15k, two threads give a speed-up of {threads['1 thread'] / threads['2 threads']:.2f} over "
    f"MapReduce on one thread, and of {threads['Algorithm 1'] / threads['2 threads']:.2f} over the single-thread "
    f"algorithm. A second worker process gives {dense['1 Dask worker'] / dense['2 Dask workers']:.2f} with a small "
    f"embedding table and {sparse['1 Dask worker'] / sparse['2 Dask workers']:.2f} with one ten times as large, "
    "because the table is sent to every process in every round. Only two cores were measured."
)

# %% [markdown]
# ## The measurements
#
# All times are for TransE at dimension 50, and come from `make speed ARGS="transe --results book/results/speed"` on
# an otherwise idle machine. Each caption names the processor and the Python version, and times are comparable only
# within a table.


# %%
def tabulate_case(case, baseline):
    """Return the timings of `case` as a table, with each row's speed-up over the row `baseline`."""
    record = speed_records[case]
    frame = timings.loc[case, ["seconds", "map", "transfer", "reduce", "peak_gb", "worker_gb"]]
    frame = frame.dropna(axis=1, how="all").rename(
        columns={"peak_gb": "process GB", "worker_gb": "worker GB"}
    )
    frame.insert(1, "speed-up", frame.loc[baseline, "seconds"] / frame["seconds"])
    caption = (
        f"Timed: {record['what'].replace('`', '')}. "
        f"{record['threads']} cores ({record['processor']}), Python {record['versions']['python']}."
    )
    formats = {column: ",.2f" if column.endswith(("GB", "up")) else ",.4f" for column in frame}
    return Table(frame.reset_index(names="implementation"), caption, case, formats=formats)


# %% [markdown]
# ### One thread, beside other libraries
#
# A speed-up is easy to obtain from a slow baseline, so we first compare our single-thread code with two other
# libraries. They are timed on part of each job, and their times are scaled up to the whole.

# %%
show((tabulate_case("transe-epoch", "PyKEEN"), tabulate_case("transe-ranking", "PyKEEN")))

# %% [markdown]
# ### Threads
#
# The time of an epoch has three parts. *Map* is one worker's part of the arithmetic. *Transfer* is the rest of the
# time that the driver waits for the workers, which covers sending data, scheduling and any imbalance between them.
# *Reduce* is the time to merge the returned rows and to normalize the entities. The baseline is
# [Algorithm 1](70_transe.ipynb), which updates the table in place and needs no transfer or merge. The runs on 4
# shards use two threads.

# %%
tabulate_case("transe-threads", "Algorithm 1")

# %% [markdown]
# ### Dask processes
#
# Threads share the driver's memory, so they read its table directly. Dask, a library for distributed computing, runs
# workers as separate processes, which may be on other machines. Each process must receive a copy of the table in
# every round, and must send its changed rows back. The two graphs below have equally many triples, and the second has
# ten times as many entities. The memory columns give the peak of the driver's process and of the largest worker.

# %%
show((tabulate_case("transe-dask", "1 Dask worker"), tabulate_case("transe-dask-sparse", "1 Dask worker")))

# %% [markdown]
# ## A cost model
#
# Suppose that $N$ triples are divided among $W$ workers, that the table has $T$ bytes, and that the workers return
# $R$ bytes of rows in total. We model the time of an epoch of one round as
#
# $$
# \underbrace{a \, N / W}_\text{map} + \underbrace{b \, (W T + R)}_\text{transfer}
# + \underbrace{c \, R}_\text{reduce}
# $$
#
# Each coefficient is fitted by least squares to its own part of the epochs on Dask. The fit is rough, because one
# coefficient $a$ serves both tables, although a triple takes longer to map when the table outgrows the cache.

# %%
parts = ["map", "transfer", "reduce"]


def compute_work(epochs):
    """Return N / W, W T + R and R for each row of `epochs`, with sizes in gigabytes."""
    return pd.DataFrame(
        {
            "map": epochs["triples"] / epochs["workers"],
            "transfer": epochs["workers"] * epochs["table_gb"] + epochs["returned_gb"],
            "reduce": epochs["returned_gb"],
        }
    )


measured = timings.loc[["transe-dask", "transe-dask-sparse"]].dropna(subset="transfer").reset_index(drop=True)
work = compute_work(measured)
coefficients = (work * measured[parts]).sum() / (work**2).sum()
for part in parts:
    assert np.isclose(coefficients[part], np.linalg.lstsq(work[[part]], measured[part])[0][0], atol=0)

measured["epoch"] = [
    f"{row.table_gb * 1000:,.0f} MB table, W = {row.workers:.0f}" for row in measured.itertuples()
]
measured["GB transferred"] = work["transfer"]
measured["modelled seconds"] = work @ coefficients

figure, axes = canvas(height=2.8)
figure.set_figwidth(5.5)
measured.plot.barh(x="epoch", y=parts, stacked=True, color=COLOURS, legend=False, ax=axes)
axes.scatter(measured["modelled seconds"], measured.index, color="black", marker="D", label="model", zorder=3)
axes.set(xlabel="seconds per epoch", ylabel="")
axes.invert_yaxis()
figure.legend(loc="outside lower center", ncols=4)
picture = Picture(
    figure,
    "The measured parts of each epoch on Dask, and the cost model's total.",
    "cost-model",
    alt_text="Stacked bars of map, transfer and reduce time. Transfer is small with the small table, "
    "and exceeds map with the large table on two workers.",
)
caption = (
    f"The fitted model maps a triple in {coefficients['map'] * 1e9:.0f} ns, transfers "
    f"{1 / coefficients['transfer']:.2f} GB per second, and reduces {1 / coefficients['reduce']:.1f} GB per second."
)
columns = ["epoch", "GB transferred", *parts, "seconds", "modelled seconds"]
show((picture, Table(measured[columns], caption, "cost-model")))

# %% [markdown]
# ## How many rows a worker returns
#
# To apply the model to another graph we need $R$. An SGD step changes three entities: the head, the tail and the
# corrupting entity. If they are sampled uniformly from $E$ entities, a worker with $N/W$ triples misses a given
# entity with probability about $e^{-3N/(WE)}$, so
#
# $$R = W T \left(1 - e^{-3N / (W E)}\right)$$
#
# A live epoch on a random graph tests this formula. Its margin is so large that every triple has a positive loss.
# Late in real training many triples have none, and fewer rows change.


# %% tags=["live", "nbval-ignore-output"]
def estimate_changed_fraction(triple_count, entity_count, worker_count):
    """Return the expected fraction of the entities that one worker changes in an epoch."""
    return 1 - np.exp(-3 * triple_count / (worker_count * entity_count))


heads, tails = np.random.default_rng(0).integers(2000, size=(2, 10_000))
graph = kgelib.load_graph(pd.DataFrame({"head": heads, "relation": "r", "tail": tails}), holdout=0)
rows = []
for shard_count in (4, 16, 64):
    settings = {"strategy": "average", "shards": shard_count, "margin": 100, "epochs": 1}
    # Element i is the number of entities that exactly i shards changed.
    writers = kgelib.train(graph, "transe", progress=False, **settings).record["writers"]["entities"]
    observed = np.average(range(len(writers)), weights=writers) / shard_count
    rows.append(
        (shard_count, observed, estimate_changed_fraction(len(graph.train), len(graph.entities), shard_count))
    )
fractions = pd.DataFrame(rows, columns=["shards", "observed", "formula"])
assert np.allclose(fractions["observed"], fractions["formula"], atol=0.01)
Table(fractions, "The fraction of the entities that one shard changes in an epoch.", "changed-rows")

# %% [markdown]
# ## A projection
#
# Nothing in this section was measured. It extrapolates coefficients from one and two workers to 64, and assumes that:
#
# - each worker has its own shard, its own core and enough memory bandwidth;
# - the network is as fast as the loopback interface was, and a triple costs no more in a larger table;
# - the returned rows follow the formula above.
#
# The driver's memory here covers the table and the returned rows. The graph and its index of known triples must also
# fit on the driver.

# %%
row_gb = 64 * 4e-9  # a row of dimension 50 is padded to 64 floats of 4 bytes
triple_gb = 28e-9  # a worker stores each of its triples, and one training example for it

projection = pd.DataFrame({"workers": 2 ** np.arange(7), "triples": triples, "table_gb": entities * row_gb})
changed_gb = projection["table_gb"] * estimate_changed_fraction(triples, entities, projection["workers"])
projection["returned_gb"] = projection["workers"] * changed_gb
projection[parts] = compute_work(projection) * coefficients
projection["total"] = projection[parts].sum(axis=1)
projection["speed-up"] = projection["total"].iloc[0] / projection["total"]
projection["driver GB"] = projection["table_gb"] + projection["returned_gb"]
projection["worker GB"] = projection["table_gb"] + changed_gb + triples / projection["workers"] * triple_gb
projection = projection.set_index("workers")[[*parts, "total", "speed-up", "driver GB", "worker GB"]]

figure, panels = canvas(2, height=5.6, sharex=True)
figure.set_figwidth(5.5)
plotted = {"seconds per epoch": [*parts, "total"], "gigabytes": ["driver GB", "worker GB"]}
for axes, (label, columns) in zip(panels, plotted.items(), strict=True):
    sns.lineplot(projection[columns], markers=True, markersize=7, ax=axes)
    log_scale(axes, "x")
    log_scale(axes, "y")
    axes.set(xticks=projection.index, ylabel=label)
    sns.move_legend(axes, "center left", bbox_to_anchor=(1, 0.5))
panels[0].set_title("projected, not measured")
caption = f"A projection for {triples:,} triples among {entities:,} entities, with one round per epoch."
alt_text = "As workers are added, map time falls while transfer time and the driver's memory rise."
table = Table(
    projection.reset_index(),
    "Projected seconds and memory.",
    "projection",
    formats=dict.fromkeys(projection, ",.1f"),
)
show((Picture(figure, caption, "projection", alt_text=alt_text), table))


# %%
def describe_onset(condition):
    """Return a phrase for the smallest number of workers at which `condition` is true."""
    return f"from {condition.idxmax()} workers on" if condition.any() else "at none of these worker counts"


Prose(
    f"In the projection, an epoch is fastest on {projection['total'].idxmin()} workers, with a speed-up of "
    f"{projection['speed-up'].max():.1f} over one worker. Transfer takes longer than map "
    f"{describe_onset(projection['transfer'] > projection['map'])}. The table and the returned rows exceed a driver's "
    f"{memory_gb:g} GB {describe_onset(projection['driver GB'] > memory_gb)}."
)

# %% [markdown]
# ## The paper's claims about speed
#
# [The verdict chapter](05_verdict.ipynb) states the rules, and each line of evidence gives its threshold.

# %%
claims = evaluate_claims(results, "scaling")
Table(claims[["claim", "source", "verdict", "evidence"]], "The claims about speed.", "verdicts-scaling")
