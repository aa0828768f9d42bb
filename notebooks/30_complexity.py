# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Size and time
#
# **What do complex vectors cost in memory and in training time?**

# %% tags=["parameters"]
dataset = "fb15k"  # the graph whose parameters are counted
dim = 200
records = "book/results"

# %%
import numpy as np
import pandas as pd
import seaborn as sns

import kgelib
from kgelib.data.benchmarks import BENCHMARKS
from kgelib.experiments.results import Results
from kgelib.experiments.timings import fit_growth_exponent
from kgelib.experiments.verdicts import evaluate_claims
from kgelib.recipes.registry import resolve_settings
from kgelib.report import Picture, Prose, Table, canvas, log_scale
from kgelib.training.factory import create_meta_model

results = Results(records)
if dataset in BENCHMARKS:
    sizes = results.get_dataset_statistics(dataset)["data"]
else:
    sizes = kgelib.load_graph(dataset).stats()


def count_parameters(name):
    """Return the parameter count of the model `name` at dimension `dim`, without allocating its tables."""
    settings = resolve_settings("paper", name, sizes, {"dim": dim})
    return create_meta_model(name, sizes["entities"], sizes["relations"], settings).count_parameters()


# %% tags=["answer", "remove-input"]
Prose(
    "Table 1's linear growth holds, but it hides a constant factor: at equal dimension Complex-InversE has "
    f"{count_parameters('complex-inverse') / count_parameters('simple'):g} times the parameters of SimplE and "
    f"{count_parameters('complex-inverse') / count_parameters('distmult'):g} times those of DistMult, and its "
    f"training time grows as the dimension to the power {fit_growth_exponent(results.timings, 'complex-inverse'):.2f}."
)

# %% [markdown]
# ## Table 1: scores and sizes
#
# The paper compares six models by their score function, their memory and the time of one score. With $n_e$ entities,
# $n_r$ relations and the dimension $d$, it gives every model but RESCAL the same memory, $O(n_e d + n_r d)$. That
# notation omits constant factors, so we count the real numbers exactly:
#
# $$
# \text{parameters} = n_e \, p_e + n_r \, p_r
# $$
#
# where $p_e$ and $p_r$ are the parameters of one entity and of one relation. A complex number counts twice, and
# SimplE and Complex-InversE have two vectors for each entity and each relation.
#
# In the table a triple is $(s, r, o)$ and $\langle a, b, c \rangle = \sum_k a_k b_k c_k$. RESCAL has a $d \times d$
# matrix $W_r$ for each relation. HolE uses the *circular correlation* $(a \star b)_k = \sum_i a_i b_{(i + k) \bmod d}$.
# The paper misprints the last two scores, with head vectors on both sides and no conjugate, so we take them from its
# [equation 4](20_model.ipynb). The time of one score is as published.

# %%
two_readings = r"(\langle h_s, w_r, TAIL_o \rangle + \langle h_o, w_{r^{-1}}, TAIL_s \rangle)"
simple_score = r"\tfrac12 " + two_readings.replace("TAIL", "t")
complex_inverse_score = r"\tfrac12 \mathrm{Re} " + two_readings.replace("TAIL", r"\bar t")
table_1 = pd.DataFrame(
    [
        ("RESCAL", r"e_s^\top W_r \, e_o", "O(d^2)", dim, dim**2),
        ("DistMult", r"\langle e_s, w_r, e_o \rangle", "O(d)", dim, dim),
        ("ComplEx", r"\mathrm{Re} \langle e_s, w_r, \bar e_o \rangle", "O(d)", 2 * dim, 2 * dim),
        ("HolE", r"w_r^\top (e_s \star e_o)", r"O(d \log d)", dim, dim),
        ("SimplE", simple_score, "O(d)", 2 * dim, 2 * dim),
        ("Complex-InversE", complex_inverse_score, "O(d)", 4 * dim, 4 * dim),
    ],
    columns=["model", "score", "time", "per entity", "per relation"],
)
table_1["total"] = sizes["entities"] * table_1["per entity"] + sizes["relations"] * table_1["per relation"]

assert table_1["total"].tolist() == [count_parameters(title.lower()) for title in table_1["model"]]
caption = (
    f"Table 1. Each model's score, and its parameters for {results.get_dataset_title(dataset)} at d = {dim}."
)
Table(table_1, caption, "table-1", maths=["score", "time"])

# %% [markdown]
# The assertion compares each total with the tables of kgelib's model. At equal dimension, Complex-InversE has more
# parameters per entity than any of its baselines. [The ablation](50_ablation.ipynb) and
# [the comparison at equal size](66_equal_training.ipynb) control for that.
#
# ## Time against dimension
#
# `kgelib reproduce --timings` trains four models on the same batches, with 10 negatives and dropout, on an otherwise
# idle machine. If the time is proportional to $d^k$, it is a straight line of slope $k$ on logarithmic axes, so a
# least-squares line estimates the exponent. Linear growth has $k = 1$ and quadratic growth $k = 2$. Work that does
# not depend on $d$, such as sampling negatives, lowers the estimate. Tables that outgrow the processor's cache raise it.

# %%
timings = pd.DataFrame(results.timings["dimensions"])
timings["model"] = [kgelib.MODELS[name].title for name in timings["model"]]
seconds = timings.pivot_table("seconds", "model", "dim", sort=False)
exponents = seconds.apply(lambda row: np.polyfit(np.log(seconds.columns), np.log(row), 1)[0], axis=1)
assert np.isclose(exponents["Complex-InversE"], fit_growth_exponent(results.timings, "complex-inverse"))

figure, axes = canvas(height=3.4)
figure.set_figwidth(5)
sns.lineplot(
    timings, x="dim", y="seconds", hue="model", style="model", markers=True, ms=7, dashes=False, ax=axes
)
log_scale(axes, "x")
log_scale(axes, "y")
axes.set(xlabel="dimension d", ylabel=f"seconds for {timings['batches'][0]} batches", xticks=seconds.columns)
Picture(
    figure,
    f"Training time on {results.get_dataset_title(results.timings['dataset'])}, measured on a "
    f"{results.timings['processor']} processor with {results.timings['threads']} threads.",
    "time-by-dimension",
    alt_text="Training time against dimension for four models, on logarithmic axes. The lines rise at similar "
    "rates, and Complex-InversE's is the highest.",
)

# %%
Table(
    seconds.add_prefix("d = ").assign(exponent=exponents).reset_index(),
    "The measured seconds, and the fitted exponent of d.",
    "time-by-dimension",
    formats={"exponent": ".2f"},
)

# %% [markdown]
# ## Verdict
#
# The verdict follows [the rules of the verdict chapter](05_verdict.ipynb).

# %%
claims = evaluate_claims(results, "complexity")
Table(claims[["claim", "source", "verdict", "evidence"]], "The claim about cost.", "verdicts-complexity")
