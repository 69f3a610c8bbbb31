"""Run a night and use its release from your own Spark job or notebook.

python in_your_own_job.py slatewise.toml USER QUERY DOC_ID…
"""

import os
import sys
from datetime import UTC, datetime

from pyspark.sql import SparkSession

import slatewise

config, user, query, *results = sys.argv[1:]
os.environ.setdefault("PYSPARK_PYTHON", sys.executable)  # Spark's workers must be able to import slatewise
spark = SparkSession.builder.config("spark.driver.memory", "4g").config("spark.sql.shuffle.partitions", 4).getOrCreate()

project = slatewise.open(config, spark=spark)
try:
    print("live:", project.nightly().release)
except slatewise.Refused as refused:
    print("the live release stays:", refused.reason)

requests = spark.createDataFrame(
    [("first", user, datetime.now(UTC), query, results)],
    "request_id string, user_id string, time timestamp, query string, results array<string>",
)
project.rerank(requests).createOrReplaceTempView("ranked")
print("order:", *spark.sql("SELECT doc_ids FROM ranked").first().doc_ids)
if "entity_mrr" in project.releases()[-1].figures:
    print("entities:", *project.recommend(requests.select("query"), top=3).first().entity_ids)
