"""The rules that a consumer needs: the query key, a slate from boosts where there is none, and applying a slate."""

import math
import unicodedata
from collections.abc import Collection, Mapping


def query_key(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def slate_or_boosts(results: list[str], slate: list[str] | None, boosts: Mapping[str, float]) -> list[str] | None:
    """Keep a slate that holds half of the results. Otherwise order them by `boosts`, which has each one's sum."""
    if 2 * len({*results} & {*(slate or ())}) >= len(results) or not any(map(boosts.get, results)):
        return slate
    return [doc for _, doc in sorted(enumerate(results, 1), key=lambda hit: math.log(hit[0]) - boosts.get(hit[1], 0))]


def apply_slate(
    results: list[str], slate: list[str] | None, pinned: Collection[str] = (), max_move: int | None = None
) -> list[str]:
    """Those results that are in the slate, and not pinned, are re-ordered within the places that they hold.

    Do not call it for a list that the user sorted.
    """
    rank = {doc: at for at, doc in enumerate(slate or ()) if doc not in pinned}
    places, ordered = [at for at, doc in enumerate(results) if doc in rank], list(results)
    waiting = sorted(places, key=lambda at: rank[results[at]])

    def leaves_room(pick: int, left: list[int]) -> bool:
        moves = zip([pick, *sorted(set(waiting) - {pick})], left, strict=True)
        return max_move is None or all(abs(at - place) <= max_move for at, place in moves)

    for done, place in enumerate(places):
        waiting.remove(pick := next(at for at in waiting if leaves_room(at, places[done:])))
        ordered[place] = results[pick]
    return ordered
