"""10,000,000 x 384 streamed in: the time to add as the index grows, its memory, and its search."""

import time
from collections.abc import Iterator

import numpy as np

import rotaq
from bench.resident import resident_bytes
from bench.settings import Settings
from rotaq.evaluation import synthetic
from rotaq.evaluation.dataset import Floats, exact_neighbours, recall
from rotaq.report import Table

_MARKS = 10


def run(settings: Settings) -> Iterator[Table]:
    count, dim = settings.rows or 10_000_000, settings.dim or 384
    for kind in settings.sets or ["embedding-like"]:
        for bits in settings.bits or (4,):
            yield from _stream(settings, kind, count, dim, bits)


def _stream(settings: Settings, kind: str, count: int, dim: int, bits: float) -> Iterator[Table]:
    """Times are the processor's, so that generating and judging the rows may share the machine."""
    asked, k = settings.queries or 200, settings.k[0]
    batches = synthetic.KINDS[kind](asked + count, dim)
    queries, rest = np.split(next(batches), [asked])
    index = rotaq.Index(dim, bits)
    columns = {"rows": ",d", "processor seconds": ".1f", "us a row so far": ".2f"}
    columns |= {"partitions": ",d", "index MB": ",.0f", "process's peak MB": ",.0f"}
    growth = Table(f"Streaming {count:,} x {dim} {kind} rows in, at {bits:g} bits", columns)

    def added() -> Iterator[Floats]:
        spent = 0.0
        for batch in (part for source in ([rest], batches) for part in source):
            start = time.process_time()
            index.add(batch)
            spent += time.process_time() - start
            if len(index) * _MARKS >= count * (len(growth.rows) + 1):
                sizes = index.nbytes / 1e6, resident_bytes(peak=True) / 1e6
                growth.add(len(index), spent, 1e6 * spent / len(index), index.partitions, *sizes)
            yield batch

    truth = exact_neighbours(added(), queries, k, "cosine")
    yield growth
    columns = {"search": "", f"recall@{k}": ".4f", "processor ms a query": ".3f"}
    found = Table(f"Searching them with a batch of {len(queries)}", columns)
    for name, exhaustive in (("default", False), ("exhaustive", True)):
        start = time.process_time()
        ids = index.search(queries, k, exhaustive=exhaustive)[1]
        spent = time.process_time() - start
        found.add(name, recall(ids, truth), 1e3 * spent / len(queries))
    yield found
