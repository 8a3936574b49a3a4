"""FAISS's quantizers, set up to do their best."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rotaq.evaluation.contenders import Contender
from rotaq.evaluation.dataset import Floats, padded
from rotaq.imports import require

# For each width, PQ's coordinates in a group and the bits of the group's code.
_PQ_GROUPS = {1: (8, 8), 2: (4, 8), 3: (2, 6), 4: (2, 8)}


class FaissIndex(Contender):
    """Any index of FAISS's factory. Rows are padded with zeros to a multiple of `group`."""

    library = "faiss-cpu"

    def __init__(self, name: str, recipe: str, group: int = 1) -> None:
        self.name, self.recipe, self.group = name, recipe, group

    def build(self, rows: Floats, metric: str) -> None:
        faiss = require("faiss", "faiss")
        rows = padded(rows, self.group)
        # On unit rows L2 ranks as cosine does, and FAISS's EDEN and PQ find far more with it.
        kind = faiss.METRIC_INNER_PRODUCT if metric == "ip" else faiss.METRIC_L2
        self.index = faiss.index_factory(rows.shape[1], self.recipe, kind)
        inner = self.inner()
        if hasattr(inner, "pq"):
            inner.pq.cp.min_points_per_centroid = 1  # only silences a warning
        if isinstance(inner, faiss.IndexRaBitQ):
            inner.qb = 0  # queries stay in floating point
        self.index.train(rows)
        self.index.add(rows)

    def inner(self) -> Any:
        """The index behind any rotation."""
        faiss = require("faiss", "faiss")
        wrapped = isinstance(self.index, faiss.IndexPreTransform)
        return faiss.downcast_index(self.index.index) if wrapped else self.index

    def search(self, queries: Floats, k: int) -> NDArray[Any]:
        return np.asarray(self.index.search(padded(queries, self.group), k)[1])

    def size(self) -> int:
        return int(require("faiss", "faiss").serialize_index(self.index).nbytes)


def pq(dim: int, bits: float) -> FaissIndex | None:
    if bits not in _PQ_GROUPS:
        return None
    group, code_bits = _PQ_GROUPS[int(bits)]
    return FaissIndex("FAISS PQ", f"PQ{-(-dim // group)}x{code_bits}np", group)


def rabitq(dim: int, bits: float) -> FaissIndex | None:
    return FaissIndex("FAISS RaBitQ", f"RR,RaBitQ{bits:g}") if bits == int(bits) else None


class ProductQuantizer:
    """FAISS's PQ in the form that `--quantizer` takes."""

    def __init__(self, dim: int, bits: int) -> None:
        if bits not in _PQ_GROUPS:
            raise ValueError(f"ProductQuantizer takes 1, 2, 3 or 4 bits, not {bits}")
        self.dim, (self.group, code_bits) = dim, _PQ_GROUPS[bits]
        groups = -(-dim // self.group)
        self.pq = require("faiss", "faiss").ProductQuantizer(groups * self.group, groups, code_bits)
        self.pq.cp.min_points_per_centroid = 1
        self.code_size = self.pq.code_size
        self.nbytes = 4 * self.pq.d * self.pq.ksub

    def train(self, rows: Floats) -> None:
        self.pq.train(padded(rows, self.group))

    def encode(self, rows: Floats) -> NDArray[np.uint8]:
        return np.asarray(self.pq.compute_codes(padded(rows, self.group)))

    def decode(self, codes: NDArray[np.uint8]) -> Floats:
        return np.asarray(self.pq.decode(codes)[:, : self.dim])
