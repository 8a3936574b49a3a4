"""JSON Lines, or one JSON array. Each row is a list of numbers, or an object with one."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from rotaq.readers.batch import Batch, Keys, Options, Places, checked_vectors
from rotaq.readers.columns import KeyColumn, key_columns, vector_column
from rotaq.readers.lines import TEXT_SHARE, lines_of, open_text

Record = tuple[int, dict[str, Any]]
# Fields are looked for in this many records, since the first may lack one.
_SAMPLE_RECORDS = 32
_ARRAY_OF_ROWS = re.compile(r"\s*\[\s*[\[{]")


def read_json(path: Path, options: Options) -> Iterator[Batch]:
    with open_text(path, options.encoding) as (text, progress):
        is_array = _ARRAY_OF_ROWS.match(text.read(4096))
        text.seek(0)
        unit, values = ("row", _array(text)) if is_array else ("line", _lines(text))
        records = ((at, row if isinstance(row, dict) else {"vector": row}) for at, row in values)
        sample = list(islice(records, _SAMPLE_RECORDS))
        if not sample:
            return
        names = list(dict.fromkeys(name for _, fields in sample for name in fields))
        field = vector_column(names, _candidates(sample, names), options)
        dim = len(_vector(sample[0], field, unit))
        ids, labels = key_columns(names, options)
        rest = chain(sample, records)
        while chunk := list(islice(rest, options.batch_rows(dim, TEXT_SHARE))):
            places = Places(unit, [number for number, _ in chunk])
            rows = [_vector(record, field, unit, dim) for record in chunk]
            with np.errstate(over="ignore"):
                vectors = checked_vectors(np.array(rows, np.float32), places)
            yield Batch(
                vectors, _keys(ids, chunk, places), _keys(labels, chunk, places), progress()
            )


def _array(text: TextIO) -> Iterator[tuple[int, Any]]:
    try:
        return enumerate(json.load(text))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not one whole JSON array ({error})") from error


def _lines(text: TextIO) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines_of(text), 1):
        try:
            yield from [(number, json.loads(line))] if line.strip() else []
        except json.JSONDecodeError as error:
            cause = f"{error.msg}, at character {error.pos + 1}"
            raise ValueError(f"line {number} is not one whole JSON value ({cause})") from error


def _numbers(value: Any) -> list[float] | None:
    """Databases export a vector as a string that holds the list."""
    if isinstance(value, str) and value.startswith("["):
        try:
            value = json.loads(value)
        except json.JSONDecodeError:
            return None
    is_vector = isinstance(value, list) and value and set(map(type, value)) <= {int, float}
    return value if is_vector else None


def _candidates(sample: list[Record], names: list[str]) -> list[str]:
    """The fields with lists of fractions, or else of whole numbers, or else of anything."""
    numbers = {name: [_numbers(fields.get(name)) or [] for _, fields in sample] for name in names}
    return (
        [name for name in names if float in map(type, chain(*numbers[name]))]
        or [name for name in names if any(numbers[name])]
        or [name for name, value in sample[0][1].items() if isinstance(value, list)]
    )


def _vector(record: Record, field: str, unit: str, dim: int | None = None) -> list[float]:
    number, fields = record
    vector = _numbers(fields.get(field))
    if vector is None:
        shown = json.dumps(fields.get(field))[:40]
        raise ValueError(f"{unit} {number} has no list of numbers in {field!r}, but {shown}")
    if dim not in (None, len(vector)):
        raise ValueError(f"{unit} {number} has {len(vector)} values, but the first row has {dim}")
    return vector


def _keys(column: KeyColumn, chunk: list[Record], places: Places) -> Keys | None:
    if column.name is None:
        return None
    return column.convert([fields.get(column.name) for _, fields in chunk], places)
