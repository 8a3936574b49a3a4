"""rotaq info and rotaq verify"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from click import command

import rotaq
from rotaq.cli import options as o
from rotaq.report import print_facts


def describe(index: rotaq.Index, path: Path) -> dict[str, Any]:
    size = path.stat().st_size
    return {
        "file": str(path),
        "rows": len(index),
        "dimension": index.dim,
        "bits": index.bits,
        "metric": index.metric,
        "method": index.method,
        "rotation": index.rotation,
        "seed": index.seed,
        "center": index.center,
        "ids": index.id_type,
        "labels": index.label_type,
        "partitions": index.partitions,
        "size bytes": size,
        "float32 bytes": 4 * len(index) * index.dim,
    }


@command()
@o.index_file
@o.json
def info(path: Path, as_json: bool) -> None:
    """Show an index's size and settings."""
    print_facts(describe(rotaq.Index.load(path, mmap=True), path), as_json)


@command()
@o.index_file
@o.json
def verify(path: Path, as_json: bool) -> None:
    """Check every checksum of an index."""
    index = rotaq.Index.load(path, mmap=True)
    index.verify()
    print_facts({"file": str(path), "rows": len(index), "intact": True}, as_json)
