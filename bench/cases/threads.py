"""The gain from a second thread, on adds, batches and single queries."""

from collections.abc import Callable, Iterator
from functools import partial

import rotaq
from bench.data import datasets
from bench.settings import Settings
from rotaq.evaluation.contenders import RotaqIndex, one_by_one
from rotaq.evaluation.timing import interleaved
from rotaq.report import Table


def run(settings: Settings) -> Iterator[Table]:
    for data in datasets(settings, ["embedding-like"], rows=100_000, dim=1536):
        columns = {"bits": "g", "job": "", "ms on 1": ",.1f", "ms on 2": ",.1f", "speed-up": ".2f"}
        table = Table(f"One thread and two on {data}", columns)
        for bits in settings.bits or (2, 4):
            ours, k = RotaqIndex(bits), settings.k[0]
            jobs: dict[str, Callable[[], object]] = {
                "add": partial(ours.build, data.rows, data.metric),
                "batch": partial(ours.search, data.queries, k),
                "single queries": partial(one_by_one, ours, data.queries[:200], k),
            }
            for name, job in jobs.items():
                turns = {count: partial(_on_threads, count, job) for count in (1, 2)}
                one, two = interleaved(turns, settings.rounds).values()
                table.add(bits, name, 1e3 * one, 1e3 * two, one / two)
        yield table


def _on_threads(count: int, job: Callable[[], object]) -> None:
    before = rotaq.num_threads()
    rotaq.set_num_threads(count)
    job()
    rotaq.set_num_threads(before)
