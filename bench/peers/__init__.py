"""The other libraries at each width. One that lacks a width or a dimension is left out."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from bench.peers.base import Peer
from bench.peers.faiss import Faiss, RefinedFaiss
from bench.peers.rabitqlib import Rabitqlib
from bench.peers.scann import Scann
from bench.peers.turbovec import Turbovec
from bench.settings import Settings
from rotaq.evaluation import faiss_peers


def fast_scans(dim: int, bits: float) -> Iterator[Peer]:
    """Flat indexes that are built for speed."""
    if bits in (2, 3, 4):
        yield Turbovec(int(bits), calibrated=False)
        yield Turbovec(int(bits), calibrated=True)
    if bits == int(bits):
        yield Faiss("FAISS RaBitQ FastScan", f"RR,RaBitQfs{bits:g}")
    if bits == int(bits) and dim >= 64:
        yield Rabitqlib(int(bits), partitions=16, probe_all=True)
    if bits in (1, 2, 4):
        yield Faiss("FAISS PQ FastScan", _fast_pq(dim, bits), 4 // int(bits))


def slow_scans(dim: int, bits: float) -> Iterator[Peer]:
    """Flat indexes that give up speed for recall."""
    for index in (faiss_peers.rabitq(dim, bits), faiss_peers.pq(dim, bits)):
        if index:
            yield Faiss(index.name, index.recipe, index.group)
    if bits == int(bits):
        yield Faiss("FAISS EDEN", f"RR,EDEN{bits:g}")


def partitioned(dim: int, bits: float, count: int) -> Iterator[Peer]:
    """With `count` partitions. rabitqlib finds them quickly, so it also gets four times as many."""
    if bits == int(bits) and dim >= 64:
        yield Rabitqlib(int(bits), count, quick=True)
        yield Rabitqlib(int(bits), 4 * count)
    if bits == int(bits):
        yield Faiss("FAISS IVF RaBitQ FastScan", _ivf_rabitq(bits, count), 1, count)
    if bits in (1, 2, 4):
        yield Scann(int(bits), count)
        recipe = f"IVF{count},{_fast_pq(dim, bits)}"
        yield Faiss("FAISS IVF PQ FastScan", recipe, 4 // int(bits), count)
        yield Faiss("FAISS IVF PQ FastScan, residuals", f"{recipe}r", 4 // int(bits), count)
    if bits == int(bits):
        yield Faiss("FAISS IVF EDEN", f"RR,IVF{count},EDEN{bits:g}", 1, count)


def reranking(dim: int, bits: float, count: int) -> Iterator[Peer]:
    """Partitioned indexes that score their best candidates again, against the float rows."""
    if dim >= 64:
        yield Rabitqlib(32, 4 * count)
    if bits == int(bits):
        yield RefinedFaiss("FAISS IVF RaBitQ FastScan", _ivf_rabitq(bits, count), 1, count)
    # These two at the width of their own guides.
    yield RefinedFaiss("FAISS IVF PQ FastScan", f"IVF{count},{_fast_pq(dim, 2)}", 2, count)
    yield Scann(2, count, reorder=True)


def chosen(settings: Settings, peers: Iterable[Peer]) -> list[Peer]:
    """Those that --peers names and that are installed."""
    words = [""] if settings.peers is None else [word.lower() for word in settings.peers]
    named = [peer for peer in peers if any(word in peer.name.lower() for word in words)]
    return [peer for peer in named if _installed(peer.library)]


def versions(peers: Iterable[Peer]) -> str:
    return ", ".join(f"{name} {version(name)}" for name in sorted({p.library for p in peers}))


def _ivf_rabitq(bits: float, count: int) -> str:
    return f"RR,IVF{count},RaBitQfs{bits:g}"


def _fast_pq(dim: int, bits: float) -> str:
    return f"PQ{-(-dim * int(bits) // 4)}x4fs"


@cache
def _installed(library: str) -> bool:
    try:
        return bool(version(library))
    except PackageNotFoundError:
        print(f"{library} is not installed, so it is left out", file=sys.stderr)
        return False
