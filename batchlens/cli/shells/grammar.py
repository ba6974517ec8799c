"""What may stand where on a command line, read from the real parsers."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from batchlens.checks.registry import rules
from batchlens.cli import COMMANDS
from batchlens.cli.main import parser_for
from batchlens.core.conventions.convention import NAMED, Role
from batchlens.loaders.formats.registry import FORMATS
from batchlens.plugins import plugins

DEFAULT = "browse"
_PATHS = {"SOURCE", "FILE", "PATH", "MODULE", "MANIFEST"}
_FOLDERS = {"D", "DIR", "RUN"}

Kind = Literal["text", "paths", "folders", "words", "list", "keys"]
"""A `list` is words with commas between them. `keys` end in `=`, and the user types on."""


@dataclass(frozen=True)
class Value:
    kind: Kind
    words: tuple[str, ...] = ()
    many: bool = False


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    flags: Mapping[str, str]
    """Each with its help."""
    values: Mapping[str, Value]
    """By flag, and by place for a positional: `@0`, or `@*` for any."""


def commands() -> list[Command]:
    return [_command(name) for name in (*COMMANDS, DEFAULT)]


def _command(name: str) -> Command:
    parser = parser_for(name)
    flags: dict[str, str] = {}
    values: dict[str, Value] = {}
    for place, action in enumerate(a for a in parser._actions if not a.option_strings):
        value = _value(name, action)
        values["@*" if value.many else f"@{place}"] = value
    for action in parser._actions:
        if action.help != argparse.SUPPRESS:
            # --cache_dir is understood, but offering it too would stop Tab at `--cache`.
            offered = (flag for flag in action.option_strings if "_" not in flag)
            flags |= dict.fromkeys(offered, _first_sentence(action.help))
        if action.nargs != 0:
            values |= dict.fromkeys(action.option_strings, _value(name, action))
    return Command(name, _first_sentence(parser.description), flags, values)


def _first_sentence(text: str | None) -> str:
    return (text or "").partition("\n")[0].partition(". ")[0].rstrip(".")


def _value(command: str, action: argparse.Action) -> Value:
    many = action.nargs in ("*", "+")
    if action.choices:
        return Value("words", tuple(map(str, action.choices)), many)
    if action.metavar == "RULE":
        return Value("list", tuple(rules()), many)
    if (command, action.dest) == ("rules", "name"):
        return Value("words", tuple(rules()))
    if action.dest == "format":
        added = sorted({name for name, _ in plugins("batchlens.formats")})
        return Value("words", ("datasets", *FORMATS, *added))
    if action.dest == "convention":
        return Value("words", tuple(NAMED))
    if action.dest == "field":
        return Value("keys", tuple(f"{role.value}=" for role in Role))
    parts = set(re.findall("[A-Z]+", str(action.metavar)))
    return Value("paths" if parts & _PATHS else "folders" if parts & _FOLDERS else "text", (), many)
