"""rabitqlib: the RaBitQ authors' own IVF index."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rotaq
from bench.peers.base import Peer
from rotaq.evaluation.dataset import Floats
from rotaq.imports import require


class Rabitqlib(Peer):
    """With `probe_all` it is a flat scan, whose partitions only serve as centres.

    `quick` takes its faster and rougher encoder. At 32 bits it keeps the float rows, and reranks.
    """

    library = "rabitqlib"

    def __init__(
        self, bits: int, partitions: int, probe_all: bool = False, quick: bool = False
    ) -> None:
        self.name = "rabitqlib" if probe_all else f"rabitqlib IVF{partitions}"
        self.bits, self.partitions, self.quick = bits, partitions, quick
        self.recipe = f"{bits} {partitions} {quick}"
        self.probes = partitions if probe_all else 1

    def build(self, rows: Floats, metric: str) -> None:
        kind = "ip" if metric == "ip" else "l2"
        make = require("rabitqlib", "bench").IvfIndex
        self.index = make(rows.shape[1], self.partitions, nbits=self.bits, metric=kind, seed=0)
        self.index.cp.max_points_per_centroid = 256  # as FAISS samples
        self.index.add(rows, num_threads=rotaq.num_threads(), fast_quantization=self.quick)

    def search(self, queries: Floats, k: int) -> NDArray[Any]:
        threads = min(len(queries), rotaq.num_threads())
        return np.asarray(self.index.search(queries, k, self.probes, num_threads=threads)[0])

    def save(self, folder: Path) -> None:
        self.index.save(folder / "index")

    def load(self, folder: Path, rows: Floats, metric: str) -> None:
        self.index = require("rabitqlib", "bench").IvfIndex.load(folder / "index")
