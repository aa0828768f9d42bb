import re
import runpy
from pathlib import Path

import kgelib
from kgelib.experiments.results import Results

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_generated_findings_match_the_records():
    render_page = runpy.run_path(str(ROOT / "book" / "readme.py"))["render_page"]
    for page in ROOT / "README.md", ROOT / "book" / "index.md":
        assert render_page(page, Results()) == page.read_text(encoding="utf-8"), "run: python book/readme.py"


def test_every_link_leads_to_a_file_and_every_page_is_listed():
    links = {ROOT / link for link in re.findall(r"\]\((.*?)\)", TEXT)}
    assert [link for link in links if not link.exists()] == []
    assert set((ROOT / "book" / "manual").glob("*.md")) <= links


def test_the_example_recovers_the_withheld_grandchildren(tmp_path, monkeypatch, family):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", TEXT, re.S)[1], {})
    answers = kgelib.load_model("my-model").predict("family0_person00", "grandparent_of", top=3)
    withheld = family.decode_triples(family.test).query(
        "head == 'family0_person00' and relation == 'grandparent_of'"
    )
    assert set(answers["tail"]) == set(withheld["tail"]) == {f"family0_person{n}" for n in (12, 13, 21)}
    assert answers.attrs["known_count"] == 9
