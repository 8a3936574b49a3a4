"""Plain references of published quantizers that no library has. See simulated.Quantizer."""

import itertools
import math
from functools import cache

import torch
from torch import Tensor


class KIVI:
    """Min-max levels, with keys grouped by channel and values by token (arXiv 2402.02750).

    Each group adds two 16-bit floats to its codes of `bits`, rounded down.
    """

    def __init__(self, bits: float, group: int = 32) -> None:
        self.bits = int(bits)
        self.group = group

    def roundtrip(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, int]:
        by_channel, key_bytes = self._along_rows(keys.mT)
        by_token, value_bytes = self._along_rows(values)
        return by_channel.mT, by_token, key_bytes + value_bytes

    def _along_rows(self, rows: Tensor) -> tuple[Tensor, int]:
        groups = torch.unflatten(rows, -1, (-1, math.gcd(self.group, rows.shape[-1])))
        top = 2**self.bits - 1
        low = groups.amin(-1, keepdim=True).half().float()
        step = ((groups.amax(-1, keepdim=True) - low) / top).half().float().clamp(min=1e-7)
        codes = ((groups - low) / step).round().clamp(0, top)
        return (low + step * codes).flatten(-2), rows.numel() * self.bits // 8 + 4 * low.numel()


class PolarQuant:
    """A rotation, then 15 angles and a 16-bit radius for each 16 coordinates (arXiv 2502.02617).

    `bits` counts the radius too. The four levels of angles get the widths that leave the least
    error; at 3.875 bits those are the paper's, 4, 2, 2 and 2.
    """

    def __init__(self, bits: float = 3.875) -> None:
        if bits < 2:
            raise ValueError(f"PolarQuant needs 2 bits or more, got {bits:g}")
        fitting = [w for w in itertools.product(range(1, 9), repeat=4) if _bits(w) <= 16 * bits]
        self.widths = min(fitting, key=lambda w: sum(_angles(*pair)[1] for pair in enumerate(w)))

    def roundtrip(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, int]:
        size = (keys.numel() + values.numel()) // 16 * _bits(self.widths) // 8
        return self._vectors(keys), self._vectors(values), size

    def _vectors(self, vectors: Tensor) -> Tensor:
        if vectors.shape[-1] % 16:
            raise ValueError(f"PolarQuant needs a multiple of 16 channels, got {vectors.shape[-1]}")
        rotation = _rotation(vectors.shape[-1])
        radii, angles = vectors @ rotation, []
        for level, width in enumerate(self.widths):
            x, y = radii[..., 0::2], radii[..., 1::2]
            centres = _angles(level, width)[0]
            angles.append(centres[torch.bucketize(y.atan2(x), (centres[1:] + centres[:-1]) / 2)])
            radii = x.hypot(y)
        radii = radii.half().float()
        for angle in reversed(angles):
            radii = torch.stack([radii * angle.cos(), radii * angle.sin()], dim=-1).flatten(-2)
        return radii @ rotation.T


def _bits(widths: tuple[int, ...]) -> int:
    return 16 + sum(width * (8 >> level) for level, width in enumerate(widths))


@cache
def _rotation(size: int) -> Tensor:
    return torch.linalg.qr(torch.randn(size, size, generator=torch.Generator().manual_seed(0))).Q


@cache
def _angles(level: int, width: int) -> tuple[Tensor, float]:
    """Lloyd-Max's centres for a Gaussian vector's angles of this level, and their squared error."""
    grid = (torch.arange(4096.0) + 0.5) / 4096
    points = (2 * grid - 1) * math.pi if level == 0 else grid * math.pi / 2
    density = torch.sin(2 * points) ** (2**level - 1)
    # Cells of equal mass under the cube root of the density are nearly the best.
    mass = density.pow(1 / 3).cumsum(0)
    cells = (mass / mass[-1] * 2**width).long().clamp(max=2**width - 1)
    for _ in range(20):
        centres = cells.bincount(density * points) / cells.bincount(density)
        cells = torch.bucketize(points, (centres[1:] + centres[:-1]) / 2)
    return centres, float((density * (points - centres[cells]) ** 2).sum() / density.sum())
