"""A large made-up entity catalogue, with relations and a week of clicks on it."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

SYLLABLES = [consonant + vowel for consonant in "bcdfghklmnprstvz" for vowel in "aeiou"]
CLICKS, START = 200_000, 1_780_000_000
SETTINGS = """lake = "lake"
simulated = true
logs = [{ format = "clicks", path = "clicks.jsonl" }]
entities.path = "entities.jsonl"
relations.path = "relations.jsonl"
"""


def write(folder: Path, entities: int) -> Path:
    """Returns the settings file. Words and clicks both follow Zipf's law."""
    random = np.random.default_rng(0)
    vocabulary = np.array(["".join(random.choice(SYLLABLES, 2 + n % 3)) for n in range(entities // 3)], object)

    def skewed(count: int, *shape: int) -> np.ndarray:
        return (count ** random.random(shape)).astype(int) - 1

    def texts(words: int) -> list[str]:
        return list(map(" ".join, vocabulary[skewed(len(vocabulary), entities, words)]))

    names = [f"{word} {rest}" for word, rest in zip(random.choice(vocabulary, entities), texts(2), strict=True)]
    described = zip(names, texts(2), texts(10), *vocabulary[skewed(2000, 2, entities)], strict=True)
    ends = np.stack([np.arange(entities), skewed(entities, entities)], axis=1).tolist()
    tables = {
        "entities": (
            {"entity_id": f"e{n}", "name": name, "aliases": [alias][: n % 3 == 0], "description": text}
            | {"concepts": [concept], "tags": [tag]}
            for n, (name, alias, text, concept, tag) in enumerate(described)
        ),
        "relations": ({"entity_id": f"e{one}", "related_id": f"e{other}"} for one, other in ends),
        "clicks": (
            {"user_id": n // 4 % 20_000, "time": START + 3 * n, "entity_id": f"e{entity}"}
            | {"query": " ".join(names[entity].split()[: 1 + n % 3])}
            for n, entity in enumerate(skewed(entities, CLICKS).tolist())
        ),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        with (folder / f"{name}.jsonl").open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    (folder / "slatewise.toml").write_text(SETTINGS)
    return folder / "slatewise.toml"
