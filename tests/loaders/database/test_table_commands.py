"""A table and a sample's context, through the commands and the app."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch

import batchlens
from batchlens.loaders.database.connection import Connection
from batchlens.loaders.pipeline.child.clients import clickhouse_client
from batchlens.settings.databases import DatabaseSettings
from batchlens.settings.files import load_dotenv, read_config
from examples.databases.servers import ClickHouseServer
from tests.support.app import running
from tests.support.data import SMOL, write_code
from tests.support.databases import create, frozen, started
from tests.support.rules import chats, planted, put
from tests.support.terminal import Terminal

T = 1_730_615_400
WHO = "a'b%"
COLUMNS = "who String, at DateTime('Asia/Tokyo'), kind String, peer String"
FIELDS = ["--field", "entity=who", "--field", "time=at", "--field", "event_type=kind"]
CONTEXT = """
[clickhouse]
table = "events"
entity = "who"
time = "at"
event_type = "kind"

[neo4j]
key = "id"
label = "Party"
time = "since"
"""
LEAKY = """
[clickhouse]
query = "SELECT at, kind FROM events WHERE who = %(entity)s AND at <= toDateTime(%(cutoff)s + 5)"
time = "at"
event_type = "kind"

[neo4j]
query = "MATCH (:Party {id: $entity})-[r]-(b) RETURN r, b"
key = "id"
time = "since"
"""


@pytest.fixture
def many(clickhouse):
    """300 entities of 10 events, a minute apart. Entity 7 ends with a Rug."""
    rows = (
        "SELECT concat('e', toString(1000 + intDiv(number, 10))),"
        f" toDateTime({T} + number % 10 * 60),"
        " if(number = 79, 'Rug', 'Trade'), toString(number) FROM system.numbers LIMIT 3000"
    )
    create(clickhouse, COLUMNS, rows, "(who, at)")


@pytest.fixture
def cached(clickhouse, bolt):
    """Two cached samples. The first lacks a row of the table, and has one that it lacks."""
    rows = [(WHO, T + 10 * n, f"K{n}", "friend") for n in range(5)] + [("other", T, "K0", "x")]
    create(clickhouse, COLUMNS, rows)
    bolt.execute_query(
        "CREATE (a:Party {id: $who, demo: true}), (b:Party {id: 'friend', demo: true}),"
        " (c:Party {id: 'stranger', demo: true}), (d:Party {id: 'far', demo: true}),"
        " (a)-[:PAID {since: $then}]->(b), (a)-[:PAID {since: $later}]->(c),"
        " (b)-[:OWES {since: $then}]->(d)",
        who=WHO,
        then=T,
        later=T + 999,
    )

    def sample(entity, *events):
        sequence = [{"event_type": k, "timestamp": T + at, "peer": "far"} for k, at in events]
        return {"event_sequence": sequence, "entity": entity, "cutoff": T + 36}

    first = sample(WHO, ("K0", 0), ("K2", 20), ("Odd", 25), ("K3", 30))
    torch.save([first, sample("other", ("K0", 0))], "cache.pt")
    Path("batchlens.toml").write_text(CONTEXT)


@pytest.fixture
def queries(monkeypatch):
    asked, run = [], Connection._run
    monkeypatch.setattr(Connection, "_run", lambda s, work: asked.append(s) or run(s, work))
    return asked


def settings():
    return DatabaseSettings.parse(read_config(None).values)


def test_show_and_export_a_table_up_to_the_cutoff(cli, many):
    words = ["clickhouse:events", *FIELDS, "--idx", "7"]
    shown = cli("show", *words, "--json", "--cutoff", "2024-11-03T15:39:00+09:00").json
    assert (shown["count"], shown["samples"][0]["event_counts"]) == (300, {"Trade": 9, "Rug": 1})
    dump = cli("export", *words, "--cutoff", T + 539, "--max-seq-len", 4, "--out", "-").json
    assert [event["peer"] for event in dump["raw_events"][0]] == ["75", "76", "77", "78"]
    assert "every row may be after it" in cli("show", *words, "--cutoff", T - 1).err
    fields = {"entity": "who", "time": "at"}
    first = batchlens.open("clickhouse:events", fields=fields, cutoff=T)[0]
    assert len(first["event_sequence"]) == 1


def test_scans_stream_in_a_few_queries(cli, many, queries):
    write_code("collate = lambda samples: {'input_ids': [[len(s), 5] for s in samples]}")
    source = ["clickhouse:events", *FIELDS, "--json"]
    for words, part, expected in [
        (["check"], "scanned", 300),
        (["check", "--collate", "lens.py:collate"], "scanned", 300),
        (["find", "--event", "Rug"], "indices", [7]),
        (["stats"], "scanned", 300),
    ]:
        queries.clear()
        found = cli(*words, *source).json
        assert found[part] == expected
        assert len(queries) < 25, words
    assert found["splits"][0]["event_counts"] == {"Trade": 2999, "Rug": 1}


def test_a_table_of_token_arrays_is_checked(cli, clickhouse):
    rows = planted(chats(), put(2, -1, "labels"), 17)
    values = [(n, row["input_ids"], row["labels"]) for n, row in enumerate(rows)]
    create(clickhouse, "n UInt32, input_ids Array(UInt32), labels Array(Int32)", values, "n")
    result = cli("check", "clickhouse:events", "--tokenizer", SMOL, "--json")
    (finding,) = json.loads(result.out)["findings"]
    assert (finding["rule"], finding["where"][0]["index"]) == ("bad-label", 17)


def test_show_and_export_the_context(cli, cached):
    context = cli("show", "cache.pt", "--context", "--json").json["samples"][0]["context"]
    counts = context["table"]["counts"]
    assert [counts[name] for name in ("matched", "missing", "extra", "later")] == [3, 1, 1, 1]
    assert [neighbour["name"] for neighbour in context["graph"]["neighbours"]] == ["friend"]
    out = cli("show", "cache.pt", "--context", "--idx", 0).out
    assert all(words in out for words in ("1 missing from the cache", "+ extra", "→ PAID friend"))
    assert cli("export", "cache.pt", "--context").status == 0
    assert json.loads(Path("collator_dump.json").read_text())["context"] == [context]
    assert "context" not in batchlens.open("collator_dump.json")[0]


def test_a_context_needs_settings_and_events(cli, sft):
    torch.save([{"event_sequence": [{"type": "a"}], "entity": "x"}], "a.pt")
    assert "No database is set up" in cli("show", "a.pt", "--context").err
    assert "Only a sample of events" in cli("show", sft, "--context").err


def test_check_compares_the_cache_with_the_table_only_if_asked(cli, cached, queries):
    assert (cli("check", "cache.pt").status, queries) == (0, [])
    (finding,) = json.loads(cli("check", "cache.pt", "--context", "--json").out)["findings"]
    assert (finding["rule"], finding["count"]) == ("cache-mismatch", 1)
    assert finding["where"] == [{"index": 0, "field": "event_sequence", "position": 1}]


@pytest.mark.parametrize(("half", "section"), [(0, "clickhouse"), (1, "neo4j")])
def test_a_query_that_fetches_past_the_cutoff_is_a_future_event(cli, cached, half, section):
    Path("batchlens.toml").write_text(LEAKY.split("\n\n")[half])
    (finding,) = json.loads(cli("check", "cache.pt", "--json").out)["findings"]
    assert finding["rule"] == "future-event"
    assert [place["index"] for place in finding["where"]] == [0]
    assert f"the query in [{section}] gives 1 row" in finding["message"]
    assert cli("check", "cache.pt", "--no-context").status == 0


def test_with_the_databases_down(cli, databases_down):
    events = [{"type": "a", "ts": 1}]
    torch.save([{"event_sequence": events, "entity": n, "cutoff": 2} for n in "xy"], "a.pt")
    Path("batchlens.toml").write_text(LEAKY)
    results = [
        cli("show", "a.pt", "--context", "--json"),
        cli("export", "a.pt", "--context", "--out", "-"),
        cli("check", "a.pt", "--json"),
        cli("check", "a.pt", "--context", "--debug"),
        cli("show", "clickhouse:events", "--debug"),
    ]
    assert [result.status for result in results] == [0, 0, 1, 2, 2]
    for result in results:
        assert "Cannot reach ClickHouse" in result.out + result.err
        assert "hunter22" not in result.out + result.err
    assert len(json.loads(results[2].out)["left_out"]) == 2


async def test_the_context_screen(cached):
    async with running("cache.pt", databases=settings()) as ui:
        await ui.press("d")
        assert "1 missing from the cache · 1 extra in the cache · 3 matched" in ui.text
        missing = next(line for line in ui.text.splitlines() if "- missing" in line)
        assert "K1  peer=friend" in missing
        assert "→ PAID friend" in ui.text
        assert "stranger" not in ui.text and "OWES" not in ui.text
        assert "far  peer of event 0" in ui.text
        await ui.press("tab", "j", "enter", "e")
        assert "→ OWES far" in ui.text
        (context,) = json.loads(ui.exported[0].read_text())["context"]
        expanded = context["graph"]["neighbours"][0]["expanded"]["neighbours"]
        assert {neighbour["name"] for neighbour in expanded} == {WHO, "far"}
        await ui.press("tab", "n", "enter")
        assert (ui.navigator.position, "Timeline" in ui.text) == (2, True)


async def test_a_leak_on_the_context_screen_becomes_a_finding(cached):
    Path("batchlens.toml").write_text(LEAKY)
    async with running("cache.pt", (80, 24), databases=settings()) as ui:
        await ui.press("d")
        assert "✖ leaked" in ui.text
        await ui.press("escape", "!")
        assert "A fetched row is after the cutoff" in ui.text


async def test_a_failure_stays_in_its_pane_and_r_reconnects(cached):
    password, os.environ["NEO4J_PASSWORD"] = os.environ["NEO4J_PASSWORD"], "wrong-horse"
    async with running("cache.pt", databases=settings()) as ui:
        await ui.press("d")
        assert "refused the login" in ui.text
        assert ("3 matched" in ui.text, "wrong-horse" in ui.text, ui.notices) == (True, False, [])
        os.environ["NEO4J_PASSWORD"] = password
        await ui.press("r")
        assert "→ PAID friend" in ui.text


async def test_browsing_a_table_that_freezes():
    with started(ClickHouseServer()) as server:
        os.environ.update(server.settings)
        rows = f"SELECT number, toDateTime({T}), 'Trade' FROM system.numbers LIMIT 100000"
        with clickhouse_client() as client:
            create(client, "entity UInt32, timestamp DateTime, type String", rows, "entity")
        async with running("clickhouse:events") as ui:
            assert not ui.session.dataset.split.complete
            await ui.press("d")
            assert "1 matched" in ui.text
            await ui.press("escape")
            with frozen(server):
                await ui.press(":", *"50")
                ui.send("enter")
                await ui.until(lambda: "does not answer" in ui.pane("events"))
                assert "r tries again" in " ".join(ui.pane("events").split())
            await ui.press("r")
            assert ("#50" in ui.pane("events"), "Trade" in ui.pane("events")) == (True, True)
            assert "error" not in ui.text.splitlines()[0]


def test_a_server_that_is_down_leaves_the_app_open_and_the_terminal_clean(databases_down):
    load_dotenv()
    with Terminal([sys.executable, "-m", "batchlens", "clickhouse:events"]) as terminal:
        terminal.wait_for("Cannot reach ClickHouse")
        terminal.send("q")
        assert terminal.wait_for_exit() == 0
        assert not any(word in terminal.output for word in (b"hunter22", b"Traceback"))
