"""Sphinx settings. `make book` gathers the pages and builds them; nothing is fetched."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

project = "kgelib"
html_title = "Reproducing knowledge graph embeddings"

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.mathjax",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
    "sphinx-mathjax-offline",
    "extensions",
]
myst_enable_extensions = ["dollarmath", "amsmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_merge_streams = True
nb_output_stderr = "remove"

default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

html_theme = "sphinx_book_theme"
html_theme_options = {"navbar_persistent": [], "use_fullscreen_button": False, "footer_content_items": ""}
html_context = {"default_mode": "light"}
html_static_path = ["static"]
html_css_files = ["book.css"]
html_sourcelink_suffix = ""
