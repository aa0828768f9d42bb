"""The directories that the book reads and writes."""

from pathlib import Path

_PACKAGE_PARENT = Path(__file__).parents[2]
#: The checkout that kgelib runs from, or the working directory if kgelib was installed from a wheel.
ROOT_DIRECTORY = _PACKAGE_PARENT if (_PACKAGE_PARENT / "book" / "conf.py").exists() else Path.cwd()
#: The committed run records and published values. Notebooks never write here.
RESULTS_DIRECTORY = ROOT_DIRECTORY / "book" / "results"
#: The tables, figures and runs that notebooks produce.
BUILD_DIRECTORY = ROOT_DIRECTORY / "build"
