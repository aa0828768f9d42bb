import pytest

from kgelib import KgelibError
from kgelib.experiments.table_rows import list_sweep_rows


@pytest.mark.parametrize("values", [[0, 0.25], "0,0.25", "[0, 0.25]"])
def test_sweep_values_may_be_a_list_or_text(values):
    assert [row.run.overrides["dropout"] for row in list_sweep_rows("dropout", values)] == [0, 0.25]


@pytest.mark.parametrize("values", ["", [], "1;2", 2.5])
def test_invalid_sweep_values_are_an_error(values):
    with pytest.raises(KgelibError, match="values of negatives"):
        list_sweep_rows("negatives", values)
