"""What runs on the executors: functions from Arrow batches to Arrow batches.

An index travels as pieces: rows of (shard, part, offset, bytes), which are its file cut short.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark import TaskContext

import rotaq

Batches = Iterator[Any]
PIECES = "shard int, part int, offset long, bytes binary"
# Spark sizes its batches by rows, thousands at a time, so a row must be small.
PIECE_BYTES = 2**16
_PIECES_A_BATCH = 256
_RESULTS_A_BATCH = 2**20


def encode(shards: int, dim: int, options: dict[str, Any], batches: Batches) -> Batches:
    """One input partition of (id, vector), as one part of a shard."""
    part = _start_task()
    index = rotaq.Index(dim, **options)
    for batch in filter(len, batches):
        if batch["id"].null_count:
            raise ValueError("a row has no id")
        ids = batch["id"].to_numpy(zero_copy_only=False)
        index.add(_vectors(batch, dim), ids)
    if len(index):
        yield from _pieces(index, part % shards, part)


def merge(batches: Batches) -> Batches:
    """The sorted parts of one shard, as one part."""
    shard = _start_task()
    if index := assemble(batches):
        yield from _pieces(index, shard, 0)


def search_shared(shared: Any, k: int, options: dict[str, Any], batches: Batches) -> Batches:
    """Queries of (id, vector) to (query_id, id, score, rank), with an index that was broadcast."""
    _start_task()
    yield from _matches(shared.value, batches, k, options)


def search_shard(k: int, options: dict[str, Any], batches: Batches) -> Batches:
    """The same, where the sorted pieces of a shard come before the queries."""
    _start_task()
    index = None
    for are_queries, run in groupby(_unmixed(batches), lambda batch: batch["bytes"].null_count > 0):
        if not are_queries:
            index = assemble(run)
        elif index:
            yield from _matches(index, run, k, options)


def assemble(batches: Batches) -> rotaq.Index | None:
    """Merges all the indexes among sorted pieces."""
    merged = None
    for _, pieces in groupby(_rows(batches), lambda row: row[:2]):
        data = bytearray()
        for _, _, piece in pieces:
            data += piece
        index = rotaq.Index.from_bytes(data)
        if merged is None:
            merged = index
        else:
            merged.merge(index)
    return merged


def _start_task() -> int:
    """Keeps to the task's share of the cores, and returns the number of its partition."""
    task = TaskContext.get()
    assert task is not None
    rotaq.set_num_threads(task.cpus())
    return task.partitionId()


def _rows(batches: Batches) -> Iterator[tuple[int, int, bytes]]:
    for batch in batches:
        yield from zip(*(batch[n].to_pylist() for n in ("shard", "part", "bytes")), strict=True)


def _pieces(index: rotaq.Index, shard: int, part: int) -> Batches:
    data = index.to_bytes()
    every = range(0, len(data), PIECE_BYTES)
    for start in range(0, len(every), _PIECES_A_BATCH):
        offsets = every[start : start + _PIECES_A_BATCH]
        yield pa.record_batch(
            {
                "shard": np.full(len(offsets), shard, np.int32),
                "part": np.full(len(offsets), part, np.int32),
                "offset": np.array(offsets, np.int64),
                "bytes": [data[offset : offset + PIECE_BYTES] for offset in offsets],
            }
        )


def _vectors(batch: Any, dim: int) -> NDArray[Any]:
    """Errors name a row by its id, since its place in a batch means nothing to the user."""
    lengths = pc.list_value_length(batch["vector"]).fill_null(0).to_numpy()
    for row in np.flatnonzero(lengths != dim)[:1]:
        raise ValueError(f"the vector of {batch['id'][row]} has {lengths[row]} values, not {dim}")
    vectors = batch["vector"].flatten().to_numpy(zero_copy_only=False).reshape(-1, dim)
    for row in np.flatnonzero(~np.isfinite(vectors).all(axis=1))[:1]:
        raise ValueError(f"the vector of {batch['id'][row]} has null, NaN or infinity")
    return vectors


def _unmixed(batches: Batches) -> Batches:
    """Cuts the batch in two where the pieces end and the queries begin."""
    for batch in batches:
        pieces = len(batch) - batch["bytes"].null_count
        yield from filter(len, (batch.slice(0, pieces), batch.slice(pieces)))


def _matches(index: rotaq.Index, batches: Batches, k: int, options: dict[str, Any]) -> Batches:
    k = min(k, len(index))
    step = max(1, _RESULTS_A_BATCH // k)
    for queries in (b.slice(at, step) for b in batches for at in range(0, len(b), step)):
        scores, ids = index.search(_vectors(queries, index.dim), k, **options)
        asker, place = np.divmod(np.arange(scores.size, dtype=np.int32), np.int32(k))
        yield pa.record_batch(
            {
                "query_id": queries["id"].take(asker),
                "id": ids.ravel(),
                "score": scores.ravel(),
                "rank": place + np.int32(1),
            }
        )
