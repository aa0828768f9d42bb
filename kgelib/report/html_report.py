"""The notebook "Your own graph" as a self-contained HTML page, for `kgelib report`."""

import sys
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import jupytext  # type: ignore[import-untyped]
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import RichOutput, capture_output
from markdown_it import MarkdownIt
from traitlets.config import Config

from kgelib.experiments import paths
from kgelib.files import write_atomically

NOTEBOOK = Path("notebooks/90_your_graph.py")
PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: auto; padding: 1rem }}
img {{ max-width: 100% }} div {{ overflow-x: auto }} table {{ border-collapse: collapse; font-size: 0.9em }}
th, td {{ padding: 0.2em 0.6em; border-bottom: 1px solid #ddd }}
</style></head><body><h1>{title}</h1>
{body}
</body></html>
"""


def write_report(path: Path, parameters: dict[str, Any]) -> None:
    """Run the notebook in this process with `parameters`, and write its text and outputs to `path`."""
    package = Path(__file__).parents[1]
    # A wheel has the notebook inside the package, and a checkout has it beside the package.
    source = package / NOTEBOOK if (package / NOTEBOOK).exists() else package.parent / NOTEBOOK
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    blocks: list[str] = []
    with (
        write_atomically(path) as temporary,
        TemporaryDirectory() as exports,
        patch.object(paths, "BUILD_DIRECTORY", Path(exports)),  # the page is the only output
    ):
        for cell in jupytext.read(source).cells:
            tags = cell.metadata.get("tags", [])
            if cell.cell_type == "code":
                with capture_output() as captured:
                    shell.display_trap.hook = sys.displayhook  # captures the cell's last expression too
                    shell.run_cell(cell.source).raise_error()
                blocks += map(_render_output, captured.outputs)
            elif "book-only" not in tags:
                blocks.append(MarkdownIt().render(cell.source))
            if "parameters" in tags:
                shell.push(parameters)
        title = escape(f"Report on {parameters['triples']}")
        temporary.write_text(PAGE.format(title=title, body="\n".join(blocks)), "utf-8", "replace")


def _render_output(output: RichOutput) -> str:
    """Return a cell's `output` as HTML, with an image embedded as a data URL."""
    if "image/png" not in output.data:
        return output.data.get("text/html", "")
    alt_text = escape(output.metadata["image/png"].get("alt", ""))
    return f'<img src="data:image/png;base64,{output.data["image/png"].strip()}" alt="{alt_text}">'
