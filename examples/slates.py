"""The two rules that a consumer needs: the query key, and applying a slate."""

import unicodedata


def query_key(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def apply_slate(results: list[str], slate: list[str] | None) -> list[str]:
    """Those results that are in the slate are re-ordered within the places that they hold."""
    chosen = sorted((doc for doc in results if doc in (slate or ())), key=(slate or []).index)
    return [chosen.pop(0) if doc in (slate or ()) else doc for doc in results]
