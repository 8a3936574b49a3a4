"""The cost of removing, replacing and adding one row, as the index grows to 1,000,000 x 768."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import rotaq
from bench.data import datasets
from bench.settings import Settings
from rotaq.evaluation.timing import seconds
from rotaq.report import Table

_CALLS = 1000


def run(settings: Settings) -> Iterator[Table]:
    for data in datasets(settings, ["embedding-like"], rows=1_000_000, dim=768):
        columns = {"bits": "g", "rows": ",d", "call": "", "median us": ",.1f", "mean us": ",.1f"}
        note = f"Up to {_CALLS:,} calls each. The slowest holds any rewriting that they set off."
        table = Table(f"Changing one row of {data}", {**columns, "slowest us": ",.0f"}, note)
        for bits in settings.bits or (4,):
            for count in (len(data.rows) // part for part in (100, 10, 1)):
                index = rotaq.Index(data.dim, bits, data.metric)
                ids = np.random.default_rng(0).permutation(count) * 7919
                index.add(data.rows[:count], ids)
                changes = list(zip(data.queries[:_CALLS], ids.tolist(), strict=False))
                calls: dict[str, list[Callable[[], object]]] = {
                    "upsert": [partial(index.upsert, row, id_) for row, id_ in changes],
                    "remove": [partial(index.remove, id_) for _, id_ in changes],
                    "add": [partial(index.add, row, id_) for row, id_ in changes],
                }
                for name, jobs in calls.items():
                    times = 1e6 * np.array([seconds(job) for job in jobs])
                    table.add(bits, count, name, np.median(times), times.mean(), times.max())
        yield table
