"""Team-draft interleaving of the engine's order and Slatewise's, for `slatewise abtest`.

Log the list as it was shown in `results`, the engine's own order in `engine_results`, and Slatewise's picks in
`interleaved`.
"""

import random


def team_draft(engine: list[str], slatewise: list[str], seed: str) -> tuple[list[str], list[str]]:
    """Return the list to show, and the results in it that Slatewise's team picked. `seed` may be the search's id.

    Both orders hold the same results. In each round a coin says who picks first, and each takes its best that is left.
    """
    coin, picked = random.Random(seed), {}
    while len(picked) < len(set(engine)):
        for is_ours in coin.sample([False, True], 2):
            if left := [doc for doc in (slatewise if is_ours else engine) if doc not in picked]:
                picked[left[0]] = is_ours
    return list(picked), [doc for doc, is_ours in picked.items() if is_ours]
