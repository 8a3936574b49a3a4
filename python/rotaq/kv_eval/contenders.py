"""The caches to compare."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from transformers import Cache, DynamicCache

from rotaq.kv_eval.simulated import SimulatedCache
from rotaq.kv_eval.subject import Reader
from rotaq.transformers import CompressedCache


@dataclass(frozen=True)
class Contender:
    name: str
    make: Callable[[Any], Cache]  # An empty cache for a model.
    library: str = "torch"  # What must be installed.
    simulated: bool = False  # Then its speed and resident memory mean nothing.

    def reader(self, model: Any) -> Reader:
        return Reader(model, self.make(model))


UNCOMPRESSED = Contender("uncompressed", lambda model: DynamicCache(config=model.config))


def ours(key_bits: float, value_bits: float, name: str = "rotaq", **options: Any) -> Contender:
    widths = f"{key_bits:g}" if key_bits == value_bits else f"{key_bits:g}/{value_bits:g}"
    make = partial(CompressedCache, key_bits=key_bits, value_bits=value_bits, **options)
    return Contender(f"{name} {widths}", make)


def simulated(name: str, quantizer: Any, **exact: int) -> Contender:
    return Contender(name, partial(SimulatedCache, quantizer=quantizer, **exact), simulated=True)


def from_class(kind: Any, widths: list[float], **exact: int) -> list[Contender]:
    """A user's class: a transformers Cache that takes the model, or a quantizer that takes bits."""
    if isinstance(kind, type) and issubclass(kind, Cache):
        return [Contender(kind.__name__, kind)]
    if not hasattr(kind, "roundtrip"):
        raise TypeError(f"{kind!r} must be a transformers.Cache, or have a method roundtrip")
    return [simulated(f"{kind.__name__} {bits:g}", kind(bits), **exact) for bits in widths]


def parse_widths(text: str) -> list[tuple[float, float]]:
    """Key and value bits from a list such as "4,3.5,4/3"."""
    try:
        pairs = [part.split("/", 1) for part in text.split(",")]
        return [(float(pair[0]), float(pair[-1])) for pair in pairs]
    except ValueError:
        raise ValueError(f"expected widths such as 4,3.5,4/3, not {text!r}") from None
