"""One compressed layer, as transformers sees it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import CacheLayerMixin

from rotaq import KVCache, cuda
from rotaq.transformers import device
from rotaq.transformers.row import Mask, Row


class CompressedLayer(CacheLayerMixin):  # type: ignore[no-untyped-call]
    """A Row for each sequence. `options` are KVCache's; `window` is that of a sliding layer."""

    is_croppable = True
    supports_early_init = False

    def __init__(self, options: dict[str, Any], window: int | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.options = options
        self.window = window
        self.is_sliding = window is not None
        self.record_past = False  # Whether tokens stay when the window has left them behind.
        self.rows: list[Row] = []

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        batch, heads, _, size = key_states.shape
        empty = KVCache(heads, size, value_dim=value_states.shape[-1], **self.options)
        self.rows = [Row(empty.copy()) for _ in range(batch)]

    def update(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        raise TypeError("CompressedCache: this model bypasses Cache.update, so it cannot be served")

    def prepare(self, keys: Tensor, values: Tensor) -> None:
        """Comes before `extend`, with the same tokens."""
        if self.get_seq_length() == 0:
            self.lazy_initialization(keys, values)
        if len(keys) != len(self.rows):
            raise ValueError(
                f"CompressedCache: it holds {len(self.rows)} sequences, but the batch has "
                f"{len(keys)}; for beams, call batch_repeat_interleave first"
            )
        if not self.record_past:
            self._forget()
        device.move(self.rows, keys)

    def extend(
        self, queries: Tensor, keys: Tensor, values: Tensor, masks: Mask | None, **options: Any
    ) -> Tensor:
        """Stores the tokens, and returns their attention by batch, token, head and channel."""
        return self._each_row(Row.extend, (queries, keys, values), masks, options)

    def all_rows(self, *tensors: Tensor, **options: Any) -> Tensor:
        """`extend`, or with only queries `attend`, in one call to a GPU, if no mask is needed."""
        caches: list[Any] = [row.cache for row in self.rows]
        function = cuda.extend if len(tensors) > 1 else cuda.attend
        return function(caches, *tensors, window=self.window, **options).transpose(1, 2)

    def attend(self, queries: Tensor, masks: Mask | None, **options: Any) -> Tensor:
        """The same for tokens that are stored already."""
        return self._each_row(Row.attend, (queries,), masks, options)

    def _each_row(
        self, method: Any, tensors: Iterable[Tensor], masks: Mask | None, options: dict[str, Any]
    ) -> Tensor:
        if masks is None:
            options["window"] = self.window
        results = [
            method(row, *(t[i] for t in tensors), None if masks is None else masks[i], **options)
            for i, row in enumerate(self.rows)
        ]
        rows = [torch.as_tensor(result) for result in results]
        return (rows[0][None] if len(rows) == 1 else torch.stack(rows)).transpose(1, 2)

    def get_seq_length(self) -> int:
        return len(self.rows[0]) if self.rows else 0

    def get_max_length(self) -> int:
        return self.window or -1

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        length = self.get_seq_length()
        return length - self._first_seen(length) + query_length, self._first_seen(length)

    def _first_seen(self, position: int) -> int:
        return max(position - self.window + 1, 0) if self.window else 0

    def _forget(self) -> None:
        for row in self.rows if self.window else ():
            row.cache.forget(row.stored_before(self._first_seen(len(row))))

    def activate_past_recording(self, **kwargs: Any) -> None:
        self.record_past = True

    def can_keep(self, length: int) -> bool:
        """Whether the window of the token after the first `length` is still there."""
        first = self._first_seen(length)
        return length <= 0 or all(row.stored_before(first) >= row.cache.start for row in self.rows)

    def keep(self, length: int) -> None:
        for row in self.rows:
            row.crop(min(max(length, 0), len(row)))
        self._forget()

    def crop(self, tokens_to_remove: int) -> None:
        self.keep(self.get_seq_length() - abs(int(tokens_to_remove)))

    def reset(self) -> None:
        self.rows = []

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.rows = [row.copy() for row in self.rows for _ in range(repeats)]

    def batch_select_indices(self, indices: Tensor) -> None:
        if self.rows:
            chosen = torch.arange(len(self.rows))[torch.as_tensor(indices).cpu()]
            self.rows = [self.rows[i].copy() for i in chosen]
