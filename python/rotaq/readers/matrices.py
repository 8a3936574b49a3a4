"""Formats that hold one matrix, which is mapped: .npy, TEXMEX, big-ann and flat FAISS indexes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rotaq.imports import require
from rotaq.readers.arrays import Array, read_arrays
from rotaq.readers.batch import Batch, Options


def read_npy(path: Path, options: Options) -> Iterator[Batch]:
    matrix = np.lib.format.open_memmap(path, mode="r")
    return read_arrays({"vectors": Array.of(matrix, matrix.shape)}, options)


def read_vecs(dtype: str, path: Path, options: Options) -> Iterator[Batch]:
    """Each row is its dimension as an int32, and then its values."""
    (dim,) = _header(path, 1)
    options.batch_rows(dim)
    row = np.dtype([("dim", "<i4"), ("values", dtype, (dim,))])
    count, rest = divmod(path.stat().st_size, row.itemsize)
    if rest:
        raise ValueError(f"row {count} is cut short, or not all rows have {dim} values")
    rows = np.memmap(path, row, mode="r")

    def take(start: int, stop: int) -> NDArray[Any]:
        wrong = np.flatnonzero(rows["dim"][start:stop] != dim) + start
        if wrong.size:
            raise ValueError(f"row {wrong[0]} claims {rows['dim'][wrong[0]]} values, not {dim}")
        return rows["values"][start:stop]

    return read_arrays({"vectors": Array((count, dim), take)}, options)


def read_bin(dtype: str, path: Path, options: Options) -> Iterator[Batch]:
    """The row count and the dimension as uint32, and then the matrix."""
    count, dim = _header(path, 2)
    expected, size = 8 + count * dim * np.dtype(dtype).itemsize, path.stat().st_size
    if size != expected:
        raise ValueError(
            f"its header promises {count:,} x {dim:,} values in {expected:,} bytes, "
            f"but it has {size:,} bytes"
        )
    matrix = np.memmap(path, dtype, mode="r", offset=8, shape=(count, dim))
    return read_arrays({"vectors": Array.of(matrix, matrix.shape)}, options)


def read_faiss(path: Path, options: Options) -> Iterator[Batch]:
    faiss = require("faiss", "faiss")
    # `stored` owns the flat index inside it, so it must outlive the reading.
    stored = flat = faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY)
    arrays = {}
    if isinstance(stored, faiss.IndexIDMap):
        ids = faiss.vector_to_array(stored.id_map)
        arrays["ids"] = Array.of(ids, ids.shape)
        flat = faiss.downcast_index(stored.index)
    if not isinstance(flat, faiss.IndexFlat):
        raise ValueError(f"it is a FAISS {type(flat).__name__}; only flat indexes are read")
    arrays["vectors"] = Array(
        (flat.ntotal, flat.d), lambda start, stop: flat.reconstruct_n(start, stop - start)
    )
    yield from read_arrays(arrays, options)


def _header(path: Path, count: int) -> list[int]:
    numbers = np.fromfile(path, "<u4", count)
    if len(numbers) < count:
        raise ValueError("it ends within its header")
    return [int(number) for number in numbers]
