"""These tests need GGML_BACKEND_PATH to name the plug-in. docs/llama-cpp.md has the commands."""

from functools import cache

import pytest

from bench.gguf_models import Shape, write_random


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The path of a tiny random model of an architecture."""

    @cache
    def path_of(architecture="llama"):
        path = tmp_path_factory.mktemp(architecture) / "model.gguf"
        write_random(path, architecture, Shape(layers=2, width=128, heads=4, kv_heads=2, hidden=64))
        return path

    return path_of
