"""One step of attention over 32k and 128k tokens, beside torch's in every type and arrangement."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import rotaq
from bench.settings import Settings
from rotaq.evaluation.timing import interleaved
from rotaq.report import Table

_QUERY_HEADS, _KV_HEADS = 32, 8
_TYPES = (torch.bfloat16, torch.float16, torch.float32)


def _grouped(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return scaled_dot_product_attention(queries, keys, values, enable_gqa=True)


def _folded(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return scaled_dot_product_attention(queries.view(1, _KV_HEADS, -1, keys.shape[3]), keys, values)


def _products(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    rows = queries.view(1, _KV_HEADS, -1, keys.shape[3]) * keys.shape[3] ** -0.5
    return (rows @ keys.mT).softmax(-1) @ values


_ARRANGEMENTS = {"sdpa, enable_gqa": _grouped, "sdpa, folded": _folded, "matmul, folded": _products}


def run(settings: Settings) -> Iterator[Table]:
    tokens, size = settings.rows or 32_768, settings.dim or 128
    random = torch.Generator().manual_seed(0)
    queries = torch.randn(1, _QUERY_HEADS, 1, size, generator=random)
    keys, values = torch.randn(2, 1, _KV_HEADS, tokens, size, generator=random)

    jobs: dict[tuple[str, int], Callable[[], object]] = {}
    for bits in settings.bits or [4]:
        cache = rotaq.KVCache(_KV_HEADS, size, bits, bits)
        for repeats in range(1, 5):
            cache.append(keys[0], values[0])
            if repeats in (1, 4):
                jobs[f"rotaq {bits:g}", len(cache)] = partial(cache.copy().attend, queries[0])
    for kind in _TYPES if settings.peers is None else ():
        tensors = [tensor.to(kind) for tensor in (queries, keys, values)]
        for name, arrangement in _ARRANGEMENTS.items():
            jobs[f"{kind} {name}", tokens] = partial(arrangement, *tensors)

    interleaved(jobs, 1)
    times = interleaved(jobs, settings.rounds)
    ours = next(iter(times.values()))
    columns = {"attention": "", "tokens": ",d", "ms": ".2f", "ns a token": ".1f"}
    note = (
        "Gaussian keys, so no page can be skipped. Folded: a group's heads are rows of one query. "
        f"torch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}."
    )
    title = f"One step: {_QUERY_HEADS} query heads on {_KV_HEADS}, size {size}"
    table = Table(title, {**columns, "our speed-up": ".2f"}, note)
    for (name, count), time in times.items():
        ratio = time / ours if count == tokens else None
        table.add(name, count, 1e3 * time, 1e9 * time / count, ratio)
    yield table
