import json
import math
from datetime import datetime, timedelta, timezone

import pytest

from batchlens.files import strict_json
from batchlens.loaders.database.connection import DatabaseError
from batchlens.loaders.database.graph import Graph
from batchlens.loaders.database.read_only import read_only_cypher
from batchlens.settings.databases import GraphSettings

AT = datetime(2024, 11, 3, 6, 30, 0, 123000, timezone.utc)
CUTOFF, MILLIS = AT.timestamp(), round(AT.timestamp() * 1000)
WHO = "a'b%"
MICRO = timedelta(microseconds=1)
STAR = """
CREATE (centre:Hub {id: $who, demo: true}) WITH centre UNWIND $links AS link
CREATE (centre)<-[:HOLDS {since: link[1]}]-(:Spoke {id: link[0], demo: true})
"""


def star(bolt, **links):
    bolt.execute_query(STAR, who=WHO, links=[list(link) for link in links.items()])


def graph(**changes):
    named = {"label": ["Hub", "Spoke"], "key": "id", "time": "since"}
    return Graph(GraphSettings.parse(named | changes))


def names(found):
    return [neighbour.name for neighbour in found.neighbours]


@pytest.mark.parametrize(
    ("exact", "step"),
    [
        (AT, MICRO),
        (AT.astimezone(timezone(timedelta(hours=9))), MICRO),
        (AT.astimezone(timezone(timedelta(hours=-5))), MICRO),
        (AT.replace(tzinfo=None), MICRO),
        (AT.date(), timedelta(days=1)),
        (int(CUTOFF), 1),
        (CUTOFF, 0.001),
        (MILLIS, 1),
        (MILLIS * 10**6, 1),
    ],
    ids=repr,
)
def test_the_cutoff_is_exact_for_every_kind_of_time(bolt, exact, step):
    star(bolt, before=exact - step, at=exact, after=exact + step, timeless=None)
    found = graph().around(WHO, CUTOFF)
    assert (names(found), found.cut) == (["at", "before", "timeless"], False)
    assert [math.isnan(n.time) for n in found.neighbours] == [False, False, True]


def test_times_in_strings_are_checked_too(bolt):
    star(bolt, at=AT.isoformat(), after=(AT + MICRO).isoformat())
    assert names(graph().around(WHO, CUTOFF)) == ["at"]


def test_a_neighbour_expands_as_of_the_same_cutoff(bolt):
    star(bolt, near=AT)
    bolt.execute_query(
        "MATCH (near:Spoke {id: 'near'}) CREATE (near)-[:PAID {since: 1}]->(:Other {demo: true, "
        "name: 'far'}), (near)-[:PAID {since: $later}]->(:Other {demo: true, name: 'future'})",
        later=MILLIS + 1,
    )
    walker = graph()
    (near,) = walker.around(WHO, CUTOFF).neighbours
    assert (near.labels, near.relationship, near.outgoing) == (("Spoke",), "HOLDS", False)
    beyond = walker.expand(near, CUTOFF)
    assert sorted(names(beyond)) == sorted(names(walker.around("near", CUTOFF))) == [WHO, "far"]
    assert "future" in names(walker.expand(near, math.nan))
    written = json.loads(strict_json.dumps(walker.around(WHO, CUTOFF).as_json()))
    assert written["neighbours"][0]["time"] == written["cutoff"] == AT.isoformat()


def test_the_newest_are_kept_and_the_cut_is_reported(bolt):
    star(bolt, **{f"n{n}": MILLIS + n for n in range(-5, 5)})
    found = graph(limit=2).around(WHO, CUTOFF)
    assert (names(found), found.cut) == (["n0", "n-1"], True)
    assert len(graph(label=[], time="other").around(WHO, CUTOFF).neighbours) == 10


def test_hostile_names_are_only_names(bolt):
    star(bolt, near=AT)
    assert not graph().around("' OR true //", CUTOFF).found
    hostile = graph(label="Hub`) DETACH DELETE node //", key="id` IS NOT NULL OR node.`id")
    assert not hostile.around(WHO, CUTOFF).found
    assert names(graph(time="since` + `x").around(WHO, CUTOFF)) == ["near"]


@pytest.mark.parametrize("returned", ["r, b", "a, r, b", "path", "b.id AS id, r.since AS since"])
def test_what_a_configured_query_returns_after_the_cutoff_is_a_leak(bolt, returned):
    star(bolt, at=AT, after=AT + MICRO)
    match = "MATCH path = (a {id: $entity})-[r]-(b)"
    careless = graph(query=f"{match} RETURN {returned};")
    found = careless.around(WHO, CUTOFF)
    assert {n.name: n.leaked for n in found.neighbours} == {"at": False, "after": True}
    assert names(careless.expand(found.leaks[0], CUTOFF)) == [WHO]
    careful = graph(query=f"{match} WHERE r.since <= $cutoff RETURN {returned}")
    assert names(careful.around(WHO, CUTOFF)) == ["at"]
    assert graph(query=f"{match} RETURN {returned}", limit=1).around(WHO, CUTOFF).cut


@pytest.mark.parametrize(
    "query",
    [
        "MATCH (n:Hub) DETACH DELETE n",
        "MATCH (n:Hub) /* ' */ set n.id = 'b' RETURN n",
        "WITH '//' AS a CREATE (:Made {demo: true})",
        "WITH 'a\\u0027 AS a CREATE (:Made {demo: true}) //'",
        "CREATE INDEX made FOR (n:Made) ON (n.id)",
        "EXPLAIN CREATE CONSTRAINT made FOR (n:Made) REQUIRE n.id IS UNIQUE",
        "CALL { MERGE (:Made {demo: true}) }",
        "CALL db.createLabel('Made')",
    ],
)
def test_a_configured_query_cannot_write(bolt, query):
    def state():
        asked = ("MATCH (n:Hub) RETURN n.id", "CALL db.labels()", "SHOW INDEXES")
        return [[record[0] for record in bolt.execute_query(each).records] for each in asked]

    star(bolt, near=AT)
    before = state()
    with pytest.raises(DatabaseError, match=r"was not run: .* may write"):
        graph(query=query).around(WHO, CUTOFF)
    assert state() == before


def test_names_that_look_like_writes_are_allowed():
    query = "MATCH (n:Set {create: 'DELETE;'}) CALL { RETURN 1 AS a } RETURN n.merge, $set // drop"
    assert read_only_cypher(query) == query


def test_a_syntax_error_is_passed_on(bolt):
    with pytest.raises(DatabaseError, match="Neo4j says"):
        graph(query="MATCH (").around(WHO, CUTOFF)
