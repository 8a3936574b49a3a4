"""The GPU back end beside PyTorch: encoding, logits, a step of attention, generate and search."""

import argparse
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import rotaq
from bench.settings import Settings
from rotaq import cuda
from rotaq.evaluation.timing import interleaved, seconds
from rotaq.report import Table

Job = Callable[[], object]

_DEVICE = torch.device("cuda")
_QUERY_HEADS, _KV_HEADS, _SIZE = 32, 8, 128
_REPEATS = 10  # Of a job between two waits for the device.
_LAYERS = 8  # Caches that take turns, so that none stays in the second-level cache.
_CHUNK, _NEW_TOKENS = 8192, 32
_LLAMA_8B = {
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": _QUERY_HEADS,
    "num_key_value_heads": _KV_HEADS,
    "max_position_embeddings": 1 << 18,
}
_BACK_ENDS = SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--parts", nargs="+", choices=_PARTS, default=list(_PARTS), help="gpu: which"
    )


def run(settings: Settings) -> Iterator[Table]:
    if not cuda.is_available():
        raise ValueError("the case gpu needs the GPU back end and a device; see docs/cuda.md")
    torch.manual_seed(0)
    for part in settings.parts:
        with torch.no_grad():
            table = _PARTS[part](settings, (settings.bits or [4])[0])
        table.note += f" {torch.cuda.get_device_name()}, torch {torch.__version__}."
        yield table
        cuda.release_memory()
        torch.cuda.empty_cache()


def _randn(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=_DEVICE)


def _captured(*jobs: Job) -> Job:
    """A graph of the jobs, which takes Python and the launches out of the time."""
    for job in jobs:
        job()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for job in jobs:
            job()

    def replay(arguments: object = jobs) -> None:  # They must live as long as the graph.
        graph.replay()

    return replay


def _times(jobs: Mapping[str, Job], rounds: int, repeats: int | None = None) -> dict[str, float]:
    count = repeats or _REPEATS

    def finished(job: Job) -> None:
        for _ in range(count):
            job()
        torch.cuda.synchronize()

    waited = {name: partial(finished, job) for name, job in jobs.items()}
    interleaved(waited, 1)
    return {name: time / count for name, time in interleaved(waited, rounds).items()}


def _encode(settings: Settings, bits: float) -> Table:
    x = _randn(settings.rows or 100_000, settings.dim or 1536).float()
    jobs = {}
    for method in ("trellis", "mse"):
        encoder = cuda.Quantizer(rotaq.Quantizer(x.shape[1], bits, method))
        jobs[method] = _captured(partial(encoder.encode, x))
    title = f"Encoding {x.shape[0]:,} x {x.shape[1]} from float32 at {bits:g} bits"
    table = Table(title, {"method": "", "ms": ".3f"}, "The target is 1.3 ms.")
    for method, time in _times(jobs, settings.rounds).items():
        table.add(method, 1e3 * time)
    return table


def _caches(keys: Tensor, values: Tensor, bits: float) -> list[cuda.KVCache]:
    caches = [cuda.KVCache(rotaq.KVCache(_KV_HEADS, _SIZE, bits, bits)) for _ in keys]
    cuda.append(caches, keys, values)
    return caches


def _logits(settings: Settings, bits: float) -> Table:
    columns = {"tokens": ",d", "query heads": "d", "keys": "", "us": ".1f", "our speed-up": ".2f"}
    note = "The target is 7 times float32's speed. The logits are written to memory."
    table = Table(f"Logits of one token on {_KV_HEADS} KV heads, {bits:g} bits", columns, note)
    for tokens in [settings.rows] if settings.rows else [32_768, 131_072]:
        keys = _randn(_LAYERS, _KV_HEADS, tokens, _SIZE)
        caches = _caches(keys, keys, bits)
        for heads in (_KV_HEADS, _QUERY_HEADS):
            queries = _randn(heads, 1, _SIZE)
            jobs = {"rotaq": _captured(*(partial(cache.logits, queries) for cache in caches))}
            for kind in (torch.float32, torch.bfloat16):
                rows = queries.view(_KV_HEADS, -1, _SIZE).to(kind)
                layers = keys.to(kind)
                jobs[f"{kind} q @ k.T"] = _captured(
                    *(partial(torch.bmm, rows, k.mT) for k in layers)
                )
                jobs[f"{kind} k @ q.T"] = _captured(
                    *(partial(torch.bmm, k, rows.mT) for k in layers)
                )
            for name, time in (times := _times(jobs, settings.rounds)).items():
                table.add(tokens, heads, name, 1e6 * time / _LAYERS, time / times["rotaq"])
    return table


def _sdpa(back_end: SDPBackend, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    grouped = queries.shape[1] != keys.shape[1]
    with sdpa_kernel(back_end):
        return scaled_dot_product_attention(queries, keys, values, enable_gqa=grouped)


def _step(settings: Settings, bits: float) -> Table:
    batch, tokens = settings.queries or 8, settings.rows or 32_768
    queries = _randn(batch, _QUERY_HEADS, 1, _SIZE)
    keys, values = _randn(2, batch, _KV_HEADS, tokens, _SIZE)
    caches = _caches(keys, values, bits)
    new = keys[:, :, :1], values[:, :, :1]
    jobs: dict[str, Callable[[], object]] = {
        "rotaq attend": _captured(partial(cuda.attend, caches, queries)),
        "rotaq extend, no graph": partial(
            cuda.extend, [cache.copy() for cache in caches], queries, *new, check=False
        ),
    }
    for back_end in _BACK_ENDS:
        for name, rows in ("gqa", queries), ("folded", queries.view(batch, _KV_HEADS, -1, _SIZE)):
            job = partial(_sdpa, back_end, rows, keys, values)
            try:
                job()
            except RuntimeError:
                continue  # This kernel does not serve these shapes.
            jobs[f"bf16 {back_end.name.lower()}, {name}"] = _captured(job)
    title = f"One step of attention: batch {batch}, {tokens:,} tokens, {bits:g} bits"
    note = "The target is 2.5 times the fastest. Only extend also stores a token, from Python."
    table = Table(title, {"attention": "", "us": ".1f", "our speed-up": ".2f"}, note)
    for name, time in (times := _times(jobs, settings.rounds)).items():
        table.add(name, 1e6 * time, time / times["rotaq attend"])
    return table


def _generate(settings: Settings, bits: float) -> Table:
    import transformers

    from rotaq.transformers import CompressedCache
    from rotaq.transformers.sizes import tensors_in

    config = transformers.AutoConfig.for_model("llama", **_LLAMA_8B)
    with _DEVICE:
        model: Any = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
        ids = torch.randint(config.vocab_size, (1, settings.rows or 131_072))
    model.eval()

    def read(cache: Any, chunk: int) -> None:
        for some in torch.split(ids[:, :-1], chunk, dim=1):
            model(some, cache=cache, logits_to_keep=1)
        torch.cuda.synchronize()

    def generate(cache: Any) -> None:
        length = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS}
        model.generate(ids, cache=cache, do_sample=False, pad_token_id=0, **length)
        cache.crop(-_NEW_TOKENS)

    default, ours = transformers.DynamicCache(config=config), CompressedCache(model, bits, bits)
    # PyTorch's attention is fastest on a whole prompt, which needs no mask.
    prompts = seconds(partial(read, default, ids.shape[1])), seconds(partial(read, ours, _CHUNK))
    sizes = sum(tensor.nbytes for tensor in tensors_in(default.layers)), ours.nbytes
    jobs = {"default": partial(generate, default), f"rotaq {bits:g}": partial(generate, ours)}
    times = _times(jobs, settings.rounds, repeats=1)
    columns = {"cache": "", "prompt seconds": ".1f", "tokens/s": ".1f", "speed-up": ".2f"}
    note = "The target is a speed-up above 1 with 0.3 of the memory."
    title = f"generate after {ids.shape[1]:,} tokens, with random weights shaped like Llama-8B"
    table = Table(title, {**columns, "share of memory": ".3f"}, note)
    for (name, time), prompt, size in zip(times.items(), prompts, sizes, strict=True):
        table.add(name, prompt, _NEW_TOKENS / time, times["default"] / time, size / sizes[0])
    return table


def _search(settings: Settings, bits: float) -> Table:
    rows, dim, k = settings.rows or 1_000_000, settings.dim or 768, settings.k[0]
    x = torch.nn.functional.normalize(_randn(rows, dim).half())
    index = rotaq.Index(dim, bits)
    index.add(x.cpu())
    moved = cuda.Index(index)

    def exact(queries: Tensor) -> Tensor:
        return (queries @ x.T).topk(k).indices

    columns = {"queries": "d", "rotaq ms": ".3f", "fp16 ms": ".3f", "speed-up": ".2f"}
    note = "The target is twice the speed of matmul and topk. The rows are Gaussian."
    table = Table(
        f"Search of {rows:,} x {dim} at {bits:g} bits", {**columns, "recall": ".3f"}, note
    )
    for count in [settings.queries] if settings.queries else [1, 8, 16, 64]:
        queries = _randn(count, dim).half()
        jobs: dict[str, Callable[[], object]] = {
            "ours": partial(moved.search, queries, k),
            "theirs": partial(exact, queries),
        }
        times = _times({name: _captured(job) for name, job in jobs.items()}, settings.rounds)
        ours, theirs = times.values()
        found = (moved.search(queries, k)[1][:, None] == exact(queries)[:, :, None]).any(2)
        table.add(count, 1e3 * ours, 1e3 * theirs, theirs / ours, found.float().mean().item())
    return table


_PARTS: dict[str, Callable[[Settings, float], Table]] = {
    "encode": _encode,
    "logits": _logits,
    "step": _step,
    "search": _search,
    "generate": _generate,
}
