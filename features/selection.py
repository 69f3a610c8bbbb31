"""Picks a model's inputs by the names that it was trained with."""

from __future__ import annotations

from collections.abc import Sequence

from slatewise.infra.arrays import Array, Arrays
from slatewise.infra.errors import BadInput


def selected(features: Arrays, names: Sequence[str] | None) -> list[Array]:
    """Return these features in this order, or with no names all of them. Others that have been added are left out."""
    if missing := [name for name in names or () if name not in features]:
        raise BadInput(
            f"This release was trained on features that this version of Slatewise lacks: {', '.join(missing)}. Use the"
            " version that made it."
        )
    return [features[name] for name in names or features]
