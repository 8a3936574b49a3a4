"""One sequence of a batch, in one layer."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rotaq import KVCache, cuda

Mask = NDArray[np.bool_]
Floats = NDArray[np.float32] | Tensor


@dataclass
class Row:
    """A KVCache that leaves padding out, so that padding costs nothing and affects no statistic.

    Positions here are the model's, which count padding. A mask has a row for each query, and a
    column for each of the last positions; without one, attention is causal.
    """

    cache: KVCache | cuda.KVCache
    padding: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))  # Ascending.

    def __len__(self) -> int:
        return len(self.cache) + len(self.padding)

    def copy(self) -> "Row":
        return Row(self.cache.copy(), self.padding)

    def stored_before(self, position: int) -> int:
        return position - int(self.padding.searchsorted(position))

    def crop(self, length: int) -> None:
        self.cache.crop(self.stored_before(length))
        self.padding = self.padding[self.padding < length]

    def extend(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Mask | None, **options: Any
    ) -> Floats:
        """Stores the tokens and attends. One that no query sees, not even its own, is padding."""
        count = keys.shape[1]
        if mask is None or (real := mask[:, -count:].any(axis=0)).all():
            seen = _without(self.padding, mask, len(self) + count)
            return self.cache.extend(queries, keys, values, **seen, **options)

        padding = np.concatenate([self.padding, len(self) + np.flatnonzero(~real)])
        seen = _without(padding, mask[real], len(self) + count)
        chosen = torch.from_numpy(real)
        stored = torch.as_tensor(
            self.cache.extend(
                queries[:, chosen], keys[:, chosen], values[:, chosen], **seen, **options
            )
        )
        self.padding = padding
        out = stored.new_empty(len(queries), count, self.cache.value_dim)
        out[:, chosen] = stored
        out[:, ~chosen] = torch.as_tensor(self.attend(queries[:, ~chosen], mask[~real], **options))
        return out

    def attend(self, queries: Tensor, mask: Mask | None, **options: Any) -> Floats:
        return self.cache.attend(queries, **_without(self.padding, mask, len(self)), **options)


def _without(padding: NDArray[np.int64], mask: Mask | None, length: int) -> dict[str, Any]:
    """The options that let a KVCache without these positions show what the mask shows."""
    if mask is None and len(padding) == 0:
        return {}
    if mask is not None:
        first = length - mask.shape[1]
        columns = padding[padding >= first] - first
        if len(columns) == 0:
            return {"mask": mask, "causal": False}
        if not mask[:, columns].any():
            return {"mask": np.delete(mask, columns, axis=1), "causal": False}
    raise ValueError(
        "CompressedCache: the attention mask shows tokens that were padding, and so were not "
        "stored; pass a mask that hides them in every call"
    )
