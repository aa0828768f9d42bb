"""The InteractE paper's claims and the book's questions on it, with the comparisons that test them."""

from collections.abc import Callable, Iterator
from itertools import batched
from typing import Any

from kgelib.experiments import catalogue, propositions, published
from kgelib.experiments.catalogue import PADDINGS, PERMUTATIONS
from kgelib.experiments.hypothesis_tests import (
    BOOK_QUESTION,
    FAILS,
    HOLDS,
    Claim,
    ClaimTester,
    TableRow,
    Verdict,
    combine_verdicts,
)
from kgelib.models import MODELS
from kgelib.models.reshaping import RESHAPINGS

NETWORK_GRAPHS = catalogue.HARD_GRAPHS | {"yago3-10": "YAGO3-10"}
#: The experiments that train InteractE and ConvE, from the longest training to the shortest.
TRAININGS = ("interacte-authors", "interacte-converged", "interacte-yago", "interacte")
#: The propositions are checked on every image up to this side.
LARGEST_SIDE = 32


def select_network_rows(tester: ClaimTester, dataset: str, *models: str) -> list[TableRow]:
    """Return a row for each of `models` on `dataset`, at the longest training that all have records of."""
    alternatives = []
    for experiment in TRAININGS:
        runs = {r.model: r for r in catalogue.EXPERIMENTS[experiment] if (r.dataset, r.seed) == (dataset, 0)}
        recipe = "its authors' recipe" if experiment == "interacte-authors" else "our recipe"
        if runs.keys() >= set(models):
            alternatives.append([TableRow(f"{MODELS[m].title} under {recipe}", runs[m]) for m in models])
    return list(tester.select_recorded(*alternatives))


def _evaluate_results(tester: ClaimTester) -> Iterator[Claim]:
    for dataset, title in NETWORK_GRAPHS.items():
        published_mrr = published.read_source_values(published.INTERACTE, dataset)["mrr"]["InteractE"]
        verdict = tester.check_reaches(select_network_rows(tester, dataset, "interacte")[0], published_mrr)
        yield Claim(f"InteractE reaches its published MRR on {title}.", "Table 2", verdict)
        interacte, conve = select_network_rows(tester, dataset, "interacte", "conve")
        yield Claim(f"InteractE beats ConvE on {title}.", "Table 2", tester.compare(interacte, conve))
    interacte, conve = select_network_rows(tester, "fb15k-237", "interacte", "conve")
    mask = tester.results.get_test_triple_features("fb15k-237")["category"] == "N-N"
    verdict = tester.compare(interacte, conve, mask=mask)
    yield Claim("InteractE beats ConvE on the N-N relations of FB15k-237.", "Table 4", verdict)
    verdict = tester.compare_gains(interacte, conve, mask)
    yield Claim("InteractE gains more on N-N relations than on others.", BOOK_QUESTION, verdict)


def _evaluate_ablations(tester: ClaimTester) -> Iterator[Claim]:
    def evaluate(text: str, figure: int, changes: list[dict[str, Any]], no_gain: bool = False) -> Claim:
        """Compare consecutive pairs of `changes` on WN18RR if all have records, and else on CoDEx-S."""
        names = [", ".join(f"{key} {value}" for key, value in change.items()) for change in changes]
        rows = tester.select_recorded(
            [
                *map(
                    TableRow, names, (catalogue.create_wn18rr_ablation_run(**c) for c in changes), strict=True
                )
            ],
            [
                *map(
                    TableRow,
                    names,
                    (catalogue.create_codex_ablation_runs(**c)[0] for c in changes),
                    strict=True,
                )
            ],
        )
        parts = (tester.compare(a, b, claims_no_gain=no_gain) for a, b in batched(rows, 2, strict=True))
        graph = tester.results.get_dataset_title(rows[0].run.dataset)
        return Claim(f"{text} (tested on {graph}).", f"Figure {figure}", combine_verdicts(parts))

    for better, worse in ("chequer", "alternate"), ("alternate", "stack"):
        changes = [{"reshaping": r, "padding": p} for p in PADDINGS for r in (better, worse)]
        yield evaluate(f"The {better} reshaping beats {worse}", 4, changes)
    changes = [{"reshaping": r, "padding": p} for r in RESHAPINGS for p in ("circular", "zero")]
    yield evaluate("Circular padding beats zero padding", 4, changes)
    counts = [{"permutations": count} for more in PERMUTATIONS[2:] for count in (more, 2)]
    yield evaluate("More than two permutations do not help", 5, counts, no_gain=True)


def _evaluate_interactions(tester: ClaimTester) -> Iterator[Claim]:
    cases = propositions.check_propositions(LARGEST_SIDE)
    for number, statement in propositions.STATEMENTS.items():
        failures = cases.loc[cases["proposition"] == number, "fails"]
        text = f"Exact counts of heterogeneous interactions give {failures.sum():,} counterexamples in "
        text += (
            f"{len(failures):,} cases, on images of a side up to {LARGEST_SIDE}; one refutes the statement"
        )
        verdict = Verdict(FAILS if failures.any() else HOLDS, ((0, text),))
        yield Claim(f"In heterogeneous interactions, {statement}.", f"proposition {number}", verdict)


NETWORK_CLAIMS: dict[str, Callable[[ClaimTester], Iterator[Claim]]] = {
    "interacte": _evaluate_results,
    "interacte_ablations": _evaluate_ablations,
    "interactions": _evaluate_interactions,
}
