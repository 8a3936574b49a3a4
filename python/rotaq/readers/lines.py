"""The lines of a text file, which may be compressed."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
}
# Room for the largest dimension at 250 characters a value.
MAX_LINE = 2**24
# A value costs about 60 bytes as a Python object, so text is read in smaller batches.
TEXT_SHARE = 16


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[tuple[TextIO, Callable[[], float]]]:
    """Yields the text, and a function that tells what share of the file has been read."""
    size = path.stat().st_size
    decompress = DECOMPRESSORS.get(path.suffix.lower(), lambda raw: raw)
    with path.open("rb") as raw, io.TextIOWrapper(decompress(raw), encoding) as text:
        try:
            yield text, lambda: raw.tell() / size
        except UnicodeError as error:
            raise ValueError(
                f"it is not {encoding.removesuffix('-sig')} text; "
                "name its encoding, such as --encoding cp1252 or --encoding utf-16"
            ) from error


def lines_of(text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
        if len(line) == MAX_LINE:
            raise ValueError(f"line {number} is longer than the limit of {MAX_LINE:,} characters")
        if "\0" in line:
            raise UnicodeError
        yield line
