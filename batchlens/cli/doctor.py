"""Check the versions, the settings files, the terminal, the caches and the databases."""

from __future__ import annotations

import codecs
import locale
import os
import platform
import shutil
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from typing import Any, Literal, NamedTuple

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

_State = Literal["ok", "off", "problem"]
_MARKS = {"ok": "ok", "off": "--", "problem": "!!"}
_LIBRARIES = ("textual", "numpy", "pyarrow", "tokenizers", "clickhouse-driver", "neo4j")
_TORCH_EXTRA = ("torch", "transformers")
_EXTRA_HINT = "Your code runs in your own environment. To run it here, install the torch extra."
_TIMEOUT_SECONDS = 6


class Diagnosis(NamedTuple):
    state: _State
    summary: str
    facts: Mapping[str, Any]
    """Further keys for `--json`."""
    hint: str = ""

    def as_json(self) -> dict[str, Any]:
        return {"state": self.state, "summary": self.summary, "hint": self.hint, **self.facts}


def configure(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print strict JSON")


def run(args: CommandLine) -> None:
    results = diagnose(args.config)
    if args.json:
        printing.print_json({name: result.as_json() for name, result in results.items()})
        return
    for name, result in results.items():
        print(f"{_MARKS[result.state]} {name:<12}{visible(result.summary)}")
        if result.hint:
            print(f"{'':<15}{visible(result.hint)}")


def diagnose(config: str | None) -> dict[str, Diagnosis]:
    env = _dotenv()  # First: .env sets variables that the rest read.
    table, graph = ClickHouse(_TIMEOUT_SECONDS), Bolt(_TIMEOUT_SECONDS)
    with ThreadPoolExecutor(2) as pool:
        clickhouse = pool.submit(_database, table, ClickHouseLogin, "CLICKHOUSE_HOST")
        neo4j = pool.submit(_database, graph, BoltLogin, "NEO4J_URI")
    own = {"batchlens": __version__, "python": platform.python_version()}
    return {
        "versions": _versions(own, _LIBRARIES, "problem", "Install batchlens again."),
        "env": env,
        "config": _config(config),
        "terminal": _terminal(),
        "extras": _versions({}, _TORCH_EXTRA, "off", _EXTRA_HINT),
        "tokenizers": _tokenizers(),
        "cache": _cache(),
        "clickhouse": clickhouse.result(),
        "neo4j": neo4j.result(),
    }


def _versions(
    known: dict[str, str], packages: Sequence[str], if_missing: _State, hint: str
) -> Diagnosis:
    found = known | dict.fromkeys(packages)
    for name in packages:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    summary = ", ".join(f"{name} {version or 'missing'}" for name, version in found.items())
    if all(found.values()):
        return Diagnosis("ok", summary, found)
    return Diagnosis(if_missing, summary, found, hint)


def _dotenv() -> Diagnosis:
    if (path := find_dotenv()) is None:
        return Diagnosis("off", "No .env was found.", {"path": None})
    facts = {"path": str(path)}
    try:
        load_dotenv()
    except BatchlensError as error:
        return Diagnosis("problem", error.cause, facts, error.hint)
    return Diagnosis("ok", f"Read {path}.", facts)


def _config(named: str | None) -> Diagnosis:
    try:
        config = read_config(named)
        DatabaseSettings.parse(config.values)
    except BatchlensError as error:
        return Diagnosis("problem", error.cause, {"path": named or CONFIG_NAME}, error.hint)
    if config.path is None:
        return Diagnosis("off", f"No {CONFIG_NAME} was found.", {"path": None})
    path = config.path.absolute()
    return Diagnosis("ok", f"Read {path}.", {"path": str(path)})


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
        return Diagnosis("off", "The output is not a terminal.", facts)
    fixes = {
        "Make the window at least 80x24.": size.columns < 80 or size.lines < 24,
        "Set LANG=C.UTF-8.": not facts["utf8"],
        f"Set TERM={'tmux' if facts['tmux'] else 'xterm'}-256color.": colours == 16,
    }
    hint = " ".join(advice for advice, applies in fixes.items() if applies)
    return Diagnosis("problem" if hint else "ok", summary, facts, hint)


def _tokenizers() -> Diagnosis:
    folder, models, offline = hub.hub_cache(), hub.cached_models(), hub.is_offline()
    summary = f"{counted(len(models), 'model')} in {folder}"
    if offline:
        summary += ", offline"
    hint = "--tokenizer takes a folder, or a hub name to download. HF_HOME moves the cache."
    facts = {"path": str(folder), "models": models, "offline": offline}
    return Diagnosis("ok", summary, facts) if models else Diagnosis("off", summary, facts, hint)


def _cache() -> Diagnosis:
    folder = cache_folder().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    writable = os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()
    facts = {"path": str(folder), "writable": writable}
    if writable:
        return Diagnosis("ok", str(folder), facts)
    hint = "batchlens works without it, but more slowly. BATCHLENS_CACHE_DIR moves it."
    return Diagnosis("problem", f"{folder} cannot be written.", facts, hint)


def _database(
    server: ClickHouse | Bolt, login: type[ClickHouseLogin | BoltLogin], variable: str
) -> Diagnosis:
    facts: dict[str, Any] = {"set_up": login.is_set_up(), "reachable": None, "login": None}
    if not facts["set_up"]:  # Do not contact whatever listens on the default port.
        hint = f"To use it, set {variable} and the login, in the environment or in .env."
        return Diagnosis("off", "Not set up.", facts, hint)
    try:
        version = server.version()
    except DatabaseError as error:
        accepted = False if isinstance(error, LoginError) else None
        facts |= {"reachable": isinstance(error, RefusedError), "login": accepted}
        return Diagnosis("problem", error.cause, facts, error.hint)
    finally:
        server.close()
    summary = f"{version} at {login.from_environment().address} accepts the login."
    return Diagnosis("ok", summary, facts | {"reachable": True, "login": True})
