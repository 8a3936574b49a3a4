"""A cache that holds what a quantizer would decode, to judge it without a kernel of its own."""

from typing import Any, Protocol

from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from rotaq.transformers.sizes import tensors_in

BLOCK = 64


class Quantizer(Protocol):
    def roundtrip(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, int]:
        """What becomes of float32 (heads, BLOCK, size) arrays, and the bytes that both take."""


class SimulatedCache(DynamicCache):
    """Quantizes the tokens that CompressedCache would, when it would, each of them once.

    Only layers of full attention are quantized. All else counts 16 bits a value.
    """

    def __init__(
        self, model: Any, quantizer: Quantizer, exact_first: int = 4, exact_recent: int = 128
    ) -> None:
        super().__init__(config=model.config)
        self.quantizer = quantizer
        self.exact_recent = exact_recent
        self.settled = [exact_first] * len(self.layers)  # Each layer's next token to quantize.
        self.saved_bytes = 0

    @property
    def nbytes(self) -> int:
        return sum(2 * tensor.numel() for tensor in tensors_in(self.layers)) - self.saved_bytes

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        seen = super().update(key_states, value_states, layer_idx, *args, **kwargs)
        layer: Any = self.layers[layer_idx]
        last = layer.get_seq_length() - self.exact_recent - BLOCK
        firsts = range(self.settled[layer_idx], last + 1, BLOCK)
        if type(layer) is DynamicLayer and firsts:
            stored = seen[0].clone(), seen[1].clone()
            for first in firsts:
                for keys, values in zip(
                    *(x[:, :, first : first + BLOCK] for x in stored), strict=True
                ):
                    keys[:], values[:], size = self.quantizer.roundtrip(
                        keys.float(), values.float()
                    )
                    self.saved_bytes += 2 * (keys.numel() + values.numel()) - size
            layer.keys, layer.values = stored
            self.settled[layer_idx] = firsts[-1] + BLOCK
        return seen
