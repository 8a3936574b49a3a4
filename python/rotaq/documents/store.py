"""The store itself."""

import json
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

import rotaq
from rotaq.documents.database import connect
from rotaq.documents.filters import Condition, Filter, fields
from rotaq.documents.journal import Journal

Path = str | os.PathLike[str]
# Listing every row that a broad filter passes costs far more than a search, so a filtered search
# first looks among the best rows overall, up to this many.
_MOST_CANDIDATES = 1000
_AMONG = "row IN (SELECT value FROM json_each(?))"


class Record(NamedTuple):
    id: str
    text: str
    metadata: dict[str, Any]


class Found(NamedTuple):
    """The results of a search, best first."""

    records: list[Record]
    scores: list[float]
    vectors: list[Any]
    """The stored estimates, if they were asked for."""


class DocumentStore:
    """Documents with compressed vectors. Only the codes are held in memory.

    Each change is one durable transaction. Threads may share a store, and processes its file.
    Without a path it lives in a temporary file. `bits` and `metric` are those of `rotaq.Index`;
    by default, those that the file was made with.
    """

    def __init__(
        self, path: Path | None = None, bits: float | None = None, metric: str | None = None
    ) -> None:
        given: dict[str, Any] = {"bits": bits, "metric": metric}
        options = {name: value for name, value in given.items() if value is not None}
        self._metric = rotaq.Index(1, **options).metric  # refuses bad options before any work
        self._path = None if path is None else os.path.abspath(path)
        self._lock = threading.Lock()
        self._db = connect(path)
        self._db.create_function("casefold", 1, lambda value: str(value).casefold())
        self._journal = Journal(self._db, options)
        with self._transaction():
            pass

    def __len__(self) -> int:
        with self._transaction() as index:
            return len(index or ())

    @property
    def metric(self) -> str:
        return self._metric if self._journal.index is None else self._journal.index.metric

    @property
    def nbytes(self) -> int:
        """The memory that the vectors take."""
        with self._transaction() as index:
            return 0 if index is None else index.nbytes

    def upsert(self, records: Sequence[Record], vectors: ArrayLike) -> None:
        """Adds documents, replacing those whose ids exist. Of a repeated id, the last counts."""
        if not records:
            return
        matrix = np.asarray(vectors, np.float32)
        if matrix.ndim != 2 or len(matrix) != len(records):
            raise ValueError(f"{len(records)} documents got vectors of shape {matrix.shape}")
        last = list({record.id: at for at, record in enumerate(records)}.values())
        if len(last) < len(records):
            records, matrix = [records[at] for at in last], matrix[last]
        stored = [_stored(record) for record in records]
        with self._transaction(writes=True):
            (end,) = self._db.execute("SELECT coalesce(max(row) + 1, 0) FROM documents").fetchone()
            old = self._rows_of([record.id for record in records])
            fresh = iter(range(end, end + len(records)))
            rows = [old[id_] if id_ in old else next(fresh) for id_, _, _ in stored]
            self._erase(list(old.values()))
            self._db.executemany(
                "INSERT INTO documents VALUES (?, ?, ?, ?)",
                ((row, *values) for row, values in zip(rows, stored, strict=True)),
            )
            self._db.executemany(
                "INSERT OR IGNORE INTO fields VALUES (?, ?, ?)",
                (
                    (*field, row)
                    for row, record in zip(rows, records, strict=True)
                    for field in fields(record.metadata)
                ),
            )
            self._journal.upsert(rows, matrix)

    def delete(self, ids: Sequence[str] | None = None, filter: Filter | None = None) -> int:
        """Deletes what `get` would return, and says how many."""
        with self._transaction(writes=True):
            rows = self._select(ids, filter)
            self._erase(rows)
            self._journal.remove(rows)
        return len(rows)

    def get(self, ids: Sequence[str] | None = None, filter: Filter | None = None) -> list[Record]:
        """The documents that have one of these ids and pass the filter. None sets no condition."""
        with self._transaction():
            return [self._record(row) for row in self._select(ids, filter)]

    def search(
        self,
        vector: ArrayLike,
        k: int,
        ids: Sequence[str] | None = None,
        filter: Filter | None = None,
        with_vectors: bool = False,
    ) -> Found:
        """The best k of the documents that `get` would return, or all of them."""
        query = np.asarray(vector, np.float32)
        if query.ndim != 1:
            raise ValueError(f"a query is one vector, not an array of shape {query.shape}")
        with self._transaction() as index:
            if not index or k == 0:
                return Found([], [], [])
            best = self._nearest(index, query, k, ids, filter)
            vectors = list(index.reconstruct(list(best))) if with_vectors else []
            return Found([self._record(row) for row in best], list(best.values()), vectors)

    def save(self, path: Path) -> None:
        """Copies the store atomically. It replaces another store, and no other kind of file."""
        if self._path and os.path.exists(path) and os.path.samefile(path, self._path):
            return
        with self._lock, closing(connect(path)) as copy:
            self._db.backup(copy)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _transaction(self, writes: bool = False) -> Iterator[rotaq.Index | None]:
        with self._lock, self._db:  # the connection commits, or after an exception rolls back
            self._db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            self._journal.catch_up()
            yield self._journal.index

    def _nearest(
        self,
        index: rotaq.Index,
        query: NDArray[np.float32],
        k: int,
        ids: Sequence[str] | None,
        filter: Filter | None,
    ) -> dict[int, float]:
        def best(count: int, allow: list[int] | None = None) -> dict[int, float]:
            scores, rows = index.search(query, min(count, len(index)), allow=allow)
            pairs = zip(rows.tolist(), scores.tolist(), strict=True)
            return {row: score for row, score in pairs if row != -1}

        if ids is None and filter is None:
            return best(k)
        count = 3 * k + 8
        while ids is None and count <= _MOST_CANDIDATES:
            candidates = best(count)
            passing = self._passing(filter, list(candidates))
            if len(passing) >= k:
                return {row: candidates[row] for row in passing[:k]}
            if not passing:
                break
            count = 2 * count * k // len(passing)
        return best(k, self._select(ids, filter))

    def _select(self, ids: Sequence[str] | None, filter: Filter | None) -> list[int]:
        return self._passing(filter, None if ids is None else list(self._rows_of(ids).values()))

    def _passing(self, filter: Filter | None, among: list[int] | None) -> list[int]:
        """The rows that pass, of all or in the order of `among`."""
        scope, values = ("1", []) if among is None else (_AMONG, [json.dumps(among)])
        if callable(filter):
            found = self._db.execute(f"SELECT row, metadata FROM documents WHERE {scope}", values)
            rows = [row for row, metadata in found if filter(json.loads(metadata))]
        else:
            condition = Condition({} if filter is None else filter)
            query = f"SELECT json_group_array(row) FROM documents WHERE {scope} AND {condition.sql}"
            if among is not None:
                # Under the same name, so that the condition reads only these rows' fields.
                few = f"SELECT * FROM main.fields WHERE {scope}"
                query, values = f"WITH fields AS MATERIALIZED ({few}) {query}", 2 * values
            rows = json.loads(self._db.execute(query, values + condition.values).fetchone()[0])
        passed = set() if among is None else set(rows)
        return rows if among is None else [row for row in among if row in passed]

    def _rows_of(self, ids: Sequence[str]) -> dict[str, int]:
        if isinstance(ids, str):
            raise TypeError(f"ids is a list of strings, not the string {ids!r}")
        find = "SELECT row FROM documents WHERE id = ?"
        return {id_: row for id_ in ids for (row,) in self._db.execute(find, (id_,))}

    def _record(self, row: int) -> Record:
        find = "SELECT id, text, metadata FROM documents WHERE row = ?"
        id_, text, metadata = self._db.execute(find, (row,)).fetchone()
        return Record(id_, text, json.loads(metadata))

    def _erase(self, rows: list[int]) -> None:
        for table in ("documents", "fields"):
            self._db.execute(f"DELETE FROM {table} WHERE {_AMONG}", (json.dumps(rows),))


def _stored(record: Record) -> tuple[str, str, str]:
    if not isinstance(record.id, str) or not isinstance(record.text, str):
        raise TypeError(f"document {record.id!r}: its id and its text must be strings")
    try:
        return record.id, record.text, json.dumps(record.metadata)
    except TypeError as error:
        raise TypeError(f"document {record.id!r}: its metadata must be JSON ({error})") from None
