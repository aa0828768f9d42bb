# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The verdict
#
# **Which published results reproduce, and which of the three papers' claims hold?**
#
# Code decides every verdict on this page from the run records, by the rules below. A paper's own claims are
# counted apart from the questions that this book adds.

# %% tags=["parameters"]
records = "book/results"

# %% tags=["answer", "hide-input"]
import numpy as np
import pandas as pd
from scipy import stats

from kgelib.experiments import table_rows
from kgelib.experiments.catalogue import create_ablation_run
from kgelib.experiments.hypothesis_tests import OUTCOMES, TOLERANCE, ClaimTester
from kgelib.experiments.reproduction import describe_reproduction
from kgelib.experiments.results import Results
from kgelib.experiments.verdicts import evaluate_claims
from kgelib.report import COLOURS, Picture, Prose, Table, canvas, show

results = Results(records)
claims = evaluate_claims(results)
claimant = claims["paper"].mask(claims["own_question"], "this book's questions")
counts = pd.crosstab(claimant.rename("claims of"), claims["verdict"]).reindex(columns=OUTCOMES, fill_value=0)
Table(counts.reset_index(), "The number of claims with each verdict.", "verdict-counts")

# %% [markdown]
# An unclear verdict is a limit of our runs or of the test set. Its evidence below gives the reason.

# %%
unclear = claims.query("verdict == 'unclear'").rename(columns={"next_step": "what would decide it"})
Table(unclear[["claim", "what would decide it"]], "The unclear verdicts.", "verdict-unclear")

# %% [markdown]
# ## The published tables and figures
#
# A *full run* follows its stated recipe to the end or to convergence. A *short run* is cut short or scaled down.
# A published value is **reproduced** when the mean of our full runs is within 0.01 of it, in either direction
# (within 10% for mean rank). A value that we exceed by more is therefore not reproduced either. Short runs get
# no such verdict. The Complex-InversE paper, for its own model:

# %%
items = ["table-3", "table-4", "table-5", "figure-6", "figure-7"]
Prose(*(describe_reproduction(results, item) for item in items))

# %% [markdown]
# The InteractE paper. Table 4 is compared with its 1-N and N-1 exchanged, as [its errors](#errors-in-the-papers)
# explain. The MapReduce paper publishes no values.

# %%
items = ["table-2", "table-4", "figure-4", "figure-5"]
Prose(*(describe_reproduction(results, f"interacte-{item}") for item in items))

# %% [markdown]
# ## The rules
#
# Most claims say that one model or setting beats another. The metric is usually MRR, the mean over test queries
# of one over the true answer's rank. A measured difference $d$ has two sources of error.
#
# 1. **The test triples** are a sample. Both sides rank the same $n$ triples, so we pair them: the variance
#    $v_t$ of $d$ is the variance of the per-triple differences, divided by $n$.
# 2. **The seed** of a training changes its result. Each side is the mean over its $k$ recorded seeds. With a
#    standard deviation $s$ between seeds, this adds $v_s = s^2 (1/k_1 + 1/k_2)$.
#
# We measure $s$ on the same graph: from the two sides' own seeds if both have several, else from the graph's
# repeated runs of the same recipe, else from its other repeated runs. The evidence names them. Few seeds
# determine $s$ poorly, with only $\nu_s$ degrees of freedom, so the interval uses Student's $t$:
#
# $$
# \begin{aligned}
# &d \pm t_\nu \sqrt{v_t + v_s}, \\
# &\nu = \nu_s \left(1 + v_t / v_s\right)^2.
# \end{aligned}
# $$
#
# | verdict | rule |
# | --- | --- |
# | holds | The 95% interval lies above 0. |
# | does not hold | The 95% interval lies below 0. |
# | no effect | Neither, and the 90% interval lies within the margin of ±0.01. This is an equivalence test: two one-sided tests, each at 5%. |
# | unclear | None of these. The evidence gives the reason and what would decide it. |
#
# The next cell computes these intervals for four comparisons of [the ablation](50_ablation.ipynb), and checks
# them against kgelib's intervals.

# %%
seed_mrrs = [result.metrics["mrr"] for result in results.list_seed_results(create_ablation_run())]


def compute_interval(first, second, level):
    """Return the interval at `level` for the difference in MRR between two single runs on FB15k."""
    first_ranks, second_ranks = (results.get(row.run, row.checkpoint).ranks for row in (first, second))
    differences = (1 / first_ranks.astype(float) - 1 / second_ranks.astype(float)).mean(axis=1)
    triple_variance = differences.var(ddof=1) / len(differences)
    seed_variance = 2 * np.var(seed_mrrs, ddof=1)
    freedom = (len(seed_mrrs) - 1) * (1 + triple_variance / seed_variance) ** 2
    return stats.t.interval(level, freedom, differences.mean(), np.sqrt(triple_variance + seed_variance))


comparisons = {
    "dropout": (table_rows.FULL, table_rows.NO_DROPOUT),
    "complex vectors,\nwith dropout": (table_rows.FULL, table_rows.NO_COMPLEX),
    "complex vectors,\nwithout dropout": (table_rows.ONLY_COMPLEX, table_rows.PLAIN),
    "complex vectors,\nat equal size": (table_rows.FULL, table_rows.CONTROL),
}
figure, axes = canvas(height=2.6)
figure.set_figwidth(5.5)
axes.axvspan(-TOLERANCE, TOLERANCE, color="0.88")
axes.axvline(0, color="0.3", marker="", linewidth=1)
rows = []
for name, pair in comparisons.items():
    (low, high), inner = compute_interval(*pair, 0.95), compute_interval(*pair, 0.90)
    verdict = ClaimTester(results).compare(*pair)
    assert f"95% interval {low:+.4f} to {high:+.4f}" in verdict.evidence
    axes.hlines([name, name], [low, inner[0]], [high, inner[1]], linewidth=[1.5, 6], color=COLOURS[0])
    rows.append((name.replace("\n", " "), (low + high) / 2, low, high, verdict.outcome))
axes.set(xlabel="gain in test MRR")
axes.margins(y=0.15)
axes.invert_yaxis()
intervals = pd.DataFrame(rows, columns=["gain from", "difference", "95% low", "95% high", "verdict"])
show(
    (
        Picture(
            figure,
            "The 95% (thin) and 90% (thick) intervals on FB15k. The grey band is the equivalence margin.",
            "verdict-intervals",
            alt_text="Intervals for the MRR gained from dropout and from complex vectors, beside the margin.",
        ),
        Table(intervals, "The values in the figure.", "verdict-intervals"),
    )
)

# %% [markdown]
# **Convergence.** A run has not converged if the last fifth of its epochs added more than 0.001 to its validation
# MRR. A run that early stopping ended is exempt, because its own criterion found no more improvement. A verdict
# must survive an unconverged side gaining as much again. If that side is a short run that was cut off, before the
# end of any schedule of decreasing learning rates, its gain has no bound, and no verdict against it counts. Each
# comparison uses the longest recorded training that both sides share.
#
# **Claims with several comparisons.** One comparison that does not hold refutes the claim, and otherwise one
# unclear comparison leaves it unclear. A mixture of "holds" and "no effect" **holds in part**. The evidence lists
# the deciding comparisons, at most three, with the least favourable first.
#
# **Other kinds of claim.**
#
# | claim | rule |
# | --- | --- |
# | reaches a published MRR | It holds if our mean is at most 0.01 lower. Only a full run of the authors' recipe refutes it, and only by falling below that threshold by more than seed noise explains (one-sided, at 5%). |
# | beats a published value | That value has no ranks to pair, so $v_t$ is the variance of our own metric. It counts as one seed. |
# | does not help | It holds if the 90% interval of the gain ends below 0.01: the upper half of the equivalence test. A gain whose 95% interval lies above 0 refutes it. |
# | early stopping helps | Both sides are one training, so $s$ is measured on the difference between its two checkpoints. |
# | more negatives raise MRR | The most negatives must beat the fewest, and no step between them may lower MRR. |
# | takes longer to converge | The time is that of the epochs to within 0.002 of the best validation MRR. The faster side must have converged. |
# | a MapReduce strategy retains a task | The strategy is chosen on that task's validation data. The 90% interval of its difference from one thread, which covers seed noise only, must lie above −0.02, and refutes the claim if it lies below. |
#
# **Limits.** The margins and rules were fixed before the additional seeds and longer runs were recorded, but with the
# first runs known. We added seeds to comparisons that were unclear, fixing their number before training them. Not all
# of them are recorded: the evidence counts those that are, and `kgelib reproduce --dry-run` lists the rest.
# Seed noise that comes from another model on the same graph may be too small or too large. The tests
# are not corrected for their number, so a claim with many comparisons is refuted by chance more often than a
# claim with one. A verdict from short runs describes those runs, and its evidence says so.
#
# ## Complex-InversE
#
# The comparisons come from [the main results](40_results.ipynb), [the ablation](50_ablation.ipynb),
# [dropout](55_dropout.ipynb), [negatives](60_negatives.ipynb), [rare entities and relations](65_rare.ipynb),
# [relation patterns](35_patterns.ipynb) and [size and time](30_complexity.ipynb). The paper itself concedes that
# the quoted baselines win on WN18RR.


# %%
def tabulate_claims(author, name):
    """Return the table of the claims that `author` makes."""
    selected = claims[claimant == author]
    sources = (" (" + selected["source"] + ")").mask(selected["own_question"], "")
    return Table(
        selected.assign(claim=selected["claim"] + sources)[["claim", "verdict", "evidence"]], name=name
    )


tabulate_claims("Complex-InversE", "claims-complex-inverse")

# %% [markdown]
# ## InteractE
#
# The comparisons come from [its results](68_interacte.ipynb), [its ablations](69_interacte_ablations.ipynb) and
# [its counts of interactions](67_interactions.ipynb). An ablation is tested on WN18RR if all its settings have
# records there, and otherwise on CoDEx-S. The paper does not use CoDEx-S, so a verdict there says whether the
# claim carries over to a small graph, and does not contradict the paper's measurements.

# %%
tabulate_claims("InteractE", "claims-interacte")

# %% [markdown]
# ## MapReduce TransE
#
# The paper reports no experiment, so the numbers of shards and the thresholds are ours. The comparisons come from
# [the strategies](72_mapreduce.ipynb) and [their scaling](75_scaling.ipynb). Relation prediction ranks centered
# scores, as the first of those chapters explains.

# %%
tabulate_claims("MapReduce TransE", "claims-mapreduce")

# %% [markdown]
# ## This book's own questions
#
# No paper makes these statements, so a "does not hold" here refutes no paper.

# %%
tabulate_claims("this book's questions", "claims-own-questions")

# %% [markdown]
# ## Errors in the papers
#
# Complex-InversE:
#
# | where | the error | what this book does |
# | --- | --- | --- |
# | Table 4 | The code released for these graphs is not the text's method. It scores all entities at once, with Adam. | Runs both: recipes `paper` and `paper-1n`. |
# | Section 4.4 | FB15k has 25 negatives here, 20 in section 4.8, and 10 in Figure 6 and the code. | Uses 25 on Freebase in Tables 3 and 4, and 10 in Table 5 and Figure 6. |
# | Section 4.4 | The code trains FB15k for 100 epochs, not 1,500, and WN18 at a learning rate of 0.15, not 0.1. | Follows the text. |
# | Section 4.4 | The batch size of 100 is 100 batches an epoch in the code. | Follows the code. |
# | Figures 6, 7 | The dropout rate and the number of negatives are chosen on test data. | Keeps the paper's values, and shows which ones validation selects. |
# | Table 1 | SimplE and Complex-InversE have head vectors on both sides, and the conjugate is missing. | Follows equations 4 to 6. |
# | Algorithm 1 | It drops half of the values, while the rate is 0.2. | Drops at the rate. |
# | Algorithm 2 | It compares a checkpoint with the previous one, not with the best. | Keeps the best, as the code does. |
# | Table 4 | D4-Gumbel's WN18RR columns are rotated: its Hits@1 exceeds its MRR. | Compares with the corrected row. |
# | Tables 3, 4 | R-GCN's row in Table 3 matches the R-GCN+ ensemble. MINERVA's values rank tails only. | Quotes them as printed, beside a plain R-GCN and a MINERVA ranked on tails. |
# | Tables 3, 4 | The baselines are quoted from earlier papers, not tuned. | Retrains them, three with the authors' settings, and quotes tuned ones. |
# | Table 5 | Without complex vectors, the published Hits@3 and Hits@10 are better, against the text. | Reports all four metrics. |
# | Table 5 | Complex vectors also double the number of parameters. | Adds a SimplE of equal size. |
#
# InteractE. Our first source for this paper was a third party's notes. The published values are from the paper
# itself (arXiv:1911.00219), and those of Figures 4 and 5 are measured from its plots.
#
# | where | the error |
# | --- | --- |
# | Table 2 | InteractE is said to beat ConvE in every metric, but its mean rank on WN18RR is worse. |
# | Table 2 | The gain of 23% on YAGO3-10 is over an MRR of 0.44 for ConvE. Over the 0.52 in ConvE's README, it is 4%. |
# | Table 4 | 1-N and N-1 appear to be exchanged: by the usual convention, the tail of a 1-N relation is the hard side. |
# | Table 4 | RotatE's values for 1-N tails are impossible: a Hits@10 of 0.674 limits the MRR to 0.704, not 0.749. |
# | Figure 4 | Circular padding is said to win consistently, but loses on FB15k-237 with stripes of one row. |
# | Figures 4, 5 | The same setting on FB15k-237 has an MRR of 0.332 in one and 0.343 in the other. |
#
# The MapReduce paper's Algorithm 1 initializes the entities again in every epoch, leaves its update blank and never
# advances its counter. [TransE on one thread](70_transe.ipynb) gives our reading of it.
#
# ## Where we deviate from the Complex-InversE code
#
# | aspect | the authors' code | kgelib |
# | --- | --- | --- |
# | ranking | ranks clipped scores, and counts ties as wins | ranks raw scores, and gives ties their mean rank |
# | precision | 64-bit floats under `paper` | 32-bit floats; under `paper-1n`, bfloat16 matrix products in training where the processor has them |
# | order of triples | the file's, in every epoch | shuffled in every epoch |
# | L2 decay | every row, at every step | may be deferred until a row is next used |
# | validation under `paper-1n` | every 5 epochs | every epoch, so that no peak is missed |
# | length, Table 4 | a fixed number of epochs | Complex-InversE and the `paper-1n` baselines stop when five validations add less than 0.001, or at a time limit, which makes a short run |
# | length, Figures 6 and 7 | not stated | short runs of 500 epochs, and full runs where they are recorded |
# | DistMult on FB15k and WN18 | absent | ComplEx's settings |
