"""Write a batch as JSON, its samples as .jsonl, .parquet or .pt, or its pictures as .png."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from batchlens.cli import arguments, printing
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.cli.opening import chosen_indices, opened
from batchlens.cli.stderr import clear_progress, warn
from batchlens.core.indices import IndexRange
from batchlens.core.printable import counted, visible
from batchlens.export import write
from batchlens.loaders.dataset import Dataset


def configure(parser: Parser) -> None:
    arguments.add_source(parser)
    arguments.add_reading(
        parser, "samples, such as 3 9 20:28 (default: all of a saved batch, or 0)"
    )
    parser.start_section("the file")
    add = parser.add_setting
    add("out", f"the file to write, or - for stdout (default: {write.DEFAULT_NAME})", "FILE")
    add("all", "keep embeddings, which are left out otherwise")
    add("context", "add what the databases held at each sample's cutoff")
    add("json", "print the summary of what was written as JSON")
    parser.add_argument("--force", action="store_true", help=arguments.FORCE_HELP)


def run(args: CommandLine) -> None:
    settings = args.settings
    path = Path(settings.out or write.DEFAULT_NAME).expanduser()
    with opened(settings, IndexRange(0, 1)) as dataset:
        if settings.out != "-":
            suffix = write.require_target(dataset, path, args.force)
            if suffix != ".json" and (settings.omit or settings.copy):
                warn(f"--omit and --copy are for .json. A {suffix} file holds whole samples.")
        indices = chosen_indices(dataset, settings.idx) or write.default_indices(dataset)
        for each in (*dataset.convention.doubts, *dataset.source.left_out_of([dataset.split_name])):
            warn(each)
        contexts = _contexts(dataset, indices) if settings.context else None
        if settings.out == "-":
            clear_progress()
            stdout = sys.stdout.buffer
            write.write_samples(dataset, indices, ".json", settings.all, contexts, stdout)
            return
        write.export_to(dataset, indices, path, settings.all, contexts, args.force)
        origin = dataset.split.origin(indices[0])
    if settings.json:
        written = {"path": str(path), "batch_size": len(indices), "sample_indices": list(indices)}
        printing.print_json(written)
    else:
        step = f", from {origin.step_id}" if origin and not settings.idx else ""
        print(visible(f"Wrote {counted(len(indices), 'sample')} to {path}{step}"), file=sys.stderr)


def _contexts(dataset: Dataset, indices: Sequence[int]) -> dict[int, Any]:
    from batchlens.loaders.database.context import contexts

    by_index = {i: c.as_json() for i, c in zip(indices, contexts(dataset, indices), strict=True)}
    results = (result for context in by_index.values() for result in context.values() if result)
    for error in dict.fromkeys(result["error"] for result in results if "error" in result):
        warn(error)
    return by_index
