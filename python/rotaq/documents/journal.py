"""A vector index that lives in a table, and so changes in the same transaction as the documents.

The table holds an image of the index, and then the changes made since. When those outweigh the
index, a new image replaces everything, so on average a change costs a fixed multiple of its size.
"""

import sqlite3
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rotaq

_PIECE_BYTES = 2**24  # SQLite's limit on one value is 10^9


class Journal:
    """Every method must be called within a transaction, and `catch_up` first."""

    def __init__(self, db: sqlite3.Connection, options: dict[str, Any]) -> None:
        self._db, self._options = db, options
        self.index: rotaq.Index | None = None
        self._backlog = 0
        # The step and the random tag of the last entry that `index` reflects. After a roll-back,
        # or another process's new image, the table has no such entry, and we start again.
        self._position: tuple[int, int] | None = None

    def catch_up(self) -> None:
        last = self._last()
        if last is not None and last == self._position:
            return
        position, self._position = self._position or (0, 0), None
        if not self._db.execute(
            "SELECT 1 FROM journal WHERE (step, tag) = (?, ?)", position
        ).fetchall():
            self.index, position = None, (0, 0)
        entries = self._db.execute(
            "SELECT kind, rows, data FROM journal WHERE step > ? ORDER BY step", position[:1]
        )
        for kind, group in groupby(entries, lambda entry: entry[0]):
            if kind == "image":
                self._restore(b"".join(data for _, _, data in group))
                continue
            for _, rows, data in group:
                self._apply(kind, np.frombuffer(rows, "<i8"), np.frombuffer(data, "<f4"))
        self._position = last

    def upsert(self, rows: list[int], vectors: NDArray[np.float32]) -> None:
        self._record("upsert", np.array(rows, "<i8"), vectors)

    def remove(self, rows: list[int]) -> None:
        if rows:
            self._record("remove", np.array(rows, "<i8"), np.empty((len(rows), 0), np.float32))

    def _record(self, kind: str, rows: NDArray[np.int64], vectors: NDArray[np.float32]) -> None:
        self._position = None
        is_first = self.index is None
        if self.index is None:
            self.index = rotaq.Index(vectors.shape[1], **self._options)
        self._apply(kind, rows, vectors)
        insert = "INSERT INTO journal (kind, rows, data) VALUES (?, ?, ?)"
        if is_first or self._backlog > self.index.nbytes:
            image = memoryview(self.index.to_bytes())
            self._db.execute("DELETE FROM journal")
            for start in range(0, len(image), _PIECE_BYTES):
                self._db.execute(insert, ("image", None, image[start : start + _PIECE_BYTES]))
            self._backlog = 0
        else:
            step = _PIECE_BYTES // (rows.itemsize + vectors[0].nbytes)
            for start in range(0, len(rows), step):
                part = slice(start, start + step)
                data = vectors[part].astype("<f4").tobytes()
                self._db.execute(insert, (kind, rows[part].tobytes(), data))
        self._position = self._last()

    def _apply(self, kind: str, rows: NDArray[np.int64], values: NDArray[np.float32]) -> None:
        if self.index is None:
            raise rotaq.FormatError("the document store is damaged: its index is missing")
        if kind == "upsert":
            self.index.upsert(values.reshape(len(rows), -1), rows)
        else:
            self.index.remove(rows)
        self._backlog += rows.nbytes + values.nbytes

    def _restore(self, image: bytes) -> None:
        index = rotaq.Index.from_bytes(image)
        for name, value in self._options.items():
            if (held := getattr(index, name)) != value:
                raise ValueError(f"this store was made with {name}={held!r}, not {value!r}")
        self.index, self._backlog = index, 0

    def _last(self) -> tuple[int, int] | None:
        found = self._db.execute("SELECT step, tag FROM journal ORDER BY step DESC LIMIT 1")
        return next(iter(found.fetchall()), None)
