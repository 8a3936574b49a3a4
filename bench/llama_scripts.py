"""What a server does to its cache. Each script reads up to TOKENS ids, and yields 256 logits."""

from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

from bench.llama_session import Session

TOKENS = 1344
STEP = 16  # A batch sees its own tokens exactly, so scored ones are short beside the exact window.

Logits = Iterator[NDArray[Any]]


def scored(session: Session, ids: list[int]) -> Logits:
    for first in range(0, len(ids), STEP):
        yield session.score([ids[first : first + STEP]])


def _two_chats(session: Session, ids: list[int]) -> Logits:
    for first in range(0, 640, STEP):
        logits = session.score([ids[first:][:STEP], ids[640 + first :][:STEP]])
        if first >= 512:
            yield logits


def _reused_prefix(session: Session, ids: list[int]) -> Logits:
    session.read(ids[:768])
    session.keep(500)
    yield from scored(session, ids[500:756])


def _restored_slot(session: Session, ids: list[int]) -> Logits:
    session.read(ids[:512])
    for _ in range(10):
        state = session.save()
        session.keep(0)
        session.restore(state)
    yield from scored(session, ids[512:768])


def _shifts(session: Session, ids: list[int]) -> Logits:
    session.read(ids[:768])
    for first in range(768, 1088, 32):
        session.shift(4, 32)
        session.read(ids[first : first + 32])
    yield from scored(session, ids[1088:1344])


SCRIPTS: dict[str, Callable[[Session, list[int]], Logits]] = {
    "two interleaved chats": _two_chats,
    "a reused prefix": _reused_prefix,
    "a slot restored ten times": _restored_slot,
    "ten context shifts": _shifts,
}
