"""A ClickHouse server and a Bolt server on loopback ports, for the demo, tests and benchmarks."""

from __future__ import annotations

import json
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
_CONFIG = """<clickhouse>
  <listen_host>{host}</listen_host>
  <tcp_port>{port}</tcp_port>
  <http_port>{http_port}</http_port>
  <users_config>users.xml</users_config>
  <query_log><database>system</database><table>query_log</table></query_log>
  <remote_servers><alone><shard><replica>
    <host>{host}</host><port>{port}</port><user>owner</user><password>{password}</password>
  </replica></shard></alone></remote_servers>
</clickhouse>"""
# The engine logs in as `default`, which can have no password, so that user may read no table.
_USERS = """<clickhouse>
  <profiles><default/>{profiles}</profiles>
  <users>
    <default><password/><grants><query>GRANT SYSTEM LISTEN ON *.*</query></grants></default>
    {users}
  </users>
</clickhouse>"""
_USER = "<{name}><password>{password}</password><profile>{name}</profile></{name}>"
# A process's first query runs clickhouse-local, which reads config.xml and listens until it ends.
_CHDB = """
import os, sys
_, library, data, os.environ["TZ"] = sys.argv
sys.path.insert(0, library)
import chdb
chdb._chdb.query(
    "SYSTEM START LISTEN HTTP; SYSTEM START LISTEN TCP;"
    "SELECT sleep(3) FROM numbers(1e9) SETTINGS max_block_size = 1 FORMAT Null",
    path=data,
)
"""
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

    def _launch(self, command: Sequence[str | Path], ready: Callable[[], bool]) -> None:
        log = self.folder / "output"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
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
    """The user `owner` may do anything. `locked` may only read, and change no setting.

    `profiles` adds users: by name, the XML of their settings. All have the same password.
    """

    def __init__(
        self, zone: str = "UTC", data: Path | None = None, profiles: Mapping[str, str] | None = None
    ) -> None:
        super().__init__()
        self._zone, self._data = zone, data
        self._profiles = {"owner": "", "locked": "<readonly>1</readonly>", **(profiles or {})}
        self.settings = {
            "CLICKHOUSE_HOST": HOST,
            "CLICKHOUSE_NATIVE_PORT": str(self.port),
            "CLICKHOUSE_USER": "owner",
            "CLICKHOUSE_PASSWORD": self.password,
        }

    def start(self) -> None:
        ports = {"port": self.port, "http_port": self.http_port}
        config = _CONFIG.format(host=HOST, password=self.password, **ports)
        (self.folder / "config.xml").write_text(config)
        profiles = "".join(f"<{name}>{xml}</{name}>" for name, xml in self._profiles.items())
        users = "".join(_USER.format(name=name, password=self.password) for name in self._profiles)
        (self.folder / "users.xml").write_text(_USERS.format(profiles=profiles, users=users))
        data = (self._data or self.folder / "data").absolute()
        command = [sys.executable, "-c", _CHDB, programs.clickhouse(), data, self._zone]
        self._launch(command, self._listens)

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
        self._launch([sys.executable, "-c", _ARCADEDB, programs.arcadedb()], ready.exists)
