"""The time to add 100,000 x 1536 rows, beside turbovec (others with --peers)."""

from collections.abc import Iterator
from functools import partial

from bench import peers
from bench.data import datasets
from bench.settings import Settings
from rotaq.evaluation.contenders import Contender, RotaqIndex
from rotaq.evaluation.timing import interleaved
from rotaq.report import Table


def run(settings: Settings) -> Iterator[Table]:
    for data in datasets(settings, ["embedding-like"], rows=100_000, dim=1536):
        columns = {"bits": "g", "index": "", "us a row": ".2f", "bytes a row": ",.1f"}
        table = Table(f"Adding {data}", {**columns, "our speed-up": ".2f"})
        for bits in settings.bits or (2, 4):
            others = peers.chosen(settings, peers.fast_scans(data.dim, bits))
            if settings.peers is None:
                others = [peer for peer in others if peer.library == "turbovec"]
            ours = RotaqIndex(bits)
            contenders: list[Contender] = [ours, *others]
            jobs = {each: partial(each.build, data.rows, data.metric) for each in contenders}
            times = interleaved(jobs, settings.rounds)
            count = len(data.rows)
            for each, time in times.items():
                table.add(
                    bits, each.name, 1e6 * time / count, each.size() / count, time / times[ours]
                )
            table.note = f"Each turn makes a new index, training included. {peers.versions(others)}"
        yield table
