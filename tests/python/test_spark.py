"""ShardedIndex on a cluster of two executor processes."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.functions import array_to_vector
from pyspark.sql import SparkSession

import rotaq
from rotaq.evaluation.dataset import recall
from rotaq.evaluation.synthetic import generate
from rotaq.spark import ShardedIndex, workers

DATA = generate("embedding-like", 6000, 96, queries=1000)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        quick_start = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        settings = {
            "spark.master": "local-cluster[2,1,1024]",
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.execution.arrow.maxRecordsPerBatch": "300",
            "spark.stage.maxConsecutiveAttempts": "8",
            "spark.shuffle.io.maxRetries": "0",
            "spark.driver.extraJavaOptions": quick_start,
            "spark.executor.extraJavaOptions": quick_start,
        }
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session


def frame(spark, vectors, ids=None):
    lists = pa.array(list(vectors))
    ids = np.arange(len(vectors)) if ids is None else ids
    return spark.createDataFrame(pa.table({"id": ids, "vector": lists})).repartition(4, "id")


def as_matrix(matches, column, k):
    table = matches.toArrow().sort_by([("query_id", "ascending"), ("rank", "ascending")])
    assert table["rank"].to_pylist() == list(range(1, k + 1)) * (len(table) // k)
    return table[column].to_numpy().reshape(-1, k)


@pytest.fixture(scope="module")
def sharded(spark):
    return ShardedIndex.build(frame(spark, DATA.rows), shards=3)


def test_the_join_has_the_recall_of_one_index(spark, sharded):
    found = as_matrix(sharded.knn_join(frame(spark, DATA.queries), tasks=4), "id", 10)
    one = rotaq.Index(DATA.dim)
    one.add(DATA.rows)
    truth = DATA.neighbours(10)
    assert recall(found, truth) >= recall(one.search(DATA.queries)[1], truth) - 0.005
    assert sorted(sharded.collect().ids()) == list(range(len(DATA.rows)))


def test_the_order_within_a_partition_changes_no_code(spark):
    """Spark gives a shuffled partition in another order when it computes it again."""
    rows = frame(spark, DATA.rows[:2000])
    both = [rows.sortWithinPartitions("id", ascending=up).localCheckpoint() for up in (True, False)]
    first, second = (ShardedIndex.build(each, shards=1).collect() for each in both)
    assert (first.reconstruct(range(2000)) == second.reconstruct(range(2000))).all()


def test_string_ids_distances_and_ml_vectors_through_files(spark, tmp_path):
    names = [f"row-{row}" for row in range(7)]
    rows = frame(spark, DATA.rows[:7], names).select(array_to_vector("vector").alias("v"), "id")
    ShardedIndex.build(rows, vector="v", metric="l2", bits=8).save(str(tmp_path / "index"))
    loaded = ShardedIndex.load(spark, str(tmp_path / "index"))
    assert (loaded.shards, loaded.dim, loaded.metric) == (1, DATA.dim, "l2")
    found = as_matrix(loaded.knn_join(rows, k=50, vector="v"), "id", 7)
    assert list(found[:, 0]) == names


def test_bad_arguments_are_refused_on_the_driver(spark, sharded):
    rows = frame(spark, DATA.rows[:3])
    with pytest.raises(TypeError, match="not arrays of numbers"):
        ShardedIndex.build(rows, vector="id")
    with pytest.raises(TypeError, match="not integers or strings"):
        ShardedIndex.build(rows, id="vector")
    with pytest.raises(ValueError, match="k must be at least 1"):
        sharded.knn_join(rows, k=0)
    with pytest.raises(rotaq.FormatError):
        ShardedIndex(rows)


@pytest.mark.parametrize(
    ("vector", "cause"), [(None, "0 values"), ([1.0], "1 values"), ([1.0, None], "null")]
)
def test_a_bad_vector_is_named_by_its_id(vector, cause):
    batch = pa.record_batch({"id": ["good", "bad"], "vector": [[1.0, 2.0], vector]})
    with pytest.raises(ValueError, match=f"of bad has {cause}"):
        workers._vectors(batch, 2)


def test_losing_an_executor_changes_no_result(spark, sharded, tmp_path):
    queries = frame(spark, DATA.queries)
    expected = as_matrix(sharded.knn_join(queries, exhaustive=True), "id", 10)
    mark = tmp_path / "killed"

    def kill_my_executor_once(batches):
        try:
            mark.touch(exist_ok=False)
        except FileExistsError:
            yield from batches
            return
        # This worker's parent is PySpark's daemon, which the executor started.
        executor = int(Path(f"/proc/{os.getppid()}/stat").read_text().rsplit(")")[-1].split()[1])
        assert b"ExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_bytes()
        mark.write_text(str(executor))
        os.kill(executor, signal.SIGKILL)

    matches = sharded.knn_join(queries, exhaustive=True)
    # By this stage each executor holds cached shards and shuffle files, which die with it.
    found = as_matrix(matches.mapInArrow(kill_my_executor_once, matches.schema), "id", 10)
    assert not Path(f"/proc/{int(mark.read_text())}/cmdline").exists()
    assert (found == expected).all()
