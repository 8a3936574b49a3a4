"""The same calls from C++, C and Python, and the start-up of the command line."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import rotaq
from bench import native
from bench.data import datasets
from bench.settings import Settings
from rotaq.evaluation.dataset import Floats
from rotaq.evaluation.timing import interleaved
from rotaq.report import Table


def run(settings: Settings) -> Iterator[Table]:
    for data in datasets(settings, ["embedding-like"], rows=20_000, dim=768):
        # One call's cost would vanish in the noise of a large index.
        small = np.ascontiguousarray(data.rows[:200, :128])
        yield _compare(small, 1, settings.rounds)
        yield _compare(data.rows, min(2000, len(data.rows)), settings.rounds)
        yield _start_up(data.rows, settings.rounds)


def _compare(rows: Floats, batch: int, rounds: int) -> Table:
    table = Table(
        f"Calls with {batch:,} of {len(rows):,} x {rows.shape[1]}",
        {"call": "", "C++ us": ",.2f", "C us": ",.2f", "Python us": ",.2f"}
        | {"Python's extra us": ",.2f", "Python over C++": ".3f"},
        "C++ and C write into one buffer; Python returns new arrays. `add` makes a new index.",
    )
    for name, (cpp, c, python) in native.microseconds(rows, batch, 5 * rounds).items():
        table.add(name, cpp, c, python, python - cpp, python / cpp)
    return table


def _start_up(rows: Floats, rounds: int) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        index = rotaq.Index(rows.shape[1])
        index.add(rows)
        index.save(path := Path(folder, "index.rq"))
        commands: dict[str, list[str | Path]] = {
            "import numpy": ["-c", "import numpy"],
            "import rotaq": ["-c", "import rotaq"],
            "rotaq --help": ["-m", "rotaq", "--help"],
            "rotaq info": ["-m", "rotaq", "info", path],
            "rotaq search --like": ["-m", "rotaq", "search", path, "--like", "0"],
        }
        jobs = {
            name: partial(subprocess.check_output, [sys.executable, *arguments])
            for name, arguments in commands.items()
        }
        times = interleaved(jobs, 2 * rounds)
    table = Table("A whole process", {"command": "", "ms": ".1f", "over NumPy's import": ".2f"})
    for name, time in times.items():
        table.add(name, 1e3 * time, time / times["import numpy"])
    return table
