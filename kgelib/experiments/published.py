"""Readers of the values quoted from papers and from other projects' documentation. Each names its source."""

import numpy as np
import pandas as pd

from kgelib.experiments.hypothesis_tests import METRIC_TITLES
from kgelib.experiments.paths import RESULTS_DIRECTORY

PAPER, TUNED = "Complex-InversE paper", "LibKGE README, tuned"
INTERACTE, CONVE = "InteractE paper, Table 2", "ConvE README"
SUBJECT = "Complex-InversE"


def get_table_number(dataset: str) -> int:
    """Return the number of the Complex-InversE paper's table that reports `dataset`."""
    return 3 if dataset in ("fb15k", "wn18") else 4


def read_published_values(dataset: str) -> pd.DataFrame:
    """Return every source's test metrics on `dataset`, indexed by model title."""
    frame = pd.read_csv(RESULTS_DIRECTORY / "published.csv", index_col="model")
    return frame[frame["dataset"] == dataset]


def read_source_values(source: str, dataset: str) -> pd.DataFrame:
    """Return the MRR and Hits@k that `source` reports on `dataset`, indexed by model title."""
    frame = read_published_values(dataset)
    return frame.loc[frame["source"] == source, list(METRIC_TITLES)]


def read_main_table(dataset: str, corrected: bool = False) -> pd.DataFrame:
    """Return `dataset`'s columns of Table 3 or 4. `corrected` reorders D4-Gumbel's misprinted WN18RR row."""
    frame = read_source_values(f"{PAPER}, Table {get_table_number(dataset)}", dataset)
    if corrected and dataset == "wn18rr":
        frame.loc["D4-Gumbel", :] = np.roll(frame.loc["D4-Gumbel"].to_numpy(), 1)
    return frame


def read_interacte_results() -> pd.DataFrame:
    """Return InteractE's Table 2: source, model, dataset, mrr, hits@1, hits@10 and mr."""
    frame = pd.read_csv(RESULTS_DIRECTORY / "published.csv")
    return frame[frame["source"] == INTERACTE].drop(columns="hits@3").reset_index(drop=True)


def read_interacte_categories(corrected: bool = False) -> pd.DataFrame:
    """Return InteractE's Table 4: source, dataset, side, category, model, mrr, mr and hits@10.

    `corrected` exchanges 1-N and N-1, which the paper uses in the opposite sense to kgelib and its peers.
    """
    frame = pd.read_csv(RESULTS_DIRECTORY / "published-interacte-categories.csv")
    return frame.replace({"category": {"1-N": "N-1", "N-1": "1-N"}}) if corrected else frame


def read_interacte_figure(number: int) -> pd.DataFrame:
    """Return Figure 4 or 5: source, dataset, reshaping, stripe, padding, permutations and valid_mrr."""
    frame = pd.read_csv(RESULTS_DIRECTORY / "published-interacte-figures.csv")
    return frame[frame.pop("figure") == number].reset_index(drop=True)


def find_best_baseline(table: pd.DataFrame, metric: str = "mrr") -> tuple[str, float]:
    """Return the model of `table`, other than Complex-InversE, with the highest `metric`, and that value."""
    values = table[metric].drop(SUBJECT, errors="ignore")
    return str(values.idxmax()), float(values.max())


def read_path_method_results() -> pd.DataFrame:
    """Return the test MRR of graph networks and rule learners: source, model, dataset and mrr."""
    return pd.read_csv(RESULTS_DIRECTORY / "published-path-methods.csv")
