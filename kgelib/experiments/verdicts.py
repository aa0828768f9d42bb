"""The verdict on every claim, as one frame."""

import pandas as pd

from kgelib.errors import create_unknown_name_error
from kgelib.experiments.claims import CLAIMS
from kgelib.experiments.hypothesis_tests import BOOK_QUESTION, ClaimTester
from kgelib.experiments.mapreduce_claims import MAPREDUCE_CLAIMS
from kgelib.experiments.network_claims import NETWORK_CLAIMS
from kgelib.experiments.results import Results

PAPERS = {"Complex-InversE": CLAIMS, "InteractE": NETWORK_CLAIMS, "MapReduce TransE": MAPREDUCE_CLAIMS}


def evaluate_claims(results: Results, chapter: str | None = None) -> pd.DataFrame:
    """Test the papers' claims and the book's own questions.

    Args:
        results: The run records.
        chapter: The chapter whose claims are tested, such as "ablation". By default, all are.

    Returns:
        One row per claim: `paper`, `chapter`, `claim`, `source` (the part of the paper, or "this book"),
        `verdict`, `evidence`, `own_question`, and `next_step` (what would decide an unclear verdict).

    Raises:
        KgelibError: If `chapter` has no claims.
    """
    if chapter not in (None, *(chapters := [*claims for claims in PAPERS.values()])):
        raise create_unknown_name_error("chapter with claims", str(chapter), chapters)
    return pd.DataFrame(
        {"paper": paper, "chapter": name, "claim": text, "source": source, "verdict": verdict.outcome}
        | {
            "evidence": verdict.evidence,
            "own_question": source == BOOK_QUESTION,
            "next_step": verdict.next_step,
        }
        for paper, claims in PAPERS.items()
        for name, evaluate in claims.items()
        if chapter in (None, name)
        for text, source, verdict in evaluate(ClaimTester(results))
    )
