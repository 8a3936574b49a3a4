"""Reads vectors, with their ids and labels, from the files that people have."""

import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from rotaq.readers.arrays import read_hdf5, read_npz, read_safetensors
from rotaq.readers.arrow import read_arrow, read_parquet
from rotaq.readers.batch import Batch, Options
from rotaq.readers.json_rows import read_json
from rotaq.readers.lines import DECOMPRESSORS
from rotaq.readers.matrices import read_bin, read_faiss, read_npy, read_vecs
from rotaq.readers.text import read_text

__all__ = ["FORMATS", "Batch", "read"]

Reader = Callable[[Path, Options], Iterator[Batch]]

FORMATS: dict[str, Reader] = {
    "npy": read_npy,
    "npz": read_npz,
    "fvecs": partial(read_vecs, "<f4"),
    "bvecs": partial(read_vecs, "u1"),
    "fbin": partial(read_bin, "<f4"),
    "u8bin": partial(read_bin, "u1"),
    "i8bin": partial(read_bin, "i1"),
    **dict.fromkeys(("hdf5", "h5"), read_hdf5),
    **dict.fromkeys(("parquet", "pq"), read_parquet),
    **dict.fromkeys(("arrow", "feather"), read_arrow),
    "safetensors": read_safetensors,
    **dict.fromkeys(("faiss", "index"), read_faiss),
    **dict.fromkeys(("jsonl", "ndjson", "json"), read_json),
    **dict.fromkeys(("csv", "tsv", "txt", "vec"), read_text),
}


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    column: str | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    id_type: str | None = None,
    label_type: str | None = None,
    batch_size: int | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    queries: bool = False,
) -> Iterator[Batch]:
    """Yields the rows of a file in batches, so that it may be larger than memory.

    Args:
        format: One of `FORMATS`. By default, the file's extension.
        column: The column or array with the vectors; in a text table also "FIRST:LAST".
        id_column, label_column: By default those named "id" and "label". "" reads none.
        id_type, label_type: "int" or "str". By default the first batch decides.
        batch_size: The most rows in a batch. By default, up to 16 MiB of float32.
        header, decimal: Whether a text table has a header, and its decimal mark, where the
            file leaves that open.
        encoding: Of a text file. The default is UTF-8, with or without a byte-order mark.
        queries: Of an ann-benchmarks file, read "test" instead of "train".

    Raises:
        ValueError: While iterating, with the file, the row and the cause.
    """
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"read: batch_size must be at least 1, not {batch_size}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"read: decimal must be '.' or ',', not {decimal!r}")
    if not {id_type, label_type} <= {None, "int", "str"}:
        raise ValueError("read: id_type and label_type must be 'int', 'str' or None")
    file = Path(path)
    if not stat.S_ISREG(file.stat().st_mode):
        raise ValueError(f"{file}: it is not a regular file")
    keys = id_column, label_column, id_type, label_type
    options = Options(column, *keys, batch_size, header, decimal, encoding, queries)
    return _naming_the_file(_reader(file, format), file, options)


def _reader(path: Path, format: str | None) -> Reader:
    compressed = path.suffix.lower() in DECOMPRESSORS
    name = format or (path.with_suffix("") if compressed else path).suffix
    reader = FORMATS.get(name.lower().removeprefix("."))
    if reader is None:
        raise ValueError(f"{path}: unknown format; pass --format with one of {', '.join(FORMATS)}")
    if compressed and reader not in (read_text, read_json):
        raise ValueError(f"{path}: only text is read compressed; decompress it first")
    return reader


def _naming_the_file(reader: Reader, path: Path, options: Options) -> Iterator[Batch]:
    try:
        if not path.stat().st_size:
            raise ValueError("it is empty")
        yield from reader(path, options)
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:  # each format's library has its own types for a damaged file
        raise ValueError(f"{path}: {error}") from error
