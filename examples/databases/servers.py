"""A ClickHouse server and a Bolt server on loopback ports, for the demo, tests and benchmarks."""

from __future__ import annotations

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from examples.databases import programs

HOST = "127.0.0.1"
_START_SECONDS = 90
# Its input closes when we end, however that happens. A line on it says that we have tidied up.
_GUARD = 'read -r _ || { kill -9 "$1"; sleep 1; rm -rf "$2"; }'
_CLICKHOUSE = """<yandex>
  <listen_host>{host}</listen_host>
  <tcp_port>{port}</tcp_port>
  <http_port>{http_port}</http_port>
  <path>{data}/</path>
  <mark_cache_size>268435456</mark_cache_size>
  <timezone>{zone}</timezone>
  <logger><level>warning</level><console>1</console></logger>
  <profiles><default/><locked><readonly>1</readonly></locked></profiles>
  <quotas><default/></quotas>
  <users>{users}</users>
</yandex>"""
_USER = """<{name}>
  <password>{password}</password><profile>{profile}</profile><quota>default</quota>
  <networks><ip>{host}</ip></networks>
</{name}>"""
_ARCADEDB = """
import json, pathlib, signal, sys
sys.path.insert(0, sys.argv[1])
import arcadedb
server = arcadedb.create_server(**json.loads(pathlib.Path("settings.json").read_text()))
server.start()
pathlib.Path("ready").touch()
signal.pause()
"""


class Server:
    """Runs inside `with`, from a temporary folder. `settings` are the variables that reach it."""

    settings: dict[str, str]

    def __init__(self) -> None:
        self.password = secrets.token_hex(8)
        with socket.create_server((HOST, 0)) as one, socket.create_server((HOST, 0)) as other:
            self.port, self.http_port = one.getsockname()[1], other.getsockname()[1]

    def __enter__(self) -> Any:
        with ExitStack() as stack:
            scratch = tempfile.TemporaryDirectory(prefix="batchlens-server-")
            self.folder = Path(stack.enter_context(scratch))
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._stack.close()

    def start(self) -> None:
        """Also after `kill`, on the same ports."""
        raise NotImplementedError

    def kill(self) -> None:
        self.process.kill()
        if self._guard.returncode is None:
            self._guard.communicate(b"\n")
        self.process.wait()

    def _launch(
        self, command: Sequence[str | Path], env: Mapping[str, str], ready: Callable[[], bool]
    ) -> None:
        log = self.folder / "output"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._guard = subprocess.Popen(
            ["sh", "-c", _GUARD, "guard", str(self.process.pid), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"The server did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.02)


class ClickHouseServer(Server):
    """The user `default` may do anything. `locked` may only read, and change no setting."""

    def __init__(self, zone: str = "UTC", data: Path | None = None) -> None:
        super().__init__()
        self._zone, self._data = zone, data
        self.settings = {
            "CLICKHOUSE_HOST": HOST,
            "CLICKHOUSE_NATIVE_PORT": str(self.port),
            "CLICKHOUSE_USER": "default",
            "CLICKHOUSE_PASSWORD": self.password,
        }

    def start(self) -> None:
        program, env = programs.clickhouse()
        users = "".join(
            _USER.format(name=name, profile=name, password=self.password, host=HOST)
            for name in ("default", "locked")
        )
        data = (self._data or self.folder / "data").absolute()
        ports = {"port": self.port, "http_port": self.http_port}
        config = self.folder / "config.xml"
        config.write_text(
            _CLICKHOUSE.format(host=HOST, data=data, zone=self._zone, users=users, **ports)
        )
        env = {**env, "CLICKHOUSE_WATCHDOG_ENABLE": "0"}  # Else recent ones fork, under a new pid.
        self._launch([program, f"--config-file={config}"], env, self._listens)

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


class BoltServer(Server):
    """ArcadeDB, which speaks Bolt and Cypher."""

    def __init__(self) -> None:
        super().__init__()
        self.settings = {
            "NEO4J_URI": f"bolt://{HOST}:{self.port}",
            "NEO4J_USER": "neo4j",
            "NEO4J_PASSWORD": self.password,
        }

    def start(self) -> None:
        config = {
            "host": HOST,
            "http_port": self.http_port,
            "bolt_host": HOST,
            "bolt_port": self.port,
            "bolt_defaultDatabase": "neo4j",
            "server_plugins": "Bolt:com.arcadedb.bolt.BoltProtocolPlugin",
            "server_defaultDatabases": f"neo4j[neo4j:{self.password}:admin]",
            "serverMetrics": "false",
            "support_autoRegister": "false",
        }
        settings = {"root_path": str(self.folder), "root_password": self.password, "config": config}
        (self.folder / "settings.json").write_text(json.dumps(settings))
        ready = self.folder / "ready"  # The port opens before the user exists.
        ready.unlink(missing_ok=True)
        self._launch([sys.executable, "-c", _ARCADEDB, programs.arcadedb()], {}, ready.exists)
