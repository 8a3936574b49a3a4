"""The options that all cases share."""

import argparse
import os
from pathlib import Path


class Settings(argparse.Namespace):
    """None means that the case chooses."""

    cases: list[str]
    data: Path | None
    cache: Path
    plots: Path | None
    sets: list[str] | None
    rows: int | None
    dim: int | None
    queries: int | None
    bits: list[float] | None
    k: list[int]
    threads: list[int]
    peers: list[str] | None
    rounds: int
    rebuild: bool
    json: bool

    def plot_path(self, name: str) -> Path | None:
        if self.plots is None:
            return None
        self.plots.mkdir(parents=True, exist_ok=True)
        return self.plots / f"{name}.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "rotaq-bench")
    add = parser.add_argument
    add("--data", type=Path, help="the folder of real vectors (see docs/accuracy.md)")
    add("--cache", type=Path, default=cache, help="keeps generated data and built peers")
    add("--plots", type=Path, help="draw plots into this folder")
    add("--sets", nargs="+", help="embedding-like, gaussian, wikipedia, or NAME of DATA/NAME*.npy")
    add("--rows", type=positive, help="rows to generate, or the most to take from a real set")
    add("--dim", type=positive, help="the dimension of generated rows")
    add("--queries", type=positive, help="the most queries to use")
    add("--bits", type=float, nargs="+")
    add("--k", type=positive, nargs="+", default=[10])
    add("--threads", type=positive, nargs="+", default=[1], help="runs once for each count")
    add("--peers", nargs="*", help="only peers whose names contain these words; alone, no peer")
    add("--rounds", type=positive, default=5, help="turns for each timing, of which the median")
    add("--rebuild", action="store_true", help="do not take peers or their results from the cache")
    add("--json", action="store_true", help="print one JSON object a table")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
