"""Opening 1,000,000 x 768 mapped against a full load, and saving 100 rows against a full save."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import rotaq
from bench.data import datasets
from bench.settings import Settings
from rotaq.evaluation.dataset import Dataset
from rotaq.evaluation.timing import seconds
from rotaq.report import Table

_NEW_ROWS = 100


def run(settings: Settings) -> Iterator[Table]:
    settings.cache.mkdir(parents=True, exist_ok=True)
    for data in datasets(settings, ["embedding-like"], rows=1_000_000, dim=768):
        columns = {"bits": "g", "job": "", "ms": ",.3f", "share of the full one": ".2%"}
        note = "Saves are synced to the disk of --cache; loads read from the page cache."
        table = Table(f"Saving and loading {data}", columns, note)
        for bits in settings.bits or (4,):
            index = rotaq.Index(data.dim, bits, data.metric)
            index.add(data.rows)
            rounds = [_round(index, data, settings.cache) for _ in range(settings.rounds)]
            times = {job: median(times[job] for times in rounds) for job in rounds[0]}
            for job, time in times.items():
                full = times["full save" if "save" in job else "full load"]
                table.add(bits, job, 1e3 * time, time / full)
        yield table


def _round(index: rotaq.Index, data: Dataset, parent: Path) -> dict[str, float]:
    opened: list[rotaq.Index] = []  # kept, so that no time includes freeing one
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        path = Path(folder, "index.rq")
        times = {"full save": seconds(lambda: index.save(path))}
        times["full load"] = seconds(lambda: opened.append(rotaq.Index.load(path)))
        times["mapped open"] = seconds(lambda: opened.append(rotaq.Index.load(path, mmap=True)))
        times["first mapped search"] = seconds(lambda: opened[1].search(data.queries[0]))
        opened[1].add(data.queries[:_NEW_ROWS])
        times[f"save {_NEW_ROWS} new rows"] = seconds(lambda: opened[1].save(path))
    return times
