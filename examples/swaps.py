"""A random swap near the top of a few lists, from which Slatewise measures position bias.

Log the list as it was shown in `results`, the engine's own order in `engine_results`, and the seed in `swap_seed`.
"""

import random


def draw_seed(share: float = 0.05) -> int | None:
    """Return a seed for this share of searches, and None for the rest."""
    return random.randrange(2**31) if random.random() < share else None


def swap(results: list[str], seed: int | None) -> list[str]:
    """Swap two of the top five results. Log the seed even when this changes nothing."""
    shown = list(results)
    if seed is not None and max(one := seed % 5, other := seed // 5 % 5) < len(shown):
        shown[one], shown[other] = shown[other], shown[one]
    return shown
