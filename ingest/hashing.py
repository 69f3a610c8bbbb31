"""64-bit keys made from the content of Arrow columns. They are stored, so they must never change."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from slatewise.infra.arrays import Array, Ragged, mix, offsets_of
from slatewise.infra.frames import list_lengths
from slatewise.ingest.columns import present


def hashed(values: pa.Array | pa.ChunkedArray) -> Array:
    """Hash each value's content to a 64-bit key. A null has key 0."""
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if values.null_count == len(values):
        return np.zeros(len(values), np.int64)
    if pa.types.is_map(values.type):
        values = values.view(pa.list_(pa.struct([values.type.key_field, values.type.item_field])))
    if pa.types.is_list(values.type):
        items = Ragged(hashed(values.flatten()), offsets_of(list_lengths(values)))
        keys = np.diff(offsets_of(mix(mix(items.values, items.place), 1))[items.offsets]) + 1
    elif pa.types.is_struct(values.type):
        keys = hashed_together(values.flatten())
    elif pa.types.is_string(values.type):
        encoded = values.fill_null("").dictionary_encode()
        distinct = pd.util.hash_array(encoded.dictionary.to_numpy(False), categorize=False)
        keys = distinct.view(np.int64)[encoded.indices.to_numpy()]
    else:
        numbers = values.cast(pa.float64() if pa.types.is_floating(values.type) else pa.int64()).fill_null(0)
        keys = mix(numbers.to_numpy().view(np.int64), 1)
    return keys * present(values) if values.null_count else keys


def hashed_together(columns: Iterable[pa.Array | pa.ChunkedArray]) -> Array:
    """Hash each row of these columns to one 64-bit key."""
    return reduce(mix, map(hashed, columns))
