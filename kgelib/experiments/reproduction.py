"""Each published table and figure beside our runs, over all its metrics and in both directions."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from kgelib.errors import create_unknown_name_error
from kgelib.evaluation.metrics import compute_metrics
from kgelib.experiments import catalogue, published, table_rows
from kgelib.experiments.claims import select_sweep_rows
from kgelib.experiments.hypothesis_tests import METRIC_TITLES, TOLERANCE, ClaimTester, TableRow
from kgelib.experiments.network_claims import NETWORK_GRAPHS, select_network_rows
from kgelib.experiments.results import Results, RunResult
from kgelib.experiments.verdicts import evaluate_claims

#: The tolerance of mean rank, as a fraction of the published value.
MEAN_RANK_TOLERANCE = 0.1
#: The number of rows that a sentence names in each direction.
EXAMPLE_COUNT = 4
_TITLES = METRIC_TITLES | {"mr": "mean rank", "valid_mrr": "validation MRR"}
#: A row, its published values by metric, and the function that gives a run's values by metric.
PublishedRow = tuple[TableRow, pd.Series, Callable[[RunResult], dict[str, float]]]


def _get_metrics(result: RunResult) -> dict[str, float]:
    return result.metrics | {"valid_mrr": result.validation}


def _list_main_rows(*datasets: str, tester: ClaimTester) -> Iterator[PublishedRow]:
    for dataset in datasets:
        for row in table_rows.list_complex_inverse_rows(dataset):
            graph = tester.results.get_dataset_title(dataset)
            name = f"{graph} under {table_rows.RECIPE_TITLES[row.run.recipe]}"
            yield (
                row._replace(name=name),
                published.read_main_table(dataset).T[published.SUBJECT],
                _get_metrics,
            )


def _list_ablation_rows(tester: ClaimTester) -> Iterator[PublishedRow]:
    table = published.read_source_values(f"{published.PAPER}, Table 5", "fb15k").T
    return ((row, table[row.name], _get_metrics) for row in table_rows.ABLATION if row.name in table)


def _list_network_rows(tester: ClaimTester) -> Iterator[PublishedRow]:
    table = published.read_interacte_results().set_index(["dataset", "model"]).T
    for dataset, graph in NETWORK_GRAPHS.items():
        for title in "InteractE", "ConvE":
            [row] = select_network_rows(tester, dataset, title.lower())
            yield row._replace(name=f"{row.name} on {graph}"), table[dataset, title], _get_metrics


def _list_category_rows(tester: ClaimTester) -> Iterator[PublishedRow]:
    categories = tester.results.get_test_triple_features("fb15k-237")["category"]

    def compute_category_metrics(side: str, category: str, result: RunResult) -> dict[str, float]:
        return compute_metrics(result.ranks[categories == category][:, [int(side == "tail")]])

    rows = select_network_rows(tester, "fb15k-237", "interacte", "conve")
    runs = {row.run.model: row.run for row in rows}
    runs["rotate"] = catalogue.create_quoted_model_run("rotate", "fb15k-237")
    for _, values in published.read_interacte_categories(corrected=True).iterrows():
        model, side, category = values[["model", "side", "category"]]
        row = TableRow(f"{model} on the {side}s of {category} relations", runs[model.lower()])
        yield row, values, partial(compute_category_metrics, side, category)


def _list_figure_rows(number: int, tester: ClaimTester) -> Iterator[PublishedRow]:
    settings = ["reshaping", "stripe", "padding"] if number == 4 else ["permutations"]
    for _, values in published.read_interacte_figure(number).query("dataset == 'wn18rr'").iterrows():
        changes = {key: values[key] for key in settings}
        name = ", ".join(f"{key} {value}" for key, value in changes.items())
        yield (
            TableRow(f"WN18RR, {name}", catalogue.create_wn18rr_ablation_run(**changes)),
            values,
            _get_metrics,
        )


_TABLES: dict[str, Callable[..., Iterator[PublishedRow]]] = {
    "table-3": partial(_list_main_rows, "fb15k", "wn18"),
    "table-4": partial(_list_main_rows, "fb15k-237", "wn18rr"),
    "table-5": _list_ablation_rows,
    "interacte-table-2": _list_network_rows,
    "interacte-table-4": _list_category_rows,
    "interacte-figure-4": partial(_list_figure_rows, 4),
    "interacte-figure-5": partial(_list_figure_rows, 5),
}
#: The chapter that tests each figure's conclusions.
_FIGURES = {"figure-6": "dropout", "figure-7": "negatives"}
_FIGURES |= dict.fromkeys(["interacte-figure-4", "interacte-figure-5"], "interacte_ablations")
ITEMS = tuple(_TABLES | _FIGURES)


def compare_with_published(results: Results, item: str) -> pd.DataFrame:
    """Compare the published values of a table or figure with the mean over our recorded seeds.

    Args:
        results: The run records.
        item: One of `ITEMS`, except "figure-6" and "figure-7", which publish no values.

    Returns:
        One row per published value that has a record: `row`, `dataset`, `metric`, `published`, `ours`,
        `difference`, `status`, `agreement` ("within tolerance", "better" or "worse") and `verdict`
        ("reproduced" or "not reproduced", and missing for a short run).

    Raises:
        KgelibError: If `item` has no published values.
    """
    if item not in _TABLES:
        raise create_unknown_name_error("table or figure with published values", item, _TABLES)
    rows = []
    for row, values, get_metrics in _TABLES[item](tester=ClaimTester(results)):
        if seeds := results.list_seed_results(row.run, row.checkpoint):
            means = pd.DataFrame(map(get_metrics, seeds)).mean()
            rows += [
                (row.name, row.run.dataset, metric, values[metric], means[metric], seeds[0].status)
                for metric in _TITLES
                if pd.notna(values.get(metric))
            ]
    frame = pd.DataFrame(rows, columns=["row", "dataset", "metric", "published", "ours", "status"])
    frame.insert(5, "difference", frame["ours"] - frame["published"])
    improvement = _compute_improvement(frame)
    frame["agreement"] = np.select(
        [improvement > 1, improvement < -1], ["better", "worse"], "within tolerance"
    )
    verdicts = (improvement.abs() <= 1).map({True: "reproduced", False: "not reproduced"})
    return frame.assign(verdict=verdicts.where(frame["status"] == "full run"))


def _compute_improvement(frame: pd.DataFrame) -> pd.Series:
    """Return each `difference` in `frame` in units of its tolerance, positive if ours is better."""
    tolerances = (-MEAN_RANK_TOLERANCE * frame["published"]).where(frame["metric"] == "mr", TOLERANCE)
    return frame["difference"] / tolerances


def _describe_values(frame: pd.DataFrame) -> str:
    """Return the predicate of a sentence on `frame`, a result of `compare_with_published`."""
    if frame.empty:
        return "has no recorded run to compare with"
    full_runs = frame[frame["status"] == "full run"]
    compared = frame if full_runs.empty else full_runs
    agreeing = compared["agreement"] == "within tolerance"
    if full_runs.empty:
        text = "is neither reproduced nor refuted, because our runs are short: "
    else:
        extent = "partly " if agreeing.mean() >= 0.5 else "mostly not " if agreeing.any() else "not "
        text = f"is {'' if agreeing.all() else extent}reproduced: "
        text += f"apart from {len(frame) - len(full_runs)} values from short runs, " * (
            len(full_runs) < len(frame)
        )
    text += f"ours are within {TOLERANCE} of the published values"
    text += f" ({MEAN_RANK_TOLERANCE:.0%} for mean rank)" * ("mr" in set(compared["metric"]))
    text += f" in {agreeing.sum()} of {len(compared)} cases"
    # A row is represented by its MRR if that deviates, and else by its largest deviation.
    compared = compared.assign(is_mrr=compared["metric"] == "mrr", size=_compute_improvement(compared).abs())
    for agreement, group in compared[~agreeing].groupby("agreement"):
        rows = group.sort_values(["is_mrr", "size"], ascending=False).drop_duplicates("row")
        examples = [
            "{}: {} {:{spec}} against {:{spec}}".format(
                name, _TITLES[metric], value, published_value, spec=",.0f" if metric == "mr" else ".3f"
            )
            for name, metric, value, published_value in rows[
                ["row", "metric", "ours", "published"]
            ].to_numpy()
        ]
        text += f", and {agreement} in {len(group)} (such as {'; '.join(examples[:EXAMPLE_COUNT])})"
    return text


def _describe_sweep(results: Results, setting: str) -> str:
    """Return the predicate of a sentence on which value of `setting` is best in each metric."""
    tester = ClaimTester(results)
    values = catalogue.DROPOUT_RATES[1:] if setting == "dropout" else catalogue.NEGATIVES
    rows = select_sweep_rows(tester, setting, *values)
    if tester.find_missing(*rows):
        return "has no complete sweep to compare with"
    means = pd.DataFrame(
        {row.name: pd.DataFrame(r.metrics for r in results.list_seed_results(row.run)).mean() for row in rows}
    )
    best = means.loc[list(METRIC_TITLES)].rename(METRIC_TITLES).idxmax(axis=1)
    leaders = (
        f"{name} has the best {'value of every metric' if group.equals(best) else ' and '.join(group.index)}"
        for name, group in best.groupby(best)
    )
    label = results.list_seed_results(rows[0].run)[0].label
    return f"publishes conclusions but no values: in our sweep ({label}), {', and '.join(leaders)}"


def describe_reproduction(results: Results, item: str) -> str:
    """Say in a sentence whether `results` reproduce `item`, one of `ITEMS`. A figure's verdicts follow."""
    title = item.removeprefix("interacte-").replace("-", " ").capitalize()
    if item in ("figure-6", "figure-7"):
        text = _describe_sweep(results, _FIGURES[item])
    else:
        text = _describe_values(compare_with_published(results, item))
    if item in _FIGURES:
        claims = evaluate_claims(results, _FIGURES[item])
        claims = claims[claims["source"].str.endswith(title)]
        verdicts = map(
            "“{}”: {}.".format, claims["claim"].str.removesuffix("."), claims["verdict"], strict=True
        )
        return " ".join([f"{title} {text}.", *verdicts])
    return f"{title} {text}."
