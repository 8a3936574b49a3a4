"""A model's cache in one file: a ZIP archive, not compressed further, whose members are

layers.json      the version, and for each layer null, or its options, window and rows' padding
LAYER/ROW.rqkv   the bytes of one KVCache
"""

import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rotaq import FormatError, KVCache
from rotaq.transformers.layer import CompressedLayer
from rotaq.transformers.row import Row

_VERSION = 1


def write(layers: Sequence[Any], path: str | os.PathLike[str]) -> None:
    """Follows symbolic links, and keeps the permissions of a file that exists."""
    path = Path(path).resolve()
    temporary = Path(f"{path}.{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            with zipfile.ZipFile(file, "w") as archive:
                described = [_describe(layer) for layer in layers]
                text = json.dumps(
                    {"version": _VERSION, "layers": described}, default=np.generic.item
                )
                archive.writestr("layers.json", text)
                for index, layer in enumerate(layers):
                    for number, row in enumerate(getattr(layer, "rows", ())):
                        archive.writestr(f"{index}/{number}.rqkv", row.cache.to_bytes())
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _describe(layer: Any) -> dict[str, Any] | None:
    if not isinstance(layer, CompressedLayer):
        return None
    padding = [row.padding.tolist() for row in layer.rows]
    return {"options": layer.options, "window": layer.window, "padding": padding}


def read(layers: Sequence[Any], path: str | os.PathLike[str]) -> None:
    """Fills the empty layers of a cache."""
    with open(path, "rb") as file:
        try:
            saved = _parse(zipfile.ZipFile(file))
        except Exception as error:  # zipfile alone has half a dozen kinds.
            if isinstance(error, MemoryError):
                raise
            message = f"CompressedCache.load: {path} is damaged, or not a saved cache ({error})"
            raise FormatError(message) from error

    def kinds(some: Sequence[Any]) -> list[object]:
        return [isinstance(layer, CompressedLayer) and layer.get_max_length() for layer in some]

    if kinds(saved) != kinds(layers):
        raise ValueError(f"CompressedCache.load: {path} is the cache of a model with other layers")
    for layer, stored in zip(layers, saved, strict=True):
        if stored:
            layer.options, layer.rows = stored.options, stored.rows


def _parse(archive: zipfile.ZipFile) -> list[CompressedLayer | None]:
    contents = json.loads(archive.read("layers.json"))
    if contents["version"] != _VERSION:
        raise ValueError(f"version {contents['version']}, and this rotaq reads {_VERSION}")
    layers: list[CompressedLayer | None] = []
    for index, described in enumerate(contents["layers"]):
        layer = described and CompressedLayer(described["options"], described["window"])
        for number, padding in enumerate(described["padding"] if described else ()):
            cache = KVCache.from_bytes(archive.read(f"{index}/{number}.rqkv"))
            layer.rows.append(Row(cache, np.array(padding, np.int64)))
        layers.append(layer)
    return layers
