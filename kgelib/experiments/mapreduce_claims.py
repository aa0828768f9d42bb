"""The MapReduce paper's claims. It publishes no values, so the thresholds here are the book's."""

from collections.abc import Callable, Iterator

from kgelib.experiments.catalogue import CHAPTERS, EXPERIMENTS, MAPREDUCE_GRAPHS, create_transe_run
from kgelib.experiments.hypothesis_tests import (
    FAILS,
    HOLDS,
    METRIC_TITLES,
    Claim,
    ClaimTester,
    TableRow,
    Verdict,
    combine_verdicts,
    create_unclear_verdict,
    decide_shortfall,
)
from kgelib.experiments.results import RunResult

#: A strategy is comparable to one thread if its mean is lower by no more than this.
COMPARABLE = 0.02
#: The least speed-ups that count as "faster" (beyond the noise of timings) and as "several times faster".
MIN_SPEEDUP, MIN_MULTIPLE_SPEEDUP = 1.2, 2
#: Each task's title, its metric, and the graphs that it is run on.
TASKS = {
    "entity": ("entity inference", "hits@10", ("fb15k", "nell-995")),
    "relation": ("relation prediction", "hits@1", ("fb15k", "nell-995")),
    "classification": ("triple classification", "accuracy", tuple(MAPREDUCE_GRAPHS)),
}
FAMILIES = {"the best SGD strategy": ("random", "average", "mini-loss"), "batch gradient descent": ("bgd",)}
#: Relations are ranked by centered scores, since the margin loss leaves each relation an arbitrary offset.
RECORD_KEYS = {"relation": "relation_centered"}
SOURCE = "abstract, section 6"


def select_strategy(
    tester: ClaimTester, dataset: str, strategies: tuple[str, ...], shard_count: int, task: str
) -> TableRow | None:
    """Return the recorded variant of `strategies` with the best mean validation score on `task`.

    Return None unless every strategy has that score. Validation MRR may replace it for the entity task.
    """
    rows = [
        TableRow(", ".join(f"{key} {value}" for key, value in run.overrides.items()), run)
        for experiment in CHAPTERS["mapreduce"]
        for run in EXPERIMENTS[experiment]
        if (run.dataset, run.seed, run.overrides.get("shards")) == (dataset, 0, shard_count)
        and run.overrides["strategy"] in strategies
    ]
    seeds = {row.name: tester.results.list_seed_results(row.run) for row in rows}
    recorded = [row for row in rows if seeds[row.name]]
    validated = [row for row in recorded if all("valid" in r.record["tasks"] for r in seeds[row.name])]

    def covers_strategies(candidates: list[TableRow]) -> bool:
        return {row.run.overrides["strategy"] for row in candidates} == set(strategies)

    def get_validation_score(result: RunResult) -> float:
        return result.record["tasks"]["valid"][RECORD_KEYS.get(task, task)][TASKS[task][1]]

    if covers_strategies(validated):
        return max(validated, key=lambda row: tester.compute_mean(row, get_validation_score))
    if covers_strategies(recorded) and task == "entity":
        return max(recorded, key=lambda row: tester.compute_mean(row, lambda result: result.validation))
    return None


def _compare_with_one_thread(
    tester: ClaimTester, dataset: str, strategies: tuple[str, ...], shard_count: int, task: str
) -> Verdict:
    """Test whether the best of `strategies` is at most `COMPARABLE` below one thread on `task`."""
    (title, metric, _), baseline = TASKS[task], TableRow("one thread", create_transe_run(dataset))
    if missing := tester.find_missing(baseline):
        return missing
    chosen = select_strategy(tester, dataset, strategies, shard_count, task)
    seeds = tester.results.list_seed_results(baseline.run)
    if not chosen or any(RECORD_KEYS.get(task, task) not in result.record["tasks"] for result in seeds):
        reason = f"the records of {MAPREDUCE_GRAPHS[dataset]} lack validation scores for {title}"
        return create_unclear_verdict(reason, "retrain those runs with `kgelib reproduce`")

    def get_test_score(result: RunResult) -> float:
        return result.record["tasks"][RECORD_KEYS.get(task, task)][metric]

    rows = chosen, baseline
    scores = [tester.compute_mean(row, get_test_score) for row in rows]
    difference = scores[0] - scores[1]
    text = f"Test {METRIC_TITLES.get(metric, metric)} of {title} on {MAPREDUCE_GRAPHS[dataset]}: "
    text += tester.describe_rows(rows, scores)
    text += f", difference {difference:+.4f} against a threshold of {-COMPARABLE}"
    if not (estimated := tester.estimate_difference(rows, get_test_score, difference)):
        return tester.report_unmeasured_noise(baseline, (difference, text))
    return decide_shortfall(*estimated, text, COMPARABLE)


def _evaluate_quality(tester: ClaimTester) -> Iterator[Claim]:
    def compare(strategies: tuple[str, ...], shard_count: int, *tasks: str) -> Verdict:
        return combine_verdicts(
            _compare_with_one_thread(tester, dataset, strategies, shard_count, task)
            for task in tasks
            for dataset in TASKS[task][2]
        )

    for name, strategies in FAMILIES.items():
        for task, (title, *_) in TASKS.items():
            text = f"At 4 shards, {name} retains one thread's {title}."
            yield Claim(text, SOURCE, compare(strategies, 4, task))
        text = f"At 16 shards, {name} retains one thread's results on all three tasks."
        yield Claim(text, SOURCE, compare(strategies, 16, *TASKS))


def _evaluate_scaling(tester: ClaimTester) -> Iterator[Claim]:
    record = tester.results.get_speed_record("transe-threads")
    for text, job, strategy, threshold in (
        ("An epoch gets faster with more cores, here from one to two.", "2 threads", "average", MIN_SPEEDUP),
        ("Batch gradient descent is several times faster.", "bgd, 4 shards", "bgd", MIN_MULTIPLE_SPEEDUP),
    ):
        verdict = create_unclear_verdict("there is no record of timings", "run `make speed`")
        if record:
            speedup = record["results"]["Algorithm 1"]["seconds"] / record["results"][job]["seconds"]
            evidence = f"An FB15k epoch of strategy {strategy} on two threads is {speedup:.2f} times as fast "
            finding = speedup, f"{evidence}as Algorithm 1 on one, against a threshold of {threshold}"
            verdict = Verdict(HOLDS if speedup >= threshold else FAILS, (finding,))
            if verdict.outcome == FAILS and threshold == MIN_MULTIPLE_SPEEDUP:
                reason = "two cores cannot give more than twice the speed"
                verdict = create_unclear_verdict(reason, "time it on eight or more cores", finding)
        yield Claim(text, SOURCE, verdict)


MAPREDUCE_CLAIMS: dict[str, Callable[[ClaimTester], Iterator[Claim]]] = {
    "mapreduce": _evaluate_quality,
    "scaling": _evaluate_scaling,
}
