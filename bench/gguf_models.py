"""Models for llama.cpp: random ones of a few architectures, and a converted Llama."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[Any]]

_SPECIAL = ["<unk>", "<s>", "</s>"]
VOCABULARY = [*_SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))]
_FRESH_ROWS = 512  # A larger matrix repeats these, which costs the same to multiply by.


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    kv_heads: int
    hidden: int

    @property
    def head_size(self) -> int:
        return self.width // self.heads


def write_random(path: Path, architecture: str, shape: Shape, kind: str = "F32") -> None:
    """`architecture` is llama; refact (ALiBi); gemma2 (a window of 300, and soft-capping); gpt-oss
    (the window, and sink logits); or lfm2 (every other layer is recurrent). Tokens are bytes."""
    chance = np.random.default_rng(0)
    weights: Weights = {}

    def add(name: str, *size: int, gain: float = 1) -> None:
        fresh = (min(size[0], _FRESH_ROWS), *size[1:])
        values = chance.standard_normal(fresh, np.float32) * np.float32(gain / size[-1] ** 0.5)
        packed = _packed(values, kind) if len(size) == 2 else values
        weights[name] = np.resize(packed, (size[0], *packed.shape[1:]))

    width, hidden = shape.width, shape.hidden
    kv_width = shape.kv_heads * shape.head_size
    projections = {"q": width, "k": kv_width, "v": kv_width, "output": width}
    norms = {
        "gemma2": ["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"],
        "gpt-oss": ["attn_norm", "post_attention_norm"],
    }.get(architecture, ["attn_norm", "ffn_norm"])
    add("token_embd.weight", len(VOCABULARY), width, gain=1 if architecture == "gemma2" else 3)
    last_norm = "token_embd_norm" if architecture == "lfm2" else "output_norm"
    weights[f"{last_norm}.weight"] = np.ones(width, np.float32)
    for layer in range(shape.layers):
        at = f"blk.{layer}"
        weights |= {f"{at}.{norm}.weight": np.ones(width, np.float32) for norm in norms}
        if architecture == "lfm2" and layer % 2 == 0:
            add(f"{at}.shortconv.conv.weight", width, 3)
            add(f"{at}.shortconv.in_proj.weight", 3 * width, width)
            add(f"{at}.shortconv.out_proj.weight", width, width)
        else:
            for name, rows in projections.items():
                # Larger queries and keys make attention choosy, so that a wrong cache shows.
                add(f"{at}.attn_{name}.weight", rows, width, gain=1.5 if name in "qk" else 1)
                if architecture == "gpt-oss":
                    add(f"{at}.attn_{name}.bias", rows)
            for name in "qk" if architecture == "lfm2" else "":
                weights[f"{at}.attn_{name}_norm.weight"] = np.full(shape.head_size, 1.5, "f")
        sizes = {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
        if architecture == "gpt-oss":
            weights[f"{at}.attn_sinks.weight"] = np.linspace(5, 9, shape.heads, dtype="f")
            add(f"{at}.ffn_gate_inp.weight", 2, width)
            add(f"{at}.ffn_gate_inp.bias", 2)
        for name, size in sizes.items():
            if architecture == "gpt-oss":
                add(f"{at}.ffn_{name}_exps.weight", 2, *size)
                add(f"{at}.ffn_{name}_exps.bias", 2, size[0])
            else:
                add(f"{at}.ffn_{name}.weight", *size)
    if architecture == "gpt-oss":
        add("output.weight", len(VOCABULARY), width, gain=2)
    if architecture == "llama":  # Slower rotary frequencies, as Llama 3 has.
        weights["rope_freqs.weight"] = np.linspace(1, 4, shape.head_size // 2, dtype="f")

    writer = _writer(path, architecture, shape)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(VOCABULARY)
    writer.add_token_types([gguf.TokenType.CONTROL] * len(_SPECIAL) + [gguf.TokenType.BYTE] * 256)
    if architecture in ("gemma2", "gpt-oss"):
        writer.add_sliding_window(300)
    if architecture == "gemma2":
        writer.add_attn_logit_softcapping(4)
    if architecture == "gpt-oss":
        writer.add_expert_count(2)
        writer.add_expert_used_count(2)
        writer.add_expert_feed_forward_length(hidden)
    if architecture == "lfm2":
        writer.add_shortconv_l_cache(3)
    _finish(writer, weights, kind)


def write_llama(path: Path, folder: Path, kind: str) -> None:
    """Converts the weights of a plain Llama in Hugging Face's format, without its tokenizer."""
    from safetensors.torch import load_file

    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] != "llama" or config.get("rope_scaling"):
        raise ValueError(f"only a Llama without scaled positions can be converted, not {folder}")
    sizes = "num_hidden_layers hidden_size num_attention_heads num_key_value_heads"
    shape = Shape(*(config[name] for name in [*sizes.split(), "intermediate_size"]))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)
    weights: Weights = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        values = tensor.float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # Rotary pairs become neighbours.
            halves = values.reshape(-1, 2, shape.head_size // 2, shape.width)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        packed = _packed(values, kind) if values.ndim == 2 else values
        weights[str(names.get_name(name, [".weight"]))] = packed
    writer = _writer(path, "llama", shape, config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    _finish(writer, weights, kind)


def _packed(matrix: NDArray[np.float32], kind: str) -> NDArray[Any]:
    return gguf.quantize(matrix, gguf.GGMLQuantizationType[kind])


def _writer(path: Path, architecture: str, shape: Shape, epsilon: float = 1e-5) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(1 << 17)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    alternate = [layer % 2 * shape.kv_heads for layer in range(shape.layers)]
    writer.add_head_count_kv(alternate if architecture == "lfm2" else shape.kv_heads)
    writer.add_layer_norm_rms_eps(epsilon)
    return writer


def _finish(writer: gguf.GGUFWriter, weights: Weights, kind: str) -> None:
    for name, values in weights.items():
        blocks = gguf.GGMLQuantizationType[kind] if values.dtype == np.uint8 else None
        writer.add_tensor(name, values, raw_dtype=blocks)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
