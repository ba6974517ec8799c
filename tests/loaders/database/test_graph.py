import json
import math
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from batchlens.core.times import seconds_of
from batchlens.files import strict_json
from batchlens.loaders.database.connection import DatabaseError
from batchlens.loaders.database.graph import Graph
from batchlens.loaders.database.read_only import read_only_cypher
from batchlens.settings.databases import DatabaseSettings, GraphSettings
from tests.support.app import running

AT = datetime(2024, 11, 3, 6, 30, 0, 123000, timezone.utc)
CUTOFF, MILLIS = AT.timestamp(), round(AT.timestamp() * 1000)
WHO = "a'b%"
MICRO = timedelta(microseconds=1)
HOP = "MATCH path = (a:Hub {id: $entity})-[r]-(b)"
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


def test_later_strings_do_not_use_up_the_limit(bolt):
    def text(hours, zone):
        return (AT + timedelta(hours=hours)).astimezone(timezone(timedelta(hours=zone))).isoformat()

    later = {f"later{hours}": text(hours, -11) for hours in (1, 2, 3, 4, 100, 200, 300, 400)}
    older = {f"older{hours}": text(-hours, 14) for hours in (3, 4, 5, 6, 100, 200)}
    star(bolt, **later, **older, west=text(-1, -11), typed=AT - timedelta(hours=2), junk="soon")
    found = graph(limit=3).around(WHO, CUTOFF)
    assert (names(found), found.cut) == (["west", "typed", "older3"], True)
    found = graph(limit=9).around(WHO, CUTOFF)
    assert (names(found)[-2:], found.cut) == (["older200", "junk"], False)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2024-11-03T01:30:00.123-05:00[America/New_York]", CUTOFF),
        ("2024-11-03T01:30:00.123-04:00[America/New_York]", CUTOFF - 3600),
        ("2024-11-03T07:30:00.123000999[Europe/Zurich]", CUTOFF),
        ("2024-11-03T07:30+0100[Europe/Berlin]", int(CUTOFF)),
        ("2024-11-03T06:30:00.123Z[UTC]", CUTOFF),
        ("2024-11-03 15:30:00.123 Asia/Tokyo", CUTOFF),
        ("2024-11-03 06:30:00 UTC", int(CUTOFF)),
        ("2024-11-03T06:30[Mars/Olympus]", math.nan),
        ("2024-11-03T06:30[Europe]", math.nan),
        ("2024-11-03 06:30 PM", math.nan),
    ],
)
def test_named_zones(text, seconds):
    assert seconds_of([text])[0] == pytest.approx(seconds, rel=0, abs=1e-6, nan_ok=True)


def test_named_zones_from_the_server(bolt):
    at, after = (f"2024-11-03T01:30:00.{ms}-05:00[America/New_York]" for ms in (123, 124))
    star(bolt, at=at, after=after)
    assert names(graph().around(WHO, CUTOFF)) == ["at"]
    found = graph(query=f"{HOP} RETURN b.id, datetime(r.since) AS t").around(WHO, CUTOFF)
    assert {n.name: n.leaked for n in found.neighbours} == {"at": False, "after": True}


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


def verdict(query, **changes):
    found = graph(query=query, **changes).around(WHO, CUTOFF)
    return "leak" if found.leaked_rows else "unchecked" if found.unchecked_rows else "clean"


SHAPES = [
    "collect(r)",
    "a, collect(r) AS links, count(r) AS n",
    "collect(path)",
    "relationships(path), nodes(path)",
    "r{.*}",
    "collect(properties(r))",
    "collect({other: b, via: {links: [r]}})",
    "r AS since",
    "r.since",
    "r['since'], b.id",
    "DISTINCT r.`since` AS `first seen`",
    "max(r.since)",
    "min(r.since) AS first, max(r.since) AS last",
    "collect(DISTINCT r.since)[..5] AS times",
    "[x IN relationships(path) | x.since] AS times",
    "collect({who: b.id, when: r.since}) AS links",
    "collect([b.number, r.since]) AS pairs",
    "[r.since, coalesce(b.number, 0)]",
    "r, r.since + 5000 AS expires // r.since AS expires",
]


def test_a_leak_is_found_whatever_is_returned(bolt):
    star(bolt, before=MILLIS - 1, after=MILLIS + 1, at=MILLIS)
    bolt.execute_query("MATCH (b:Spoke) SET b.number = 9000000000, b.since = 9000000000")
    wanted = {"true": "leak", "r.since <= $cutoff_ms": "clean", "r.since < 0": "clean"}
    for returned in SHAPES:
        found = {where: verdict(f"{HOP} WHERE {where} RETURN {returned}") for where in wanted}
        assert found == wanted, returned
    assert verdict(f"{HOP} RETURN b.id, min(r.since) AS first") == "leak"
    assert verdict(f"{HOP} WITH r.since AS t, b WITH collect(t) AS ts RETURN ts") == "leak"
    (row,) = graph(query=f"{HOP} RETURN collect(r), collect(b)").around(WHO, CUTOFF).neighbours
    assert (row.name, row.relationship_properties) == ("after", {"since": MILLIS + 1})


def test_a_leak_on_the_second_hop(bolt):
    star(bolt, near=MILLIS)
    bolt.execute_query(
        "MATCH (b:Spoke) CREATE (b)-[:PAID {since: $at}]->(:Spoke {id: 'far', demo: true})",
        at=MILLIS + 1,
    )
    query = "MATCH (:Hub {id: $entity})-[r*1..2]-(b) WHERE r[0].since <= $cutoff_ms RETURN r, b"
    found = graph(query=query).around(WHO, CUTOFF)
    assert {n.name: n.leaked for n in found.neighbours} == {"near": False, "far": True}


def test_events_that_are_nodes(bolt):
    star(bolt, at=None, after=None)
    bolt.execute_query(
        "MATCH (b:Spoke) SET b.since = $at + CASE b.id WHEN 'at' THEN 0 ELSE 1 END", at=MILLIS
    )
    assert verdict(f"{HOP} RETURN r, b") == verdict(f"{HOP} RETURN collect(b)") == "leak"
    assert verdict(f"{HOP} WHERE b.since <= $cutoff_ms RETURN a, b") == "clean"


def test_a_row_without_a_time_is_not_checked(bolt):
    star(bolt, at=MILLIS, after=MILLIS + 1)
    for returned in ("b", "b.id", "count(r.since)", "$cutoff_ms - r.since AS age", "min(r.since)"):
        assert verdict(f"{HOP} RETURN {returned}") == "unchecked", returned
    assert verdict(f"{HOP} RETURN r, b", time="sinse") == "unchecked"
    nothing = "MATCH (a:Hub {id: $entity}) OPTIONAL MATCH (a)-[r:NONE]-(b) RETURN a, b, r.since"
    assert verdict(nothing) == "clean"
    for odd in (None, "last week", 2031, True):
        bolt.execute_query("MATCH (:Spoke {id: 'after'})-[r]-() SET r.since = $odd", odd=odd)
        for returned in ("r, b", "r.since", "collect(r)", "collect(r{.*})"):
            assert verdict(f"{HOP} RETURN {returned}") == "unchecked", (odd, returned)


def test_rows_past_the_limit_are_checked(bolt, monkeypatch):
    star(bolt, **{f"n{n}": MILLIS + n for n in range(-6, 4)})
    oldest_first = graph(query=f"{HOP} RETURN r, b ORDER BY r.since", limit=2)
    found = oldest_first.around(WHO, CUTOFF)
    assert (names(found), found.leaked_rows, found.timed_out) == (["n3", "n2"], 3, False)
    monkeypatch.setattr("batchlens.loaders.database.graph._READING_SHARE", 0)
    assert oldest_first.around(WHO, CUTOFF).timed_out


def cached_samples(*entities):
    events = [{"type": "a", "ts": (AT - MICRO).isoformat()}]
    rows = ({"event_sequence": events, "entity": each, "cutoff": CUTOFF} for each in entities)
    Path("cache.jsonl").write_text("\n".join(map(json.dumps, rows)))


def configure(returned):
    query = f"{HOP} RETURN {returned}"
    Path("batchlens.toml").write_text(f'[neo4j]\nquery = "{query}"\ntime = "since"\nlimit = 1')


def test_check_reports_leaks_and_what_it_could_not_check(bolt, cli, monkeypatch):
    def check():
        result = cli("check", "cache.jsonl", "--json")
        report = json.loads(result.out)
        assert result.status == 1
        (finding,) = report["findings"]
        assert len(report["left_out"]) == (finding["rule"] == "not-checked")
        return finding["rule"], [place["index"] for place in finding["where"]], finding["message"]

    star(bolt, a=MILLIS - 1, b=MILLIS, c=MILLIS + 1, d=MILLIS + 2)
    cached_samples("stranger", WHO)
    configure("b")
    assert check()[:2] == ("not-checked", [1])
    assert "4 rows not checked" in cli("show", "cache.jsonl", "--context", "--idx", 1).out
    configure("r ORDER BY r.since")
    rule, where, message = check()
    assert (rule, where, "gives 2 rows, up to 2 ms" in message) == ("future-event", [1], True)
    monkeypatch.setattr("batchlens.loaders.database.graph._READING_SHARE", 0)
    assert "Raise timeout" in check()[2]
    cached_samples("stranger", None)
    assert "no entity" in check()[2]


@pytest.mark.slow
def test_a_collator_does_not_hide_what_was_not_checked(bolt, cli):
    star(bolt, near=MILLIS)
    cached_samples(WHO)
    configure("b")
    Path("mine.py").write_text("def collate(rows):\n    return {'x': [[1.0] for _ in rows]}")
    result = cli("check", "cache.jsonl", "--collate", "mine:collate")
    assert (result.status, "rows without a time" in " ".join(result.out.split())) == (1, True)


@pytest.mark.slow
async def test_the_screen_says_what_was_not_checked(bolt, cli):
    star(bolt, near=MILLIS)
    cached_samples(WHO)
    assert cli("check", "cache.jsonl").status == 0  # It is cached, and ran no query.
    settings = DatabaseSettings.parse({"neo4j": {"query": f"{HOP} RETURN b"}})
    async with running("cache.jsonl", databases=settings) as ui:
        await ui.press("d")
        assert "? no time, not checked" in ui.text
        assert "ts of event" not in ui.text
        await ui.press("escape", "!")
        assert "1 sample left out" in ui.text and "not-checked" in ui.text


PREFIXES = [
    "CYPHER 5",
    "cypher 25 runtime = slotted planner=cost",
    "CYPHER runtime=parallel",
    "PROFILE CYPHER 5",
    "USE neo4j",
    "USE `my graph`",
    "CYPHER 5 /* why */ USE shop.`eu-west`",
    "USE graph.byName(toString('a)'))",
]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_prefix_is_allowed_before_reads_only(prefix):
    assert read_only_cypher(f"{prefix}\nMATCH (n) RETURN n") == f"{prefix}\nMATCH (n) RETURN n"
    for refused in (
        "CREATE (n)",
        "MATCH (n) SET n.a = 1",
        "STOP DATABASE match",
        "GRANT MATCH {*} ON GRAPH * TO reader",
        "CALL `db.createLabel`('Made')",
        "EXPLAIN MATCH (n) RETURN n",
    ):
        with pytest.raises(DatabaseError, match="was not run"):
            read_only_cypher(f"{prefix} {refused}")


def test_a_query_that_names_its_database(bolt):
    star(bolt, after=MILLIS + 1)
    assert verdict(f"USE neo4j {HOP} RETURN r") == "leak"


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
