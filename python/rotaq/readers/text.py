"""Tables of text: CSV with any usual separator, and GloVe and word2vec files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rotaq.readers import cells
from rotaq.readers.batch import Batch, Keys, Options, Places, checked_vectors
from rotaq.readers.cells import Row
from rotaq.readers.columns import KeyColumn
from rotaq.readers.layout import Layout
from rotaq.readers.lines import TEXT_SHARE, lines_of, open_text

# The layout is decided from this many lines, or from fewer if they are long.
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 2**18


def read_text(path: Path, options: Options) -> Iterator[Batch]:
    with open_text(path, options.encoding) as (text, progress):
        lines = lines_of(text)
        head = _sample(lines)
        separator = cells.separator(head)
        rows = cells.split(chain(head, lines), separator)
        sample = [next(rows, None) for _ in cells.split(head, separator, strict=False)]
        known = [row for row in sample if row]
        if not known:
            return
        promised = _word2vec_count(known) if separator == cells.SPACE else None
        if promised is not None:
            known = known[1:]
            words = "1" if options.id_column is None else options.id_column
            options = replace(options, column="2:", header=False, id_column=words, id_type="str")
        layout = Layout(known, options)
        has_words = separator == cells.SPACE and not layout.header and layout.ids.name == "1"
        data = (row for row in chain(layout.rows, rows) if not _is_remark(row, layout))
        count = 0
        while chunk := list(islice(data, options.batch_rows(layout.dim, TEXT_SHARE))):
            chunk = [_fitted(row, layout, has_words) for row in chunk]
            places = Places("line", [row.line for row in chunk])
            ids, labels = (_keys(c, chunk, layout, places) for c in (layout.ids, layout.labels))
            count += len(chunk)
            yield Batch(_vectors(chunk, layout, places), ids, labels, progress())
        if promised not in (None, count):
            raise ValueError(f"its first line promises {promised:,} words, but it has {count:,}")


def _sample(lines: Iterator[str]) -> list[str]:
    head: list[str] = []
    filled = size = 0
    for line in lines:
        head.append(line)
        filled += bool(line.strip(" \t\n,;|"))
        size += len(line)
        if filled >= _SAMPLE_LINES or (filled >= 8 and size >= _SAMPLE_CHARACTERS):
            break
    return head


def _word2vec_count(rows: Sequence[Row]) -> int | None:
    """word2vec and fastText begin with the number of words and the dimension."""
    first = rows[0].cells
    if len(rows) < 2 or len(first) != 2 or not all(map(str.isdecimal, first)):
        return None
    fits = len(rows[1].cells) == int(first[1]) + 1
    return (
        int(first[0])
        if fits and (first[1] != "1" or not cells.is_number(rows[1].cells[0]))
        else None
    )


def _is_remark(row: Row, layout: Layout) -> bool:
    """A comment, or the header again where files were joined."""
    comment = row.cells[0].startswith("#") and not any(map(cells.is_numeric, row.cells[1:]))
    return row.cells == layout.header or (comment and sum(map(bool, row.cells)) != layout.width)


def _fitted(row: Row, layout: Layout, has_words: bool) -> Row:
    """The row with exactly the table's number of cells."""
    extra = len(row.cells) - layout.width
    if not extra:
        return row
    if extra > 0 and has_words and not any(map(cells.is_number, row.cells[1 : extra + 1])):
        return Row(row.line, [" ".join(row.cells[: extra + 1]), *row.cells[extra + 1 :]])
    if extra > 0 and not any(row.cells[layout.width :]):
        return Row(row.line, row.cells[: layout.width])
    if extra < 0 and not any(any(other.cells[len(row.cells) :]) for other in layout.rows):
        return Row(row.line, row.cells + [""] * -extra)
    raise ValueError(f"line {row.line} has {len(row.cells)} cells, but others have {layout.width}")


def _vectors(chunk: Sequence[Row], layout: Layout, places: Places) -> NDArray[Any]:
    vectors = np.empty((len(chunk), layout.dim), np.float32)
    with np.errstate(over="ignore"):
        for at, row in enumerate(chunk):
            vectors[at] = _numbers(row, layout)
    return checked_vectors(vectors, places)


def _numbers(row: Row, layout: Layout) -> list[float]:
    if layout.list_column is None:
        texts = [row.cells[column] for column in layout.columns]
    else:
        texts = cells.items(row.cells[layout.list_column])
    if "..." in texts:
        raise ValueError(f"line {row.line} has '...': NumPy shortened it; save tolist() instead")
    if len(texts) != layout.dim:
        raise ValueError(f"line {row.line} has {len(texts)} values, but others have {layout.dim}")
    # Most rows need none of the care that `cells.number` takes.
    if layout.decimal == "." and "_" not in "".join(texts):
        try:
            return list(map(float, texts))
        except ValueError:
            pass
    values = []
    for at, text in enumerate(texts):
        try:
            values.append(cells.number(text, layout.decimal))
        except ValueError:
            column = layout.names[
                layout.columns[at] if layout.list_column is None else layout.list_column
            ]
            cause = f"{text[:40]!r}, not a number like 0{layout.decimal}25," if text else "nothing"
            raise ValueError(f"line {row.line} has {cause} in column {column!r}") from None
    return values


def _keys(column: KeyColumn, chunk: Sequence[Row], layout: Layout, places: Places) -> Keys | None:
    if column.name is None:
        return None
    at = layout.names.index(column.name)
    return column.convert([row.cells[at] for row in chunk], places, text=True)
