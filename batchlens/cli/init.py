"""Write a starting lens.py and batchlens.toml for the project in this folder.

The project's Dataset and collator classes are found by reading its source, which is not run.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from batchlens.cli.arguments import CommandLine, Parser
from batchlens.core.errors import BatchlensError, reason
from batchlens.core.printable import counted, visible
from batchlens.files import atomic
from batchlens.scaffold.discover import discover
from batchlens.scaffold.imports import LENS
from batchlens.scaffold.project import ProjectSymbols
from batchlens.scaffold.render import Scaffold, render
from batchlens.settings.files import CONFIG_NAME


def configure(parser: Parser) -> None:
    parser.add_argument("--force", action="store_true", help=f"replace {LENS} and {CONFIG_NAME}")


def run(args: CommandLine) -> None:
    taken = [name for name in (LENS, CONFIG_NAME) if os.path.lexists(name)]
    if taken and not args.force:
        raise BatchlensError(
            f"This folder already has {' and '.join(taken)}, so nothing was written.",
            "`batchlens init --force` replaces both files.",
        )
    project = discover(Path())
    scaffold = render(project)
    try:
        with atomic.replacing(Path(LENS)) as lens, atomic.replacing(Path(CONFIG_NAME)) as config:
            lens.write(scaffold.lens.encode())
            config.write(scaffold.config.encode())
    except OSError as error:
        raise BatchlensError(f"Cannot write {LENS} and {CONFIG_NAME}: {reason(error)}.") from None
    for line in _report(project, scaffold):
        print(visible(line))


def _report(project: ProjectSymbols, scaffold: Scaffold) -> Iterator[str]:
    for label, found in (("Dataset", project.datasets), ("Collator", project.collators)):
        others = f" (and {counted(len(found) - 1, 'other')}, listed in {LENS})" if found[1:] else ""
        yield f"{label:<13}{found[0] if found else 'none found'}{others}"
    if project.event_names:
        yield f"{'Event names':<13}{project.event_names}"
    yield ""
    yield f"Wrote {LENS} and {CONFIG_NAME}."
    if not project.datasets:
        yield f"{LENS} is only a template: make its pipeline() return your data."
    if scaffold.needs_set:
        yield f"Give these a value under [set] in {CONFIG_NAME}, or with --set NAME=VALUE:"
        yield from (f"  {name}  ({needed_by})" for name, needed_by in scaffold.needs_set.items())
    flags = {"cache_dir": "FOLDER", "max_seq_len": "N", "tokenizer": "NAME_OR_PATH"}
    typed = "".join(f" --{name.replace('_', '-')} {flags[name]}" for name in scaffold.needs_flag)
    yield f"Check {LENS}, then run: batchlens{typed}"
