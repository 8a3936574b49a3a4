"""Keeps what is slow to make and does not depend on rotaq. An entry appears whole or not at all."""

import hashlib
import json
import shutil
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.peers.base import Peer
from bench.settings import Settings
from rotaq.evaluation.dataset import Dataset, Ids


def folder(
    settings: Settings, key: object, fill: Callable[[Path], object], renew: bool = False
) -> Path:
    """The cache's folder for `key`, which `fill` writes into if it is new."""
    path = settings.cache / "bench" / hashlib.sha256(repr(key).encode()).hexdigest()[:20]
    if renew or not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            made = Path(scratch, "entry")
            made.mkdir()
            fill(made)
            shutil.rmtree(path, ignore_errors=True)
            made.rename(path)
    return path


def neighbours(settings: Settings, data: Dataset, k: int) -> Ids:
    key = ("neighbours", _fingerprint(data.rows), _fingerprint(data.queries), data.metric, k)
    path = folder(settings, key, lambda made: np.save(made / "ids.npy", data.neighbours(k)))
    return np.asarray(np.load(path / "ids.npy"))


def result(
    settings: Settings, peer: Peer, data: Dataset, question: object, measure: Callable[[], Any]
) -> Any:
    """What `measure` returns, as JSON. It must not be a time."""
    key = ("result", _identity(peer, data), _fingerprint(data.queries), question)

    def fill(made: Path) -> None:
        (made / "result.json").write_text(json.dumps(measure()))

    return json.loads((folder(settings, key, fill, settings.rebuild) / "result.json").read_text())


class Built(NamedTuple):
    processor_seconds: float
    """Unlike the clock's, these hold when the entry was made beside other work."""
    size: int


def build(settings: Settings, peer: Peer, data: Dataset) -> Built:
    """Builds the peer, or restores it."""
    fresh = False

    def fill(made: Path) -> None:
        nonlocal fresh
        start = time.process_time()
        peer.build(data.rows, data.metric)
        built = Built(time.process_time() - start, peer.size())
        peer.save(made)
        (made / "built.json").write_text(json.dumps(built))
        fresh = True

    path = folder(settings, ("peer", _identity(peer, data)), fill, settings.rebuild)
    if not fresh:
        peer.load(path, data.rows, data.metric)
    return Built(*json.loads((path / "built.json").read_text()))


def _identity(peer: Peer, data: Dataset) -> object:
    return peer.library, version(peer.library), peer.recipe, _fingerprint(data.rows), data.metric


def _fingerprint(rows: np.ndarray) -> object:
    return rows.shape, hashlib.sha256(rows[:: 1 + len(rows) // 1000].tobytes()).hexdigest()
