"""Users' histories and requests as the feature code's arrays, with a bounded group of users in each Spark row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features.activity import visitor
from slatewise.features.ranking import attributes
from slatewise.features.ranking.history import History
from slatewise.features.ranking.requests import Requests, encode_column
from slatewise.features.ranking.views import NO_VIEWS, Views
from slatewise.infra.arrays import Array, Ragged, offsets_of
from slatewise.infra.frames import column_or_nulls, list_lengths, spread
from slatewise.infra.record_batches import from_bytes, to_bytes
from slatewise.infra.search_columns import REQUEST_COLUMNS, SearchColumn
from slatewise.infra.store import pack, unpack
from slatewise.infra.text import keys_of, query_terms, signatures

SCHEMA = "shard int, history binary, requests binary, request_rows binary, search_rows binary"
BATCH_SEARCHES = 4_000
BATCH_CANDIDATES = 40_000


def _flat(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _distinct(texts: pa.ChunkedArray | pa.Array) -> tuple[list[str], Array]:
    encoded = pc.dictionary_encode(pc.fill_null(_flat(texts), ""))
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)


def keys(texts: pa.ChunkedArray | pa.Array) -> Array:
    distinct, index = _distinct(texts)
    return keys_of(distinct)[index]


def list_offsets(lists: pa.ChunkedArray) -> Array:
    return offsets_of(list_lengths(lists))


def key_lists(lists: pa.ChunkedArray) -> Ragged:
    return Ragged(keys(pc.list_flatten(lists)), list_offsets(lists))


def numbers(column: pa.ChunkedArray | pa.Array, missing: float = 0) -> Array:
    return np.asarray(pc.fill_null(column, missing).to_numpy())


def _entries(lists: pa.ChunkedArray | pa.Array) -> Ragged:
    return Ragged(attributes.entries(*map(_distinct, _flat(pc.list_flatten(lists)).flatten())), list_offsets(lists))


def _views(rows: pa.Table, user: Array) -> Views:
    view = _flat(rows["view"])
    found = Views(
        user=user,
        time=numbers(rows["time"]),
        doc=keys(view.field("doc_id")),
        action=keys(view.field("action")),
        grade=numbers(view.field("grade"), 1).astype(np.int8),
        value=numbers(view.field("value"), np.nan).astype(np.float32),
        market=keys(rows["market"]),
    )
    return found.take(np.lexsort((found.action, found.doc, found.time, user)))


def _history(searches: pa.Table, user: Array, views: Views, query: Array, terms: Ragged) -> History:
    clicks = _flat(pc.list_flatten(searches["clicks"]))
    search = Ragged(np.zeros(len(clicks)), list_offsets(searches["clicks"])).owner
    on_document = clicks.field("doc_id").is_valid()
    clicks = clicks.filter(on_document)
    search, doc = search[on_document.to_numpy(zero_copy_only=False)], keys(clicks.field("doc_id"))
    return History(
        user=user,
        ordinal=np.arange(len(user)) - np.searchsorted(user, user),
        time=numbers(searches["time"]),
        query=query,
        market=keys(searches["market"]),
        terms=terms,
        shown=key_lists(searches["results"]),
        click_search=search,
        click_doc=doc,
        click_entries=attributes.of_clicks(_entries(searches["attributes"]), search, doc),
        click_time=numbers(clicks.field("time")),
        click_dwell=numbers(clicks.field("dwell_seconds"), np.nan).astype(np.float32),
        click_grade=numbers(clicks.field("grade"), 1).astype(np.int8),
        click_value=numbers(clicks.field("value"), np.nan).astype(np.float32),
        views=views,
    )


def _column(column: SearchColumn, values: pa.ChunkedArray | pa.Array) -> Array | Ragged:
    """Do as `encode_column` does, from Arrow."""
    if values.null_count == len(values):
        return encode_column(column, [None]).take(np.zeros(len(values), np.int64))
    if column.kind == "attributes":
        return _entries(values)
    return key_lists(values) if column.kind == "ids" else encode_column(column, values.to_pylist())


def _requests(rows: pa.Table, user: Array, query: Array, terms: Ragged) -> Requests:
    queries, which = _distinct(rows["query"])
    return Requests(
        user=user,
        time=numbers(rows["time"]),
        cutoff=numbers(rows["cutoff"]),
        query=query,
        terms=terms,
        signature=signatures(queries)[which],
        docs=key_lists(rows["results"]),
        columns={each.name: _column(each, column_or_nulls(rows, each.name)) for each in REQUEST_COLUMNS},
    )


def requests_of(rows: pa.Table) -> Requests:
    """Return the rows of requests, all as one user's."""
    queries, which = _distinct(rows["query"])
    return _requests(rows, np.zeros(len(rows), np.int64), keys_of(queries)[which], query_terms(queries).take(which))


@dataclass(frozen=True)
class Shard:
    """The history and the requests of one group of users."""

    history: History
    requests: Requests
    request_rows: pa.Table  # as they came, in the order of `requests`
    search_rows: pa.Table  # `search_key`, `user_id` and `query`, in the order of `history`

    @classmethod
    def of(cls, searches: pa.Table, requests: pa.Table) -> Shard:
        """Make a shard from Arrow rows. A row with no user id is a user of its own, with no history."""
        tables = (searches, requests)
        user_keys = [
            np.where(t["user_id"].is_valid().to_numpy(), keys(t["user_id"]), numbers(t["search_key"]) + side)
            for side, t in enumerate(tables)
        ]
        users = np.split(np.unique(np.concatenate(user_keys), return_inverse=True)[1], [len(searches)])
        views = NO_VIEWS
        if "view" in searches.column_names:
            is_view = searches["view"].is_valid().to_numpy()
            views = _views(searches.filter(is_view), users[0][is_view])
            searches, users[0] = searches.filter(~is_view), users[0][~is_view]
        by_time = np.lexsort((numbers(searches["search_key"]), numbers(searches["time"]), users[0]))
        by_cutoff = np.lexsort((numbers(requests["search_key"]), numbers(requests["cutoff"]), users[1]))
        searches, requests = searches.take(by_time), requests.take(by_cutoff)
        queries, which = _distinct(pa.chunked_array([*searches["query"].chunks, *requests["query"].chunks], "string"))
        query, terms = keys_of(queries), query_terms(queries)
        of_searches, of_requests = ((query[rows], terms.take(rows)) for rows in np.split(which, [len(searches)]))
        return cls(
            _history(searches, users[0][by_time], views, *of_searches),
            _requests(requests, users[1][by_cutoff], *of_requests),
            requests.drop_columns([name for name in requests.column_names if name == "attributes"]),
            searches.select(["search_key", "user_id", "query"]),
        )

    def dump(self) -> dict[str, bytes]:
        tables = {name: to_bytes(getattr(self, name)) for name in ("request_rows", "search_rows")}
        return tables | {"history": pack(self.history.dump()), "requests": pack(self.requests.dump())}

    @classmethod
    def load(cls, row: dict[str, bytes]) -> Shard:
        tables = (from_bytes(row[name]) for name in ("request_rows", "search_rows"))
        return cls(History.load(unpack(row["history"])), Requests.load(unpack(row["requests"])), *tables)

    def batches(self) -> Iterator[tuple[Array, list[Array]]]:
        """Yield work of a size that suits the processor's cache: some users' searches, and runs of their requests."""
        request_user, user = self.requests.user, self.history.user
        wanted = np.flatnonzero(np.isin(user, request_user))
        batch = np.searchsorted(user[wanted], request_user) // BATCH_SEARCHES
        for rows in runs(np.arange(len(request_user)), batch):
            first, stop = np.searchsorted(user[wanted], [request_user[rows[0]], request_user[rows[-1]] + 1])
            yield (
                wanted[first:stop],
                runs(rows, np.cumsum(np.maximum(self.requests.docs.lengths[rows], 16)) // BATCH_CANDIDATES),
            )


def runs(rows: Array, labels: Array) -> list[Array]:
    """Split `rows` wherever the label changes."""
    return np.split(rows, np.flatnonzero(np.diff(labels)) + 1) if len(rows) else []


def shard_count(rows: int, cores: int) -> int:
    """Return a number of shards: several for each core where there is the work, with about 50,000 rows at most."""
    return max(1, rows // 50_000, min(rows // 2_000, 8 * cores))


def encode(activity: DataFrame, views: DataFrame | None, requests: DataFrame, count: int) -> DataFrame:
    """Group searches, views and requests by user into `count` rows of `SCHEMA`.

    Requests need `search_key`, `user_id`, `time`, `cutoff`, `query` and `results`. Their other columns are kept.
    """
    shard = F.pmod(visitor(), F.lit(count)).cast("int")

    def encode_shard(key: tuple[pa.Scalar], searches: pa.Table, rows: pa.Table) -> pa.Table:
        columns = Shard.of(searches, rows.drop(["shard"])).dump()
        return pa.table(
            {"shard": pa.array([key[0].as_py()], pa.int32()), **{name: [value] for name, value in columns.items()}}
        )

    logged = F.when(F.isnotnull("clicks"), F.col("attributes")).alias("attributes")
    history = activity.select("search_key", "user_id", "time", "market", "query", "results", "clicks", logged)
    if views is not None:
        view = F.struct("doc_id", "action", "grade", "value").alias("view")
        rows = views.select(
            F.col("view_key").alias("search_key"), "user_id", F.unix_micros("time").alias("time"), "market", view
        )
        history = history.unionByName(rows, allowMissingColumns=True)
    history = history.withColumn("shard", shard)
    # Fresh column identities: both sides usually derive from one frame.
    sharded = requests.withColumn("shard", shard)
    both = spread(history, "shard", count).cogroup(spread(sharded.toDF(*sharded.columns), "shard", count))
    return both.applyInArrow(encode_shard, SCHEMA)
