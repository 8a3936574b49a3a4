"""Training-free vector compression, for search and for KV caches."""

from typing import TYPE_CHECKING, Any

from rotaq._core import (
    FormatError,
    Index,
    KVCache,
    PreparedQuery,
    Quantizer,
    __version__,
    isa,
    num_threads,
    outlier_channels,
    set_num_threads,
    supported_isas,
)

__all__ = [
    "FormatError",
    "Index",
    "KVCache",
    "PreparedQuery",
    "Quantizer",
    "__version__",
    "isa",
    "num_threads",
    "outlier_channels",
    "read",
    "set_num_threads",
    "supported_isas",
]

if TYPE_CHECKING:
    from rotaq.readers import read
else:

    def __getattr__(name: str) -> Any:
        # The readers import NumPy, which `rotaq --help` and `rotaq info` do without.
        if name != "read":
            raise AttributeError(f"module 'rotaq' has no attribute {name!r}")
        from rotaq.readers import read

        return read
