"""The resident memory of 1,000,000 x 768, against the size of the codes."""

import gc
from collections.abc import Iterator

import rotaq
from bench.data import datasets
from bench.resident import reset_peak, resident_bytes
from bench.settings import Settings
from rotaq.report import Table


def run(settings: Settings) -> Iterator[Table]:
    for data in datasets(settings, ["embedding-like"], rows=1_000_000, dim=768):
        sizes = ("codes", "allowed", "nbytes", "resident", "peak")
        table = Table(
            f"Bytes a row of {data}",
            {"bits": "g", "rows an add": ",d", **dict.fromkeys(sizes, ",.1f")},
            "Allowed is the codes, plus 2% and 12 bytes. Resident and peak are the growth of the "
            "process, after the adds and a search.",
        )
        count = len(data.rows)
        kept = []  # A new index would reuse the heap that an old one freed, and so seem smaller.
        for bits in settings.bits or (4,):
            for step in (count, min(count, 1000)):
                gc.collect()
                reset_peak()
                before = resident_bytes()
                kept.append(index := rotaq.Index(data.dim, bits, data.metric))
                for start in range(0, count, step):
                    index.add(data.rows[start : start + step])
                index.search(data.queries[0])
                grown = [(resident_bytes(peak) - before) / count for peak in (False, True)]
                codes = data.dim * bits / 8
                table.add(bits, step, codes, 1.02 * codes + 12, index.nbytes / count, *grown)
        yield table
