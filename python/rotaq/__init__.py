"""Training-free vector compression, for search and for KV caches."""

from rotaq._core import (
    FormatError,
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
    "PreparedQuery",
    "Quantizer",
    "__version__",
    "isa",
    "num_threads",
    "outlier_channels",
    "set_num_threads",
    "supported_isas",
]
