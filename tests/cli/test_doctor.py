import json
import os
import socket
import sys
from pathlib import Path

import pytest

from batchlens.cli.main import main
from tests.support.terminal import Terminal

DATABASES = ("clickhouse", "neo4j")


@pytest.fixture
def examine(capfd):
    def run(as_json=True):
        assert main(["doctor", "--json"] if as_json else ["doctor"]) == 0
        out, err = capfd.readouterr()
        assert err == ""
        return json.loads(out) if as_json else out

    return run


def reach(report):
    return [[report[name][fact] for fact in ("set_up", "reachable", "login")] for name in DATABASES]


def test_a_database_that_is_not_set_up_is_not_contacted(examine, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    report = examine()
    assert (reach(report), attempts) == ([[False, None, None]] * 2, [])
    assert "CLICKHOUSE_HOST" in report["clickhouse"]["hint"]
    assert report["versions"]["neo4j"] and report["cache"]["writable"]


def test_databases_that_are_down(examine, databases_down):
    report = examine()
    assert reach(report) == [[True, False, None]] * 2
    assert report["env"]["path"] == str(Path(".env").absolute())
    text = examine(as_json=False)
    assert f"!! clickhouse  Cannot reach ClickHouse at 127.0.0.1:{databases_down}" in text
    assert "hunter22" not in text + str(report)


def test_each_login_is_judged_alone(examine, clickhouse, bolt):
    assert reach(examine()) == [[True, True, True]] * 2
    os.environ["CLICKHOUSE_PASSWORD"] = "wrong-one"
    report = examine()
    assert reach(report) == [[True, True, False], [True, True, True]]
    assert "CLICKHOUSE_PASSWORD" in report["clickhouse"]["hint"]
    assert "wrong-one" not in str(report)


@pytest.mark.parametrize("config", ["source = ", "[neo4j]\nlimit = 0"])
def test_broken_settings_are_reported(examine, config):
    Path("batchlens.toml").write_text(config)
    Path(".env").write_bytes(b"A=\xff\xfe\x80")
    Path("file").touch()
    os.environ["BATCHLENS_CACHE_DIR"] = "file/cache"
    faults = [name for name, result in examine().items() if result["state"] == "problem"]
    assert faults == ["env", "config", "cache"]


def test_a_poor_terminal_is_told_what_to_change():
    script = "from batchlens.cli.doctor import diagnose; print(diagnose(None)['terminal'].hint)"
    env = {"TERM": "screen", "TMUX": "1", "PYTHONIOENCODING": "ascii"}
    with Terminal([sys.executable, "-c", script], (79, 24), env) as terminal:
        assert terminal.wait_for_exit() == 0
        assert "at least 80x24. Set LANG=C.UTF-8. Set TERM=tmux-256color." in terminal.text
