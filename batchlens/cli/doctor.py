"""Check the versions, the settings files, the terminal, the caches and the databases."""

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
from batchlens.cli import printing
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.core.errors import BatchlensError
from batchlens.core.printable import counted, visible
from batchlens.files.cache import cache_folder
from batchlens.loaders.database.bolt import Bolt
from batchlens.loaders.database.clickhouse import ClickHouse
from batchlens.loaders.database.connection import DatabaseError, LoginError, RefusedError
from batchlens.loaders.pipeline.child.clients import BoltLogin, ClickHouseLogin
from batchlens.pretrained import hub
from batchlens.settings.databases import DatabaseSettings
from batchlens.settings.files import CONFIG_NAME, find_dotenv, load_dotenv, read_config

_MARKS = {"ok": "ok", "off": "--", "problem": "!!"}
_LIBRARIES = ("textual", "numpy", "pyarrow", "tokenizers", "clickhouse-driver", "neo4j")
_TORCH_EXTRA = ("torch", "transformers")
_MIN_SIZE = (80, 24)
_TIMEOUT_SECONDS = 6


@dataclass(frozen=True)
class Diagnosis:
    name: str
    state: Literal["ok", "off", "problem"]
    summary: str
    hint: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Further keys for `--json`."""

    def as_json(self) -> dict[str, Any]:
        return {"state": self.state, "summary": self.summary, "hint": self.hint, **self.facts}


def configure(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print strict JSON")


def run(args: CommandLine) -> int:
    results = diagnose(args.config)
    if args.json:
        printing.print_json({result.name: result.as_json() for result in results})
        return 0
    for result in results:
        print(f"{_MARKS[result.state]} {result.name:<12}{visible(result.summary)}")
        if result.hint:
            print(f"{'':<15}{visible(result.hint)}")
    return 0


def diagnose(config: str | None) -> list[Diagnosis]:
    settings = [_dotenv(), _config(config)]  # First: .env sets variables that the rest read.
    with ThreadPoolExecutor(2) as pool:
        databases = [
            pool.submit(
                _database, ClickHouse(_TIMEOUT_SECONDS), ClickHouseLogin, "CLICKHOUSE_HOST"
            ),
            pool.submit(_database, Bolt(_TIMEOUT_SECONDS), BoltLogin, "NEO4J_URI"),
        ]
        local = [_versions(), *settings, _terminal(), _extras(), _tokenizers(), _cache()]
        return local + [probe.result() for probe in databases]


def _installed_versions(names: tuple[str, ...]) -> dict[str, str | None]:
    def version(name: str) -> str | None:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            return None

    return {name: version(name) for name in names}


def _format_versions(versions: Mapping[str, str | None]) -> str:
    return ", ".join(f"{name} {version or 'missing'}" for name, version in versions.items())


def _versions() -> Diagnosis:
    found = {"batchlens": __version__, "python": platform.python_version()} | _installed_versions(
        _LIBRARIES
    )
    if all(found.values()):
        return Diagnosis("versions", "ok", _format_versions(found), facts=found)
    return Diagnosis(
        "versions", "problem", _format_versions(found), "Install batchlens again.", found
    )


def _extras() -> Diagnosis:
    found = _installed_versions(_TORCH_EXTRA)
    if all(found.values()):
        return Diagnosis("extras", "ok", _format_versions(found), facts=found)
    hint = "Your code runs in your own environment. To run it here, install the torch extra."
    return Diagnosis("extras", "off", _format_versions(found), hint, found)


def _dotenv() -> Diagnosis:
    if (path := find_dotenv()) is None:
        return Diagnosis("env", "off", "No .env was found.", facts={"path": None})
    facts = {"path": str(path)}
    try:
        load_dotenv()
    except BatchlensError as error:
        return Diagnosis("env", "problem", error.cause, error.hint, facts)
    return Diagnosis("env", "ok", f"Read {path}.", facts=facts)


def _config(named: str | None) -> Diagnosis:
    try:
        config = read_config(named)
        DatabaseSettings.parse(config.values)
    except BatchlensError as error:
        return Diagnosis(
            "config", "problem", error.cause, error.hint, {"path": named or CONFIG_NAME}
        )
    if config.path is None:
        return Diagnosis("config", "off", f"No {CONFIG_NAME} was found.", facts={"path": None})
    path = config.path.absolute()
    return Diagnosis("config", "ok", f"Read {path}.", facts={"path": str(path)})


def _terminal() -> Diagnosis:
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
    if facts["tmux"]:
        summary += ", in tmux"
    if not facts["is_terminal"]:
        return Diagnosis("terminal", "off", "The output is not a terminal.", facts=facts)
    fixes = {
        "Make the window at least 80x24.": size.columns < _MIN_SIZE[0] or size.lines < _MIN_SIZE[1],
        "Set LANG=C.UTF-8.": not facts["utf8"],
        f"Set TERM={'tmux' if facts['tmux'] else 'xterm'}-256color.": colours == 16,
    }
    hint = " ".join(advice for advice, applies in fixes.items() if applies)
    return Diagnosis("terminal", "problem" if hint else "ok", summary, hint, facts)


def _tokenizers() -> Diagnosis:
    folder, models, offline = hub.hub_cache(), hub.cached_models(), hub.is_offline()
    summary = f"{counted(len(models), 'model')} in {folder}"
    if offline:
        summary += ", offline"
    hint = "--tokenizer takes a folder, or a hub name to download. HF_HOME moves the cache."
    facts = {"path": str(folder), "models": models, "offline": offline}
    return Diagnosis(
        "tokenizers", "ok" if models else "off", summary, "" if models else hint, facts
    )


def _cache() -> Diagnosis:
    folder = cache_folder().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    writable = os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()
    facts = {"path": str(folder), "writable": writable}
    if writable:
        return Diagnosis("cache", "ok", str(folder), facts=facts)
    hint = "batchlens works without it, but more slowly. BATCHLENS_CACHE_DIR moves it."
    return Diagnosis("cache", "problem", f"{folder} cannot be written.", hint, facts)


def _database(
    server: ClickHouse | Bolt, login: type[ClickHouseLogin | BoltLogin], variable: str
) -> Diagnosis:
    name = server.section
    facts: dict[str, Any] = {"set_up": login.is_set_up(), "reachable": None, "login": None}
    if not facts["set_up"]:  # Do not contact whatever listens on the default port.
        hint = f"To use it, set {variable} and the login, in the environment or in .env."
        return Diagnosis(name, "off", "Not set up.", hint, facts)
    try:
        version = server.version()
    except DatabaseError as error:
        accepted = False if isinstance(error, LoginError) else None
        facts |= {"reachable": isinstance(error, RefusedError), "login": accepted}
        return Diagnosis(name, "problem", error.cause, error.hint, facts)
    finally:
        server.close()
    summary = f"{version} at {login.from_environment().address} accepts the login."
    return Diagnosis(name, "ok", summary, facts=facts | {"reachable": True, "login": True})
