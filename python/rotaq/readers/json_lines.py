"""JSON Lines: on each line a list of numbers, or an object with one."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from rotaq.readers.batch import Batch, Keys, Options, Places, checked_vectors
from rotaq.readers.columns import KeyColumn, key_columns, vector_column
from rotaq.readers.lines import TEXT_SHARE, open_lines

Record = tuple[int, dict[str, Any]]
# Fields are looked for in this many records, since the first may lack one.
_SAMPLE_RECORDS = 32


def read_json_lines(path: Path, options: Options) -> Iterator[Batch]:
    with open_lines(path, options.encoding) as (lines, progress):
        records = _records(lines)
        sample = list(islice(records, _SAMPLE_RECORDS))
        if not sample:
            return
        first = sample[0]
        names = list(dict.fromkeys(name for _, fields in sample for name in fields))
        lists = [name for name, value in first[1].items() if _is_vector(value)]
        floats = [name for name in lists if float in map(type, first[1][name])]
        field = vector_column(names, floats or lists, options)
        dim = len(_vector(first, field))
        ids, labels = key_columns(names, options)
        records = chain(sample, records)
        while chunk := list(islice(records, options.batch_rows(dim, TEXT_SHARE))):
            places = Places("line", [number for number, _ in chunk])
            rows = [_vector(record, field, dim) for record in chunk]
            with np.errstate(over="ignore"):
                vectors = checked_vectors(np.array(rows, np.float32), places)
            yield Batch(
                vectors, _keys(ids, chunk, places), _keys(labels, chunk, places), progress()
            )


def _records(lines: Iterable[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except json.JSONDecodeError as error:
            cause = f"{error.msg}, at character {error.pos + 1}"
            raise ValueError(f"line {number} is not one whole JSON value ({cause})") from error
        if isinstance(value, list) and value and isinstance(value[0], list | dict):
            raise ValueError(f"line {number} holds a list of rows; JSON Lines has one row a line")
        yield number, value if isinstance(value, dict) else {"vector": value}


def _is_vector(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and set(map(type, value)) <= {int, float}


def _vector(record: Record, field: str, dim: int | None = None) -> list[float]:
    number, fields = record
    if not _is_vector(fields.get(field)):
        raise ValueError(f"line {number} has no list of numbers in {field!r}")
    vector: list[float] = fields[field]
    if dim not in (None, len(vector)):
        raise ValueError(f"line {number} has {len(vector)} values, but the first row has {dim}")
    return vector


def _keys(column: KeyColumn, chunk: list[Record], places: Places) -> Keys | None:
    if column.name is None:
        return None
    return column.convert([fields.get(column.name) for _, fields in chunk], places)
