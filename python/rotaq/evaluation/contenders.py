"""One interface for everything that is measured: our index, a user's quantizer, other libraries."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rotaq
from rotaq.evaluation.dataset import Floats, exact_neighbours


class Contender(ABC):
    name: str
    library = "rotaq"
    """The package whose version decides the results."""

    @abstractmethod
    def build(self, rows: Floats, metric: str) -> None:
        """Trains, if it must, and adds the rows. For cosine they have unit length."""

    @abstractmethod
    def search(self, queries: Floats, k: int) -> NDArray[Any]:
        """The numbers of the best k rows for each query, best first."""

    @abstractmethod
    def size(self) -> int:
        """The bytes of everything that it saves."""


class RotaqIndex(Contender):
    """`options` go to `rotaq.Index`, and `search_options` to its `search`."""

    def __init__(self, bits: float, name: str = "rotaq", **options: Any) -> None:
        self.name = name
        self.options = {"bits": bits, **options}
        self.search_options: dict[str, Any] = {}

    def build(self, rows: Floats, metric: str) -> None:
        self.index = rotaq.Index(rows.shape[1], metric=metric, **self.options)
        self.index.add(rows)

    def search(self, queries: Floats, k: int) -> NDArray[Any]:
        return self.index.search(queries, k, **self.search_options)[1]

    def size(self) -> int:
        return len(self.index.to_bytes())


class Codec:
    """Holds a quantizer to its contract.

    `make(dim, bits)` returns an object with `encode`, `decode` and `code_size`. If it has `train`
    it is shown the rows first; if it has `nbytes`, that state counts towards its size.
    """

    def __init__(self, name: str, make: Callable[..., Any], bits: float, rows: Floats) -> None:
        self.name, self.dim = name, rows.shape[1]
        self.quantizer = make(self.dim, int(bits) if bits == int(bits) else bits)
        for member in ("encode", "decode", "code_size"):
            if not hasattr(self.quantizer, member):
                raise TypeError(f"{name} has no {member}; it needs encode, decode and code_size")
        if hasattr(self.quantizer, "train"):
            self.quantizer.train(rows.copy())

    def encode(self, rows: Floats) -> NDArray[Any]:
        codes = np.asarray(self.quantizer.encode(rows.copy()))
        expected = len(rows) * self.quantizer.code_size
        if codes.nbytes != expected:
            raise ValueError(
                f"{self.name}: encode returned {codes.nbytes:,} bytes for {len(rows):,} rows, "
                f"but code_size promises {expected:,}"
            )
        return codes

    def decode(self, codes: NDArray[Any]) -> Floats:
        rows = np.asarray(self.quantizer.decode(codes), np.float32)
        if rows.shape != (len(codes), self.dim):
            expected = (len(codes), self.dim)
            raise ValueError(f"{self.name}: decode returned shape {rows.shape}, not {expected}")
        if not np.isfinite(rows).all():
            raise ValueError(f"{self.name}: decode returned NaN or infinity")
        return rows


class DecodedSearch(Contender):
    """Judges a quantizer by an exact search over its decoded rows."""

    def __init__(self, name: str, make: Callable[..., Any], bits: float) -> None:
        self.name, self.make, self.bits = name, make, bits

    def build(self, rows: Floats, metric: str) -> None:
        self.metric = metric
        self.codec = Codec(self.name, self.make, self.bits, rows)
        self.codes = self.codec.encode(rows)

    def search(self, queries: Floats, k: int) -> NDArray[Any]:
        return exact_neighbours([self.codec.decode(self.codes)], queries, k, self.metric)

    def size(self) -> int:
        return self.codes.nbytes + int(getattr(self.codec.quantizer, "nbytes", 0))


def one_by_one(contender: Contender, queries: Floats, k: int) -> list[NDArray[Any]]:
    return [contender.search(queries[at : at + 1], k)[0] for at in range(len(queries))]
