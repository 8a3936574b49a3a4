"""TurboQuant's search: how often the true best row is among k, and the time to index."""

import math
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from rotaq.evaluation import faiss_peers, plots
from rotaq.evaluation.contenders import Contender, DecodedSearch, RotaqIndex
from rotaq.evaluation.dataset import recall
from rotaq.evaluation.timing import machine, seconds
from rotaq.report import Table
from rotaq.reproduce import published
from rotaq.reproduce.study import Study

PICTURES = ("recall", "indexing")
_WIDTHS = (2, 4)
_DEPTHS = (1, 2, 4, 8, 16, 32, 64)
_PQ_CENTROIDS = 256


def run(study: Study) -> list[Table]:
    data = study.data
    truth = data.neighbours(10)
    keys = {"index": "", "bits": "d"}
    found = Table(
        f"How often the best row is among k, on {data}",
        {**keys, **{f"k={k}": ".3f" for k in _DEPTHS}, "recall@10": ".3f", "bytes a row": ",.1f"},
        "The paper has TurboQuant above PQ and RaBitQ. Bytes include shared tables."
        + ("" if find_spec("faiss") else " For those two: pip install 'rotaq[faiss]'."),
    )
    times = Table(
        "Time to index, training included",
        {**keys, "seconds": ".3f", "paper": ",g"},
        f"The paper's seconds are for 100,000 x 1536, TurboQuant's on an A100. Here: {machine()}.",
    )
    for bits in _WIDTHS:
        for index in _contenders(study, bits):
            took = seconds(partial(index.build, data.rows, data.metric))
            ids = index.search(data.queries, _DEPTHS[-1])
            hits = [recall(ids[:, :k], truth[:, :1]) for k in _DEPTHS]
            found.add(
                index.name, bits, *hits, recall(ids[:, :10], truth), index.size() / len(data.rows)
            )
            times.add(index.name, bits, took, published.INDEXING_SECONDS.get(index.name))
    if path := study.picture("recall"):
        _draw_recall(found, path)
    if path := study.picture("indexing"):
        _draw_times(times, path)
    return [found, times]


def _contenders(study: Study, bits: int) -> Iterator[Contender]:
    for method in ("mse", "prod"):
        yield RotaqIndex(bits, method, method=method, rotation="dense", center=False)
    yield RotaqIndex(bits, "rotaq default")
    if find_spec("faiss") and len(study.data.rows) >= _PQ_CENTROIDS:
        dim = study.data.dim
        yield from filter(None, (faiss_peers.pq(dim, bits), faiss_peers.rabitq(dim, bits)))
    for name, make in study.quantizers.items():
        yield DecodedSearch(name, make, bits)


def _draw_recall(table: Table, path: Path) -> None:
    names, label = plots.distinct(table, "index"), "best row among k"
    with plots.figure(path, len(_WIDTHS)) as panels:
        for panel, bits in zip(panels, _WIDTHS, strict=True):
            rows = table.where("bits", bits)
            points = [
                {**row, "k": math.log2(k), label: row[f"k={k}"]} for row in rows for k in _DEPTHS
            ]
            plots.draw_lines(panel, points, "index", "k", label, names)
            panel.set_xticks(range(len(_DEPTHS)), _DEPTHS)
            panel.set_title(f"b = {bits}")


def _draw_times(table: Table, path: Path) -> None:
    with plots.figure(path, len(_WIDTHS)) as panels:
        for panel, bits in zip(panels, _WIDTHS, strict=True):
            plots.draw_bars(panel, table.where("bits", bits), "index", "seconds")
            plots.log_axis(panel, "x", ticks=(1,))
            panel.set_title(f"b = {bits}")
