"""What every reader is given and yields, and the checks that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_DIM = 65_536
# A default batch holds this many values: 16 MiB of float32.
_BATCH_VALUES = 2**22
_VECTOR_TYPES = tuple(map(np.dtype, ("float16", "float32", "float64", "int8", "uint8")))

Keys = NDArray[np.int64] | list[str]


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a file, in forms that `Index.add` takes."""

    vectors: NDArray[Any]
    ids: Keys | None = None
    labels: Keys | None = None
    progress: float = 0.0
    """The share of the file that has been read with this batch."""


@dataclass(frozen=True)
class Options:
    """See `rotaq.read`."""

    column: str | None
    id_column: str | None
    label_column: str | None
    id_type: str | None
    label_type: str | None
    batch_size: int | None
    header: bool | None
    decimal: str | None
    encoding: str
    queries: bool

    def batch_rows(self, dim: int, share: int = 1) -> int:
        """Readers that hold each value as a Python object take a `share`-th of the default."""
        if not 1 <= dim <= MAX_DIM:
            raise ValueError(f"its vectors have {dim:,} values; the limit is 1 to {MAX_DIM:,}")
        return self.batch_size or max(1, min(65_536, _BATCH_VALUES // share // dim))


class Places:
    """Names the rows of a batch in messages: "row 17" counts from 0, and "line 18" from 1."""

    def __init__(self, unit: str, numbers: Sequence[int]) -> None:
        self.unit, self.numbers = unit, numbers

    @staticmethod
    def rows(start: int, count: int) -> "Places":
        return Places("row", range(start, start + count))

    def __getitem__(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"


def checked_vectors(values: NDArray[Any], places: Places) -> NDArray[Any]:
    """A writable, C-ordered array of a type that the index takes, with only finite values."""
    if values.dtype.kind not in "fiu" and values.dtype.name != "bfloat16":
        raise ValueError(f"its vectors hold {values.dtype}, not real numbers")
    native = values.dtype.newbyteorder("=") if values.dtype.kind != "V" else values.dtype
    vectors = np.require(
        values, native if native in _VECTOR_TYPES else np.float32, ["C", "W", "A", "E"]
    )
    finite = np.isfinite(vectors)
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        cause = "NaN" if np.isnan(vectors[row, column]) else "infinity, or too large a number,"
        raise ValueError(f"{places[row]} has {cause} at coordinate {column}")
    return vectors
