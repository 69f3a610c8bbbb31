from dataclasses import replace

import numpy as np
import pytest

from slatewise.features.entities import statistics
from slatewise.features.entities.linking import Linker
from slatewise.features.entities.meanings import Meanings, QueryEncodings
from slatewise.features.entities.recall import Recall, feature_names
from slatewise.features.entities.statistics import CLICK, PANEL, Entities, EntityStatistics
from slatewise.features.lexicon import Texts
from slatewise.features.sentence_encoder import SentenceEncoder
from slatewise.infra import encoders
from slatewise.infra.settings import Text
from slatewise.infra.store import unpack
from slatewise.scoring import vector_index
from slatewise.serving.panels import Panels, group
from tests.support import SMALL_ENCODER

NAMES = ["Sporting Braga", "Sporting Lisbon", "Benfica", "Porto", "New Arrival", "Lisbon"]
ENTITIES = Entities([name.lower() for name in NAMES], [[name] for name in NAMES], [[]] * 6, [[]] * 6, [""] * 6)


def panels(pairs, entities=ENTITIES, meanings=None, **options):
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
        Recall(known, meanings),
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


def described(names, descriptions=None):
    none = [[]] * len(names)
    return Entities(names, [[name] for name in names], none, none, descriptions or [""] * len(names))


def test_the_end_of_a_long_query_finds_the_end_of_a_long_description():
    filler = " ".join(f"w{n}" for n in range(300))
    entities = described(["first", "second", "third"], [filler, f"{filler} inhibits tumours", filler])
    query = " ".join([*(f"x{n}" for n in range(30)), "tumour", "inhibition"])
    assert panels([("other", 0, CLICK, 9)], entities)([query], 3)[0][0][::2] == (1, "words")


def by_meaning(names):
    encoder = SentenceEncoder(unpack(encoders.fetched(Text(encoder=SMALL_ENCODER)).read_bytes()))
    index, _ = vector_index.build(encoder.documents(names).astype(np.float32), 100, 0)
    stored = {"encoded_keys": np.zeros(0, np.int64), "encoded": encoder.queries([])}
    return panels([("tea", 0, CLICK, 9)], described(names), Meanings(QueryEncodings(encoder, stored), index))


def test_with_an_encoder_an_entity_that_nobody_has_clicked_is_found_by_other_words():
    made = by_meaning(["kettle", "sofa", "bicycle", "violin"])
    assert [panel[0][::2] for panel in made(["couch", "mountain bike"], 4)] == [(1, "meaning"), (2, "meaning")]


def test_a_ranker_that_learned_from_other_queries_cannot_bury_what_only_the_encoder_finds():
    made = replace(by_meaning(["kettle", "guitar"]), ranker=lambda given: -np.cumsum(given["mask"], axis=1))
    assert made(["musical instrument"], 2)[0][0].entity == 1 and made(["guitar"], 2)[0][0].entity == 0


def test_entities_that_lose_their_text_keep_every_feature_of_meaning():
    made = by_meaning(["kettle", "guitar"])
    meanings = Meanings(made.recall.meaning.encode, None)
    recalled = Recall(made.recall.statistics, meanings)(["tea"], Texts(["tea"]), np.full((1, 1), -1), 2)
    assert set(recalled.names) == set(feature_names(meanings)) == set(made.candidates(["tea"], 2)[0].names)
