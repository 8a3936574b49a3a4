"""A compressed KV cache for Hugging Face transformers.

model.generate(**inputs, cache=CompressedCache(model))
"""

from rotaq.imports import require

require("torch", "transformers")
require("transformers", "transformers")

from rotaq.transformers.cache import CompressedCache  # noqa: E402

__all__ = ["CompressedCache"]
