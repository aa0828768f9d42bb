"""Writes the findings in the README and the book's first page from the records. `make notebooks` runs it."""

import re
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from kgelib.experiments.catalogue import (
    EXPERIMENTS,
    HARD_GRAPHS,
    create_cumulative_ablation_runs,
    create_reranked_run,
)
from kgelib.experiments.hypothesis_tests import OUTCOMES, TOLERANCE
from kgelib.experiments.published import read_path_method_results
from kgelib.experiments.reproduction import compare_with_published
from kgelib.experiments.results import Results
from kgelib.experiments.speed import PEERS, read_speed_ratios
from kgelib.experiments.verdicts import evaluate_claims

README = Path(__file__).parents[1] / "README.md"
START_MARK, END_MARK = "<!-- from the records -->", "<!-- end -->"


def format_reproduction_table(results: Results) -> str:
    """Return a Markdown table of the papers' test MRRs beside ours, with a verdict on each."""
    frames = [compare_with_published(results, item) for item in ("table-3", "table-4")]
    frames = [frame.assign(row="Complex-InversE on " + frame["row"]) for frame in frames]
    networks = compare_with_published(results, "interacte-table-2")
    frame = pd.concat([*frames, networks[networks["row"].str.startswith("InteractE")]])
    rows = [["test MRR", "published", "ours", "verdict", "other metrics that agree"], ["---"] * 5]
    for name, metrics in frame.groupby("row", sort=False):
        mrr, others = metrics.iloc[0], metrics["agreement"].iloc[1:]
        verdict = mrr["verdict"] if mrr["status"] == "full run" else "none: short run"
        if verdict == "not reproduced":
            verdict += f": ours is {mrr['agreement']}"
        agreeing = f"{(others == 'within tolerance').sum()} of {len(others)}"
        rows.append([name, f"{mrr['published']:.3f}", f"{mrr['ours']:.3f}", verdict, agreeing])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def format_reranking_table(results: Results) -> str:
    """Return a Markdown table of the reranked test MRRs beside the best published ones."""
    quoted = read_path_method_results()
    titles = [
        "test MRR",
        "default call",
        "no validation triples",
        "no direct edges",
        "`best`",
        "best published",
    ]
    rows = [titles, ["---"] * len(titles)]
    changes: list[dict[str, Any]] = [{}, {"ranker_valid_triples": 0}, {"omit_features": "direct_edges"}]
    for dataset, title in HARD_GRAPHS.items():
        mrrs = [results[create_reranked_run(dataset, **change)].metrics["mrr"] for change in changes]
        seeds = results.list_seed_results(create_reranked_run(dataset, "best"))
        mrrs.append(fmean(result.metrics["mrr"] for result in seeds))
        leader = quoted[quoted["dataset"] == dataset].nlargest(1, "mrr").iloc[0]
        rows.append([title, *(f"{mrr:.3f}" for mrr in mrrs), f"{leader['mrr']:.3f} ({leader['model']})"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def format_headline(results: Results) -> str:
    """Return the reproduction table, the default call's test MRRs and the speed against the peers."""
    jobs = read_speed_ratios(results).query("not command")
    return (
        f"{format_reproduction_table(results)}\n\n"
        f"A value is reproduced when our full run is within {TOLERANCE} of it, in either direction.\n\n"
        f"{format_reranking_table(results)}\n\n"
        "`kgelib.train(graph)` reranks ComplEx with path rules, in minutes on a CPU. Its ranker is fitted on "
        "validation triples, which published methods use only for selection. Two columns omit those "
        "triples, or the features that exploit how FB15k-237 was split. `best` is a mean over seeds of "
        '`kgelib.train(graph, recipe="best", rerank=True)`.\n\n'
        f"Over {len(jobs)} timed jobs, kgelib is a median of {jobs['ratio'].median():.1f} times as fast as "
        f"the faster of {' and '.join(PEERS)}, and {jobs['ratio'].min():.1f} times at worst. "
        f"In {jobs['scaled'].sum()} of those jobs, the peer's time is extrapolated from part of the job."
    )


def format_findings(results: Results) -> str:
    """Return the headline, each paper's claims by verdict, and the finding of the equal-training chapter."""
    claims, paragraphs = evaluate_claims(results), [format_headline(results)]
    authors = claims["paper"].mask(claims["own_question"], "This book's own questions")
    for author, group in claims.groupby(authors):
        group = group.sort_values("verdict", key=lambda verdicts: verdicts.map(OUTCOMES.index), kind="stable")
        counts = group["verdict"].value_counts(sort=False)
        summary = "; ".join(f"{verdict}: {count}" for verdict, count in counts.items())
        basis = group["evidence"].str.contains("short run").map({True: " (short runs)", False: ""})
        lines = "\n".join("- *" + group["verdict"].str.capitalize() + basis + ":* " + group["claim"])
        paragraphs += [f"<details><summary><b>{author}</b> ({summary})</summary>", lines, "</details>"]
    trials = results.to_frame(run for run in EXPERIMENTS["equal-training"] if run.seed == 0)
    trials = trials[trials["dataset"] == "fb15k-237"]
    mrrs = trials.loc[trials.groupby("model")["valid_mrr"].idxmax(), "mrr"]
    before, *_, after = results.to_frame(create_cumulative_ablation_runs().values())["mrr"]
    paragraphs.append(
        f"**Architecture against training.** On FB15k-237, {len(mrrs)} architectures of equal size and "
        f"training are within {mrrs.max() - mrrs.min():.3f} of each other in test MRR. A modern recipe in "
        f"place of the paper's takes Complex-InversE from {before:.3f} to {after:.3f}."
    )
    return "\n\n".join(paragraphs)


PAGES = {README: format_headline, README.parent / "book" / "index.md": format_findings}


def render_page(page: Path, results: Results) -> str:
    """Return the text of `page` with the block between its marks computed from `results`."""
    block = f"{START_MARK}\n{PAGES[page](results)}\n{END_MARK}"
    text = page.read_text(encoding="utf-8")
    text, match_count = re.subn(f"{START_MARK}.*{END_MARK}", lambda _: block, text, flags=re.DOTALL)
    assert match_count, f"{page} lacks the marks {START_MARK} and {END_MARK}"
    return text


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render_page(page, Results()), encoding="utf-8")
