"""Encoding, search and the KV cache on an NVIDIA GPU.

Arrays come from any library with DLPack, and results are PyTorch tensors on the device. Work goes
to PyTorch's current stream. With `check`, a call waits for that stream and refuses input that is
not finite, as the CPU does; without, such input gives NaN or no match.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import rotaq
from rotaq import _core
from rotaq.imports import require

if TYPE_CHECKING:
    import torch
    from torch import Tensor
else:
    torch = require("torch", "transformers")
    Tensor = torch.Tensor

Device = torch.device | str | int | None

_native: Any = getattr(_core, "cuda", None)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_export = torch.utils.dlpack.to_dlpack  # type: ignore[attr-defined, unused-ignore]


def is_available() -> bool:
    """Whether rotaq was built with the GPU back end, and finds a device."""
    return _native is not None and _native.device_count() > 0


def release_memory(device: Device = None) -> None:
    """Waits for the device, and gives back the memory that rotaq keeps for reuse."""
    index = _choose(device).index or 0
    _native.release_memory(index)


def _choose(device: Device) -> torch.device:
    if _native is None:
        raise RuntimeError(
            "this rotaq was built without its GPU back end; in its source folder, run: "
            "pip install . -Ccmake.define.ROTAQ_CUDA=ON"
        )
    if not is_available():
        raise RuntimeError("rotaq.cuda finds no GPU, or no driver new enough for it")
    chosen = torch.device("cuda" if device is None else device)
    if chosen.type != "cuda":
        raise ValueError(f"rotaq.cuda: the device must be a CUDA device, got {chosen}")
    return torch.device("cuda", torch.cuda.current_device()) if chosen.index is None else chosen


def _stream(device: torch.device) -> int:
    return torch.cuda.current_stream(device).cuda_stream


def _floats(array: Any, device: torch.device, what: str) -> Tensor:
    """Copies, on the device, only what the kernels cannot read in place."""
    if not isinstance(array, Tensor):
        if not hasattr(array, "__dlpack__"):
            raise TypeError(f"{what} must be an array on {device}, got {type(array).__name__}")
        array = torch.utils.dlpack.from_dlpack(array)
    if array.device != device:
        raise ValueError(f"{what} must be on {device}, got {array.device}")
    if array.is_complex():
        raise TypeError(f"{what} must hold real numbers, got {array.dtype}")
    array = array if array.dtype in _FLOATS else array.float()
    return array if array.ndim == 0 or array.stride(-1) == 1 else array.contiguous()


def _rows(array: Any, device: torch.device, what: str) -> tuple[Any, torch.Size]:
    """A matrix for the kernels, and the leading axes of a result."""
    tensor = _floats(array, device, what)
    if tensor.ndim not in (1, 2):
        raise ValueError(f"{what} must be a vector or a matrix, got {tensor.ndim} axes")
    return _export(tensor if tensor.ndim == 2 else tensor[None]), tensor.shape[:-1]


class Quantizer:
    """Encodes on a device, with the same codes as `quantizer` gives on the CPU."""

    def __init__(self, quantizer: rotaq.Quantizer, device: Device = None) -> None:
        if not isinstance(quantizer, rotaq.Quantizer):
            raise TypeError(f"cuda.Quantizer takes a Quantizer, not {type(quantizer).__name__}")
        self.device = _choose(device)
        self.code_size = quantizer.code_size
        self._held = _native.Quantizer(quantizer, self.device.index or 0)

    def encode(self, x: Any, *, check: bool = True) -> Tensor:
        """uint8 codes of shape (n, code_size)."""
        rows, shape = _rows(x, self.device, "cuda.Quantizer.encode: x")
        codes = torch.empty(*shape, self.code_size, dtype=torch.uint8, device=self.device)
        self._held.encode(rows, _export(codes.view(-1)), _stream(self.device), check)
        return codes


class Index:
    """A copy on a device of the rows that `index` has now."""

    def __init__(self, index: rotaq.Index, device: Device = None) -> None:
        if not isinstance(index, rotaq.Index):
            raise TypeError(f"cuda.Index takes an Index, not {type(index).__name__}")
        self.device = _choose(device)
        self._held = _native.Index(index, self.device.index or 0)
        self.nbytes: int = self._held.nbytes

    def __len__(self) -> int:
        return len(self._held)

    def search(self, queries: Any, k: int = 10, *, check: bool = True) -> tuple[Tensor, Tensor]:
        """The scores and the ids of each query's k best rows, of all rows."""
        rows, shape = _rows(queries, self.device, "cuda.Index.search: queries")
        if not 1 <= k <= _native.MAX_K:
            raise ValueError(f"cuda.Index.search: k must be from 1 to {_native.MAX_K}, got {k}")
        scores = torch.empty(*shape, k, dtype=torch.float32, device=self.device)
        ids = torch.empty(*shape, k, dtype=torch.int64, device=self.device)
        results = _export(scores.view(-1)), _export(ids.view(-1))
        self._held.search(rows, k, *results, _stream(self.device), check)
        return scores, ids


class KVCache:
    """A copy of `cache`, which may be empty, on a device.

    Its methods are rotaq.KVCache's, for arrays of shape (heads, tokens, size), and its results have
    the type of the queries. This module's functions of the same names serve a batch of caches.
    """

    def __init__(self, cache: "rotaq.KVCache | KVCache", device: Device = None) -> None:
        if not isinstance(cache, rotaq.KVCache | KVCache):
            raise TypeError(f"cuda.KVCache takes a KVCache, not {type(cache).__name__}")
        self.kv_heads: int = cache.kv_heads
        self.head_dim: int = cache.head_dim
        self.value_dim: int = cache.value_dim
        if isinstance(cache, KVCache) and device is None:
            self.device: torch.device = cache.device
            self._held: Any = _native.KVCache(cache._held)
            return
        self.device = _choose(device)
        host = cache.to_host() if isinstance(cache, KVCache) else cache
        self._held = _native.KVCache(host, self.device.index or 0, _stream(self.device))

    def __len__(self) -> int:
        return len(self._held)

    def __repr__(self) -> str:
        return f"<cuda.KVCache of {len(self)} tokens on {self.device}>"

    @property
    def start(self) -> int:
        return self._held.start

    @property
    def nbytes(self) -> int:
        """The device memory that it holds, including what it shares with copies."""
        return self.total_nbytes([self])

    @staticmethod
    def total_nbytes(caches: Iterable["KVCache"]) -> int:
        held = [cache._held for cache in caches]
        return _native.total_nbytes(held) if held else 0

    def to_host(self) -> rotaq.KVCache:
        return self._held.to_host()

    def to_bytes(self) -> bytes:
        return self.to_host().to_bytes()

    def copy(self) -> "KVCache":
        """An independent cache that shares this one's pages."""
        return KVCache(self)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> "KVCache":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return KVCache, (self.to_host(), self.device)

    def crop(self, tokens: int) -> None:
        self._held.crop(tokens)

    def forget(self, position: int) -> None:
        self._held.forget(position)

    def reset(self) -> None:
        self.crop(0)

    def append(self, keys: Any, values: Any, queries: Any = None, *, check: bool = True) -> None:
        given = None if queries is None else self._batch(queries)
        append([self], self._batch(keys), self._batch(values), given, check=check)

    def attend(self, queries: Any, **options: Any) -> Tensor:
        return attend([self], self._batch(queries), **options)[0]

    def extend(self, queries: Any, keys: Any, values: Any, **options: Any) -> Tensor:
        return extend([self], *map(self._batch, (queries, keys, values)), **options)[0]

    def logits(self, queries: Any, **options: Any) -> Tensor:
        return logits([self], self._batch(queries), **options)[0]

    def _batch(self, array: Any) -> Tensor:
        tensor = _floats(array, self.device, "cuda.KVCache: an array")
        if tensor.ndim != 3:
            raise ValueError(
                f"cuda.KVCache: arrays have the axes (heads, tokens, size), got {tensor.ndim} axes"
            )
        return tensor[None]


def append(
    caches: Sequence[KVCache], keys: Any, values: Any, queries: Any = None, *, check: bool = True
) -> None:
    """Adds tokens. Arrays have shape (caches, heads, tokens, size); the caches any lengths."""
    device = _device_of(caches)
    arrays = _batches(device, "cuda.append", keys=keys, values=values)
    given = None if queries is None else _batches(device, "cuda.append", queries=queries)[0]
    held = [cache._held for cache in caches]
    seen = None if given is None else _export(given)
    _native.append(held, *map(_export, arrays), seen, _stream(device), check)


def attend(caches: Sequence[KVCache], queries: Any, **options: Any) -> Tensor:
    """Attention for each cache's last tokens. The options are rotaq.KVCache's, and `check`."""
    return _attend(caches, _batches(_device_of(caches), "cuda.attend", queries=queries), **options)


def extend(
    caches: Sequence[KVCache], queries: Any, keys: Any, values: Any, **options: Any
) -> Tensor:
    """append and attend in one, where the new tokens are still exact when attended to."""
    arrays = _batches(_device_of(caches), "cuda.extend", queries=queries, keys=keys, values=values)
    return _attend(caches, arrays, **options)


def logits(caches: Sequence[KVCache], queries: Any, **options: Any) -> Tensor:
    """What `attend` takes the softmax of: float32 by position, -inf where nothing is seen."""
    device = _device_of(caches)
    arrays = _batches(device, "cuda.logits", queries=queries)
    longest = max(map(len, caches))
    # Rows of whole vectors are written fastest.
    out = torch.empty(
        *arrays[0].shape[:3], -(-longest // 4) * 4, dtype=torch.float32, device=device
    )
    if any(cache.start > 0 or len(cache) < longest for cache in caches):
        out.fill_(-torch.inf)
    return _attend(caches, arrays, out[..., :longest], **options)


def _device_of(caches: Sequence[KVCache]) -> torch.device:
    if not all(isinstance(cache, KVCache) for cache in caches):
        raise TypeError("rotaq.cuda: the caches must be of type cuda.KVCache")
    if not caches:
        raise ValueError("rotaq.cuda: there are no caches")
    return caches[0].device


def _batches(device: torch.device, operation: str, **arrays: Any) -> list[Tensor]:
    tensors = [_floats(array, device, f"{operation}: {name}") for name, array in arrays.items()]
    if any(tensor.ndim != 4 for tensor in tensors):
        raise ValueError(f"{operation}: arrays have the axes (caches, heads, tokens, size)")
    return tensors


def _attend(
    caches: Sequence[KVCache],
    arrays: list[Tensor],
    for_logits: Tensor | None = None,
    /,
    *,
    scale: float | None = None,
    causal: bool = True,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    mask: Any = None,
    check: bool = True,
) -> Tensor:
    device = caches[0].device
    out = for_logits
    if out is None:
        # A model wants the heads of a token side by side.
        batch, heads, tokens, _ = arrays[0].shape
        out = arrays[0].new_empty(batch, tokens, heads, caches[0].value_dim).transpose(1, 2)
    if sinks is not None:
        sinks = _export(torch.as_tensor(sinks, dtype=torch.float32, device=device).contiguous())
    if mask is not None:
        mask = torch.as_tensor(mask, device=device)
        mask = mask.reshape(1, -1) if mask.ndim < 2 else mask
        if mask.dtype != torch.bool:
            raise TypeError("cuda.KVCache: mask must hold booleans, true where a token is seen")
        mask = _export(mask.contiguous().view(torch.uint8))
    held = [cache._held for cache in caches]
    tensors = [_export(array) for array in arrays], _export(out)
    options = scale, causal, window, softcap, sinks, mask, check
    _native.attend(held, *tensors, for_logits is not None, _stream(device), *options)
    return out
