from dataclasses import replace

import numpy as np
import pytest

from kgelib import Graph, KgelibError

ROWS = np.array([[0, 0, 1], [1, 0, 2]])
GRAPH = Graph("small", ["a", "b", "c"], ["r"], ROWS, ROWS[:0], ROWS[:0])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"train": [[0, 0, 1], [0, 1, 2]]}, "row 1 of `train` .* relation id must be from 0 to 0"),
        ({"valid": [[3, 0, 1]]}, "`valid` .* head id must be from 0 to 2"),
        ({"test": [[0, 0, -1]]}, "`test` .* tail id"),
        ({"test": np.array([[0, 0, 2**63]], np.uint64)}, "tail id"),
        ({"negatives": {"test": [[0, 5, 1]]}}, r"negatives\['test'\].* relation id"),
        ({"negatives": {"tests": ROWS}}, "Did you mean 'test'"),
        ({"entities": ["a", "b"]}, "tail id must be from 0 to 1"),
        ({"train": ROWS + 0.5}, "integers .* not float64"),
        ({"train": ROWS.T}, r"shape \(n, 3\), not int64 \(3, 2\)"),
        ({"train": [[0, 0, 1], [0, 0]]}, "differ in length"),
        ({"entities": ["a", "b", "b"]}, "repeats the label 'b'"),
        ({"relations": [0]}, "`relations` must be strings"),
    ],
)
def test_invalid_fields_are_rejected(fields, message):
    with pytest.raises(KgelibError, match=message):
        replace(GRAPH, **fields)


def test_arrays_are_converted_to_contiguous_int64():
    graph = Graph("small", ("a", "b", "c"), ["r"], np.asfortranarray(ROWS, np.int16), [], [])
    assert graph.train.dtype == np.int64 and graph.train.flags.c_contiguous
    assert graph.checksum == GRAPH.checksum


def test_keys_that_would_overflow_are_rejected():
    graph = replace(GRAPH)
    graph.__dict__.update(entities=range(2**24), relations=range(2**15))  # real labels would take gigabytes
    with pytest.raises(KgelibError, match="over the limit"):
        graph.pack_triples(ROWS)


def test_labels_are_text_in_a_notebook():
    html = replace(GRAPH, name="<i>", entities=["<b>x</b>", "$a^$", "c"], notes=("<u>",))._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt;" in html and "mathjax_ignore" in html
    assert not any(tag in html for tag in ("<b>", "<i>", "<u>"))
