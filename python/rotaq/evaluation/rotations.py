"""The speed of each rotation, against a matrix product in NumPy's BLAS."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import rotaq
from rotaq.evaluation.dataset import Floats
from rotaq.evaluation.timing import interleaved, machine
from rotaq.report import Table

_SINGLE_ROWS = 200
# A result of this many rows stays in the cache. A larger one waits for the system's fresh pages.
_BATCH_ROWS = 256


def projection_times(rows: Floats, rotations: Sequence[str], rounds: int = 5) -> Table:
    count, dim = rows.shape
    matrix = rotaq.Quantizer(dim, 1, "mse", "dense").rotate(np.eye(dim, dtype=np.float32))
    projections: dict[str, Callable[[Floats], object]] = {"dense in NumPy": lambda x: x @ matrix}
    projections |= {name: rotaq.Quantizer(dim, 1, "mse", name).rotate for name in rotations}
    ways = {
        "alone": list(rows[:_SINGLE_ROWS]),
        f"{_BATCH_ROWS} at once": np.split(rows, range(_BATCH_ROWS, count, _BATCH_ROWS)),
        "all at once": [rows],
    }
    columns = {"rotation": ""}
    cells: dict[str, list[float]] = {name: [] for name in projections}
    for way, inputs in ways.items():
        columns |= {f"us {way}": ".2f", f"speed-up {way}": ".1f"}
        jobs = {name: partial(_each, project, inputs) for name, project in projections.items()}
        times = interleaved(jobs, rounds)
        vectors = sum(each.size for each in inputs) // dim
        for name, time in times.items():
            cells[name] += [1e6 * time / vectors, times["dense in NumPy"] / time]
    note = f"Times are for one vector, from Python; speed-ups are over NumPy. {machine()}."
    table = Table(f"Projecting {count:,} x {dim}", columns, note)
    for name, values in cells.items():
        table.add(name, *values)
    return table


def _each(project: Callable[[Floats], object], inputs: Sequence[Floats]) -> None:
    for vectors in inputs:
        project(vectors)
