"""rotaq.cuda on a GPU, or on the emulated device, whose memory is the host's."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from tiny_models import random_ids, tiny_model, torch, transformers

import rotaq
from rotaq import cuda
from rotaq.transformers import CompressedCache, device

EMULATED = cuda.is_available() and cuda._native.DLPACK_DEVICE == 1
DEVICE = torch.device("cpu") if EMULATED else torch.device("cuda", 0)
fine_cache = partial(CompressedCache, key_bits=8, value_bits=8, exact_first=1, exact_recent=2)


@pytest.fixture
def gpu(monkeypatch):
    if not cuda.is_available():
        pytest.skip("needs the GPU back end and a device")
    if EMULATED:
        monkeypatch.setattr(cuda, "_choose", lambda device: DEVICE)
        monkeypatch.setattr(cuda, "_stream", lambda device: 0)
        monkeypatch.setattr(device, "on_gpu", lambda tensor: True)
    with torch.no_grad():
        yield


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def error(seen, right):
    right = torch.as_tensor(right).float().cpu()
    return float((seen.float().cpu() - right).norm() / right.norm())


def test_without_the_back_end_or_a_device_the_error_says_so(monkeypatch):
    if not cuda.is_available():
        with pytest.raises(RuntimeError, match=r"built without|finds no GPU"):
            cuda.Quantizer(rotaq.Quantizer(64))
    monkeypatch.setattr(cuda, "_native", None)
    assert not cuda.is_available()
    with pytest.raises(RuntimeError, match="ROTAQ_CUDA=ON"):
        cuda.KVCache(rotaq.KVCache(1, 64))


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_codes_are_the_cpus(gpu, kind):
    quantizer = rotaq.Quantizer(96, 3.5, center=randn(96, seed=1))
    encoder = cuda.Quantizer(quantizer)
    x = randn(96, 96).to(kind)
    for view in (
        lambda t: t[:9],
        lambda t: t[::7],
        lambda t: t.T[:3],
        lambda t: t[0],
        lambda t: t[:0],
    ):
        codes = encoder.encode(view(x.to(DEVICE)))
        assert codes.device == DEVICE
        np.testing.assert_array_equal(
            codes.cpu(), quantizer.encode(view(x).contiguous()), strict=True
        )


def test_any_array_with_dlpack_is_read_in_place(gpu):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    x = randn(4, 64).to(DEVICE)
    assert cuda._floats(Foreign(x), DEVICE, "x").data_ptr() == x.data_ptr()
    encoder = cuda.Quantizer(rotaq.Quantizer(64))
    assert torch.equal(encoder.encode(Foreign(x)), encoder.encode(x))


def test_search_finds_what_the_cpu_finds(gpu):
    index = rotaq.Index(128, metric="l2")
    x = randn(500, 128)
    index.add(x, ids=range(1000, 1500))
    moved = cuda.Index(index)
    assert len(moved) == 500 and moved.nbytes > 500 * 64
    for queries in (x[:12], x[7]):
        scores, ids = moved.search(queries.to(DEVICE), k=3)
        right_scores, right_ids = index.search(queries, k=3, exhaustive=True)
        np.testing.assert_array_equal(ids.cpu(), right_ids)
        np.testing.assert_allclose(scores.cpu(), right_scores, atol=0.1)


def test_bad_arguments_are_named(gpu):
    encoder = cuda.Quantizer(rotaq.Quantizer(64))
    cache = cuda.KVCache(rotaq.KVCache(1, 64))
    x = randn(1, 3, 64).to(DEVICE)
    spoiled = x.clone()
    spoiled[0, 2, 5] = torch.nan
    for kind, words, call in [
        (TypeError, "must be an array", lambda: encoder.encode([1.0] * 64)),
        (TypeError, "real numbers", lambda: encoder.encode(x[0] * 1j)),
        (ValueError, "must be on", lambda: encoder.encode(x[0].to("meta"))),
        (ValueError, "got 3 axes", lambda: encoder.encode(x)),
        (ValueError, "must have 64 values", lambda: encoder.encode(x[0, :, :9])),
        (ValueError, "row 2 has NaN at column 5", lambda: encoder.encode(spoiled[0])),
        (ValueError, "k must be", lambda: cuda.Index(rotaq.Index(64)).search(x[0], k=10**12)),
        (TypeError, "takes an Index", lambda: cuda.Index(x)),
        (ValueError, "multiple of 16", lambda: cuda.KVCache(rotaq.KVCache(1, 72))),
        (ValueError, "token 2 have NaN", lambda: cache.append(x, spoiled)),
        (ValueError, "got 2 axes", lambda: cache.append(x[0], x[0])),
        (ValueError, "has only 0", lambda: cache.attend(x)),
        (TypeError, "booleans", lambda: cache.extend(x, x, x, mask=torch.ones(3))),
        (ValueError, "window must", lambda: cache.extend(x, x, x, window=-1)),
        (ValueError, "no caches", lambda: cuda.attend([], x[None])),
        (TypeError, "cuda.KVCache", lambda: cuda.attend([rotaq.KVCache(1, 64)], x[None])),
        (ValueError, "cannot keep", lambda: cache.crop(1)),
    ]:
        with pytest.raises(kind, match=words):
            call()
    assert len(cache) == 0


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16, torch.float16])
def test_a_cache_behaves_as_on_the_cpu(gpu, kind):
    host = rotaq.KVCache(2, 64, exact_recent=16, value_dim=96)
    cache = cuda.KVCache(host)
    # As a model has them: by token, then head.
    arrays = [randn(170, *shape).to(kind).transpose(0, 1) for shape in [(4, 64), (2, 64), (2, 96)]]
    queries, keys, values = (array[:, :168] for array in arrays)
    host.append(keys, values, queries)
    cache.append(keys.to(DEVICE), values.to(DEVICE), queries.to(DEVICE))
    options = {"softcap": 5, "sinks": [1, 2, 3, 4], "mask": np.arange(150) % 3 != 0}
    out = cache.extend(*(array.to(DEVICE)[:, 168:] for array in arrays), **options)
    assert out.dtype == kind
    assert error(out, host.extend(*(array[:, 168:] for array in arrays), **options)) < 0.03
    for same in (cache, copy.deepcopy(cache), pickle.loads(pickle.dumps(cache))):
        assert same.to_bytes() == host.to_bytes()
    assert cuda.KVCache.total_nbytes([cache, cache.copy()]) < cache.nbytes + 1000


def test_logits_of_a_batch_with_two_lengths(gpu):
    keys, queries = randn(2, 1, 201, 64), randn(2, 2, 1, 64, seed=1)
    caches = [cuda.KVCache(rotaq.KVCache(1, 64, exact_recent=0)) for _ in range(2)]
    cuda.append(caches, keys.to(DEVICE), keys.to(DEVICE))
    caches[1].crop(100)
    logits = cuda.logits(caches, queries.to(DEVICE), scale=1)
    assert logits.shape == (2, 2, 1, 201) and logits[1, ..., 100:].isneginf().all()
    for cache, query, seen in zip(caches, queries, logits, strict=True):
        decoded = torch.from_numpy(cache.to_host().decode()[0])
        assert error(seen[..., : len(cache)], query @ decoded.mT) < 1e-3


def test_pytorchs_streams_and_graphs(gpu):
    if EMULATED:
        pytest.skip("PyTorch has no streams on the emulated device")
    keys, queries = randn(1, 900, 64).to(DEVICE), randn(4, 1, 64).to(DEVICE)
    cache = cuda.KVCache(rotaq.KVCache(1, 64))
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        cache.append(keys, keys, check=False)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = cache.attend(queries)
    cache.append(keys.flip(1), keys, check=False)
    graph.replay()
    assert error(out, cache.attend(queries)) < 1e-3


def model_on_device(family, **changes):
    settings = {"head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    return tiny_model(family, **settings, initializer_range=0.1, **changes).to(DEVICE)


def read(model, cache, ids, sizes, mask):
    logits, end = [], cache.get_seq_length()
    for chunk in ids.split(sizes, dim=1):
        end += chunk.shape[1]
        logits.append(model(chunk, cache=cache, attention_mask=mask[:, :end]).logits)
    return torch.cat(logits, dim=1)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss"])
@pytest.mark.parametrize(
    "hidden", [slice(0), slice(20), slice(50, 60)], ids=["none", "left", "gap"]
)
def test_a_model_gives_its_usual_logits(gpu, monkeypatch, family, hidden):
    model, ids = model_on_device(family), random_ids(122, batch=2).to(DEVICE)
    mask = torch.ones_like(ids)
    mask[1, hidden] = 0
    batches, extend = [], cuda.extend
    monkeypatch.setattr(
        cuda, "extend", lambda c, *a, **k: batches.append(len(c)) or extend(c, *a, **k)
    )
    sizes = [100, 20, 1, 1]
    right = read(model, transformers.DynamicCache(config=model.config), ids, sizes, mask)
    seen = read(model, cache := fine_cache(model), ids, sizes, mask)
    assert error(seen[mask == 1], right[mask == 1]) < 0.02
    assert error(seen[:, -2:], right[:, -2:]) < 0.02
    assert all(isinstance(row.cache, cuda.KVCache) for layer in cache.layers for row in layer.rows)
    # Only new padding, or a gap in a sliding layer, takes the rows one by one.
    whole = {0: 8, 20: 6, 60: 6 if family == "llama" else 3}
    assert batches.count(2) == whole[hidden.stop]


def test_beams_and_a_saved_cache_follow_the_model(gpu, tmp_path):
    model, ids = model_on_device("llama"), random_ids(80).to(DEVICE)
    options = {"max_new_tokens": 4, "num_beams": 2, "do_sample": False}
    right = model.generate(ids, **options)
    assert torch.equal(model.generate(ids, cache=fine_cache(model), **options), right)

    model(ids, cache=(cache := CompressedCache(model, exact_recent=4)))
    cache.save(tmp_path / "cache")
    loaded = CompressedCache.load(tmp_path / "cache", model)
    assert cache.nbytes > 0
    assert torch.equal(
        model(ids[:, :1], cache=loaded).logits, model(ids[:, :1], cache=cache).logits
    )


def test_every_part_of_the_benchmark_gives_a_table(gpu, monkeypatch):
    from bench.cases import gpu as case
    from bench.settings import Settings

    small = {"_QUERY_HEADS": 2, "_KV_HEADS": 1, "_LAYERS": 1, "_REPEATS": 1, "_NEW_TOKENS": 2}
    small["_LLAMA_8B"] = model_on_device("llama", num_hidden_layers=1).config.to_diff_dict()
    del small["_LLAMA_8B"]["model_type"]
    for name, value in {**small, "_DEVICE": DEVICE}.items():
        monkeypatch.setattr(case, name, value)
    if EMULATED:
        monkeypatch.setattr(case, "_captured", lambda *jobs: lambda: [job() for job in jobs])
        for name in ("synchronize", "get_device_name"):
            monkeypatch.setattr(torch.cuda, name, str)
    sizes = {"rows": 200, "dim": 64, "queries": 1, "bits": None, "k": [10], "rounds": 1}
    tables = list(case.run(Settings(parts=case._PARTS, **sizes)))
    assert [len(table.rows) > 0 for table in tables] == [True] * 5
    assert tables[3].rows[0]["recall"] >= 0.7
