"""The llama.cpp plug-in beside that build's own caches: speed, memory and predictions."""

import argparse
import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import gguf_models
from bench.llama_scripts import SCRIPTS, STEP, TOKENS, Logits, scored
from bench.llama_session import STOCK, Kind, Session
from bench.resident import resident_bytes
from bench.settings import Settings
from rotaq.evaluation.timing import interleaved
from rotaq.llama_cpp import cache_bytes
from rotaq.report import Table

_PARTS = ["generate", "prompt", "memory", "predictions", "server"]
_SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Two layers with random weights, of the sizes that models of 1.7B and 8B parameters have.
_RANDOM = {
    "medium": gguf_models.Shape(layers=2, width=2048, heads=16, kv_heads=8, hidden=6144),
    "large": gguf_models.Shape(layers=2, width=4096, heads=32, kv_heads=8, hidden=14336),
}
_PROMPT = 512
_F16 = Kind()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--parts", nargs="+", choices=_PARTS, default=_PARTS, help="llama_cpp: what to measure")
    add("--gguf", nargs="+", default=["small", *_RANDOM], help="llama_cpp: these, or files to time")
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
    if name not in ("small", *_RANDOM):
        return Path(name)
    path = settings.cache / f"{name}-{kind}.gguf"
    if not path.exists():
        from huggingface_hub import snapshot_download

        settings.cache.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".tmp")
        if name in _RANDOM:
            gguf_models.write_random(unfinished, "llama", _RANDOM[name], kind)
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

    def job(session: Session, keep: int | None) -> None:
        session.read(ids)
        if keep is not None:
            session.keep(keep)

    prompt = part == "prompt"
    ids = _random_ids(_PROMPT if prompt else 1)
    for depth in settings.depths or ([0, 8192] if prompt else [0, 8192, 32768]):
        with ExitStack() as stack:
            jobs = {}
            for kind in kinds:
                session = stack.enter_context(
                    closing(_filled(settings, path, kind, depth, _PROMPT))
                )
                jobs[kind] = partial(job, session, session.length() if prompt else None)
            # Generating takes turns token by token; from an empty cache, for 128 as llama-bench.
            rounds = settings.rounds if prompt else 3 * settings.rounds if depth else 128
            times = interleaved(jobs, rounds)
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
            ctypes.CDLL(None).malloc_trim(0)  # Or the cache would reuse what was freed.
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
    note = f"The last quarter is scored, {STEP} tokens a batch. Bits count all that a cache holds."
    table = Table(f"{path.name}: predictions at {length:,} tokens", columns, note)
    others = _stock(settings, [Kind("q8_0"), Kind("q4_0")])
    for kind in [_F16, *others, *_ours(settings, 4, 3.5)]:
        with closing(Session(path, kind, length, settings.threads[0])) as session:
            session.read(ids[:prompt])
            logits, size = [], 0
            for batch in scored(session, ids[prompt:]):
                logits.append(batch)
                size += cache_bytes() if kind.bits else 0
            logs = _logs(iter(logits))
            if kind == _F16:
                right = logs
                full = len(session.save()) / length * sum(range(prompt + STEP, length + 1, STEP))
        bits = 16 * size / full if kind.bits else {"f16": 16, "q8_0": 8.5}.get(kind.cache_type, 4.5)
        agreement = (logs.argmax(-1) == right.argmax(-1)).mean()
        table.add(str(kind), bits, _divergence(right, logs), agreement)
    return table


def _server(settings: Settings) -> Table:
    path, ids = _model(settings, "small", "F16"), _text_ids(settings, TOKENS)
    kinds = [*_ours(settings, 8, 4), *_stock(settings, [Kind("q4_0")])]
    columns = {"after": "", **{str(kind): ".5f" for kind in kinds}}
    table = Table(f"{path.name}: KL divergence from the f16 cache, on 256 tokens", columns)
    for name, script in SCRIPTS.items():
        logs = []
        for kind in [_F16, *kinds]:
            with closing(Session(path, kind, 1536, settings.threads[0])) as session:
                logs.append(_logs(script(session, ids)))
        table.add(name, *(_divergence(logs[0], each) for each in logs[1:]))
    return table
