"""Searches of 1,000,000 x 768 that a label or a list of ids narrows to 10%, 1% and 0.1%."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import rotaq
from bench.data import datasets
from bench.settings import Settings
from rotaq.evaluation.dataset import Dataset, exact_neighbours, recall
from rotaq.evaluation.timing import interleaved
from rotaq.report import Table

_SHARES = (0.1, 0.01, 0.001)
_COLUMNS = {"filter": "", "rows kept": ",d", "recall": ".4f", "exhaustive": ".4f"}
_COLUMNS |= {"results missing": "d", "ms alone": ".3f", "ms in a batch": ".3f"}
_SINGLE_QUERIES = 50


def run(settings: Settings) -> Iterator[Table]:
    for data in datasets(settings, ["embedding-like"], rows=1_000_000, dim=768):
        # Label i is on a random share _SHARES[i] of the rows, and one more is on the rest.
        chances = [*_SHARES, 1 - sum(_SHARES)]
        labels = np.random.default_rng(0).choice(len(chances), len(data.rows), p=chances)
        for bits in settings.bits or (4,):
            index = rotaq.Index(data.dim, bits, data.metric)
            index.add(data.rows, labels=labels)
            table = Table(f"Filters on {data} at {bits:g} bits", _COLUMNS)
            measure = partial(_measure, settings, index, data)
            table.add("none", *measure(None, {}))
            for label in range(len(_SHARES)):
                kept = np.flatnonzero(labels == label)
                table.add("label", *measure(kept, {"label": label}))
                table.add("ids", *measure(kept, {"allow": kept}))
            yield table


def _measure(
    settings: Settings,
    index: rotaq.Index,
    data: Dataset,
    kept: np.ndarray | None,
    options: dict[str, Any],
) -> list[float]:
    k, queries = settings.k[0], data.queries[:200]
    rows = data.rows if kept is None else data.rows[kept]
    truth = exact_neighbours([rows], queries, k, data.metric)
    truth = truth if kept is None else kept[truth]
    search: Callable[..., Any] = partial(index.search, k=k, **options)
    found, all_ = search(queries)[1], search(queries, exhaustive=True)[1]
    few = queries[:_SINGLE_QUERIES]
    jobs = {"alone": lambda: [search(query) for query in few], "batch": lambda: [search(queries)]}
    alone, batch = interleaved(jobs, settings.rounds).values()
    missing = truth.size - np.count_nonzero(found >= 0)
    times = 1e3 * alone / len(few), 1e3 * batch / len(queries)
    return [len(rows), recall(found, truth), recall(all_, truth), int(missing), *times]
