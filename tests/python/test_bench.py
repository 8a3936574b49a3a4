"""The benchmark's search cases run, on tiny data. No time is judged."""

import json
import subprocess
import sys
from pathlib import Path

CASES = """add changes filters interfaces memory methods partitioned recall rotations scale scan
search storage threads"""


def test_every_case_gives_a_table(tmp_path):
    sizes = "--sets embedding-like --rows 2000 --dim 64 --queries 20 --bits 4 --rounds 1 --json"
    options = [
        *sizes.split(),
        "--peers",
        "RaBitQ FastScan",
        "--cache",
        tmp_path,
        "--plots",
        tmp_path,
    ]
    command = [sys.executable, "-m", "bench", *CASES.split(), *options]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    tables = {table["case"]: table["rows"] for table in map(json.loads, printed.splitlines())}
    assert list(tables) == CASES.split()
    ours, peer = tables["recall"]
    assert 0.8 < peer["recall"] < ours["recall"]
    reranked = [row for row in tables["partitioned"] if row["goal"] == 0.99]
    assert {row["index"] for row in reranked if row["recall"] >= 0.99} == {
        "rotaq",
        "FAISS IVF RaBitQ FastScan",
    }
    assert not any(row["results_missing"] for row in tables["filters"])
