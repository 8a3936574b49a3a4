"""A compressed KV cache for llama-cpp-python.

model = rotaq.llama_cpp.load("model.gguf", n_ctx=32768)
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from rotaq import KVCache
from rotaq.imports import require

_BUILD = "docs/llama-cpp.md says how to build it for this llama-cpp-python"
_environment_lock = threading.Lock()


def load(
    model_path: str | os.PathLike[str], key_bits: float = 4, value_bits: float = 4, **options: Any
) -> Any:
    """Returns a `llama_cpp.Llama` whose KV cache is compressed. The options are Llama's.

    The plug-in is the file that GGML_BACKEND_PATH names, or else the one installed with rotaq.
    """
    KVCache(1, 8, key_bits, value_bits)  # Bad widths fail here, and not after the model is read.
    needed = {"n_gpu_layers": -1, "flash_attn": True, "offload_kqv": True}
    for name, value in needed.items():
        if options.get(name, value) != value:
            raise ValueError(f"rotaq.llama_cpp.load: the plug-in needs {name}={value}")
    device()
    with widths(key_bits, value_bits):
        return require("llama_cpp", "llama-cpp").Llama(os.fspath(model_path), **options | needed)


def cache_bytes() -> int:
    """The memory of all the plug-in's caches in this process. No model may be running."""
    device()
    count = ctypes.CDLL(os.fspath(_plugin())).ggml_backend_rotaq_cache_bytes
    count.restype = ctypes.c_size_t
    return count()


@contextmanager
def widths(key_bits: float, value_bits: float) -> Iterator[None]:
    """Contexts that are made meanwhile get these widths. For llama_cpp's low-level calls."""
    given = {"ROTAQ_KEY_BITS": str(key_bits), "ROTAQ_VALUE_BITS": str(value_bits)}
    with _environment_lock:
        before = {name: os.environ[name] for name in given if name in os.environ}
        os.environ.update(given)
        try:
            yield
        finally:
            for name in given:
                del os.environ[name]
            os.environ.update(before)


@cache
def device() -> int:
    """Loads the plug-in, and returns its ggml_backend_dev_t. For llama_cpp's low-level calls."""
    llama = require("llama_cpp", "llama-cpp").llama_cpp._lib  # ggml is found through it.
    llama.ggml_backend_dev_by_name.restype = llama.ggml_backend_load.restype = ctypes.c_void_p
    path = _plugin()
    if not llama.ggml_backend_dev_by_name(b"ROTAQ") and not llama.ggml_backend_load(bytes(path)):
        raise ImportError(f"llama.cpp cannot load {path}; {_BUILD}")
    return llama.ggml_backend_dev_by_name(b"ROTAQ")


@cache
def _plugin() -> Path:
    installed = Path(__file__).with_name("libggml-rotaq.so")
    path = Path(os.environ.get("GGML_BACKEND_PATH") or installed).absolute()
    if not path.is_file():
        raise ImportError(f"the plug-in {path} does not exist; {_BUILD}")
    return path
