"""Rows, queries and their exact nearest neighbours."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]

# Exact search scores this many rows against this many queries at a time: 64 MiB of float64.
_ROW_BLOCK = 16_384
_QUERY_BLOCK = 512


@dataclass(frozen=True)
class Dataset:
    """Under the cosine metric, rows and queries have unit length."""

    name: str
    rows: Floats
    queries: Floats
    metric: str = "cosine"

    @staticmethod
    def of(name: str, rows: NDArray[Any], queries: NDArray[Any], metric: str) -> "Dataset":
        prepare = unit if metric == "cosine" else lambda x: np.ascontiguousarray(x, np.float32)
        return Dataset(name, prepare(rows), prepare(queries), metric)

    @property
    def dim(self) -> int:
        return int(self.rows.shape[1])

    def __str__(self) -> str:
        shape = f"{len(self.rows):,} x {self.dim}"
        return f"{self.name} ({shape}, {self.metric}, {len(self.queries):,} queries)"

    def neighbours(self, k: int) -> Ids:
        return exact_neighbours([self.rows], self.queries, k, self.metric)


def unit(vectors: NDArray[Any]) -> Floats:
    """The rows at unit length. Zero rows stay zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    scales = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    return np.multiply(vectors, scales[:, None], dtype=np.float32, order="C")


def padded(vectors: Floats, multiple: int) -> Floats:
    """With zeros that bring the dimension to a multiple, for libraries that need one."""
    missing = -vectors.shape[1] % multiple
    return np.pad(vectors, ((0, 0), (0, missing))) if missing else vectors


def exact_neighbours(batches: Iterable[Floats], queries: Floats, k: int, metric: str) -> Ids:
    """The numbers of the best k rows for each query, best first, in one pass over `batches`."""
    best = np.empty((len(queries), 0))
    ids = np.empty((len(queries), 0), np.int64)
    seen = 0
    for batch in batches:
        for start in range(0, len(batch), _ROW_BLOCK):
            block = batch[start : start + _ROW_BLOCK]
            found = [
                _best_of_block(block, queries[at : at + _QUERY_BLOCK], k, metric)
                for at in range(0, len(queries), _QUERY_BLOCK)
            ]
            best = np.hstack([best, np.vstack([scores for scores, _ in found])])
            ids = np.hstack([ids, np.vstack([rows for _, rows in found]) + seen])
            order = np.argsort(-best, axis=1, kind="stable")[:, :k]
            best, ids = np.take_along_axis(best, order, 1), np.take_along_axis(ids, order, 1)
            seen += len(block)
    return ids


def recall(found: Iterable[Any], truth: Ids) -> float:
    """The share of each query's true neighbours that is among those found."""
    return float(
        np.mean([np.isin(true, row).mean() for true, row in zip(truth, found, strict=True)])
    )


def _best_of_block(
    rows: NDArray[Any], queries: NDArray[Any], k: int, metric: str
) -> tuple[NDArray[Any], Ids]:
    if metric == "l2":
        # Far from the origin the two terms nearly cancel, which float32 cannot resolve.
        rows, queries = rows.astype(np.float64), queries.astype(np.float64)
        scores = 2 * queries @ rows.T - np.einsum("ij,ij->i", rows, rows)
    else:
        scores = queries @ rows.T
    top = np.argpartition(scores, -min(k, len(rows)), axis=1)[:, -k:]
    return np.take_along_axis(scores, top, 1), top
