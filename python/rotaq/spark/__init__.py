"""Indexes that are built and searched on Spark. Install it with: pip install 'rotaq[spark]'"""

from rotaq.imports import require

require("pyspark", "spark")
require("pyarrow", "spark")

from rotaq.spark.sharded_index import ShardedIndex

__all__ = ["ShardedIndex"]
