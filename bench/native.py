"""Times the same calls from C++, from C and from Python. The first two are in native.cc."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import rotaq
from rotaq.evaluation.dataset import Floats
from rotaq.evaluation.timing import interleaved, seconds

CALLS = ("encode", "decode", "score", "search", "add", "attend")
_LIBRARY = Path(__file__).with_name("bench_native.so")  # the dev preset builds it
_TURN_SECONDS = 0.005  # short turns, and many, since the differences are small


def microseconds(
    rows: Floats,
    batch: int,
    turns: int,
    calls: Sequence[str] = CALLS,
    method: str = "trellis",
    rotation: str = "hadamard",
) -> dict[str, list[float]]:
    """For each call on the first `batch` rows, its time from C++, from C and from Python."""
    tokens = min(len(rows), 256)
    native = ctypes.CDLL(str(_LIBRARY))
    sizes = map(ctypes.c_size_t, (*rows.shape, batch, tokens, rotaq.num_threads()))
    native.prepare(ctypes.c_void_p(rows.ctypes.data), *sizes, method.encode(), rotation.encode())
    python = _python_calls(rows, batch, tokens, method, rotation)
    results = {}
    for name in calls:
        times = 1 + int(_TURN_SECONDS / min(seconds(python[name]), seconds(python[name])))
        arguments = name.encode(), ctypes.c_size_t(times)
        jobs: dict[str, Callable[[], object]] = {
            "C++": partial(native.repeat_in_cpp, *arguments),
            "C": partial(native.repeat_in_c, *arguments),
            "Python": partial(_repeat, python[name], times),
        }
        results[name] = [1e6 * took / times for took in interleaved(jobs, turns).values()]
    return results


def _python_calls(
    rows: Floats, batch: int, tokens: int, method: str, rotation: str
) -> dict[str, Callable[[], object]]:
    some, dim = rows[:batch], rows.shape[1]
    make_index = partial(rotaq.Index, dim, method=method, rotation=rotation)
    quantizer = rotaq.Quantizer(dim, method=method, rotation=rotation)
    index, cache = make_index(), rotaq.KVCache(1, dim)
    codes = quantizer.encode(some)
    index.add(rows)
    cache.append(rows[None, :tokens], rows[None, :tokens])
    return {
        "encode": partial(quantizer.encode, some),
        "decode": partial(quantizer.decode, codes),
        "score": partial(quantizer.prepare(rows[0]).score, codes),
        "search": partial(index.search, some, 10),
        "add": lambda: make_index().add(some),
        "attend": partial(cache.attend, some[:, None]),
    }


def _repeat(call: Callable[[], object], times: int) -> None:
    for _ in range(times):
        call()
