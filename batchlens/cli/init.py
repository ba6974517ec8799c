"""Write a starting lens.py and batchlens.toml for the project in this folder.

lens.py gets the statements that lead to your DataLoader or Trainer. Your source is read, and it is
run only with --load.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path

from batchlens.cli.arguments import CommandLine, Parser
from batchlens.cli.opening import chosen_indices, opened
from batchlens.core.errors import BatchlensError, reason
from batchlens.core.indices import IndexRange
from batchlens.core.printable import visible
from batchlens.files import atomic
from batchlens.scaffold.modules import LENS
from batchlens.scaffold.plan import Plan, plan
from batchlens.settings.files import CONFIG_NAME
from batchlens.settings.schema import Settings

_FLAGS = {
    "cache_dir": "--cache-dir FOLDER",
    "max_seq_len": "--max-seq-len N",
    "tokenizer": "--tokenizer NAME",
}


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "script",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="the file with the DataLoader or Trainer",
    )
    add(
        "--load",
        action="store_true",
        help=f"run {LENS}, and make it the source if it gives a batch",
    )
    add("--force", action="store_true", help=f"replace {LENS} and {CONFIG_NAME}")


def run(args: CommandLine) -> None:
    taken = [name for name in (LENS, CONFIG_NAME) if os.path.lexists(name)]
    if taken and not args.force:
        raise BatchlensError(
            f"This folder already has {' and '.join(taken)}, so nothing was written.",
            "`batchlens init --force` replaces both files.",
        )
    made = plan(Path(), args.script)
    _write(made, loads=False)
    for line in _report(made):
        print(visible(line))
    if args.load:
        _load(made)
        _write(made, loads=True)
        print(f"It gave a batch, so {CONFIG_NAME} now names it. Run: batchlens")
    elif made.settings:
        print(f"Check {LENS}, then run: {visible(_command(made))}")
        print(f"Once that works, uncomment its settings in {CONFIG_NAME}.")


def _write(made: Plan, loads: bool) -> None:
    lines = ["version = 1"]
    if made.settings and not loads:
        lines += ["", f"# Uncomment these once {LENS} loads."]
    for key, value in made.settings.items():
        lines.append(f"{'' if loads else '# '}{key} = {json.dumps(value, ensure_ascii=False)}")
    if wanted := [name for name in made.unknown if name not in _FLAGS]:
        lines += ["", "# The source does not say what these are. Give each a value.", "[set]"]
        lines += [f"# {name} =" for name in wanted]
    try:
        with atomic.replacing(Path(LENS)) as lens, atomic.replacing(Path(CONFIG_NAME)) as config:
            lens.write(made.text.encode())
            config.write("\n".join([*lines, ""]).encode())
    except OSError as error:
        raise BatchlensError(f"Cannot write {LENS} and {CONFIG_NAME}: {reason(error)}.") from None


def _load(made: Plan) -> None:
    if made.unknown or made.writers or "source" not in made.settings:
        raise BatchlensError(
            f"{LENS} needs your review, so it was not run and no source is set.",
            f"Check it, then run: {_command(made)}",
        )
    named = made.settings
    settings = Settings(
        source=[named["source"]], collate=named.get("collate"), event_names=named.get("event-names")
    )
    with opened(settings, IndexRange(0, 1)) as dataset:
        indices = chosen_indices(dataset, [IndexRange(0, dataset.batch_size)])
        dataset.split.read(indices[0])
        if dataset.collator:
            dataset.collated(indices)


def _command(made: Plan) -> str:
    flags = [f"--{key} {value}" for key, value in made.settings.items() if key != "source"]
    flags += [_FLAGS.get(name, f"--set {name}=VALUE") for name in made.unknown]
    source = made.settings.get("source", "DATA" if made.settings else f"{LENS}:pipeline")
    return " ".join(["batchlens", source, *flags])


def _report(made: Plan) -> Iterator[str]:
    yield f"Wrote {LENS} and {CONFIG_NAME}."
    rows = {
        **made.found,
        "Defaults": ", ".join(f"{name}={value}" for name, value in made.defaults.items()),
        "May write files": ", ".join(made.writers),
        "UNKNOWN": ", ".join(made.unknown),
    }
    yield from (f"  {label:<15} {text}" for label, text in rows.items() if text)
    if "source" not in made.settings:
        yield "No DataLoader, Trainer or Dataset was found, so pipeline() is only a template."
