"""ScaNN: a tree over anisotropic product codes, with the settings of its own guide."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rotaq
from bench.peers.base import Peer
from rotaq.evaluation.dataset import Floats
from rotaq.imports import require


class Scann(Peer):
    """With `reorder` it keeps the float rows too, and reranks."""

    library = "scann"

    def __init__(self, bits: int, partitions: int, reorder: bool = False) -> None:
        self.name = "ScaNN reordered" if reorder else "ScaNN"
        self.bits, self.partitions, self.reorder = bits, partitions, reorder
        self.recipe = f"{self.name} {bits} {partitions}"
        self.shortlists = (4, 10, 25) if reorder else (1,)

    def build(self, rows: Floats, metric: str) -> None:
        by_angle = metric != "l2"
        distance = "dot_product" if by_angle else "squared_l2"
        builder = require("scann", "bench").scann_ops_pybind.builder(rows, 10, distance)
        builder.set_n_training_threads(rotaq.num_threads())
        sample = min(len(rows), 250_000)
        builder.tree(self.partitions, 1, sample, spherical=by_angle, quantize_centroids=True)
        builder.score_ah(4 // self.bits, 0.2 if by_angle else float("nan"))
        if self.reorder:
            builder.reorder(100)
        self._adopt(builder.build())

    def search(self, queries: Floats, k: int) -> NDArray[Any]:
        limits = (k, k * self.shortlist, self.probes)
        if len(queries) == 1:
            return np.asarray(self.index.search(queries[0], *limits)[0])[None]
        if rotaq.num_threads() == 1:
            return np.asarray(self.index.search_batched(queries, *limits)[0])
        share = -(-len(queries) // rotaq.num_threads())
        return np.asarray(self.index.search_batched_parallel(queries, *limits, min(share, 256))[0])

    def save(self, folder: Path) -> None:
        self.index.serialize(str(folder), relative_path=True)

    def load(self, folder: Path, rows: Floats, metric: str) -> None:
        self._adopt(require("scann", "bench").scann_ops_pybind.load_searcher(str(folder)))

    def _adopt(self, index: Any) -> None:
        self.index = index
        self.index.set_num_threads(rotaq.num_threads())
