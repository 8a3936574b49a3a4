"""The attention function that reads a CompressedCache, and how a model comes to call it.

transformers hands an attention function what `Cache.update` returned, and never the cache. So our
`update` stores nothing and returns a Step. Any other keys go on to the model's own function.
"""

import inspect
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from rotaq import KVCache
from rotaq.transformers import device
from rotaq.transformers.layer import CompressedLayer
from rotaq.transformers.row import Mask

_PREFIX = "rotaq_"
_ORIGINALS = ("sdpa", "eager")
_verified: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()


def install(config: PreTrainedConfig) -> None:
    """Makes the models with this configuration attend through `_attention`, from now on."""
    original = str(config._attn_implementation).removeprefix(_PREFIX)
    if original not in _ORIGINALS:
        _refuse(f"its attention is {original!r}; load it with attn_implementation='sdpa'")
    config._attn_implementation = {"": _PREFIX + original}


def _refuse(reason: str) -> NoReturn:
    raise ValueError(f"CompressedCache cannot serve this model: {reason}")


class Step:
    """Stands for both the keys and the values of a layer, with the new tokens'."""

    def __init__(
        self, layer: CompressedLayer, keys: Tensor, values: Tensor, layers: Sequence[Any]
    ) -> None:
        self._layer = layer
        self._layers = layers
        self._new: tuple[Tensor, Tensor] | None = keys, values
        self._before = layer.get_seq_length()
        self._columns = layer.get_mask_sizes(keys.shape[-2])[0]

    def attend(self, queries: Tensor, mask: Tensor | None, options: dict[str, Any]) -> Tensor:
        """The first call stores the tokens. Later ones come from layers that share them."""
        if mask is not None:
            mask_shape = len(queries), 1, queries.shape[2], self._columns
            if mask.ndim != 4 or mask.shape[1] != 1 or mask.shape[3] != self._columns:
                _refuse(f"its attention mask has the shape {tuple(mask.shape)}, not {mask_shape}")
        layer, tokens = self._layer, queries.shape[2]
        new, self._new = self._new, None
        if new:
            layer.prepare(*new)
        tensors = queries, *(new or ())
        if on_gpu := device.on_gpu(queries):
            options = {**options, "check": False}  # A check would wait for the GPU in each layer.
        if on_gpu and device.is_plain(mask, layer.rows, layer.window, self._before, tokens):
            run = partial(layer.all_rows, **options)
        else:
            masks = None if mask is None else _booleans(mask, queries)
            run = partial(layer.extend if new else layer.attend, masks=masks, **options)
        tracked = any(tensor.requires_grad for tensor in tensors)
        out = _NoGradient.apply(run, *tensors) if tracked else run(*tensors)
        return out.to(queries.dtype, memory_format=torch.contiguous_format).contiguous()

    def undo(self) -> None:
        """Takes this step's tokens out of all layers again."""
        for layer in self._layers:
            if isinstance(layer, CompressedLayer):
                layer.keep(self._before)

    def to(self, *args: Any, **kwargs: Any) -> "Step":
        return self

    def _misused(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.undo()
        _refuse(
            "it reads the cached keys or values outside its attention function, or its "
            "attention implementation was changed after the cache was made"
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._misused()

    __getitem__ = __iter__ = __add__ = __mul__ = __matmul__ = __truediv__ = _misused

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse("it reads the cached keys or values outside its attention function")


class _NoGradient(torch.autograd.Function):
    """Lets a forward pass run outside `torch.no_grad`, and stops a backward pass."""

    @staticmethod
    def forward(context: Any, run: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        return run(*(tensor.detach() for tensor in tensors))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> NoReturn:
        raise RuntimeError("CompressedCache has no gradients; train without it")


def _booleans(mask: Tensor, queries: Tensor) -> Mask:
    """By batch, query and column, true where a token is seen."""
    if mask.dtype != torch.bool:
        seen = mask == 0
        if not (seen | (mask <= -1e4)).all():
            _refuse("its attention mask adds a bias to the logits")
        mask = seen
    return mask.cpu().expand(len(queries), 1, queries.shape[2], -1).numpy()[:, 0]


def _options(module: torch.nn.Module, mask: Tensor | None, given: dict[str, Any]) -> dict[str, Any]:
    """KVCache's options for the arguments of an attention function."""
    if given.get("dropout"):
        _refuse("it drops attention weights out; call model.eval()")
    if given.get("output_attentions"):
        _refuse("output_attentions asks for weights that are never formed")
    if given.get("position_bias") is not None:
        _refuse("it adds a position bias to the logits")
    causal = given.get("is_causal")
    if mask is None and not (getattr(module, "is_causal", True) if causal is None else causal):
        _refuse("its attention is not causal")
    sinks = given.get("s_aux")
    return {
        "scale": given.get("scaling"),
        "softcap": given.get("softcap"),
        "sinks": None if sinks is None else sinks.detach(),
    }


def _own_function(original: str, module: torch.nn.Module) -> Callable[..., Any]:
    if original != "eager":
        return ALL_ATTENTION_FUNCTIONS[original]
    # Each model's file defines its own.
    return inspect.unwrap(type(module).forward).__globals__["eager_attention_forward"]


def _verify(module: torch.nn.Module, queries: Tensor, given: dict[str, Any]) -> None:
    """A model's eager function may compute anything, so compare it with ours on random tokens."""
    random = torch.Generator().manual_seed(0)
    heads, size = queries.shape[1], queries.shape[3]
    kv_heads = heads // getattr(module, "num_key_value_groups", 1)
    query = 4 * torch.randn(1, heads, 1, size, generator=random)
    keys, values = torch.randn(2, 1, kv_heads, 8, size, generator=random)
    try:
        with torch.no_grad(), torch.autocast(queries.device.type, enabled=False):
            moved = (tensor.to(queries.device) for tensor in (query, keys, values))
            theirs = _own_function("eager", module)(module, *moved, None, **given)[0].cpu()
    except (KeyError, RuntimeError, TypeError) as error:
        _refuse(f"its attention function is of an unknown kind ({error})")
    cache = KVCache(kv_heads, size)
    cache.append(keys[0], values[0])
    options = _options(module, query, given)
    options["sinks"] = None if options["sinks"] is None else options["sinks"].cpu()
    ours = torch.from_numpy(cache.attend(query[0], **options))
    if not torch.allclose(ours.flatten(), theirs.flatten().float(), atol=0.02):
        _refuse("its attention function computes something that KVCache does not")
    _verified.add(module)


def _attention(
    original: str,
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor | Step,
    value: Tensor | Step,
    attention_mask: Tensor | None,
    *args: Any,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    if not isinstance(key, Step):
        function = _own_function(original, module)
        return function(module, query, key, value, attention_mask, *args, **kwargs)
    try:
        if value is not key or args:
            _refuse("it calls its attention function in an unknown way")
        if not query.is_cpu and not query.is_cuda:
            _refuse(f"it is on {query.device}, and attention on the codes runs on a CPU or CUDA")
        options = _options(module, attention_mask, kwargs)
        if original == "eager" and module not in _verified:
            _verify(module, query, kwargs)
        return key.attend(query, attention_mask, options), None
    except BaseException:
        key.undo()
        raise


for _original in _ORIGINALS:
    AttentionInterface.register(_PREFIX + _original, partial(_attention, _original))
    AttentionMaskInterface.register(_PREFIX + _original, ALL_MASK_ATTENTION_FUNCTIONS[_original])
