"""What users did outside a search: product views, and the carts and purchases that no search is logged for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from slatewise.infra.arrays import Array, Arrays
from slatewise.infra.text import keys_of

CART, PURCHASE = 2, 3  # grades
HISTORY_VIEWS = 256  # a user's state holds this many
_PREFIX = "view_"


@dataclass(frozen=True)
class Views:
    """Views sorted by user and time."""

    user: Array
    time: Array
    doc: Array
    action: Array  # the key of its name
    grade: Array
    value: Array  # NaN where not logged
    market: Array

    @classmethod
    def of(cls, views: Sequence[Mapping[str, Any]]) -> Views:
        """Make one user's views from `time`, `doc_id` and `action`, in order of time."""
        zeros = np.zeros(len(views), np.int64)
        return cls(
            user=zeros,
            time=np.array([view["time"] for view in views], np.int64),
            doc=keys_of(view["doc_id"] for view in views),
            action=keys_of(view.get("action") or "view" for view in views),
            grade=np.array([view.get("grade", 1) for view in views], np.int8),
            value=np.array([view.get("value") for view in views], np.float32),
            market=zeros,
        )

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Array | slice) -> Views:
        return Views(**{name: values[rows] for name, values in vars(self).items()})

    def of_users(self, first: int, last: int) -> Views:
        return self.take(slice(*np.searchsorted(self.user, [first, last + 1]))) if len(self) else self

    def truncated(self) -> Views:
        """Return each user's last `HISTORY_VIEWS`, and any that are as late as one of those."""
        first, stop = np.searchsorted(self.user, self.user), np.searchsorted(self.user, self.user, "right")
        return self.take(self.time >= self.time[np.maximum(first, stop - HISTORY_VIEWS)])

    def dump(self) -> Arrays:
        return {_PREFIX + name: values for name, values in vars(self).items()}

    @classmethod
    def load(cls, arrays: Arrays) -> Views:
        if _PREFIX + "time" not in arrays:
            return NO_VIEWS
        return cls(**{each.name: arrays[_PREFIX + each.name] for each in fields(cls)})


NO_VIEWS = Views.of([])
