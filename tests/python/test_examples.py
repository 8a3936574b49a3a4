"""The Python examples run. CI's install step builds and runs those in C and C++."""

import os
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_search(capsys):
    runpy.run_path(str(EXAMPLES / "search.py"))
    assert capsys.readouterr().out.splitlines()[1].startswith("doc-42 has cosine")


@pytest.mark.skipif(not os.environ.get("ROTAQ_TEST_MODELS"), reason="it downloads two models")
def test_ask_follows_a_changing_folder(tmp_path, monkeypatch, capsys):
    (tmp_path / "garden.md").write_text("Tulips go in during October.\n\nThe shed is green.")
    monkeypatch.setattr(sys, "argv", ["ask.py", str(tmp_path), "Who looks after the boiler?"])
    for name in ("Maria", "Oliver"):
        (tmp_path / "house.txt").write_text(f"The heating is maintained by {name}.")
        runpy.run_path(str(EXAMPLES / "ask.py"), run_name="__main__")
        answer, source, _ = capsys.readouterr().out.splitlines()
        assert name in answer and source.startswith("  house.txt")
