import json
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet
import pytest

from slatewise.infra.settings import Documents, Log
from slatewise.infra.store import Place
from slatewise.ingest.catalogues import CATALOGUES
from slatewise.ingest.parse import Parser
from slatewise.ingest.read import LOGS


@pytest.fixture
def parse(tmp_path):
    def parse(content, name="log.csv", format="searches", zone="UTC", **settings):
        file = tmp_path / name
        if content is not None:
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        source = (
            Documents(path=str(file), **settings)
            if format == "documents"
            else Log(path=str(file), format=format, **settings)
        )
        parser = Parser((LOGS | CATALOGUES)[format], source, ZoneInfo(zone))
        *rows, account = pa.Table.from_batches(parser.batches(name, parser.records(Place(str(file))))).to_pylist()
        return json.loads(account["raw"])["error"] or [
            {k: v for k, v in row.items() if k not in ("file", "line", "origin") and v is not None}
            for row in sorted(rows, key=lambda row: row["line"])
        ]

    return parse
