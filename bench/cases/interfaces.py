"""The same calls from C++, C and Python, and the start-up of the command line."""

import ctypes
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import rotaq
from bench.data import datasets
from bench.settings import Settings
from rotaq.evaluation.dataset import Floats
from rotaq.evaluation.timing import interleaved, seconds
from rotaq.report import Table

_NATIVE = Path(__file__).parents[1] / "bench_native.so"  # the dev preset builds it
_TURN_SECONDS = 0.005  # short turns, and many, since the differences are small
_TURNS_A_ROUND = 5


def run(settings: Settings) -> Iterator[Table]:
    for data in datasets(settings, ["embedding-like"], rows=20_000, dim=768):
        # One call's cost would vanish in the noise of a large index.
        small = np.ascontiguousarray(data.rows[:200, :128])
        yield _compare(small, 1, settings.rounds)
        yield _compare(data.rows, min(2000, len(data.rows)), settings.rounds)
        yield _start_up(data.rows, settings.rounds)


def _compare(rows: Floats, batch: int, rounds: int) -> Table:
    count, dim = rows.shape
    tokens = min(count, 256)
    native = ctypes.CDLL(str(_NATIVE))
    sizes = map(ctypes.c_size_t, (count, dim, batch, tokens, rotaq.num_threads()))
    native.prepare(ctypes.c_void_p(rows.ctypes.data), *sizes)
    table = Table(
        f"Calls with {batch:,} of {count:,} x {dim}",
        {"call": "", "C++ us": ",.2f", "C us": ",.2f", "Python us": ",.2f"}
        | {"Python's extra us": ",.2f", "Python over C++": ".3f"},
        "C++ and C write into one buffer; Python returns new arrays. `add` makes a new index.",
    )
    for name, call in _python_calls(rows, batch, tokens).items():
        times = 1 + int(_TURN_SECONDS / min(seconds(call), seconds(call)))
        arguments = name.encode(), ctypes.c_size_t(times)
        jobs: dict[str, Callable[[], object]] = {
            "C++": partial(native.repeat_in_cpp, *arguments),
            "C": partial(native.repeat_in_c, *arguments),
            "Python": partial(_repeat, call, times),
        }
        took = interleaved(jobs, _TURNS_A_ROUND * rounds)
        cpp, c, python = (1e6 * each / times for each in took.values())
        table.add(name, cpp, c, python, python - cpp, python / cpp)
    return table


def _python_calls(rows: Floats, batch: int, tokens: int) -> dict[str, Callable[[], object]]:
    some, dim = rows[:batch], rows.shape[1]
    quantizer, index, cache = rotaq.Quantizer(dim), rotaq.Index(dim), rotaq.KVCache(1, dim)
    codes = quantizer.encode(some)
    index.add(rows)
    cache.append(rows[None, :tokens], rows[None, :tokens])
    return {
        "encode": partial(quantizer.encode, some),
        "decode": partial(quantizer.decode, codes),
        "score": partial(quantizer.prepare(rows[0]).score, codes),
        "search": partial(index.search, some, 10),
        "add": lambda: rotaq.Index(dim).add(some),
        "attend": partial(cache.attend, some[:, None]),
    }


def _repeat(call: Callable[[], object], times: int) -> None:
    for _ in range(times):
        call()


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
