"""The book's plot style, and figures as cell outputs."""

from io import BytesIO
from typing import Any

import matplotlib
import seaborn
from cycler import cycler
from IPython.display import Image, display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from kgelib.report.tables import Prose, export_files

#: Okabe and Ito's palette. Series differ in marker too, so that colour is never the only cue.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
WIDTH, DPI = 7.5, 96
_STYLE: Any = seaborn.axes_style("whitegrid") | {
    "axes.prop_cycle": cycler(color=COLOURS, marker=MARKERS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 10.5,
    "grid.color": "0.9",
    "image.cmap": "cividis",
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a label may hold a dollar sign
}


def canvas(rows: int = 1, columns: int = 1, height: float = 3.2, **options: Any) -> tuple[Figure, Any]:
    """Create a figure as wide as the page, in the book's style.

    Args:
        rows: The number of rows of axes.
        columns: The number of columns of axes.
        height: The figure's height in inches.
        **options: Passed to `matplotlib.figure.Figure.subplots`.

    Returns:
        The figure, and its axes or array of axes.
    """
    matplotlib.rcParams.update(_STYLE)
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def log_scale(axes: Axes, which: str) -> None:
    """Make an axis logarithmic, with plain tick labels. matplotlib's default labels need math text.

    Args:
        axes: The axes, after plotting.
        which: `"x"` or `"y"`.
    """
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter("{x:,.10g}")
    axis.set_minor_formatter(NullFormatter())


class Picture:
    """A figure with a caption. nbval does not compare images, so show the plotted values in a `Table` too.

    Args:
        figure: The finished figure.
        caption: Plain text that is shown below the figure.
        name: If given, the figure is exported to `build/figures/NAME.pdf`.
        alt_text: A description for readers who cannot see the figure. The default is `caption`.
    """

    def __init__(
        self, figure: Figure, caption: str = "", name: str | None = None, *, alt_text: str = ""
    ) -> None:
        self.figure, self.caption, self.alt_text = figure, caption, alt_text or caption
        files = {f"{name}.pdf": self._render_figure("pdf", metadata={"CreationDate": None})} if name else {}
        self._metadata = export_files("figures", files)

    def _render_figure(self, file_format: str, **options: Any) -> bytes:
        file = BytesIO()
        self.figure.savefig(file, format=file_format, **options)
        return file.getvalue()

    def to_png(self) -> bytes:
        """Return the figure as a PNG image."""
        return self._render_figure("png", dpi=1.5 * DPI)

    def _ipython_display_(self) -> None:
        image = Image(self.to_png(), width=round(self.figure.get_figwidth() * DPI), alt=self.alt_text)
        display(image, metadata=self._metadata)
        if self.caption:
            display(Prose(self.caption))


def show(outputs: tuple[object, ...]) -> None:
    """Display several outputs from one cell.

    Args:
        outputs: The objects to display in order, such as a `Picture` and the `Table` of its values.
    """
    display(*outputs)
