"""The probes of `batchlens doctor`. Each says what it found, and what to change."""

from __future__ import annotations

import codecs
import locale
import os
import platform
import shutil
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Literal

from batchlens import __version__
from batchlens.core.errors import BatchlensError
from batchlens.core.printable import counted
from batchlens.files.cache import cache_folder
from batchlens.loaders.database.bolt import Bolt
from batchlens.loaders.database.clickhouse import ClickHouse
from batchlens.loaders.database.errors import DatabaseError, LoginError, RefusedError
from batchlens.loaders.pipeline.child.clients import BoltLogin, ClickHouseLogin
from batchlens.pretrained import hub
from batchlens.settings.databases import DatabaseSettings
from batchlens.settings.files import CONFIG_NAME, find_dotenv, load_dotenv, read_config

_LIBRARIES = ("textual", "numpy", "pyarrow", "tokenizers", "clickhouse-driver", "neo4j")
_TORCH_EXTRA = ("torch", "transformers")
_SMALLEST = (80, 24)
_SECONDS = 6


@dataclass(frozen=True)
class Result:
    name: str
    state: Literal["ok", "off", "problem"]
    summary: str
    hint: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return {"state": self.state, "summary": self.summary, "hint": self.hint, **self.facts}


def diagnose(config: str | None) -> list[Result]:
    settings = [_dotenv(), _config(config)]  # First, since the others read what they set.
    with ThreadPoolExecutor(2) as pool:
        databases = [
            pool.submit(_database, ClickHouse(_SECONDS), ClickHouseLogin, "CLICKHOUSE_HOST"),
            pool.submit(_database, Bolt(_SECONDS), BoltLogin, "NEO4J_URI"),
        ]
        local = [_versions(), *settings, _terminal(), _extras(), _tokenizers(), _cache()]
        return local + [probe.result() for probe in databases]


def _installed(names: tuple[str, ...]) -> dict[str, str | None]:
    def version(name: str) -> str | None:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            return None

    return {name: version(name) for name in names}


def _listed(versions: Mapping[str, str | None]) -> str:
    return ", ".join(f"{name} {version or 'missing'}" for name, version in versions.items())


def _versions() -> Result:
    found = {"batchlens": __version__, "python": platform.python_version()} | _installed(_LIBRARIES)
    if all(found.values()):
        return Result("versions", "ok", _listed(found), facts=found)
    return Result("versions", "problem", _listed(found), "Install batchlens again.", found)


def _extras() -> Result:
    found = _installed(_TORCH_EXTRA)
    if all(found.values()):
        return Result("extras", "ok", _listed(found), facts=found)
    hint = "Your code runs in your own environment. To run it in this one, add the torch extra."
    return Result("extras", "off", _listed(found), hint, found)


def _dotenv() -> Result:
    if (path := find_dotenv()) is None:
        return Result("env", "off", "No .env was found.", facts={"path": None})
    facts = {"path": str(path)}
    try:
        load_dotenv()
    except BatchlensError as error:
        return Result("env", "problem", error.cause, error.hint, facts)
    return Result("env", "ok", f"Read {path}.", facts=facts)


def _config(named: str | None) -> Result:
    try:
        config = read_config(named)
        DatabaseSettings.parse(config.values)
    except BatchlensError as error:
        return Result("config", "problem", error.cause, error.hint, {"path": named or CONFIG_NAME})
    if config.path is None:
        return Result("config", "off", f"No {CONFIG_NAME} was found.", facts={"path": None})
    path = config.path.absolute()
    return Result("config", "ok", f"Read {path}.", facts={"path": str(path)})


def _terminal() -> Result:
    env, size = os.environ.get, shutil.get_terminal_size()
    term = env("TERM", "")
    if env("NO_COLOR") or term == "dumb":
        colours = 0
    elif env("COLORTERM", "").lower() in ("truecolor", "24bit"):
        colours = 2**24
    else:
        colours = 256 if "256" in term else 16
    encoding = codecs.lookup(sys.stdout.encoding or locale.getpreferredencoding()).name
    facts = {"is_terminal": sys.stdout.isatty(), "columns": size.columns, "lines": size.lines}
    facts |= {"colours": colours, "utf8": encoding == "utf-8", "tmux": bool(env("TMUX"))}
    summary = f"{size.columns}x{size.lines}, {colours or 'no'} colours, {encoding}"
    summary += ", in tmux" * facts["tmux"]
    if not facts["is_terminal"]:
        return Result("terminal", "off", "The output is no terminal.", facts=facts)
    faults = {
        "Make it at least 80x24.": size.columns < _SMALLEST[0] or size.lines < _SMALLEST[1],
        "Set LANG=C.UTF-8.": not facts["utf8"],
        f"Set TERM={'tmux' if facts['tmux'] else 'xterm'}-256color.": colours == 16,
    }
    hint = " ".join(advice for advice, applies in faults.items() if applies)
    return Result("terminal", "problem" if hint else "ok", summary, hint, facts)


def _tokenizers() -> Result:
    folder, models, offline = hub.hub_cache(), hub.cached_models(), hub.is_offline()
    summary = f"{counted(len(models), 'model')} in {folder}" + ", offline" * offline
    hint = "--tokenizer takes a folder, or downloads a name. HF_HOME moves the cache."
    facts = {"path": str(folder), "models": models, "offline": offline}
    return Result("tokenizers", "ok" if models else "off", summary, "" if models else hint, facts)


def _cache() -> Result:
    folder = cache_folder().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    writable = os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()
    facts = {"path": str(folder), "writable": writable}
    if writable:
        return Result("cache", "ok", str(folder), facts=facts)
    hint = "That only costs time. BATCHLENS_CACHE_DIR moves it."
    return Result("cache", "problem", f"{folder} cannot be written.", hint, facts)


def _database(
    server: ClickHouse | Bolt, login: type[ClickHouseLogin | BoltLogin], variable: str
) -> Result:
    name = server.section
    facts: dict[str, Any] = {"set_up": login.is_set_up(), "reachable": None, "login": None}
    if not facts["set_up"]:  # Whatever listens on the default port is none of our business.
        hint = f"To use it, set {variable} and the login, in the environment or in .env."
        return Result(name, "off", "Not set up.", hint, facts)
    try:
        version = server.version()
    except DatabaseError as error:
        accepted = False if isinstance(error, LoginError) else None
        facts |= {"reachable": isinstance(error, RefusedError), "login": accepted}
        return Result(name, "problem", error.cause, error.hint, facts)
    finally:
        server.close()
    summary = f"{version} at {login.from_environment().address} accepts the login."
    return Result(name, "ok", summary, facts=facts | {"reachable": True, "login": True})
