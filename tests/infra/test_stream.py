import numpy as np
import pyarrow as pa
import pyarrow.parquet

from slatewise.infra import stream
from slatewise.infra.delta import Table
from slatewise.infra.store import Place, pack


def test_rows_are_stored_in_small_groups_that_processes_share_out(spark, tmp_path):
    """A reader holds several row groups at once, so their size is what bounds a trainer's memory."""
    random, table = np.random.default_rng(0), Table(Place(str(tmp_path)))
    payloads = [pack({"row": np.array([row]), "bulk": random.random(12_000)}) for row in range(400)]
    rows = pa.table([["train"] * 400, [1] * 400, range(400), payloads], schema=stream.ARROW)
    stored = stream.Stream.of(table, stream.write(table, spark.createDataFrame(rows), 1), "train")
    groups = pyarrow.parquet.read_metadata(stored.files[0].path)
    assert max(groups.row_group(at).total_byte_size for at in range(groups.num_row_groups)) < 4 << 20
    assert spark.conf.get("parquet.block.size", None) is None
    read = [[batch["row"][0] for batch in stored.batches(1, lambda packs: packs[0], 0, rank, 2)] for rank in (0, 1)]
    assert sorted(read[0] + read[1]) == list(range(400)) and abs(len(read[0]) - len(read[1])) < 40
