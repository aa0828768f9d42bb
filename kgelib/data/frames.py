"""pandas objects that a notebook displays with their labels as plain text."""

from typing import Any

import pandas as pd


class PlainFrame(pd.DataFrame):
    """A DataFrame whose cells, index and column labels a notebook neither truncates nor passes to MathJax.

    Frames derived from it, directly or through one of its columns, have the same type.
    """

    @property
    def _constructor(self) -> type[PlainFrame]:
        return PlainFrame

    @property
    def _constructor_sliced(self) -> type[PlainSeries]:
        return PlainSeries

    def _repr_html_(self) -> str | None:
        with pd.option_context("display.html.use_mathjax", False, "display.max_colwidth", None):
            return super()._repr_html_()  # type: ignore[misc]


class PlainSeries(pd.Series):
    """A Series whose `to_frame`, `reset_index` and `unstack` return a `PlainFrame`."""

    @property
    def _constructor(self) -> type[PlainSeries]:
        return PlainSeries

    @property
    def _constructor_expanddim(self) -> type[PlainFrame]:
        return PlainFrame

    def value_counts(self, *args: Any, **kwargs: Any) -> PlainSeries:
        return PlainSeries(super().value_counts(*args, **kwargs))  # pandas returns a base Series here
