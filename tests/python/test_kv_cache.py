import copy
import pickle

import numpy as np
import pytest

import rotaq


def tokens(count, heads=2, size=32, seed=0):
    return np.random.default_rng(seed).standard_normal((heads, count, size), np.float32)


def reference(queries, keys, values, seen=None, scale=None, softcap=None, sinks=None):
    group = len(queries) // len(keys)
    keys, values = (np.repeat(x, group, axis=0).astype(np.float64) for x in (keys, values))
    logits = queries @ keys.swapaxes(1, 2) * (scale or queries.shape[2] ** -0.5)
    if softcap:
        logits = softcap * np.tanh(logits / softcap)
    if seen is None:
        seen = np.tri(queries.shape[1], keys.shape[1], keys.shape[1] - queries.shape[1], bool)
    weights = np.exp(logits) * seen
    extra = 0 if sinks is None else np.exp(sinks)[:, None, None]
    return weights @ values / (weights.sum(axis=2, keepdims=True) + extra)


def error(seen, right):
    return np.linalg.norm(seen - right) / np.linalg.norm(right)


def filled(count=500, **options):
    cache = rotaq.KVCache(2, 32, **options)
    cache.append(tokens(count, seed=1), tokens(count, seed=2))
    return cache


def test_each_bit_about_halves_the_error():
    queries = tokens(20, heads=8)
    right = reference(queries, tokens(500, seed=1), tokens(500, seed=2))
    errors = [error(filled(key_bits=b, value_bits=b).attend(queries), right) for b in range(2, 9)]
    assert errors[2] < 0.12
    assert all(0.35 < ratio < 0.65 for ratio in np.divide(errors[1:], errors[:-1]))


def test_options_reach_the_kernel():
    cache, queries = filled(key_bits=8, value_bits=8), tokens(5, heads=4)
    mask = np.random.default_rng(0).random((5, 1000))[:, ::2] < 0.5
    options = {"scale": 0.4, "softcap": 2.0, "sinks": np.arange(4.0) + 3}
    out = cache.attend(queries, mask=mask, causal=False, **options)
    assert out.dtype == np.float32
    assert error(out, reference(queries, *cache.decode(), mask, **options)) < 1e-3
    window = np.tri(5, 500, 495, bool) & ~np.tri(5, 500, 495 - 300, bool)
    right = reference(queries, *cache.decode(), window)
    assert error(cache.attend(queries, window=300), right) < 1e-3


def test_extend_sees_its_own_tokens_exactly():
    queries, keys, values = (tokens(400, seed=seed) for seed in range(3))
    out = rotaq.KVCache(2, 32, 2, 2).extend(queries, keys, values)
    assert error(out, reference(queries, keys, values)) < 1e-4


@pytest.mark.parametrize("kind", ["float32", "float16", "bfloat16"])
def test_tensors_of_any_type_and_stride_give_the_codes_of_their_values(kind):
    torch = pytest.importorskip("torch")
    given = torch.from_numpy(tokens(2, heads=300)).to(getattr(torch, kind)).transpose(0, 1)
    direct, converted = rotaq.KVCache(2, 32), rotaq.KVCache(2, 32)
    direct.append(given, given)
    converted.append(*[given.float().contiguous().numpy()] * 2)
    assert direct.to_bytes() == converted.to_bytes()


def test_copies_are_independent():
    cache = filled()
    before = cache.to_bytes()
    for other in cache.copy(), copy.deepcopy(cache), pickle.loads(pickle.dumps(cache)):
        assert other.to_bytes() == before
        other.crop(100)
        other.append(tokens(3), tokens(3))
        assert len(other) == 103
    assert cache.to_bytes() == before


def test_save_and_load(tmp_path):
    cache = filled(key_bits=3.5, method="mse", exact_recent=7)
    cache.save(tmp_path / "a.rqkv")
    loaded = rotaq.KVCache.load(tmp_path / "a.rqkv")
    assert (loaded.key_bits, loaded.method, loaded.exact_recent) == (3.5, "mse", 7)
    assert np.array_equal(loaded.attend(tokens(1)), cache.attend(tokens(1)))
    with pytest.raises(rotaq.FormatError, match="damaged"):
        rotaq.KVCache.from_bytes(cache.to_bytes()[:-1])
    with pytest.raises(FileNotFoundError):
        rotaq.KVCache.load(tmp_path / "absent")


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda c: c.append(tokens(1)[0], tokens(1)), ValueError, "got 2 axes"),
        (lambda c: c.append(tokens(1), tokens(1) * np.inf), ValueError, "infinity"),
        (lambda c: c.append(tokens(1) * 1j, tokens(1)), TypeError, "real numbers"),
        (lambda c: c.attend(tokens(1), mask=np.zeros(500)), TypeError, "booleans"),
        (lambda c: c.extend(*[tokens(1)] * 3, window=-1), ValueError, "negative"),
        (lambda c: c.crop(-1), ValueError, "negative"),
        (lambda c: rotaq.KVCache(2, 32, method="best"), ValueError, "trellis"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, kind, words):
    cache = filled()
    with pytest.raises(kind, match=words):
        call(cache)
    assert cache.to_bytes() == filled().to_bytes()
