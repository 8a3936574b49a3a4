"""Judges KV caches on a model, for `rotaq kv-eval` and the benchmarks."""

import rotaq.transformers  # noqa: F401  (It says what to install if torch is missing.)
