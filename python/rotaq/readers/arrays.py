"""Formats that hold named arrays: .npz, HDF5 and safetensors."""

import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rotaq.imports import require
from rotaq.readers.batch import Batch, Keys, Options, Places, checked_vectors
from rotaq.readers.columns import KeyColumn, key_columns, vector_column


@dataclass(frozen=True)
class Array:
    """An array still on disk. `take(start, stop)` is called with consecutive ranges of rows."""

    shape: tuple[int, ...]
    take: Callable[[int, int], NDArray[Any]]

    @staticmethod
    def of(array: Any, shape: Sequence[int]) -> "Array":
        return Array(tuple(shape), lambda start, stop: array[start:stop])


def read_arrays(arrays: Mapping[str, Array], options: Options) -> Iterator[Batch]:
    names = list(arrays)
    matrices = [name for name in names if len(arrays[name].shape) == 2]
    name = vector_column(names, names if len(names) == 1 else matrices, options)
    vectors = arrays[name]
    if len(vectors.shape) == 1:
        whole = vectors
        options.batch_rows(whole.shape[0])
        vectors = Array((1, *whole.shape), lambda start, stop: whole.take(0, whole.shape[0])[None])
    if len(vectors.shape) != 2:
        raise ValueError(f"{name!r} has shape {vectors.shape}; vectors need (rows, dimension)")
    count, dim = vectors.shape
    ids, labels = key_columns(names, options)
    for column in (ids, labels):
        if column.name and arrays[column.name].shape not in ((count,), (count, 1)):
            raise ValueError(
                f"{column.name!r} has shape {arrays[column.name].shape}, but there are {count:,} "
                f"vectors; name another with --{column.role}-column, or '' for none"
            )

    def keys(column: KeyColumn, start: int, stop: int) -> Keys | None:
        if column.name is None:
            return None
        values = arrays[column.name].take(start, stop).ravel().tolist()
        return column.convert(values, Places.rows(start, stop - start))

    step = options.batch_rows(dim)
    for start in range(0, count, step):
        stop = min(start + step, count)
        rows = checked_vectors(vectors.take(start, stop), Places.rows(start, stop - start))
        yield Batch(rows, keys(ids, start, stop), keys(labels, start, stop), stop / count)


def read_npz(path: Path, options: Options) -> Iterator[Batch]:
    with zipfile.ZipFile(path) as archive, ExitStack() as members:
        arrays = {
            name.removesuffix(".npy"): _streamed(name, members.enter_context(archive.open(name)))
            for name in archive.namelist()
            if name.endswith(".npy")
        }
        yield from read_arrays(arrays, options)


def read_hdf5(path: Path, options: Options) -> Iterator[Batch]:
    h5py = require("h5py", "hdf5")
    arrays = {}

    def collect(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            arrays[name] = Array.of(item, item.shape or ())

    with h5py.File(path, "r") as file:
        file.visititems(collect)
        yield from read_arrays(arrays, options)


def read_safetensors(path: Path, options: Options) -> Iterator[Batch]:
    safetensors = require("safetensors", "safetensors")
    require("ml_dtypes", "safetensors")  # teaches NumPy bfloat16
    with safetensors.safe_open(path, framework="numpy") as file:
        slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
        arrays = {name: Array.of(part, part.get_shape()) for name, part in slices.items()}
        yield from read_arrays(arrays, options)


def _streamed(name: str, member: IO[bytes]) -> Array:
    """`numpy.load` would inflate a whole member at once; this inflates a batch at a time."""
    npy = np.lib.format
    first_version = npy.read_magic(member) == (1, 0)
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(member)

    def values(count: int) -> NDArray[Any]:
        if dtype.hasobject:
            raise ValueError(f"{name} holds pickled objects; save numbers or strings instead")
        data = member.read(count * dtype.itemsize)
        if len(data) != count * dtype.itemsize:
            raise ValueError(f"{name} is shorter than its header says")
        return np.frombuffer(data, dtype)

    loaded: list[NDArray[Any]] = []

    def take(start: int, stop: int) -> NDArray[Any]:
        if not by_columns:
            return values((stop - start) * int(np.prod(shape[1:]))).reshape(-1, *shape[1:])
        if not loaded:
            loaded.append(values(int(np.prod(shape))).reshape(shape, order="F"))
        return loaded[0][start:stop]

    return Array(shape, take)
