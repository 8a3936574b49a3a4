"""Recall and bytes of every flat index, at 1 to 4 bits on the real sets."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from bench import cache, peers
from bench.data import datasets
from bench.settings import Settings
from rotaq.evaluation import plots
from rotaq.evaluation.contenders import Contender, RotaqIndex
from rotaq.evaluation.dataset import Dataset, Ids, recall
from rotaq.report import Table

SETS = ("openai", "bge", "glove", "sift", "wikipedia")


def run(settings: Settings) -> Iterator[Table]:
    tables = {}
    for data in datasets(settings, SETS, rows=100_000, dim=1536):
        for k in settings.k:
            tables[f"{data.name}, recall@{k}"] = table = _compare(settings, data, k)
            yield table
    for across in ("bytes a row", "bits"):
        if path := settings.plot_path(f"recall_{across.split()[0]}"):
            _draw(tables, across, path)


def _compare(settings: Settings, data: Dataset, k: int) -> Table:
    truth = cache.neighbours(settings, data, k)
    columns = {
        "bits": "g",
        "index": "",
        "recall": ".4f",
        "exhaustive": ".4f",
        "bytes a row": ",.1f",
    }
    table = Table(f"Recall@{k} on {data}", {**columns, "our misses over its": ".2f"})
    for bits in settings.bits or (1, 2, 3, 4):
        ours = RotaqIndex(bits)
        found, size = _measure(ours, data, truth)
        ours.search_options = {"exhaustive": True}
        table.add(bits, ours.name, found, recall(ours.search(data.queries, k), truth), size, None)
        flat = [*peers.fast_scans(data.dim, bits), *peers.slow_scans(data.dim, bits)]
        for peer in (others := peers.chosen(settings, flat)):
            theirs, size = cache.result(
                settings, peer, data, k, partial(_measure, peer, data, truth)
            )
            misses = (1 - found) / (1 - theirs) if theirs < 1 else None
            table.add(bits, peer.name, theirs, None, size, misses)
        table.note = f"Bytes are the saved size, shared tables included. {peers.versions(others)}"
    return table


def _measure(contender: Contender, data: Dataset, truth: Ids) -> Sequence[float]:
    contender.build(data.rows, data.metric)
    found = contender.search(data.queries, truth.shape[1])
    return recall(found, truth), contender.size() / len(data.rows)


def _draw(tables: dict[str, Table], across: str, path: Path) -> None:
    names = list(dict.fromkeys(row["index"] for table in tables.values() for row in table.rows))
    with plots.figure(path, len(tables), 2 if len(tables) == 4 else 3) as panels:
        for panel, (title, table) in zip(panels, tables.items(), strict=True):
            plots.draw_lines(panel, table.rows, "index", across, "recall", names)
            if across == "bits":
                panel.set_xticks(plots.distinct(table, "bits"))
            else:
                plots.log_axis(panel, "x")
            panel.set_title(title)
