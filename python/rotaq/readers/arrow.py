"""Parquet and Arrow files with a list column."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rotaq.imports import require
from rotaq.readers.batch import Batch, Keys, Options, Places, checked_vectors
from rotaq.readers.columns import KeyColumn, key_columns, vector_column


def read_parquet(path: Path, options: Options) -> Iterator[Batch]:
    parquet = require("pyarrow.parquet", "arrow")
    # Without a buffer size, or with pre-buffering, a whole row group is read at once.
    with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        layout = _Layout(file.schema_arrow, options)
        first = next(file.iter_batches(1, columns=[layout.vectors]), None)
        if first is not None:
            step = options.batch_rows(layout.dim(first))
            parts = file.iter_batches(step, columns=layout.names)
            yield from layout.batches(parts, file.metadata.num_rows)


def read_arrow(path: Path, options: Options) -> Iterator[Batch]:
    """Reads both the file form (Feather) and the stream form (Hugging Face datasets)."""
    arrow = require("pyarrow", "arrow")
    with arrow.memory_map(str(path)) as source:
        is_file = source.read_at(min(6, source.size()), 0) == b"ARROW1"
        reader = arrow.ipc.open_file(source) if is_file else arrow.ipc.open_stream(source)
        layout = _Layout(reader.schema, options)
        if is_file:
            parts = map(reader.get_batch, range(reader.num_record_batches))
            yield from layout.batches(
                parts, require("pyarrow.dataset", "arrow").dataset(path, format="ipc").count_rows()
            )
        else:
            count = sum(part.num_rows for part in reader)
            source.seek(0)
            yield from layout.batches(arrow.ipc.open_stream(source), count)


class _Layout:
    def __init__(self, schema: Any, options: Options) -> None:
        self.options = options
        self.arrow = require("pyarrow", "arrow")
        self.compute = require("pyarrow.compute", "arrow")
        types = self.arrow.types
        elements = {field.name: self._element_type(field.type) for field in schema}
        floats = [name for name, kind in elements.items() if types.is_floating(kind)]
        integers = [name for name, kind in elements.items() if types.is_integer(kind)]
        self.vectors = vector_column(schema.names, floats or integers, options)
        if self.vectors not in floats + integers:
            kind = schema.field(self.vectors).type
            raise ValueError(f"column {self.vectors!r} holds {kind}, not lists of numbers")
        self.ids, self.labels = key_columns(schema.names, options)
        self.names = list({self.vectors, self.ids.name, self.labels.name} - {None})

    def dim(self, part: Any) -> int:
        return int(self._lengths(part, Places.rows(0, part.num_rows))[0])

    def batches(self, parts: Iterable[Any], count: int) -> Iterator[Batch]:
        done = dim = 0
        for part in filter(len, parts):
            dim = dim or self.dim(part)
            step = self.options.batch_rows(dim)
            for start in range(0, len(part), step):
                rows = part.slice(start, step)
                places = Places.rows(done, len(rows))
                done += len(rows)
                keys = [self._keys(column, rows, places) for column in (self.ids, self.labels)]
                yield Batch(self._vectors(rows, dim, places), keys[0], keys[1], done / count)

    def _element_type(self, kind: Any) -> Any:
        kind = getattr(kind, "storage_type", kind)
        types = self.arrow.types
        is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
        return kind.value_type if is_list else self.arrow.null()

    def _lists(self, rows: Any) -> Any:
        column = rows.column(self.vectors)
        return getattr(column, "storage", column)

    def _lengths(self, rows: Any, places: Places) -> NDArray[Any]:
        lengths = self.compute.list_value_length(self._lists(rows)).fill_null(0).to_numpy()
        if not lengths.all():
            raise ValueError(f"{places[int(lengths.argmin())]} has no vector")
        return np.asarray(lengths)

    def _vectors(self, rows: Any, dim: int, places: Places) -> NDArray[Any]:
        lengths = self._lengths(rows, places)
        for row in np.flatnonzero(lengths != dim)[:1]:
            raise ValueError(f"{places[row]} has {lengths[row]} values, but row 0 has {dim}")
        # A null among the values becomes NaN, which is then reported.
        values = self._lists(rows).flatten().to_numpy(zero_copy_only=False)
        return checked_vectors(values.reshape(-1, dim), places)

    def _keys(self, column: KeyColumn, rows: Any, places: Places) -> Keys | None:
        if column.name is None:
            return None
        return column.convert(rows.column(column.name).to_pylist(), places)
