"""Other KV caches, each set to hold about as many bytes as ours of some width, or more."""

import weakref
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

from transformers import DynamicCache, QuantizedCache

from rotaq.kv_eval.contenders import Contender, ours, simulated
from rotaq.kv_eval.references import KIVI, PolarQuant

# For heads of size 64: what our scales and means add to a value, and the min-max width and group
# that come nearest from above.
_OVERHEAD = 0.375
_MIN_MAX = {4: (4, 64), 3.5: (3, 32), 2.5: (2, 32)}
# Its residual fills and empties, so it holds half of this on average, as much as our exact pages.
_RESIDUAL = 384
_BACKENDS = {"quanto": "optimum-quanto", "hqq": "hqq"}
_hooked: weakref.WeakSet[Any] = weakref.WeakSet()


def tokens_in_our_bytes(bits: float, length: int) -> float:
    """How many tokens at 16 bits take the bytes of our cache of `length`."""
    exact = _RESIDUAL / 2
    return exact + (length - exact) * (bits + _OVERHEAD) / 16


def baselines(bits: float, kept: float) -> Iterator[Contender]:
    """`kept` is the share of a prompt that fits into our bytes at 16 bits."""
    paper = {"rotation": "dense", "center": False, "balance": False}
    yield ours(bits + 0.125, bits + 0.125, "TurboQuant mse", method="mse", **paper)
    yield ours(bits, bits, "TurboQuant prod", method="prod", **paper)
    yield simulated(f"PolarQuant {bits + _OVERHEAD:g}", PolarQuant(bits + _OVERHEAD))
    if bits in _MIN_MAX:
        width, group = _MIN_MAX[bits]
        yield simulated(f"KIVI {width}, groups of {group}", KIVI(width, group))
        for backend, axes in _quantized_caches(width):
            make = partial(_quantized_cache, backend, width, group, axes)
            yield Contender(
                f"QuantizedCache {backend} {width}, axes {axes}", make, _BACKENDS[backend]
            )
    for name in ("SnapKV", "PyramidKV"):
        yield Contender(f"{name} {kept:.0%}", partial(PressedCache, name, kept), "kvpress")


def _quantized_caches(width: int) -> Iterator[tuple[str, tuple[int, int]]]:
    if width != 3:
        yield from (("quanto", axes) for axes in ((0, 0), (-1, 0), (-1, -1)))
    yield from (("hqq", axes) for axes in ((0, 0), (0, 1), (1, 1)))


def _quantized_cache(
    backend: str, width: int, group: int, axes: tuple[int, int], model: Any
) -> QuantizedCache:
    return QuantizedCache(backend, model.config, width, *axes, group, _RESIDUAL)


class PressedCache(DynamicCache):
    """Keeps the tokens of the prompt that a press of kvpress chooses.

    kvpress's own hooks need an older transformers, so these call its `compress`.
    """

    def __init__(self, name: str, kept: float, model: Any) -> None:
        super().__init__(config=model.config)
        self.press = getattr(import_module("kvpress"), f"{name}Press")(1 - kept)
        self.pressed: set[int] = set()
        if model not in _hooked:
            _hooked.add(model)
            for layer in model.model.layers:
                layer.self_attn.register_forward_pre_hook(_fit_mask, with_kwargs=True)
                layer.self_attn.register_forward_hook(_press, with_kwargs=True)


def _fit_mask(module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The mask is made for the first layer, and PyramidKV keeps fewer tokens in later ones."""
    cache, mask = kwargs.get("cache"), kwargs.get("attention_mask")
    if isinstance(cache, PressedCache) and mask is not None:
        length = cache.get_seq_length(module.layer_idx) + mask.shape[-2]
        kwargs["attention_mask"] = mask[..., -length:]
    return args, kwargs


def _press(module: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
    cache = kwargs.get("cache")
    if isinstance(cache, PressedCache) and module.layer_idx not in cache.pressed:
        cache.pressed.add(module.layer_idx)
        layer: Any = cache.layers[module.layer_idx]
        layer.keys, layer.values = cache.press.compress(
            module, kwargs["hidden_states"], layer.keys, layer.values, None, kwargs
        )
