"""Sphinx extensions: download links and alt text for cell outputs, and tables generated from the library."""

from base64 import b64decode
from hashlib import sha256
from html import escape
from pathlib import Path
from typing import ClassVar

import nbformat
from docutils import nodes
from docutils.parsers.rst.directives import flag
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from kgelib.data.benchmarks import TITLES
from kgelib.experiments.results import Results
from kgelib.models import MODELS
from kgelib.recipes.registry import resolve_settings
from kgelib.training.settings import RERANK_SETTINGS, list_setting_fields

FORMAT_TITLES = {".csv": "CSV", ".tex": "LaTeX", ".pdf": "PDF"}


def prepare_notebook(app: Sphinx, docname: str, source: list[str]) -> None:
    """Rewrite a notebook's `source` to lead with its answer, and to add alt text and download links."""
    if not docname.startswith("notebooks/"):
        return

    def publish_file(filename: str, base64_content: str) -> str:
        path = Path(app.outdir, "downloads", filename)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b64decode(base64_content))
        return escape(f"../downloads/{filename}")

    notebook = nbformat.reads(source[0], 4)
    # The answer needs the parameters and the imports, so in the notebook it can only follow them.
    notebook.cells[1:] = sorted(
        notebook.cells[1:], key=lambda cell: "answer" not in cell.metadata.get("tags", [])
    )
    for output in [*cell.get("outputs", []) for cell in notebook.cells]:
        data, metadata = output.get("data", {}), output.get("metadata", {})
        if png := data.pop("image/png", None):
            url, image = (
                publish_file(f"{sha256(png.encode()).hexdigest()[:16]}.png", png),
                metadata["image/png"],
            )
            tag = f'<img src="{url}" width="{image["width"]}" alt="{escape(image["alt"])}">'
            data["text/html"] = f'<div class="kgelib figure"><a href="{url}">{tag}</a></div>'
        links = [
            f'<a href="{publish_file(filename, content)}" download>{FORMAT_TITLES[Path(filename).suffix]}</a>'
            for filename, content in metadata.get("downloads", {}).items()
        ]
        if links:
            data["text/html"] += f'<p class="downloads">Download: {" · ".join(links)}</p>'
    source[0] = nbformat.writes(notebook)


def format_markdown_table(header: list[str], rows: list[list[str]]) -> str:
    """Return `header` and `rows` as a Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def format_setting(value: object) -> str:
    """Return a setting's `value` as a Markdown table cell."""
    return "–" if value is None else f"`{value:g}`" if isinstance(value, float) else f"`{value}`"


class RecipeTable(SphinxDirective):
    """The values that a recipe gives to `:settings:`, for each of `:models:` on each of `:datasets:`."""

    required_arguments = 1
    option_spec: ClassVar = {
        "models": str.split,
        "datasets": str.split,
        "settings": str.split,
        "rerank": flag,
    }

    def run(self) -> list[nodes.Node]:
        """Return the table. Without `:settings:`, it has every setting that the recipe changes."""
        models, datasets, columns = self.options["models"], self.options["datasets"], {}
        for model in models:
            for dataset in datasets:
                statistics = Results().get_dataset_statistics(dataset)["data"]
                title = [MODELS[model].title] * (len(models) > 1) + [TITLES[dataset]] * (len(datasets) > 1)
                columns[", ".join(title) or "value"] = resolve_settings(
                    self.arguments[0], model, statistics, {"rerank": "rerank" in self.options}
                )
        changed = [*settings.model_dump(exclude_defaults=True) for settings in columns.values()]
        values = [settings.model_dump() for settings in columns.values()]
        rows = [
            [f"`{name}`", *(format_setting(column[name]) for column in values)]
            for name in self.options.get("settings") or dict.fromkeys(changed)
        ]
        return self.parse_text_to_nodes(format_markdown_table(["setting", *columns], rows))


class SettingsTable(SphinxDirective):
    """The embedding's settings with their descriptions, or with `:rerank:` the reranker's."""

    option_spec: ClassVar = {"rerank": flag}

    def run(self) -> list[nodes.Node]:
        """Return the table."""
        rows = [
            [f"`{name}`", " ".join(field.description.split()).replace("|", r"\|")]
            for name, field in list_setting_fields().items()
            if (name in RERANK_SETTINGS) == ("rerank" in self.options)
        ]
        return self.parse_text_to_nodes(format_markdown_table(["setting", "meaning"], rows))


def setup(app: Sphinx) -> None:
    """Register the extensions with Sphinx."""
    app.connect("source-read", prepare_notebook)
    app.add_directive("recipe-table", RecipeTable)
    app.add_directive("settings-table", SettingsTable)
