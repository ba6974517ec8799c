"""The argument parser, and the flags that several commands share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from batchlens import __version__
from batchlens.cli import DEFAULT_COMMAND, command_module
from batchlens.cli.layers import SettingsLoader, key_of
from batchlens.core.conventions.convention import NAMED_CONVENTIONS, MaskOn, Role
from batchlens.core.errors import BatchlensError
from batchlens.loaders.formats.registry import FORMATS
from batchlens.settings.schema import VALUE_TYPES, Settings

FORCE_HELP = "let --out replace a file that is not a JSON export (never a file of the source)"
_ACTIONS: dict[str, dict[str, Any]] = {
    "single": {},
    "switch": {"action": "store_true"},
    "list": {"action": "extend", "nargs": "+"},
    "table": {"action": "append"},
}


class CommandLine(argparse.Namespace):
    """What `run` is given. Flags added with `add_argument` are its other attributes."""

    settings: Settings
    """Only for a command that calls `add_setting`."""
    status = 0
    """The exit status. Set it before printing, since a closed pipe ends `run` early."""


class Parser(argparse.ArgumentParser):
    """`add_setting` adds a flag that the environment and files can also set.

    `add_argument` adds one that must be typed, such as `--force`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.loader = SettingsLoader(f"See `{self.prog} --help`.")
        self._section: Any = self

    def error(self, message: str) -> NoReturn:
        raise BatchlensError(f"{message[:1].upper()}{message[1:]}.", self.loader.hint)

    def start_section(self, title: str) -> None:
        """In `--help`, the settings that follow stand under this title."""
        self._section = self.add_argument_group(title)

    def add_setting(
        self,
        name: str,
        help: str,
        metavar: str | None = None,
        choices: Collection[str] = (),
        also: Sequence[str] = (),
        **options: Any,
    ) -> None:
        """Add the flag for the field `name` of `Settings`. `also` has its other spellings."""
        self.loader.choices[name] = choices
        if metavar or choices:
            options |= {"metavar": metavar, "choices": choices or None}
        options = _ACTIONS[VALUE_TYPES[name].shape] | options
        self._section.add_argument(f"--{key_of(name)}", *also, default=None, help=help, **options)

    def parse_command_line(self, words: Sequence[str]) -> CommandLine:
        args = self.parse_intermixed_args(words, CommandLine())
        if self.loader.choices:  # The other commands must work while the settings are broken.
            flags = {name: vars(args).pop(name) for name in self.loader.choices}
            if "source" in flags:
                flags["source"] = flags["source"] or _recover_source(flags)
            args.settings = self.loader.load(
                flags | {"config": args.config, "debug": args.debug or None}
            )
            args.debug = args.settings.debug
        return args


def parser_for(name: str) -> Parser:
    command = command_module(name)
    parser = Parser(
        prog="batchlens" if name == DEFAULT_COMMAND else f"batchlens {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.configure(parser)
    add = parser.add_argument
    with suppress(argparse.ArgumentError):  # `onnx` has a --config of its own.
        add("--config", metavar="FILE", help="the settings file (default: ./batchlens.toml)")
    add("--debug", action="store_true", help="print tracebacks, and your code's output")
    add("--version", action="version", version=f"batchlens {__version__}")
    return parser


def _recover_source(flags: dict[str, Any]) -> list[str] | None:
    """In `--idx 3 9 data/train`, argparse gives the source to --idx. Take it back."""
    for name in ("idx", "ids", "select", "ignore"):
        if len(words := flags.get(name) or []) < 2:
            continue
        if name in ("idx", "ids"):
            is_source = bool(words[-1].strip("0123456789:,_-"))
        else:
            is_source = os.path.lexists(words[-1]) or any(sign in words[-1] for sign in "/.:*")
        if is_source:
            return [words.pop()]
    return None


def add_run_part(parser: Parser) -> None:
    parser.start_section("a recorded run, or step logs")
    parser.add_setting("step", "only the batches of this step", "N")
    parser.add_setting("rank", "only the batches of this rank", "N")
    parser.add_setting("attempt", "which attempt of a restarted job, from 1", "N")


def add_source(parser: Parser) -> None:
    parser.add_argument(
        "source",
        nargs="*",
        metavar="SOURCE",
        help="a file, a folder, a glob, a URL, module:name, or clickhouse:DB.TABLE",
    )
    parser.loader.choices["source"] = ()
    add = parser.add_setting
    parser.start_section("what to read")
    add("format", f"one of datasets, run, {', '.join(FORMATS)} (default: detected)", "NAME")
    add("seq_len", "tokens in each sample of a flat token file (default: 1024)", "N")
    add("dtype", "the dtype of a flat token file, such as uint16 (default: detected)", "T")
    add_run_part(parser)
    parser.start_section("your code")
    add(
        "script",
        "run this until it starts to train, and open what it would train on",
        '"FILE ARGS"',
    )
    add("collate", "a collator, or a class or function that makes one", "MODULE:NAME")
    add("cache_dir", "passed to your code; also the default source", "D", also=["--cache_dir"])
    add("max_seq_len", "the trainer's limit; passed to your code", "N", also=["--max_seq_len"])
    add("set", "pass a keyword argument to your code", "NAME=VALUE")
    add("python", "its interpreter (default: the active environment's, else batchlens's)", "PATH")
    parser.start_section("events")
    add("cutoff", "for a table: ISO 8601 or an epoch, in UTC unless it has a zone", "TIME")
    add("event_names", "a mapping of event ids to names, or of names to ids", "FILE_OR_CODE")
    add("horizons", "the targets' horizons in seconds: the rows of their grid", "S")
    add("quantiles", "the targets' quantiles: the columns of their grid", "Q")
    add("pointer", "name the table that a field of indices points into", "FIELD=TABLE")
    parser.start_section("the fields of a JSON export")
    add("omit", "leave out the fields that match", "PATTERN", action="append", nargs=None)
    add("copy", "copy a field under a new name", "NEW=OLD")


def add_reading(parser: Parser, idx_help: str | None = None) -> None:
    """`--idx` is added only if it has a help text."""
    add, roles = parser.add_setting, ", ".join(role.value for role in Role)
    parser.start_section("how to read it")
    if idx_help:
        add("idx", idx_help, "N")
    add("batch_size", "samples in a batch (default: the DataLoader's, else 8)", "N")
    add("stage", "stored samples, or a collated batch", choices=["sample", "batch"])
    add("split", "the split (default: train, else the first)", "NAME")
    add("tokenizer", "the tokenizer (default: the one in or beside the data)", "NAME_OR_PATH")
    add("model", "the model to check against; also the fallback tokenizer", "NAME_PATH_OR_CODE")
    add("field", f"the field that has a role, or none with ROLE=. Roles: {roles}", "ROLE=NAME")
    add("convention", f"one of {', '.join(NAMED_CONVENTIONS)} (default: detected)", "NAME")
    add(
        "mask_on",
        "a loss mask's entry t is about token t, token t+1, or token t of the response that ends "
        "the row (default: detected)",
        choices=[each.value for each in MaskOn],
    )
    add("ignore_index", "the label that the loss skips (default: -100)", "N")
    add("skip_special", "leave special tokens out of decoded text")
