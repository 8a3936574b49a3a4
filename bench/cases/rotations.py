"""Each rotation at d = 1536, against the dense one as a matrix product in NumPy."""

from collections.abc import Iterator

from bench.data import datasets
from bench.settings import Settings
from rotaq.evaluation.rotations import projection_times
from rotaq.report import Table


def run(settings: Settings) -> Iterator[Table]:
    for data in datasets(settings, ["gaussian"], rows=5500, dim=1536):
        rotations = ("dense", "padded_hadamard", "hadamard", "rotor")
        yield projection_times(data.rows, rotations, settings.rounds)
