import csv
import io
import math

import pandas as pd
import pytest

from kgelib.report import Picture, Prose, Table, canvas, log_scale

LABELS = ["<b>x</b>", "$a^$", "=1+1", r"50%_\x & y"]


def test_a_long_table_shows_every_row():
    table = Table(pd.DataFrame({"n": range(1000, 1200), "fraction": 0.12345}), formats={"fraction": ".1%"})
    for text in repr(table), table._repr_html_():
        assert all(f"{n:,}" in text for n in range(1000, 1200))
        assert text.count("12.3%") == 200


def test_labels_stay_text_in_a_page():
    frame = pd.DataFrame({LABELS[0]: LABELS})
    for html in Table(frame, LABELS[0])._repr_html_(), Prose(*LABELS)._repr_html_():
        assert "<b>" not in html
        assert "&lt;b&gt;x&lt;/b&gt;" in html
        assert "mathjax_ignore" in html


def test_a_named_table_is_exported_with_exact_numbers_and_inert_labels(build):
    Table(pd.DataFrame({"label": LABELS, "value": [-0.123456, 1, 2, None]}), "A & B", "t")
    rows = list(csv.reader((build / "tables/t.csv").read_text().splitlines()))
    assert rows[1] == ["<b>x</b>", "-0.123456"]
    assert rows[3][0] == "'=1+1"
    latex = (build / "tables/t.tex").read_text(encoding="utf-8")
    assert r"\caption{A \& B}" in latex
    assert r"\$a\textasciicircum{}\$ & 1.000 \\" in latex
    assert r"50\%\_\textbackslash{}x \& y & – \\" in latex


@pytest.mark.parametrize("dtype", ["str", object, "category"])
@pytest.mark.parametrize("label", ["plain", "a,b", 'a"b', "a\nb", "a\rb"])
def test_csv_reads_back_cell_for_cell(dtype, label):
    texts = pd.Series([label, "=1", "-x", "\t=x", "é=", None], dtype=dtype)
    numbers = {"n": range(-3, 3), "x": [0.1, -1 / 3, 1e-20, None, -math.inf, 2], "mixed": [-1, "-1"] * 3}
    text = Table(pd.DataFrame({"@t": texts, **numbers})).to_csv()
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    labels, integers, reals, mixed = zip(*rows, strict=True)
    assert header == ["'@t", "n", "x", "mixed"]
    assert labels == (label, "'=1", "'-x", "\t'=x", "é=", "")
    assert integers == ("-3", "-2", "-1", "0", "1", "2")
    assert [float(x) if x else None for x in reals] == numbers["x"]
    assert mixed == ("-1", "'-1") * 3


def test_only_declared_columns_are_maths():
    table = Table(pd.DataFrame({"name": ["a_b"], "score": ["a_b"]}), maths=["score"])
    assert r"a\_b & $a_b$" in table.to_latex()
    assert table._repr_html_().count(r"\(a_b\)") == 1


def test_a_figure_draws_any_label_and_exports_as_pdf(build):
    figure, axes = canvas()
    axes.plot(LABELS, [0.01, 1, 10, 1000])
    log_scale(axes, "y")
    assert Picture(figure, name="f").to_png().startswith(b"\x89PNG")
    assert (build / "figures/f.pdf").read_bytes().startswith(b"%PDF")
    assert {"0.01", "1,000"} <= {label.get_text() for label in axes.get_yticklabels()}
