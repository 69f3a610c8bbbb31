"""The simulated shop's catalogue. Most product words belong to two departments, which makes queries ambiguous."""

from __future__ import annotations

from typing import Any

import numpy as np

DEPARTMENTS = {
    "music": ["bass", "keyboard", "case", "mixer", "lead", "drum"],
    "fishing": ["bass", "net", "line", "bag", "scale", "reel"],
    "computer": ["keyboard", "mouse", "case", "tablet", "monitor", "router"],
    "pet": ["mouse", "bowl", "lead", "brush", "ball", "collar"],
    "golf": ["driver", "iron", "glove", "bag", "ball", "putter"],
    "kitchen": ["iron", "bowl", "mixer", "pot", "scale", "kettle"],
    "garden": ["pot", "glove", "net", "line", "brush", "spade"],
    "workshop": ["driver", "router", "tablet", "monitor", "drum", "chisel"],
}
BRANDS = ["Norda", "Quill", "Tavo", "Brixa", "Lumo", "Ketter"]
STYLES = ["compact", "professional", "vintage", "budget"]
MODELS = ["Aspen", "Birch", "Cedar", "Elm", "Fir", "Hazel", "Larch", "Maple", "Oak", "Rowan"]
COLOURS = ["red", "blue", "green", "black"]
KINDS = [(department, noun) for department, nouns in DEPARTMENTS.items() for noun in nouns]
KINDS_EACH = len(KINDS) // len(DEPARTMENTS)
# The other kind that shares each kind's word, or the kind itself.
TWIN = np.array(
    [
        next((j for j, other in enumerate(KINDS) if other != kind and other[1] == kind[1]), i)
        for i, kind in enumerate(KINDS)
    ]
)


def kind_id(kind: int) -> str:
    return "-".join(KINDS[kind])


class Stock:
    """The shop's products. A family is one product; its colours are documents that are near-copies of each other."""

    def __init__(self, families_each: int, seed: int) -> None:
        random, count = np.random.default_rng(seed), len(KINDS) * families_each
        self.families_each = families_each
        self.brand, self.style = (random.integers(len(BRANDS), size=count), random.integers(len(STYLES), size=count))
        self.quality, self.match = random.normal(size=(2, count))
        self.price = np.round(random.lognormal(3.5, 0.6, count), 2)

    def documents(self) -> list[dict[str, Any]]:
        def document(doc: int) -> dict[str, Any]:
            family, colour = divmod(doc, len(COLOURS))
            kind, number = divmod(family, self.families_each)
            brand = BRANDS[self.brand[family]]
            name = f"{brand} {MODELS[number % len(MODELS)]} {STYLES[self.style[family]]} {' '.join(KINDS[kind])}"
            return {
                "doc_id": f"d{doc}",
                "title": f"{name}, {COLOURS[colour]}",
                "entity_ids": [kind_id(kind)],
                "brand": brand,
                "price": self.price[family],
            }

        return list(map(document, range(len(self.brand) * len(COLOURS))))


def entities() -> list[dict[str, Any]]:
    kinds = [
        {
            "entity_id": kind_id(at),
            "name": " ".join(kind),
            "aliases": [kind[1]],
            "concepts": [kind[0]],
            "tags": [kind[0]],
        }
        for at, kind in enumerate(KINDS)
    ]
    return kinds + [
        {"entity_id": name, "name": f"{name} department", "aliases": [name], "concepts": ["department"]}
        for name in DEPARTMENTS
    ]


def relations() -> list[dict[str, str]]:
    return [
        {"entity_id": kind_id(at), "related_id": department, "relation": "sold in"}
        for at, (department, _) in enumerate(KINDS)
    ]
