"""What the entity models learn from may not depend on the clicks that judge them."""

import numpy as np

from slatewise.features.entities.spark import entity_graph, matcher_rows
from slatewise.features.entities.statistics import CLICK, PANEL, RESULT, Entities, EntityStatistics
from slatewise.infra.frames import empty
from slatewise.training.entities import graphs

PAIRS = "query string, entity_id string, kind int, part int, weight float, users float"


def test_the_matchers_rows_for_fitting_are_the_same_whatever_is_clicked_later(spark):
    fit = [
        ("ignored", "a", CLICK, 0, 1.0, 1.0),
        ("ignored", "a", PANEL, 0, 100.0, 100.0),
        ("q", "b", RESULT, 0, 1.0, 1.0),
    ]
    fit += [(f"q{n}", "c", CLICK, -1, 9.0, 9.0) for n in range(40)]
    later = [("ignored", "a", CLICK, 3, 90.0, 90.0), ("q", "b", CLICK, 2, 900.0, 900.0)]

    def fitted(pairs):
        rows = matcher_rows.rows(
            spark.createDataFrame(pairs, PAIRS), lambda: {"a": 0, "b": 1, "c": 2}, 64, 1, 0, lambda frame: frame
        )
        return rows.where("part = 'train'").collect()

    assert fitted(fit) == fitted(fit + later) != []


def test_an_edge_dates_from_the_second_person_who_clicked_in_turn(spark):
    clicks = [
        (user, start + at, entity)
        for user, start in (("x", 10), ("x", 10**10), ("y", 10**11), ("z", 10**12))
        for at, entity in enumerate("ab")
    ]
    relations = empty(spark, "entity_id string, related_id string, relation string")
    found = entity_graph.edges(
        relations, spark.createDataFrame(clicks, "user_id string, time long, entity_id string"), 10**13
    )
    assert list(map(tuple, found.collect())) == [("a", "b", 10**11 + 1, 0)]


def test_the_panel_ranker_sees_the_graph_as_it_was_before_the_clicks_that_it_predicts():
    edges = {"source": np.array([0, 2]), "target": np.array([1, 3]), "part": np.array([-1, 1]), "kind": np.zeros(2)}
    entities = Entities(list("abcd"), *[[[]] * 4] * 3, [""] * 4)
    known = EntityStatistics(entities, [], np.zeros(0, bool), {}, **entity_graph.graph_before(edges, 3, 4, 0))
    known_at = graphs(known, edges, 0)
    assert [known_at(cut).degree.tolist() for cut in (-1, 0, 1, 2)] == [[0] * 4, [1, 1, 0, 0], [1, 1, 0, 0], [1] * 4]
    assert known_at(1).neighbours[:, 0].tolist() == [1, 0, -1, -1]


def test_a_walk_takes_each_type_of_relation_equally_often():
    others, kind = np.arange(1, 11), np.array([7] + [8] * 9)
    source, target = np.append(0 * others, others), np.append(others, 0 * others)
    walks = entity_graph.walks_from(np.zeros(2000, int), source, target, np.tile(kind, 2), np.random.default_rng(0))
    assert 0.45 < np.mean(walks[:, 1] == 1) < 0.55 and not walks[:, 2].any()
