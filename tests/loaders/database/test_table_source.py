import os
import time
from datetime import datetime, timezone
from decimal import Decimal
from itertools import product
from uuid import UUID

import numpy as np
import pytest

from batchlens.core.conventions.convention import Overrides, Role
from batchlens.core.detection.detect import detect
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.events import read_events
from batchlens.core.values import container_of
from batchlens.files import strict_json
from batchlens.loaders.database import keys, source
from batchlens.loaders.database.clickhouse import ClickHouse
from batchlens.loaders.database.connection import DatabaseError
from batchlens.loaders.database.cutoff import Cutoff
from batchlens.loaders.database.source import open_table
from batchlens.loaders.database.table import TableSchema
from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.pipeline.child.clients import clickhouse_client
from batchlens.loaders.request import Request
from examples.databases.servers import ClickHouseServer
from tests.support.databases import create, in_parts, started

FIELDS = {Role.ENTITY: "who", Role.TIME: "at", Role.EVENT_TYPE: "what"}
COLUMNS = "who String, at UInt32, what String"
T = 1730615400  # 2024-11-03 06:30 UTC: New York sees 01:30 for the second time that night.


def opened(name="events", fields=FIELDS, cutoff=None, longest=None):
    cutoff = None if cutoff is None else Cutoff.parse(cutoff)
    return open_table(f"clickhouse:{name}", ClickHouse(60), fields, cutoff, longest)


def split_of(*arguments, **options):
    return opened(*arguments, **options).splits["train"]


def kinds(sample):
    return [event["what"] for event in sample["event_sequence"]]


def as_json(samples):
    return strict_json.dumps([[sample.index, dict(sample)] for sample in samples])


@pytest.fixture
def client_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Australia/Adelaide")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("kind", "exact", "step", "fraction"),
    [
        ("DateTime", T, 1, ""),
        ("DateTime('America/New_York')", T, 1, ""),
        ("Nullable(DateTime('America/New_York'))", T, 1, ".999999"),
        ("UInt32", T, 1, ".5"),
        ("Int32", T, 1, ""),
        ("Int64", T * 10**3 + 123, 1, ".123"),
        ("Nullable(UInt64)", T * 10**6 + 123457, 1, ".123457"),
        ("Int64", T * 10**9 + 123456789, 1, ".123456789"),
        ("Float64", T + 0.123457, 1e-6, ".123457"),
        ("Float64", T * 1e3 + 123, 1, ".123"),
        ("Decimal(18, 3)", Decimal(f"{T}.123"), Decimal("0.001"), ".123"),
        ("DateTime64(3, 'America/New_York')", Decimal(f"{T}.123"), Decimal("0.001"), ".123"),
        ("DateTime64(9)", Decimal(f"{T}.123456789"), Decimal("1e-9"), ".123456789"),
        ("Date", T // 86400, 1, ""),
    ],
)
def test_the_cutoff_is_exact_with_three_time_zones(
    clickhouse, client_zone, kind, exact, step, fraction
):
    spelled = "toDecimal128('{}', 9)" if isinstance(exact, Decimal) else "{}"
    times = {"before": exact - step, "at": exact, "after": exact + step}
    rows = (f"SELECT 'a', CAST({spelled.format(t)}, %(kind)s), '{n}'" for n, t in times.items())
    order = "who" if "Nullable" in kind else "(who, at)"
    create(clickhouse, f"who String, at {kind}, what String", [], order)
    for row in rows:
        clickhouse.execute(f"INSERT INTO events {row}", {"kind": kind})
    for cutoff in (f"2024-11-03T06:30:00{fraction}", f"2024-11-03 01:30:00{fraction}-05:00"):
        source = opened(cutoff=cutoff)
        sample = source.splits["train"].sample(0)
        assert kinds(sample) == ["before", "at"]
    events = read_events(sample, source.convention)
    assert not events.late.any()
    assert int(events.times[-1]) == (T // 86400 * 86400 if kind == "Date" else T)


@pytest.mark.parametrize("text", [T, T * 1000, f"{T}.0", T * 10**9, "2024-11-03T15:30+0900"])
def test_a_cutoff_is_iso_or_an_epoch(text):
    assert Cutoff.parse(text).utc == datetime(2024, 11, 3, 6, 30, tzinfo=timezone.utc)


@pytest.mark.parametrize(
    "text", ["", "soon", "2024-13-01", "20241103", "nan", "1950-01-01", "1e30"]
)
def test_a_bad_cutoff_is_named(text):
    with pytest.raises(BatchlensError, match=f"The cutoff '{text}' is not"):
        Cutoff.parse(text)


def test_entities_are_sorted_and_keep_their_last_events(clickhouse):
    rows = [("b", T + n, f"b{n}") for n in (3, 1, 2, 9)] + [("a", T, "a0"), ("c", T + 9, "c9")]
    create(clickhouse, COLUMNS, rows)
    source = opened(cutoff=T + 5, longest=2)
    samples = list(source.splits["train"].samples())
    assert [(s["who"], kinds(s), s.get("earlier_events")) for s in samples] == [
        ("a", ["a0"], None),
        ("b", ["b2", "b3"], 1),
    ]
    convention = detect(samples, Overrides(FIELDS))
    assert convention == source.convention
    events = read_events(samples[1], convention)
    assert (events.counts, events.cutoff) == ({"b2": 1, "b3": 1}, T + 5)


def test_ties_do_not_depend_on_how_rows_were_inserted(clickhouse):
    create(clickhouse, COLUMNS, [], "(who, at)")
    for what in "dbeac":
        clickhouse.execute("INSERT INTO events VALUES", [("x", T, what), ("y", T, what)])
    split = split_of(longest=3)
    assert kinds(split.sample(0)) == ["c", "d", "e"]
    assert list(map(kinds, split.samples())) == [["c", "d", "e"]] * 2


def test_hostile_names_are_only_names(clickhouse):
    names = ["", "%(value_0)s", "a'b%", "ab", "x\\' OR 1 --", "日本\n", b"\xff\x00z"]
    columns = r"`w\`ho %s` String, `a t;--` UInt32, `what` String, `back\\slash` UInt8"
    table = "`e'v%e.nts`"
    literals = (name if isinstance(name, bytes) else name.encode() for name in names)
    rows = " UNION ALL ".join(f"SELECT unhex('{n.hex()}') AS a, 1, 'x', 2" for n in literals)
    create(clickhouse, columns, rows, name=table)
    fields = {**FIELDS, Role.ENTITY: "w`ho %s", Role.TIME: "a t;--"}
    split = split_of(f"{os.environ['CLICKHOUSE_DATABASE']}.{table}", fields)
    samples = [split.sample(index) for index in range(split.count())]
    assert [sample["w`ho %s"] for sample in samples] == names
    events = [{"a t;--": 1, "what": "x", "back\\slash": 2}]
    assert [sample["event_sequence"] for sample in samples] == [events] * len(names)


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("UInt64", [2**64 - 1 - n for n in range(70)]),
        ("Int8", range(-35, 35)),
        ("FixedString(3)", [str(n) for n in range(70)]),
        ("UUID", [UUID(int=n * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128) for n in range(70)]),
        ("Enum8('z%' = 1, 'JSON' = 2, 'a' = 3)", ["z%", "JSON", "a"]),
        ("Nullable(String)", ["a", None, "b"]),
    ],
)
def test_entities_of_any_type_are_each_found_once(clickhouse, monkeypatch, kind, values):
    monkeypatch.setattr(keys, "LARGEST_PAGE", 32)
    rows = [(value, T, str(value)) for value in values]
    order = "at" if "Nullable" in kind else "who"
    create(clickhouse, f"who {kind}, at UInt32, what String", rows, order)
    split = split_of()
    samples = list(split.samples())
    assert sorted(kinds(s)[0] for s in samples) == sorted(str(v) for v in values if v is not None)
    assert as_json(samples) == as_json(map(split.sample, range(split.known)))


def test_obvious_columns_are_guessed_and_reported(clickhouse):
    create(clickhouse, "entity_id UInt8, seen DateTime, type String", [(1, T, "Post")])
    source = opened(fields={})
    assert "--field entity=entity_id --field time=seen --field event_type=type" in source.notes[0]
    dataset = open_with_tokenizer(Request("clickhouse:events", overrides=Overrides(ignore=0)))
    assert dataset.reading(0).events.times.tolist() == [T]
    assert list(split_of(fields={Role.ENTITY: ""}).sample(0)) == ["entity_id", "seen", "type"]


@pytest.mark.parametrize(
    ("name", "fields", "cutoff", "message"),
    [
        ("nowhere", FIELDS, None, "ClickHouse says: .*nowhere"),
        ("a.b.c", FIELDS, None, "does not name a table"),
        ("events", {Role.ENTITY: "whom"}, None, "no column 'whom'.* are who, at, what"),
        ("events", {Role.ENTITY: "who"}, None, "--field time=NAME"),
        ("events", {}, T, "--field time=NAME"),
        ("events", {**FIELDS, Role.TIME: "what"}, None, "what is String, and the time must be"),
    ],
)
def test_mistakes_are_named(clickhouse, name, fields, cutoff, message):
    create(clickhouse, COLUMNS, [])
    with pytest.raises(BatchlensError, match=message):
        opened(name, fields, cutoff)


def test_rows_keep_their_dtypes(clickhouse):
    columns = """entity String, ts DateTime, input_ids Array(UInt16), grid Array(Array(Float32)),
        holes Array(Nullable(Int8)), seen Array(DateTime), label Nullable(Int8)"""
    create(clickhouse, columns, [("a", T, [5, 65535], [[0.5], [1]], [1, None], [T], 3)])
    sample, moment = split_of(fields={}).sample(0), datetime.fromtimestamp(T, timezone.utc)
    arrays = [sample[name] for name in ("input_ids", "grid", "label")]
    assert [(a.dtype, a.tolist(), container_of(a)) for a in arrays] == [
        (np.uint16, [5, 65535], "list"),
        (np.float32, [[0.5], [1]], "list"),
        (np.int8, 3, "list"),
    ]
    assert (sample["holes"], sample["seen"], sample["ts"]) == ([1, None], [moment], moment)
    assert not split_of(fields={}, cutoff=T - 1).reaches(0)


@pytest.mark.parametrize(
    ("columns", "selected", "order"),
    [
        ("n UInt32, ids Array(UInt32)", "n, [n]", "n"),
        ("n UInt32, ids Array(UInt32)", "n, [n]", "tuple()"),
        ("ids Array(UInt32), shard DateTime", "[n], toDateTime(intDiv(n, 70))", "shard"),
        ("ids Array(UInt32)", "[n]", "tuple()"),
    ],
)
def test_rows_come_in_one_order_however_they_are_reached(clickhouse, columns, selected, order):
    numbers = "SELECT toUInt32(modulo(number * 7, 300)) AS n FROM numbers(300)"
    create(clickhouse, columns, f"SELECT {selected} FROM ({numbers})", order)
    split = split_of(fields={})
    assert [split.sample(n)["ids"][0] for n in (299, 0, 140, 69, 70)] == [299, 0, 140, 69, 70]
    found = [(sample.index, sample["ids"][0]) for sample in split.samples(5, 999)]
    assert found == [(n, n) for n in range(5, 300)]


def many(clickhouse, events, order="(who, at)"):
    rows = f"SELECT toString(100000 + intDiv(number, 20)), number, 'x' FROM numbers({events})"
    create(clickhouse, COLUMNS, rows, order)


@pytest.mark.parametrize("fields", [FIELDS, {}])
@pytest.mark.parametrize("order", ["(who, at)", "at"])
def test_a_scan_takes_a_few_queries(clickhouse, fields, order):
    many(clickhouse, 60_000, order)
    split = split_of(fields=fields)
    assert [s.index for s in split.samples()] == list(range(3000 if fields else 60_000))
    assert split.server.queries < 25


def test_a_scan_holds_a_bounded_part_of_the_table(clickhouse, monkeypatch):
    many(clickhouse, 10_000)
    monkeypatch.setattr(keys, "LARGEST_PAGE", 100)
    monkeypatch.setattr(keys, "CACHED_KEYS", 100)
    monkeypatch.setattr(source, "EVENTS_PER_QUERY", 500)
    split, sizes = split_of(), []
    fetch = split.server.rows
    split.server.rows = lambda *q, **s: sizes.append(len(rows := fetch(*q, **s))) or rows
    assert [s["who"] for s in split.samples()] == [str(100000 + n) for n in range(500)]
    assert max(sizes) == 500
    assert split.sample(140)["who"] == "100140"
    clickhouse.execute("INSERT INTO events VALUES", [("100001a", 1, "x")])
    with pytest.raises(DatabaseError, match="has changed"):
        split.sample(3)


@pytest.mark.slow
def test_the_first_samples_read_little_of_a_sorted_table(cli):
    total = 4_000_000
    with started(ClickHouseServer()) as server:
        os.environ.update(server.settings)
        client = clickhouse_client()
        select = "SELECT toString(100000 + intDiv(number, 100)), number * 5 + {}, 'x'"
        parts = [f"{select.format(part)} FROM numbers({total // 5})" for part in range(5)]
        for name, engine in (("plain", "MergeTree"), ("replacing", "ReplacingMergeTree")):
            in_parts(client, COLUMNS, f"{engine} ORDER BY (who, at)", parts, name)
        client.execute("CREATE TABLE spread AS plain ENGINE = Distributed(alone, default, plain)")
        client.execute("CREATE MATERIALIZED VIEW fed TO plain AS SELECT '' AS who FROM system.one")
        cases = product(["owner", "locked"], [None, T], [FIELDS, {Role.TIME: "at"}])
        for (user, cutoff, fields), name in product(cases, ["plain", "replacing", "spread"]):
            os.environ["CLICKHOUSE_USER"], before = user, rows_read(client)
            split = split_of(name, fields, cutoff)
            found = [split.sample(index)["who"] for index in (0, 1)]
            assert found == ["100000", "100001" if fields is FIELDS else "100000"]
            assert 0 < rows_read(client) - before < total / 15, (user, cutoff, fields, name)
        os.environ["CLICKHOUSE_USER"], before = "owner", rows_read(client)
        words = ["clickhouse:plain", "--field", "entity=who", "--field", "time=at", "--idx", 0, 1]
        assert cli("show", *words, "--json").json["count"] is None
        assert rows_read(client) - before < total / 15
        assert split_of("plain").count() == total // 500
        assert rows_read(client) - before < total * 3.5
        assert TableSchema.named(ClickHouse(), "fed").sorted_by == ("who", "at")


def rows_read(client):
    client.execute("SYSTEM FLUSH LOGS")
    ours = "type = 'QueryFinish' AND startsWith(query_id, 'batchlens-')"
    return client.execute(f"SELECT sum(read_rows) FROM system.query_log WHERE {ours}")[0][0]


@pytest.mark.parametrize("fields", [FIELDS, {Role.TIME: "at"}])
def test_entities_are_found_beyond_a_long_run_that_is_after_the_cutoff(clickhouse, fields):
    rows = f"SELECT toString(100000 + number), if(number IN (9000, 299999), 1, {T}), 'x'"
    create(clickhouse, COLUMNS, f"{rows} FROM numbers(300000)", "who")
    split = split_of(fields=fields, cutoff=T - 1)
    assert [sample["who"] for sample in split.samples()] == ["109000", "399999"]


MOMENT = datetime.fromtimestamp(T, timezone.utc)
TYPES = [
    ("Tuple(price Float64, side String)", "(0.5, 'buy')", {"price": 0.5, "side": "buy"}),
    (
        r"Tuple(`a, (b` Enum8('x, JSON)' = 1), `c\`%` Tuple(at DateTime('America/New_York')))",
        f"('x, JSON)', tuple({T}))",
        {"a, (b": "x, JSON)", "c`%": {"at": MOMENT}},
    ),
    ("Array(Tuple(n UInt8, s Nullable(String)))", "[(1, NULL)]", [{"n": 1, "s": None}]),
    ("Map(String, Tuple(at DateTime64(3)))", f"map('k', tuple({T}))", {"k": {"at": MOMENT}}),
    ("Map(LowCardinality(String), Array(UInt8))", "map('k', [1])", {"k": [1]}),
    ("Nullable(Tuple(n UInt8))", "tuple(1)", {"n": 1}),
    ("Nullable(Tuple(n UInt8))", "NULL", None),
    ("Nested(n UInt8, s String)", "[(1, 'a')]", [{"n": 1, "s": "a"}]),
    ("Tuple(UInt8, String)", "(1, 'a')", [1, "a"]),
    ("SimpleAggregateFunction(max, Tuple(n UInt8))", "tuple(1)", {"n": 1}),
    ("LineString", "[(1, 2), (3, 4)]", [[1.0, 2.0], [3.0, 4.0]]),
    ("Array(BFloat16)", "[0.5]", [0.5]),
    ("QBit(Float32, 2)", "[1, 2]", "[1,2]"),
    ("Geometry", "CAST((1, 2), 'Point')", "(1,2)"),
    ("Time", "'01:02:03'", "01:02:03"),
    ("JSON", "'{\"a\": 1}'", '{"a":1}'),
    ("Tuple(n UInt8, any Dynamic)", "(1, 'a')", {"n": 1, "any": "a"}),
    ("Array(Variant(String, UInt8))", "['a']", ["a"]),
    ("IPv6", "'::1'", "::1"),
    ("Int256", "-5", -5),
]


def test_every_type_is_read_and_tuples_keep_their_names(clickhouse):
    clickhouse.execute("SET flatten_nested = 0, allow_experimental_nullable_tuple_type = 1")
    columns = ", ".join(f"c{n} {kind}" for n, (kind, _, _) in enumerate(TYPES))
    values = ", ".join(f"CAST({sql} AS {kind})" for kind, sql, _ in TYPES)
    create(clickhouse, f"{COLUMNS}, {columns}", f"SELECT 'a', 1, 'x', {values}")
    expected = strict_json.dumps([value for _, _, value in TYPES])
    for record in (split_of().sample(0)["event_sequence"][0], split_of(fields={}).sample(0)):
        assert strict_json.dumps([record[f"c{n}"] for n in range(len(TYPES))]) == expected


def test_a_lost_server_is_no_damage():
    with started(ClickHouseServer()) as server:
        os.environ.update(server.settings)
        with clickhouse_client() as client:
            many(client, 300_000)
        os.environ["CLICKHOUSE_USER"] = "locked"
        split = split_of()
        split.sample(0)
        server.kill()
        for attempt in (lambda: split.sample(1), split.count, lambda: next(split.samples())):
            with pytest.raises(DatabaseError) as caught:
                attempt()
            assert not isinstance(caught.value, SampleError)
        server.start()
        assert (split.count(), split.damage, split.sample(1)["who"]) == (15_000, None, "100001")
