"""Queries a second at given recalls on 1,000,000 x 768, beside FAISS IVF, rabitqlib and ScaNN.

Each index searches with its cheapest setting that reaches the recall. Building the peers and
finding their settings is slow, and is kept in the cache; --prepare does only that.
"""

import argparse
import copy
import functools
import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bench import cache, peers
from bench.data import datasets
from bench.peers.base import Peer
from bench.settings import Settings
from bench.speed import EFFORTS, SPEED_COLUMNS, least, speeds
from rotaq.evaluation import plots
from rotaq.evaluation.contenders import Contender, RotaqIndex
from rotaq.evaluation.dataset import Dataset, Ids, recall
from rotaq.report import Table

# Neighbouring settings differ by a twenty-fifth, as ours do.
_PROBES = sorted({round(1.04**step) for step in range(250)})


class Tuned(NamedTuple):
    searcher: Contender
    setting: str
    recall: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--recalls", type=float, nargs="*", default=[0.9, 0.95], help="to reach on codes alone")
    add("--reranked", type=float, nargs="*", default=[0.99], help="to reach with reranking")
    add("--prepare", action="store_true", help="fill the cache, and time nothing")


def run(settings: Settings) -> Iterator[Table]:
    for data in datasets(settings, ["embedding-like"], rows=1_000_000, dim=768):
        for bits in settings.bits or (4,):
            trial = _Trial(settings, data, bits)
            tables = trial.run()
            yield from tables
            if (path := settings.plot_path(f"partitioned_{data.name}_{bits:g}_bits")) and tables:
                _draw(tables[-1], path)


class _Trial:
    def __init__(self, settings: Settings, data: Dataset, bits: float) -> None:
        self.settings, self.data, self.bits, self.k = settings, data, bits, settings.k[0]
        self.truth: Ids = cache.neighbours(settings, data, self.k)
        count = 2 ** round(math.log2(len(data.rows)) / 2)
        self.plain = peers.chosen(settings, peers.partitioned(data.dim, bits, count))
        self.reranking = peers.chosen(settings, peers.reranking(data.dim, bits, count))
        self.ours = RotaqIndex(bits)
        self.built: dict[str, cache.Built] = {}

    def run(self) -> list[Table]:
        settings, data = self.settings, self.data
        groups = [(settings.recalls, self.plain, False), (settings.reranked, self.reranking, True)]
        if settings.prepare:
            for goals, others, reranked in groups:
                for peer in others if goals else []:
                    self._tune_peer(peer, goals, reranked)
            return []
        start = time.process_time()
        self.ours.build(data.rows, data.metric)
        self.built["rotaq"] = cache.Built(time.process_time() - start, self.ours.size())
        columns = {"goal": ".2f", "index": "", "setting": "", "recall": ".4f", **SPEED_COLUMNS}
        table = Table(f"Searching {data} at {self.bits:g} bits, k = {self.k}", columns)
        for goals, others, reranked in groups:
            self._race_all(table, goals, others, reranked)
        default, exhaustive = (self._recall(self._ours(exhaustive=all_)) for all_ in (False, True))
        table.note = (
            f"Times are for one query; speed-ups are ours. Our default search has recall "
            f"{default:.4f}, and our exhaustive one {exhaustive:.4f}. "
            f"{peers.versions([*self.plain, *self.reranking])}"
        )
        return [self._builds(), table]

    def _race_all(
        self, table: Table, goals: Sequence[float], others: Sequence[Peer], reranked: bool
    ) -> None:
        tuned = [self._tune_peer(peer, goals, reranked) for peer in others if goals]
        for goal in goals:
            rivals = [each for by_goal in tuned for each in by_goal[goal]]
            self._race(table, goal, [self._tune_ours(goal, reranked), *rivals])

    def _race(self, table: Table, goal: float, entrants: Sequence[Tuned]) -> None:
        """An index that cannot reach the goal shows its best recall. Ours is timed even so."""
        timed = [each.searcher for each in entrants if each.recall >= goal or each is entrants[0]]
        times = speeds(timed, self.data.queries, self.k, self.settings.rounds)
        for each in entrants:
            cells = times.get(each.searcher, [None] * len(SPEED_COLUMNS))
            table.add(goal, each.searcher.name, each.setting, each.recall, *cells)

    def _builds(self) -> Table:
        columns = {"index": "", "processor seconds": ".1f", "our speed-up": ".2f"}
        note = "One build each, training included. A peer's may be from the cache."
        table = Table(f"Building {self.data}", {**columns, "bytes a row": ",.1f"}, note)
        ours = self.built["rotaq"].processor_seconds
        for name, (seconds, size) in self.built.items():
            table.add(name, seconds, seconds / ours, size / len(self.data.rows))
        return table

    def _recall(self, index: Contender) -> float:
        return recall(index.search(self.data.queries, self.k), self.truth)

    def _ours(self, **options: Any) -> RotaqIndex:
        index = copy.copy(self.ours)
        index.search_options = options
        return index

    def _tune_ours(self, goal: float, reranked: bool) -> Tuned:
        index = partial(self._ours, rerank=self.data.rows if reranked else None)
        measure = functools.cache(lambda effort: self._recall(index(effort=effort)))
        effort = least(EFFORTS, measure, goal)
        return Tuned(
            index(effort=effort), _describe(f"effort {effort:g}", reranked), measure(effort)
        )

    def _tune_peer(
        self, peer: Peer, goals: Sequence[float], reranked: bool
    ) -> dict[float, list[Tuned]]:
        peer = copy.copy(peer)  # so that its memory is freed with the result
        built = cache.build(self.settings, peer, self.data)
        if not reranked:
            self.built[peer.name] = built

        def set_to(shortlist: int, probes: int) -> Peer:
            tuned = copy.copy(peer)
            tuned.shortlist, tuned.probes = shortlist, probes
            return tuned

        def measure(shortlist: int, probes: int) -> float:
            job = partial(self._recall, set_to(shortlist, probes))
            return cache.result(self.settings, peer, self.data, (self.k, shortlist, probes), job)

        def tune(goal: float, shortlist: int) -> Tuned:
            ladder = [probes for probes in _PROBES if probes < peer.partitions] + [peer.partitions]
            probes = least(ladder, partial(measure, shortlist), goal)
            setting = f"{probes} probes" + (f", {shortlist}k" if shortlist > 1 else "")
            found = measure(shortlist, probes)
            return Tuned(set_to(shortlist, probes), _describe(setting, reranked), found)

        return {goal: [tune(goal, shortlist) for shortlist in peer.shortlists] for goal in goals}


def _describe(setting: str, reranked: bool) -> str:
    return f"{setting}, reranked" if reranked else setting


def _draw(table: Table, path: Path) -> None:
    modes = ("alone", "in a batch")
    with plots.figure(path, len(modes)) as panels:
        for panel, mode in zip(panels, modes, strict=True):
            timed = [row for row in table.rows if row[f"ms {mode}"]]
            fastest = {
                (row["index"], row["goal"]): {**row, "queries/s": 1e3 / row[f"ms {mode}"]}
                for row in sorted(timed, key=lambda row: (row["goal"], -row[f"ms {mode}"]))
            }
            names = plots.distinct(table, "index")
            plots.draw_lines(panel, list(fastest.values()), "index", "recall", "queries/s", names)
            plots.log_axis(panel, "y")
            panel.set_title(mode)
