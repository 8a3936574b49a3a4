"""Random models that are small enough for tests. Importing this skips a test without torch."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

# Tiny tensors gain nothing from threads, which spin on a busy machine.
torch.set_num_threads(1)

VOCABULARY = 97
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,  # Large, so that attention is far from uniform.
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
_MIXED = {"sliding_window": 90, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "mistral": {"sliding_window": 90},
    "gemma2": {**_MIXED, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 8},
    "gemma3_text": _MIXED,
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gpt_oss": {**_MIXED, "num_local_experts": 2, "num_experts_per_tok": 2},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


def tiny_model(family="llama", seed=0, **changes):
    torch.manual_seed(seed)
    settings = {**_COMMON, **FAMILIES.get(family, {}), **changes}
    config = transformers.AutoConfig.for_model(family, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def random_ids(count, batch=1, seed=0):
    random = torch.Generator().manual_seed(seed)
    return torch.randint(1, VOCABULARY, (batch, count), generator=random)
