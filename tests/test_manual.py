"""Every Python example of the manual runs as printed, with a quarter of the graph "family".

tests/book/test_readme.py runs the example of the README on the full graph.
"""

import re
from pathlib import Path

import pytest

import kgelib

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: examples
    for page in sorted((ROOT / "book" / "manual").glob("*.md"))
    if (examples := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_of_a_page_run_in_order(page, small_family, tmp_path, monkeypatch):
    monkeypatch.setattr("kgelib.data.reading.family_graph", lambda: small_family)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KGELIB_DATA", raising=False)
    namespace, registered_models = {"__name__": "example"}, set(kgelib.MODELS)
    try:
        for example in EXAMPLES[page]:
            exec(compile(example, page, "exec"), namespace)
    finally:
        for name in kgelib.MODELS.keys() - registered_models:
            del kgelib.MODELS[name]
    if page in ("00_start.md", "evaluation.md"):
        assert namespace["model"].record["test"]["mrr"] > 0.6
    if page == "examples.md":
        links, withheld = namespace["links"], namespace["withheld"]
        assert len(links.merge(withheld)) >= 15 and links["evidence"].str.contains("holds for").all()
        assert len(namespace["suspects"][:2].merge(namespace["facts"][-2:])) == 2
