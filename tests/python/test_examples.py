"""The Python examples run. CI's install step builds and runs those in C and C++."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_search(capsys):
    runpy.run_path(str(EXAMPLES / "search.py"))
    assert capsys.readouterr().out.splitlines()[1].startswith("doc-42 has cosine")
