import pytest
from pyspark.sql import functions as F

from slatewise.infra import outputs
from slatewise.infra.store import Place
from tests.support import read_lines


@pytest.mark.parametrize("at_once", [7, 1000])
def test_lines_keep_the_order_of_the_input_however_many_partitions_hold_them(spark, tmp_path, monkeypatch, at_once):
    monkeypatch.setattr(outputs, "PARTITION_LINES", at_once)
    rows = spark.range(50).withColumns({"file": F.expr("id div 20"), "line": F.col("id") % 20})
    outputs.write(rows.repartition(5, "id"), 50, ["id"], Place(str(tmp_path / "out.jsonl")))
    assert read_lines(tmp_path / "out.jsonl") == [{"id": at} for at in range(50)]
