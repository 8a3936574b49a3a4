"""What runs on the driver: the plans for building shards and for joining against them."""

from functools import cached_property, partial
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame, SparkSession, Window, types
from pyspark.sql import functions as F

import rotaq
from rotaq.spark import workers

# A task holds one shard, and twice that while it loads it.
_SHARD_BYTES = 2**29
# Broadcasting spares the queries a shuffle, but passes the index through the driver's memory.
_BROADCAST_BYTES = 2**27
_ORDER = ("shard", "part", "offset")


class ShardedIndex:
    """An index in shards, each of which fits in one task's memory. Make it with `build` or `load`.

    `pieces` is the DataFrame that holds it. Its column "bytes" carries the settings as metadata.
    """

    def __init__(self, pieces: DataFrame) -> None:
        self.pieces = pieces
        held = pieces.schema["bytes"].metadata if "bytes" in pieces.columns else {}
        if "rotaq" not in held:
            raise rotaq.FormatError("these rows are not a ShardedIndex")
        self._facts = held["rotaq"]
        self.shards: int = self._facts["shards"]
        self.dim: int = self._facts["dim"]
        self.metric: str = self._facts["metric"]

    @staticmethod
    def build(
        rows: DataFrame,
        vector: str = "vector",
        id: str = "id",
        shards: int | None = None,
        **options: Any,
    ) -> "ShardedIndex":
        """Encodes rows where they lie, so that only codes cross the network, and caches the result.

        Args:
            vector: A column of arrays of numbers, or of Spark ML vectors.
            id: A column of distinct integers or strings.
            shards: By default one for each 512 MiB of codes; fewer search faster. A shard is made
                of whole partitions of `rows`.
            options: Those of `rotaq.Index`, such as `bits` and `metric`.
        """
        id_type = _id_type(rows, id)
        rows = rows.select(F.col(id).cast(id_type).alias("id"), _vectors(rows, vector))
        first = rows.where(F.size("vector") > 0).first()
        if first is None:
            raise ValueError(f"ShardedIndex.build: the column {vector!r} holds no vectors")
        empty = rotaq.Index(len(first.vector), **options)
        if shards is None:
            shards = 1 + int(rows.count() * empty.dim * empty.bits / 8) // _SHARD_BYTES
        _require_positive(shards=shards)
        facts = {"shards": shards, "dim": empty.dim, "metric": empty.metric, "id_type": id_type}
        # Codes depend on the rows' order, which Spark may change when it recomputes a partition.
        pieces = (
            rows.sortWithinPartitions("id")
            .mapInArrow(partial(workers.encode, shards, empty.dim, options), workers.PIECES)
            .repartitionById(shards, "shard")
            .sortWithinPartitions(*_ORDER)
            .mapInArrow(workers.merge, workers.PIECES)
            .persist(StorageLevel.DISK_ONLY)
        )
        try:
            facts["pieces"] = pieces.count()
        except BaseException:
            pieces.unpersist()
            raise
        return ShardedIndex(pieces.withMetadata("bytes", {"rotaq": facts}))

    @staticmethod
    def load(spark: SparkSession, path: str) -> "ShardedIndex":
        index = ShardedIndex(spark.read.parquet(path))
        # Checksums guard each shard, but would not notice that a whole one is gone.
        if index.pieces.count() != index._facts["pieces"]:
            raise rotaq.FormatError(f"{path} is not one whole ShardedIndex; restore its files")
        return index

    def save(self, path: str, overwrite: bool = False) -> None:
        """Writes Parquet files, to any place that Spark can write to."""
        self.pieces.write.parquet(path, "overwrite" if overwrite else "error", compression="none")

    def collect(self) -> rotaq.Index:
        """All shards as one index on the driver, with their codes unchanged."""
        index = workers.assemble(iter(self.pieces.orderBy(*_ORDER).toArrow().to_batches()))
        if index is None:
            raise rotaq.FormatError("this ShardedIndex has lost its rows")
        return index

    def knn_join(
        self,
        queries: DataFrame,
        k: int = 10,
        vector: str = "vector",
        id: str = "id",
        tasks: int | None = None,
        effort: float | None = None,
        exhaustive: bool = False,
    ) -> DataFrame:
        """The k best rows for each query, as (query_id, id, score, rank), with ranks from 1.

        Args:
            id: A column that tells the queries apart.
            tasks: How many to share the work among, each with a copy of one shard. By default,
                the cluster's cores; or one for each partition of the queries, if the index is
                small enough to broadcast.
            effort, exhaustive: As in `Index.search`.
        """
        _require_positive(k=k, tasks=1 if tasks is None else tasks)
        queries = queries.select(F.col(id).alias("id"), _vectors(queries, vector))
        asker = queries.schema["id"].dataType.simpleString()
        schema = f"query_id {asker}, id {self._facts['id_type']}, score float, rank int"
        options = {"effort": effort, "exhaustive": exhaustive}
        is_small = self._facts["pieces"] * workers.PIECE_BYTES <= _BROADCAST_BYTES
        if tasks is None and self.shards == 1 and is_small:
            search = partial(workers.search_shared, self._broadcast, k, options)
            return queries.mapInArrow(search, schema)

        paired = self._pair(queries, tasks or queries.sparkSession.sparkContext.defaultParallelism)
        matches = paired.mapInArrow(partial(workers.search_shard, k, options), schema)
        if self.shards == 1:
            return matches
        best_first = F.asc("score") if self.metric == "l2" else F.desc("score")
        rank = F.row_number().over(Window.partitionBy("query_id").orderBy(best_first, "id"))
        return matches.withColumn("rank", rank).where(F.col("rank") <= k)

    @cached_property
    def _broadcast(self) -> Any:
        return self.pieces.sparkSession.sparkContext.broadcast(self.collect())

    def _pair(self, queries: DataFrame, tasks: int) -> DataFrame:
        """A partition for each shard and group of queries, with the shard's pieces first."""
        groups = -(-tasks // self.shards)
        asking = queries.withColumn("group", F.pmod(F.xxhash64("id"), F.lit(groups)))
        asking = asking.withColumn("shard", _each_below(self.shards))
        copies = self.pieces.withColumn("group", _each_below(groups))
        task = (F.col("shard") * groups + F.col("group")).cast("int")
        return (
            copies.unionByName(asking, allowMissingColumns=True)
            .repartitionById(groups * self.shards, task)
            .sortWithinPartitions(F.col("offset").asc_nulls_last())
        )


def _id_type(rows: DataFrame, name: str) -> str:
    kind = rows.select(name).schema[0].dataType
    if not isinstance(kind, types.IntegralType | types.StringType):
        raise TypeError(f"the ids in {name!r} are {kind.simpleString()}, not integers or strings")
    return "string" if isinstance(kind, types.StringType) else "long"


def _vectors(rows: DataFrame, name: str) -> Column:
    kind = rows.select(name).schema[0].dataType
    if kind.simpleString() == "vector":
        from pyspark.ml.functions import vector_to_array

        return vector_to_array(F.col(name), "float32").alias("vector")
    if not isinstance(kind, types.ArrayType) or not isinstance(kind.elementType, types.NumericType):
        raise TypeError(f"the column {name!r} holds {kind.simpleString()}, not arrays of numbers")
    return F.col(name).cast("array<float>").alias("vector")


def _each_below(count: int) -> Column:
    """Repeats each row with the values 0 to count - 1."""
    return F.explode(F.sequence(F.lit(0), F.lit(count - 1)))


def _require_positive(**values: int) -> None:
    for name, value in values.items():
        if value < 1:
            raise ValueError(f"ShardedIndex: {name} must be at least 1, not {value}")
