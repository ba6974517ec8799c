"""The flags that the commands share."""

from __future__ import annotations

import argparse
import os
from typing import Any, NoReturn

from batchlens.core.conventions.convention import NAMED, Role
from batchlens.core.errors import BatchlensError
from batchlens.loaders.formats.registry import FORMATS
from batchlens.settings.files import toml_value

FORCE_HELP = "let --out replace a file that is no JSON export; never one of the source"
# As text, "False" would be true.
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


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


def setting(text: str) -> tuple[str, Any]:
    name, value = assignment(text)
    return name, _PYTHON_WORDS[value] if value in _PYTHON_WORDS else toml_value(value)


def number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def add_run_part(parser: Parser) -> None:
    add = parser.add_argument_group("a recorded run").add_argument
    add("--step", type=int, metavar="N", help="the batches of one step")
    add("--rank", type=int, metavar="N", help="those of one rank")
    add("--attempt", type=positive, metavar="N", help="which start of a restarted job")


def add_source(parser: Parser) -> None:
    parser.add_argument(
        "source",
        nargs="*",
        metavar="SOURCE",
        help="a file, a folder, a glob, a URL, module:name, or clickhouse:DB.TABLE",
    )
    add = parser.add_argument_group("what to read").add_argument
    add("--format", metavar="NAME", help=f"one of datasets, run, {', '.join(FORMATS)}")
    add("--seq-len", type=positive, metavar="N", help="the window of a flat token stream (1024)")
    add("--dtype", metavar="T", help="its type, such as uint16; default: told from the values")
    add_run_part(parser)
    add = parser.add_argument_group("your code").add_argument
    add(
        "--collate", metavar="MODULE:NAME", help="a collator, or a class or function that makes one"
    )
    add("--cache-dir", "--cache_dir", metavar="D", help="handed to it; else the default source")
    add("--max-seq-len", "--max_seq_len", type=positive, metavar="N", help="handed to it")
    add("--set", action="append", type=setting, metavar="NAME=VALUE", help="handed to it by name")
    add("--python", metavar="PATH", help="default: the active environment's, else batchlens's")
    add = parser.add_argument_group("events").add_argument
    add("--cutoff", metavar="TIME", help="for a table: ISO 8601 or an epoch, UTC unless it says")
    add("--event-names", metavar="FILE_OR_CODE", help="ids to names, or names to ids")
    add(
        "--horizons", nargs="+", action="extend", type=number, metavar="S", help="the targets' rows"
    )
    add("--quantiles", nargs="+", action="extend", type=number, metavar="Q", help="their columns")
    add("--pointer", action="append", type=assignment, metavar="FIELD=TABLE", help="where it leads")
    add = parser.add_argument_group("what an export holds").add_argument
    add("--omit", action="append", metavar="PATTERN", help="leave out the fields that match")
    add("--copy", action="append", type=assignment, metavar="NEW=OLD", help="copy a field")


def source_defaults() -> dict[str, Any]:
    """For a command that names the source itself, and so has none of these flags."""
    add_source(parser := Parser())
    return vars(parser.parse_args([]))


def add_reading(parser: Parser, idx: str | None) -> None:
    add = parser.add_argument_group("how to read it").add_argument
    if idx is None:
        parser.set_defaults(idx=None)
    else:
        add("--idx", nargs="+", action="extend", metavar="N", help=idx)
    add("--batch-size", type=positive, metavar="N", help="default: the DataLoader's, else 8")
    add("--stage", choices=["sample", "batch"], help="stored samples, or a collated batch")
    add("--split", metavar="NAME", help="default: train, else the first")
    add("--tokenizer", metavar="NAME_OR_PATH", help="default: the one in or beside the data")
    add(
        "--model",
        metavar="NAME_PATH_OR_CODE",
        help="to check against; its tokenizer if the data has none",
    )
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


def recover_source(args: argparse.Namespace) -> None:
    """In `--idx 3 9 data/train`, argparse gives the source to --idx."""
    for name in ("idx", "ids", "select", "ignore"):
        words = getattr(args, name, None) or []
        if len(words) > 1 and not args.source:
            numbers = name in ("idx", "ids")
            is_source = words[-1].strip("0123456789:,_-") if numbers else _is_source(words[-1])
            args.source = [words.pop()] if is_source else []


def _is_source(word: str) -> bool:
    return os.path.lexists(word) or any(sign in word for sign in "/.:*")
