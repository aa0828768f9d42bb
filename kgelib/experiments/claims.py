"""The Complex-InversE paper's claims and the book's questions on it, with the comparisons that test them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

from kgelib.evaluation.statistics import CONFIDENCE_LEVEL
from kgelib.experiments import published, table_rows
from kgelib.experiments.catalogue import (
    DROPOUT_RATES,
    FULL_EPOCHS,
    HARD_GRAPHS,
    NEGATIVES,
    SHORT_EPOCHS,
    create_equal_training_runs,
    create_main_run,
)
from kgelib.experiments.dataset_statistics import PAPER_GRAPHS, group_by_frequency
from kgelib.experiments.hypothesis_tests import (
    BOOK_QUESTION,
    FAILS,
    HOLDS,
    METRIC_TITLES,
    Claim,
    ClaimTester,
    TableRow,
    Verdict,
    classify_difference,
    combine_verdicts,
    create_unclear_verdict,
)
from kgelib.experiments.published import SUBJECT
from kgelib.experiments.table_rows import FULL, list_baseline_rows, list_complex_inverse_rows
from kgelib.experiments.timings import fit_growth_exponent
from kgelib.models import MODELS

#: The metrics in which section 4.5 claims the lead on each graph.
LEADING_METRICS = {"fb15k": list(METRIC_TITLES), "wn18": ["mrr", "hits@1", "hits@3"], "fb15k-237": ["mrr"]}
#: Time grows linearly with the dimension if its exponent is nearer to 1 than to 2.
MAX_LINEAR_EXPONENT = 1.5
UNTIMED = create_unclear_verdict("there is no record of timings", "run `kgelib reproduce --timings`")


def _compare_at_equal_size(tester: ClaimTester, dataset: str) -> Verdict:
    """Compare Complex-InversE with the baselines under the recipe `fast`, with N3 chosen on validation."""
    rows = []
    for model in "complex-inverse", "distmult", "complex", "simple":
        trials = [TableRow(MODELS[model].title, run) for run in create_equal_training_runs(model, dataset)]
        if missing := tester.find_missing(*trials):
            return missing
        rows.append(max(trials, key=lambda row: tester.compute_mean(row, lambda result: result.validation)))
    return combine_verdicts(tester.compare(rows[0], baseline) for baseline in rows[1:])


def _compare_with_baselines(tester: ClaimTester, dataset: str, *notes: str) -> Verdict:
    """Compare Complex-InversE with the retrained baselines on `dataset`, and note their unequal sizes."""
    rows = [list_complex_inverse_rows(dataset)[-1], *list_baseline_rows(dataset)]
    if missing := tester.find_missing(*rows):
        return missing
    verdict = combine_verdicts(tester.compare(rows[0], baseline) for baseline in rows[1:])
    sizes = []
    for row in rows:
        model, dim = MODELS[row.run.model], tester.compute_mean(row, lambda r: r.record["settings"]["dim"])
        sizes.append(f"{model.title} {model.count_entity_parts() * dim:.0f}")
    return replace(verdict, notes=(*verdict.notes, f"Parameters per entity: {', '.join(sizes)}", *notes))


def _evaluate_results(tester: ClaimTester) -> Iterator[Claim]:
    equal_size, against_tuned = _compare_at_equal_size(tester, "fb15k-237"), []
    for dataset, title in PAPER_GRAPHS.items():
        source = f"section 4.5, Table {published.get_table_number(dataset)}"
        table, rows = published.read_main_table(dataset), list_complex_inverse_rows(dataset)
        for row in rows:
            recipe = table_rows.RECIPE_TITLES[row.run.recipe]
            verdict = tester.check_reaches(row, table["mrr"][SUBJECT])
            yield Claim(f"Under {recipe}, {SUBJECT} reaches its published MRR on {title}.", source, verdict)
        if metrics := LEADING_METRICS.get(dataset):
            verdict = combine_verdicts(
                tester.compare_with_value(rows[-1], *published.find_best_baseline(table, metric), metric)
                for metric in metrics
            )
            titles = ", ".join(METRIC_TITLES[metric] for metric in metrics)
            yield Claim(f"{SUBJECT} beats the quoted baselines on {title} ({titles}).", source, verdict)
            notes = [f'At equal size and training, the verdict is "{equal_size.outcome}"']
            verdict = _compare_with_baselines(tester, dataset, *notes * (dataset == "fb15k-237"))
            yield Claim(f"{SUBJECT} beats smaller DistMult, ComplEx and SimplE on {title}.", source, verdict)
        if dataset in HARD_GRAPHS:
            verdict = tester.compare(rows[0], list_baseline_rows(dataset)[-1])
            yield Claim(f"Under the text's recipe, {SUBJECT} beats SimplE on {title}.", source, verdict)
        name, value = published.find_best_baseline(published.read_source_values(published.TUNED, dataset))
        against_tuned.append(tester.compare_with_value(rows[-1], f"LibKGE's tuned {name}", value))
    text = f"{SUBJECT} beats DistMult, ComplEx and SimplE of equal size and training on FB15k-237."
    yield Claim(text, BOOK_QUESTION, equal_size)
    yield Claim(
        f"{SUBJECT} beats earlier models that are tuned.", BOOK_QUESTION, combine_verdicts(against_tuned)
    )


def _evaluate_ablation(tester: ClaimTester) -> Iterator[Claim]:
    source = "section 4.6, Table 5"
    for text, without, alone in (
        ("Complex vectors raise MRR.", table_rows.NO_COMPLEX, table_rows.ONLY_COMPLEX),
        ("Dropout raises MRR.", table_rows.NO_DROPOUT, table_rows.ONLY_DROPOUT),
    ):
        parts = tester.compare(FULL, without), tester.compare(alone, table_rows.PLAIN)
        yield Claim(text, source, combine_verdicts(parts))
    yield Claim("Early stopping raises MRR.", source, tester.compare(FULL, table_rows.NO_STOPPING))
    text = "Complex vectors raise MRR at an equal number of parameters."
    yield Claim(text, BOOK_QUESTION, tester.compare(FULL, table_rows.CONTROL))


def select_sweep_rows(tester: ClaimTester, setting: str, *values: float) -> list[TableRow]:
    """Return the rows for `values` of `setting`, at the longest training that all of them have records of."""
    full, short = (
        table_rows.list_sweep_rows(setting, values, epochs=epochs) for epochs in (FULL_EPOCHS, SHORT_EPOCHS)
    )
    # The run of Table 3 is the full run with 25 negatives, under another name.
    main_run = create_main_run("fb15k")
    full = [row._replace(run=main_run) if row.run.overrides["negatives"] == 25 else row for row in full]
    return list(tester.select_recorded(full, short))


def _evaluate_dropout(tester: ClaimTester) -> Iterator[Claim]:
    for rate, metrics in (0.2, ("mrr", "hits@1")), (0.3, ("hits@3", "hits@10")):
        pairs = [select_sweep_rows(tester, "dropout", rate, p) for p in DROPOUT_RATES if p not in (0, rate)]
        verdict = combine_verdicts(tester.compare(a, b, metric) for a, b in pairs for metric in metrics)
        titles = " and ".join(METRIC_TITLES[metric] for metric in metrics)
        yield Claim(f"Dropout {rate} gives the best {titles}.", "section 4.7, Figure 6", verdict)


def _compare_convergence_times(tester: ClaimTester, first: TableRow, second: TableRow) -> Verdict:
    """Test whether `first` takes longer to converge than `second`, at the epoch times of `timings.json`."""
    if missing := tester.find_missing(first, second):
        return missing
    rows = first, second
    seconds = [tester.results.get_epoch_seconds(row.run) or 0 for row in rows]
    if not all(seconds):
        return UNTIMED
    epochs = [tester.compute_mean(row, lambda result: result.converged_at) for row in rows]
    minutes = [count * duration / 60 for count, duration in zip(epochs, seconds, strict=True)]
    difference = minutes[0] - minutes[1]
    text = f"Minutes to converge on FB15k: {tester.describe_rows(rows, minutes, '.1f')}"
    text += f", difference {difference:+.1f}"
    # Convergence is observed only at validations, which adds the variance of rounding to their interval.
    interval = tester.compute_mean(first, lambda result: result.epochs / len(result.curve))
    variance = sum((interval * duration / 60) ** 2 / 12 for duration in seconds)
    estimated = tester.estimate_difference(
        rows, lambda result: result.converged_at * max(seconds) / 60, difference, variance
    )
    if not estimated:
        return tester.report_unmeasured_noise(first, (difference, text))
    estimate, note = estimated
    finding = difference, f"{text} ({estimate.format_interval(CONFIDENCE_LEVEL, decimals=1)} against 0)"
    faster = second if difference > 0 else first
    if tester.compute_mean(faster, lambda result: result.rising):
        return create_unclear_verdict(f"{faster.name} has not converged", "train for more epochs", finding)
    outcome, _ = classify_difference(estimate, margin=0)
    if outcome in (HOLDS, FAILS):
        return Verdict(outcome, (finding,), (note,))
    return create_unclear_verdict("the interval includes 0", "train more seeds", finding)


def _evaluate_negatives(tester: ClaimTester) -> Iterator[Claim]:
    source = "section 4.8, Figure 7"
    most, fewest = select_sweep_rows(tester, "negatives", NEGATIVES[-1], NEGATIVES[0])
    pairs = (select_sweep_rows(tester, "negatives", more, fewer) for fewer, more in pairwise(NEGATIVES))
    decreases = [step for a, b in pairs if (step := tester.compare(a, b)).outcome == FAILS]
    yield Claim(
        "More negatives raise MRR.", source, combine_verdicts([tester.compare(most, fewest), *decreases])
    )
    yield Claim(
        "More negatives take longer to converge.", source, _compare_convergence_times(tester, most, fewest)
    )


def _evaluate_rare(tester: ClaimTester) -> Iterator[Claim]:
    features = tester.results.get_test_triple_features(FULL.run.dataset)
    for feature, plural in ("entity", "entities"), ("relation", "relations"):
        rare = group_by_frequency(features[feature])[0]
        verdict = tester.compare(FULL, table_rows.ONLY_COMPLEX, mask=rare)
        yield Claim(f"Dropout and early stopping help on rare {plural}.", "sections 1 and 4.6", verdict)
        verdict = tester.compare_gains(FULL, table_rows.ONLY_COMPLEX, rare)
        yield Claim(
            f"Dropout and early stopping help more on rare {plural} than on others.", BOOK_QUESTION, verdict
        )


def _evaluate_patterns(tester: ClaimTester) -> Iterator[Claim]:
    mask = tester.results.get_test_triple_features("wn18")["antisymmetric"]
    verdict = tester.compare(list_complex_inverse_rows("wn18")[0], list_baseline_rows("wn18")[0], mask=mask)
    text = f"{SUBJECT} captures antisymmetric relations: on those of WN18 it beats DistMult, which cannot."
    yield Claim(text, "sections 1 and 3.2", verdict)


def _evaluate_complexity(tester: ClaimTester) -> Iterator[Claim]:
    verdict = UNTIMED
    if tester.results.timings:
        exponent = fit_growth_exponent(tester.results.timings, "complex-inverse")
        text = f"An epoch's time on FB15k grows as the dimension to the power {exponent:.2f}"
        text += f", against a threshold of {MAX_LINEAR_EXPONENT} between linear (1) and quadratic (2)"
        verdict = Verdict(HOLDS if exponent < MAX_LINEAR_EXPONENT else FAILS, ((0, text),))
    yield Claim(f"{SUBJECT}'s time is linear in the dimension.", "section 3.7, Table 1", verdict)


CLAIMS: dict[str, Callable[[ClaimTester], Iterator[Claim]]] = {
    "results": _evaluate_results,
    "ablation": _evaluate_ablation,
    "dropout": _evaluate_dropout,
    "negatives": _evaluate_negatives,
    "rare": _evaluate_rare,
    "patterns": _evaluate_patterns,
    "complexity": _evaluate_complexity,
}
