"""The statistical rules that turn run records into verdicts. The book's verdict chapter explains them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import stdtrit

from kgelib.evaluation.statistics import CONFIDENCE_LEVEL, compute_triple_metric
from kgelib.experiments.catalogue import Run
from kgelib.experiments.results import Results, RunResult
from kgelib.models import MODELS

OUTCOMES = HOLDS, PARTIAL, NO_EFFECT, FAILS, UNCLEAR = (
    "holds",
    "holds in part",
    "no effect",
    "does not hold",
    "unclear",
)
METRIC_TITLES = {"mrr": "MRR", "hits@1": "Hits@1", "hits@3": "Hits@3", "hits@10": "Hits@10"}
#: The equivalence margin: a smaller difference in MRR or Hits@k is no effect.
TOLERANCE = 0.01
#: Each end of an interval at this level is a one-sided test at `1 - CONFIDENCE_LEVEL`.
EQUIVALENCE_LEVEL = 2 * CONFIDENCE_LEVEL - 1
#: The source of a claim that no paper makes.
BOOK_QUESTION = "this book"
#: The number of comparisons that a verdict's evidence lists.
EVIDENCE_COUNT = 3
Statistic = Callable[[RunResult], float]


class TableRow(NamedTuple):
    """A run, the checkpoint that it is read at, and its name in a table."""

    name: str
    run: Run
    checkpoint: str = "best"


class SeedNoise(NamedTuple):
    """The standard deviation of a statistic between seeds, and a description of the runs that measured it."""

    deviation: float
    degrees_of_freedom: int
    source: str


class Estimate(NamedTuple):
    """A difference, with its variance from the choice of test triples and from the choice of seeds."""

    difference: float
    sampling_variance: float
    seed_variance: float
    seed_degrees_of_freedom: int

    def compute_interval(self, level: float) -> tuple[float, float]:
        """Return Student's t interval at `level`, with Satterthwaite's degrees of freedom."""
        variance = self.sampling_variance + self.seed_variance
        ratio = variance / self.seed_variance if self.seed_variance else inf
        radius = sqrt(variance) * float(stdtrit(self.seed_degrees_of_freedom * ratio**2, (1 + level) / 2))
        return self.difference - radius, self.difference + radius

    def format_interval(self, level: float, decimals: int = 4) -> str:
        """Return the interval at `level` as text, with `decimals` digits after the point."""
        low, high = self.compute_interval(level)
        return f"{level:.0%} interval {low:+.{decimals}f} to {high:+.{decimals}f}"


@dataclass(frozen=True)
class Verdict:
    """An outcome and the comparisons behind it."""

    outcome: str
    #: Each comparison's difference in the claim's favour, and its description.
    findings: tuple[tuple[float, str], ...] = ()
    #: Sentences that qualify the findings, such as where seed noise was measured.
    notes: tuple[str, ...] = ()
    #: Each reason for an unclear outcome, and what would remove it.
    doubts: tuple[tuple[str, str], ...] = ()

    @property
    def next_step(self) -> str:
        """What would decide an unclear verdict. It is empty for any other."""
        return "; ".join(dict.fromkeys(step for _, step in self.doubts))

    @property
    def evidence(self) -> str:
        """The findings that favour the claim least, the notes, and the reasons for an unclear outcome."""
        sentences = [text for _, text in sorted(self.findings)[:EVIDENCE_COUNT]]
        if (omitted_count := len(self.findings) - EVIDENCE_COUNT) > 0:
            sentences.append(f"Comparisons more favourable to the claim, not listed: {omitted_count}")
        sentences += dict.fromkeys(self.notes)
        if self.doubts:
            reasons = "; ".join(dict.fromkeys(reason for reason, _ in self.doubts))
            sentences += [f"Unclear because {reasons}", f"To decide it: {self.next_step}"]
        return " ".join(f"{sentence}." for sentence in sentences)


class Claim(NamedTuple):
    """A statement, the part of the paper that makes it (or `BOOK_QUESTION`), and its verdict."""

    text: str
    source: str
    verdict: Verdict


def create_unclear_verdict(reason: str, next_step: str, *findings: tuple[float, str]) -> Verdict:
    """Return a verdict that is unclear for `reason`, and that `next_step` would decide."""
    return Verdict(UNCLEAR, findings, doubts=((reason, next_step),))


def combine_verdicts(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the verdict on the conjunction of `verdicts`. A refuted or unclear part decides the outcome."""
    parts = list(verdicts)
    outcomes = {part.outcome for part in parts}
    outcome = next((outcome for outcome in (FAILS, UNCLEAR) if outcome in outcomes), None)
    if outcome:
        parts = [part for part in parts if part.outcome == outcome]
    return Verdict(
        outcome or (PARTIAL if len(outcomes) > 1 else outcomes.pop()),
        tuple(*part.findings for part in parts),
        tuple(*part.notes for part in parts),
        tuple(*part.doubts for part in parts),
    )


def classify_difference(
    estimate: Estimate, first_gain: float = 0, second_gain: float = 0, margin: float = TOLERANCE
) -> tuple[str, bool]:
    """Return the outcome of "the first side is better", and whether its lead is shown to be below `margin`.

    `first_gain` and `second_gain` are what further training may add to each side.
    """
    difference = estimate.difference
    low, high = estimate.compute_interval(CONFIDENCE_LEVEL)
    lower_bound, upper_bound = estimate.compute_interval(EQUIVALENCE_LEVEL)
    below_margin = max(upper_bound, difference + first_gain) < margin
    if min(low, difference - second_gain) > 0:
        return HOLDS, below_margin
    if max(high, difference + first_gain) < 0:
        return FAILS, below_margin
    equivalent = below_margin and min(lower_bound, difference - second_gain) > -margin
    return NO_EFFECT if equivalent else UNCLEAR, below_margin


class ClaimTester:
    """Compares rows of `results`. A row stands for the mean over every recorded seed of its settings."""

    def __init__(self, results: Results) -> None:
        self.results = results

    def select_recorded(self, *alternatives: Sequence[TableRow]) -> Sequence[TableRow]:
        """Return the first of `alternatives` whose rows all have records, or else the last."""
        return next((rows for rows in alternatives if not self.find_missing(*rows)), alternatives[-1])

    def find_missing(self, *rows: TableRow) -> Verdict | None:
        """Return an unclear verdict that names those of `rows` without a record, if there are any."""
        names = ", ".join(row.name for row in rows if not self.results.list_seed_results(row.run))
        reason = f"there is no record of {names}"
        return create_unclear_verdict(reason, "run `kgelib reproduce`") if names else None

    def compute_mean(self, row: TableRow, statistic: Statistic) -> float:
        """Return the mean of `statistic` over the recorded seeds of `row`."""
        return float(np.mean([*map(statistic, self.results.list_seed_results(row.run, row.checkpoint))]))

    def describe_rows(self, rows: Sequence[TableRow], values: Sequence[float], spec: str = ".3f") -> str:
        """Return "A at 0.5 against B at 0.4" for `rows` and `values`, with their seed counts and statuses."""
        sides = []
        for row, value in zip(rows, values, strict=True):
            seeds = self.results.list_seed_results(row.run)
            details = [f"mean of {len(seeds)} seeds"] * (len(seeds) > 1) + [seeds[0].label]
            sides.append(f"{row.name} at {value:{spec}} ({', '.join(details)})")
        return " against ".join(sides)

    def estimate_seed_noise(self, runs: Sequence[Run], statistic: Statistic) -> SeedNoise | None:
        """Return the pooled standard deviation of `statistic` between seeds on the graph of `runs`.

        It is measured on `runs` if each has several seeds, else on the graph's seed groups of the same
        recipe, else on all its seed groups but TransE's, which rank a sample of the test triples.
        """
        dataset, recipes = runs[0].dataset, {run.recipe for run in runs}
        # A reranker hides most of the variation of its embedding.
        repeated = [
            run for run in self.results.list_repeated_runs(dataset) if not run.overrides.get("rerank")
        ]
        for candidates, required_count in (
            ([run for run in repeated if run in runs], len({run.name for run in runs})),
            ([run for run in repeated if run.recipe in recipes], 1),
            ([run for run in repeated if run.model != "transe"], 1),
        ):
            chosen = [run for run in candidates if len(self.results.list_seed_results(run)) > 1]
            if len(chosen) >= required_count:
                groups = [[*map(statistic, self.results.list_seed_results(run))] for run in chosen]
                run_count = sum(map(len, groups))
                freedom = run_count - len(groups)
                deviation = sqrt(sum(len(group) * np.var(group) for group in groups) / freedom)
                names = dict.fromkeys(f"{MODELS[run.model].title} (recipe {run.recipe})" for run in chosen)
                source = (
                    f"{run_count} runs of {' and '.join(names)} on {self.results.get_dataset_title(dataset)}"
                )
                return SeedNoise(deviation, freedom, source)
        return None

    def estimate_difference(
        self, rows: Sequence[TableRow], statistic: Statistic, difference: float, sampling_variance: float = 0
    ) -> tuple[Estimate, str] | None:
        """Add the seed noise of `statistic` to `difference`. Return it with a note that names the seeds.

        With one row in `rows`, the other side is a published value, which counts as one run.
        """
        if not (noise := self.estimate_seed_noise([row.run for row in rows], statistic)):
            return None
        run_counts = [len(self.results.list_seed_results(row.run)) for row in rows] + [1] * (len(rows) == 1)
        variance = noise.deviation**2 * sum(1 / count for count in run_counts)
        estimate = Estimate(difference, sampling_variance, variance, noise.degrees_of_freedom)
        return estimate, f"Seed noise is from {noise.source}"

    def report_unmeasured_noise(self, row: TableRow, finding: tuple[float, str]) -> Verdict:
        """Return the unclear verdict on `finding` when the graph of `row` has no seed group."""
        graph = self.results.get_dataset_title(row.run.dataset)
        return create_unclear_verdict(
            f"seed noise is not measured on {graph}", f"train more seeds on {graph}", finding
        )

    def compare(
        self,
        first: TableRow,
        second: TableRow,
        metric: str = "mrr",
        mask: NDArray[np.bool_] | None = None,
        *,
        claims_no_gain: bool = False,
    ) -> Verdict:
        """Test whether `first` beats `second` in `metric`, on the test triples that `mask` selects.

        With `claims_no_gain`, the claim is instead that `first` gains less than `TOLERANCE`.
        """
        if missing := self.find_missing(first, second):
            return missing
        selected = slice(None) if mask is None else mask
        values = [self._compute_triple_values(row, metric)[selected] for row in (first, second)]
        differences = values[0] - values[1]

        def compute_statistic(result: RunResult) -> float:
            if first.run == second.run:  # Two checkpoints share a seed, so only their difference varies.
                return (result.record["test"][metric] - result.record["test_last"][metric]) / sqrt(2)
            return compute_triple_metric(result.ranks, metric)[selected].mean()

        subset = "" if mask is None else f" on {mask.sum():,} triples"
        sides = self.describe_rows([first, second], [side.mean() for side in values])
        text = f"{self._describe_metric(first, metric)}{subset}: {sides}"
        variance = differences.var(ddof=1) / len(differences)
        return self._decide_verdict(
            [first, second], compute_statistic, differences.mean(), variance, text, claims_no_gain
        )

    def compare_gains(self, first: TableRow, second: TableRow, mask: NDArray[np.bool_]) -> Verdict:
        """Test whether `first` gains more MRR over `second` on the triples of `mask` than on the others."""
        if missing := self.find_missing(first, second):
            return missing
        values = [self._compute_triple_values(row, "mrr") for row in (first, second)]
        inside, outside = (values[0] - values[1])[mask], (values[0] - values[1])[~mask]

        def compute_statistic(result: RunResult) -> float:
            return (1 / result.ranks[mask]).mean() - (1 / result.ranks[~mask]).mean()

        sides = self.describe_rows([first, second], [side.mean() for side in values])
        text = f"{self._describe_metric(first, 'mrr')}: {sides}, a gain of {inside.mean():+.4f} on these "
        text += f"{len(inside):,} triples against {outside.mean():+.4f} on the others"
        variance = inside.var(ddof=1) / len(inside) + outside.var(ddof=1) / len(outside)
        return self._decide_verdict(
            [first, second], compute_statistic, inside.mean() - outside.mean(), variance, text
        )

    def compare_with_value(self, row: TableRow, name: str, value: float, metric: str = "mrr") -> Verdict:
        """Test whether `row` beats the published `value` of the model `name`, which has no ranks to pair."""
        if missing := self.find_missing(row):
            return missing
        values = self._compute_triple_values(row, metric)
        text = f"{self._describe_metric(row, metric)}: {self.describe_rows([row], [values.mean()])}"
        text += f" against {name} at {value:.3f} (published)"
        variance = values.var(ddof=1) / len(values)
        return self._decide_verdict(
            [row], lambda result: result.metrics[metric], values.mean() - value, variance, text
        )

    def check_reaches(self, row: TableRow, published_mrr: float) -> Verdict:
        """Test whether the MRR of `row` is at most `TOLERANCE` below `published_mrr`.

        Both are measured on the same test triples, so only seed noise can excuse a shortfall.
        """
        if missing := self.find_missing(row):
            return missing
        mrr = self.compute_mean(row, lambda result: result.metrics["mrr"])
        difference = mrr - published_mrr
        text = f"{self._describe_metric(row, 'mrr')}: {self.describe_rows([row], [mrr])} against "
        text += f"{published_mrr:.3f} (published), difference {difference:+.4f}"
        text += f" against a threshold of {-TOLERANCE}"
        if difference >= -TOLERANCE:
            return Verdict(HOLDS, ((difference, text),))
        status = self.results.list_seed_results(row.run)[0].label
        if status != "full run" or not row.run.recipe.startswith("paper"):
            reason = "only a full run of the authors' recipe can refute their value"
            return create_unclear_verdict(reason, "train that recipe to its end", (difference, text))
        if not (
            estimated := self.estimate_difference([row], lambda result: result.metrics["mrr"], difference)
        ):
            return self.report_unmeasured_noise(row, (difference, text))
        return decide_shortfall(*estimated, text, TOLERANCE)

    def _describe_metric(self, row: TableRow, metric: str) -> str:
        return f"Test {METRIC_TITLES[metric]} on {self.results.get_dataset_title(row.run.dataset)}"

    def _compute_triple_values(self, row: TableRow, metric: str) -> NDArray[np.float64]:
        """Return `metric` for each test triple, averaged over the seeds of `row`."""
        seeds = self.results.list_seed_results(row.run, row.checkpoint)
        return np.mean([compute_triple_metric(result.ranks, metric) for result in seeds], axis=0)

    def _decide_verdict(
        self,
        rows: Sequence[TableRow],
        statistic: Statistic,
        difference: float,
        sampling_variance: float,
        text: str,
        claims_no_gain: bool = False,
    ) -> Verdict:
        """Apply the significance, equivalence and convergence rules to `difference` between `rows`."""
        text, support = f"{text}, difference {difference:+.4f}", -difference if claims_no_gain else difference
        if not (estimated := self.estimate_difference(rows, statistic, difference, sampling_variance)):
            return self.report_unmeasured_noise(rows[0], (support, text))
        estimate, note = estimated

        def classify_outcome(*remaining_gains: float) -> str:
            outcome, below_margin = classify_difference(estimate, *remaining_gains)
            if not claims_no_gain:
                return outcome
            return FAILS if outcome == HOLDS else HOLDS if below_margin else UNCLEAR

        gains = [self.compute_mean(row, lambda result: result.remaining_gain) for row in rows]
        outcome, doubts = classify_outcome(*gains), []
        text += f" ({estimate.format_interval(CONFIDENCE_LEVEL)} against 0"
        if claims_no_gain or classify_outcome() in (NO_EFFECT, UNCLEAR):
            text += f"; {estimate.format_interval(EQUIVALENCE_LEVEL)} against a margin of ±{TOLERANCE}"
        if classify_outcome() == UNCLEAR:
            step = (
                "train more seeds" if estimate.seed_variance > sampling_variance else "use more test triples"
            )
            doubts.append(("the intervals allow both no difference and one beyond the margin", step))
        if outcome == UNCLEAR and (not doubts or inf in gains):
            trailing = (
                rows
                if doubts or claims_no_gain or classify_outcome() == NO_EFFECT
                else [rows[-1 if difference > 0 else 0]]
            )
            unconverged = (row.name for row in trailing if gains[rows.index(row)])
            doubts += [(f"{name} has not converged", "train for more epochs") for name in unconverged]
        return Verdict(outcome, ((support, f"{text})"),), (note,), tuple(doubts))


def decide_shortfall(estimate: Estimate, note: str, text: str, margin: float) -> Verdict:
    """Test one-sidedly whether `estimate`, which `text` and `note` describe, is above or below `-margin`."""
    lower_bound, upper_bound = estimate.compute_interval(EQUIVALENCE_LEVEL)
    finding = estimate.difference, f"{text} ({estimate.format_interval(EQUIVALENCE_LEVEL)})"
    verdict = create_unclear_verdict("the interval includes the threshold", "train more seeds", finding)
    if lower_bound > -margin or upper_bound < -margin:
        verdict = Verdict(HOLDS if lower_bound > -margin else FAILS, (finding,))
    return replace(verdict, notes=(note,))
