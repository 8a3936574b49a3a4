"""Flat search, one query at a time and in a batch, beside every fast scan."""

import copy
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import cache, peers
from bench.data import datasets
from bench.peers.base import Peer
from bench.settings import Settings
from bench.speed import EFFORTS, SPEED_COLUMNS, least, speeds
from rotaq.evaluation import plots
from rotaq.evaluation.contenders import Contender, RotaqIndex
from rotaq.evaluation.dataset import Dataset, recall
from rotaq.report import Table

SETS = ("embedding-like", "wikipedia", "gaussian")
_COLUMNS = {"bits": "g", "k": "d", "index": "", "recall": ".4f", "bytes a row": ",.1f"}


def run(settings: Settings) -> Iterator[Table]:
    tables = {}
    for data in datasets(settings, SETS, rows=100_000, dim=1536):
        tables[data.name] = table = Table(f"Searching {data}", _COLUMNS | SPEED_COLUMNS)
        for bits in settings.bits or (2, 4):
            ours = RotaqIndex(bits)
            ours.build(data.rows, data.metric)
            others = peers.chosen(settings, peers.fast_scans(data.dim, bits))
            for peer in others:
                cache.build(settings, peer, data)
            for k in settings.k:
                _compare(settings, table, ours, others, data, bits, k)
            table.note = f"Times are for one query; speed-ups are ours. {peers.versions(others)}"
        yield table
    if path := settings.plot_path(f"search_{settings.threads[0]}_threads"):
        _draw(tables, settings.k[0], path)


def _compare(
    settings: Settings,
    table: Table,
    ours: RotaqIndex,
    others: Sequence[Peer],
    data: Dataset,
    bits: float,
    k: int,
) -> None:
    truth = cache.neighbours(settings, data, k)

    @functools.cache
    def measure(each: Contender) -> float:
        """This also warms the index, so that no timing pays for work that is done once."""
        return recall(each.search(data.queries, k), truth)

    def variant(name: str, **options: object) -> RotaqIndex:
        other = copy.copy(ours)
        other.name, other.search_options = name, options
        return other

    contenders: list[Contender] = [ours, variant("rotaq exhaustive", exhaustive=True)]
    if goals := [measure(peer) for peer in others if peer.library == "turbovec"]:
        hurried = functools.cache(
            lambda effort: variant("rotaq at turbovec's recall", effort=effort)
        )
        contenders.append(
            hurried(least(EFFORTS, lambda effort: measure(hurried(effort)), max(goals)))
        )
    recalls = {each: measure(each) for each in (*contenders, *others)}
    for each, cells in speeds(list(recalls), data.queries, k, settings.rounds).items():
        table.add(bits, k, each.name, recalls[each], each.size() / len(data.rows), *cells)


def _draw(tables: dict[str, Table], k: int, path: Path) -> None:
    names = list(dict.fromkeys(row["index"] for table in tables.values() for row in table.rows))
    views = [(name, mode) for mode in ("alone", "in a batch") for name in tables]
    with plots.figure(path, len(views), across=len(tables)) as panels:
        for panel, (name, mode) in zip(panels, views, strict=True):
            rows = [
                {**row, "queries/s": 1e3 / row[f"ms {mode}"]} for row in tables[name].where("k", k)
            ]
            plots.draw_lines(panel, rows, "index", "recall", "queries/s", names)
            plots.log_axis(panel, "y")
            panel.set(title=f"{name}, {mode}", xlabel=f"recall@{k}")
