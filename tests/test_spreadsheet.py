import csv
import io

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kgelib.spreadsheet import format_escaped_csv


def parse_csv(text, delimiter=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))


@pytest.mark.parametrize("dtype", ["str", object, "category"])
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(label=st.text('a=+-@,;|" \t\r\n', min_size=1, max_size=6))
@example(label="a;=1+1")
@example(label='a;"=1+1"')
def test_no_cell_starts_a_formula_under_any_separator(dtype, label):
    text = format_escaped_csv(pd.DataFrame({"head": [label], label: [label]}, dtype=dtype))
    for delimiter in ",;|\t":
        cells = [*row for row in parse_csv(text, delimiter)]
        assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in cells)
    assert parse_csv(text.replace("'", "")) == [["head", label], [label, label]]


def test_numbers_and_harmless_labels_are_unchanged():
    labels = ["Paris - Texas", "a=b", "x; y", "1,-2"]
    frame = pd.DataFrame({"label": labels, "score": -1.5, "count": pd.Series([-1] * 4, dtype=object)})
    assert parse_csv(format_escaped_csv(frame))[1:] == [[label, "-1.5", "-1"] for label in labels]
