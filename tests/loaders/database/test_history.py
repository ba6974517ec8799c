import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest

from batchlens.core.conventions.convention import Role
from batchlens.core.errors import BatchlensError
from batchlens.core.events import Events
from batchlens.files import strict_json
from batchlens.loaders.database.connection import DatabaseError
from batchlens.loaders.database.history import EventHistory
from batchlens.loaders.database.source import open_table
from batchlens.settings.databases import DatabaseSettings, TableSettings
from tests.support.databases import create, in_parts

T = 1_700_000_000
WHO = "a'b%"
COLUMNS = "who String, at DateTime('America/New_York'), what String"
NAMED = {"table": "events", "entity": "who", "time": "at", "event_type": "what"}
QUERY = "SELECT at, what FROM events WHERE who = %(entity)s AND what NOT LIKE 'z%' AND at <= {}"


def cached(events, cutoff, dtype=np.float64):
    """From pairs of a time and a type. Times count from T."""
    names = sorted({kind for _, kind in events})
    kinds = np.array([names.index(kind) for _, kind in events], np.int64)
    times = np.array([T + time for time, _ in events], dtype).astype(np.float64)
    return Events(names, kinds, times, np.zeros(len(events), bool), T + cutoff)


def history(**changes):
    return EventHistory(TableSettings.parse({**NAMED, **changes}))


def counts(comparison):
    return {name: count for name, count in comparison.counts.items() if count}


@pytest.fixture
def table(clickhouse):
    """An event each second from 0 to 999, and another entity's beside it."""
    create(clickhouse, COLUMNS, [(who, T + n, "x") for n in range(1000) for who in (WHO, "a'bc")])
    return clickhouse


def run(first, last, shift=0):
    return [(n + shift, "x") for n in range(first, last + 1)]


def test_each_difference_has_its_name(table):
    events = cached([*run(10, 12), (13, "y"), *run(14, 19), (21, "x")], cutoff=20)
    comparison = history().compare(WHO, events)
    odd = [(line.status, line.time - T) for line in comparison.lines if line.status != "matched"]
    assert odd[:5] == [("missing", 13), ("extra", 13), ("missing", 20), ("late", 21), ("later", 21)]
    expected = {
        "matched": 9,
        "missing": 2,
        "extra": 1,
        "late": 1,
        "later": 979,
        "before_window": 10,
    }
    assert counts(comparison) == expected
    assert [line.position for line in comparison.leaks] == [10]
    first = json.loads(strict_json.dumps(comparison.as_json()))["lines"][0]
    assert first["time"] == first["row"]["at"] == "2023-11-14T22:13:30+00:00"


def test_the_limit_makes_nothing_look_wrong(table):
    short = history(limit=5).compare(WHO, cached(run(900, 999), cutoff=999))
    assert (counts(short), short.cut) == ({"matched": 100, "before_window": 900}, False)
    stale = history(limit=5).compare(WHO, cached(run(0, 9), cutoff=999))
    assert (counts(stale), stale.cut) == ({"missing": 15, "unsure": 10}, True)


def test_a_window_may_start_inside_a_tie(clickhouse):
    create(clickhouse, COLUMNS, [(WHO, T, kind) for kind in "abc"] + [(WHO, T + 1, "d")])
    comparison = history().compare(WHO, cached([(0, "a"), (1, "d")], cutoff=1))
    assert counts(comparison) == {"matched": 2, "before_window": 2}


def test_fractions_match_a_column_of_whole_seconds(table):
    comparison = history().compare(WHO, cached(run(0, 9, shift=0.75), cutoff=10.5))
    assert counts(comparison) == {"matched": 10, "unsure": 1, "later": 989}


@pytest.mark.parametrize("shift", [0, 0.75])
def test_float32_times_match_and_are_not_late(table, shift):
    events = cached(run(100, 840, shift), cutoff=840 + shift, dtype=np.float32)
    assert events.late.any()
    expected = {"matched": 741, "before_window": 100, "later": 159}
    assert counts(history().compare(WHO, events)) == expected


def test_ids_milliseconds_and_nulls(clickhouse):
    rows = [(7, T * 1000 + 250, 3), (7, T * 1000 + 251, 3), (7, None, 3)]
    create(clickhouse, "who UInt64, at Nullable(Int64), what UInt8", rows)
    named = EventHistory(TableSettings(**NAMED), {3: "Post"})
    comparison = named.compare(np.array(7), cached([(0.25, "Post")], cutoff=0.25))
    assert counts(comparison) == {"matched": 1, "later": 1}
    endless = history().compare("7", cached([(0.25, "3")], cutoff=math.nan))
    assert counts(endless) == {"matched": 1, "missing": 1, "unsure": 1}
    with pytest.raises(BatchlensError, match="'0 OR 1' cannot be in the UInt64 column who"):
        history().compare("0 OR 1", cached([], cutoff=0))


def test_many_samples_share_their_queries(table):
    cases = [(WHO, cached(run(n, n + 5), cutoff=n + 5 + n % 2)) for n in range(99)]
    cases.append(("nobody", cached(run(0, 1), cutoff=5)))
    checker = history()
    found = list(checker.compare_many(cases))
    assert checker.server.queries <= 10
    assert [c.counts["missing"] for c in found[:99]] == [n % 2 for n in range(99)]
    assert counts(found[99]) == {"extra": 2}
    assert found[41].counts == checker.compare(*cases[41]).counts


@pytest.mark.parametrize(("slack", "leaked"), [(0, {}), (2, {"leaked": 2})])
def test_what_a_configured_query_returns_after_the_cutoff_is_a_leak(table, slack, leaked):
    query = QUERY.format(f"toDateTime(%(cutoff)s + {slack}); -- set; insert into")
    comparison = history(query=query).compare(WHO, cached(run(3, 20), cutoff=20))
    assert counts(comparison) == {"matched": 18, "before_window": 3, **leaked}
    assert len(comparison.leaks) == slack


@pytest.mark.parametrize(
    ("condition", "leaked"),
    [
        ("at <= {cutoff:DateTime}", {}),
        (
            "at <= { cutoff : DateTime64(3, 'Europe/Paris') } + INTERVAL 1500 MILLISECOND",
            {"leaked": 2},
        ),
        ("at <= toDateTime({cutoff:UInt32} + 1)", {"leaked": 1}),
        ("toUInt32(at) <= {cutoff:Float64} + 0.5", {"leaked": 1}),
        ("toUInt32(at) * 1000 <= {cutoff_ms:Int64} AND who = %(entity)s", {}),
        ("at <= {cutoff_ms:DateTime64(3)} AND what != '{a:String}%' -- {b:String}", {}),
    ],
)
def test_a_configured_query_takes_the_servers_own_parameters(table, condition, leaked):
    query = f"SELECT at, what FROM events WHERE who = {{entity:String}} AND {condition}"
    samples = [(WHO, cached(run(3, 20), cutoff=20.5)), ("a'bc", cached(run(3, 5), cutoff=5.5))]
    assert [counts(found) for found in history(query=query).compare_many(samples)] == [
        {"matched": matched, "before_window": 3, **leaked} for matched in (18, 3)
    ]


@pytest.mark.parametrize(
    ("engine", "flags", "kept"),
    [
        ("ReplacingMergeTree", (1, 1), 5),
        ("ReplacingMergeTree(version, deleted)", (0, 1), 3),
        ("SummingMergeTree", (1, 1), 5),
        ("AggregatingMergeTree", (1, 1), 5),
        ("CollapsingMergeTree(sign)", (1, -1), 3),
        ("VersionedCollapsingMergeTree(sign, version)", (1, -1), 3),
    ],
)
def test_rows_that_a_merge_will_remove_are_not_missing(clickhouse, engine, flags, kept):
    select = f"SELECT 'a', {T} + number, 'x', 1, {{0}}, {{0}} = 1 FROM numbers({{1}})"
    parts = [select.format(flags[0], "5"), select.format(flags[1], "3, 2")]
    columns = f"{COLUMNS}, version UInt8, sign Int8, deleted UInt8"
    in_parts(clickhouse, columns, f"{engine} ORDER BY (who, at)", parts)
    assert counts(history().compare("a", cached(run(0, kept - 1), cutoff=9))) == {"matched": kept}
    server = history().server
    entities = open_table("events", server, {Role.ENTITY: "who"}).splits["train"]
    assert len(entities.sample(0)["event_sequence"]) == kept
    assert len(list(open_table("events", server).splits["train"].samples())) == kept


@pytest.mark.parametrize(("engine", "missing"), [("Replacing", {}), ("", {"missing": 1})])
def test_a_table_that_stands_for_another_is_merged_like_it(clickhouse, engine, missing):
    parts = [f"SELECT 'a', {T} + number, 'x' FROM numbers({rows})" for rows in ("3", "2, 1")]
    in_parts(clickhouse, COLUMNS, f"{engine}MergeTree ORDER BY (who, at)", parts)
    clickhouse.execute("CREATE TABLE joined AS events ENGINE = Merge(currentDatabase(), '^events')")
    create(clickhouse, COLUMNS, [], name="incoming")
    clickhouse.execute("CREATE MATERIALIZED VIEW fed TO events AS SELECT * FROM incoming")
    for name in ("joined", "fed"):
        found = history(table=name).compare("a", cached(run(0, 2), cutoff=9))
        assert counts(found) == {"matched": 3, **missing}


@pytest.mark.parametrize(
    "query",
    [
        "INSERT INTO events SELECT * FROM events",
        "/* SELECT */ DROP TABLE events",
        "ALTER TABLE events DELETE WHERE 1",
        "CREATE TEMPORARY TABLE made (a UInt8)",
        "SELECT * FROM events; TRUNCATE TABLE events",
        "WITH 1 AS a INSERT INTO events SELECT * FROM events",
        "SELECT * FROM events INTO OUTFILE 'out.csv'",
        "INSERT INTO FUNCTION file('out.csv', 'CSV', 'a UInt8') SELECT 1",
        "SELECT * FROM executable('none.sh', 'CSV', 'at UInt8')",
    ],
)
def test_a_configured_query_cannot_write(table, query):
    with pytest.raises(DatabaseError, match=r"was not run: .* may write"):
        history(query=query).compare(WHO, cached([], cutoff=0))
    assert table.execute("SELECT count() FROM events") == [(2000,)]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "No table of events is set up"),
        ({"table": "events", "time": "at"}, 'entity = "NAME"'),
        ({"query": "SELECT %(token)s"}, "asks for token"),
        ({"query": "SELECT {token:String}"}, "asks for token"),
        ({"query": "SELECT {cutoff_ms:UInt32} AS at"}, "cannot be safely converted"),
        ({"query": "SELECT what FROM events"}, "Name the time column of the query"),
        ({"query": "SELECT nothing FROM events"}, "ClickHouse says: .*nothing"),
    ],
)
def test_what_is_lacking_is_named(table, settings, message):
    with pytest.raises(BatchlensError, match=message):
        EventHistory(TableSettings.parse(settings)).compare(WHO, cached([], cutoff=0))


def test_settings_are_plain_values():
    config = {"clickhouse": {"event_type": "what"}, "neo4j": {"label": "A", "key": ["a", "b"]}}
    settings = DatabaseSettings.parse(config)
    assert (settings.clickhouse.event_type, settings.neo4j.label) == ("what", ("A",))
    assert pickle.loads(pickle.dumps(settings)) == settings


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"clickhouse": "events"}, "must be a table"),
        ({"clickhouse": {"password": "s3cret"}}, r"no setting 'password'.*\.env"),
        ({"clickhouse": {"limit": True}}, "limit must be a whole number"),
        ({"clickhouse": {"table": 3}}, "table must be a string"),
        ({"neo4j": {"timeout": math.inf}}, "timeout must be a number"),
        ({"neo4j": {"key": ["a", 1]}}, "key must be a name"),
    ],
)
def test_bad_settings_are_named(config, message):
    with pytest.raises(BatchlensError, match=message):
        DatabaseSettings.parse(config)
