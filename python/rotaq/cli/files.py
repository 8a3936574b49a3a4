"""Moves vectors between the user's files and an index."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rotaq
from rotaq.report import progress

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from rotaq.readers import Batch


def check_output(path: Path, force: bool, inputs: Sequence[Path] = ()) -> None:
    """Called before the work, so that none is wasted, and again just before the write."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent}")
    if path.exists() and any(path.samefile(other) for other in inputs):
        raise ValueError(f"{path} is also an input; name another output")
    if (path.exists() or path.is_symlink()) and not force:
        raise FileExistsError(f"{path} exists; pass --force to replace it")


def batches(path: Path, reading: dict[str, Any]) -> Iterator[Batch]:
    """Reads behind a progress bar. A file without rows is an error."""
    empty = True
    with progress(f"Reading {path.name}") as advance:
        for batch in rotaq.read(path, **reading):
            empty = False
            yield batch
            advance(batch.progress)
    if empty:
        raise ValueError(f"{path}: it holds no vectors")


def first_rows(path: Path, reading: dict[str, Any], count: int | None = None) -> NDArray[Any]:
    """Up to `count` vectors as one array. Ids and labels are not read."""
    import numpy as np

    parts, held = [], 0
    for batch in batches(path, reading):
        parts.append(batch.vectors)
        held += len(batch.vectors)
        if count is not None and held >= count:
            break
    return np.concatenate(parts)[:count]


def add_file(index: rotaq.Index, path: Path, reading: dict[str, Any], upsert: bool = False) -> int:
    """Returns the number of rows read. Ids and labels take the types that the index has."""
    held = {"id_type": index.id_type if len(index) else None, "label_type": index.label_type}
    reading = {**reading, **{key: kind for key, kind in held.items() if kind}}
    store: Callable[..., None] = index.upsert if upsert else index.add
    count = 0
    for batch in batches(path, reading):
        rows, dim = batch.vectors.shape
        if dim != index.dim:
            raise ValueError(
                f"{path}: its vectors have {dim} values, but the index has {index.dim}"
            )
        if upsert and batch.ids is None:
            raise ValueError(f"{path}: --upsert needs ids; name their column with --id-column")
        try:
            store(batch.vectors, batch.ids, batch.labels)
        except (ValueError, TypeError) as error:
            where = f"{path}, counting from row {count}" if count else f"{path}"
            raise ValueError(f"{where}: {error}") from error
        count += rows
    return count


def parse_key(text: str, kind: str | None, what: str) -> Any:
    """An id or a label from the command line, as the type that the index holds."""
    if kind == "str":
        return text
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"this index has integer {what}s, and {text!r} is not one") from None


def read_ids(path: Path, index: rotaq.Index) -> list[Any]:
    """One id a line; empty lines are skipped."""
    try:
        lines = enumerate(path.read_text("utf-8-sig").split("\n"), 1)
    except UnicodeError:
        raise ValueError(f"{path}: it is not UTF-8 text; save it as that") from None
    ids = []
    for number, line in lines:
        try:
            ids += [parse_key(line.strip(), index.id_type, "id")] if line.strip() else []
        except ValueError as error:
            raise ValueError(f"{path}: line {number}: {error}") from None
    return ids


def parse_label(text: str | None, index: rotaq.Index) -> Any:
    if text is not None and index.label_type is None:
        raise ValueError("this index has no labels; build it with --label-column")
    return None if text is None else parse_key(text, index.label_type, "label")
