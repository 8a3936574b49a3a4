"""Clocks, and a description of the machine that they ran on."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import rotaq

Key = TypeVar("Key")


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def interleaved(jobs: Mapping[Key, Callable[[], object]], rounds: int = 5) -> dict[Key, float]:
    """The median seconds of each job. They take turns, so that a drift in speed hits all alike."""
    times: dict[Key, list[float]] = {key: [] for key in jobs}
    for _ in range(rounds):
        for key, job in jobs.items():
            times[key].append(seconds(job))
    return {key: statistics.median(values) for key, values in times.items()}


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cpu = model[1] if model else platform.processor() or platform.machine()
    return f"{cpu}, {rotaq.isa()}, threads: {rotaq.num_threads()}"
