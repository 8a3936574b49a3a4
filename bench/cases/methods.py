"""Each method with each rotation, at 4 bits, through each interface."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import rotaq
from bench import native
from bench.data import datasets
from bench.settings import Settings
from rotaq.cli import app
from rotaq.evaluation.timing import seconds
from rotaq.report import Table

_METHODS = ("trellis", "unbiased", "mse", "prod")
_ROTATIONS = ("hadamard", "padded_hadamard", "rotor", "dense")
_BATCH = 256


def run(settings: Settings) -> Iterator[Table]:
    for data in datasets(settings, ["embedding-like"], rows=8000, dim=384):
        columns = {"method": "", "rotation": "", "ms to make": ".2f"}
        for call, interface in product(("encode", "search"), ("C++", "C", "Python")):
            columns[f"{call} {interface}"] = ".2f"
        note = f"Microseconds a row or a query, in batches of {_BATCH}. `rotaq build` includes "
        note += "making the index, reading and saving, but not Python's start."
        table = Table(f"Methods and rotations on {data}", {**columns, "rotaq build": ".2f"}, note)
        with tempfile.TemporaryDirectory() as folder:
            np.save(file := Path(folder, "rows.npy"), data.rows)
            _build(file, _METHODS[0], _ROTATIONS[0])  # imports the readers
            for method, rotation in product(_METHODS, _ROTATIONS):
                making = seconds(partial(rotaq.Quantizer, data.dim, 4, method, rotation))
                batch = min(_BATCH, len(data.rows))
                times = native.microseconds(
                    data.rows, batch, settings.rounds, ("encode", "search"), method, rotation
                )
                cells = [time / batch for each in times.values() for time in each]
                building = 1e6 * seconds(partial(_build, file, method, rotation)) / len(data.rows)
                table.add(method, rotation, 1e3 * making, *cells, building)
        yield table


def _build(file: Path, method: str, rotation: str) -> None:
    arguments = ["build", str(file), "--force", "--method", method, "--rotation", rotation]
    with redirect_stdout(io.StringIO()):
        app(arguments, standalone_mode=False)
