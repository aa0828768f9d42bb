# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown] tags=["book-only"]
# # Your own graph
#
# **Which links is a graph missing, and how far can those predictions be trusted?** The notebook hides some of the
# graph's triples, measures how well a model recovers them, and then lists the most likely missing links, each with a
# probability and a supporting path. It ends with the known triples that the rest of the graph supports least.
#
# It accepts any source that [`load_graph`](../manual/data.md) reads, and uses the generated family graph by default.
# The first command below writes it as an HTML page, and the second as a notebook whose cells you can change.
#
# ```sh
# kgelib report my.csv --output report.html
# papermill notebooks/90_your_graph.ipynb report.ipynb \
#     -p triples my.csv -p entity_metadata nodes.csv -y "settings: {dim: 64}"
# ```

# %% tags=["parameters"]
triples = "family"  # a file, a directory of splits or a benchmark's name
columns = None  # the head, relation and tail columns, such as "drug,effect,disease"
delimiter = None
encoding = "utf-8"
entity_metadata = None  # a file with the columns id, name and type
relation_metadata = None  # a file with the columns id and name
undirected_relations = None  # a relation that holds in both directions, or a list of them
relation = None  # evaluate, predict and audit only this relation
model = None  # ComplEx with path rules; a named model has no rules, and "paths" has no embedding
recipe = None
epochs = None  # the recipe's number of epochs
settings = {}  # any other keywords of kgelib.train, such as {"dim": 64}
top = 10
audit_minutes = 5  # skip the suspicious triples if they would take longer
save_to = None  # a new directory for the final model
seed = 0
device = "cpu"

# %%
import numpy as np
import pandas as pd
import seaborn as sns
from IPython.display import display

import kgelib
from kgelib.cli.common import parse_reader_options
from kgelib.data import patterns
from kgelib.data.family import family_graph
from kgelib.evaluation.baseline import evaluate_frequency_baseline
from kgelib.evaluation.ranking import sample_triples
from kgelib.prediction.audit import MAX_MINUTES, estimate_audit_minutes
from kgelib.prediction.labels import encode_label
from kgelib.report import COLOURS, MARKERS, Picture, Prose, Table, canvas

# The assertions below hold for the default parameters, not for every graph.
is_default = triples == "family" and not any(
    [relation, model, recipe, epochs, settings, undirected_relations]
)
settings = settings | ({"epochs": epochs} if epochs else {})
if is_default:
    settings = {"rule_length": 2}  # enough for kinship, and several times faster than the recipe's 4

# %% [markdown]
# ## The graph
#
# A *triple* (head, relation, tail) states one link between two entities. The model learns from the training triples.
# The validation and test triples are *held out*: the first select the best epoch, and the second measure the result.

# %%
relation = None if relation is None else str(relation)
reading = parse_reader_options({"columns": columns} if columns else {})
reading |= {"delimiter": delimiter, "encoding": encoding, "undirected_relations": undirected_relations}
reading |= {"entity_metadata": entity_metadata, "relation_metadata": relation_metadata}
source, removed, planted = triples, None, None
if triples == "family":  # it is complete and correct, so we remove a sixth of it and plant five errors
    complete = family_graph(families=2).to_frame().drop(columns="split")
    removed = complete.sample(frac=1 / 6, random_state=0)
    planted = complete[complete["head"].str.startswith("family0")].sample(5, random_state=0)
    planted["tail"] = planted["tail"].str.replace("family0", "family1")
    source = pd.concat([complete.drop(removed.index), planted], ignore_index=True)
graph = kgelib.load_graph(source, **reading, holdout_relations=relation, seed=seed)


def format_labels(kind, labels):
    """Return the entity or relation `labels` as text, each with its name if it has one."""
    return [graph.format_label(kind, index) for index in graph.get_index(kind).get_indexer(labels)]


def format_triples(frame):
    """Return `frame` with ranks, and with the names inside its columns head, relation and tail."""
    labels = {column: format_labels(column, frame[column]) for column in ("head", "relation", "tail")}
    frame = frame.drop(columns=frame.filter(like="_name").columns).assign(**labels)
    return frame.set_axis(range(1, len(frame) + 1)).reset_index(names="rank")


def is_among(frame, others):
    """Return whether each triple of `frame` is in the frame `others`."""
    return pd.MultiIndex.from_frame(frame[list(others)]).isin(pd.MultiIndex.from_frame(others))


counts = pd.DataFrame([graph.stats()])[["entities", "relations", "train", "valid", "test"]]
display(Table(counts, "The size of the graph and of its splits.", "your-graph-counts"), Prose(*graph.notes))

# %%
relations = patterns.relation_categories(graph).assign(symmetric=patterns.symmetry(graph))
relations = relations.nlargest(12, "triples").rename_axis("relation").reset_index()
relations["relation"] = format_labels("relation", relations["relation"])
Table(
    relations.rename(columns=lambda name: name.replace("_", " ")),
    f"The largest relations ({len(relations)} of {len(graph.relations):,}). A triple is symmetric if its reverse is in the graph too.",
    "your-graph-relations",
    formats={"tails per head": ".1f", "heads per tail": ".1f", "symmetric": ".0%"},
)

# %% [markdown]
# ## Leakage
#
# A test triple *leaks* when a training triple joins the same two entities by an inverse, symmetric or duplicate
# relation. The more triples leak, the less the metrics below say about links that are really new.

# %%
if len(graph.test):
    leakage = patterns.leakage(graph)
    caption = "The fraction of test triples that leak, by pattern."
    formats = dict.fromkeys(leakage, ".1%")
    display(Table(pd.DataFrame([leakage]), caption, "your-graph-leakage", formats=formats))
else:
    display(Prose("The graph has no test triples, so none can leak."))
if len(pairs := patterns.relation_pairs(graph)):
    caption = f"The largest pairs of matching relations ({len(pairs[:8])} of {len(pairs):,})."
    pairs = pairs[:8].assign(
        **{name: format_labels("relation", pairs[name][:8]) for name in ("relation", "other")}
    )
    display(Table(pairs, caption, "your-graph-relation-pairs", formats={"overlap": ".0%"}))

# %% [markdown]
# ## Training
#
# The model ranks every entity as the tail, and as the head, of each held-out triple. The *mean reciprocal rank* (MRR)
# is the mean of 1/rank of the true entity, so 1 is perfect. Other known answers are *filtered* out of each ranking.
#
# An *embedding* is a vector that is learnt for each entity and relation. By default, a *reranker* then reorders the
# embedding's best answers by *path rules*, such as "a parent's parent is a grandparent".

# %% tags=["live", "nbval-ignore-output"]
trained = kgelib.train(graph, model, recipe, seed=seed, device=device, progress=False, **settings)
record = trained.record
title = trained.module.title + " with path rules" * bool(trained.reranker and trained.has_embedding)
assert not is_default or (trained.reranker and record["test"]["mrr"] > 0.8)

history = pd.DataFrame(record["history"], columns=["epoch", "loss", "valid_mrr"])
if len(history):
    figure, (left, right) = canvas(columns=2)
    sns.lineplot(history, x="epoch", y="loss", marker="", ax=left).set(ylabel="mean training loss")
    if len(graph.valid):
        sns.lineplot(history, x="epoch", y="valid_mrr", marker="o", ax=right).set(ylabel="validation MRR")
        right.axvline(record["best_epoch"], color="black", linestyle=":", marker="")
        caption = f"The dotted line marks epoch {record['best_epoch']}, which has the best validation MRR and is kept."
    else:
        right.remove()
        caption = "The graph has no validation triples, so the last epoch is kept."
    alt_text = f"Learning curves over {len(history)} epochs; the training loss ends at {history['loss'].iloc[-1]:.2f}."
    display(Picture(figure, f"{trained.module.title}. {caption}", "your-graph-learning", alt_text=alt_text))

if summary := record.get("reranker"):
    sentence = (
        f"The reranker has {summary['rules']:,} path rules."
        if summary["kept"]
        else "The reranker is not used."
    )
    if summary.get("valid_mrr") is not None and trained.has_embedding:
        sentence += (
            f" On queries that it was not fitted on, its MRR is {summary['valid_mrr']:.3f},"
            f" against {summary['embedding_valid_mrr']:.3f} for the embedding alone."
        )
    display(Prose(sentence))

# %% [markdown]
# ## Is it better than counting?
#
# The *frequency baseline* ignores the entity in the query, and ranks entities by how often they are the relation's head
# or tail. MR is the mean rank, and Hits@k is the fraction of true entities that rank among the first k.

# %% tags=["nbval-ignore-output"]
answer = "The graph has no test triples, so the model cannot be evaluated."
if record["test"]:
    test_triples = sample_triples(graph.test, record["ranked"]["test"])
    baseline = evaluate_frequency_baseline(graph, test_triples)
    metrics = pd.DataFrame([record["test"], baseline], [title, "frequency"])
    metrics = metrics.rename(columns=lambda name: name.upper().replace("HITS", "Hits"))
    caption = f"Filtered metrics on {len(test_triples):,} of the {len(graph.test):,} test triples."
    display(Table(metrics.reset_index(names="ranked by"), caption, "your-graph-metrics"))

    model_mrr, baseline_mrr = metrics["MRR"]
    assert not is_default or model_mrr > baseline_mrr + 0.5
    verdict = "beats" if model_mrr > baseline_mrr else "does not beat"
    answer = (
        f"The model {verdict} the frequency baseline: test MRR {model_mrr:.3f} against {baseline_mrr:.3f}."
    )
display(Prose(answer))

# %% [markdown]
# ## A map of the embeddings
#
# The map projects each embedding's direction from the mean onto the first two principal components, so entities that
# lie close together have similar links. Colour shows an entity's most frequent *role*, such as the head of one relation.

# %% tags=["nbval-ignore-output"]
edges = pd.DataFrame(graph.train, columns=["head", "relation", "tail"])
edges = edges.melt("relation", var_name="end", value_name="id")
degrees = edges["id"].value_counts().head(3000)
role_counts = edges[edges["id"].isin(degrees.index)].value_counts().reset_index()
points = role_counts.drop_duplicates("id").set_index("id").loc[degrees.index].assign(triples=degrees)
points["entity"] = format_labels("entity", graph.entity_index[points.index])
points["role"] = points["end"] + " of " + format_labels("relation", graph.relation_index[points["relation"]])

# The legend numbers the six most frequent roles, and shows only characters that the figure's font has.
examples = points.drop_duplicates("role").reset_index().set_index("role")
examples = examples.loc[points["role"].value_counts().index[:6]].reset_index()
examples["number"] = examples.index + 1
legend = examples["role"].str.replace(r"[^ -~¡-ӿ]", "?", regex=True)
legend = legend.where(legend.str.len() <= 40, legend.str[:8] + "…" + legend.str[-31:])
legend = examples["number"].astype(str) + ": " + legend
points["legend"] = points["role"].map(legend.set_axis(examples["role"])).fillna("other")

# %% tags=["nbval-ignore-output"]
if trained.has_embedding and trained.module.entity.numel():
    embeddings = trained.module.embeddings.detach().cpu().numpy()
    directions = embeddings[points.index] - embeddings.mean(0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-12)
    components, singular_values, _ = np.linalg.svd(directions - directions.mean(0), full_matrices=False)
    points[["x", "y"]] = (components * singular_values)[:, :2]
    variance = singular_values**2 / (singular_values**2).sum()
    assert not is_default or 0.02 < variance[:2].sum() < 0.5

    figure, axes = canvas(height=5.4)
    axes.scatter("x", "y", 12, "0.75", data=points[points["legend"] == "other"], label=None, linewidths=0)
    for label, colour, marker in zip(legend, COLOURS, MARKERS, strict=False):
        group = points[points["legend"] == label]
        axes.scatter("x", "y", 18, colour, data=group, marker=marker, label=label, alpha=0.8, linewidths=0)
    for number, position in enumerate(points.loc[examples["id"], ["x", "y"]].to_numpy(), 1):
        axes.annotate(str(number), position, (2, 2), textcoords="offset points", weight="bold")
    axes.set(
        xlabel=f"first component ({variance[0]:.0%} of the variance)",
        ylabel=f"second component ({variance[1]:.0%})",
    )
    figure.legend(loc="outside lower center", ncols=2)
    caption = f"The {len(points):,} entities with the most triples. Grey points have other roles."
    alt_text = (
        f"A scatter plot of {len(points):,} entity embeddings, coloured by {len(examples)} frequent roles."
    )
    display(Picture(figure, caption, "your-graph-embeddings", alt_text=alt_text))
    caption = "The numbered points: for each role, the entity with the most triples."
    display(Table(examples[["number", "role", "entity", "triples"]], caption, "your-graph-roles"))
else:
    display(Prose("This model has no entity embeddings to plot."))

# %% [markdown]
# ## Are the probabilities accurate?
#
# *Calibration* fits a curve from scores to probabilities on the validation triples. The table checks that curve on the
# test triples: in each band, the stated probability should be close to the observed fraction of true candidates.

# %% tags=["nbval-ignore-output"]
try:
    bands = trained.reliability().reset_index()
except kgelib.KgelibError as error:
    display(Prose(f"The probabilities cannot be checked. {error}"))
else:
    assert not is_default or np.average(abs(bands.stated - bands.observed), weights=bands.candidates) < 0.01
    bands["probability"] = [f"{band.left:.0%} to {band.right:.0%}" for band in bands["probability"]]
    caption = "Stated probabilities, and the observed fraction of true candidates."
    formats = {"stated": ".1%", "observed": ".1%"}
    display(Prose(str(trained.calibrate())), Table(bands, caption, "your-graph-reliability", formats=formats))

# %% [markdown]
# ## Missing links
#
# The evaluation is complete, so the model is now *refitted*: trained again with the same settings on all the triples,
# including the held-out ones. It never offers a known triple as new. It keeps the calibration above, with one correction:
# that fit had to count the true triples that nobody knows as false, which understates high probabilities.
# The probabilities assume that the graph is incomplete. In a complete graph, the list can contain only the model's most
# plausible errors.

# %% tags=["live", "nbval-ignore-output"]
final = trained.refit(device=device, progress=False)
if save_to:
    final.save(save_to)
links = final.missing_links(relation, top, probability=bool(final.calibrations), explain=True)
assert not is_default or links["probability"].is_monotonic_decreasing
caption = f"The most likely missing links among {links.attrs['searched']:,} triples searched."
if removed is not None:
    links["true"] = is_among(links, removed)
    assert not is_default or links["true"].mean() >= 0.5
if len(links):
    table = format_triples(links)
    paths = table[["rank", "evidence"]].replace("", "no path was found")
    table = Table(table.drop(columns="evidence"), caption, "your-graph-links", formats={"probability": ".1%"})
    caption = (
        "The most predictive path of each link, and how often the relation holds where such a path exists."
    )
    display(table, Prose(*links.attrs["notes"]), Table(paths, caption, "your-graph-paths"))
else:
    display(Prose("No triple is left to predict."))

# %% [markdown]
# ## Suspicious triples
#
# Each known triple is now judged by path rules and degrees, without its own edge. Its *support* is the log of how much
# more likely it is as a fact than as a fact with one entity replaced. Check the lowest values first: each may
# be an error, or a true fact that nothing else in the graph implies.

# %% tags=["live", "nbval-ignore-output"]
audited = graph.triples
if relation is not None:
    audited = audited[audited[:, 1] == encode_label(graph, "relation", relation)]
minutes = estimate_audit_minutes(graph, audited)
if minutes > min(audit_minutes, MAX_MINUTES):
    audit_answer = (
        f"The search for suspicious triples was skipped: it would take about {minutes:,.1f} minutes, and the limit"
        f" is {min(audit_minutes, MAX_MINUTES):g}. The command kgelib audit runs it on a saved model, for all relations or a few."
    )
    display(Prose(audit_answer))
else:
    suspects = final.find_suspicious_triples(top, relation=relation)
    audit_answer = f"Of the {len(suspects)} known triples with the least support, {(suspects['support'] < 0).sum()} have a negative value."
    if planted is not None:
        suspects["planted"] = is_among(suspects, planted)
        assert not is_default or suspects["planted"][:10].sum() >= min(top, 8) // 2
        audit_answer += (
            f" They include {suspects['planted'].sum()} of the {len(planted)} errors that we planted."
        )
    caption = "The known triples with the least support."
    display(Table(format_triples(suspects), caption, "your-graph-suspects", formats={"support": ".2f"}))

# %% [markdown]
# ## Answer

# %% tags=["nbval-ignore-output"]
expectation = "The links above have no probabilities, so treat them only as candidates to check."
if "probability" in links:
    expected_count = links["probability"].sum()
    expectation = f"If the graph lacks as many triples as were held out, expect about {expected_count:.1f} of the {len(links)} links above to be true."
if removed is not None:
    expectation += f" In this example the true links are known: {links['true'].sum()} of them are among the triples that we removed."
Prose(answer, expectation, audit_answer)

# %% [markdown] tags=["book-only"]
# [Prediction](../manual/prediction.md) describes the other queries that the saved model answers.
