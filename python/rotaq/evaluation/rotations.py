"""The speed of each rotation, against a matrix product in NumPy's BLAS."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import rotaq
from rotaq.evaluation.dataset import Floats
from rotaq.evaluation.timing import interleaved, machine
from rotaq.report import Table

_SINGLE_ROWS = 200


def projection_times(rows: Floats, rotations: Sequence[str], rounds: int = 5) -> Table:
    count, dim = rows.shape
    matrix = rotaq.Quantizer(dim, 1, "mse", "dense").rotate(np.eye(dim, dtype=np.float32))
    projections: dict[str, Callable[[Floats], object]] = {"dense in NumPy": lambda x: x @ matrix}
    projections |= {name: rotaq.Quantizer(dim, 1, "mse", name).rotate for name in rotations}
    few = list(rows[:_SINGLE_ROWS])

    def singly(project: Callable[[Floats], object]) -> None:
        for row in few:
            project(row)

    alone = interleaved({name: partial(singly, job) for name, job in projections.items()}, rounds)
    batch = interleaved({name: partial(job, rows) for name, job in projections.items()}, rounds)
    columns = {"rotation": "", "us alone": ".2f", "speed-up alone": ".1f"}
    table = Table(
        f"Projecting {count:,} x {dim}",
        {**columns, "us in a batch": ".3f", "speed-up in a batch": ".1f"},
        f"Times are for one vector, from Python; speed-ups are over NumPy. {machine()}.",
    )
    for name in projections:
        ratios = [times["dense in NumPy"] / times[name] for times in (alone, batch)]
        table.add(
            name, 1e6 * alone[name] / len(few), ratios[0], 1e6 * batch[name] / count, ratios[1]
        )
    return table
