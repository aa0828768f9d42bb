"""Imports run one way, and only the report needs the book's packages."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "kgelib"
LAYERS = [
    "data",
    "kernels",
    "models",
    "evaluation",
    "reranking",
    "training",
    "prediction",
    "recipes",
    "pipeline",
    "experiments",
    "report",
    "cli",
]
HEIGHT = {name: height for height, name in enumerate(LAYERS)}
BOOK_PACKAGES = {"matplotlib", "seaborn", "IPython", "nbformat", "papermill", "jupytext", "sphinx"}


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_every_subpackage_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(HEIGHT)


@pytest.mark.parametrize("layer", HEIGHT)
def test_a_layer_imports_nothing_above_it(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for top, *rest in list_imports(path):
            if top == "kgelib" and rest:
                assert HEIGHT.get(rest[0], -1) <= HEIGHT[layer], f"{path} imports {rest[0]}"
            assert layer == "report" or top not in BOOK_PACKAGES, f"{path} imports {top}"


def test_the_plain_modules_import_no_layer():
    for path in PACKAGE.glob("[a-z]*.py"):
        assert not {rest[0] for top, *rest in list_imports(path) if top == "kgelib"} & set(HEIGHT), path
