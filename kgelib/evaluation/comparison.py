"""The ranks of several models over several seeds, as means, intervals, paired tests and a LaTeX table."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kgelib.data.frames import PlainFrame
from kgelib.data.graph import Ids
from kgelib.errors import create_unknown_name_error
from kgelib.evaluation.metrics import Metrics, Ranks
from kgelib.evaluation.statistics import CONFIDENCE_LEVEL, adjust_p_values, estimate_mean_over_seeds

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | dict.fromkeys(map(chr, range(32)), " ")
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `kgelib.compare_models`. Intervals and tests cover both the seeds and the triples.

    Attributes:
        ranks: For each model's label, its filtered ranks, of shape (seeds, triples, 2): heads, then tails.
        records: For each label, the run record of each seed.
    """

    ranks: dict[str, Ranks]
    records: dict[str, list[dict[str, Any]]]
    metrics: Metrics
    #: An index for each triple, equal for both directions of an undirected edge.
    edges: Ids

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each model: each metric's mean, with its 95% interval as in `mrr_low` and `mrr_high`."""
        rows: dict[str, dict[str, float]] = {label: {} for label in self.ranks}
        for metric in self.metrics:
            limits = (1, np.inf) if metric == "mr" else (0, 1)
            for label, values in self._compute_values(metric).items():
                mean, low, high = np.clip(estimate_mean_over_seeds(values, self.edges)[:3], *limits)
                rows[label] |= {metric: mean, f"{metric}_low": low, f"{metric}_high": high}
        return PlainFrame.from_dict(rows, orient="index").rename_axis("model")

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each model and seed, with its metrics, parameter count, best epoch and seconds."""
        means = {metric: self._compute_values(metric) for metric in self.metrics}
        return PlainFrame(
            {"model": label, "seed": record["seed"]}
            | {metric: values[label][position].mean() for metric, values in means.items()}
            | {key: record[key] for key in ("parameters", "best_epoch", "call_seconds")}
            for label, records in self.records.items()
            for position, record in enumerate(records)
        )

    def run_paired_tests(self, metric: str = "mrr") -> pd.DataFrame:
        """Test each pair of models for a difference in `metric`, paired by seed and by triple.

        Returns:
            For each pair, the `difference` of `first` minus `second`, its 95% interval `low` to `high`, the
            two-sided `p`, and `p_holm`, which is adjusted for the number of pairs.
        """
        values = self._compute_values(metric)
        rows = [
            (first, second, *estimate_mean_over_seeds(values[first] - values[second], self.edges))
            for first, second in combinations(values, 2)
        ]
        table = PlainFrame(rows, columns=["first", "second", "difference", "low", "high", "p"])
        return table.assign(p_holm=adjust_p_values(table["p"].to_numpy(float)))

    def to_latex(self, metrics: str | Iterable[str] | None = None, digits: int = 3) -> str:
        """Return a `tabular` for the package booktabs, with each mean and half of its 95% interval.

        The best mean of a column is bold. A dagger marks a mean that is worse than it with `p_holm` < 0.05.

        Args:
            metrics: The columns, by name. The default is MRR and each Hits@k.
            digits: The number of decimals. The mean rank has one.
        """
        default = [name for name in self.metrics if name != "mr"]
        names = [metrics] if isinstance(metrics, str) else list(metrics or default)
        columns = [[label.translate(_LATEX_ESCAPES) for label in self.ranks]]
        columns += [self._format_latex_column(name, 1 if name == "mr" else digits) for name in names]
        header = ["Model", *(name.capitalize() if "@" in name else name.upper() for name in names)]
        head, *rows = (" & ".join(cells) + r" \\" for cells in [header, *zip(*columns, strict=True)])
        legend = "% Mean +- half of the 95% interval. Bold: best. Dagger: worse than the best, Holm p < 0.05."
        start = rf"\begin{{tabular}}{{l{'l' * len(names)}}}"
        return "\n".join(
            [legend, start, r"\toprule", head, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""]
        )

    def _format_latex_column(self, metric: str, digits: int) -> list[str]:
        """Return the cell of each model for `metric`."""
        tests = self.run_paired_tests(metric)
        estimates = {
            k: estimate_mean_over_seeds(v, self.edges) for k, v in self._compute_values(metric).items()
        }
        best = (min if metric == "mr" else max)(estimates, key=lambda label: estimates[label].mean)
        pairs = tests.loc[tests["p_holm"] < 1 - CONFIDENCE_LEVEL, ["first", "second"]].to_numpy().tolist()
        cells = []
        for label, (mean, _, high, _) in estimates.items():
            text = f"{mean:.{digits}f}"
            text = rf"\mathbf{{{text}}}" if mean == estimates[best].mean else text
            dagger = r"^\dagger" * ([label, best] in pairs or [best, label] in pairs)
            cells.append(rf"${text} \pm {high - mean:.{digits}f}{dagger}$")
        return cells

    def _compute_values(self, metric: str) -> dict[str, NDArray[np.float64]]:
        """Return each model's `metric` for each seed and triple, averaged over the head and the tail."""
        if metric not in self.metrics:
            raise create_unknown_name_error("metric", metric, self.metrics)
        return {k: self.metrics[metric](ranks.astype(np.float64)).mean(2) for k, ranks in self.ranks.items()}

    def _format_sections(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are displayed, by caption."""
        seed_count, triple_count, _ = next(iter(self.ranks.values())).shape
        summary, tests = self.summary, self.run_paired_tests()
        cells = {
            name: [
                "{:.{d}f} [{:.{d}f}, {:.{d}f}]".format(*row, d=1 if name == "mr" else 3)
                for row in summary[[name, f"{name}_low", f"{name}_high"]].to_numpy()
            ]
            for name in self.metrics
        }
        seeds = f"{seed_count} seeds" if seed_count > 1 else "1 seed, so without the variation of training,"
        caption = f"Means over {seeds} and {triple_count:,} triples, with 95% intervals:"
        sections = {caption: pd.DataFrame(cells, summary.index).reset_index()}
        return sections | ({"Paired tests of the MRR:": tests} if len(tests) else {})

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{caption}\n{table.to_string(index=False, float_format='{:.3g}'.format)}"
            for caption, table in self._format_sections().items()
        )

    def _repr_html_(self) -> str:
        sections = "".join(
            f"<p>{escape(caption)}</p>{table.to_html(index=False, border=0, float_format='{:.3g}'.format)}"
            for caption, table in self._format_sections().items()
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{sections}</div>'
