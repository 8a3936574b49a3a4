"""How closely generated rows resemble the embedded Wikipedia passages."""

from collections.abc import Iterator

import numpy as np

from bench.data import datasets
from bench.settings import Settings
from rotaq.report import Table

_RANKS = (1, 10, 100, 1000)


def run(settings: Settings) -> Iterator[Table]:
    columns = {"set": "", "mean cosine": ".3f", "deviation": ".3f"}
    columns |= {f"neighbour {rank}": ".3f" for rank in _RANKS}
    columns |= {"variance in 1/8": ".2f", "variance in 1/2": ".2f"}
    note = "Cosines between queries and rows; variance in that share of the principal directions."
    table = Table("The shape of each set", columns, note)
    for data in datasets(settings, ("wikipedia", "embedding-like", "gaussian"), 100_000, dim=384):
        cosines = np.sort(data.queries[:300] @ data.rows.T)
        neighbours = [cosines[:, -min(rank, len(data.rows))].mean() for rank in _RANKS]
        variances = np.linalg.eigvalsh(np.cov(data.rows[:30_000].T))[::-1]
        shares = [variances[: data.dim // part].sum() / variances.sum() for part in (8, 2)]
        table.add(str(data), cosines.mean(), cosines.std(), *neighbours, *shares)
    yield table
