"""Flags, and the layers that stand in for those that were not typed."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn

from batchlens import __version__
from batchlens.cli.main import warn
from batchlens.core.convention import NAMED, Role
from batchlens.core.errors import BatchlensError
from batchlens.core.indices import parse_indices
from batchlens.storage.settings import load_dotenv, read_config

# Flags that only some commands have. A setting for another command is no mistake.
_OF_OTHER_COMMANDS = {"all", "batch-size", "export-dir", "json", "out", "theme", "source"}
# BATCHLENS_CACHE_DIR moves our own cache, and has nothing to do with --cache-dir.
_NOT_FROM_ENVIRONMENT = {"cache-dir", "help", "version"}
_TRUE = ("1", "true", "yes", "on")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BatchlensError(f"{message[:1].upper()}{message[1:]}.", f"See `{self.prog} --help`.")

    @property
    def flags(self) -> dict[str, argparse.Action]:
        names = ((action.option_strings[-1:], action) for action in self._actions)
        return {action.dest.replace("_", "-"): action for spelled, action in names if spelled}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} lacks an =")
    return name, value


def add_source(parser: Parser) -> None:
    parser.add_argument("source", nargs="*", metavar="SOURCE", help="a file, a folder or a glob")
    add = parser.add_argument_group("what to read").add_argument
    add("--cache-dir", "--cache_dir", metavar="D", help="the source, if none is named")
    add("--format", metavar="NAME", help="datasets, arrow, parquet, jsonl, json or pt")
    add("--stage", choices=["sample", "batch"], help="whether stacked tensors are one batch")


def add_reading(parser: Parser, idx: str) -> None:
    add = parser.add_argument_group("how to read it").add_argument
    add("--idx", nargs="+", action="extend", metavar="N", help=idx)
    add("--split", metavar="NAME", help="default: train, else the first")
    add("--tokenizer", metavar="NAME_OR_PATH", help="default: the one in or beside the data")
    add("--model", metavar="NAME_OR_PATH", help="use this model's tokenizer if the data has none")
    add(
        "--field",
        action="append",
        type=assignment,
        metavar="ROLE=NAME",
        help=f"name a role's field, or none with ROLE=. Roles: {', '.join(r.value for r in Role)}",
    )
    add("--convention", metavar="NAME", help=f"one of {', '.join(NAMED)}")
    add("--ignore-index", type=int, metavar="N", help="the label that the loss skips (-100)")
    add("--skip-special", action="store_true", help="leave special tokens out of decoded text")


def parse(name: str, command: ModuleType, words: Sequence[str]) -> argparse.Namespace:
    """Flags win over the environment, which wins over `.env`, which wins over the config."""
    parser = Parser(
        prog="batchlens" if name == "browse" else f"batchlens {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.configure(parser)
    parser.add_argument("--config", metavar="FILE", help="default: ./batchlens.toml")
    parser.add_argument("--debug", action="store_true", help="print a traceback on failure")
    parser.add_argument("--version", action="version", version=f"batchlens {__version__}")
    args = parser.parse_intermixed_args(words)
    if hasattr(args, "source"):
        _recover_source(args)
    load_dotenv()
    _fill(args, parser, _environment(parser), "The environment")
    config = read_config(args.config)
    for key in config.values.keys() - parser.flags.keys() - _OF_OTHER_COMMANDS:
        warn(f"{config.path}: {key} is not a setting, and was left out.")
    if name != "demo":  # A project's settings describe its own data.
        _fill(args, parser, config.values, str(config.path))
    args.idx = parse_indices(args.idx or [])
    return args


def _recover_source(args: argparse.Namespace) -> None:
    """In `--idx 3 9 data/train`, argparse gives the source to --idx."""
    if args.idx and len(args.idx) > 1 and not args.source and args.idx[-1].strip("0123456789:,_-"):
        args.source = [args.idx.pop()]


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
    for name in values.keys() & parser.flags.keys() - {"help", "version"}:
        action = parser.flags[name]
        try:
            value = getattr(parser.parse_args(list(_words(action, values[name]))), action.dest)
        except BatchlensError as error:
            raise BatchlensError(f"{origin} has a bad value for {name}.", error.cause) from None
        typed = getattr(args, action.dest)
        if action.type is assignment:  # Each name is a setting of its own, and later ones win.
            setattr(args, action.dest, [*(value or []), *(typed or [])])
        elif typed is None or typed is False:
            setattr(args, action.dest, value)


def _words(action: argparse.Action, value: Any) -> Iterator[str]:
    flag = action.option_strings[0]
    if action.nargs == 0 and isinstance(value, bool):
        yield from [flag] * value
    elif isinstance(value, dict):
        yield from (f"{flag}={name}={part}" for name, part in value.items())
    else:
        yield from (f"{flag}={part}" for part in (value if isinstance(value, list) else [value]))
