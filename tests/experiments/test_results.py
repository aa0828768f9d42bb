import re

import pytest

from kgelib import KgelibError
from kgelib.experiments.results import Results
from kgelib.experiments.table_rows import FULL


@pytest.mark.parametrize("name", ["", "missing"])
def test_a_directory_without_records_is_an_error_that_names_it(tmp_path, name):
    with pytest.raises(KgelibError, match=re.escape(f"no run records in {tmp_path / name}.")):
        Results(tmp_path / name)
    assert Results(tmp_path / name, allow_empty=True).get(FULL.run) is None


def test_a_relative_directory_starts_at_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Results("book/results")[FULL.run].status == "full run"


def test_convergence_is_the_first_validation_near_the_best(results):
    assert results.add_runs(FULL.run, 0.6, curve=(0.5, 0.697, 0.699, 0.7, 0.6))[FULL.run].converged_at == 3
