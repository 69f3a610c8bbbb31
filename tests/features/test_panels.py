import numpy as np
import pytest

from slatewise.features.entities import statistics
from slatewise.features.entities.linking import Linker
from slatewise.features.entities.recall import Recall
from slatewise.features.entities.statistics import CLICK, PANEL, Entities, EntityStatistics
from slatewise.features.lexicon import Texts
from slatewise.scoring import vector_index
from slatewise.serving.panels import Panels, group

NAMES = ["Sporting Braga", "Sporting Lisbon", "Benfica", "Porto", "New Arrival", "Lisbon"]
ENTITIES = Entities([name.lower() for name in NAMES], [[name] for name in NAMES], [[]] * 6, [[]] * 6, [""] * 6)


def panels(pairs, entities=ENTITIES, **options):
    """From (query, entity, kind, count), ranked by rule."""
    queries = sorted({pair[0] for pair in pairs})
    query, entity, kind, count = map(np.array, zip(*((queries.index(q), *rest) for q, *rest in pairs), strict=True))
    columns = {"query": query, "entity": entity, "kind": kind, "part": 0 * kind} | dict.fromkeys(
        ("weight", "users", "recent"), count.astype("f")
    )
    known = EntityStatistics(
        entities,
        queries,
        np.ones(len(queries), bool),
        columns,
        np.full((len(entities), 1), -1),
        np.zeros(len(entities)),
    )
    index, _ = vector_index.build(np.eye(len(entities), dtype=np.float32), 100, 0)
    return Panels(
        Recall(known),
        index,
        16,
        lambda given: np.ones((len(given["words"]), len(entities)), np.float32),
        None,
        **options,
    )


@pytest.mark.parametrize(
    ("query", "entity", "source"),
    [
        ("eagles", 2, "clicks"),
        ("the eagles club", 2, "words"),
        ("new arrival", 4, "link"),
        ("benf", 2, "prefix"),
        ("bemfica", 2, "spelling"),
        ("egales", 2, "spelling"),
        ("", 3, "popular"),
        ("zzxq", 3, "popular"),
    ],
)
def test_every_query_gets_a_full_panel_that_says_where_it_came_from(query, entity, source):
    (panel,) = panels([("eagles", 2, CLICK, 3), ("dragons", 3, CLICK, 9)])([query], 5)
    assert (panel[0].entity, panel[0].source, len({item.entity for item in panel})) == (entity, source, 5)


def test_a_large_catalogue_held_compactly_reads_the_same(monkeypatch):
    monkeypatch.setattr(statistics, "COMPACT_ABOVE", 0)
    many = [[f"né {n}"] * (n % 3) for n in range(70)]
    loaded = Entities.load(Entities(list(map(str, range(70))), many, many, many, [""] * 70).dump())
    assert not isinstance(loaded.names, list) and list(loaded.names) == [loaded.tags[n] for n in range(70)] == many


def test_linking_takes_the_longest_alias_and_settles_ties_by_preference():
    assert Linker(ENTITIES, np.zeros(6))(Texts(["sporting lisbon vs porto"])).values.tolist() == [1, 3]
    twins = Entities(["a", "b"], [["Paris"], ["Paris"]], [[], []], [[], []], ["", ""])
    assert Linker(twins, np.array([5, 1]))(Texts(["paris"])).values.tolist() == [0]


def test_a_panel_is_grouped_under_the_few_concepts_that_cover_it():
    assert group([["city", "club"], ["club"], ["coach"], ["river"], ["song"], []]) == [
        "club",
        "club",
        "coach",
        "river",
        None,
        None,
    ]


@pytest.mark.parametrize(("explore", "found"), [(0, False), (1, True)])
def test_over_nights_thompson_sampling_finds_a_good_entity_that_greedy_never_shows(explore, found):
    appeal, random = np.array([0.1, 0.1, 0.1, 0.01, 0.5, 0.01]), np.random.default_rng(0)
    log = [("sporting", entity, CLICK, 2) for entity in range(3)]
    for night in range(12):
        (panel,) = panels(log, release=str(night), slots=3, explore=explore)(["sporting"], 3)
        log += [("sporting", item.entity, PANEL, 100) for item in panel]
        log += [
            ("sporting", item.entity, CLICK, clicks)
            for item in panel
            if (clicks := random.binomial(100, appeal[item.entity]))
        ]
    assert (4 in [item.entity for item in panel[:2]]) == found
