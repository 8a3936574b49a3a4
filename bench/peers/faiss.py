"""FAISS's flat and IVF indexes."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.peers.base import Peer
from rotaq.evaluation.dataset import Floats, padded
from rotaq.evaluation.faiss_peers import FaissIndex
from rotaq.imports import require


class Faiss(FaissIndex, Peer):
    def __init__(self, name: str, recipe: str, group: int = 1, partitions: int = 1) -> None:
        super().__init__(name, recipe, group)
        self.partitions = partitions

    def search(self, queries: Floats, k: int) -> NDArray[Any]:
        # With residuals, FastScan makes a table for each probe, and crashes past 2 GiB of them.
        step = (100_000 if self.recipe.endswith("fsr") else 400_000) // self.probes
        if len(queries) <= step:
            return self._search(queries, k)
        pieces = [queries[at : at + step] for at in range(0, len(queries), step)]
        return np.concatenate([self._search(piece, k) for piece in pieces])

    def _search(self, queries: Floats, k: int) -> NDArray[Any]:
        if self.partitions > 1:
            if not hasattr(self, "lists"):
                self.lists = self.inner()
            self.lists.nprobe = self.probes
        return super().search(queries, k)

    def save(self, folder: Path) -> None:
        require("faiss", "faiss").write_index(self.index, str(folder / "index"))

    def load(self, folder: Path, rows: Floats, metric: str) -> None:
        self.index = require("faiss", "faiss").read_index(str(folder / "index"))


class RefinedFaiss(Faiss):
    """Reranks against a flat index of the float rows."""

    shortlists = (2, 4, 10)

    def build(self, rows: Floats, metric: str) -> None:
        super().build(rows, metric)
        self._keep(rows)

    def load(self, folder: Path, rows: Floats, metric: str) -> None:
        super().load(folder, rows, metric)
        self._keep(rows)

    def _search(self, queries: Floats, k: int) -> NDArray[Any]:
        self.lists.nprobe, self.refined.k_factor = self.probes, self.shortlist
        return self.refined.search(padded(queries, self.group), k)[1]

    def _keep(self, rows: Floats) -> None:
        faiss = require("faiss", "faiss")
        rows, self.lists = padded(rows, self.group), self.inner()
        self.refined = faiss.IndexRefineFlat(self.index, faiss.swig_ptr(rows))
