"""What a layer does differently on a GPU, where reading a tensor means waiting for it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from rotaq import KVCache, cuda
from rotaq.transformers.row import Row

# All layers of a kind get the same mask, so each is looked at once.
_verdicts = WeakIdKeyDictionary()


def on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def move(rows: Sequence[Row], tensor: Tensor) -> None:
    """Brings the rows' caches to the tensor's device."""
    for row in rows:
        if on_gpu(tensor):
            if isinstance(row.cache, KVCache) or row.cache.device != tensor.device:
                row.cache = cuda.KVCache(row.cache, tensor.device)
        elif isinstance(row.cache, cuda.KVCache):
            row.cache = row.cache.to_host()


def is_plain(
    mask: Tensor | None, rows: Sequence[Row], window: int | None, before: int, tokens: int
) -> bool:
    """Whether the mask hides just the future, what lies before the window, and earlier padding.

    The caches then need no mask for these tokens, which have so many positions before them.
    """
    if any(row.padding.max(initial=-1) >= before for row in rows):
        return False
    if mask is not None and mask.shape[2] != tokens:
        return False
    length = before + tokens
    if mask is None:
        return not any(len(row.padding) for row in rows)
    case = window, length, [row.padding.tobytes() for row in rows]
    if mask not in _verdicts or _verdicts[mask][0] != case:
        _verdicts[mask] = case, _compare(mask, rows, window, length)
    return _verdicts[mask][1]


def _compare(mask: Tensor, rows: Sequence[Row], window: int | None, length: int) -> bool:
    first = length - mask.shape[3]
    # A cache's window counts no padding, which is the same only if all of that comes first.
    if window and any(row.stored_before(int(row.padding.max(initial=0))) for row in rows):
        return False
    positions = torch.arange(first, length, device=mask.device)
    own = positions[-mask.shape[2] :, None]
    causal = positions <= own
    if window:
        causal &= positions > own - window
    for row, given in zip(rows, mask.expand(len(rows), -1, -1, -1)[:, 0], strict=True):
        seen = causal & ~torch.isin(positions, torch.as_tensor(row.padding, device=mask.device))
        same = (
            given == seen if mask.dtype == torch.bool else (given == 0).where(seen, given <= -1e4)
        )
        if not same.all():
            return False
    return True
