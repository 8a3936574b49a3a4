"""The llama.cpp plug-in beside that build's own caches: speed, memory and predictions."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import gguf_models
from bench.llama_session import STOCK, Kind, Session
from bench.resident import resident_bytes
from bench.settings import Settings
from rotaq.evaluation.timing import interleaved
from rotaq.llama_cpp import cache_bytes
from rotaq.report import Table

_PARTS = ["generate", "prompt", "memory", "predictions", "server"]
_SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_WIDE = gguf_models.Shape(layers=2, width=4096, heads=32, kv_heads=8, hidden=14336)  # As Llama 8B.
_PROMPT = 512
_STEP = 16  # A batch sees its own tokens exactly, so scored ones are short beside the exact window.
_F16 = Kind()

Logits = Iterator[NDArray[Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--parts", nargs="+", choices=_PARTS, default=_PARTS, help="llama_cpp: what to measure")
    add("--gguf", nargs="+", default=["small", "wide"], help="llama_cpp: these, or files to time")
    add("--depths", type=int, nargs="+", help="llama_cpp: tokens in the cache, in 512s")


def run(settings: Settings) -> Iterator[Table]:
    for part in settings.parts:
        if part == "predictions":
            yield _predictions(settings)
        elif part == "server":
            yield _server(settings)
        else:
            for name in settings.gguf:
                path = _model(settings, name, "Q8_0" if name == "small" else "Q4_0")
                yield _memory(settings, path) if part == "memory" else _speed(settings, path, part)


def _model(settings: Settings, name: str, kind: str) -> Path:
    if name not in ("small", "wide"):
        return Path(name)
    path = settings.cache / f"{name}-{kind}.gguf"
    if not path.exists():
        from huggingface_hub import snapshot_download

        settings.cache.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".tmp")
        if name == "wide":
            gguf_models.write_random(unfinished, "llama", _WIDE, kind)
        else:
            folder = snapshot_download(_SMALL, allow_patterns=["config.json", "model.safetensors"])
            gguf_models.write_llama(unfinished, Path(folder), kind)
        unfinished.rename(path)
    return path


def _ours(settings: Settings, *widths: float) -> list[Kind]:
    return [Kind(bits=bits) for bits in settings.bits or widths]


def _stock(settings: Settings, kinds: list[Kind]) -> list[Kind]:
    words = [""] if settings.peers is None else settings.peers
    return [kind for kind in kinds if any(word in str(kind) for word in words)]


def _random_ids(count: int) -> list[int]:
    return np.random.default_rng(0).integers(3, 259, count).tolist()


def _filled(settings: Settings, path: Path, kind: Kind, depth: int, room: int) -> Session:
    session = Session(path, kind, depth + room, settings.threads[0])
    if depth and kind.bits is None:
        session.read(_random_ids(_PROMPT // 8))
        session.repeat(depth * 8 // _PROMPT)
    elif depth:  # As one sequence, so that only its own ends are exact.
        with closing(_filled(settings, path, _F16, depth, 0)) as source:
            session.restore(source.save())
    return session


def _speed(settings: Settings, path: Path, part: str) -> Table:
    kinds = [*_ours(settings, 4), *_stock(settings, STOCK)]
    columns = {"depth": ",d", **{str(kind): ".1f" for kind in kinds}, "speed-up": ".2f"}
    note = "The speed-up is over the fastest stock cache. A cache repeats 64 tokens to its depth."
    table = Table(f"{path.name}: tokens a second, {part}", columns, note)

    def job(session: Session, ids: list[int], step: int) -> None:
        length = session.length()
        for first in range(0, len(ids), step):
            session.read(ids[first : first + step])
        session.keep(length)

    for depth in settings.depths or ([0, 8192, 32768] if part == "generate" else [0, 8192]):
        ids = _random_ids(_PROMPT if part == "prompt" else 4 if depth else 128)
        with ExitStack() as stack:
            jobs = {}
            for kind in kinds:
                session = stack.enter_context(
                    closing(_filled(settings, path, kind, depth, _PROMPT))
                )
                job(session, ids[:1], 1)
                jobs[kind] = partial(job, session, ids, _PROMPT if part == "prompt" else 1)
            times = interleaved(jobs, settings.rounds)
        best = min((times[kind] for kind in kinds if kind.bits is None), default=None)
        table.add(depth, *(len(ids) / t for t in times.values()), best and best / times[kinds[0]])
    return table


def _memory(settings: Settings, path: Path) -> Table:
    depth = max(settings.depths or [32768])
    note = "The growth of resident memory from an empty context to one that is restored and used."
    columns = {"cache": "", "MiB": ".1f", "share of f16": ".3f"}
    table = Table(f"{path.name}: a cache of {depth:,} tokens", columns, note)
    with closing(_filled(settings, path, _F16, depth, 0)) as source:
        state = source.save()
    for kind in [_F16, *_ours(settings, 4)]:
        with closing(_filled(settings, path, kind, 0, 256)) as small:  # Brings the weights in.
            small.read([3])
            before = resident_bytes()
            with closing(Session(path, kind, depth + 1, settings.threads[0])) as session:
                session.restore(state)
                session.read([3])
                size = (resident_bytes() - before) / 2**20
        table.add(str(kind), size, size / (table.rows[0]["MiB"] if table.rows else size))
    return table


def _text_ids(settings: Settings, count: int) -> list[int]:
    from transformers import AutoTokenizer

    if settings.data is None:
        raise ValueError("predictions need --data, a folder with wikitext2_test.txt")
    text = (settings.data / "wikitext2_test.txt").read_text()[: 8 * count]
    return AutoTokenizer.from_pretrained(_SMALL)(text, verbose=False).input_ids[:count]


def _scored(session: Session, ids: list[int], sequence: int = 0) -> Logits:
    for first in range(0, len(ids), _STEP):
        yield session.read(ids[first : first + _STEP], sequence, scored=True)


def _logs(logits: Logits) -> NDArray[Any]:
    values = np.concatenate(list(logits))
    values -= values.max(-1, keepdims=True)
    return values - np.log(np.exp(values).sum(-1, keepdims=True, dtype=np.float64)).astype("f")


def _divergence(right: NDArray[Any], logs: NDArray[Any]) -> float:
    return float((np.exp(right) * (right - logs)).sum(-1, dtype=np.float64).mean())


def _predictions(settings: Settings) -> Table:
    length = max(settings.depths or [4096])
    path, ids = _model(settings, "small", "F16"), _text_ids(settings, length)
    prompt = length * 3 // 4
    columns = {"cache": "", "bits a value": ".2f", "KL divergence": ".5f", "top-1 agreement": ".4f"}
    note = f"The last quarter is scored, {_STEP} tokens a batch. Bits count all that a cache holds."
    table = Table(f"{path.name}: predictions at {length:,} tokens", columns, note)
    others = _stock(settings, [Kind("q8_0"), Kind("q4_0")])
    for kind in [_F16, *others, *_ours(settings, 4, 3.5)]:
        with closing(Session(path, kind, length, settings.threads[0])) as session:
            session.read(ids[:prompt])
            logits, size = [], 0
            for batch in _scored(session, ids[prompt:]):
                logits.append(batch)
                size += cache_bytes() if kind.bits else 0
            logs = _logs(iter(logits))
            if kind == _F16:
                right = logs
                full = len(session.save()) / length * sum(range(prompt + _STEP, length + 1, _STEP))
        bits = 16 * size / full if kind.bits else {"f16": 16, "q8_0": 8.5}.get(kind.cache_type, 4.5)
        agreement = (logs.argmax(-1) == right.argmax(-1)).mean()
        table.add(str(kind), bits, _divergence(right, logs), agreement)
    return table


def _two_chats(session: Session, ids: list[int]) -> Logits:
    for first in range(0, 640, _STEP):
        for sequence in (0, 1):
            logits = session.read(ids[640 * sequence + first :][:_STEP], sequence, scored=True)
            if first >= 512:
                yield logits


def _reused_prefix(session: Session, ids: list[int]) -> Logits:
    session.read(ids[:768])
    session.keep(500)
    yield from _scored(session, ids[500:756])


def _restored_slot(session: Session, ids: list[int]) -> Logits:
    session.read(ids[:512])
    for _ in range(10):
        state = session.save()
        session.keep(0)
        session.restore(state)
    yield from _scored(session, ids[512:768])


def _shifts(session: Session, ids: list[int]) -> Logits:
    session.read(ids[:768])
    for first in range(768, 1088, 32):
        session.shift(4, 32)
        session.read(ids[first : first + 32])
    yield from _scored(session, ids[1088:1344])


_SCRIPTS: dict[str, Callable[[Session, list[int]], Logits]] = {
    "two interleaved chats": _two_chats,
    "a reused prefix": _reused_prefix,
    "a slot restored ten times": _restored_slot,
    "ten context shifts": _shifts,
}


def _server(settings: Settings) -> Table:
    path, ids = _model(settings, "small", "F16"), _text_ids(settings, 1344)
    kinds = [*_ours(settings, 8, 4), *_stock(settings, [Kind("q4_0")])]
    columns = {"after": "", **{str(kind): ".5f" for kind in kinds}}
    table = Table(f"{path.name}: KL divergence from the f16 cache, on 256 tokens", columns)
    for name, script in _SCRIPTS.items():
        logs = []
        for kind in [_F16, *kinds]:
            with closing(Session(path, kind, 1536, settings.threads[0])) as session:
                logs.append(_logs(script(session, ids)))
        table.add(name, *(_divergence(logs[0], each) for each in logs[1:]))
    return table
