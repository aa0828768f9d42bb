import pandas as pd
import pytest

from kgelib import load_graph

LABEL = "$a^$ <b>" + "x" * 80
DERIVATIONS = {
    "unchanged": lambda frame: frame,
    "rows": lambda frame: frame.sort_values("tail").head(),
    "index": lambda frame: frame.set_index("head"),
    "column labels": lambda frame: frame.set_index("head").T,
    "column": lambda frame: frame["head"].to_frame(),
    "value counts": lambda frame: frame["head"].value_counts().reset_index(),
    "group sizes": lambda frame: frame.groupby("head").size().to_frame(),
    "aggregate": lambda frame: frame.groupby("head").agg(count=("tail", "count")),
    "pivot": lambda frame: frame.pivot(index="head", columns="relation", values="tail"),
    "merge": lambda frame: frame.merge(frame, on="relation"),
    "concatenation": lambda frame: pd.concat([frame, frame]),
}


@pytest.mark.parametrize("derivation", DERIVATIONS)
def test_labels_stay_plain_text(derivation):
    frame = load_graph(pd.DataFrame([[LABEL, "r", "b"]])).to_frame()
    html = DERIVATIONS[derivation](frame)._repr_html_()
    assert "mathjax_ignore" in html
    assert "$a^$ &lt;b&gt;" + "x" * 80 in html
