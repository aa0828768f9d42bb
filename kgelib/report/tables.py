"""Tables and computed sentences as cell outputs. They are never truncated, and their text is escaped."""

from base64 import b64encode
from collections.abc import Callable, Collection, Mapping
from html import escape
from numbers import Integral, Real
from typing import Any
from zlib import crc32

import pandas as pd
from pandas.io.formats.style import Styler

from kgelib.experiments import paths
from kgelib.files import write_atomically
from kgelib.spreadsheet import format_escaped_csv

#: pandas escapes only the first ten of these characters.
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}
    | {"−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$", "≈": r"$\approx$", "→": r"$\to$"}
)
#: A text column with no cell of this length or more does not wrap, so names and intervals stay on one line.
_WRAPPED_LENGTH = 20
#: On a narrow screen, the book stacks the cells of each row if one of them has this length or more.
_PARAGRAPH_LENGTH = 140


def export_files(subdirectory: str, files: Mapping[str, bytes]) -> dict[str, Any]:
    """Write `files` into build/`subdirectory`, and return the output metadata for their download links."""
    for filename, content in files.items():
        with write_atomically(paths.BUILD_DIRECTORY / subdirectory / filename) as temporary_path:
            temporary_path.write_bytes(content)
    return {"downloads": {filename: b64encode(content).decode() for filename, content in files.items()}}


def _wrap_html(html: str) -> str:
    """Wrap `html` in the classes that keep MathJax from typesetting labels with a dollar sign."""
    return f'<div class="kgelib tex2jax_ignore mathjax_ignore">{html}</div>'


def _format_cell(value: Any, format_spec: str | None) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "–"
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    return format(value, format_spec or ("," if isinstance(value, Integral) else ".3f"))


class Prose:
    """Paragraphs of plain text, for sentences that contain computed values.

    Args:
        *paragraphs: The paragraphs. Empty ones are omitted.
    """

    def __init__(self, *paragraphs: str) -> None:
        self.paragraphs = [paragraph for paragraph in paragraphs if paragraph]

    def __repr__(self) -> str:
        return "\n\n".join(self.paragraphs)

    def _repr_html_(self) -> str:
        return _wrap_html("".join(f"<p>{escape(paragraph)}</p>" for paragraph in self.paragraphs))


class Table:
    """Every row of a frame, without its index.

    Args:
        frame: The data.
        caption: Plain text that is shown above the table.
        name: If given, the table is exported to `build/tables/NAME.csv` and `.tex`.
        formats: A format specification, such as `.1%`, by column name. By default, integers have thousands
            separators and floats have three decimals.
        maths: The columns that hold LaTeX formulas. Those are not escaped, so they must not hold users' text.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        caption: str = "",
        name: str | None = None,
        *,
        formats: Mapping[str, str] | None = None,
        maths: Collection[str] = (),
    ) -> None:
        self.frame, self.caption, self.maths = frame, caption, maths
        self.header = [str(column) for column in frame.columns]
        self.is_numeric = [pd.api.types.is_numeric_dtype(dtype) for dtype in frame.infer_objects().dtypes]
        specs = [(formats or {}).get(column) for column in self.header]
        self.rows = [
            list(map(_format_cell, row, specs, strict=True)) for row in frame.itertuples(index=False)
        ]
        files = (
            {f"{name}.csv": self.to_csv().encode(), f"{name}.tex": self.to_latex().encode()} if name else {}
        )
        self._metadata = export_files("tables", files)

    def _create_styler(self, escape_text: Callable[[str], str], formula_template: str) -> Styler:
        formatters = [formula_template.format if name in self.maths else escape_text for name in self.header]
        cells = [
            [formatter(text) for formatter, text in zip(formatters, row, strict=True)] for row in self.rows
        ]
        frame = pd.DataFrame(cells, columns=[escape_text(name) for name in self.header])
        # The default uuid is random, which would fail nbval.
        return Styler(frame, uuid=f"{crc32(repr(self).encode()):x}", cell_ids=False).hide()

    def to_csv(self) -> str:
        """Return the unrounded values as CSV that is safe to open in a spreadsheet."""
        return format_escaped_csv(self.frame)

    def to_latex(self) -> str:
        """Return the formatted table as LaTeX for the `booktabs` package."""
        return self._create_styler(lambda text: text.translate(_LATEX_ESCAPES), "${}$").to_latex(
            column_format="".join("r" if is_numeric else "l" for is_numeric in self.is_numeric),
            caption=self.caption.translate(_LATEX_ESCAPES),
            hrules=True,
        )

    def __repr__(self) -> str:
        return "\n".join([self.caption, *(" | ".join(row) for row in [self.header, *self.rows])]).strip()

    def _repr_html_(self) -> str:
        styles: list[Any] = []
        for index, is_numeric in enumerate(self.is_numeric):
            is_long = any(len(row[index]) >= _WRAPPED_LENGTH for row in self.rows)
            alignment = "right" if is_numeric else "left"
            styles.append({"selector": f".col{index}", "props": f"text-align: {alignment}"})
            wrapping = "min-width: 9em" if is_long else "white-space: nowrap"
            styles.append({"selector": f"td.col{index}", "props": wrapping})
        styler = self._create_styler(escape, r'<span class="math mathjax_process">\({}\)</span>')
        caption = f"<p><em>{escape(self.caption)}</em></p>" if self.caption else ""
        table = styler.set_table_styles(styles).to_html(sparse_columns=False)
        has_paragraphs = any(len(cell) >= _PARAGRAPH_LENGTH for row in self.rows for cell in row)
        return _wrap_html(f'{caption}<div class="table-scroller{" stacked" * has_paragraphs}">{table}</div>')

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, str], dict[str, Any]]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}, self._metadata
