"""One llama.cpp context with some kind of KV cache, through llama-cpp-python's low-level calls."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rotaq import llama_cpp as plugin

llama: Any = import_module("llama_cpp")
_BATCH = 512


@dataclass(frozen=True)
class Kind:
    """`bits` are the plug-in's, which then stands behind the f16 cache."""

    cache_type: str = "f16"
    flash: bool = True
    bits: float | None = None

    def __str__(self) -> str:
        if self.bits is not None:
            return f"rotaq {self.bits:g}"
        keys_only = "" if self.flash or self.cache_type == "f16" else " keys"
        return f"{self.cache_type}{keys_only}, -fa {'on' if self.flash else 'off'}"


STOCK = [Kind(name, flash) for name in ("f16", "q8_0", "q4_0") for flash in (True, False)]


@cache
def _model(path: Path, ours: bool) -> Any:
    import_module("llama_cpp._logger").set_verbose(False)
    llama.llama_backend_init()
    devices = (ctypes.c_void_p * 2)(plugin.device() if ours else None, None)
    options = llama.llama_model_default_params()
    options.devices, options.n_gpu_layers = ctypes.addressof(devices), 999
    if not (model := llama.llama_model_load_from_file(bytes(path), options)):
        raise OSError(f"llama.cpp cannot load {path}")
    return model


class Session:
    """Two sequences that share the cells of one cache, as llama-server's slots do."""

    def __init__(self, path: Path, kind: Kind, tokens: int, threads: int) -> None:
        model = _model(path, kind.bits is not None)
        options = llama.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_ubatch = tokens, _BATCH, _BATCH
        options.n_threads = options.n_threads_batch = threads
        options.n_seq_max, options.kv_unified, options.flash_attn_type = 2, True, int(kind.flash)
        options.type_k = getattr(llama, f"GGML_TYPE_{kind.cache_type.upper()}")
        # llama.cpp quantizes values only under flash attention.
        options.type_v = options.type_k if kind.flash else llama.GGML_TYPE_F16
        with plugin.widths(kind.bits or 4, kind.bits or 4):
            self._context = llama.llama_init_from_model(model, options)
        if not self._context:
            raise OSError(f"llama.cpp cannot make a context with {kind}")
        self._memory = llama.llama_get_memory(self._context)
        self._batch = llama.llama_batch_init(_BATCH, 0, 1)
        self.vocabulary: int = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def close(self) -> None:
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._context)

    def length(self, sequence: int = 0) -> int:
        return llama.llama_memory_seq_pos_max(self._memory, sequence) + 1

    def read(self, ids: Sequence[int]) -> NDArray[Any]:
        """Adds tokens to the first sequence, and returns the logits after the last."""
        for first in range(0, len(ids), _BATCH):
            logits = self.score([ids[first : first + _BATCH]], every=False)
        return logits

    def score(self, sequences: Sequence[Sequence[int]], every: bool = True) -> NDArray[Any]:
        """Adds tokens to each sequence in one batch, and returns all logits, or the last."""
        batch, count = self._batch, sum(map(len, sequences))
        places = (
            (token, number, position)
            for number, ids in enumerate(sequences)
            for position, token in enumerate(ids, self.length(number))
        )
        for i, (token, number, position) in enumerate(places):
            batch.token[i], batch.pos[i] = token, position
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, number
            batch.logits[i] = every or i == count - 1
        batch.n_tokens = count
        if status := llama.llama_decode(self._context, batch):
            raise OSError(f"llama_decode failed with status {status}")
        shape = count if every else 1, self.vocabulary
        return np.ctypeslib.as_array(llama.llama_get_logits(self._context), shape).copy()

    def keep(self, tokens: int, sequence: int = 0) -> None:
        llama.llama_memory_seq_rm(self._memory, sequence, tokens, -1)

    def shift(self, kept: int, dropped: int) -> None:
        llama.llama_memory_seq_rm(self._memory, 0, kept, kept + dropped)
        llama.llama_memory_seq_add(self._memory, 0, kept + dropped, -1, -dropped)

    def save(self) -> Any:
        state = (ctypes.c_uint8 * llama.llama_state_seq_get_size(self._context, 0))()
        llama.llama_state_seq_get_data(self._context, state, len(state), 0)
        return state

    def restore(self, state: Any, sequence: int = 0) -> None:
        if not llama.llama_state_seq_set_data(self._context, state, len(state), sequence):
            raise OSError("llama.cpp cannot restore the state")

    def repeat(self, times: int) -> None:
        """Fills more cells with the first sequence's tokens, in far less time than reading them."""
        state = self.save()
        for _ in range(times - 1):
            self.restore(state, 1)
            llama.llama_memory_seq_cp(self._memory, 1, 0, -1, -1)
            self.keep(0, 1)
