"""The cache of a whole model."""

import os
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers import Cache, DynamicCache, PreTrainedConfig, PreTrainedModel
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer

from rotaq import KVCache, cuda
from rotaq.transformers import attention, file
from rotaq.transformers.layer import CompressedLayer
from rotaq.transformers.sizes import tensors_in

Widths = float | Sequence[float]


class CompressedCache(Cache):
    """A KVCache for each sequence in each attention layer of `model`.

    A width may be a list, one a layer; the other options are KVCache's. Layers of other kinds, such
    as linear attention, keep their usual state: see `uncompressed`. The model goes on working with
    other caches.
    """

    def __init__(
        self, model: PreTrainedModel, key_bits: Widths = 4, value_bits: Widths = 4, **options: Any
    ) -> None:
        if not isinstance(getattr(model, "config", None), PreTrainedConfig):
            raise TypeError(f"CompressedCache takes a model, not {type(model).__name__}")
        if model.config.is_encoder_decoder:
            raise ValueError("CompressedCache cannot serve this model: it has an encoder")
        layers: list[Any] = DynamicCache(config=model.config).layers
        widths = zip(
            _by_layer("key_bits", key_bits, len(layers)),
            _by_layer("value_bits", value_bits, len(layers)),
            strict=True,
        )
        checked = {}
        for index, pair in enumerate(widths):
            settings = {"key_bits": pair[0], "value_bits": pair[1], **options}
            if pair not in checked:  # Bad options fail here, and not in the middle of a model.
                checked[pair] = KVCache(1, 8, value_dim=8, **settings)
            if type(layers[index]) in (DynamicLayer, DynamicSlidingWindowLayer):
                window = getattr(layers[index], "sliding_window", None)
                layers[index] = CompressedLayer(settings, window)
        if not any(isinstance(layer, CompressedLayer) for layer in layers):
            raise ValueError("CompressedCache cannot serve this model: no layer is plain attention")
        attention.install(model.config.get_text_config(decoder=True))
        super().__init__(layers=layers)

    @property
    def nbytes(self) -> int:
        """All that the layers hold, the uncompressed ones too."""
        rows = [row for layer in self.layers for row in getattr(layer, "rows", ())]
        return (
            KVCache.total_nbytes(r.cache for r in rows if isinstance(r.cache, KVCache))
            + cuda.KVCache.total_nbytes(r.cache for r in rows if isinstance(r.cache, cuda.KVCache))
            + sum(row.padding.nbytes for row in rows)
            + sum(t.nbytes for index in self.uncompressed for t in tensors_in(self.layers[index]))
        )

    @property
    def uncompressed(self) -> dict[int, str]:
        """The layers that keep their usual state, with the name of its class."""
        return {
            index: type(layer).__name__
            for index, layer in enumerate(self.layers)
            if not isinstance(layer, CompressedLayer | DummyLayer)
        }

    def __repr__(self) -> str:
        left = f", layers {list(self.uncompressed)} uncompressed" if self.uncompressed else ""
        return f"<CompressedCache of {self.get_seq_length()} tokens in {self.nbytes:,} bytes{left}>"

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Any, Any]:
        layer = self.layers[layer_idx]
        if not isinstance(layer, CompressedLayer):
            return super().update(key_states, value_states, layer_idx, *args, **kwargs)
        step = attention.Step(layer, key_states, value_states, self.layers)
        return step, step

    def crop(self, tokens_to_remove: int) -> None:
        """Removes the last tokens, whose number is negative as in transformers."""
        if tokens_to_remove > 0:
            raise ValueError(f"CompressedCache.crop takes a negative count, got {tokens_to_remove}")
        for layer in self.layers:
            if isinstance(layer, CompressedLayer) and not layer.can_keep(
                layer.get_seq_length() + int(tokens_to_remove)
            ):
                raise ValueError(
                    "CompressedCache.crop: a sliding layer has freed tokens that the next one "
                    "would see; call activate_past_recording before adding tokens to take back"
                )
        super().crop(tokens_to_remove)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file atomically."""
        if self.uncompressed:
            raise ValueError(f"CompressedCache.save: cannot store the layers {self.uncompressed}")
        file.write(self.layers, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: PreTrainedModel) -> "CompressedCache":
        """Restores what `save` wrote, for the same model. Raises FormatError if it is damaged."""
        cache = cls(model)
        file.read(cache.layers, path)
        return cache


def _by_layer(name: str, widths: Widths, layers: int) -> list[float]:
    each = list(widths) if isinstance(widths, Sequence) else [widths] * layers
    if len(each) != layers:
        raise ValueError(f"CompressedCache: {name} has {len(each)} widths for {layers} layers")
    return each
