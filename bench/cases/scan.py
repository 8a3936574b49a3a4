"""One query that scores every row, against the time to stream the index's bytes from memory."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bench.data import datasets
from bench.settings import Settings
from rotaq.evaluation.contenders import RotaqIndex, one_by_one
from rotaq.evaluation.timing import interleaved
from rotaq.report import Table

_QUERIES = 20


def run(settings: Settings) -> Iterator[Table]:
    for data in datasets(settings, ["gaussian"], rows=100_000, dim=1536):
        columns = {"bits": "g", "MB": ",.1f", "ms a query": ".3f", "ms to stream": ".3f"}
        note = "Streaming is NumPy's maximum of as many bytes, on one thread; it may fit a cache."
        table = Table(f"Scanning {data}", {**columns, "GB/s": ".1f", "ratio": ".2f"}, note)
        queries = data.queries[:_QUERIES]
        for bits in settings.bits or (1, 2, 3, 4, 8):
            ours = RotaqIndex(bits)
            ours.build(data.rows, data.metric)
            ours.search_options = {"exhaustive": True}
            words = np.ones(ours.index.nbytes // 4, np.uint32)
            jobs: dict[str, Callable[[], object]] = {
                "scan": partial(one_by_one, ours, queries, settings.k[0]),
                "stream": partial(_stream, words, len(queries)),
            }
            scan, stream = (t / len(queries) for t in interleaved(jobs, settings.rounds).values())
            size = words.nbytes
            table.add(
                bits, size / 1e6, 1e3 * scan, 1e3 * stream, size / stream / 1e9, scan / stream
            )
        yield table


def _stream(words: np.ndarray, times: int) -> list[object]:
    return [words.max() for _ in range(times)]
