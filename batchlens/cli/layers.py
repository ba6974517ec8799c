"""What stands in for a flag that was not typed: the environment, `.env`, `batchlens.toml`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from batchlens.cli.arguments import Parser, assignment, setting
from batchlens.cli.stderr import warn
from batchlens.core.errors import BatchlensError
from batchlens.loaders.pipeline.code import is_code
from batchlens.settings.databases import DatabaseSettings
from batchlens.settings.files import load_dotenv, read_config

# Flags that only some commands have. A setting for another command is no mistake.
_OF_OTHER_COMMANDS = {
    *("all", "export-dir", "idx", "json", "keys", "out", "scan", "source", "theme", "watch"),
    *("clickhouse", "neo4j", "context", "no-context"),
    *("engine", "ignore", "limit", "no-cache", "select", "verbose", "workers"),
    *("event", "ids", "ignore-case", "regex", "reverse", "sort", "text", "where"),
}
# Consent to replace a file is given each time, and never by a setting.
_ONLY_TYPED = {"force", "help", "version"}
# BATCHLENS_CACHE_DIR moves our own cache, and has nothing to do with --cache-dir.
_NOT_FROM_ENVIRONMENT = {"cache-dir"}
_MAY_NAME_CODE: dict[str, Callable[[Any], bool]] = {
    "collate": bool,
    "python": bool,
    "event_names": is_code,
    "model": is_code,
}
_TRUE = ("1", "true", "yes", "on")


def fill_in(args: argparse.Namespace, parser: Parser) -> None:
    """Flags win over the environment, which wins over `.env`, which wins over the config."""
    for warning in load_dotenv():
        warn(warning)
    _fill(args, parser, _environment(parser), "The environment")
    if not hasattr(args, "source"):  # A project's settings describe its own data, not the demo.
        return
    config = read_config(args.config)
    values = dict(config.values)
    args.databases = DatabaseSettings.parse(values)
    if isinstance(values.get("export"), dict):
        values |= values.pop("export")
    for key in sorted(values.keys() - parser.flags.keys() - _OF_OTHER_COMMANDS):
        warn(f"{config.path}: {key} is not a setting, and was left out.")
    # A downloaded folder may hold a config, so opening some data there must not run its code.
    own_source = not args.source and "source" in values
    is_trusted = own_source or args.config or any(map(is_code, args.source))
    unset = [name for name in _MAY_NAME_CODE if getattr(args, name) is None]
    _fill(args, parser, values, str(config.path))
    # Judged once it is parsed, since a setting has several spellings, such as a list of one.
    code = [name for name in unset if _MAY_NAME_CODE[name](getattr(args, name))]
    if code and not is_trusted:
        vars(args).update(dict.fromkeys(code))
        warn(
            f"{config.path} names code ({', '.join(code).replace('_', '-')}), which was left out, "
            f"since the source is not its own. Pass --config {config.path} to run it."
        )


def fill_in_some(args: argparse.Namespace, parser: Parser, names: Collection[str]) -> None:
    """For a command that takes only these settings from the config."""
    config = read_config(args.config)
    _fill(args, parser, {n: v for n, v in config.values.items() if n in names}, str(config.path))


def _environment(parser: Parser) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name in (parser.flags.keys() | {"source"}) - _NOT_FROM_ENVIRONMENT:
        if text := os.environ.get(f"BATCHLENS_{name.upper().replace('-', '_')}"):
            is_switch = name in parser.flags and parser.flags[name].nargs == 0
            values[name] = text.lower() in _TRUE if is_switch else text
    return values


def _fill(args: argparse.Namespace, parser: Parser, values: Mapping[str, Any], origin: str) -> None:
    """Give each flag that has no value yet the one in `values`, checked as if it were typed."""
    if "source" in values and getattr(args, "source", None) == []:
        named = values["source"]
        args.source = [str(path) for path in (named if isinstance(named, list) else [named])]
    for name in values.keys() & parser.flags.keys() - _ONLY_TYPED:
        action, value = parser.flags[name], values[name]
        try:
            if action.type is setting and isinstance(value, dict):
                value = list(value.items())  # These have their types already.
            else:
                value = getattr(parser.parse_args(list(_words(action, value))), action.dest)
        except BatchlensError as error:
            raise BatchlensError(f"{origin} has a bad value for {name}.", error.cause) from None
        typed = getattr(args, action.dest)
        if action.type in (assignment, setting):  # Each name counts alone, and later ones win.
            setattr(args, action.dest, [*(value or []), *(typed or [])])
        elif typed is None or typed is False:
            setattr(args, action.dest, value)


def _words(action: argparse.Action, value: Any) -> Iterator[str]:
    flag = action.option_strings[0]
    if action.nargs == 0 and isinstance(value, bool):
        yield from [flag] * value
    elif isinstance(value, dict):
        for name, part in value.items():
            yield f"{flag}={name}={' '.join(map(str, part)) if isinstance(part, list) else part}"
    else:
        yield from (f"{flag}={part}" for part in (value if isinstance(value, list) else [value]))
