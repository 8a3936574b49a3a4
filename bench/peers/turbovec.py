"""turbovec: TurboQuant with a staged scan, plain or calibrated on a sample."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.peers.base import Peer
from rotaq.evaluation.dataset import Floats, padded
from rotaq.imports import require

_CALIBRATION_ROWS = 4096  # its manual asks for about 1,024


class Turbovec(Peer):
    library = "turbovec"

    def __init__(self, bits: int, calibrated: bool) -> None:
        self.name = "turbovec calibrated" if calibrated else "turbovec"
        self.bits, self.calibrated, self.recipe = bits, calibrated, f"{self.name} {bits}"

    def build(self, rows: Floats, metric: str) -> None:
        self._keep_norms(rows, metric)
        rows = padded(rows, 8)
        self.index = require("turbovec", "bench").TurboQuantIndex(rows.shape[1], self.bits)
        if self.calibrated:
            count = min(len(rows), _CALIBRATION_ROWS)
            self.index.calibrate(rows[np.random.default_rng(0).choice(len(rows), count, False)])
        self.index.add(rows, chunk_size=0)  # in one piece is its fastest way

    def search(self, queries: Floats, k: int) -> NDArray[Any]:
        queries = padded(queries, 8)
        if self.norms is None:
            return np.asarray(self.index.search(queries, k, chunk_size=0)[1])
        # It has inner products only, so distances come from a longer list and the stored norms.
        products, ids = self.index.search(queries, min(20 * k, len(self.norms)), chunk_size=0)
        order = np.argsort(self.norms[ids] - 2 * products, axis=1)[:, :k]
        return np.take_along_axis(ids, order, 1)

    def save(self, folder: Path) -> None:
        self.index.write(str(folder / "index"), durable=False)

    def load(self, folder: Path, rows: Floats, metric: str) -> None:
        self._keep_norms(rows, metric)
        self.index = require("turbovec", "bench").TurboQuantIndex.load(str(folder / "index"))

    def size(self) -> int:
        return super().size() + (0 if self.norms is None else self.norms.nbytes)

    def _keep_norms(self, rows: Floats, metric: str) -> None:
        self.norms = np.einsum("ij,ij->i", rows, rows) if metric == "l2" else None
