"""A k-nearest-neighbour join on a local Spark cluster, beside one index in one process."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import rotaq
from bench import cache
from bench.data import datasets
from bench.settings import Settings, positive
from rotaq.evaluation.dataset import Dataset, Floats, recall
from rotaq.evaluation.timing import interleaved, seconds
from rotaq.imports import require
from rotaq.report import Table

_EXECUTORS = 2
_LIBRARY_BATCH = 10_000  # as Spark's


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--join-queries", type=positive, default=200_000, help="for `spark`")
    parser.add_argument("--shards", type=positive, nargs="+", default=[1, 2], help="for `spark`")


def run(settings: Settings) -> Iterator[Table]:
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    builder = require("pyspark.sql", "spark").SparkSession.builder
    builder = builder.master(f"local-cluster[{_EXECUTORS},1,1536]")
    options = {"spark.executor.memory": "1536m", "spark.sql.shuffle.partitions": _EXECUTORS}
    options |= {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False}
    with builder.config(map=options).getOrCreate() as spark:
        for data in datasets(settings, ["embedding-like"], rows=100_000, dim=384):
            with tempfile.TemporaryDirectory() as folder:
                yield _compare(settings, spark, data, Path(folder))


def _compare(settings: Settings, spark: Any, data: Dataset, folder: Path) -> Table:
    from rotaq.spark import ShardedIndex

    k, count = settings.k[0], settings.join_queries
    truth = cache.neighbours(settings, data, k)
    # The large join asks with the rows themselves, over and over if there are too few.
    many = np.resize(data.rows, (count, data.dim))
    rows = _frame(spark, data.rows, folder / "rows")
    few, asking = _frame(spark, data.queries, folder / "few"), _frame(spark, many, folder / "many")
    columns = {"search": "", "seconds to build": ".1f", "recall": ".4f", "queries/s a core": ",.0f"}
    table = Table(
        f"Joining {count:,} queries with {data}",
        {**columns, "of one thread's": ".2f", f"of {_EXECUTORS} threads'": ".2f"},
        f"Spark reads Parquet, on {_EXECUTORS} executors of one core; the library, an array.",
    )
    one = rotaq.Index(data.dim, metric=data.metric)
    building = seconds(partial(one.add, data.rows))
    found = recall(one.search(data.queries, k)[1], truth)
    table.add("one index", building, found, None, None, None)

    def library(threads: int) -> None:
        rotaq.set_num_threads(threads)
        one.search(many[:_LIBRARY_BATCH], k)

    for shards in settings.shards:
        start = time.perf_counter()
        sharded = ShardedIndex.build(rows, shards=shards, metric=data.metric)
        building = time.perf_counter() - start
        matches = sharded.knn_join(few, k).orderBy("query_id", "rank").toArrow()
        found = recall(matches["id"].to_numpy().reshape(-1, k), truth)
        jobs = {threads: partial(library, threads) for threads in (1, _EXECUTORS)}
        join = sharded.knn_join(asking, k).write.format("noop").mode("overwrite").save
        times = interleaved({**jobs, 0: join}, settings.rounds)
        rate = count / times.pop(0) / _EXECUTORS
        shares = [rate * n * took / min(count, _LIBRARY_BATCH) for n, took in times.items()]
        table.add(f"Spark, shards={shards}", building, found, rate, *shares)
    return table


def _frame(spark: Any, vectors: Floats, folder: Path) -> Any:
    arrow, parquet = require("pyarrow", "spark"), require("pyarrow.parquet", "spark")
    lists = arrow.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    table = arrow.table({"id": np.arange(len(vectors)), "vector": lists})
    folder.mkdir()
    step = -(-len(table) // (2 * _EXECUTORS))
    for start in range(0, len(table), step):
        part = table.slice(start, step)
        parquet.write_table(part, folder / f"{start}.parquet", 20_000, use_dictionary=False)
    return spark.read.parquet(str(folder))
