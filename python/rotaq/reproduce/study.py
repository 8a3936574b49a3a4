"""What the experiments share: the data, the quantizers under test, and where pictures go."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import rotaq
from rotaq.evaluation.contenders import Codec
from rotaq.evaluation.dataset import Dataset, Floats

WIDTHS = (1, 2, 3, 4)
# Each method with the rotation of the paper that it comes from; `trellis` is our default.
ROTATIONS = {"mse": "dense", "prod": "dense", "unbiased": "hadamard", "trellis": "hadamard"}
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Study:
    data: Dataset
    quantizers: Mapping[str, Callable[..., Any]]
    """The user's own, by name."""
    seeds: int
    folder: Path | None

    @property
    def names(self) -> list[str]:
        return [*ROTATIONS, *self.quantizers]

    @property
    def sample(self) -> Floats:
        """Unit rows from all over the data; zero rows have no direction to distort."""
        rows = self.data.rows[self.data.rows.any(axis=1)]
        return rows[:: max(1, len(rows) // _SAMPLE_ROWS)][:_SAMPLE_ROWS]

    def round_trips(self, name: str, bits: int, rows: Floats) -> list[Floats]:
        """`rows` encoded and decoded under each seed. A user's quantizer has one."""
        makers = (
            [self.quantizers[name]]
            if name in self.quantizers
            else [
                partial(rotaq.Quantizer, method=name, rotation=ROTATIONS[name], seed=seed)
                for seed in range(self.seeds)
            ]
        )
        codecs = (Codec(name, make, bits, self.data.rows) for make in makers)
        return [codec.decode(codec.encode(rows)) for codec in codecs]

    def picture(self, name: str) -> Path | None:
        return self.folder / f"{name}.png" if self.folder else None
