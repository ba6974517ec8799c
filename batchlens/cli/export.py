"""Write a batch as JSON, or its samples as a .jsonl, .parquet or .pt dataset."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from batchlens.cli import arguments, printing
from batchlens.cli.opening import chosen_indices, opened
from batchlens.cli.stderr import warn
from batchlens.core.indices import IndexRange
from batchlens.core.printable import counted, visible
from batchlens.export import write
from batchlens.loaders.dataset import Dataset


def configure(parser: arguments.Parser) -> None:
    arguments.add_source(parser)
    arguments.add_reading(parser, idx="samples, such as 3 9 20:28 (a saved batch whole, else 0)")
    add = parser.add_argument_group("the file").add_argument
    add("--out", metavar="FILE", help=f"default: {write.DEFAULT_NAME}; - is stdout")
    add("--force", action="store_true", help=arguments.FORCE_HELP)
    add("--all", action="store_true", help="keep embeddings, which are left out otherwise")
    add("--context", action="store_true", help="add what the databases knew at each cutoff")
    add("--json", action="store_true", help="say what was written as JSON")


def run(args: argparse.Namespace) -> int:
    path = Path(args.out or write.DEFAULT_NAME).expanduser()
    with opened(args, IndexRange(0, 1)) as dataset:
        if args.out != "-":
            suffix = write.require_target(dataset, path, args.force)
            if suffix != ".json" and (args.omit or args.copy):
                warn(f"--omit and --copy are for .json. A {suffix} file holds whole samples.")
        indices = chosen_indices(dataset, args.idx) or write.default_indices(dataset)
        for each in dataset.source.left_out_of([dataset.split_name]):
            warn(each)
        known = _contexts(dataset, indices) if args.context else None
        if args.out == "-":
            printing.print_bytes(write.render(dataset, indices, ".json", args.all, known).rstrip())
            return 0
        write.export_to(dataset, indices, path, args.all, known, args.force)
        origin = dataset.split.origin(indices[0])
    if args.json:
        written = {"path": str(path), "batch_size": len(indices), "sample_indices": list(indices)}
        printing.print_json(written)
    else:
        of = f", from {origin.moment}" if origin and not args.idx else ""
        print(visible(f"Wrote {counted(len(indices), 'sample')} to {path}{of}"), file=sys.stderr)
    return 0


def _contexts(dataset: Dataset, indices: Sequence[int]) -> dict[int, Any]:
    from batchlens.loaders.database.context import contexts

    found = {i: c.as_json() for i, c in zip(indices, contexts(dataset, indices), strict=True)}
    halves = (half for context in found.values() for half in context.values() if half)
    for error in dict.fromkeys(half["error"] for half in halves if "error" in half):
        warn(error)
    return found
