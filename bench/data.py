"""The data sets, by name."""

import inspect
import lzma
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bench import cache
from bench.settings import Settings
from rotaq.evaluation import synthetic
from rotaq.evaluation.dataset import Dataset, Floats, unit
from rotaq.imports import require
from rotaq.report import progress

_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_TOKENS_A_BATCH = 1024
_GENERATED_QUERIES = 1000


def datasets(settings: Settings, names: Sequence[str], rows: int, dim: int) -> Iterator[Dataset]:
    """The sets of --sets, or else `names`. `rows` and `dim` are defaults for generated ones."""
    for name in settings.sets or names:
        if name in synthetic.KINDS:
            vectors = _generated(settings, name, settings.rows or rows, settings.dim or dim)
            queries = vectors[:_GENERATED_QUERIES][: settings.queries]
            yield Dataset(name, vectors[_GENERATED_QUERIES:], queries)
        else:
            vectors, held = (
                (_wikipedia(settings), 1000)
                if name == "wikipedia"
                else (_real(settings, name), 500)
            )
            # SIFT descriptors are compared by distance, and everything else by angle.
            metric = "l2" if name.startswith("sift") else "cosine"
            base, queries = vectors[:-held][: settings.rows], vectors[-held:][: settings.queries]
            yield Dataset.of(name, base, queries, metric)


def _generated(settings: Settings, kind: str, rows: int, dim: int) -> Floats:
    count = _GENERATED_QUERIES + rows

    def fill(made: Path) -> None:
        vectors = np.lib.format.open_memmap(made / "rows.npy", "w+", np.float32, (count, dim))
        done = 0
        for batch in synthetic.KINDS[kind](count, dim):
            vectors[done : done + len(batch)] = batch
            done += len(batch)

    key = (kind, count, dim, inspect.getsource(synthetic))
    return np.asarray(np.load(cache.folder(settings, key, fill) / "rows.npy"))


def _find(settings: Settings, pattern: str) -> Path:
    found = sorted(settings.data.glob(pattern)) if settings.data else []
    if not found:
        raise FileNotFoundError(f"pass --data with a folder that holds {pattern}, or other --sets")
    return found[0]


def _real(settings: Settings, name: str) -> Floats:
    return np.asarray(np.load(_find(settings, f"{name}*.npy")))


def _wikipedia(settings: Settings) -> Floats:
    path = settings.cache / "wikipedia_384.npy"
    if not path.exists():
        with lzma.open(
            _find(settings, "wikipedia_passages.txt.xz"), "rt", encoding="utf-8"
        ) as file:
            vectors = _embed([line.rstrip("\n") for line in file])
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(unfinished := path.with_suffix(".unfinished.npy"), vectors)
        unfinished.rename(path)
    return np.asarray(np.load(path))


def _embed(passages: Sequence[str]) -> Floats:
    """The mean of each passage's first 256 token vectors, in bfloat16 arithmetic."""
    torch, transformers = require("torch", "transformers"), require("transformers", "transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(_EMBEDDER)
    model = transformers.AutoModel.from_pretrained(_EMBEDDER, dtype=torch.bfloat16).eval()
    # Passages of one length share a batch, so nothing is padded or masked.
    by_length = defaultdict(list)
    for start in range(0, len(passages), 1000):
        texts = passages[start : start + 1000]
        for at, tokens in enumerate(tokenizer(texts, truncation=True, max_length=256).input_ids):
            by_length[len(tokens)].append((start + at, np.array(tokens)))
    vectors = np.empty((len(passages), model.config.hidden_size), np.float32)
    done = 0
    with torch.inference_mode(), progress("Embedding") as advance:
        for length, group in sorted(by_length.items()):
            step = _TOKENS_A_BATCH // length
            for start in range(0, len(group), step):
                rows, tokens = zip(*group[start : start + step], strict=True)
                states = model(torch.from_numpy(np.stack(tokens))).last_hidden_state
                vectors[list(rows)] = states.float().mean(1).numpy()
                advance((done := done + len(rows)) / len(passages))
    return unit(vectors)
