"""The manual's links lead somewhere, its examples run, and its reference is complete."""

import re
from pathlib import Path

import pytest

import rotaq

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The others' examples need a model, a cluster or the reader's own data.
SELF_CONTAINED = [
    "README.md",
    "docs/quantizer.md",
    "docs/readers.md",
    "docs/search.md",
    "docs/stores.md",
]


@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / name).read_text(), re.DOTALL | re.MULTILINE
    )
    assert blocks
    exec("\n".join(blocks), {})


def test_links_lead_to_files():
    links = [
        (page, to) for page in PAGES for to in re.findall(r"\]\(([^):#]+)[#)]", page.read_text())
    ]
    assert links
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []


def test_the_reference_has_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    classes = rotaq.Index, rotaq.Quantizer, rotaq.PreparedQuery, rotaq.KVCache
    names = [*rotaq.__all__, *(name for each in classes for name in dir(each))]
    assert {name for name in names if not name.startswith("_")} <= words
